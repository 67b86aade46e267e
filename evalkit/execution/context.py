"""What harnesses, tools and graders are lent during one try of a trial."""

import itertools
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from evalkit.core import errors
from evalkit.core.clock import AgentClock
from evalkit.core.context import SomeWorker, Web
from evalkit.core.environment import Environment
from evalkit.core.messages import MODEL_ROLE, Completion, Message, ToolCall, Usage
from evalkit.core.results import Deviation, Incident
from evalkit.core.sandbox import Sandbox
from evalkit.endpoint.client import Unreachable
from evalkit.endpoint.failures import Failure
from evalkit.endpoint.model import Clients, ModelAdapter, Role
from evalkit.endpoint.request import Limits, Request
from evalkit.execution import executor as events
from evalkit.execution.executor import Channel, Job
from evalkit.execution.sandboxes import SandboxPool

_REFUSALS = (errors.RequestRefused, errors.ContextOverflow, errors.ContentFiltered)


class TrialContext:
    """The `Context` of one try. Its other members are for the trial itself."""

    def __init__(
        self,
        job: Job,
        channel: Channel,
        clients: Clients,
        sandboxes: SandboxPool,
        web: Callable[[], Web],
    ) -> None:
        self._row, self._clients, self._sandboxes, self._web = job.row, clients, sandboxes, web
        self._channel, self.send, self.repeat = channel, channel.send, job.repeat
        self.clock, self.conversation = AgentClock(), Conversation(MODEL_ROLE, channel)
        self.agent_sandbox: Sandbox | None = None
        self._open_sandboxes = 0
        self.folder = ""
        """Where among the trial's files those of the current step are kept."""

    @cached_property
    def model(self) -> "TrialModel":
        if self._row.model is None:
            raise errors.TrialError("this row's harness declares that it calls no model")
        model = TrialModel(self._row.model, self._clients, self.conversation, self._channel)
        model.clock = self.clock
        return model

    @property
    def sandbox(self) -> Sandbox:
        if self.agent_sandbox is None:
            raise errors.TrialError(
                "no sandbox is open: the harness or grader must declare the need"
            )
        return self.agent_sandbox

    @property
    def web(self) -> Web:
        return self._web()

    def judges(self, name: str) -> Sequence["TrialModel"]:
        if name not in self._row.all_judges:
            raise errors.GraderError(f"the grader did not declare the judge '{name}'")
        return [
            TrialModel(role, self._clients, Conversation(role.name, self._channel), self._channel)
            for role in self._row.all_judges[name]
        ]

    async def prepare(self, environment: Environment) -> str | None:
        """Pull or build an environment's images, and give the id of the main one."""
        image = await self._sandboxes.prepare(environment, self.keep)
        for deviation in self._sandboxes.deviations(environment):
            self.note_deviation(deviation)
        return image

    @asynccontextmanager
    async def admitted(self, environment: Environment | None) -> AsyncIterator[None]:
        """Wait for room for the agent's sandbox, then for a slot at the model, and open it."""
        if environment is None:
            await self._channel.take_slot()
            yield
            return
        try:
            async with self._sandboxes.room(environment):
                await self._channel.take_slot()
                async with self._opened(environment) as self.agent_sandbox:
                    yield
        except errors.SandboxWrecked as error:
            raise errors.SandboxError(
                f"the sandbox broke before the agent's work: {error}"
            ) from None
        finally:
            self.agent_sandbox = None

    @asynccontextmanager
    async def open_sandbox(self, environment: Environment) -> AsyncIterator[Sandbox]:
        async with self.reserve(environment), self._opened(environment) as sandbox:
            yield sandbox

    @asynccontextmanager
    async def borrow(
        self, environment: Environment, start: Callable[[Sandbox], Awaitable[SomeWorker]]
    ) -> AsyncIterator[SomeWorker]:
        async with (
            self.reserve(environment),
            self._sandboxes.lend(environment, start, self.keep) as worker,
        ):
            yield worker

    @asynccontextmanager
    async def reserve(self, environment: Environment) -> AsyncIterator[str | None]:
        image = await self.prepare(environment)
        # Waiting for room while holding some could leave every trial waiting for another.
        room = self._sandboxes.room(environment, urgent=True)
        async with nullcontext() if self._open_sandboxes else room:
            yield image

    @asynccontextmanager
    async def _opened(self, environment: Environment) -> AsyncIterator[Sandbox]:
        self._open_sandboxes += 1
        try:
            async with self._sandboxes.open(environment, self.keep) as sandbox:
                yield sandbox
        finally:
            self._open_sandboxes -= 1

    def record(self, *messages: Message) -> None:
        for message in messages:
            self.conversation.add(message)

    def transcript(self) -> list[Message]:
        return self._channel.messages()

    def note_incident(self, kind: Incident) -> None:
        self.send(events.IncidentNoted(kind))

    def note_deviation(self, deviation: Deviation) -> None:
        self.send(events.DeviationsNoted([replace(deviation, kind="trial")]))

    def keep(self, name: str, content: bytes | Path) -> None:
        self.send(events.FileKept(self.folder + name, content))

    def kept(self, name: str) -> Path | None:
        return self._channel.kept(self.folder + name)


class TrialModel(ModelAdapter):
    """Records one trial's calls to one role, and keeps them within the budget."""

    def __init__(
        self, role: Role, clients: Clients, conversation: "Conversation", channel: Channel
    ) -> None:
        try:
            super().__init__(role, clients.of(role))
        except errors.UsageError as error:
            raise errors.StopRun(str(error)) from None
        self._conversation, self._channel, self._limits = conversation, channel, role.limits

    async def send(self, request: Request) -> Completion:
        self._channel.check_budget()
        self._conversation.add_new(request.messages)
        try:
            completion = await super().send(request)
        except (errors.EndpointError, *_REFUSALS) as error:
            if self.role.name != MODEL_ROLE and isinstance(error, _REFUSALS):  # It may be echoed.
                raise errors.JudgeError(self.name, confidential=f": {error}") from None
            if self.role.name != MODEL_ROLE:
                raise errors.JudgeError(f"{self.name}: {error}") from None
            if isinstance(error, Unreachable):
                raise errors.StopRun(str(error)) from None
            raise
        return self._conversation.add_reply(completion)

    def before_request(self) -> None:
        self._channel.check_budget()

    def on_failure(self, failure: Failure) -> None:
        self._channel.send(events.NoteAdded(self.role.name, failure.message))

    def on_limits(self, limits: Limits) -> None:
        if self.role.name == MODEL_ROLE and limits != self._limits:
            self._limits = limits
            self._channel.send(events.DeviationsNoted(self.role.deviations(limits)))


class Conversation:
    """Records only what is new in each request, since each repeats the conversation so far."""

    def __init__(self, role: str, channel: Channel) -> None:
        self._role, self._channel = role, channel
        self._recorded: Counter[int] = Counter()
        self._call_ids: set[str] = set()
        self.last_reply = ""

    @property
    def has_begun(self) -> bool:
        return bool(self._recorded)

    def add(self, message: Message, usage: Usage | None = None) -> None:
        self._recorded[_identity(message)] += 1
        self._call_ids.update(call.id for call in message.tool_calls)
        self._channel.send(events.MessageAdded(self._role, message, usage))
        if message.role == "assistant":
            self.last_reply = message.visible_text

    def add_new(self, messages: Sequence[Message]) -> None:
        occurrences: Counter[int] = Counter()
        for message in messages:
            occurrences[identity := _identity(message)] += 1
            if occurrences[identity] > self._recorded[identity]:
                self.add(message)

    def add_reply(self, completion: Completion) -> Completion:
        """Record a reply, renaming repeated tool ids: Claude Code would drop those turns."""
        if calls := completion.message.tool_calls:
            message = replace(completion.message, tool_calls=tuple(map(self._unique, calls)))
            completion = replace(completion, message=message)
        self.add(completion.message, completion.usage)
        return completion

    def _unique(self, call: ToolCall) -> ToolCall:
        others = (f"{call.id}_{number}" for number in itertools.count(len(self._call_ids)))
        id = next(id for id in itertools.chain([call.id], others) if id not in self._call_ids)
        self._call_ids.add(id)
        return replace(call, id=id)


def _identity(message: Message) -> int:
    """Know a call by its id, since programs reword the calls that they replay."""
    return hash(message.tool_calls[0].id if message.tool_calls else message)
