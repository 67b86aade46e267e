"""Takes one try's checkpoints, now and then and when the run stops, and goes on from one."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any, NoReturn

from msgspec.structs import replace

from evalkit.core import errors
from evalkit.core.checkpoints import AgentState, Checkpoints
from evalkit.core.clock import AgentClock
from evalkit.core.concurrency import shielded
from evalkit.core.results import Attempt
from evalkit.core.sandbox import Sandbox
from evalkit.execution import executor as events
from evalkit.execution.calls import Conversation, TrialModel
from evalkit.execution.executor import Channel
from evalkit.sandbox.snapshot import Snapshot, Snapshots
from evalkit.store.checkpoints import Checkpoint, Steps, read_values, store_values

# CI runners kill a job about ten seconds after they signal it, and the save needs the rest.
_PATIENCE_SEC, _CATCH_UP_SEC = 4.0, 3.0
_MOST_SAVE_SEC = 900
_PROCESSES_GONE = (
    "[The sandbox was restarted. Its files are as you left them, but every process that was "
    "running has ended, with all that it held in memory. Start again any that you still need.]"
)
_OUTAGES = (errors.StopRun, errors.EndpointError, errors.SearchError, errors.JudgeError)


class TrialCheckpoints(Checkpoints):
    """The `Checkpoints` of one try. Its other members are for the trial itself."""

    def __init__(
        self,
        channel: Channel,
        conversation: Conversation,
        clock: AgentClock,
        model: Callable[[], TrialModel],
        turn_to_save: Callable[[], AbstractAsyncContextManager[None]],
        *,
        can_resume: bool,
    ) -> None:
        """Unless the harness `can_resume`, it saves only finished work, for its grading."""
        self._channel, self._conversation = channel, conversation
        self._clock, self._model, self._turn_to_save = clock, model, turn_to_save
        self._terms = channel.checkpointing
        self.is_on = can_resume and self._terms.every_sec is not None
        self.start = self._terms.start
        """The checkpoint that the try goes on from."""
        self.steps: Steps | None = None
        self.earlier_seconds = 0.0
        """What the current step had used of its time in earlier commands."""
        self._snapshots: Snapshots | None = None
        self._describe: Callable[[], AgentState] | None = None
        self._lag_sec: float | None = None
        self._seconds: float | None = None
        """The agent's clock when it last began or ended a wait. A call or command that a stop
        cuts short costs it no time."""
        self._last_taken = self._last_wait = time.monotonic()
        self._waits = 0
        self._is_storing = self._is_stopping = self._is_frozen = False
        self._outage: Exception | None = None
        self._changed, self._saving = asyncio.Event(), asyncio.Lock()

    def follow(self, describe: Callable[[], AgentState], lag_sec: float | None = None) -> None:
        self._describe, self._lag_sec = describe, lag_sec

    @asynccontextmanager
    async def waiting(self) -> AsyncIterator[None]:
        is_first = self._seconds is None
        if is_first and self.restored:  # A program's start is not the agent's time again.
            self._clock.set_used(self.earlier_seconds)
            self._conversation.has_begun = True  # From here on, a timeout is the agent's own.
        self._note_time()
        if not (self.is_on and self._describe):
            yield
            return
        if self._snapshots is None:  # It is only a line in the log, so each step has one.
            self._send(self._of_agent())
            self._refuse_if_late()
            yield
            return
        if is_first and self._lag_sec is not None:
            await self._snapshots.note_own_processes()
        async with self._at_rest():
            self._refuse_if_late()
            yield
        self._note_time()

    def _note_time(self) -> None:
        self._seconds = max(self._clock.used - self._model().stalled_sec, 0)

    def _refuse_if_late(self) -> None:
        if time.time() >= self._terms.rest_at:
            raise errors.Postponed("The deadline is near.")

    @asynccontextmanager
    async def _at_rest(self) -> AsyncIterator[None]:
        """Take a checkpoint if one falls due in the block. A run that stops holds it for good."""
        self._waits, self._last_wait = self._waits + 1, time.monotonic()
        self._changed.set()
        timer = asyncio.create_task(self._take_when_due())
        try:
            await self._hold_if_stopping()
            async with self._saved_on_outage():
                yield
        finally:
            if self._saving.locked() and not _is_cancelled():
                with self._clock.paused():
                    async with self._saving:
                        pass
            timer.cancel()
            await asyncio.wait([timer])
            if not self._is_stopping:
                self._waits -= 1
        await self._hold_if_stopping()

    async def _hold_if_stopping(self) -> None:
        if self._is_stopping:
            await _until_cancelled()

    async def _take_when_due(self) -> None:
        assert self._terms.every_sec
        while (left := self._last_taken + self._terms.every_sec - time.monotonic()) > 0:
            await asyncio.sleep(left)
        self._last_taken = time.monotonic()
        async with self._saving:
            with suppress(errors.StopRun):  # The try's next write reports a full disk.
                if not self._is_frozen and (checkpoint := self._of_agent()):
                    await self._let_program_catch_up()
                    self._send(await self._with_files(checkpoint))
        self._last_taken = time.monotonic()

    async def _let_program_catch_up(self) -> None:
        assert self._snapshots
        await asyncio.sleep(self._last_wait + (self._lag_sec or 0) - time.monotonic())
        with suppress(errors.SandboxError, errors.SandboxWrecked):  # The save tells.
            await self._snapshots.let_own_processes_rest(_CATCH_UP_SEC)

    @asynccontextmanager
    async def _saved_on_outage(self) -> AsyncIterator[None]:
        """Save the agent if the block fails in a way that a later command may not meet."""
        try:
            yield
        except _OUTAGES as error:
            if not isinstance(error, errors.RequestRefused):  # An agent may recover from that.
                self._outage = error
                await shielded(self._save_for_last_time())
            raise

    async def _save_for_last_time(self) -> None:
        """Freeze the sandbox, so that its files and the conversation are of one moment."""
        with self._clock.paused():
            async with self._saving:
                if self._is_frozen or not (self._snapshots and self._of_agent()):
                    return
                self._is_frozen = True
                await self._let_program_catch_up()
                async with self._turn_to_save():
                    with suppress(errors.SandboxError, errors.SandboxWrecked):  # The save tells.
                        await self._snapshots.freeze()
                    if checkpoint := self._of_agent():
                        self._send(await self._with_files(checkpoint))

    def _of_agent(self) -> Checkpoint | None:
        """`None` if it cannot go on from here, or has done nothing that is worth going on from."""
        if not (self.is_on and self._describe and self._conversation.has_reply):
            return None
        if self._seconds is None:
            return None
        state = self._describe()
        spans = tuple(map(self._conversation.spans_of, state.conversations))
        ends = (end for each in spans for _, end in each)
        return Checkpoint(
            messages=max(ends, default=self._conversation.length),
            steps=self.steps,
            seconds=round(self._seconds, 3),
            learned=self._model().learned,
            conversations=spans,
            values=dict(state.values),
        )

    async def _with_files(self, checkpoint: Checkpoint) -> Checkpoint | None:
        """`None` if they cannot be saved, which never fails the trial."""
        assert self._snapshots
        is_of_work, values = checkpoint.ending is not None, checkpoint.values
        try:
            async with asyncio.timeout(_MOST_SAVE_SEC):
                snapshot = await self._snapshots.save(is_brief=is_of_work)
            if values:
                values = await asyncio.to_thread(store_values, values, self._terms.folder)
        except (errors.EvalkitError, OSError) as error:
            cause = getattr(error, "strerror", None) or str(error) or "it took too long"
            if not is_of_work:
                self._channel.send(events.SaveFailed(cause))
            return None
        has_lost_state = snapshot.has_lost_state
        return replace(
            checkpoint, snapshot=snapshot.files, has_lost_state=has_lost_state, values=values
        )

    def _send(self, checkpoint: Checkpoint | None) -> None:
        if checkpoint:
            self._channel.send(events.Saved(checkpoint))

    async def set_up(self, sandbox: Sandbox | None) -> None:
        """Take on the agent's new sandbox, and bring it and the conversation to the `start`."""
        if sandbox:
            self._snapshots = await Snapshots.begin(sandbox, self._terms.folder)
            if self.is_on and (obstacle := await self._snapshots.obstacle()):
                self.turn_off(obstacle)
        if not (start := self.start):
            return
        if sandbox:
            await self.restore_files(sandbox)
        self._channel.send(events.Resumed(start.messages))
        messages = self._channel.messages()
        self._conversation.go_on_from(messages, start.steps.start if start.steps else 0)
        self.notice = _PROCESSES_GONE if start.has_lost_state else ""
        if start.ending is None:
            conversations = [
                [message for first, end in spans for message in messages[first:end]]
                for spans in start.conversations
            ]
            self.restored = AgentState(conversations, read_values(start, self._terms.folder))
            self.earlier_seconds = start.seconds
            self._model().recall(start.learned)

    async def restore_files(self, sandbox: Sandbox) -> None:
        """Give a new sandbox the files of the `start`. Raises `CannotResume`."""
        assert self.start
        self._snapshots = self._snapshots or await Snapshots.begin(sandbox, self._terms.folder)
        await self._snapshots.restore(Snapshot(self.start.snapshot, self.start.has_lost_state))

    def turn_off(self, obstacle: str) -> None:
        """Take no more checkpoints, since the agent could not go on from them."""
        if self.is_on:
            self.is_on = False
            self._channel.send(events.CheckpointsEnded(obstacle))

    @asynccontextmanager
    async def agents_turn(self) -> AsyncIterator[None]:
        """The harness's work on a task or a step. After it, a stop waits for `note_stored`."""
        self._last_taken = time.monotonic()
        async with self._saved_on_outage():
            yield
        if self._is_frozen:  # It has ended too late, since nothing frozen may be graded.
            raise self._outage or await _until_cancelled()
        self._describe = self._seconds = self.restored = None
        self.notice, self.earlier_seconds, self._is_storing = "", 0.0, True
        self._changed.set()

    def note_stored(self) -> None:
        self._is_storing = False
        self._changed.set()

    async def of_work(self, ending: Attempt) -> Checkpoint | None:
        """Save what the agent has left, before tests change it. `None` if that cannot be done."""
        messages = self._conversation.length
        return await self._with_files(
            Checkpoint(messages=messages, steps=self.steps, ending=ending)
        )

    async def save_step(self, ending: Attempt) -> None:
        """Save a step that is not the last, so that a stop in its tests costs only those."""
        if self.is_on and ending.stop != "wrecked":
            self._send(await self.of_work(ending))
        self.note_stored()

    async def guarding(self, trial: Coroutine[Any, Any, None]) -> None:
        """Run a trial that has a sandbox. A cancellation reaches it only once it is saved."""
        task = asyncio.create_task(trial)
        task.add_done_callback(lambda _: self._changed.set())
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            await shielded(self._wind_down(task))
            raise
        task.result()

    async def _wind_down(self, task: asyncio.Task[None]) -> None:
        self._is_stopping = True
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_PATIENCE_SEC):
                    await self._until(lambda: self._waits or task.done() or not self._of_agent())
            await self._save_for_last_time()
            await self._until(lambda: not self._is_storing or task.done())
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    async def _until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()


def _is_cancelled() -> bool:
    task = asyncio.current_task()
    return bool(task and task.cancelling())


async def _until_cancelled() -> NoReturn:
    while True:
        await asyncio.Event().wait()
