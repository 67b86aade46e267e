"""One run for the browser: its lasting id, its list of trials, and their data."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from math import ceil
from pathlib import Path
from typing import Any
from zlib import crc32

from evalkit.comparison.baseline import Results
from evalkit.core.digest import digest_value
from evalkit.core.text import one_line
from evalkit.report.trials import ShownTrial, running_trials, shown_trials
from evalkit.scoring.summary import Measurement
from evalkit.store import manifest, transcripts, trials
from evalkit.store.activity import Activity, read_activity
from evalkit.store.disk import stamp_of
from evalkit.store.folder import RunFolder
from evalkit.viewer.search import Index
from evalkit.viewer.trial import MAIN_PIECE, Piece, TrialData

LINES_PER_FILE = 50
_EXCERPT, _INDEXING_SEC = 200, 0.4
_PACK_BYTES, _LEAST_TRIAL_BYTES = 64_000, 600


def id_of(folder: RunFolder, *, has_twin: bool = False) -> str:
    """Its name and a digest of when it began. No other run has a part in it, so links last.

    A twin has the same of both: it is a copy, or the same folder under another label.
    """
    name = re.sub(r"[^A-Za-z0-9]+", "-", folder.name).strip("-")[:40] or "run"
    which = (str(folder.path.resolve()), folder.given_label) if has_twin else folder.name
    return f"{name}-{digest_value([folder.manifest.created, ascii(which)])[:8]}"


def name_of(row: str, task: str, repeat: int) -> str:
    """What a trial's files are called. `data.js` works out the same, and so needs no list."""
    key = f"{row}\n{task}\n{repeat}".encode()
    return f"{crc32(key):08x}{crc32(key[::-1]):08x}"


class Reading:
    """A run as it was at one moment. Each part is worked out when it is first wanted."""

    def __init__(self, folder: RunFolder, activity: Activity | None, reveal: bool) -> None:
        self.folder, self.activity, self._reveal = folder, activity, reveal

    @cached_property
    def measurements(self) -> list[Measurement]:
        return Measurement.all_of(self.folder)

    @cached_property
    def results(self) -> Results:
        return Results.of(self.folder, self.folder.manifest.rows)

    @cached_property
    def trials(self) -> dict[str, ShownTrial]:
        shown = shown_trials(self.folder, self._reveal, running_trials(self.folder, self.activity))
        return {name_of(it.key.row, it.key.task, it.key.repeat): it for it in shown}

    def repeats(self, row: str, task: str) -> list[ShownTrial]:
        return self._by_task.get((row, task), [])

    @cached_property
    def _by_task(self) -> dict[tuple[str, str], list[ShownTrial]]:
        by_task = defaultdict(list)
        for it in self.trials.values():
            by_task[it.key.row, it.key.task].append(it)
        return by_task


class ViewedRun:
    def __init__(self, id: str, folder: RunFolder, reveal: bool) -> None:
        self.id, self._reveal = id, reveal
        self.now = Reading(folder, read_activity(folder.path), reveal)
        self.was_going = self.now.activity is not None
        """Whether it has been seen going, so that a page can say how it ended."""
        self.is_brief = False
        """Whether its transcripts and kept files are left out."""
        self.attachments: dict[str, Path] = {}
        """The images and kept files of the trials that have been given out."""
        self._stamp: object = None
        self._names, self._numbers = list[str](), dict[str, int]()
        """The trials in the order of first sight, which new ones leave as it is."""
        self._index, self._indexed = Index(), dict[int, object]()
        self.version = self._version()

    def refresh(self) -> None:
        """Read what a command has added to the folder since."""
        folder, stamp = self.now.folder, _stamp_of(self.now.folder.path)
        activity = read_activity(folder.path)
        self.was_going |= activity is not None
        if stamp != self._stamp:
            label, folder = folder.given_label, RunFolder(folder.path, seen=folder)
            folder.given_label, self._stamp = label, stamp
        before, self.now = self.now, Reading(folder, activity, self._reveal)
        if (version := self._version()) == self.version:
            before.activity, self.now = activity, before
        self.version = version

    def _version(self) -> str:
        """It changes with anything that a page shows, but for the clocks of running trials."""
        folder, activity = self.now.folder, self.now.activity
        running = activity and [
            (it.try_id, it.phase, len(it.transcript)) for it in activity.running
        ]
        rows = [
            (it.id, len(it.tasks), it.digests, len(it.deviations)) for it in folder.manifest.rows
        ]
        return digest_value([folder.stamp, rows, running, self._reveal])[:12]

    def listed(self) -> dict[str, Any]:
        """Every trial in a few bytes. Trials of one kind share their row, outcome and causes."""
        kinds: dict[tuple[Any, ...], int] = {}
        lines = []
        for number, it in self._numbered():
            kind = it.key.row, it.outcome, tuple(it.marks), tuple(it.causes)
            grade = it.grade and round(it.grade.value, 3)
            lines.append(
                (number, it.key.task, it.key.repeat, kinds.setdefault(kind, len(kinds)), grade)
            )
        return {"kinds": list(kinds), "lines": lines}

    def excerpts(self, file: int) -> dict[str, str]:
        """A line on each trial with these numbers: why it failed, or how its reply ends."""
        names = self._names[file * LINES_PER_FILE : (file + 1) * LINES_PER_FILE]
        return {it: _excerpt(self.now.trials[it]) for it in names if it in self.now.trials}

    def piece(self, trial: str, name: str) -> dict[str, Any] | None:
        if not (shown := self.now.trials.get(trial)):
            return None
        data = self._data_of(shown)
        self.attachments |= data.attachments
        piece = next((it for it in data.pieces(only=name) if it.name == name), None)
        return _for_file(trial, data, piece) if piece else None

    def index_head(self) -> dict[str, Any]:
        """Index for a moment more. The browser asks until all is done, and shows the progress."""
        finished = [(number, it) for number, it in self._numbered() if not it.running]
        end = time.monotonic() + _INDEXING_SEC
        for done, (number, shown) in enumerate(finished):
            if self._indexed.get(number) == _version_of(shown):
                continue
            self._index.forget(number)
            for piece in self._data_of(shown).pieces():
                self._index.add(number, piece)
            self._indexed[number] = _version_of(shown)
            if time.monotonic() > end:
                return {"done": done + 1, "total": len(finished)}
        return self._index.head()

    def index_file(self, number: int, files: int) -> object:
        return self._index.file(number, files)

    @cached_property
    def packs(self) -> int:
        """Over how many files a written site spreads the trials. A file each would be slow."""
        held = len(self.now.folder.trials)
        size = self._transcript_bytes + _LEAST_TRIAL_BYTES * held
        return 1 << min(size // _PACK_BYTES, held).bit_length()

    @property
    def size(self) -> int:
        """The bytes of its transcripts and of the kept files that it shows."""
        tries = (it for shown in self.now.trials.values() for it in shown.tries())
        files = (path for it in tries for path in it.files().values() if path)
        return self._transcript_bytes + sum(path.stat().st_size for path in files)

    @property
    def _transcript_bytes(self) -> int:
        stamp = stamp_of(self.now.folder.path / transcripts.FILE_NAME)
        return stamp[1] if stamp else 0

    def everything(self) -> Iterator[tuple[str, object]]:
        """Each file of its data by name, for a site that is written. A trial is read once."""
        yield "list", self.listed()
        for file in range(ceil(len(self._names) / LINES_PER_FILE)):
            yield f"excerpts/{file}", self.excerpts(file)
        packed: list[list[str]] = [[] for _ in range(self.packs)]
        for name in self.now.trials:
            packed[int(name[:8], 16) % self.packs].append(name)
        for number, names in enumerate(packed):
            pack: dict[str, Any] = {}
            for name in names:
                data = self._data_of(self.now.trials[name])
                self.attachments |= data.attachments
                for piece in data.pieces():
                    self._index.add(self._numbers[name], piece)
                    if piece.name == MAIN_PIECE:
                        pack |= _for_file(name, data, piece)
                    else:
                        yield f"trials/{name}-{piece.name}", _for_file(name, data, piece)
            yield f"packs/{number}-of-{self.packs}", pack
        yield "index/head", self._index.head()
        for number in range(files := self._index.files):
            yield f"index/{number}-of-{files}", self._index.file(number, files)

    def _numbered(self) -> list[tuple[int, ShownTrial]]:
        for name in self.now.trials:
            if name not in self._numbers:
                self._numbers[name] = len(self._names)
                self._names.append(name)
        return [(self._numbers[name], it) for name, it in self.now.trials.items()]

    def _data_of(self, shown: ShownTrial) -> TrialData:
        return TrialData(shown, self.now.repeats(shown.key.row, shown.key.task), self.is_brief)


def _for_file(trial: str, data: TrialData, piece: Piece) -> dict[str, Any]:
    return {trial: {"stamp": data.stamp, "content": piece.rendered()}}


def _stamp_of(path: Path) -> object:
    return stamp_of(path / trials.FILE_NAME), stamp_of(path / manifest.FILE_NAME)


def _version_of(shown: ShownTrial) -> object:
    return shown.trial.try_id, shown.trial.time, shown.grade


def _excerpt(shown: ShownTrial) -> str:
    if shown.outcome != "passed":
        return one_line(shown.why, _EXCERPT)
    reply = shown.reply
    return one_line(f"…{reply[-_EXCERPT + 1 :]}" if len(reply) > _EXCERPT else reply, _EXCERPT)
