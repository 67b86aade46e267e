"""Keeps a status in view: redrawn on a terminal, and else as lines now and then."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from typing import TextIO

from evalkit.report.dashboard import as_log, draw
from evalkit.report.status import Status

_LIVE_EVERY_SEC, _FIRST_LINE_SEC, _LINES_EVERY_SEC = 0.25, 5.0, 60.0
# Working the figures out takes at most this share of the time, however large the run.
_LARGEST_SHARE = 0.02


@asynccontextmanager
async def showing(
    look: Callable[[], Status], stream: TextIO | None = None
) -> AsyncIterator[asyncio.Task[None]]:
    """Show what `look` gives for the length of the block, by default on standard error.

    A failure of the display ends only its own task, which the block is given.
    """
    stream = stream or sys.stderr
    display = asyncio.create_task((_redraw if stream.isatty() else _log)(look, stream))
    try:
        yield display
    finally:
        display.cancel()
        await asyncio.wait([display])


def log_intervals() -> Iterator[float]:
    """The seconds from each entry of a log to the next: few at first, and then a minute."""
    wait = _FIRST_LINE_SEC
    while True:
        yield wait
        wait = min(2 * wait, _LINES_EVERY_SEC)


async def _redraw(look: Callable[[], Status], stream: TextIO) -> None:
    from rich.console import Console
    from rich.live import Live

    console = Console(file=stream)
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        while True:
            started = time.process_time()
            # The cursor takes a line.
            live.update(draw(look(), console, console.height - 1), refresh=True)
            spent = time.process_time() - started
            await asyncio.sleep(max(_LIVE_EVERY_SEC, spent / _LARGEST_SHARE))


async def _log(look: Callable[[], Status], stream: TextIO) -> None:
    """A row that is done is told once."""
    finished: set[int] = set()
    for wait in log_intervals():
        await asyncio.sleep(wait)
        status = look()
        rows = {place: row for place, row in enumerate(status.rows) if place not in finished}
        print(as_log(status, list(rows.values())), end="", file=stream, flush=True)
        finished |= {place for place, row in rows.items() if row.done == row.total}
