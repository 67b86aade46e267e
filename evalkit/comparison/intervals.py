"""The difference of two scores on the same tasks, and its interval. Values run from 0 to 1.

If the tasks are the whole benchmark, only repeats of a task vary, so more of them narrow the
interval. As far as they are a sample of it, the choice of tasks varies too.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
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
    """A task's part in a score, or in a difference. The whole is the plain mean of its parts."""

    value: float
    variance: float
    """Of that value from one run to the next, as far as its draws show."""
    draws: int

    def since(self, earlier: "Part") -> "Part":
        draws = min(self.draws, earlier.draws)
        return Part(self.value - earlier.value, self.variance + earlier.variance, draws)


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
        variance = _squares_of(draws) / max(len(draws) - 1, 1) / len(draws) / usual**2
        parts[task] = Part(score + (value - score) * weight / usual, variance, len(draws))
    return parts


def pooled_variance(groups: Sequence[Sequence[float]], widest: float) -> float:
    """The variance within groups. With no two values in any, it is the widest."""
    freedom = sum(len(group) - 1 for group in groups)
    return (fsum(map(_squares_of, groups)) + _WIDEST_REPEATS * widest) / (freedom + _WIDEST_REPEATS)


def _squares_of(values: Sequence[float]) -> float:
    """The sum of their squared distances from their mean."""
    mean = fmean(values)
    return fsum((value - mean) ** 2 for value in values)


@dataclass(frozen=True)
class Difference:
    """A mean difference. If the true one is s, its variance is `squares - 2 s linear + s² unit`."""

    mean: float
    squares: float
    linear: float
    unit: float
    step: float
    """The least by which it can move, as a correction for continuity."""

    @classmethod
    def of(cls, parts: Sequence[Part], share: float) -> Self:
        """`share` is the part of the benchmark that these tasks are."""
        tasks = len(parts)
        units = [unit_of(part.draws, share) for part in parts]
        pairs = [(part.value, unit) for part, unit in zip(parts, units, strict=True)]
        within = share * fsum(it.variance * (it.draws - 1) / it.draws for it in parts)
        steps = (min(abs(value), unit) for value, unit in pairs if abs(value) > _NOTHING)
        return cls(
            mean=fmean(part.value for part in parts),
            squares=(within + fsum(unit * value**2 for value, unit in pairs)) / tasks**2,
            linear=fsum(unit * value for value, unit in pairs) / tasks**2,
            unit=fsum(units) / tasks**2,
            step=min(steps, default=0) / tasks,
        )

    def interval(self, z: float) -> Range:
        """The differences that a score test does not reject. For one pass or fail, McNemar's."""
        mirrored = Difference(-self.mean, self.squares, -self.linear, self.unit, self.step)
        return self.lowest(z), -mirrored.lowest(z)

    def lowest(self, z: float) -> float:
        def is_rejected(supposed: float) -> bool:
            seen = self.squares - 2 * supposed * self.linear + supposed**2 * self.unit
            # Trials that all agree do not rule out a loss that few trials would show.
            variance = max(seen, (abs(supposed) - supposed**2) * self.unit)
            return self.mean - supposed - self.step > z * sqrt(variance) + _NOTHING

        if is_rejected(0):
            return edge(is_rejected, 0, self.mean)
        return edge(is_rejected, -1, min(self.mean, 0))


def unit_of(draws: int, share: float) -> float:
    """How much of a task's squared difference is noise: repeats reduce only its share."""
    return share / draws + 1 - share


def edge(is_rejected: Callable[[float], bool], outside: float, inside: float) -> float:
    """Where rejection ends, between a value that is rejected and one that is not."""
    for _ in range(50):
        middle = (outside + inside) / 2
        outside, inside = (middle, inside) if is_rejected(middle) else (outside, middle)
    return inside
