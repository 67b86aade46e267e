"""What failed in a run: each row's counts by cause, and a line for each trial."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest
from typing import Any

from rich.cells import cell_len

from evalkit.core.errors import UsageError, suggest
from evalkit.core.text import count, one_line
from evalkit.report.page import INDENT, Page, fold
from evalkit.report.trials import ShownTrial
from evalkit.scoring.causes import FAILED_TESTS, count_causes
from evalkit.store.manifest import RowRecord

_MOST_TRIALS, _MOST_OVERLAPPING, _WIDEST_NAME = 40, 10, 44


@dataclass(frozen=True)
class RowFailures:
    row: RowRecord
    outcomes: Counter[str]
    """Of all its trials that have been tried."""
    failures: Sequence[ShownTrial]
    """Those that did not pass, or those of them that have the chosen cause."""

    @property
    def planned(self) -> int:
        return sum(task.repeats for task in self.row.tasks.values())

    @property
    def failed(self) -> int:
        return sum(self.outcomes[it] for it in ("failed", "partial", "error"))

    @property
    def finished(self) -> int:
        return self.failed + self.outcomes["passed"]

    def causes(self) -> dict[str, int]:
        return count_causes(filter(None, (it.failure for it in self.failures)))


def failures_by_row(rows: Iterable[RowRecord], trials: Iterable[ShownTrial]) -> list[RowFailures]:
    by_row = defaultdict[str, list[ShownTrial]](list)
    for shown in trials:
        by_row[shown.row.id].append(shown)
    return [
        RowFailures(
            row,
            Counter(it.outcome for it in by_row[row.id]),
            [it for it in by_row[row.id] if it.failure],
        )
        for row in rows
        if row.tasks
    ]


def with_cause(rows: Sequence[RowFailures], given: str) -> list[RowFailures]:
    """Only the failures with that cause, or failing that with any cause that has those words."""
    known = {cause for row in rows for cause in row.causes()}
    chosen = {given} & known or {it for it in known if given.casefold() in it.casefold()}
    if not chosen:
        raise UsageError(f"No trial failed with the cause '{given}'. {suggest(given, known)}")
    narrowed = (
        replace(row, failures=[it for it in row.failures if chosen.intersection(it.causes)])
        for row in rows
    )
    return [row for row in narrowed if row.failures]


def failures_as_data(rows: Sequence[RowFailures]) -> list[dict[str, Any]]:
    return [
        {
            "id": row.row.id,
            "planned": row.planned,
            "passed": row.outcomes["passed"],
            "causes": row.causes(),
            "failures": [
                {
                    "task": it.key.task,
                    "repeat": it.key.repeat,
                    "outcome": it.outcome,
                    "grade": it.grade and it.grade.value,
                    "causes": it.causes,
                    "why": it.why,
                }
                for it in row.failures
            ],
        }
        for row in rows
    ]


def failures_as_lines(rows: Sequence[RowFailures], page: Page) -> Iterator[str]:
    for row in rows:
        yield from page.line(_headline(row))
        if row.failures:
            yield from (*_counts(row, page), "", *_trials(row, page), "")
    if not any(row.failures for row in rows):
        yield "No trial has failed."


def _headline(row: RowFailures) -> str:
    finished = count(row.finished, "trial")
    facts = [f"{row.failed:,} of {finished} did not pass" if row.failed else f"{finished} passed"]
    if len(row.failures) < row.failed:
        facts.append(f"{len(row.failures):,} with this cause")
    if running := row.outcomes["running"]:
        facts.append(f"{running:,} running")
    if left := row.planned - row.finished - running:
        facts.append(f"{left:,} not finished")
    return f"{row.row.id}: {', '.join(facts)}"


def _counts(row: RowFailures, page: Page) -> Iterator[str]:
    main = {it.failure.main for it in row.failures if it.failure}
    causes, digits = row.causes(), len(f"{len(row.failures):,}")
    lines = [
        page.fitted(f"{INDENT}{trials:>{digits},}  {one_line(cause)}")
        for cause, trials in causes.items()
    ]
    yield from lines[: len(main)]
    if overlapping := lines[len(main) :]:
        most = len(overlapping) if page.is_unfolded else _MOST_OVERLAPPING
        yield from ("Among those:", *overlapping[:most])
        if overlapping[most:]:
            yield fold(count(len(overlapping) - most, "more cause"))


def _trials(row: RowFailures, page: Page) -> Iterator[str]:
    """Grouped by main cause. Where there are too many, every cause still has its examples."""
    by_cause = defaultdict[str, list[ShownTrial]](list)
    for shown in row.failures:
        by_cause[shown.causes[0]].append(shown)
    groups = sorted(by_cause.values(), key=len, reverse=True)
    in_turn = filter(None, chain.from_iterable(zip_longest(*groups)))
    keys = {it.key for it in islice(in_turn, None if page.is_unfolded else _MOST_TRIALS)}
    listed = [(_name(it), it) for group in groups for it in group if it.key in keys]
    width = min(max(cell_len(name) for name, _ in listed), _WIDEST_NAME)
    for name, shown in listed:
        yield page.fitted(f"{INDENT}{name}{' ' * (width - cell_len(name))}  {_why(shown)}")
    if more := len(row.failures) - len(listed):
        yield f"... {count(more, 'more trial')} (--cause chooses, and --all unfolds)"


def _name(shown: ShownTrial) -> str:
    has_repeats = shown.row.tasks[shown.key.task].repeats > 1
    return one_line(shown.key.task) + (f" #{shown.key.repeat}" if has_repeats else "")


def _why(shown: ShownTrial) -> str:
    """A run from before grades named their failing tests still has the names in its files."""
    if shown.causes == [FAILED_TESTS] and (tests := shown.failing_tests()):
        return one_line(f"{FAILED_TESTS}: {', '.join(it.name for it in tests)}")
    return shown.why
