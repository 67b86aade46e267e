"""Shares the difference of two scores out among the causes of their failures.

Each score falls short of the best by some points, and each task's part of that goes to its failing
trials. A cause's points are what it costs the baseline less what it costs the candidate, so the
points of all causes add up to the difference, under any metric.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import fsum

from evalkit.comparison.baseline import MeasuredRow
from evalkit.comparison.verdicts import CauseShift
from evalkit.core.plugins import Metric
from evalkit.core.results import Grade
from evalkit.scoring.causes import Causes, label_of_test
from evalkit.scoring.metrics import value_of
from evalkit.scoring.summary import MOST_TESTS, SCALE, task_values

OTHER = "other"
"""The cause of points that a plug-in's metric takes from a task whose trials have all passed."""


@dataclass(frozen=True)
class Side:
    """The trials of one run that a difference rests on."""

    row: MeasuredRow
    metric: Metric
    grades: Mapping[str, Sequence[Grade]]
    """For each paired task, its grades that count, which are its first ones."""
    tasks: Sequence[str]
    """The paired tasks, and those that errors have kept from being paired."""

    @cached_property
    def values(self) -> Mapping[str, tuple[float, float]]:
        """Each task's value and weight."""
        return task_values(self.metric, self.row.record, self.grades)

    @property
    def _failures(self) -> Mapping[str, list[Causes | None]]:
        return self.row.causes or {}

    def _causes(self, task: str, *, graded: bool) -> list[Causes | None]:
        given = self.row.grades[task]
        pairs = zip(given, self._failures.get(task) or [None] * len(given), strict=True)
        return [causes for grade, causes in pairs if (grade is not None) == graded]

    def _counted(self, task: str) -> list[Causes | None]:
        return self._causes(task, graded=True)[: len(self.grades[task])]

    @cached_property
    def graded_failures(self) -> list[Causes]:
        tasks = (task for task in self._failures if task in self.grades)
        return [it for task in tasks for it in self._counted(task) if it]

    @cached_property
    def errors(self) -> list[Causes]:
        tasks = (task for task in self.tasks if None in self.row.grades[task])
        return [it for task in tasks for it in self._causes(task, graded=False) if it]

    @property
    def names_tests(self) -> bool:
        """False for a run from before grades named their tests, whose counts would read as 0."""
        return not self.graded_failures or any(it.tests for it in self.graded_failures)

    @cached_property
    def shortfalls(self) -> Mapping[str, float]:
        """By main cause, the signed points by which the score differs from the best."""
        total_weight = fsum(weight for _, weight in self.values.values())
        points = defaultdict[str, float](float)
        for task, (value, weight) in self.values.items():
            if gap := value - self.row.record.best_grade:
                for cause, share in self._blame(task):
                    points[cause] += SCALE * gap * share * weight / total_weight
        return points

    def _blame(self, task: str) -> Iterator[tuple[str, float]]:
        """Each trial's main cause and share, by what the task would lose if all were like it."""
        grades, pool = self.grades[task], self.metric.pooled_by
        losses = []
        for grade in grades:
            alike = grade.value if pool else value_of(self.metric, [grade.value] * len(grades))
            size = grade.extras.get(pool, 0) if pool else 1
            losses.append(abs(alike - self.row.record.best_grade) * size)
        if not (total := fsum(losses)):
            yield OTHER, 1
        for causes, loss in zip(self._counted(task), losses, strict=True):
            if loss:
                yield causes.main if causes else OTHER, loss / total


def shifts_between(before: Side, after: Side) -> list[CauseShift]:
    """The main causes by their points, and then the incidents and tests by their change.

    There are none against a baseline file from before causes were recorded.
    """
    if before.row.causes is None or after.row.causes is None:
        return []
    return [*_main(before, after), *_incidents(before, after), *_tests(before, after)]


def _main(before: Side, after: Side) -> list[CauseShift]:
    was, now = (
        Counter(it.main for it in (*side.graded_failures, *side.errors)) for side in (before, after)
    )
    points = {
        cause: after.shortfalls.get(cause, 0.0) - before.shortfalls.get(cause, 0.0)
        for cause in (*was, *now, *before.shortfalls, *after.shortfalls)
    }
    ranked = sorted(points, key=lambda cause: (-round(abs(points[cause]), 9), cause))
    return [CauseShift(cause, was[cause], now[cause], points[cause]) for cause in ranked]


def _incidents(before: Side, after: Side) -> list[CauseShift]:
    was, now = (
        Counter(kind for it in side.graded_failures for kind in it.incidents)
        for side in (before, after)
    )
    return _by_change(was, now)


def _tests(before: Side, after: Side) -> list[CauseShift]:
    """A test that failed only in a baseline file is left out, since the file has no names."""
    if not (before.names_tests and after.names_tests):
        return []
    names = {**before.row.test_names, **after.row.test_names}
    was, now = (
        Counter(label_of_test(names[id]) for it in failures for id in it.tests if id in names)
        for failures in (before.graded_failures, after.graded_failures)
    )
    return _by_change(was, now)[:MOST_TESTS]


def _by_change(was: Counter[str], now: Counter[str]) -> list[CauseShift]:
    ranked = sorted({*was, *now}, key=lambda cause: (-abs(now[cause] - was[cause]), cause))
    return [CauseShift(cause, was[cause], now[cause], None) for cause in ranked]
