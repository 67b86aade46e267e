"""Compares a run with cited scores, which were measured on the same tasks."""

from collections.abc import Collection
from dataclasses import dataclass
from math import ceil, fsum, prod, sqrt
from statistics import fmean

from evalkit.catalog.published import CitedScore, Published
from evalkit.comparison.baseline import MeasuredRow, Results
from evalkit.comparison.intervals import draws_of, pooled_variance
from evalkit.comparison.verdicts import Comparison, RowVerdict, Terms, Verdict, critical_value
from evalkit.core.errors import UsageError, suggest
from evalkit.core.plugins import Metric
from evalkit.core.text import count
from evalkit.scoring.metrics import NEEDS_MATCHES, is_rated, stored_metric
from evalkit.scoring.summary import SCALE, score_if, task_values
from evalkit.store.manifest import RowRecord

DEFAULT_MARGIN = 3.0
_ROUNDING = 0.05
_MOST_PASSES = 100


@dataclass(frozen=True)
class _Noise:
    """Variances in squared points."""

    of_one_pass: float
    """Of a score from every task, each valued once."""
    ours: float
    theirs: float
    grain: float
    """In points: half the least step of the cited score, as a correction for continuity."""


def compare_with_cited(
    run: Results, published: Published, column: str | None, rows: Collection[str], terms: Terms
) -> Comparison:
    models = [model.name for model in published.models]
    if (column := column or models[0]) not in models:
        raise UsageError(f"'{published.title}' cites no '{column}'. {suggest(column, models)}")
    verdicts, cases = [], []
    for measured in (row for id, row in run.rows.items() if id in rows):
        record = measured.record
        cell = published.cell(record.id, record.name, column)
        why_not = _why_not(measured, cell)
        numbers = cell.numbers if cell and not why_not else [0.0]
        for spec, number in zip(record.metrics, numbers, strict=False):
            metric = stored_metric(spec)
            row = RowVerdict(
                id=record.id,
                name=f"{record.name}: {metric.name}" if numbers[1:] else record.name,
                lower_is_better=record.lower_is_better,
                reason=why_not,
                deviations=list(map(str, measured.summary.deviations)),
            )
            row.note_doubts("candidate", measured.summary)
            verdicts.append(row)
            if not why_not:
                cases.append((row, measured, metric, number))
    for case in cases:
        _judge(*case, terms, critical_value(len(cases)))
    return Comparison(
        baseline=column, candidate=str(run.path), candidate_build=run.build, benchmarks=verdicts
    )


def _why_not(measured: MeasuredRow, cell: CitedScore | None) -> str:
    record = measured.record
    if not (cell and cell.score):
        return "no score is cited for it"
    if record.unpublished:
        return "its tasks are unpublished"
    if record.stand_in:
        return f"this score is from {record.stand_in}"
    if is_rated(record):
        return NEEDS_MATCHES
    if ("*" in cell.score) != record.text_only:
        return "only one of the two scores is on the text-only subset"
    if len(cell.numbers) != len(record.metrics):
        return f"the cited cell, {cell.score}, has other metrics than the run"
    return ""


def _judge(
    row: RowVerdict, measured: MeasuredRow, metric: Metric, cited: float, terms: Terms, z: float
) -> None:
    record, tally = measured.record, measured.tally
    margin = row.margin = DEFAULT_MARGIN if (given := terms.margin(row.id)) is None else given
    row.verdict, row.baseline = Verdict.INCONCLUSIVE, cited
    row.coverage = tally.graded / tally.planned if tally.planned else 0
    if not (values := task_values(metric, record, tally.grades)):
        row.reason = measured.summary.reason or "it has no score"
        return
    row.candidate = as_graded = SCALE * fmean(*zip(*values.values(), strict=True))
    if row.coverage < terms.min_coverage:
        row.trials_needed = tally.planned
        row.reason = f"only {tally.graded:,} of its {tally.planned:,} trials are graded"
        return
    ungraded = count(tally.planned - tally.graded, "ungraded trial")
    if record.ungraded == "worst" and row.coverage < 1:
        row.candidate = score_if(float(record.lower_is_better), metric, record, tally)
        row.warnings.append("its ungraded trials count as worst, by the official rule")
    elif row.coverage < 1:
        row.warnings.append(f"its score leaves out {ungraded}, by the official rule")
    noise = _noise(measured, metric, (row.candidate, cited))
    gap = row.difference = row.candidate - cited
    half = z * sqrt(noise.ours + noise.theirs) + noise.grain
    row.ci95 = max(gap - half, -cited), min(gap + half, SCALE - cited)
    row.cited_noise = min(z * sqrt(noise.theirs) + noise.grain, max(cited, SCALE - cited))
    # With less than the cited run's effort, a wide interval is our own doing. And a margin that
    # was asked for has to be shown.
    may_be_noise = given is None and _is_as_thorough(record)
    verdict = _verdict_on(gap, half, margin, may_be_noise)
    others = [as_graded]
    if verdict is Verdict.CONSISTENT and record.ungraded != "worst":
        others += [score_if(value, metric, record, tally) for value in (0.0, 1.0)]
    its_noise = f"the cited score's own noise is up to ±{row.cited_noise:.1f}"
    if verdict is Verdict.INCONCLUSIVE:
        if given is None:
            protocol = record.available_tasks, record.official_repeats
            row.trials_needed, needed = prod(protocol), f"a verdict takes {_trials(*protocol)}"
        else:
            row.trials_needed, needed = _to_settle(measured, metric, noise, abs(gap), margin, z)
        is_within = ", and the gap is within it" if abs(gap) <= row.cited_noise else ""
        row.reason = f"{its_noise}{is_within}; {needed}"
    elif any(_verdict_on(it - cited, half, margin, may_be_noise) is not verdict for it in others):
        # An outage is no evidence about the model.
        row.trials_needed = tally.planned
        row.reason = (
            f"the verdict turns on {ungraded}: the graded ones score {as_graded:.1f}. "
            "Finish the run"
        )
    else:
        row.verdict = verdict
        row.reason = {
            Verdict.CONSISTENT: f"a gap above {margin:g} is ruled out",
            Verdict.WITHIN_NOISE: f"{its_noise}, and that of the gap ±{min(half, SCALE):.1f}",
        }.get(verdict, "")


def _is_as_thorough(record: RowRecord) -> bool:
    """Whether the run planned every task, as often as the cited one ran it."""
    fewest = min(task.repeats for task in record.tasks.values())
    return len(record.tasks) >= record.available_tasks and fewest >= record.official_repeats


def _verdict_on(gap: float, half: float, margin: float, may_be_noise: bool) -> Verdict:
    if abs(gap) + half <= margin:
        return Verdict.CONSISTENT
    if abs(gap) > half:
        return Verdict.DIFFERENT
    return Verdict.WITHIN_NOISE if may_be_noise else Verdict.INCONCLUSIVE


def _to_settle(
    measured: MeasuredRow, metric: Metric, noise: _Noise, gap: float, margin: float, z: float
) -> tuple[int | None, str]:
    """If the gap stays as it is. A gap in a sample of the tasks may well not."""
    room = (max(max(gap, margin - gap) - noise.grain, 0) / z) ** 2 - noise.theirs
    if room * _MOST_PASSES <= noise.of_one_pass:
        return None, f"on these figures no likely number of trials settles a margin of {margin:g}"
    tasks = measured.record.available_tasks
    repeats = ceil(noise.of_one_pass / room) * metric.fewest_repeats
    return tasks * repeats, f"about {_trials(tasks, repeats)} would settle a margin of {margin:g}"


def _trials(tasks: int, repeats: int) -> str:
    return f"{tasks * repeats:,} trials (all {tasks:,} tasks, -k {repeats})"


def _noise(measured: MeasuredRow, metric: Metric, scores: tuple[float, float]) -> _Noise:
    record = measured.record
    widest = max(max(score * (SCALE - score) for score in scores), SCALE)
    draws = {
        task: [SCALE * it for it in draws_of(metric, grades, metric.fewest_repeats)]
        for task, grades in measured.tally.grades.items()
    }
    draws = {task: values for task, values in draws.items() if values}
    within = pooled_variance(list(draws.values()), widest)
    weights = [record.tasks[task].weight for task in draws]
    tasks = fsum(weights) ** 2 / fsum(weight**2 for weight in weights)
    share_run = len(draws) / max(record.available_tasks, len(draws))
    of_repeats = within * fmean(1 / len(values) for values in draws.values())
    of_tasks = pooled_variance([list(map(fmean, draws.values()))], widest)
    # Tasks that were left out add the noise of a sample; with all of them, only repeats differ.
    ours = (share_run * of_repeats + (1 - share_run) * max(of_tasks, of_repeats)) / tasks
    of_one_pass = within * share_run / tasks
    their_passes = max(record.official_repeats // metric.fewest_repeats, 1)
    grain = max(SCALE * share_run / tasks / their_passes / 2, _ROUNDING)
    return _Noise(of_one_pass, ours, of_one_pass / their_passes, grain)
