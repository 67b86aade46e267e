"""The difference of two scores on the same tasks, and its interval. Values run from 0 to 1.

If the tasks are the whole benchmark, only repeats of a task vary, so more of them narrow the
interval. As far as they are a sample of it, the choice of tasks varies too.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import starmap
from math import fsum, sqrt
from statistics import fmean
from typing import NamedTuple, Self

from evalkit.core.plugins import Metric
from evalkit.core.results import Grade
from evalkit.scoring.metrics import value_of
from evalkit.scoring.summary import Range, task_values
from evalkit.store.manifest import RowRecord

_NOTHING = 1e-9
# Repeats can agree by chance, so their spread counts as if this many more had the widest.
_WIDEST_REPEATS = 4


class Part(NamedTuple):
    """A task's part in a score, which is the plain mean of its parts."""

    value: float
    squares: float = 0
    """The sum of the squared distances of its draws from that value."""
    draws: int = 1
    weight: float = 1
    """As a multiple of the usual one."""

    @property
    def variance(self) -> float:
        """Of its value from one run to the next, as far as its draws show."""
        return self.squares / max(self.draws - 1, 1) / self.draws


def draw_size(metric: Metric, repeats: int) -> int:
    """How many trials give one independent value of a task, which is called a draw.

    A plug-in's value, such as a majority's, need not be the mean of its values on fewer trials.
    """
    is_built_in = type(metric).of_task.__module__.startswith("evalkit.")
    return metric.fewest_repeats if is_built_in else max(repeats, metric.fewest_repeats)


def draws_of(metric: Metric, grades: Sequence[Grade], size: int) -> list[float]:
    """A task's value from each separate set of that many trials."""
    values = [grade.value for grade in grades]
    starts = range(0, len(values) - size + 1, size)
    return [value_of(metric, values[start : start + size]) for start in starts]


def parts_of(
    metric: Metric, record: RowRecord, grades: Mapping[str, Sequence[Grade]]
) -> dict[str, Part]:
    """Each task's part in the weighted score. There are none if nothing has any weight."""
    scored = task_values(metric, record, grades)
    if not any(weight for _, weight in scored.values()):
        return {}
    if metric.pooled_by:  # A reply with no claims was graded, though it weighs nothing.
        scored = dict.fromkeys(grades, (0.0, 0.0)) | scored
    values, weights = zip(*scored.values(), strict=True)
    score, usual = fmean(values, weights), fmean(weights)
    parts = {}
    for task, (value, weight) in scored.items():
        given = grades[task]
        if key := metric.pooled_by:
            draws = [(it.value - score) * it.extras.get(key, 0) for it in given]
        else:
            size = draw_size(metric, len(given))
            draws = [(it - score) * weight for it in draws_of(metric, given, size)]
        parts[task] = Part(
            value=score + (value - score) * weight / usual,
            squares=_squares_of(draws) / usual**2,
            draws=len(draws),
            weight=1 if metric.pooled_by else weight / usual,
        )
    return parts


def pooled_variance(groups: Sequence[Sequence[float]], widest: float) -> float:
    """The variance within groups. With no two values in any, it is the widest."""
    freedom = sum(len(group) - 1 for group in groups)
    return (fsum(map(_squares_of, groups)) + _WIDEST_REPEATS * widest) / (freedom + _WIDEST_REPEATS)


def _squares_of(values: Sequence[float]) -> float:
    """The sum of their squared distances from their mean."""
    mean = fmean(values)
    return fsum((value - mean) ** 2 for value in values)


@dataclass(frozen=True, kw_only=True)
class Difference:
    """The mean of the tasks' differences, with what its variance takes.

    If the true mean is s, the variance is the sum of u (d - s)² over the tasks' differences d, plus
    the spread of their repeats, over the number of tasks squared. `unit_of` gives each task's u.
    """

    mean: float
    at_zero: float
    """That variance if s is zero."""
    linear: float
    """The sum of u d, on the same scale."""
    unit: float
    """The sum of u, on the same scale."""
    step: float
    """The least by which the mean can move, as a correction for continuity."""
    heaviest: float
    """The largest weight of a task."""

    @classmethod
    def of(cls, before: Sequence[Part], after: Sequence[Part], share: float) -> Self:
        """`share` is the part of the benchmark that these tasks are."""
        tasks, pairs = len(before), list(zip(before, after, strict=True))
        changes, repeats = [], 0.0
        for old, new in pairs:
            draws = min(old.draws, new.draws)
            changes.append((new.value - old.value, unit_of(draws, share)))
            repeats += share * (old.variance + new.variance) * (draws - 1) / draws
        apart = repeats + fsum(unit * change**2 for change, unit in changes)
        # A few draws that all agree would otherwise pass for certain, beside many that do not.
        together = fsum(starmap(_variance_if_equal, pairs))
        steps = (min(abs(change), unit) for change, unit in changes if abs(change) > _NOTHING)
        return cls(
            mean=fmean(change for change, _ in changes),
            at_zero=max(apart, together) / tasks**2,
            linear=fsum(unit * change for change, unit in changes) / tasks**2,
            unit=fsum(unit for _, unit in changes) / tasks**2,
            step=min(steps, default=0) / tasks,
            heaviest=max(part.weight for part in before),
        )

    def interval(self, z: float) -> Range:
        """The differences that a score test does not reject. For one pass or fail, McNemar's."""
        return self.lowest(z), -replace(self, mean=-self.mean, linear=-self.linear).lowest(z)

    def lowest(self, z: float) -> float:
        def is_rejected(supposed: float) -> bool:
            seen = self.at_zero - 2 * supposed * self.linear + supposed**2 * self.unit
            # Trials that all agree do not rule out a loss that few, heavy trials would show.
            variance = max(seen, (abs(supposed) * self.heaviest - supposed**2) * self.unit)
            return self.mean - supposed - self.step > z * sqrt(variance) + _NOTHING

        if is_rejected(0):
            return edge(is_rejected, 0, self.mean)
        return edge(is_rejected, -1, min(self.mean, 0))


def _variance_if_equal(old: Part, new: Part) -> float:
    """Of a task's difference, if the draws of both runs are alike."""
    harmonic = 1 / old.draws + 1 / new.draws
    squares = old.squares + new.squares + (new.value - old.value) ** 2 / harmonic
    return squares / (old.draws + new.draws - 1) * harmonic


def unit_of(draws: int, share: float) -> float:
    """How much of a task's squared difference is noise: repeats reduce only its share."""
    return share / draws + 1 - share


def edge(is_rejected: Callable[[float], bool], outside: float, inside: float) -> float:
    """Where rejection ends, between a value that is rejected and one that is not."""
    for _ in range(50):
        middle = (outside + inside) / 2
        outside, inside = (middle, inside) if is_rejected(middle) else (outside, middle)
    return inside
