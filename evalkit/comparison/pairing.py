"""Lines up two measurements of a row: which tasks can be paired, and what else differs."""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

from evalkit.comparison.verdicts import Terms
from evalkit.core.text import count, some_of
from evalkit.store import fingerprints
from evalkit.store.manifest import RowRecord

# What is being compared, and not how.
_DEPLOYMENT = ("label", "model", "api", "omit", "extra_body", "context_window")


@dataclass(frozen=True)
class Pairing:
    tasks: list[str]
    """Those that both runs planned, that are the same in both, and that either could run."""
    expected: int
    """How many would be paired if both runs had chosen the same ones."""
    share: float
    """The part of the benchmark that they are."""
    changes: list[str]
    """The ways in which the two did not measure the same thing."""
    notes: list[str]
    """Differences that do not stand in the way."""
    terms: Terms

    @classmethod
    def of(
        cls, before: RowRecord, after: RowRecord, terms: Terms, graded: Container[str] = ()
    ) -> Self:
        """`graded` has the tasks with a grade, which count even where they cannot run now."""
        planned = before.tasks.keys() | after.tasks.keys()
        unmet = {id for id in before.unmet.keys() & after.unmet.keys() if id not in graded}
        shared = [id for id in before.tasks if id in after.tasks and id not in unmet]
        edited = [id for id in shared if before.tasks[id].digest != after.tasks[id].digest]
        added, removed = _absent_from(before, after), _absent_from(after, before)
        left_out = {*added, *removed, *([] if terms.allows_differences else edited)}
        tasks = [id for id in shared if id not in left_out]
        expected = len(planned - unmet - left_out)
        unplanned = max(
            before.available_tasks - len(planned) + len(added),
            after.available_tasks - len(planned) + len(removed),
            0,
        )
        fate = "paired even so" if terms.allows_differences else "left out"
        in_data = {
            f"edited, and {fate}": edited,
            "added, and left out": added,
            "removed, and left out": removed,
        }
        data = [
            f"data: {count(len(ids), 'task')} {what}: {some_of(sorted(ids))}"
            for what, ids in in_data.items()
            if ids
        ]
        changes, notes = list(_changes(before, after)), list(_notes(before, after))
        # What is left of a row that is mostly other tasks does not speak for it.
        (changes if len(left_out) > expected else notes).extend(data)
        if after.tasks and not before.tasks.keys() & after.tasks.keys():
            changes.append("data: they share no task")
        share = 0 if terms.tasks_as_sample else len(tasks) / max(expected + unplanned, 1)
        return cls(tasks, expected, share, changes, notes, terms)

    @property
    def is_comparable(self) -> bool:
        return self.terms.allows_differences or not self.changes

    @property
    def obstacle(self) -> str:
        """Why even a run without errors would get no verdict. Blank if it would."""
        if not self.is_comparable:
            return f"the runs differ in {'; '.join(self.changes)}"
        if len(self.tasks) < self.terms.min_coverage * self.expected:
            return (
                f"the runs share {len(self.tasks):,} of their {self.expected:,} tasks. Give both "
                "the same data, --limit and --seed, or lower --min-coverage"
            )
        return ""


def _absent_from(record: RowRecord, other: RowRecord) -> list[str]:
    """The other's tasks that its data lacks. That is known only if it planned all of its own."""
    if not record.tasks or len(record.tasks) != record.available_tasks:
        return []
    return [id for id in other.tasks if id not in record.tasks]


def _changes(before: RowRecord, after: RowRecord) -> Iterator[str]:
    if not after.tasks:
        return
    of_attempts = partial(fingerprints.attempt_changes, ignored=_DEPLOYMENT)
    yield from fingerprints.either_way(of_attempts, before, after)
    yield from fingerprints.either_way(fingerprints.grade_changes, before, after)
    yield from fingerprints.differences(_scoring(before), _scoring(after))


def _scoring(row: RowRecord) -> dict[str, object]:
    return {
        "judges of tasks": row.task_judges,
        "metric": row.metrics[0],
        "lower_is_better": row.lower_is_better,
    }


def _notes(before: RowRecord, after: RowRecord) -> Iterator[str]:
    tolerated = fingerprints.tolerated_changes(before, after)
    yield from dict.fromkeys(map(str, [*tolerated, *fingerprints.earlier_trials(before, after)]))
    if after.tasks:
        sizes = before.available_tasks, after.available_tasks
        yield from fingerprints.differences(*sizes, "tasks in the data")
