"""`run --against`: holds a run against its baseline before, while and after it runs."""

import logging
from collections.abc import Collection, Iterator
from math import inf
from pathlib import Path
from typing import Self

from evalkit.catalog.options import RunOptions
from evalkit.comparison.baseline import MeasuredRow, Results, read_results, record_without_text
from evalkit.comparison.pairing import Pairing
from evalkit.comparison.runs import Pair, compare_results, pairs_of, refuse_if_all_differ
from evalkit.comparison.sequential import Evidence
from evalkit.comparison.verdicts import Comparison, Terms
from evalkit.core.errors import UsageError
from evalkit.core.results import Grade
from evalkit.core.text import count, one_line, some_of
from evalkit.execution.executor import Job
from evalkit.execution.gate import Referee
from evalkit.execution.run import Run
from evalkit.planning.plan import Plan
from evalkit.planning.record import record_of
from evalkit.scoring.summary import SCALE
from evalkit.store.manifest import RowRecord, Settled

_log = logging.getLogger("evalkit")
# Trials under way when the verdict comes are paid for in vain. This bounds their share.
_MOST_IN_VAIN = 1 / 8


def refuse_idle_terms(options: RunOptions) -> None:
    """A margin that nothing is held to would pass for a check."""
    for name in ("margin", "min_coverage", "allow_differences", "tasks_as_sample"):
        if getattr(options, name) and not options.against:
            raise UsageError(f"--{name.replace('_', '-')} needs --against BASELINE, or --dry-run.")


class SignOff:
    def __init__(self, baseline: Results, terms: Terms, seed: int) -> None:
        self._baseline, self._terms, self._seed = baseline, terms, seed

    @classmethod
    def of(cls, options: RunOptions) -> Self | None:
        """Read the baseline, if there is one."""
        if not (against := options.against):
            return None
        if against == Path("published") and not against.exists():
            raise UsageError(
                "--against takes a run or a baseline file. For the card, finish the run, and then "
                "use `evalkit compare published RUN`."
            )
        if options.shard:
            raise UsageError(
                "--against needs a row's trials in one run. Drop --shard, or use `evalkit compare` "
                "on the merged shards."
            )
        if options.output and options.output.resolve() == against.resolve():
            raise UsageError(f"{against} is the baseline. Name another folder with -o.")
        return cls(read_results(against), Terms.of_options(options), options.seed)

    def check(self, plan: Plan) -> None:
        """Say before the first call which rows can get no verdict, and refuse if none can."""
        self._terms.check_rows([*(row.id for row in plan.rows), *self._baseline.rows])
        rows = {row.id: row for row in plan.rows if not row.reason}
        scored = {id: it for id, it in self._baseline.rows.items() if it.is_scored}
        obstacles = {id: "the baseline has no score for it" for id in rows if id not in scored}
        pairings, warnings = {}, []
        for id, before in scored.items():
            if id in rows and not rows[id].expected:  # Or its tasks have not been read.
                after = record_of(rows[id], plan)
                after = after if before.has_text else record_without_text(after)
                pairing = pairings[id] = Pairing.of(before.record, after, self._terms)
                if obstacle := pairing.obstacle or _lack_of_grades(before, pairing):
                    obstacles[id] = obstacle
                elif self._terms.margin(id) is not None:
                    warnings += [f"{id}: {it}" for it in _handicaps(before, after, pairing)]
        if rows and len(obstacles) == len(rows):
            refuse_if_all_differ(pairings)
            said = "".join(f"\n  {id}: {one_line(it, 600)}." for id, it in obstacles.items())
            raise UsageError(f"No row can be judged against {self._baseline.path}.{said}")
        warnings += [f"{id} will get no verdict: {it}" for id, it in obstacles.items()]
        others = scored.keys() - {row.id for row in plan.rows} - set(plan.options.exclude)
        if others and not plan.options.benchmark:
            warnings.append(f"the baseline's other rows are not judged: {some_of(sorted(others))}")
        for warning in warnings:
            _log.warning(f"Warning: {one_line(warning, 600)}.")

    def referees(self, run: Run) -> dict[str, Referee]:
        """One for each row that has trials left."""
        candidate = Results.of(run.folder, run.records)
        pairs = pairs_of(self._baseline, candidate, candidate.rows, self._terms)
        return {
            id: _Referee(pair, jobs, self._seed, len(pairs))
            for id, pair in pairs.items()
            if (jobs := [job for job in run.jobs if job.row.id == id])
        }

    def comparison(self, run: Run) -> Comparison:
        candidate = Results.of(run.folder, run.records)
        return compare_results(self._baseline, candidate, candidate.rows, self._terms)


def _lack_of_grades(before: MeasuredRow, pairing: Pairing) -> str:
    graded = (1 - before.grades[id].count(None) / len(before.grades[id]) for id in pairing.tasks)
    share = sum(graded) / max(pairing.expected, 1)
    if round(share, 9) >= pairing.terms.min_coverage:
        return ""
    return f"the baseline has grades for {share:.1%} of the trials. Resume it to its end first"


def _handicaps(before: MeasuredRow, after: RowRecord, pairing: Pairing) -> Iterator[str]:
    """What makes a margin harder to clear than the run's own size suggests."""
    trials = [(id, grade) for id in pairing.tasks for grade in before.grades[id]]
    if unknown := sum(grade is None or id in after.unmet for id, grade in trials):
        yield (
            f"{count(unknown, 'trial')} of the baseline will have no pair, and may take up to "
            f"{SCALE * unknown / len(trials):.1f} points of the margin"
        )
    if any(len(before.grades[id]) < after.tasks[id].repeats for id in pairing.tasks):
        yield "the baseline has fewer repeats, and the further ones will hardly narrow the interval"


class _Referee:
    """Counts a row's draws in their order, each once those before it are in.

    Short replies finish first, and are not like the others, so the order of arrival would mislead.
    """

    def __init__(self, pair: Pair, jobs: Collection[Job], seed: int, rows: int) -> None:
        self.method, self._order = Settled(seed, rows), pair.order(seed)
        self._grades = {id: list(grades) for id, grades in pair.after.grades.items()}
        self._waiting = {(job.task.id, job.repeat) for job in jobs}
        turns = enumerate(self._order.turns)
        self._places = {(it.task, repeat): place for place, it in turns for repeat in it.repeats}
        margin = pair.terms.margin(pair.after.record.id)
        self._counted, self._arrived = Evidence(margin, rows), Evidence(margin, rows)
        self._arrivals: set[int] = set()
        # An earlier command may have settled it, in spite of errors.
        if earlier := self._order.settled_by(self._grades, margin, rows):
            self._counted = earlier
        self._count()

    @property
    def finding(self) -> str:
        return self._counted.verdict or ""

    def place_of(self, job: Job) -> int:
        return self._places.get((job.task.id, job.repeat), len(self._order.turns))

    def most_under_way(self, concurrency: int) -> float:
        if len(self._counted.gains) == len(self._order.turns):
            return inf
        if self._arrived.verdict:  # It is likely to stand once the slower trials are in.
            return 1
        return max(concurrency, len(self._arrivals) * _MOST_IN_VAIN)

    def note(self, job: Job, grade: Grade | None) -> None:
        self._grades[job.task.id][job.repeat] = grade
        self._waiting.discard((job.task.id, job.repeat))
        self._arrive(self.place_of(job))
        self._count()

    def _count(self) -> None:
        while not self.finding and self._arrive(place := len(self._counted.gains)):
            self._counted.add(self._order.gain(place, self._grades))

    def _arrive(self, place: int) -> bool:
        """Take note of the draw at this place if all its trials are over, and say if they are."""
        if place == len(self._order.turns):
            return False
        turn = self._order.turns[place]
        if any((turn.task, repeat) in self._waiting for repeat in turn.repeats):
            return False
        if place not in self._arrivals:
            self._arrivals.add(place)
            self._arrived.add(self._order.gain(place, self._grades))
        return True
