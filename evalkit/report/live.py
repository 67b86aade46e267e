"""Keeps a status in view: redrawn on a terminal, and else as lines now and then."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from typing import Generic, TextIO, TypeVar

from evalkit.core.outlet import outlet_of
from evalkit.report.dashboard import as_log, draw
from evalkit.report.status import Status

_LIVE_EVERY_SEC, _FIRST_LINE_SEC, _LINES_EVERY_SEC = 1.0, 5.0, 60.0
_Value = TypeVar("_Value")


class Throttled(Generic[_Value]):
    """Works a value out anew only so often that this takes a given share of the time.

    The scores of a large run take long to count, and the rest of a display should not wait.
    """

    def __init__(self, compute: Callable[[], _Value], share: float) -> None:
        self._compute, self._share, self._due = compute, share, 0.0

    def __call__(self) -> _Value:
        if time.monotonic() >= self._due:
            started = time.thread_time()
            self._value = self._compute()
            self._due = time.monotonic() + (time.thread_time() - started) / self._share
        return self._value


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

    console, outlet = Console(file=stream), outlet_of(stream)
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        while True:
            # The cursor takes a line.
            live.update(draw(look(), console, console.height - 1), refresh=True)
            await asyncio.sleep(_LIVE_EVERY_SEC)
            while outlet and outlet.is_behind:  # A blocked terminal would replay every frame.
                await asyncio.sleep(_LIVE_EVERY_SEC)


async def _log(look: Callable[[], Status], stream: TextIO) -> None:
    """A row that is done is told once."""
    finished: set[int] = set()
    for wait in log_intervals():
        await asyncio.sleep(wait)
        status = look()
        rows = {place: row for place, row in enumerate(status.rows) if place not in finished}
        print(as_log(status, list(rows.values())), end="", file=stream, flush=True)
        finished |= {place for place, row in rows.items() if row.done == row.total}
