"""What a check concludes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any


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
    measured: Mapping[str, Any] = field(default_factory=dict)
    """The figures of the detail, for scripts."""
    is_accepted: bool | None = None
    """Whether the verdict is good enough, if the user has said which ones are."""

    def having(self, **measured: Any) -> "Finding":
        return replace(self, measured={**self.measured, **measured})

    def after(self, words: str) -> "Finding":
        """With these words before its detail."""
        return replace(self, detail=f"{words}; {self.detail}")

    @property
    def fails(self) -> bool:
        if self.is_accepted is None:
            return self.verdict is Verdict.FAULT
        return not self.is_accepted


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
    return any(finding.fails for finding in findings.values())


def is_unfinished(findings: Findings) -> bool:
    return any(it.is_cut_short and not it.is_accepted for it in findings.values())


def is_fit(findings: Findings) -> bool | None:
    """None if nothing fails, but something is unknown."""
    if has_fault(findings):
        return False
    is_unsure = any(
        it.verdict is Verdict.UNKNOWN and not it.is_accepted for it in findings.values()
    )
    return None if is_unsure else True
