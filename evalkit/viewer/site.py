"""The viewer's files: each one when a server is asked for it, or all in turn to be written.

Data comes as scripts, since a page that is opened from disk may load those but may not fetch.
`assets/shapes.d.ts` describes it.
"""

import logging
import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import msgspec

from evalkit.catalog.published import Published
from evalkit.core.digest import digest_value
from evalkit.core.errors import UsageError
from evalkit.endpoint.builds import in_a_line
from evalkit.report.columns import short_name
from evalkit.report.table import labelled
from evalkit.store.folder import RunFolder
from evalkit.viewer.changes import changes_between
from evalkit.viewer.history import history_of, timelines
from evalkit.viewer.runs import LINES_PER_FILE, ViewedRun, id_of
from evalkit.viewer.scores import scores_of
from evalkit.viewer.trial import MAIN_PIECE

OVERVIEW = "data/overview.js"
_ASSETS = {
    path.name: path
    for path in Path(__file__).with_name("assets").iterdir()
    if path.suffix in (".html", ".css", ".js")
}
_COSTLY = re.compile(r"overview|scores|history|[^/]+/(?:list|changes/[^/]+)")
_MOST_RUNNING = 50
# A written site compares every two runs, if that takes no more trials than these in all.
_MOST_COMPARED = 200_000


class Site:
    def __init__(self, runs: Sequence[RunFolder], cited: Sequence[Published], reveal: bool) -> None:
        in_order = sorted(runs, key=lambda run: run.manifest.created)
        ids = Counter(map(id_of, in_order))
        viewed = (ViewedRun(id_of(it, has_twin=ids[id_of(it)] > 1), it, reveal) for it in in_order)
        self._runs, self._cited = list(viewed), cited
        self._by_id = {run.id: run for run in self._runs}
        self._started = time.time()
        self._costly: dict[str, bytes] = {}
        """The files that take a pass over every trial, until a run changes."""

    @property
    def trials(self) -> int:
        return sum(len(run.now.folder.trials) for run in self._runs)

    def limit_to(self, most_bytes: int) -> int:
        """Keep the transcripts and kept files of the newest runs that fit, and count the others."""
        for run in reversed(self._runs):
            size = run.size
            run.is_brief = size > most_bytes
            most_bytes -= 0 if run.is_brief else size
        return sum(run.is_brief for run in self._runs)

    def refresh(self) -> None:
        """Take in what has been added to the runs. One that cannot be read stays as it was."""
        before = self._version
        for run in self._runs:
            try:
                run.refresh()
            except UsageError as error:
                logging.getLogger("evalkit").debug("A run was not read again: %s", error)
        if self._version != before:
            self._costly.clear()

    def warm_up(self) -> None:
        """Make the files of the pages that a reader is likely to open first."""
        newest, names = self._runs[-1], ["overview", "scores", "history"]
        names += [f"{later}/changes/{it}" for it, later in self._neighbours() if later == newest.id]
        for name in [*names, f"{newest.id}/list"]:
            self.read(f"data/{name}.js")

    def read(self, name: str) -> bytes | Path | None:
        if name in self._costly:
            return self._costly[name]
        if found := re.fullmatch(r"data/(.+)\.js", name):
            script = _script(self._data(found[1].split("/")))
            if _COSTLY.fullmatch(found[1]):
                self._costly[name] = script
            return script
        files = (_ASSETS, *(run.attachments for run in self._runs))
        return next((it[name] for it in files if name in it), None)

    def files(self) -> Iterator[tuple[str, bytes | Path]]:
        for name, data in self._all_data():
            yield f"data/{name}.js", _script(data)
        for files in (*(run.attachments for run in self._runs), _ASSETS):
            yield from files.items()
        # A page that is open looks here to learn of new files, so it comes last.
        yield "data/pulse.js", _script(self._pulse() | {"written": self._started})

    def _data(self, path: Sequence[str]) -> object:
        match path:
            case ["pulse"]:
                return self._pulse()
            case ["overview"]:
                return self._overview(None)
            case ["scores"]:
                return scores_of(self._runs, self._cited)
            case ["history"]:
                return history_of(self._runs)
            case [run, "changes", earlier] if {run, earlier} <= self._by_id.keys():
                return changes_between(self._by_id[earlier].now, self._by_id[run].now)
            case [run, *rest] if run in self._by_id:
                return _of_run(self._by_id[run], "/".join(rest))
        return None

    def _all_data(self) -> Iterator[tuple[str, object]]:
        pairs = self._pairs_to_write()
        yield "overview", self._overview(pairs)
        names = ["scores", "history", *(f"{run}/changes/{earlier}" for earlier, run in pairs)]
        yield from ((name, self._data(name.split("/"))) for name in names)
        for run in self._runs:
            yield from ((f"{run.id}/{name}", data) for name, data in run.everything())

    def _pairs_to_write(self) -> list[tuple[str, str]]:
        if (len(self._runs) - 1) * self.trials <= _MOST_COMPARED:
            return list(combinations(self._by_id, 2))
        return self._neighbours()

    def _neighbours(self) -> list[tuple[str, str]]:
        """Each run after each one that the history compares a row of it with."""
        points = (it for row in timelines(self._runs).values() for it in row)
        return list(dict.fromkeys((it.before.run.id, it.run.id) for it in points if it.before))

    @property
    def _version(self) -> str:
        """The time is in it, since another command may give the same runs other labels or cards."""
        return digest_value([self._started, *(it.version for it in self._runs)])[:12]

    def _pulse(self) -> dict[str, Any]:
        return {
            "version": self._version,
            "progress": [_progress(run) for run in self._runs if run.was_going],
            "written": None,
        }

    def _overview(self, pairs: Sequence[tuple[str, str]] | None) -> dict[str, Any]:
        """A written site has the `pairs` of runs that it compares. A server compares any two."""
        folders = [run.now.folder for run in self._runs]
        lines = timelines(self._runs)
        records = {it.id: it for folder in folders for it in folder.manifest.rows}
        return {
            "linesPerFile": LINES_PER_FILE,
            "pairs": pairs,
            "rows": [(id, labelled(it.name, it.lower_is_better)) for id, it in records.items()],
            "runs": [
                {
                    "id": run.id,
                    "version": run.version,
                    "packs": None if pairs is None else run.packs,
                    "name": short_name(run.now.folder, folders),
                    "label": run.now.folder.label,
                    "time": run.now.folder.manifest.created,
                    "build": in_a_line(run.now.folder.builds()),
                    "rows": [
                        (row, it.before and it.before.run.id)
                        for row, points in lines.items()
                        for it in points
                        if it.run is run
                    ],
                }
                for run in self._runs
            ],
        }


def _of_run(run: ViewedRun, name: str) -> object:
    if name == "list":
        return run.listed()
    if name == "index/head":
        return run.index_head()
    if found := re.fullmatch(r"index/(\d{1,4})-of-([1-9]\d{0,3})", name):
        return run.index_file(int(found[1]), int(found[2]))
    if found := re.fullmatch(r"excerpts/(\d{1,9})", name):
        return run.excerpts(int(found[1]))
    if found := re.fullmatch(r"trials/(\w+)(?:-(.+))?", name):
        return run.piece(found[1], found[2] or MAIN_PIECE)
    return None


def _progress(run: ViewedRun) -> dict[str, Any]:
    rows = [it.summary for it in run.now.measurements]
    running = run.now.activity.running if run.now.activity else []
    longest = sorted(running, key=lambda it: -it.seconds)[:_MOST_RUNNING]
    return {
        "run": run.id,
        "isGoing": run.now.activity is not None,
        "graded": sum(it.graded for it in rows),
        "errors": sum(it.errors for it in rows),
        "planned": sum(it.planned - it.unmet for it in rows),
        "running": len(running),
        "longest": [
            (it.benchmark, it.task, it.repeat, it.phase, it.steps, it.seconds) for it in longest
        ],
    }


def _script(data: object) -> bytes:
    # The browser parses JSON in a string faster than the same as a literal.
    return b"receive(%b)" % msgspec.json.encode(msgspec.json.encode(data).decode())
