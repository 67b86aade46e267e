"""What evalkit lends to harnesses, tools and graders for the length of one trial."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, Protocol, TypeVar

from evalkit.core.checkpoints import Checkpoints
from evalkit.core.environment import Environment
from evalkit.core.messages import Completion, Message, ToolSpec
from evalkit.core.results import Deviation, Incident
from evalkit.core.sandbox import Sandbox


class Model(Protocol):
    """An endpoint bound to a role. It imposes the role's sampling, retries, meters and records."""

    @property
    def name(self) -> str: ...

    @property
    def sampling(self) -> Mapping[str, Any]: ...

    @property
    def context_window(self) -> int:
        """In tokens. The card's, unless the endpoint is known to have another."""

    async def complete(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolSpec] = (),
        options: Mapping[str, Any] | None = None,
    ) -> Completion:
        """`options` are further request fields, such as `tool_choice`.

        Raises `ContextOverflow`, `ContentFiltered`, `StopRun`, or a `TrialError` once retries are
        spent. Let them pass: evalkit knows what each means for the trial.
        """


class Web(Protocol):
    """Search and pages, reached from the host. They omit addresses with a `blocked` entry."""

    @property
    def max_results(self) -> int:
        """The most results that the search service is known to give for one query."""

    async def search(self, query: str, blocked: Sequence[str]) -> list[tuple[str, str, str]]:
        """Each result's title, address and excerpt."""

    async def read(self, url: str, blocked: Sequence[str]) -> str:
        """A page or a PDF as text. Raises `PageError`."""


class Worker(Protocol):
    """A program that serves one trial after another from a sandbox of its own."""

    @property
    def is_reusable(self) -> bool:
        """Whether it is idle, and nothing of its last work could affect the next."""

    def close(self) -> None: ...


SomeWorker = TypeVar("SomeWorker", bound=Worker)


class Context(Protocol):
    """One trial's way to the model, its judges, sandboxes, the web and the run folder."""

    @property
    def repeat(self) -> int:
        """Which of the task's trials this is, from 0."""

    @property
    def model(self) -> Model:
        """The model under test."""

    @property
    def sandbox(self) -> Sandbox:
        """The agent's sandbox, while it is open."""

    @property
    def web(self) -> Web: ...

    @property
    def checkpoints(self) -> Checkpoints: ...

    def judges(self, name: str) -> Sequence[Model]:
        """The judge of that name, or the members of its panel."""

    def open_sandbox(self, environment: Environment) -> AbstractAsyncContextManager[Sandbox]:
        """A further sandbox, removed on leaving."""

    def reserve(self, environment: Environment) -> AbstractAsyncContextManager[str | None]:
        """Room for a container that another program starts, and the id of its image."""

    def borrow(
        self, environment: Environment, start: Callable[[Sandbox], Awaitable[SomeWorker]]
    ) -> AbstractAsyncContextManager[SomeWorker]:
        """An idle worker that came of the same two arguments, or else a new one."""

    def record(self, *messages: Message) -> None:
        """Add to the transcript. Messages that pass through `model` are added by themselves."""

    def transcript(self) -> list[Message]:
        """The conversation of the model under test, so far."""

    def note_incident(self, kind: Incident) -> None:
        """Mark this trial's grade as one that the infrastructure may have moved."""

    def note_deviation(self, deviation: Deviation) -> None:
        """Footnote the row with a departure from its protocol that only a trial could show."""

    def keep(self, name: str, content: bytes | Path) -> None:
        """Store a file in the run folder, under a name that is unique within the trial."""

    async def keep_file(self, name: str, file: Path) -> None:
        """Like `keep`, for a file that may be large: other trials go on while it is copied."""

    def kept(self, name: str) -> Path | None:
        """A file that was kept earlier in this trial."""
