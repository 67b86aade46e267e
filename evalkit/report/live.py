"""Shows a run's progress on standard error: live on a terminal, else a line now and then."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from evalkit.core.text import count, one_line
from evalkit.execution.run import RowProgress
from evalkit.report.table import DASH, format_score

if TYPE_CHECKING:
    from rich.table import Table

_LIVE_EVERY_SEC, _FIRST_LINE_SEC, _LINES_EVERY_SEC = 0.25, 5.0, 60.0
# Working the figures out takes at most this share of the time, however large the run.
_LARGEST_SHARE = 0.02
_MOST_TRANSFERS = 4


_Rows = Callable[[], Sequence[RowProgress]]
_Transfers = Callable[[], Sequence[str]]


@asynccontextmanager
async def showing_progress(rows: _Rows, transfers: _Transfers) -> AsyncIterator[None]:
    """Show the rows, and the pulls and builds below them, for the length of the block."""
    display = asyncio.create_task(_show(rows, transfers))
    try:
        yield
    finally:
        display.cancel()
        await asyncio.wait([display])


async def _show(rows: _Rows, transfers: _Transfers) -> None:
    if not sys.stderr.isatty():
        await _print_lines(rows, transfers)
        return
    from rich.console import Console, Group
    from rich.live import Live
    from rich.text import Text

    with Live(
        console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False
    ) as live:

        def refresh() -> None:
            lines = [Text(it, no_wrap=True, overflow="ellipsis") for it in _first(transfers())]
            # The heading takes a line, and the cursor another.
            shown = fitted(rows(), max(live.console.height - 2 - len(lines), 1))
            live.update(Group(*([_as_table(shown)] if shown else []), *lines), refresh=True)

        await _repeat(refresh)


def _first(transfers: Sequence[str]) -> list[str]:
    lines = list(map(one_line, transfers[:_MOST_TRANSFERS]))
    if rest := len(transfers) - len(lines):
        lines.append(f"{count(rest, 'more image')} to come")
    return lines


def fitted(rows: Sequence[RowProgress], lines: int) -> Sequence[RowProgress]:
    """Where there are too many, those under way are shown and the rest share the last line."""
    if len(rows) <= lines:
        return rows
    ranked = sorted(rows, key=lambda row: (row.done == row.total, not (row.done or row.tokens)))
    shown, rest = ranked[: max(lines - 1, 0)], ranked[max(lines - 1, 0) :]
    times = [row.seconds_left for row in rest]
    together = RowProgress(
        name=count(len(rest), "more row"),
        done=sum(row.done for row in rest),
        total=sum(row.total for row in rest),
        errors=sum(row.errors for row in rest),
        score=None,
        tokens=sum(row.tokens for row in rest),
        seconds_left=None if None in times else max(left or 0 for left in times),
    )
    return [*shown, together]


async def _repeat(refresh: Callable[[], None]) -> None:
    while True:
        started = time.process_time()
        refresh()
        await asyncio.sleep(max(_LIVE_EVERY_SEC, (time.process_time() - started) / _LARGEST_SHARE))


async def _print_lines(rows: _Rows, transfers: _Transfers) -> None:
    wait, finished = _FIRST_LINE_SEC, set()
    while True:
        await asyncio.sleep(wait)
        wait = min(2 * wait, _LINES_EVERY_SEC)
        for index, row in enumerate(rows()):
            if index not in finished:
                print(_as_line(row), file=sys.stderr, flush=True)
            if row.done == row.total:
                finished.add(index)
        for line in _first(transfers()):
            print(f"{time.strftime('%H:%M:%S')} {line}", file=sys.stderr, flush=True)


def _as_line(row: RowProgress) -> str:
    return (
        f"{time.strftime('%H:%M:%S')} {one_line(row.name)}: {row.done:,}/{row.total:,} trials, "
        f"score {format_score(row.score)}, {count(row.errors, 'error')}, {row.tokens:,} tokens, "
        f"time left {_time_left(row)}"
    )


def _as_table(rows: Sequence[RowProgress]) -> "Table":
    from rich.progress_bar import ProgressBar
    from rich.table import Column, Table
    from rich.text import Text

    figures = ("Trials", "Score", "Errors", "Tokens", "Left")
    table = Table("Benchmark", "", *(Column(name, justify="right") for name in figures), box=None)
    for row in rows:
        table.add_row(
            Text(one_line(row.name), no_wrap=True),
            ProgressBar(row.total, row.done, width=20),
            f"{row.done:,}/{row.total:,}",
            format_score(row.score),
            Text(f"{row.errors:,}", style="red" if row.errors else ""),
            f"{row.tokens:,}",
            _time_left(row),
        )
    return table


def _time_left(row: RowProgress) -> str:
    return DASH if row.seconds_left is None else str(timedelta(seconds=round(row.seconds_left)))
