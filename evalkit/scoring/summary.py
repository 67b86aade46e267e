"""Trials to scores: the summary that `run --json` prints, and that tables are made from."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from math import fsum, sqrt
from statistics import fmean
from typing import Any, Literal

from msgspec import Struct

from evalkit.core.messages import MODEL_ROLE, Usage
from evalkit.core.plugins import Figure, Metric
from evalkit.core.results import Deviation, Grade
from evalkit.core.text import count
from evalkit.endpoint.builds import are_mixed
from evalkit.scoring.causes import count_causes
from evalkit.scoring.incidents import fixes_for
from evalkit.scoring.metrics import NEEDS_MATCHES, stored_metric, value_of
from evalkit.scoring.tally import Tally, tally_row
from evalkit.store.folder import RunFolder
from evalkit.store.manifest import RowRecord

FORMAT = 1
SCALE = 100
OUTCOMES = (
    *("no_answer", "truncated", "timed_out", "step_limit", "gave_up"),
    *("overflow", "filtered", "wrecked", "disqualified", "fallback"),
)
"""The ways for a graded trial to end that a summary counts, each in a field of its own."""

Range = tuple[float, float]
_Z = 1.959963984540054
# A few tasks can agree by chance, so their spread counts as if this many more had the widest.
_WIDEST_TASKS = 4
MOST_TESTS = 50
"""A row counts its failures under no more tests than this, the commonest."""


class MetricScore(Struct):
    name: str
    score: float | None
    ci95: Range | None
    bounds: Range | None


class RowSummary(Struct, kw_only=True):
    id: str
    name: str
    status: Literal["complete", "partial", "not_run"]
    reason: str | None
    lower_is_better: bool
    score: float | None
    ci95: Range | None
    bounds: Range | None
    metrics: list[MetricScore]
    figures: dict[str, float]
    """What is reported beside the score."""
    planned: int
    graded: int
    errors: int
    not_run: int
    reused: int = 0
    ended_early: bool = False
    """Whether trials were left out because its verdict against a baseline was settled."""
    unmet: int
    """Of the trials not run, those whose needs this machine does not meet."""
    unpublished: bool
    stand_in: str | None
    truncated: int
    no_answer: int
    timed_out: int
    overflow: int
    step_limit: int
    gave_up: int
    filtered: int
    wrecked: int
    disqualified: int
    fallback: int
    incidents: dict[str, int]
    """Graded trials by the kind."""
    incident_fixes: dict[str, str]
    incident_bounds: Range | None
    """The score if the trials that had one, and the ungraded, are taken as worst and as best."""
    causes: dict[str, int] = {}
    """The trials that did not pass, by main cause, and then by incident and by failing test."""
    deviations: list[Deviation]
    usage: dict[str, dict[str, float | None]]
    """By role."""
    cost: float | None
    tokens_per_second: float | None
    """The model's output over the time that its calls took: the speed of one stream."""


class RunSummary(Struct, kw_only=True):
    format: int = FORMAT
    model: str | None
    label: str
    complete: bool
    run: str
    benchmarks: list[RowSummary]
    cost: float | None


def summarize(run: RunFolder, rows: Sequence["Measurement"]) -> RunSummary:
    summaries = [row.summary for row in rows]
    costs = [row.cost for row in summaries if row.usage]
    return RunSummary(
        model=run.manifest.model,
        label=run.manifest.label,
        complete=all(row.status == "complete" or row.unpublished for row in summaries),
        run=str(run.path),
        benchmarks=summaries,
        cost=None if None in costs or not costs else fsum(filter(None, costs)),
    )


def summarize_row(run: RunFolder, row: RowRecord) -> RowSummary:
    return Measurement(run, row).summary


def _summary_of(row: RowRecord, tally: Tally) -> RowSummary:
    metrics = [stored_metric(spec) for spec in row.metrics]
    scores = [score_metric(metric, row, tally) for metric in metrics]
    errors, unmet = tally.errors.total(), tally.unmet.total()
    is_complete = 0 < tally.planned == tally.graded
    model = tally.usage.get(MODEL_ROLE, Usage())
    is_metered = model.seconds and not model.unmetered_calls
    outcomes: dict[str, Any] = {name: tally.outcomes[name] for name in OUTCOMES}
    return RowSummary(
        id=row.id,
        name=row.name,
        status="complete" if is_complete else "partial" if tally.graded or errors else "not_run",
        reason=_reason(row, tally, metrics) or None,
        lower_is_better=row.lower_is_better,
        score=scores[0].score,
        ci95=scores[0].ci95,
        bounds=scores[0].bounds,
        metrics=scores,
        figures=_figures(row, tally),
        planned=tally.planned,
        graded=tally.graded,
        errors=errors,
        not_run=tally.planned - tally.graded - errors,
        ended_early=row.settled is not None and tally.graded + unmet < tally.planned,
        unmet=unmet,
        unpublished=row.unpublished,
        stand_in=row.stand_in or None,
        **outcomes,
        incidents=dict(sorted(tally.incidents.items())),
        incident_fixes=fixes_for(sorted(tally.incidents)),
        incident_bounds=_incident_bounds(metrics[0], row, tally) if scores[0].bounds else None,
        causes=count_causes(tally.failures, MOST_TESTS),
        deviations=[*(it.without_kind() for it in row.deviations), *departures(row, tally)],
        usage={role: _in_full(usage) for role, usage in tally.usage.items()},
        cost=sum(tally.usage.values(), Usage()).cost,
        tokens_per_second=model.completion_tokens / model.seconds if is_metered else None,
    )


def score_metric(metric: Metric, row: RowRecord, tally: Tally) -> MetricScore:
    fewest = min((plan.repeats for plan in row.tasks.values()), default=0)
    if metric.is_rating or fewest < metric.fewest_repeats:
        return MetricScore(metric.name, None, None, None)
    scored = task_values(metric, row, tally.grades)
    bounds = None
    if tally.graded < tally.planned or not scored:
        bounds = score_if(0.0, metric, row, tally), score_if(1.0, metric, row, tally)
    if not scored:
        return MetricScore(metric.name, None, None, bounds)
    values, weights = zip(*scored.values(), strict=True)
    low, high = interval(values, weights)
    score = SCALE * fmean(values, weights)
    return MetricScore(metric.name, score, (SCALE * low, SCALE * high), bounds or (score, score))


def task_values(
    metric: Metric, row: RowRecord, grades: Mapping[str, Sequence[Grade]]
) -> dict[str, tuple[float, float]]:
    """Each task that has enough grades, with its value and its weight."""
    scored, key, fewest = {}, metric.pooled_by, metric.fewest_repeats
    for task, given in grades.items():
        values = [grade.value for grade in given]
        if key:
            if sum(sizes := [grade.extras.get(key, 0) for grade in given]):
                scored[task] = fmean(values, sizes), fmean(sizes)
        elif len(values) >= fewest:
            scored[task] = value_of(metric, values), row.tasks[task].weight
    return scored


def score_if(value: float, metric: Metric, row: RowRecord, tally: Tally) -> float:
    """The score if every ungraded trial got this value."""
    scored = task_values(metric, row, filled_with(value, metric, row, tally)).values()
    return SCALE * (fmean(*zip(*scored, strict=True)) if scored else value)


def filled_with(
    value: float, metric: Metric, row: RowRecord, tally: Tally
) -> dict[str, list[Grade]]:
    """The grades, with this value for each that is missing. In a pool, it is of average size."""
    key = metric.pooled_by or ""
    filler = Grade(value, extras={key: _mean_extra(tally, key) or 1})
    return {
        task: (given := tally.grades.get(task, [])) + [filler] * (plan.repeats - len(given))
        for task, plan in row.tasks.items()
    }


def _incident_bounds(metric: Metric, row: RowRecord, tally: Tally) -> Range | None:
    if not tally.doubtful:
        return None
    sure = Tally()
    sure.grades.update({task: list(grades) for task, grades in tally.grades.items()})
    for task, grade in tally.doubtful:
        sure.grades[task].remove(grade)
    return score_if(0.0, metric, row, sure), score_if(1.0, metric, row, sure)


def _mean_extra(tally: Tally, key: str) -> float | None:
    grades = chain.from_iterable(tally.grades.values()) if key else ()
    values = [it.extras[key] for it in grades if key in it.extras]
    return fmean(values) if values else None


def _figures(row: RowRecord, tally: Tally) -> dict[str, float]:
    figures = {}
    for metric in map(stored_metric, row.beside):
        if isinstance(metric, Figure):
            figures[metric.name] = metric.of_grades([*chain.from_iterable(tally.grades.values())])
        else:
            figures[metric.name] = score_metric(metric, row, tally).score
    return {name: figure for name, figure in figures.items() if figure is not None}


def _reason(row: RowRecord, tally: Tally, metrics: Sequence[Metric]) -> str:
    gaps = [count(number, f"{source} error") for source, number in tally.errors.most_common()]
    gaps += _most_common_needs(tally.unmet)
    waiting = tally.planned - tally.graded - tally.errors.total() - tally.unmet.total()
    if waiting:
        gaps.append(f"{count(waiting, 'trial')} not run")
    if not tally.planned:
        gaps.append(row.reason)
    fewest = min((plan.repeats for plan in row.tasks.values()), default=row.official_repeats)
    gaps += [
        f"{metric.name} needs {metric.fewest_repeats} repeats"
        for metric in metrics
        if metric.fewest_repeats > fewest
    ]
    gaps += [NEEDS_MATCHES for metric in metrics if metric.is_rating and tally.graded]
    return "; ".join(gaps)


def _most_common_needs(unmet: Counter[str], shown: int = 3) -> list[str]:
    needs = unmet.most_common()
    said = [
        f"{count(trials, 'trial')} cannot run: {need.rstrip('.')}" for need, trials in needs[:shown]
    ]
    if others := sum(trials for _, trials in needs[shown:]):
        said.append(f"{others:,} more have other unmet needs")
    return said


def departures(row: RowRecord, tally: Tally) -> list[Deviation]:
    """The deviations that follow from a row's trials, and so are not stored in its record."""
    found = []
    if 0 < len(row.tasks) < row.available_tasks:
        found.append(Deviation("tasks", row.available_tasks, len(row.tasks)))
    repeats = sorted({plan.repeats for plan in row.tasks.values()})
    if repeats and repeats != [row.official_repeats]:
        actual = repeats[0] if len(repeats) == 1 else f"{repeats[0]} to {repeats[-1]}"
        found.append(Deviation("repeats", row.official_repeats, actual))
    if tally.redone:
        found.append(Deviation("redo", None, ", ".join(tally.redone)))
    if are_mixed(tally.builds):
        by_name: Counter[str] = Counter()
        for build, trials in tally.builds.items():
            by_name[str(build)] += trials
        shares = (f"{count(trials, 'trial')} from {name}" for name, trials in by_name.most_common())
        found.append(Deviation("builds", None, "; ".join(shares)))
    return found


def _in_full(usage: Usage) -> dict[str, float | None]:
    return {name: getattr(usage, name) for name in usage.__struct_fields__}


@dataclass(frozen=True)
class Measurement:
    """One row of one run. Its trials are counted once, when they are first wanted."""

    run: RunFolder
    record: RowRecord

    @classmethod
    def all_of(cls, run: RunFolder) -> list["Measurement"]:
        return [cls(run, record) for record in run.manifest.rows]

    @cached_property
    def tally(self) -> Tally:
        return tally_row(self.run, self.record)

    @cached_property
    def summary(self) -> RowSummary:
        return _summary_of(self.record, self.tally)


def interval(
    values: Sequence[float], weights: Sequence[float] | None = None
) -> tuple[float, float]:
    """For the mean of values from 0 to 1: Wilson's interval, exactly so if each is 0 or 1.

    Values in between vary less, which is worth a larger sample. Unequal weights make it smaller.
    """
    weights = weights or [1.0] * len(values)
    tasks = fsum(weights) ** 2 / fsum(weight**2 for weight in weights)
    mean = fmean(values, weights)
    widest = mean * (1 - mean)
    spread = fmean([(value - mean) ** 2 for value in values], weights) / widest if widest else 1
    size = tasks * (tasks + _WIDEST_TASKS) / (tasks * spread + _WIDEST_TASKS)
    centre = mean + _Z**2 / (2 * size)
    half = _Z * sqrt(widest / size + _Z**2 / (4 * size**2))
    scale = 1 + _Z**2 / size
    low, high = (centre - half) / scale, (centre + half) / scale
    return (low if mean > 0 else 0.0), (high if mean < 1 else 1.0)
