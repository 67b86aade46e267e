"""A table drawn to fit a terminal."""

import io
import textwrap

from rich import box
from rich.console import Console
from rich.table import Table as Drawing
from rich.text import Text

from evalkit.core.text import one_line
from evalkit.report.footnotes import Footnotes, legend
from evalkit.report.table import Table

_NARROWEST_LABELS, _GAP, _LONGEST = 16, 2, 10_000


def draw(table: Table, width: int) -> str:
    """Names wrap, and scores never do. Columns that do not fit follow in a further table."""
    console = Console(file=(output := io.StringIO()), width=width, color_system=None)
    footnotes = Footnotes(table)
    cells = {
        row: [_plain(it.shown) + footnotes.marks(row, n) for n, it in enumerate(table.cells(row))]
        for row in table.rows
    }
    widths = [
        max(map(len, [*column.heading.split(), *(texts[index] for texts in cells.values())]))
        for index, column in enumerate(table.columns)
    ]
    longest_word = max((len(word) for row in table.rows for word in row.label.split()), default=0)
    narrowest = max(_NARROWEST_LABELS, min(longest_word, width // 3))
    for indexes in _pages(widths, width - narrowest):
        drawing = Drawing(
            box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False
        )
        room = width - sum(widths[index] + _GAP for index in indexes)
        drawing.add_column("Benchmark", overflow="fold", max_width=max(room, 1))
        for index in indexes:
            heading = Text(_plain(table.columns[index].heading))
            drawing.add_column(heading, justify="right", width=widths[index], overflow="fold")
        for title, rows in table.sections.items():
            if title:
                drawing.add_row(Text(_plain(title).upper()))
            for row in rows:
                texts = [_plain(row.label), *(cells[row][index] for index in indexes)]
                drawing.add_row(*map(Text, texts))
        console.print(drawing, end="\n")
        console.line()
    notes = [textwrap.fill(_plain(" ".join(legend(table))), width)]
    for it in footnotes.notes:
        note = _plain(f"[{it.number}] {it.subject}: {it.text}")
        notes.append(textwrap.fill(note, width, subsequent_indent="    "))
    lines = [line.rstrip() for line in output.getvalue().splitlines()]
    return "\n".join([*lines, *notes, ""])


def _pages(widths: list[int], room: int) -> list[list[int]]:
    """The columns' positions, in runs that each fit in that room."""
    pages: list[list[int]] = []
    for index, width in enumerate(widths):
        if not pages or sum(widths[each] + _GAP for each in pages[-1]) + width + _GAP > room:
            pages.append([])
        pages[-1].append(index)
    return pages


def _plain(text: str) -> str:
    return one_line(text, _LONGEST)
