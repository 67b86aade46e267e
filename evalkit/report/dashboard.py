"""Draws a run's status to fit a terminal, or as lines for a log."""

import io
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from evalkit.core.text import count, one_line
from evalkit.report.status import RowStatus, Status, duration, time_left
from evalkit.report.table import DASH, format_score
from evalkit.store.activity import RunningTrial

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
    from rich.table import Table
    from rich.text import Text

_MOST_TRANSFERS = 4
_LEAST_BAR, _MOST_BAR, _LEAST_NAME = 8, 30, 12


def draw(status: Status, console: "Console", height: int | None = None) -> "RenderableType":
    """Within `height` lines, the rows come first, then the notes, and then the running trials.

    Where room is short, each of these leaves a share of it to those below, and no note wraps.
    """
    from rich.console import Group

    room, running = height or sys.maxsize, status.running
    heading = _lines([status.heading] if status.heading else [], console, room // 8, "bold")
    notes = [*status.notes, *_first(status.transfers)]
    wanted_to_run = 2 + len(running) if running else 0  # with a gap and a heading

    room -= len(heading) + bool(status.rows)
    rows = fitted(status.rows, max(room - min(len(notes) + wanted_to_run, room // 2), 1))
    room -= len(rows)
    left_to_run = min(wanted_to_run, room // 2) if room >= 6 else 0
    lines = _lines(notes, console, max(room - left_to_run, 0))
    room -= len(lines) + 2

    parts: list[RenderableType] = [*heading]
    if rows:
        parts.append(_rows_table(rows, console.width, has_times=status.is_going))
    parts += lines
    if running and room > 0:
        parts += ["", _running_table(running, room, console.width)]
    return Group(*parts)


def as_text(status: Status, width: int, *, is_terminal: bool) -> str:
    """All of it, however many lines that takes. Only a terminal gets styles."""
    from rich.console import Console

    console = Console(file=(drawn := io.StringIO()), width=width, force_terminal=is_terminal)
    console.print(draw(status, console))
    return "".join(f"{line.rstrip()}\n" for line in drawn.getvalue().splitlines())


def as_log(status: Status, rows: Sequence[RowStatus]) -> str:
    """A dated line for each of these rows, and for each pull and build."""
    lines = [*map(_as_line, rows), *_first(status.transfers)]
    return "".join(f"{time.strftime('%H:%M:%S')} {line}\n" for line in lines)


def fitted(rows: Sequence[RowStatus], lines: int) -> Sequence[RowStatus]:
    """Where there are too many, those under way are shown and the rest share the last line."""
    if len(rows) <= lines:
        return rows
    ranked = sorted(rows, key=lambda row: (row.done == row.total, not (row.done or row.tokens)))
    shown, rest = ranked[: max(lines - 1, 0)], ranked[max(lines - 1, 0) :]
    together = RowStatus(
        name=count(len(rest), "more row" if shown else "row"),
        done=sum(row.done for row in rest),
        total=sum(row.total for row in rest),
        errors=sum(row.errors for row in rest),
        score=None,
        tokens=sum(row.tokens for row in rest),
        seconds_left=time_left(rest),
    )
    return [*shown, together]


def _lines(texts: Sequence[str], console: "Console", most: int, style: str = "") -> list["Text"]:
    """The texts wrapped, or if that takes too many lines, the first of them on a line each."""
    from rich.text import Text

    wrapped = [line for text in texts for line in Text(text, style).wrap(console, console.width)]
    return wrapped if len(wrapped) <= most else [_cut(text, style) for text in texts[:most]]


def _first(transfers: Sequence[str]) -> list[str]:
    lines = list(map(one_line, transfers[:_MOST_TRANSFERS]))
    if rest := len(transfers) - len(lines):
        lines.append(f"{count(rest, 'more image')} to come")
    return lines


def _as_line(row: RowStatus) -> str:
    return (
        f"{one_line(row.name)}: {row.done:,}/{row.total:,} trials, "
        f"score so far {format_score(row.score)}, {count(row.errors, 'error')}, "
        f"{row.tokens:,} tokens, time left {_time_left(row)}"
    )


def _rows_table(rows: Sequence[RowStatus], width: int, *, has_times: bool) -> "Table":
    """The names get the width that the figures leave, and the bars what the names leave."""
    from rich.cells import cell_len
    from rich.progress_bar import ProgressBar

    score = "Score" if all(row.is_final for row in rows) else "Score so far"
    figures = {
        "Trials": [f"{row.done:,}/{row.total:,}" for row in rows],
        score: [format_score(row.score) for row in rows],
        "Errors": [f"{row.errors:,}" for row in rows],
        "Tokens": [_in_short(row.tokens) for row in rows],
    }
    if has_times:
        figures["Left"] = list(map(_time_left, rows))
    names = [one_line(row.name) for row in rows]
    room = _room_beside(figures, width)
    name_width = min(max(map(cell_len, ["Benchmark", *names])), room)
    columns: dict[str, Sequence[RenderableType]] = {
        "Benchmark": [_cut(name, width=name_width) for name in names]
    }
    if (bar := min(room - name_width - 2, _MOST_BAR)) >= _LEAST_BAR:
        columns[""] = [ProgressBar(row.total, row.done, width=bar) for row in rows]
    errors = [_cut(f"{row.errors:,}", "red" if row.errors else "") for row in rows]
    return _table(columns | figures | {"Errors": errors})


def _running_table(running: Sequence[RunningTrial], lines: int, width: int) -> "Table":
    shown = running[:lines]
    figures = {
        "Repeat": [str(it.repeat) for it in shown],
        "Phase": [one_line(it.phase) for it in shown],
        "Steps": [f"{it.steps:,}" for it in shown],
        "Time": [duration(it.seconds) for it in shown],
    }
    room = _room_beside(figures, width)
    title = f"{len(running):,} running" + (f", the longest {lines}" if running[lines:] else "")
    names = [_shortened(one_line(f"{it.benchmark}/{it.task}", 2000), room) for it in shown]
    return _table({title[:room]: [_cut(name, width=room) for name in names], **figures})


def _room_beside(figures: dict[str, list[str]], width: int) -> int:
    """The width that these columns leave for names. The figures at the end go if that is none."""
    while True:
        room = width - sum(2 + max(map(len, [name, *cells])) for name, cells in figures.items())
        if room >= _LEAST_NAME or not figures:
            return room
        figures.popitem()


def _table(columns: "dict[str, Sequence[RenderableType]]") -> "Table":
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for place, name in enumerate(columns):
        table.add_column(name, justify="right" if place else "left", no_wrap=True)
    for cells in zip(*columns.values(), strict=True):
        table.add_row(*cells)
    return table


def _cut(line: str, style: str = "", width: int | None = None) -> "Text":
    """Text that takes one line, and in which nothing is read as markup."""
    from rich.text import Text

    text = Text(line, style, no_wrap=True, overflow="ellipsis")
    if width:
        text.truncate(width)
    return text


def _shortened(name: str, width: int) -> str:
    """Without its middle, since ids tend to differ at either end."""
    if len(name) <= width:
        return name
    return f"{name[: width * 2 // 3]}…{name[len(name) - (width - width * 2 // 3 - 1) :]}"


def _in_short(tokens: int) -> str:
    return f"{tokens / 1e6:,.1f}M" if tokens >= 1e6 else f"{tokens:,}"


def _time_left(row: RowStatus) -> str:
    return DASH if row.seconds_left is None else duration(row.seconds_left)
