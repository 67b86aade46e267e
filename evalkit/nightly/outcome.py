"""What came of a night, as a job summary, as JUnit XML and as JSON."""

import textwrap
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal
from xml.etree import ElementTree

from evalkit.core.secrets import redact
from evalkit.core.text import one_line
from evalkit.nightly.judging import Judgement
from evalkit.report import comparison as comparisons
from evalkit.report.escaping import markdown
from evalkit.scoring.summary import FORMAT, RunSummary
from evalkit.store.disk import write_atomically, writing

_LONGEST_REASON = 2000
_CANNOT_FAIL = (
    "Such a row would pass even if every trial failed: it has too few trials, or its pinned score "
    "is too poor or absent."
)


@dataclass
class Outcome:
    """It is filled in as the night goes on, so that it can be reported however the night ends."""

    baseline: Path
    problem: str = ""
    """Why the night did not get to its end, as a sentence."""
    judgement: Judgement = field(default_factory=Judgement)
    summary: RunSummary | None = None
    notes: list[str] = field(default_factory=list)
    table: str = ""
    """The night's scores, in markdown."""
    findings: str = ""
    """What `doctor` found, as plain text."""

    @property
    def result(self) -> Literal["pass", "regression", "undecided"]:
        if self.judgement.has_failed:
            return "regression"
        return "undecided" if self.obstacle or self.judgement.is_undecided else "pass"

    @property
    def obstacle(self) -> str:
        """What keeps the night as a whole from passing."""
        if self.problem or self.judgement.comparison or self.judgement.pinned:
            return self.problem
        return "No row was compared or pinned."


def write_reports(outcome: Outcome, folder: Path) -> None:
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    for name, text in (("summary.md", as_markdown(outcome)), ("junit.xml", as_junit(outcome))):
        write_atomically(folder / name, text.encode(errors="replace"))


def as_markdown(outcome: Outcome) -> str:
    """Its first line is the worst news, since that line may be all that is read."""
    judgement = outcome.judgement
    compared = [comparisons.as_markdown(judgement.comparison)] if judgement.comparison else []
    sections = [*_obstacles(outcome), *compared]
    if judgement.has_failed:
        sections = [*compared, *_obstacles(outcome)]
    if judgement.pinned:
        names = ", ".join(judgement.pinned.values())
        pinned = markdown(f"Pinned in {outcome.baseline}: {names}.")
        sections.append(f"**{pinned}** Keep or commit that file: later nights are held to it.")
    if judgement.gaps:
        sections.append("\n".join(_gap_table(judgement)))
    if judgement.cannot_fail:
        names = markdown(", ".join(judgement.cannot_fail.values()))
        sections.append(f"**Unable to fail: {names}.** {_CANNOT_FAIL}")
    sections += [*map(markdown, outcome.notes), outcome.table]
    sections.append(textwrap.indent(outcome.findings, "    "))
    return redact("\n\n".join(section.rstrip() for section in sections if section) + "\n")


def _obstacles(outcome: Outcome) -> Iterator[str]:
    if outcome.obstacle:
        yield f"**The night is incomplete.** {markdown(outcome.obstacle)}"
    if names := {gap.id: gap.name for gap in outcome.judgement.gaps if not gap.is_allowed}:
        yield f"**Not fully checked: {markdown(', '.join(names.values()))}.**"


def _gap_table(judgement: Judgement) -> Iterator[str]:
    yield from ("| Benchmark | Gap | Reason |", "| :-- | :-- | :-- |")
    for gap in judgement.gaps:
        kind = f"{gap.kind}, which is allowed" if gap.is_allowed else gap.kind
        yield f"| {markdown(gap.name)} | {kind} | {markdown(gap.reason)} |"


def as_junit(outcome: Outcome) -> str:
    """The comparison's cases, with one more for each pin, each gap and the night's obstacle."""
    judgement = outcome.judgement
    cases = list(comparisons.junit_cases(judgement.comparison)) if judgement.comparison else []
    cases += [_case(id, f"{name} (pinned)") for id, name in judgement.pinned.items()]
    for gap in judgement.gaps:
        tag = "skipped" if gap.is_allowed else "error"
        cases.append(_case(gap.id, f"{gap.name} ({gap.kind})", tag, gap.reason))
    if outcome.obstacle:
        cases.append(_case("evalkit", "The night is complete", "error", outcome.obstacle))
    return comparisons.junit_document(cases)


def _case(id: str, name: str, tag: str = "", reason: str = "") -> ElementTree.Element:
    """It has passed unless it has a `tag`."""
    case = ElementTree.Element("testcase", classname=one_line(id), name=one_line(name))
    if tag:
        ElementTree.SubElement(case, tag, message=one_line(reason, _LONGEST_REASON))
    return case


def as_data(outcome: Outcome) -> dict[str, Any]:
    judgement = outcome.judgement
    return {
        "format": FORMAT,
        "outcome": outcome.result,
        "problem": outcome.obstacle or None,
        "pinned": list(judgement.pinned),
        "gaps": [asdict(gap) for gap in judgement.gaps],
        "cannot_fail": list(judgement.cannot_fail),
        "notes": outcome.notes,
        "comparison": judgement.comparison and comparisons.as_data(judgement.comparison),
        "summary": outcome.summary,
    }
