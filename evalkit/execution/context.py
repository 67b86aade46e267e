"""What harnesses, tools and graders are lent during one try of a trial."""

import dataclasses
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, nullcontext
from functools import cached_property
from math import inf
from pathlib import Path

from msgspec.structs import replace

from evalkit.core import errors
from evalkit.core.clock import AgentClock
from evalkit.core.concurrency import in_background
from evalkit.core.context import SomeWorker, Web
from evalkit.core.environment import Environment
from evalkit.core.messages import MODEL_ROLE, Message
from evalkit.core.results import Deviation, Incident
from evalkit.core.sandbox import Sandbox
from evalkit.endpoint.model import Clients, Role
from evalkit.execution import executor as events
from evalkit.execution.calls import Conversation, TrialModel
from evalkit.execution.checkpoints import TrialCheckpoints
from evalkit.execution.cpus import Claim
from evalkit.execution.executor import Channel, Job
from evalkit.execution.lending import Lender
from evalkit.execution.sandboxes import SandboxPool
from evalkit.sandbox.load import Activity, LoadMeter
from evalkit.sandbox.memory import checking_host
from evalkit.sandbox.names import row_labels, trial_labels
from evalkit.store.activity import Phase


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
        self.stop, self._job = channel.stop, job
        self.clock, self.conversation = AgentClock(), Conversation(MODEL_ROLE, channel)
        self.agent_sandbox: Sandbox | None = None
        self._open_sandboxes = 0
        self._claim: Claim | None = None
        self.folder = ""
        """Where among the trial's files those of the current step are kept."""
        self.step_start = 0
        """Where in the transcript the current step begins."""

    @cached_property
    def model(self) -> TrialModel:
        if self._row.model is None:
            raise errors.TrialError("this row's harness declares that it calls no model")
        model = self._model_for(self._row.model, self.conversation)
        model.clock = self.clock
        if self._row.agent_environment(self._job.task):
            model.calling = self._lender.calling
        return model

    @cached_property
    def _lender(self) -> Lender:
        send = self.send
        return Lender(self.clock, lambda is_paused: send(events.Paused(is_paused)))

    @cached_property
    def checkpoints(self) -> TrialCheckpoints:
        # A cycle would keep the conversation in memory until a full collection, which is rare.
        context = weakref.proxy(self)
        return TrialCheckpoints(
            self._channel,
            self.conversation,
            self.clock,
            lambda: context.model,
            self._sandboxes.turn_to_save,
            can_resume=self._job.can_resume,
        )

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

    def judges(self, name: str) -> Sequence[TrialModel]:
        if name not in self._row.all_judges:
            raise errors.GraderError(f"the grader did not declare the judge '{name}'")
        return [
            self._model_for(role, Conversation(role.name, self._channel))
            for role in self._row.all_judges[name]
        ]

    def _model_for(self, role: Role, conversation: Conversation) -> TrialModel:
        is_confidential = self._row.benchmark.file.confidential
        return TrialModel(
            role, self._clients, conversation, self._channel, is_confidential=is_confidential
        )

    async def prepare(self, environment: Environment) -> str | None:
        """Pull or build an environment's images, and give the id of the main one."""
        image = await self._sandboxes.prepare(environment, self.keep)
        for deviation in self._sandboxes.deviations(environment):
            self.note_deviation(deviation)
        return image

    @asynccontextmanager
    async def admitted(self, environment: Environment | None) -> AsyncIterator[None]:
        """Wait for the agent's hardware and for a slot at the model, and open its sandbox."""
        self.begin_phase("waiting")
        if environment is None:
            await self._channel.take_slot()
            yield
            return
        try:
            async with AsyncExitStack() as ahead, AsyncExitStack() as held:
                self.agent_sandbox = await self._open_in_turn(environment, ahead, held)
                yield
        except errors.SandboxWrecked as error:
            raise errors.SandboxError(
                f"the sandbox broke before the agent's work: {error}"
            ) from None
        finally:
            self.agent_sandbox = None

    async def _open_in_turn(
        self, environment: Environment, ahead: AsyncExitStack, held: AsyncExitStack
    ) -> Sandbox:
        """A sandbox that starts ahead goes on that stack, and so outlasts the hardware `held`."""
        pool, cpus = self._sandboxes, environment.resources.cpus

        async def open_ahead() -> Sandbox | None:
            if not await pool.starts_ahead(environment):
                return None
            return await ahead.enter_async_context(self._opened(environment))

        async with AsyncExitStack() as starting:
            async with pool.next_in_line:
                opening = await starting.enter_async_context(in_background(open_ahead()))
                room = await held.enter_async_context(pool.room(environment))
                self._claim = claim = await held.enter_async_context(pool.cpus.claim(cpus))
                await claim.wait_for(self._channel.take_slot)
            self.begin_phase("preparing")
            sandbox = await opening
        sandbox = sandbox or await held.enter_async_context(self._opened(environment))
        held.push_async_callback(claim.release)  # Its removal needs none.
        await held.enter_async_context(pool.measuring(room, sandbox))
        return sandbox

    @asynccontextmanager
    async def lending_cpus(self, meter: LoadMeter) -> AsyncIterator[None]:
        """The agent's turn, in which others may have its CPUs while it waits for the model."""
        # Waits would void the promise that an agent which cannot be saved ends by the deadline.
        must_hurry = self._channel.checkpointing.rest_at < inf and not self.checkpoints.is_on
        with self._sole_use_of_claim() as claim:
            if must_hurry or not (self._sandboxes.settings.lend_cpus and claim and claim.amount):
                yield
                return
            activity = Activity(self.sandbox)
            async with self._lender.lending(claim, activity, meter, self.conversation.main):
                yield

    @contextmanager
    def _sole_use_of_claim(self) -> Iterator[Claim | None]:
        """`None` while another block has it, since two that both take it back would leak CPUs."""
        claim, self._claim = self._claim, None
        try:
            yield claim
        finally:
            self._claim = self._claim or claim

    @asynccontextmanager
    async def reopened(self, environment: Environment) -> AsyncIterator[None]:
        """Open a sandbox that stands for the agent's, which is gone."""
        await self.prepare(environment)
        try:
            async with (
                self._hardware(environment) as self._claim,
                self._opened(environment) as self.agent_sandbox,
            ):
                yield
        finally:
            self.agent_sandbox = self._claim = None

    @asynccontextmanager
    async def open_sandbox(self, environment: Environment) -> AsyncIterator[Sandbox]:
        async with (
            self.reserve(environment),
            self._opened(environment) as sandbox,
            checking_host(sandbox),
        ):
            yield sandbox

    @asynccontextmanager
    async def borrow(
        self, environment: Environment, start: Callable[[Sandbox], Awaitable[SomeWorker]]
    ) -> AsyncIterator[SomeWorker]:
        shared = dataclasses.replace(environment, labels=row_labels(self._row.id))
        async with (
            self.reserve(environment),
            self._sandboxes.lend(shared, start, self.keep) as worker,
        ):
            yield worker

    @asynccontextmanager
    async def reserve(self, environment: Environment) -> AsyncIterator[str | None]:
        image = await self.prepare(environment)
        if not self._open_sandboxes:
            async with self._hardware(environment):
                yield image
            return
        # Waiting while holding room could leave all waiting for another. CPUs can be let go first.
        with self._sole_use_of_claim() as claim:
            async with claim.raised_to(environment.resources.cpus) if claim else nullcontext():
                yield image

    @asynccontextmanager
    async def _hardware(self, environment: Environment) -> AsyncIterator[Claim]:
        """For a trial that has begun, and so comes before those that wait to."""
        async with (
            self._sandboxes.room(environment, urgent=True),
            self._sandboxes.cpus.claim(environment.resources.cpus, urgent=True) as claim,
        ):
            yield claim

    @asynccontextmanager
    async def _opened(self, environment: Environment) -> AsyncIterator[Sandbox]:
        labels = trial_labels(self._row.id, self._job.task.id, self.repeat)
        environment = dataclasses.replace(environment, labels=labels)
        self._open_sandboxes += 1
        try:
            async with self._sandboxes.open(environment, self.keep) as sandbox:
                yield sandbox
        finally:
            self._open_sandboxes -= 1

    def begin_phase(self, phase: Phase) -> None:
        self.send(events.PhaseBegan(phase))

    def begin_step(self, name: str) -> None:
        """Give a task's next step a folder and a conversation of its own."""
        self.folder, self.step_start = f"steps/{name}/", self.conversation.length
        self.conversation.start_again()
        self.begin_phase("preparing")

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
        self.keep_for_trial(self.folder + name, content)

    async def keep_file(self, name: str, file: Path) -> None:
        await self._channel.keep_file(self.folder + name, file)

    def kept(self, name: str) -> Path | None:
        return self.kept_for_trial(self.folder + name)

    def keep_for_trial(self, name: str, content: bytes | Path) -> None:
        """Keep a file that belongs to no one step."""
        self.send(events.FileKept(name, content))

    def kept_for_trial(self, name: str) -> Path | None:
        return self._channel.kept(name)
