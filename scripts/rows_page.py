"""Writes docs/rows.md from the rows' definitions: `python -m scripts.rows_page`."""

from pathlib import Path

from evalkit.catalog.benchmark import Benchmark, Choices
from evalkit.catalog.suites import find_suite
from evalkit.core.plugins import Metric
from evalkit.report.listing import needs_of
from evalkit.scoring.metrics import Threshold

PAGE = Path(__file__).resolve().parents[1] / "docs/rows.md"
_HEAD = """\
# The card's rows

This page gives the source, protocol and needs of each row. It is generated from `suites/` by
`python -m scripts.rows_page`. [Coding rows](coding.md), [Reasoning rows](reasoning.md) and
[Agentic and cyber rows](agentic.md) explain the methods.

"Checked" says what evalkit's own checks have run the row on, always with a scripted model.
[What has been checked](validation.md) has the details. Where evalkit is known to depart from a
row's protocol, a table lists the deviations.
"""
_CHECKED = {
    "real data": "It has been run on some of its real tasks.",
    "made-up data": "It has been run on made-up tasks of the same format.",
    "not run": "It has not been run.",
}


def page() -> str:
    parts, section = [_HEAD], ""
    for file in find_suite("all"):
        row = file.load(Choices())
        if row.section != section:
            section = row.section
            parts.append(f"## {section}\n")
        facts = "".join(f"- **{name}:** {text}\n" for name, text in _facts(row).items() if text)
        parts.append(f"### {row.file.name}\n\n`{row.id}`: {row.file.description}\n\n{facts}")
        if row.file.deviations:
            parts.append(_deviations(row))
    return "\n".join(parts)


def _facts(row: Benchmark) -> dict[str, str]:
    file = row.file
    return {
        "Tasks": _source(row),
        "Protocol": _protocol(row),
        "Judges": _judges(row),
        "Needs": ", ".join(needs_of(row)),
        "Stand-in": file.stand_in and f"The score is not the card's. It is from {file.stand_in}.",
        "Checked": file.tested_on or _CHECKED[file.tested],
    }


def _source(row: Benchmark) -> str:
    data, fallback = row.file.data, row.file.fallback
    if data.unpublished:
        return "The tasks are unpublished."
    tasks = f"{data.expected_tasks:,} tasks" if data.expected_tasks else "tasks"
    otherwise = f" If that fails, they come from {fallback.data.describe()}." if fallback else ""
    return f"The {tasks} come from {data.describe()}.{otherwise}"


def _judges(row: Benchmark) -> str:
    retired = row.file.retired_judges
    ends = {name: f" (until {it.date}, then `{it.successor}`)" for name, it in retired.items()}
    names = dict.fromkeys([*row.judge_names, *retired])
    return ", ".join(f"`{name}`{ends.get(name, '')}" for name in names)


def _protocol(row: Benchmark) -> str:
    repeats = row.file.repeats
    times = "once" if repeats == 1 else f"{repeats} times"
    prompts = ", with the official prompts" if row.official else ""
    metrics = " and ".join(map(_metric, row.metrics))
    verb = "metric is" if len(row.metrics) == 1 else "metrics are"
    return (
        f"The `{row.harness.name}` harness attempts each task {times}{prompts}. "
        f"The grader is `{row.grader.type}`, and the {verb} {metrics}."
    )


def _metric(metric: Metric) -> str:
    if isinstance(metric, Threshold):
        return f"the share of trials with a grade that is {metric.name}"
    return f"`{metric.name}`"


def _deviations(row: Benchmark) -> str:
    lines = [
        f"| {it.setting} | {it.expected or ''} | {it.actual} |\n" for it in row.file.deviations
    ]
    return "| Deviation | In the protocol | In evalkit |\n|---|---|---|\n" + "".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
