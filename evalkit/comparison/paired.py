"""The interval of a difference between two runs of the same tasks."""

from collections.abc import Callable, Sequence
from math import sqrt
from statistics import fmean

Weighted = tuple[float, float]
"""A task's value, from 0 to 1, and its weight."""
_NOTHING = 1e-9


def contributions(before: Sequence[Weighted], after: Sequence[Weighted]) -> list[float]:
    """Each task's part in the difference of the weighted means, which is their plain mean."""
    return [new - old for old, new in zip(_unweighted(before), _unweighted(after), strict=True)]


def _unweighted(tasks: Sequence[Weighted]) -> list[float]:
    values, weights = zip(*tasks, strict=True)
    mean, usual = fmean(values, weights), fmean(weights)
    return [mean + (value - mean) * weight / usual for value, weight in tasks]


def paired_interval(differences: Sequence[float], z: float) -> tuple[float, float]:
    """The means that a score test does not reject. At zero that test is McNemar's."""
    return _lowest(differences, z), -_lowest([-each for each in differences], z)


def _lowest(differences: Sequence[float], z: float) -> float:
    tasks, mean = len(differences), fmean(differences)
    spread = fmean((each - mean) ** 2 for each in differences)
    continuity = min((abs(it) for it in differences if abs(it) > _NOTHING), default=0) / tasks

    def is_rejected(supposed: float) -> bool:
        # Tasks that all agree do not rule out a loss that few tasks would show.
        variance = max(spread + (mean - supposed) ** 2, abs(supposed) - supposed**2)
        return mean - supposed - continuity > z * sqrt(variance / tasks) + _NOTHING

    return _edge(is_rejected, *((0.0, mean) if is_rejected(0) else (-1.0, min(mean, 0.0))))


def _edge(is_rejected: Callable[[float], bool], outside: float, inside: float) -> float:
    for _ in range(50):
        middle = (outside + inside) / 2
        outside, inside = (middle, inside) if is_rejected(middle) else (outside, middle)
    return inside
