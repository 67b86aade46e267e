"""What `evalkit doctor` found."""

import textwrap
from collections import Counter
from typing import Any

from evalkit.core.secrets import redact
from evalkit.core.text import count, one_line
from evalkit.diagnosis.findings import Findings, Verdict
from evalkit.scoring.summary import FORMAT

_LABELS = {verdict: verdict.value for verdict in Verdict} | {
    Verdict.FAULT: "FAULT",
    Verdict.UNKNOWN: "could not tell",
}
_NARROWEST = 30


def findings_as_data(findings: Findings) -> dict[str, Any]:
    checks = [
        {
            "id": name,
            "verdict": finding.verdict.value,
            "detail": _plain(finding.detail),
            "fix": finding.fix and _plain(finding.fix),
        }
        for name, finding in findings.items()
    ]
    return {"format": FORMAT, "fit": _is_fit(findings), "checks": checks}


def findings_as_text(findings: Findings, width: int) -> str:
    """A width of zero leaves lines whole."""
    label_width = max(len(_LABELS[finding.verdict]) for finding in findings.values())
    name_width = max(map(len, findings))
    lines = []
    for name, finding in findings.items():
        margin = f"{_LABELS[finding.verdict]:{label_width}}  {name:{name_width}}  "
        said = [_plain(finding.detail), *([f"Fix: {_plain(finding.fix)}"] if finding.fix else [])]
        if (room := width - len(margin)) >= _NARROWEST:
            said = [line for text in said for line in _wrapped(text, room)]
        lines.append(margin + f"\n{' ' * len(margin)}".join(said))
    return "\n".join([*lines, "", _conclusion(findings), ""])


def _plain(text: str) -> str:
    return one_line(redact(text), 1000)


def _wrapped(text: str, width: int) -> list[str]:
    """Flags and URLs stay whole, to be copied."""
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)


def _is_fit(findings: Findings) -> bool | None:
    verdicts = {finding.verdict for finding in findings.values()}
    if Verdict.FAULT in verdicts:
        return False
    return None if Verdict.UNKNOWN in verdicts else True


def _conclusion(findings: Findings) -> str:
    opening = {
        True: "Fit to measure with",
        False: "Not fit to measure with",
        None: "No fault found, but not everything could be checked",
    }[_is_fit(findings)]
    counts = Counter(finding.verdict for finding in findings.values())
    tally = (
        count(counts[verdict], verdict)
        if verdict in (Verdict.FAULT, Verdict.WARNING)
        else f"{counts[verdict]} {_LABELS[verdict]}"
        for verdict in Verdict
        if counts[verdict]
    )
    return f"{opening}: {', '.join(tally)}."
