"""The protocol between the scheduler and whatever runs a trial: this machine, or a cluster.

An executor never writes the run folder. It sends events, and the scheduler's side stores them.
"""

from collections.abc import Awaitable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from evalkit.core.concurrency import Switch
from evalkit.core.environment import Environment
from evalkit.core.messages import Message, Usage
from evalkit.core.results import Attempt, Deviation, Grade, Incident
from evalkit.core.task import Task
from evalkit.endpoint.builds import Build
from evalkit.endpoint.model import Clients, Role
from evalkit.execution.pace import Paced
from evalkit.planning.plan import PlannedRow
from evalkit.sandbox.backend import SandboxHost
from evalkit.store.activity import Phase
from evalkit.store.checkpoints import Checkpoint
from evalkit.store.trials import TrialKey


@dataclass(frozen=True, slots=True)
class Job:
    """A trial that is to be run: one repeat of one task."""

    row: PlannedRow
    task: Task
    repeat: int

    @classmethod
    def of(cls, row: PlannedRow, task: Task, repeat: int) -> "Job":
        return cls(row, task.variant(repeat) if task.variant else task, repeat)

    @property
    def key(self) -> TrialKey:
        return TrialKey(self.row.id, self.task.id, self.task.digest, self.repeat)

    @property
    def can_resume(self) -> bool:
        """Whether its harness goes on from a checkpoint. Its sandbox may yet prevent that."""
        return bool(self.row.model) and all(map(self.row.harness.can_resume, self.task.parts))

    def environments_to_grade(self, work: Checkpoint | None) -> list[Environment]:
        """The sandboxes that grading opens for a stored attempt with that saved work."""
        own = self.row.agent_environment(self.task) if work else None
        graders = (it for part in self.task.parts for it in self.row.grader.environments(part))
        return [*filter(None, [own]), *graders]


@dataclass(frozen=True, slots=True)
class Checkpointing:
    """The terms on which one try takes checkpoints."""

    start: Checkpoint | None
    """The one that it goes on from, or whose work it grades."""
    folder: Path
    """Holds their files."""
    every_sec: float | None
    rest_at: float
    """The time of day from which an agent is saved in place of its next call."""


class MessageAdded(Struct, frozen=True):
    role: str
    message: Message
    usage: Usage | None


class NoteAdded(Struct, frozen=True):
    role: str
    text: str


class OutputBegan(Struct, frozen=True):
    """A reply of the model's has begun, so a later try would be a second draw."""


class ReplyDiscarded(Struct, frozen=True):
    role: str
    usage: Usage


class FileKept(Struct, frozen=True):
    name: str
    content: bytes | Path


class IncidentNoted(Struct, frozen=True):
    kind: Incident


class DeviationsNoted(Struct, frozen=True):
    deviations: Sequence[Deviation]


class BuildNoted(Struct, frozen=True):
    """A reply of the model under test has come from this build."""

    build: Build


class PhaseBegan(Struct, frozen=True):
    phase: Phase


class WorkBegan(Struct, frozen=True):
    """The waiting is over, so the trial's own time starts."""


class Paused(Struct, frozen=True):
    """The trial stands still while others have its CPUs, which is not its own time, or goes on."""

    is_paused: bool


class ModelReleased(Struct, frozen=True):
    """The trial will call the model no more, so another can have its slot."""


class Saved(Struct, frozen=True):
    checkpoint: Checkpoint


class SaveFailed(Struct, frozen=True):
    cause: str


class CheckpointsEnded(Struct, frozen=True):
    """The agent could not go on from one, so it has to finish within this command."""

    cause: str


class Resumed(Struct, frozen=True):
    """The files are back, and the transcript is to keep only that many of the model's messages."""

    messages: int


class Attempted(Struct, frozen=True):
    attempt: Attempt
    work: Checkpoint | None = None
    """The agent's sandbox, if grading will need it."""


class Graded(Struct, frozen=True):
    grade: Grade


_OfTime = PhaseBegan | WorkBegan | Paused
Milestone = _OfTime | OutputBegan | ModelReleased | Attempted | Graded
OfCheckpoints = Saved | SaveFailed | CheckpointsEnded | Resumed
_Noted = IncidentNoted | DeviationsNoted | BuildNoted
Event = MessageAdded | ReplyDiscarded | NoteAdded | FileKept | _Noted | Milestone | OfCheckpoints


class Channel(Protocol):
    """One try's link to the run that it belongs to."""

    @property
    def stop(self) -> Switch:
        """It is flipped when the user stops the trial."""

    @property
    def checkpointing(self) -> Checkpointing: ...

    def send(self, event: Event) -> None: ...

    def messages(self) -> list[Message]:
        """The conversation of the model under test, so far."""

    async def keep_file(self, name: str, file: Path) -> None:
        """Do what `FileKept` does, off the event loop."""

    def kept_names(self) -> list[str]: ...

    def kept(self, name: str) -> Path | None:
        """A file that the trial has kept."""

    async def take_slot(self) -> None:
        """Wait for one of the run's slots at the model. Raises `Postponed` if it is too late."""

    def check_budget(self) -> None:
        """Raise `Postponed` if no further call may start."""


class Executor(Protocol):
    """Makes single tries of trials, and owns the clients and sandboxes that they use."""

    clients: Clients
    """The clients of this process."""

    async def find_host(self, environments: Sequence[Environment]) -> SandboxHost:
        """Get ready to run these sandboxes. Raises `UnmetNeed` if there can be none."""

    def hold_images(self, environments: Sequence[Environment]) -> AbstractAsyncContextManager[None]:
        """Wait until the disk has room for their images, and keep those for the block's length."""

    def transfers(self) -> Sequence[str]:
        """A line on each pull and build that is under way."""

    def calls_to(self, model: Role) -> Paced:
        """The calls that its tries make to the model, for the concurrency to adapt to."""

    def attempt(self, job: Job, channel: Channel) -> Awaitable[None]:
        """Attempt a job, and grade it too if that needs the live sandbox."""

    def grade(self, job: Job, attempt: Attempt, channel: Channel) -> Awaitable[None]:
        """Grade a stored attempt."""
