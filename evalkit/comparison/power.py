"""What margin a plan can clear, and how many trials a given margin takes."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from math import prod, sqrt
from pathlib import Path
from statistics import NormalDist, fmean
from typing import NamedTuple

from evalkit.comparison.baseline import MeasuredRow, Results, read_results
from evalkit.comparison.intervals import Difference, draw_size, draws_of, pooled_variance, unit_of
from evalkit.comparison.verdicts import Terms, critical_value
from evalkit.planning.estimate import estimate_of_trials
from evalkit.planning.plan import Plan, PlannedRow, RowEstimate
from evalkit.scoring.metrics import stored_metric
from evalkit.scoring.summary import SCALE
from evalkit.store.folder import RunFolder

_POWER, _WIDEST, _MOST_DRAWS = 0.9, 0.25, 1000


@dataclass(frozen=True)
class Price:
    """What each of two runs takes to clear a margin."""

    tasks: int
    repeats: int
    estimate: RowEstimate | None


@dataclass(frozen=True)
class Reach:
    reachable: float
    """The least margin, in points, that two runs of one model clear nine times in ten."""
    noise_from: str | None
    """The run whose repeats show how much a task varies. Without one, the most is assumed."""
    wanted: float | None
    price: Price | None
    """`None` if no margin is wanted, or if no number of repeats reaches it."""


class Weights(NamedTuple):
    """Of a row's tasks, as multiples of the usual one."""

    mean_square: float = 1
    heaviest: float = 1


def reachable(
    tasks: int, weights: Weights, draws: int, share: float, within: float, z: float
) -> float:
    """In points. `within` is the variance of one draw of a task, from 0 to 0.25."""
    of_mean, unit = 2 * within / draws * weights.mean_square / tasks, unit_of(draws, share)
    unlucky = max(-NormalDist().inv_cdf(_POWER) * sqrt(of_mean), -1)
    expected = Difference(
        mean=unlucky,
        at_zero=of_mean,
        linear=unit * unlucky / tasks,
        unit=unit / tasks,
        step=1 / draws / tasks,
        heaviest=weights.heaviest,
    )
    return -SCALE * expected.lowest(z)


def reaches_of(plan: Plan) -> dict[str, Reach]:
    """For each row that has trials and a score of its own."""
    terms, options = Terms.of_options(plan.options), plan.options
    baseline = read_results(options.against) if options.against else None
    measured = RunFolder(Path(plan.estimate.source)) if plan.estimate else None
    sources = [baseline] if baseline else []
    if measured:
        sources.append(Results.of(measured, measured.manifest.rows))
    terms.check_rows([*(row.id for row in plan.rows), *(baseline.rows if baseline else ())])
    rows = [row for row in plan.rows if _tasks(row) and not row.benchmark.metrics[0].is_rating]
    reaches = {}
    for row in rows:
        within, source = _within(row.id, sources)
        design = _Design(row, within, terms.tasks_as_sample, critical_value(len(rows)))
        before = baseline.rows.get(row.id) if baseline else None
        repeats = min([row.repeats, *(map(len, before.grades.values()) if before else ())])
        wanted, price = terms.margin(row.id), None
        if wanted is not None and (least := design.least_for(wanted)):
            cost = estimate_of_trials(plan, measured, row.id, prod(least)) if measured else None
            price = Price(*least, cost)
        reaches[row.id] = Reach(design.reachable(_tasks(row), repeats), source, wanted, price)
    return reaches


def _tasks(row: PlannedRow) -> int:
    return row.task_count - len(row.unmet)


def _within(row: str, sources: Sequence[Results]) -> tuple[float, str | None]:
    """How much a task's draws vary, by the run that has the most repeats, and that run."""
    known = {str(it.path): _draws(it.rows[row]) for it in sources if row in it.rows}
    repeated = {path: sum(len(it) - 1 for it in draws) for path, draws in known.items() if draws}
    if not repeated:
        return _WIDEST, None
    path = max(repeated, key=lambda it: repeated[it])
    # A task's draws vary no more than all draws do.
    widest = pooled_variance([list(chain.from_iterable(known[path]))], _WIDEST)
    return min(pooled_variance(known[path], widest), _WIDEST), path if repeated[path] else None


def _draws(row: MeasuredRow) -> list[list[float]]:
    metric = stored_metric(row.record.metrics[0])
    if metric.is_rating:
        return []
    draws = (draws_of(metric, it, draw_size(metric, len(it))) for it in row.tally.grades.values())
    return list(filter(None, draws))


@dataclass(frozen=True)
class _Design:
    """A row, for whichever numbers of tasks and repeats."""

    row: PlannedRow
    within: float
    tasks_as_sample: bool
    z: float

    @property
    def _all_tasks(self) -> int:
        known = len(self.row.digests) or self.row.benchmark.file.data.expected_tasks or 0
        return max(known - len(self.row.unmet), _tasks(self.row))

    @cached_property
    def _weights(self) -> Weights:
        weights = [task.weight for task in self.row.tasks]
        weights = [*weights, *(task.weight for task in self.row.finished.values())] or [1]
        usual = fmean(weights)
        return Weights(fmean([(it / usual) ** 2 for it in weights]), max(weights) / usual)

    def reachable(self, tasks: int, repeats: int) -> float:
        draws = repeats // draw_size(self.row.benchmark.metrics[0], repeats)
        share = 0 if self.tasks_as_sample else tasks / self._all_tasks
        return (
            reachable(tasks, self._weights, draws, share, self.within, self.z) if draws else SCALE
        )

    def least_for(self, margin: float) -> tuple[int, int] | None:
        """The tasks and the repeats that clear it with the fewest trials: these tasks, or more."""
        size, planned = self.row.benchmark.metrics[0].fewest_repeats, _tasks(self.row)

        def repeats_for(tasks: int) -> tuple[int, int | None]:
            counts = range(size, size * _MOST_DRAWS + 1, size)
            return tasks, _first(counts, lambda it: self.reachable(tasks, it) <= margin)

        larger = range(planned, self._all_tasks + 1)
        once = _first(larger, lambda it: self.reachable(it, size) <= margin), size
        ways = [once, repeats_for(planned), repeats_for(self._all_tasks)]
        return min(((n, k) for n, k in ways if n and k), key=prod, default=None)


def _first(numbers: range, suffices: Callable[[int], bool]) -> int | None:
    place = bisect_left(numbers, True, key=suffices)
    return numbers[place] if place < len(numbers) else None
