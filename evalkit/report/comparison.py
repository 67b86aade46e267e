"""A comparison for the terminal, as markdown, as JSON and as JUnit XML."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any
from xml.etree import ElementTree

import msgspec

from evalkit.comparison.verdicts import Comparison, RowVerdict, Verdict
from evalkit.core.text import count, one_line, some_of
from evalkit.report.causes import changed_counts, moved_by
from evalkit.report.escaping import markdown
from evalkit.report.table import DASH, format_score, labelled

_HEADINGS = ["Benchmark", "Baseline", "Candidate", "Difference", "95% interval", "Verdict"]
_UNDECIDED = {
    Verdict.INCONCLUSIVE: "Too little to tell",
    Verdict.NOT_COMPARABLE: "Not comparable without --allow-differences",
    Verdict.NOT_COMPARED: "Could not be compared",
}
_LARGE_LOSS = 10


def as_text(comparison: Comparison) -> str:
    table = [_HEADINGS, *map(_cells, comparison.benchmarks)]
    first, *figures, _ = (max(map(len, column)) for column in zip(*table, strict=True))
    lines = [_title(comparison), ""]
    for name, *numbers, verdict in table:
        lines.append("  ".join([name.ljust(first), *map(str.rjust, numbers, figures), verdict]))
    for row in comparison.benchmarks:
        if remarks := list(_remarks(row)):
            lines += ["", one_line(row.name), *(f"  {remark}" for remark in remarks)]
    return "\n".join([*lines, "", _conclusion(comparison), ""])


def as_markdown(comparison: Comparison) -> str:
    rows = (map(markdown, _cells(row)) for row in comparison.benchmarks)
    table = [_HEADINGS, [":--", *["--:"] * 4, ":--"], *rows]
    lines = [f"**{markdown(_conclusion(comparison))}**", "", markdown(_title(comparison)), ""]
    lines += [*(f"| {' | '.join(cells)} |" for cells in table), ""]
    for row in comparison.benchmarks:
        if remarks := list(_remarks(row)):
            lines += [f"- {markdown(row.name)}", *(f"  - {markdown(it)}" for it in remarks)]
    return "\n".join([*lines, ""])


def as_data(comparison: Comparison) -> dict[str, Any]:
    outcome = "regression" if comparison.failed else "undecided" if comparison.undecided else "pass"
    return msgspec.json.decode(msgspec.json.encode(comparison), type=dict) | {"outcome": outcome}


def as_json(comparison: Comparison) -> str:
    return msgspec.json.format(msgspec.json.encode(as_data(comparison))).decode() + "\n"


def as_junit(comparison: Comparison) -> str:
    return junit_document(junit_cases(comparison))


def junit_cases(comparison: Comparison) -> Iterator[ElementTree.Element]:
    for row in comparison.benchmarks:
        name, *figures, verdict = _cells(row)
        case = ElementTree.Element("testcase", classname=one_line(row.id), name=name)
        message = "{}: {} to {}, a difference of {} ({})".format(verdict, *figures)
        if row.has_failed or row in comparison.undecided:
            ElementTree.SubElement(case, "failure" if row.has_failed else "error", message=message)
        elif row.verdict is Verdict.NOT_COMPARED:
            ElementTree.SubElement(case, "skipped", message=one_line(row.reason))
        ElementTree.SubElement(case, "system-out").text = "\n".join([message, *_remarks(row)])
        yield case


def junit_document(cases: Iterable[ElementTree.Element]) -> str:
    suite = ElementTree.Element("testsuite", name="evalkit")
    suite.extend(list(cases))
    totals = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    suite.attrib |= {name: str(len(list(suite.iter(tag)))) for name, tag in totals.items()}
    ElementTree.indent(suite)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(suite, "unicode")}\n'


def _title(comparison: Comparison) -> str:
    def named(run: str, build: str) -> str:
        return one_line(f"{run} ({build})" if build else run, 1000)

    baseline = named(comparison.baseline, comparison.baseline_build)
    candidate = named(comparison.candidate, comparison.candidate_build)
    return f"Baseline: {baseline}. Candidate: {candidate}."


def _cells(row: RowVerdict) -> list[str]:
    return [
        one_line(labelled(row.name, row.lower_is_better)),
        format_score(row.baseline),
        format_score(row.candidate),
        DASH if row.difference is None else f"{row.difference:+z.1f}",
        "{:+z.1f} to {:+z.1f}".format(*row.ci95) if row.ci95 else DASH,
        row.verdict.upper() if row.has_failed else row.verdict,
    ]


def _remarks(row: RowVerdict) -> Iterator[str]:
    if row.reason:
        yield one_line(row.reason, 1000)
    if sentence := moved_by(row):
        yield sentence
    yield from changed_counts(row)
    for way, tasks in (("worse", row.worse), ("better", row.better)):
        if tasks:
            yield f"{count(len(tasks), 'task')} {way}: {some_of(tasks)}"
    yield from (f"warning: {one_line(warning, 600)}" for warning in row.warnings)
    yield from (f"deviation: {one_line(deviation, 600)}" for deviation in row.deviations)


def _conclusion(comparison: Comparison) -> str:
    kinds = {"Worse than the baseline": comparison.failed} | {
        words: [row for row in comparison.undecided if row.verdict is verdict]
        for verdict, words in _UNDECIDED.items()
    }
    said = [f"{kind}: {_names(rows)}." for kind, rows in kinds.items() if rows]
    said = said or ["No regression found."]
    unclear = (row for row in comparison.benchmarks if row.verdict is Verdict.NO_CHANGE)
    if fallen := [row for row in unclear if row.sign * (row.difference or 0) <= -_LARGE_LOSS]:
        said.append(
            f"Worse by {_LARGE_LOSS} points or more, on too few trials to rule out chance: "
            f"{_names(fallen)}. More tasks or repeats (-k) in both runs would tell."
        )
    return " ".join(said)


def _names(rows: Iterable[RowVerdict]) -> str:
    return ", ".join(one_line(row.name) for row in rows)


FORMATS: dict[str, Callable[[Comparison], str]] = {
    "text": as_text,
    "markdown": as_markdown,
    "json": as_json,
    "junit": as_junit,
}
