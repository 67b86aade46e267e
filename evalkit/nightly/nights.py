"""The folder of a nightly job: a run folder for each night, and which of them is to go on."""

import os
import re
import shutil
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from evalkit.core.errors import UsageError
from evalkit.endpoint.builds import Build, in_a_line
from evalkit.store.activity import is_in_use
from evalkit.store.disk import locked, write_atomically, writing
from evalkit.store.folder import RunFolder
from evalkit.store.manifest import is_run, read_manifest
from evalkit.store.trials import Trial

_NAME = re.compile(r"\d{8}-\d{6}(-\d+)?")
_UNFINISHED = "unfinished"
_FRUITLESS_COMMANDS = 2


@dataclass(frozen=True)
class Night:
    """One night's run folder.

    Until the night is finished, a file in it has a line for each command that took it up: how much
    work it held by then. A folder without that file is never resumed, whoever wrote it.
    """

    path: Path

    def work(self) -> int:
        """How many attempts and grades it holds, and the messages that its agents have saved.

        Messages count so that a night whose only trial takes days is seen to advance.
        """
        trials = RunFolder(self.path).trials.values() if self.is_readable else ()
        return sum(map(_work_in, trials))

    def builds(self) -> set[Build]:
        return RunFolder(self.path).builds()

    @property
    def is_readable(self) -> bool:
        try:
            read_manifest(self.path)
        except UsageError:
            return False
        return True

    @property
    def is_unfinished(self) -> bool:
        return bool(self._starts())

    @property
    def is_stalled(self) -> bool:
        """Whether the last commands that took it up added nothing to it."""
        return self._starts().count(str(self.work())) >= _FRUITLESS_COMMANDS

    @contextmanager
    def taken_up(self) -> Iterator[None]:
        """Note a command's start before anything can kill it. A refused command does not count."""
        earlier = self._starts()
        self._write_starts([*earlier, str(self.work())])
        try:
            yield
        except UsageError:
            self._write_starts(earlier)
            raise

    def finish(self) -> None:
        self._write_starts([])

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    def _starts(self) -> list[str]:
        try:
            return (self.path / _UNFINISHED).read_text(errors="replace").split()
        except OSError:
            return []

    def _write_starts(self, starts: list[str]) -> None:
        if starts:
            write_atomically(self.path / _UNFINISHED, "".join(f"{it}\n" for it in starts).encode())
        else:
            with writing(self.path):
                (self.path / _UNFINISHED).unlink(missing_ok=True)


def _work_in(trial: Trial) -> int:
    if trial.checkpoint and trial.is_saved:
        return trial.checkpoint.messages
    return (trial.attempt_offset is not None) + len(trial.grades)


@dataclass(frozen=True)
class Nights:
    """The folder that holds a job's nights."""

    folder: Path
    baseline: Path
    """It may be one of the nights, which is then never resumed or removed."""

    @contextmanager
    def locked(self) -> Iterator[None]:
        with ExitStack() as stack:
            with writing(self.folder):
                self.folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(locked(self.folder / ".lock"))
            yield

    def cut_off(self) -> Night | None:
        """The night to resume. One that holds no work does not take an earlier one's place."""
        latest = next(self._with_work(), None)
        if latest and latest.is_unfinished and not self._holds_baseline(latest):
            return latest
        return None

    def has_finished_any(self) -> bool:
        return any(not night.is_unfinished for night in self._with_work())

    def begin(self) -> Night:
        """A new folder, even if the last night began within this second."""
        name = time.strftime("%Y%m%d-%H%M%S")
        path, number = self.folder / name, 1
        while path.exists():
            number += 1
            path = self.folder / f"{name}-{number}"
        with writing(path):
            path.mkdir()
        return Night(path)

    def history(self, most: int) -> list[Path]:
        """The baseline if it is a run, and the latest nights."""
        nights = [night.path for night in self._all() if night.is_readable][-most:]
        return [self.baseline, *nights] if Night(self.baseline).is_readable else nights

    def prune(self, keep: int | None) -> None:
        """Remove the nights before the last `keep`.

        Only those that hold work count, or an outage would use up the history.
        """
        if keep and (oldest := next(islice(self._with_work(), keep - 1, None), None)):
            for night in self._all():
                is_ours = night.is_readable or night.is_unfinished
                if is_ours and night.path < oldest.path and not self._holds_baseline(night):
                    night.remove()

    def _with_work(self) -> Iterator[Night]:
        """Newest first."""
        return (night for night in reversed(self._all()) if night.work())

    def _all(self) -> list[Night]:
        """Oldest first."""
        return list(map(Night, _nights_in(self.folder)))

    def _holds_baseline(self, night: Night) -> bool:
        return Path(os.path.realpath(self.baseline)).is_relative_to(night.path.resolve())


def run_or_latest_night(folder: Path) -> Path:
    """The folder itself, or among a job's nights the one that is going, or else the last."""
    nights = [] if is_run(folder) else list(filter(is_run, _nights_in(folder)))
    return max(nights, key=lambda night: (is_in_use(night), night), default=folder)


def _nights_in(folder: Path) -> list[Path]:
    return [it for it in sorted(folder.glob("*")) if _NAME.fullmatch(it.name) and it.is_dir()]


def change_of_build(earlier: Collection[Build], current: Collection[Build]) -> str:
    """Says so if an earlier build is known to be gone, since its trials do not speak for these."""
    gone = [old for old in earlier if current and all(old.differs_from(it) for it in current)]
    if not gone:
        return ""
    was, now = (in_a_line(builds) or "an unnamed endpoint" for builds in (gone, current))
    return f"It holds trials of {was}, and the build is now {now}."
