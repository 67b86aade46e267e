"""Finds the task that a user means by `TASK` or `ROW/TASK`, or by the start of either."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from evalkit.core.errors import UsageError, suggest
from evalkit.core.text import count, one_line, some_of
from evalkit.store.manifest import RowRecord

# Finding the nearest of more names than this takes seconds.
_MOST_TO_SUGGEST_FROM = 5_000


class TaskName(NamedTuple):
    row: str
    task: str

    def __str__(self) -> str:
        return f"{self.row}/{self.task}"


def find_task(given: str, rows: Iterable[RowRecord], run: Path) -> list[TaskName]:
    """The one task of a run's rows that is meant. A whole id stands for it in each of them."""
    names = [TaskName(row.id, id) for row in rows for id in row.tasks]
    if exact := [it for it in names if given in (str(it), it.task)]:
        return exact
    found = [it for it in names if given and _starts_with(it, given)]
    if len(found) > 1:
        raise _ambiguous(given, found)
    if not found:
        choices = {one_line(str(it) if "/" in given else it.task) for it in names}
        hint = suggest(given, choices) if len(choices) <= _MOST_TO_SUGGEST_FROM else ""
        raise UsageError(f"{run} has no trial of the task '{one_line(given)}'. {hint}".rstrip())
    return found


def _starts_with(name: TaskName, start: str) -> bool:
    """The start of a row's id alone names no task."""
    has_row = len(start) > len(name.row)
    return name.task.startswith(start) or (has_row and str(name).startswith(start))


def _ambiguous(given: str, found: list[TaskName]) -> UsageError:
    return UsageError(
        f"'{one_line(given)}' fits {count(len(found), 'task')}: {some_of([*map(str, found)])}. "
        "Give more of the id, or give it as ROW/TASK."
    )
