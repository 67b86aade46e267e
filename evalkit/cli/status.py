"""What `evalkit status` does: read a run folder and print its status, once or until it ends."""

import asyncio
import sys
import time
from pathlib import Path

from evalkit.cli.console import COLUMNS_OF_A_LOG, emit, emit_json, terminal_width
from evalkit.report.dashboard import as_text
from evalkit.report.live import Throttled, log_intervals, showing
from evalkit.report.status import Status, live_status, status_as_data, stored_status, summaries_of
from evalkit.scoring.summary import RowSummary
from evalkit.store.activity import is_in_use, sighting_of
from evalkit.store.folder import RunFolder

_LOOK_EVERY_SEC = 0.25
_SHARE_FOR_SCORES = 0.2


def show_status(path: Path, *, watch: bool, as_json: bool) -> None:
    reader = _Reader(path)
    if watch and as_json:
        _print_json_lines(reader)
    elif as_json:
        emit_json(reader.as_data())
    else:
        if watch and is_in_use(path):
            asyncio.run(_watch(reader))
        _print(reader.status())


class _Reader:
    """Reads a folder again and again. The activity comes first, so no ending lacks its trials."""

    def __init__(self, path: Path) -> None:
        self.path, self._run = path, RunFolder(path)
        self._summaries = Throttled(self._summarize, _SHARE_FOR_SCORES)

    def status(self) -> Status:
        sighting = sighting_of(self.path)
        if sighting.live:
            return live_status(self._run, self._summaries(), sighting.live)
        return stored_status(self._read(), sighting)

    def as_data(self) -> dict[str, object]:
        sighting = sighting_of(self.path)
        return status_as_data(self._read(), sighting)

    def _summarize(self) -> dict[str, RowSummary]:
        run = self._read()
        return summaries_of(run, run.manifest.rows)

    def _read(self) -> RunFolder:
        self._run = RunFolder(self.path, seen=self._run)
        return self._run


def _print(status: Status) -> None:
    width = terminal_width()
    emit(as_text(status, width or COLUMNS_OF_A_LOG, is_terminal=bool(width)), needs_reader=True)


async def _watch(reader: _Reader) -> None:
    if not sys.stdout.isatty():
        _print(reader.status())
    async with showing(reader.status, sys.stdout) as display:
        while is_in_use(reader.path) and not display.done():
            await asyncio.sleep(_LOOK_EVERY_SEC)
        if display.done():
            display.result()


def _print_json_lines(reader: _Reader) -> None:
    """A line now, a line now and then, and a last one once the run has ended."""
    for wait in log_intervals():
        emit_json(status := reader.as_data(), as_one_line=True, needs_reader=True)
        if status["state"] != "going":
            return
        until = time.monotonic() + wait
        while time.monotonic() < until and is_in_use(reader.path):
            time.sleep(_LOOK_EVERY_SEC)
