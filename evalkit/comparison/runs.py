"""Compares a run with a baseline, task by task, and notes signs that the deployment changed."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from math import sqrt
from pathlib import Path
from statistics import fmean

from evalkit.catalog.published import CARD, read_published
from evalkit.comparison.baseline import MeasuredRow, Results, read_results
from evalkit.comparison.cited import compare_with_cited
from evalkit.comparison.verdicts import Comparison, RowVerdict, Terms, Verdict, critical_value
from evalkit.core.errors import UsageError
from evalkit.core.messages import MODEL_ROLE
from evalkit.core.plugins import Metric
from evalkit.core.text import count
from evalkit.scoring.metrics import stored_metric
from evalkit.scoring.summary import SCALE, RowSummary, task_values
from evalkit.store import fingerprints
from evalkit.store.folder import chosen_ids
from evalkit.store.manifest import RowRecord

# What is being compared, and not how.
_DEPLOYMENT = ("label", "model", "api", "omit", "extra_body", "context_window")
_RATES = {
    "truncated": "truncated replies",
    "timed_out": "timeouts",
    "errors": "errors",
    "no_answer": "replies with no answer",
    "overflow": "context overflows",
}
_RATE_FACTOR, _RATE_POINTS, _AMOUNT_FACTOR = 1.5, 0.02, 1.3
Weighted = tuple[float, float]
"""A task's value, from 0 to 1, and its weight."""
_NOTHING = 1e-9


def compare_with(
    baseline: str,
    candidate: Path,
    terms: Terms,
    included: Sequence[str],
    excluded: Sequence[str],
    published: str | None,
    column: str | None,
) -> Comparison:
    """Judge a run against the baseline, which is a run's folder or the word `published`."""
    is_cited = baseline == "published"
    if (published or column) and not is_cited:
        raise UsageError("--published and --column go with `compare published RUN`.")
    sides = [read_results(it) for it in ([candidate] if is_cited else [Path(baseline), candidate])]
    known = [id for side in sides for id in side.rows]
    chosen_ids(known, list(filter(None, terms.margins)))
    rows = chosen_ids(known, included, excluded)
    if is_cited:
        return compare_with_cited(sides[0], read_published(published or CARD), column, rows, terms)
    return compare_results(sides[0], sides[1], rows, terms)


def compare_results(
    baseline: Results, candidate: Results, rows: Collection[str], terms: Terms
) -> Comparison:
    """Judge those of these rows that either side has."""
    before, after = (
        {id: row for id, row in side.rows.items() if id in rows} for side in (baseline, candidate)
    )
    for id in before.keys() & after.keys():
        if not (before[id].has_text and after[id].has_text):
            before[id], after[id] = before[id].without_text(), after[id].without_text()
    shared = [id for id in before if id in after and _is_scored(before[id])]
    changes = {id: list(_changes(before[id].record, after[id].record)) for id in shared}
    found = [f"{id}: {change}" for id in shared for change in changes[id]]
    if found and not terms.allows_differences:
        raise UsageError(
            "These runs did not measure the same thing."
            + "".join(f"\n  {change}" for change in found)
            + "\nPass --allow-differences to compare them even so."
        )
    verdicts = []
    for id, known in (before | after).items():
        record = known.record
        row = RowVerdict(id=id, name=record.name, lower_is_better=record.lower_is_better)
        if id in shared:
            pair = before[id].record, after[id].record
            notes = [*fingerprints.tolerated_changes(*pair), *fingerprints.earlier_trials(*pair)]
            row.deviations = [*changes[id], *dict.fromkeys(map(str, notes))]
            row.warnings = symptoms(before[id], after[id])
            row.note_incidents("baseline", before[id].summary)
            row.note_incidents("candidate", after[id].summary)
            _judge(row, before[id], after[id], terms, critical_value(len(shared)))
        elif id in before and _is_scored(before[id]):
            row.verdict, row.reason = Verdict.INCONCLUSIVE, "the candidate did not run it"
        elif id in before and before[id].summary.errors:
            row.verdict, row.reason = Verdict.INCONCLUSIVE, "the baseline has errors and no score"
        else:
            row.reason = "the baseline has no score for it"
        verdicts.append(row)
    return Comparison(
        baseline=str(baseline.path), candidate=str(candidate.path), benchmarks=verdicts
    )


def _is_scored(measurement: MeasuredRow) -> bool:
    return measurement.summary.score is not None


def _changes(before: RowRecord, after: RowRecord) -> Iterator[str]:
    if not after.tasks:
        return
    of_attempts = partial(fingerprints.attempt_changes, ignored=_DEPLOYMENT)
    yield from fingerprints.either_way(of_attempts, before, after)
    yield from fingerprints.either_way(fingerprints.grade_changes, before, after)
    yield from fingerprints.differences(_scoring(before), _scoring(after))
    shared = before.tasks.keys() & after.tasks.keys()
    if edited := sorted(id for id in shared if before.tasks[id].digest != after.tasks[id].digest):
        yield f"data: the content of {count(len(edited), 'task')} differs, such as {edited[0]}"
    elif not shared:
        yield "data: they share no task"


def _scoring(row: RowRecord) -> dict[str, object]:
    return {
        "judges of tasks": row.task_judges,
        "metric": row.metrics[0],
        "lower_is_better": row.lower_is_better,
        "tasks in the data": row.available_tasks,
    }


def _judge(
    row: RowVerdict, before: MeasuredRow, after: MeasuredRow, terms: Terms, z: float
) -> None:
    metric = stored_metric(before.record.metrics[0])
    old, new = _values(before, metric), _values(after, metric)
    paired = [task for task in old if task in new]
    row.margin, row.coverage = terms.margin(row.id), _coverage(before, after, paired)
    row.verdict = Verdict.INCONCLUSIVE
    sides = [old[task] for task in paired], [new[task] for task in paired]
    if not all(any(weight for _, weight in side) for side in sides):
        row.reason = f"no task has a score in both runs ({after.summary.reason or 'no overlap'})"
        return
    parts = contributions(*sides)
    low, high = (SCALE * end for end in paired_interval(parts, z))
    row.baseline, row.candidate = (SCALE * fmean(*zip(*side, strict=True)) for side in sides)
    row.difference, row.ci95 = row.candidate - row.baseline, (low, high)
    sign = -1 if row.lower_is_better else 1
    gains = {task: sign * (new[task][0] - old[task][0]) for task in paired}
    ranked = sorted(gains, key=lambda task: -abs(gains[task]))
    row.worse, row.better = ([t for t in ranked if way * gains[t] > 0] for way in (-1, 1))
    if row.coverage < terms.min_coverage:
        row.reason = f"{row.coverage:.1%} of its trials are paired, under {terms.min_coverage:.0%}"
    else:
        least, most = sorted((sign * low, sign * high))
        row.verdict, row.reason = verdict_on(least, most, row.margin)


def verdict_on(least_gain: float, most_gain: float, margin: float | None) -> tuple[Verdict, str]:
    if least_gain > 0:
        return Verdict.IMPROVEMENT, ""
    if margin is not None and least_gain >= -margin:
        return Verdict.WITHIN_MARGIN, f"a loss above {margin:g} is ruled out"
    if most_gain < 0:
        return Verdict.REGRESSION, ""
    if margin is not None:
        return Verdict.INCONCLUSIVE, f"a loss of {-least_gain:.1f} is not ruled out"
    return Verdict.NO_CHANGE, ""


def _values(measurement: MeasuredRow, metric: Metric) -> dict[str, Weighted]:
    grades = measurement.tally.grades
    # A reply with no claims was graded, though it weighs nothing.
    weightless = dict.fromkeys(grades if metric.pooled_by else (), (0.0, 0.0))
    return weightless | task_values(metric, measurement.record, grades)


def _coverage(before: MeasuredRow, after: MeasuredRow, paired: list[str]) -> float:
    """Over the tasks that either run planned, except those that neither could run."""
    planned = before.record.tasks.keys() | after.record.tasks.keys()
    planned -= (before.record.unmet.keys() & after.record.unmet.keys()) - set(paired)
    shares = (
        min(len(it.tally.grades[task]) / it.record.tasks[task].repeats for it in (before, after))
        for task in paired
    )
    return round(sum(shares) / len(planned), 9)


def symptoms(before: MeasuredRow, after: MeasuredRow) -> list[str]:
    old, new = before.summary, after.summary
    found = []
    for name, words in _RATES.items():
        was, now = (getattr(it, name) / max(it.graded + it.errors, 1) for it in (old, new))
        if now >= was * _RATE_FACTOR + _RATE_POINTS:
            found.append(f"{words} rose from {was:.1%} to {now:.1%} of trials")
    amounts = {
        "output tokens per trial": (_tokens_per_trial(old), _tokens_per_trial(new)),
        "tokens per second": (old.tokens_per_second or 0, new.tokens_per_second or 0),
    }
    for words, (was, now) in amounts.items():
        if max(was, now) > min(was, now) * _AMOUNT_FACTOR > 0:
            found.append(f"{words} {'rose' if now > was else 'fell'} from {was:,.0f} to {now:,.0f}")
    if new.graded:
        found += fingerprints.differences(_imposed(before), _imposed(after))
    return found


def _tokens_per_trial(row: RowSummary) -> float:
    usage = row.usage.get(MODEL_ROLE, {})
    return (usage.get("completion_tokens") or 0) / row.graded if row.graded else 0


def _imposed(row: MeasuredRow) -> dict[str, object]:
    """What the endpoint or the host has imposed, which no fingerprint shows."""
    deviations = row.record.deviations
    return {it.setting: it.actual for it in deviations if it.kind in ("endpoint", "host")}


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
