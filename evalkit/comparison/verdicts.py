"""What a comparison finds, and the terms on which it judges."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from statistics import NormalDist
from typing import Self

from msgspec import Struct

from evalkit.catalog.options import RunOptions
from evalkit.core.errors import UsageError, suggest
from evalkit.scoring.incidents import described
from evalkit.scoring.summary import FORMAT, Range, RowSummary

_FALSE_ALARMS = 0.05


class Verdict(StrEnum):
    REGRESSION = "regression"
    IMPROVEMENT = "improvement"
    NO_CHANGE = "no clear change"
    WITHIN_MARGIN = "within margin"
    CONSISTENT = "consistent"
    WITHIN_NOISE = "within noise"
    DIFFERENT = "different"
    INCONCLUSIVE = "too few trials"
    NOT_COMPARABLE = "not comparable"
    NOT_COMPARED = "not compared"


@dataclass(frozen=True)
class Terms:
    margins: Mapping[str, float] = field(default_factory=dict)
    """In points, by row. That of the blank name is for every other."""
    min_coverage: float = 0.95
    allows_differences: bool = False
    tasks_as_sample: bool = False
    """Whether a row's tasks stand for others of their kind, so that repeats help little."""

    @classmethod
    def of(
        cls,
        margins: Sequence[object],
        min_coverage: object,
        allows_differences: bool,
        tasks_as_sample: bool,
    ) -> Self:
        """Validate the options. Each margin is a number, or ID=NUMBER."""
        pairs = (str(margin).rpartition("=") for margin in margins)
        by_row = {row: _percent("--margin", points) for row, _, points in pairs}
        coverage = _percent("--min-coverage", 95 if min_coverage is None else min_coverage)
        return cls(by_row, coverage / 100, allows_differences, tasks_as_sample)

    @classmethod
    def of_options(cls, options: RunOptions) -> Self:
        return cls.of(
            options.margin, options.min_coverage, options.allow_differences, options.tasks_as_sample
        )

    def check_rows(self, known: Collection[str]) -> None:
        """A margin for a misspelt row would leave the row without one."""
        for row in filter(None, self.margins):
            if row not in known:
                raise UsageError(
                    f"--margin names no row of the run: '{row}'. {suggest(row, known)}"
                )

    def margin(self, row: str) -> float | None:
        return self.margins.get(row, self.margins.get(""))


def _percent(flag: str, given: object) -> float:
    with suppress(ValueError):
        if 0 <= float(str(given)) <= 100:
            return float(str(given))
    raise UsageError(f"Invalid value for '{flag}': it should be from 0 to 100, not '{given}'.")


def error_rate(rows: int) -> float:
    """For each end of each interval, so that all hold together 95% of the time (Bonferroni)."""
    return _FALSE_ALARMS / 2 / max(rows, 1)


def critical_value(rows: int) -> float:
    return NormalDist().inv_cdf(1 - error_rate(rows))


class CauseShift(Struct, frozen=True):
    """A cause of failure, with the number of trials that it has in each run."""

    cause: str
    baseline: int
    candidate: int
    points: float | None
    """Its signed share of the difference. `None` if it overlaps others, as tests do."""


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
    settled_after: int | None = None
    """In a row that ended early, the trials that the verdict rests on."""
    cited_noise: float | None = None
    """By how many points a cited score may be off, through the luck of its own run."""
    worse: list[str] = []
    better: list[str] = []
    """The tasks that flipped, the largest change first."""
    causes: list[CauseShift] = []
    """Why the score moved. Their points add up to the difference."""
    warnings: list[str] = []
    deviations: list[str] = []
    incidents: dict[str, dict[str, int]] = {}
    """Of the `baseline` and the `candidate`, where they had any."""

    def note_doubts(self, side: str, summary: RowSummary) -> None:
        """Warn of what may have moved that side's score, and is not its model's doing."""
        if any(it.setting == "builds" for it in summary.deviations):
            self.warnings.append(f"the {side}'s score mixes trials of several builds")
        if not summary.incidents:
            return
        self.incidents[side] = summary.incidents
        self.warnings += [f"in the {side}, {it}" for it in described(summary.incidents)]
        if summary.incident_bounds:
            low, high = summary.incident_bounds
            self.warnings.append(f"so the {side}'s score lies between {low:.1f} and {high:.1f}")

    @property
    def sign(self) -> int:
        """What turns a difference into a gain."""
        return -1 if self.lower_is_better else 1

    @property
    def has_failed(self) -> bool:
        is_worse = self.sign * (self.difference or 0) < 0
        return self.verdict is Verdict.REGRESSION or (
            is_worse and self.verdict is Verdict.DIFFERENT
        )


class Comparison(Struct, kw_only=True):
    format: int = FORMAT
    baseline: str
    candidate: str
    baseline_build: str = ""
    candidate_build: str = ""
    """What each measured, where its run knows."""
    benchmarks: list[RowVerdict]

    @property
    def failed(self) -> list[RowVerdict]:
        return [row for row in self.benchmarks if row.has_failed]

    @property
    def undecided(self) -> list[RowVerdict]:
        """If nothing could be compared, nothing has passed."""
        if all(row.verdict is Verdict.NOT_COMPARED for row in self.benchmarks):
            return self.benchmarks
        undecided = (Verdict.INCONCLUSIVE, Verdict.NOT_COMPARABLE)
        return [row for row in self.benchmarks if row.verdict in undecided]
