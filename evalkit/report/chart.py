"""A table as a bar chart in SVG, with the same legend and notes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from textwrap import wrap

from rich.cells import cell_len

from evalkit.core.text import one_line
from evalkit.report.footnotes import Footnotes, legend
from evalkit.report.table import DASH, Cell, Column, Row, Table
from evalkit.scoring.summary import SCALE, Range

_MARGIN, _PLOT_WIDTH, _GAP = 24, 440, 10
_LINE, _NOTE_LINE = 19, 16
# No font can be measured here, so text gets the room that a wide one needs.
_CHARACTER, _NOTE_CHARACTER = 7.4, 6.3
_COLOURS, _LONGEST_NAME, _LONGEST_NOTE = 5, 80, 10_000
_TICKS = range(0, SCALE + 1, 25)


@dataclass(frozen=True)
class Text:
    style: str
    x: float
    y: float
    words: str


@dataclass(frozen=True)
class Bar:
    y: float
    length: float
    colour: int | None
    """`None` for a cited score."""
    is_hollow: bool
    whisker: Range | None


@dataclass
class Chart:
    """Where everything goes, in pixels. The template says how it looks."""

    width: float
    left: float
    """Where the bars begin."""
    height: float = _MARGIN
    texts: list[Text] = field(default_factory=list)
    bars: list[Bar] = field(default_factory=list)
    grid: list[tuple[float, float, float]] = field(default_factory=list)
    """Upright lines, each as its x, its top and its bottom."""

    def add_line(self, style: str, words: str, height: float) -> None:
        self.height += height
        self.texts.append(Text(style, _MARGIN, self.height - 5, words))

    def x_of(self, score: float) -> float:
        return round(self.left + _PLOT_WIDTH * score / SCALE, 1)


def chart_of(table: Table) -> Chart:
    footnotes = Footnotes(table)
    names = max(cell_len(_name(column.heading)) for column in table.columns)
    values = (
        _value(cell, footnotes.marks(row, n))
        for row in table.rows
        for n, cell in _drawn(table, row)
    )
    left = round(_MARGIN + _CHARACTER * names + _GAP)
    right = round(_GAP + _CHARACTER * max(map(len, values), default=0) + _MARGIN)
    chart = Chart(left + _PLOT_WIDTH + right, left)
    for title, rows in table.sections.items():
        if title:
            chart.add_line("section", _name(title).upper(), _LINE + (_GAP if chart.texts else 0))
        for row in rows:
            _add_row(chart, table, row, footnotes)
    chart.height += _LINE
    chart.texts += [Text("tick", chart.x_of(it), chart.height - 5, str(it)) for it in _TICKS]
    _add_notes(chart, table, footnotes)
    chart.height += _MARGIN - 5
    return chart


def _drawn(table: Table, row: Row) -> Iterator[tuple[int, Cell]]:
    """A measured column keeps its line where it has no score, so that the gap shows."""
    for index, cell in enumerate(table.cells(row)):
        if cell.text != DASH or cell.remarks or table.columns[index].kind == "measured":
            yield index, cell


def _add_row(chart: Chart, table: Table, row: Row, footnotes: Footnotes) -> None:
    chart.height += _GAP
    for line in wrap(_name(row.label, _LONGEST_NOTE), _room(chart, _CHARACTER + 1)):
        chart.add_line("row", line, _LINE + 2)
    top = chart.height
    for index, cell in _drawn(table, row):
        column, middle = table.columns[index], chart.height + _LINE / 2
        value = _value(cell, footnotes.marks(row, index))
        style = "own" if column.kind == "measured" else "other"
        chart.texts += [
            Text(f"name {style}", chart.left - _GAP, middle + 4, _name(column.heading)),
            Text(f"value {style}", chart.x_of(SCALE) + _GAP, middle + 4, value),
        ]
        if (score := _percentage(row, column, cell)) is not None:
            whisker = cell.ci95 and (chart.x_of(cell.ci95[0]), chart.x_of(cell.ci95[1]))
            colour = index % _COLOURS if column.kind == "measured" else None
            length = round(chart.x_of(score) - chart.left, 1)
            chart.bars.append(Bar(middle, length, colour, _is_hollow(cell), whisker))
        chart.height += _LINE
    if not row.is_rating:
        chart.grid += [(chart.x_of(it), top, chart.height) for it in _TICKS]


def _is_hollow(cell: Cell) -> bool:
    """Whether its bar must not be taken for the benchmark's score."""
    return cell.status == "partial" or bool(cell.measurement and cell.measurement.record.stand_in)


def _percentage(row: Row, column: Column, cell: Cell) -> float | None:
    """The score that a bar stands for: the first of a cell's, if it is on the scale."""
    score = next(iter(cell.scores), None)
    if score is None or row.is_rating or column.kind == "difference":
        return None
    return score if 0 <= score <= SCALE else None


def _add_notes(chart: Chart, table: Table, footnotes: Footnotes) -> None:
    has_pairs = any(len(cell.scores) > 1 for row in table.rows for cell in row.cells.values())
    keys = {
        "A line across a bar is its 95% interval.": any(it.whisker for it in chart.bars),
        "A hollow bar is a partial score or a stand-in.": any(it.is_hollow for it in chart.bars),
        "Where a row has two scores, the bar is the first.": has_pairs,
    }
    paragraphs = [" ".join([*legend(table), *(key for key, applies in keys.items() if applies)])]
    paragraphs += [f"[{it.number}] {it.subject}: {it.text}" for it in footnotes.notes]
    chart.height += _GAP
    for paragraph in paragraphs:
        chart.height += 4
        for line in wrap(_name(paragraph, _LONGEST_NOTE), _room(chart, _NOTE_CHARACTER)):
            chart.add_line("note", line, _NOTE_LINE)


def _room(chart: Chart, character: float) -> int:
    """How many characters of that width fit in a line."""
    return int((chart.width - 2 * _MARGIN) / character)


def _value(cell: Cell, marks: str) -> str:
    return cell.shown + marks


def _name(text: str, limit: int = _LONGEST_NAME) -> str:
    """Without the characters that XML cannot hold."""
    return one_line(text.replace("\ufffe", "").replace("\uffff", ""), limit)
