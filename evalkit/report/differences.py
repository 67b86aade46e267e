"""Adds to a table how far each measured column is from a chosen one."""

from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

from evalkit.core.errors import UsageError, suggest
from evalkit.report.table import DASH, Cell, Column, Row, Table

_OTHER_TASKS = "The two scores do not cover the same tasks and trials."
_INCOMPARABLE = "The two scores are not comparable."


def with_differences(table: Table, reference: str) -> Table:
    """The table with a column of differences for each measured one, before the cited columns."""
    names = [column.name for column in table.columns]
    base = _position(table.columns, reference)
    measured = sum(it.kind == "measured" for it in table.columns)
    others = [index for index in range(measured) if index != base]
    if not others:
        raise UsageError(f"No measured column can be set against '{reference}'. Name another run.")
    added = [Column(f"{names[index]} vs {reference}", "difference") for index in others]
    rows = []
    for row in table.rows:
        cells = table.cells(row)
        cells[measured:measured] = [_difference(cells[index], cells[base], row) for index in others]
        rows.append(replace(row, cells=dict(enumerate(cells))))
    return Table([*table.columns[:measured], *added, *table.columns[measured:]], rows)


def _position(columns: Sequence[Column], reference: str) -> int:
    """Of the column with that name, or else with that heading."""
    found = [index for index, it in enumerate(columns) if it.name == reference]
    found = found or [index for index, it in enumerate(columns) if it.heading == reference]
    if not found:
        hint = suggest(reference, [it.name for it in columns])
        raise UsageError(f"The table has no column '{reference}' to take differences from. {hint}")
    if len(found) > 1:
        headings = " and ".join(f"'{columns[index].heading}'" for index in found)
        raise UsageError(
            f"Several columns are named '{reference}': {headings}. Give the heading of the one "
            "to take differences from, or rename the other."
        )
    return found[0]


def _difference(cell: Cell, base: Cell, row: Row) -> Cell:
    if DASH in (cell.text, base.text):
        return Cell()
    if row.is_rating or not _are_comparable(cell, base):
        return Cell(remarks=[_INCOMPARABLE])
    pairs = zip(_as_shown(cell), _as_shown(base), strict=True)
    changes = [None if ours is None or theirs is None else ours - theirs for ours, theirs in pairs]
    texts = (DASH if it is None else f"{it:+}" if it else "0.0" for it in changes)
    words = ["better" if (it < 0) == row.lower_is_better else "worse" for it in changes if it]
    return Cell(
        " / ".join(texts),
        [None if it is None else float(it) for it in changes],
        aside=" / ".join(dict.fromkeys(words)),
        remarks=[] if _cover_the_same(cell, base) else [_OTHER_TASKS],
    )


def _as_shown(cell: Cell) -> list[Decimal | None]:
    """Its scores, rounded if they were measured, so that a reader's own subtraction agrees."""
    form = ".1f" if cell.measurement else ""
    return [None if it is None else Decimal(format(it, form)) for it in cell.scores]


def _are_comparable(cell: Cell, base: Cell) -> bool:
    assert cell.measurement
    if len(cell.scores) != len(base.scores) or ("*" in cell.text) != ("*" in base.text):
        return False
    ours = cell.measurement.record
    if not base.measurement:
        return not ours.stand_in
    theirs = base.measurement.record
    return (ours.stand_in, ours.metrics) == (theirs.stand_in, theirs.metrics)


def _cover_the_same(cell: Cell, base: Cell) -> bool:
    """A cited score is taken to cover the whole benchmark."""
    records = [it.measurement.record for it in (cell, base) if it.measurement]
    tasks = [{id: task.digest for id, task in record.tasks.items()} for record in records]
    if "partial" in (cell.status, base.status):
        return False
    return tasks[0] == tasks[1] if base.measurement else len(tasks[0]) >= records[0].available_tasks
