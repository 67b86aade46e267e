"""Writes docs/rows.md from the rows' definitions: `python -m scripts.rows_page`."""

from pathlib import Path

from evalkit.catalog.benchmark import Benchmark, Choices
from evalkit.catalog.suites import find_suite
from evalkit.core.results import Deviation
from evalkit.report.listing import needs_of

PAGE = Path(__file__).resolve().parents[1] / "docs/rows.md"
_HEAD = """\
# The card's rows

This page is generated from `suites/` by `python -m scripts.rows_page`. "Run on" says what evalkit's
own checks have used: some of the benchmark's real tasks, made-up tasks of the same format, or
nothing. The model was scripted in each case. [Coding](coding.md), [Reasoning](reasoning.md) and
[Agentic](agentic.md) say more, and which facts could not be confirmed.
"""


def page() -> str:
    lines, section = [_HEAD], ""
    for row in (file.load(Choices()) for file in find_suite("all")):
        if row.section != section:
            lines.append(f"## {(section := row.section)}\n")
        facts = "".join(f"- **{name}:** {text}\n" for name, text in _facts(row).items() if text)
        lines.append(f"### {row.file.name}\n\n`{row.id}`: {row.file.description}\n\n{facts}")
    return "\n".join(lines)


def _facts(row: Benchmark) -> dict[str, str]:
    file, data = row.file, row.file.data
    tasks = f"{data.expected_tasks:,} tasks of " if data.expected_tasks else ""
    judges = ", ".join(f"`{name}`" for name in row.judge_names)
    metrics = " / ".join(metric.name for metric in row.metrics)
    protocol = (
        f"`{row.harness.name}`, graded by `{row.grader.type}`, {metrics}, repeats {file.repeats}"
    )
    deviations = (Deviation(it.setting, it.expected, it.actual) for it in file.deviations)
    return {
        "Source": "unpublished" if data.unpublished else tasks + data.describe(),
        "Fallback": file.fallback.data.describe() if file.fallback else "",
        "Protocol": protocol + (", official prompts" if row.official else ""),
        "Judges": judges,
        "Needs": ", ".join(needs_of(row)),
        "Not the card's number": file.stand_in,
        "Deviations": "; ".join(map(str, deviations)),
        "Run on": "nothing" if file.tested == "not run" else file.tested,
    }


if __name__ == "__main__":
    PAGE.write_text(page())
