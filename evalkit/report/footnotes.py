"""What stands below a table: its legend, and its numbered notes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evalkit.report.notes import Remark, as_prose, listed
from evalkit.report.table import DASH, Column, Row, Table

_ROWS_NAMED = 4
_Place = tuple[Row, int]
"""A cell, by its row and the position of its column."""


class Note(NamedTuple):
    number: int
    subject: str
    """The rows that it is about, with their columns if several were measured."""
    text: str


class Footnotes:
    """Each remark stands once. Those that apply to the very same cells share a note."""

    def __init__(self, table: Table) -> None:
        places: defaultdict[Remark, list[_Place]] = defaultdict(list)
        for place, remark in _in_reading_order(table):
            places[remark].append(place)
        shared: defaultdict[tuple[_Place, ...], list[Remark]] = defaultdict(list)
        for remark, cells in places.items():
            shared[tuple(cells)].append(remark)
        self.notes: list[Note] = []
        self._numbers: defaultdict[_Place, list[int]] = defaultdict(list)
        for number, (subjects, remarks) in enumerate(shared.items(), 1):
            self.notes.append(Note(number, _subject(table, subjects), as_prose(remarks)))
            for place in subjects:
                self._numbers[place].append(number)

    def numbers(self, row: Row, column: int) -> list[int]:
        return self._numbers.get((row, column), [])

    def marks(self, row: Row, column: int) -> str:
        """A cell's numbers as plain text, after a space. It is blank if there are none."""
        numbers = self.numbers(row, column)
        return f" [{','.join(map(str, numbers))}]" if numbers else ""


def _in_reading_order(table: Table) -> Iterator[tuple[_Place, Remark]]:
    for rows in table.sections.values():
        for row in rows:
            for index, cell in enumerate(table.cells(row)):
                yield from (((row, index), remark) for remark in dict.fromkeys(cell.remarks))


def _subject(table: Table, places: Sequence[_Place]) -> str:
    rows: defaultdict[int, list[Row]] = defaultdict(list)
    for row, index in places:
        rows[index].append(row)
    columns: defaultdict[str, list[str]] = defaultdict(list)
    for index in sorted(rows):
        columns[_row_names(rows[index])].append(table.columns[index].name)
    if sum(it.kind != "cited" for it in table.columns) == 1:
        return next(iter(columns))
    return "; ".join(f"{names} in {listed(where)}" for names, where in columns.items())


def _row_names(rows: Sequence[Row]) -> str:
    names = [row.title for row in rows]
    if len(names) > _ROWS_NAMED + 1:
        names[_ROWS_NAMED:] = [f"{len(names) - _ROWS_NAMED} other rows"]
    return listed(names)


def legend(table: Table) -> list[str]:
    """Only the sentences that this table calls for."""
    cells = [cell for row in table.rows for cell in table.cells(row)]
    kinds = {column.kind for column in table.columns}
    lines = {
        '"vs" marks a difference in points, which may be due to chance.': "difference" in kinds,
        "The other columns are cited.": kinds >= {"measured", "cited"},
        "Every score here is cited, not measured.": "measured" not in kinds,
        "Higher is better unless a row says otherwise.": True,
        "A row's notes hold for its groups too.": any(row.group for row in table.rows),
        "A range in parentheses is a 95% interval.": any(c.aside and c.ci95 for c in cells),
        f"{DASH} stands for no score, which is not zero.": any(DASH in it.text for it in cells),
        "* marks a score on the text-only subset.": any("*" in it.text for it in cells),
        "Elo is a rating, not a percentage.": any(row.is_rating for row in table.rows),
    }
    measured = [column for column in table.columns if column.kind == "measured"]
    return [*_on_measured(measured), *(line for line, applies in lines.items() if applies)]


def _on_measured(columns: Sequence[Column]) -> Iterator[str]:
    names: defaultdict[str, list[str]] = defaultdict(list)
    for it in columns:
        tool = f"evalkit {listed(it.versions)}" if it.versions else "evalkit"
        when = ("", " on {}", " from {} to {}")[len(it.dates)].format(*it.dates)
        names[tool + when].append(it.name)
    for stamp, each in names.items():
        yield f"Measured with {stamp}: {listed(each)}."
    yield from on_joined(columns)


def on_joined(columns: Sequence[Column]) -> list[str]:
    joined = (it.name for it in columns if it.joins_deployments)
    return [
        f"The column {it} joins runs of different endpoints, models or builds." for it in joined
    ]
