"""What a record holds of a checkpoint, and `checkpoints/`, which holds its sandbox's files."""

import secrets
import shutil
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from evalkit.core.errors import CannotResume
from evalkit.core.results import Attempt, Grade
from evalkit.core.secrets import redact_bytes
from evalkit.store.disk import write_atomically

Span = tuple[int, int]
"""A slice of the messages in the tested model's transcript."""


class Steps(Struct, frozen=True, omit_defaults=True):
    """How far a task with several steps has come."""

    grades: dict[str, Grade] = {}
    """Those of the steps that are over."""
    attempt: Attempt = Attempt()
    """The latest of their replies, with the first way in which a step was cut short."""
    start: int = 0
    """Where in the transcript the current step begins."""


class Learned(Struct, frozen=True, omit_defaults=True):
    """What a try's replies have shown of the server, and its next call needs before any reply."""

    reasoning_field: str | None = None
    """Some servers read earlier reasoning only under the key that they write."""
    longest_silence: float = 0.0
    """A silence is taken for a hang only if it is well beyond this."""


class Checkpoint(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """All that a try needs to go on: with the agent's work, or with its grading."""

    messages: int = 0
    """How many of the transcript's messages it covers. Later ones are lost if it is used."""
    snapshot: tuple[str, ...] = ()
    """The files in the try's folder that hold the sandbox's."""
    has_lost_state: bool = False
    """Whether the sandbox held more than its files, such as running processes."""
    steps: Steps | None = None
    ending: Attempt | None = None
    """Set once the agent has ended the task, or the current step. Else the rest is."""
    seconds: float = 0.0
    """On the agent's clock."""
    learned: Learned = Learned()
    conversations: tuple[tuple[Span, ...], ...] = ()
    values: dict[str, Any] | str = {}
    """Beside a snapshot, the name of a file that has them, since a program's can be large."""

    @property
    def files(self) -> tuple[str, ...]:
        return (*self.snapshot, self.values) if isinstance(self.values, str) else self.snapshot


def store_values(values: object, folder: Path) -> str:
    """Write a checkpoint's values to a file of their own, and give its name."""
    folder.mkdir(parents=True, exist_ok=True)
    name = f"{secrets.token_hex(8)}.json"
    write_atomically(folder / name, redact_bytes(msgspec.json.encode(values)))
    return name


def read_values(checkpoint: Checkpoint, folder: Path) -> dict[str, Any]:
    if not isinstance(checkpoint.values, str):
        return checkpoint.values
    try:
        content = (folder / Path(checkpoint.values).name).read_bytes()
        return msgspec.json.decode(content, type=dict[str, Any])
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise CannotResume(f"the agent's saved state cannot be read: {error}") from None


class CheckpointFiles:
    """Each try has a folder. Files leave it only after the record that frees them is on disk."""

    def __init__(self, run_folder: Path) -> None:
        self._folder = run_folder / "checkpoints"
        self._obsolete: deque[Path] = deque()

    def folder_of(self, try_id: str) -> Path:
        # A run folder may come from elsewhere, so an id is not trusted to be a plain name.
        return self._folder / (try_id if try_id.isalnum() else "unknown")

    def note_change(self, try_id: str, old: Checkpoint, new: Checkpoint | None) -> None:
        folder = self.folder_of(try_id)
        if new:
            self._obsolete += (folder / Path(it).name for it in {*old.files} - {*new.files})
        elif old.files:
            self._obsolete.append(folder)

    def note_leftovers(self, in_use: Mapping[str, Checkpoint]) -> None:
        """Find what no checkpoint names: a save that was cut short or failed leaves such files."""
        for folder in self._folder.glob("*"):
            if checkpoint := in_use.get(folder.name):
                self._obsolete += (it for it in folder.glob("*") if it.name not in checkpoint.files)
            else:
                self._obsolete.append(folder)

    def take_obsolete(self) -> list[Path]:
        taken = []
        with suppress(IndexError):  # Another thread may take some too.
            while True:
                taken.append(self._obsolete.popleft())
        return taken

    def remove(self, paths: list[Path]) -> None:
        """What cannot be removed is left to a later command, and nothing behind a link is."""
        for path in paths:
            if self._folder.is_symlink() or path.parent.is_symlink():
                continue
            shutil.rmtree(path, ignore_errors=True)
            with suppress(OSError):
                path.unlink()

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            self._folder.rmdir()
