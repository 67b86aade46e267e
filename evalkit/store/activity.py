"""`activity.json`: what the latest command on a run folder is doing, or how it ended.

The command locks each version of the file before it puts that version in place. The kernel drops
the lock when the process dies, and a copy has none, so only a running command's file counts as
live. No reader can be in the writer's way, since none sees a version before it is locked.
"""

import fcntl
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from evalkit.core.secrets import redact_bytes
from evalkit.store.disk import LOCK_FILE, is_locked, replacing
from evalkit.store.trials import Place

FILE_NAME = "activity.json"

Phase = Literal["waiting", "preparing", "working", "grading"]
Answer = Literal[
    "received",  # Another answer will follow, except to a request for the whole run.
    "stopped",  # The attempt is stored as it stood.
    "called_off",  # Nothing of the model's existed, so the trial is left for a later command.
    "too_late",  # The attempt had ended by itself.
    "failed",  # The try ended in an error before its attempt was stored.
    "not_running",
]
"""What became of a request to stop."""


class RunningTrial(Struct, frozen=True, kw_only=True):
    benchmark: str
    task: str
    repeat: int
    phase: str
    """`preparing`, `working`, `paused` or `grading`. One that awaits its turn is not running."""
    steps: int
    """The model's replies so far."""
    seconds: float
    try_id: str
    transcript: list[int] = []
    """The offsets of its messages so far, which no record of the trial may name yet."""

    @property
    def place(self) -> Place:
        return self.benchmark, self.task, self.repeat


class RowProgress(Struct, frozen=True, kw_only=True):
    """A row as the command selects it, without the trials whose needs are not met."""

    id: str
    total: int
    done: int
    """Those that are graded, and the errors."""
    errors: int
    """Of this command alone: earlier errors are being run again."""
    tokens: int
    seconds_left: float | None = None


class Spending(Struct, frozen=True, kw_only=True):
    """What all commands on the folder have used, and this one's budgets."""

    tokens: int = 0
    cost: float | None = None
    seconds: float = 0.0
    budget_tokens: int | None = None
    budget_cost: float | None = None
    budget_hours: float | None = None


class Speed(Struct, frozen=True, kw_only=True):
    """The model's output, in tokens a second."""

    per_stream: float
    in_all: float | None = None


class Activity(Struct, frozen=True, kw_only=True):
    command: str = "run"
    command_id: str = ""
    """A request to stop names it, so that the request reaches no later command."""
    host: str = ""
    pid: int = 0
    time: float = 0.0
    """When this was written."""
    ending: Literal["finished", "stopped"] | None = None
    reason: str = ""
    """Why it stopped, as a sentence."""
    rows: list[RowProgress] = []
    errors: dict[str, int] = {}
    """The rows' errors, by who failed."""
    running: list[RunningTrial] = []
    """The longest-running first."""
    transfers: list[str] = []
    spending: Spending = Spending()
    speed: Speed | None = None
    answers: dict[str, Answer] = {}
    """By the name of the request."""
    called_off: list[Place] = []
    """The trials that were stopped with nothing to grade, which this command does not make."""


def read_activity(folder: Path) -> Activity | None:
    """`None` unless a command is running trials in the folder."""
    activity, is_live = last_activity(folder)
    return activity if is_live else None


def last_activity(folder: Path) -> tuple[Activity | None, bool]:
    """What the latest command wrote last, and whether that command is still running trials."""
    path = folder / FILE_NAME
    try:
        while True:
            with path.open("rb") as file:
                activity = msgspec.json.decode(file.read(), type=Activity)
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return activity, activity.ending is None
                # Otherwise it has lost its lock only to a newer version.
                if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    return activity, False
    except (OSError, msgspec.DecodeError, UnicodeDecodeError):
        return None, False


def is_in_use(folder: Path) -> bool:
    """Whether a command holds the folder, as it does from before its first trial to its end."""
    return is_locked(folder / LOCK_FILE)


class Sighting(NamedTuple):
    """What one look at a folder shows of its latest command."""

    last: Activity | None
    """What it wrote last."""
    live: Activity | None
    """The same, if it is running trials."""
    is_going: bool
    """Whether a command holds the folder, even if it reports no trials."""


def sighting_of(folder: Path) -> Sighting:
    last, is_live = last_activity(folder)
    is_held = is_live or is_in_use(folder)
    if not is_held:  # A command may have come and gone between the two looks.
        last, is_live = last_activity(folder)
    return Sighting(last, last if is_live else None, is_held or is_live)


class ActivityWriter:
    """Replaces the file, and holds the lock of its latest version until it is closed."""

    def __init__(self, folder: Path) -> None:
        self._path, self._held = folder / FILE_NAME, ExitStack()

    def write(self, activity: Activity) -> None:
        """Raises `StopRun` if it cannot, and then the earlier version stays live."""
        with ExitStack() as opened:
            with replacing(self._path) as draft:
                file = opened.enter_context(draft.open("xb", buffering=0))
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                content = memoryview(redact_bytes(msgspec.json.encode(activity)))
                while content:
                    content = content[file.write(content) :]
            self.close()
            self._held = opened.pop_all()

    def close(self) -> None:
        self._held.close()
