"""Compares a run with a baseline, task by task."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from pathlib import Path
from statistics import fmean

from evalkit.catalog.published import CARD, read_published
from evalkit.comparison.attribution import Side, shifts_between
from evalkit.comparison.baseline import MeasuredRow, Results, read_results
from evalkit.comparison.cited import compare_with_cited
from evalkit.comparison.intervals import Difference, parts_of
from evalkit.comparison.pairing import Pairing
from evalkit.comparison.sequential import Order
from evalkit.comparison.symptoms import symptoms
from evalkit.comparison.verdicts import Comparison, RowVerdict, Terms, Verdict, critical_value
from evalkit.core.errors import UsageError
from evalkit.core.plugins import Metric
from evalkit.core.results import Grade
from evalkit.core.text import count
from evalkit.scoring.metrics import stored_metric
from evalkit.scoring.summary import SCALE
from evalkit.store.folder import chosen_ids
from evalkit.store.manifest import Settled

_Grades = Mapping[str, Sequence[Grade]]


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
    terms.check_rows(known)
    rows = chosen_ids(known, included, excluded)
    if is_cited:
        return compare_with_cited(sides[0], read_published(published or CARD), column, rows, terms)
    return compare_results(sides[0], sides[1], rows, terms)


def compare_results(
    baseline: Results, candidate: Results, rows: Collection[str], terms: Terms
) -> Comparison:
    """Judge those of these rows that either side has."""
    pairs = pairs_of(baseline, candidate, rows, terms)
    refuse_if_all_differ({id: pair.pairing for id, pair in pairs.items()})
    verdicts = []
    for id, known in {**baseline.rows, **candidate.rows}.items():
        if id not in rows:
            continue
        record, before = known.record, baseline.rows.get(id)
        row = RowVerdict(id=id, name=record.name, lower_is_better=record.lower_is_better)
        if id in pairs:
            pairs[id].judge(row, len(pairs))
        elif before and before.is_scored:
            row.verdict, row.reason = Verdict.INCONCLUSIVE, "the candidate did not run it"
        elif before and before.summary.errors:
            row.verdict, row.reason = Verdict.INCONCLUSIVE, "the baseline has errors and no score"
        else:
            row.reason = "the baseline has no score for it"
        verdicts.append(row)
    return Comparison(
        baseline=str(baseline.path),
        candidate=str(candidate.path),
        baseline_build=baseline.build,
        candidate_build=candidate.build,
        benchmarks=verdicts,
    )


def pairs_of(
    baseline: Results, candidate: Results, rows: Collection[str], terms: Terms
) -> dict[str, "Pair"]:
    """Of these rows, those that the candidate has and for which the baseline has a score."""
    pairs = {}
    for id, before in baseline.rows.items():
        if id in rows and before.is_scored and (after := candidate.rows.get(id)):
            if before.has_text and after.has_text:
                pairs[id] = Pair(before, after, terms)
            else:
                pairs[id] = Pair(before.without_text(), after.without_text(), terms)
    return pairs


def refuse_if_all_differ(pairings: Mapping[str, Pairing]) -> None:
    if pairings and not any(it.is_comparable for it in pairings.values()):
        changes = (f"\n  {id}: {change}" for id, it in pairings.items() for change in it.changes)
        raise UsageError(
            f"These runs did not measure the same thing.{''.join(changes)}"
            "\nPass --allow-differences to compare them even so."
        )


@dataclass(frozen=True)
class Pair:
    """A row as the baseline and the candidate measured it."""

    before: MeasuredRow
    after: MeasuredRow
    terms: Terms

    @cached_property
    def pairing(self) -> Pairing:
        graded = self.before.tally.grades.keys() & self.after.tally.grades.keys()
        return Pairing.of(self.before.record, self.after.record, self.terms, graded)

    @cached_property
    def _metric(self) -> Metric:
        return stored_metric(self.before.record.metrics[0])

    def order(self, seed: int) -> Order:
        return Order.of(self.before, self.after.record, self.pairing, seed)

    def judge(self, row: RowVerdict, rows: int) -> None:
        """Fill the row in. It shares the error rate with the others of that many rows."""
        row.deviations = [*self.pairing.changes, *self.pairing.notes]
        if not self.pairing.is_comparable:
            row.verdict = Verdict.NOT_COMPARABLE
            row.reason = "the runs did not measure the same thing"
            return
        row.margin, row.warnings = self.terms.margin(row.id), symptoms(self.before, self.after)
        row.note_doubts("baseline", self.before.summary)
        row.note_doubts("candidate", self.after.summary)
        self._judge_whole(row, critical_value(rows))
        # The trials that were under way may have finished the row, without deciding it.
        is_open = row.verdict in (Verdict.INCONCLUSIVE, Verdict.NO_CHANGE)
        if (settled := self.after.record.settled) and (is_open or self.after.summary.ended_early):
            self._judge_as_it_ended(row, settled)

    def _judge_as_it_ended(self, row: RowVerdict, settled: Settled) -> None:
        """Judge a row by the start of its order, if that settles these terms too."""
        order = self.order(settled.seed)
        evidence = order.settled_by(self.after.grades, row.margin, settled.rows)
        if not (evidence and (verdict := evidence.verdict)):
            return
        counted = {turn.task: turn.repeats.stop for turn in order.turns[: len(evidence.gains)]}
        new = {id: list(filter(None, self.after.grades[id][:n])) for id, n in counted.items()}
        self._describe(row, self._paired(self.before.tally.grades, new), new)
        low, high = sorted(SCALE * row.sign * end for end in evidence.interval())
        row.verdict, row.ci95 = verdict, (low, high)
        row.settled_after = sum(map(len, new.values()))
        row.reason = f"settled after {row.settled_after:,} of {self.after.summary.planned:,} trials"
        if verdict is Verdict.WITHIN_MARGIN:
            row.reason = f"a loss above {row.margin:g} is ruled out, which was {row.reason}"

    def _judge_whole(self, row: RowVerdict, z: float) -> None:
        old, new = self.before.tally.grades, self.after.tally.grades
        paired = self._paired(old, new)
        row.verdict = Verdict.INCONCLUSIVE
        self._describe(row, paired, new)
        if not (difference := self._difference(old, new, paired)):
            why = self.after.summary.reason or "no overlap"
            row.reason = f"no task has a score in both runs ({why})"
            return
        low, high = (SCALE * end for end in difference.interval(z))
        row.ci95 = low, high
        if (coverage := row.coverage or 0) < (wanted := self.terms.min_coverage):
            row.reason = f"{coverage:.1%} of its trials are paired, under {wanted:.0%}"
            if self.before.summary.ended_early:
                row.reason += ". The baseline ended early: resume it to its end"
            elif self.after.summary.ended_early:
                row.reason += ". It ended early on other terms: give those, or resume it"
            return
        least, most = sorted((row.sign * low, row.sign * high))
        row.verdict, row.reason = verdict_on(least, most, row.margin)
        if row.verdict in (Verdict.IMPROVEMENT, Verdict.WITHIN_MARGIN):
            self._count_ungraded(row, least, z)

    def _count_ungraded(self, row: RowVerdict, graded: float, z: float) -> None:
        """Keep a good verdict only if it holds whatever the trials without a grade would show.

        `graded` is the least gain that the others allow.
        """
        tasks, best = self.pairing.tasks, float(not row.lower_is_better)
        ungraded = sum(
            it.grades[id].count(None) for it in (self.before, self.after) for id in tasks
        )
        if not ungraded:
            return
        old = self.before.filled(best, self._metric)
        new = self.after.filled(1 - best, self._metric)
        worst = self._difference(old, new, self._paired(old, new))
        least = SCALE * min(row.sign * end for end in worst.interval(z)) if worst else -SCALE
        verdict, reason = verdict_on(min(least, graded), inf, row.margin)
        if verdict is not row.verdict:
            row.verdict = verdict
            row.reason = (
                f"{reason or 'a gain is not shown'}, counting {count(ungraded, 'ungraded trial')} "
                "against the candidate"
            )

    def _paired(self, old: _Grades, new: _Grades) -> list[str]:
        """The tasks that have a value on both sides."""
        fewest = self._metric.fewest_repeats
        tasks = self.pairing.tasks
        return [id for id in tasks if all(len(it.get(id, ())) >= fewest for it in (old, new))]

    def _difference(self, old: _Grades, new: _Grades, paired: list[str]) -> Difference | None:
        was = parts_of(self._metric, self.before.record, {id: old[id] for id in paired})
        now = parts_of(self._metric, self.after.record, {id: new[id] for id in paired})
        if not (was and now):
            return None
        share = self.pairing.share * len(paired) / len(self.pairing.tasks)
        return Difference.of([was[id] for id in paired], [now[id] for id in paired], share)

    def _describe(self, row: RowVerdict, paired: list[str], new: _Grades) -> None:
        """Give the row its coverage, both scores on these tasks, those that flipped, and why."""
        sides = (self.before, self.before.tally.grades), (self.after, new)
        shares = (min(len(it[id]) / len(side.grades[id]) for side, it in sides) for id in paired)
        row.coverage = round(sum(shares) / max(self.pairing.expected, 1), 9)
        before, after = (
            Side(side, self._metric, {id: grades[id] for id in paired}, self.pairing.tasks)
            for side, grades in sides
        )
        was, now = before.values, after.values
        if all(any(weight for _, weight in it.values()) for it in (was, now)):
            scores = [SCALE * fmean(*zip(*it.values(), strict=True)) for it in (was, now)]
            row.baseline, row.candidate = scores
            row.difference = scores[1] - scores[0]
            row.causes = shifts_between(before, after)
            # A reply with no claims has no value, and counts as zero here.
            gains = {id: row.sign * (now.get(id, (0,))[0] - was.get(id, (0,))[0]) for id in paired}
            ranked = sorted(gains, key=lambda id: -abs(gains[id]))
            row.worse, row.better = (
                [id for id in ranked if way * gains[id] > 0] for way in (-1, 1)
            )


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
