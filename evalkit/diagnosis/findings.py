"""What a check concludes."""

from dataclasses import dataclass
from enum import StrEnum


class Verdict(StrEnum):
    OK = "ok"
    WARNING = "warning"
    """Runs will work, but the user should know."""
    FAULT = "fault"
    UNKNOWN = "unknown"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    detail: str
    fix: str | None = None
    is_cut_short: bool = False
    """It is unknown for lack of time or tokens, so that another try can settle it."""


Findings = dict[str, Finding]
"""By the check's name, in the order in which they are shown."""


def ok(detail: str) -> Finding:
    return Finding(Verdict.OK, detail)


def warning(detail: str, fix: str) -> Finding:
    return Finding(Verdict.WARNING, detail, fix)


def fault(detail: str, fix: str) -> Finding:
    return Finding(Verdict.FAULT, detail, fix)


def unknown(detail: str, fix: str | None = None) -> Finding:
    return Finding(Verdict.UNKNOWN, detail, fix)


def cut_short(detail: str, fix: str) -> Finding:
    return Finding(Verdict.UNKNOWN, detail, fix, is_cut_short=True)


def skipped(reason: str) -> Finding:
    return Finding(Verdict.SKIPPED, reason)


OUT_OF_TIME = cut_short("it ran out of time", "Try again with a larger --time-limit.")
OUT_OF_TOKENS = cut_short("the reply ran out of tokens", "Try again with a larger --max-tokens.")


def has_fault(findings: Findings) -> bool:
    return any(finding.verdict is Verdict.FAULT for finding in findings.values())
