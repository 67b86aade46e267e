"""What a comparison finds, and the terms on which it judges."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from statistics import NormalDist

from msgspec import Struct

from evalkit.scoring.summary import FORMAT, Range

_FALSE_ALARMS = 0.05


class Verdict(StrEnum):
    REGRESSION = "regression"
    IMPROVEMENT = "improvement"
    NO_CHANGE = "no clear change"
    WITHIN_MARGIN = "within margin"
    CONSISTENT = "consistent"
    DIFFERENT = "different"
    INCONCLUSIVE = "too few trials"
    NOT_COMPARED = "not compared"


@dataclass(frozen=True)
class Terms:
    margins: Mapping[str, float] = field(default_factory=dict)
    """In points, by row. That of the blank name is for every other."""
    min_coverage: float = 0.95

    def margin(self, row: str) -> float | None:
        return self.margins.get(row, self.margins.get(""))


def critical_value(rows: int) -> float:
    """For intervals that all hold together 95% of the time (Bonferroni)."""
    return NormalDist().inv_cdf(1 - _FALSE_ALARMS / 2 / max(rows, 1))


class RowVerdict(Struct, kw_only=True):
    id: str
    name: str
    lower_is_better: bool
    verdict: Verdict = Verdict.NOT_COMPARED
    reason: str = ""
    baseline: float | None = None
    candidate: float | None = None
    difference: float | None = None
    ci95: Range | None = None
    margin: float | None = None
    coverage: float | None = None
    trials_needed: int | None = None
    worse: list[str] = []
    better: list[str] = []
    """The tasks that flipped, the largest change first."""
    warnings: list[str] = []
    deviations: list[str] = []

    @property
    def has_failed(self) -> bool:
        is_worse = ((self.difference or 0) > 0) == self.lower_is_better
        return is_worse and self.verdict in (Verdict.REGRESSION, Verdict.DIFFERENT)


class Comparison(Struct, kw_only=True):
    format: int = FORMAT
    baseline: str
    candidate: str
    benchmarks: list[RowVerdict]

    @property
    def failed(self) -> list[RowVerdict]:
        return [row for row in self.benchmarks if row.has_failed]

    @property
    def undecided(self) -> list[RowVerdict]:
        """If nothing could be compared, nothing has passed."""
        if all(row.verdict is Verdict.NOT_COMPARED for row in self.benchmarks):
            return self.benchmarks
        return [row for row in self.benchmarks if row.verdict is Verdict.INCONCLUSIVE]
