"""A run's sandboxes: admitted by the hardware that they declare, and some kept for reuse."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass
from math import inf
from typing import cast

from evalkit.core.concurrency import Limit, Slot, in_background, shielded
from evalkit.core.context import SomeWorker, Worker
from evalkit.core.environment import Environment, Resources
from evalkit.core.errors import HostOutOfMemory, SandboxError
from evalkit.core.open_files import OF_A_SANDBOX, fitting
from evalkit.core.results import Deviation
from evalkit.core.sandbox import Sandbox
from evalkit.execution.admission import Admission
from evalkit.execution.cpus import Cpus
from evalkit.sandbox.backend import Backend, KeepLog
from evalkit.sandbox.limits import fitted
from evalkit.sandbox.memory import checking_host, memory_used_mb
from evalkit.sandbox.settings import SandboxSettings

_log = logging.getLogger("evalkit")
# An idle worker takes no room among the run's sandboxes, so it must not linger.
_MAX_IDLE_SEC = 600
# A save that takes longer has much to copy, and small ones should not wait for it.
_TURN_TO_SAVE_SEC = 2.0
_NEXT_IN_LINE = 4
# A measured sandbox counts for the most that it has used, with room to grow.
_GROWTH, _SPARE_MB, _MEASURE_EVERY_SEC = 2, 256, 2.0


@dataclass(eq=False)
class Room:
    """What one sandbox takes of the host for as long as it is open."""

    resources: Resources
    memory_mb: int
    """What it counts for, which is what it declares until it has been measured."""


@dataclass(eq=False)
class _Held:
    kind: object
    worker: Worker
    sandbox: Sandbox
    resources: AsyncExitStack


class SandboxPool:
    """Passes each environment to the backend, fitted to the host's size."""

    def __init__(self, most: int, settings: SandboxSettings, *, fits_all: bool) -> None:
        self._most, self._fits_all, self.settings = most, fits_all, settings
        self.started: Backend | None = None
        self.cpus, self._rooms = Cpus(), Admission(self._fit_together)
        self.next_in_line = asyncio.Semaphore(_NEXT_IN_LINE)
        """Held by each trial that is about to begin, while it waits for its hardware and slot."""
        self._measures_memory = settings.memory == "measured"
        self._idle: dict[_Held, asyncio.TimerHandle] = {}
        self._removals: set[asyncio.Task[None]] = set()
        self._saves = Limit(2 * (os.cpu_count() or 1))

    def start(self, backend: Backend) -> None:
        self.started = backend
        self.cpus.size = inf if backend.schedules else backend.capacity.cpus
        self._measures_memory &= not backend.schedules

    async def close(self) -> None:
        for held in list(self._idle):
            self._retire(held)
        try:
            await shielded(asyncio.gather(*self._removals))
        finally:
            if self.started:
                await self.started.close()

    @property
    def _backend(self) -> Backend:
        if self.started is None:
            raise SandboxError("a sandbox was opened that no harness or grader had declared")
        return self.started

    def _fit(self, environment: Environment) -> Environment:
        return fitted(environment, self._backend.capacity, fits_all=self._fits_all)

    def check(self, environment: Environment) -> None:
        self._backend.check(self._fit(environment))

    def hold_images(self, environments: Sequence[Environment]) -> AbstractAsyncContextManager[None]:
        wanted = list(map(self._fit, environments))
        return self._backend.hold_images(wanted) if wanted else nullcontext()

    def transfers(self) -> Sequence[str]:
        return self.started.transfers() if self.started else ()

    def deviations(self, environment: Environment) -> Sequence[Deviation]:
        return self._backend.deviations(self._fit(environment))

    def prepare(self, environment: Environment, keep_log: KeepLog) -> Awaitable[str | None]:
        return self._backend.prepare(self._fit(environment), keep_log)

    def open(
        self, environment: Environment, keep_log: KeepLog
    ) -> AbstractAsyncContextManager[Sandbox]:
        return self._backend.open(self._fit(environment), keep_log)

    async def starts_ahead(self, environment: Environment) -> bool:
        """Whether it is opened before it has room, and removed after it has given that up."""
        if self.settings.concurrency or self.settings.keep:
            return False
        return await self._backend.starts_idle(self._fit(environment))

    @asynccontextmanager
    async def room(self, environment: Environment, *, urgent: bool = False) -> AsyncIterator[Room]:
        """Wait for all that a sandbox needs of the host but CPUs, which are claimed afterwards."""
        room = Room(environment.resources, environment.resources.memory_mb)
        async with self._rooms.holding(room, urgent=urgent):
            try:
                yield room
            except HostOutOfMemory:
                if self._measures_memory:
                    _log.warning("The host ran out of memory, so it is reserved from now on.")
                self._measures_memory = False
                raise

    def measuring(self, room: Room, sandbox: Sandbox) -> AbstractAsyncContextManager[object]:
        """Have a sandbox count for the memory that it uses, if the settings say so."""
        if self._measures_memory:
            return in_background(self._measure(room, sandbox))
        return nullcontext()

    async def _measure(self, room: Room, sandbox: Sandbox) -> None:
        peak_mb, declared = 0, room.resources.memory_mb
        while True:
            await asyncio.sleep(_MEASURE_EVERY_SEC)
            if (used_mb := await memory_used_mb(sandbox)) is None:
                room.memory_mb = declared
                return
            peak_mb = max(peak_mb, used_mb)
            expected = _GROWTH * peak_mb + _SPARE_MB
            room.memory_mb = max(min(expected, declared or expected), peak_mb)
            self._rooms.admit()

    @asynccontextmanager
    async def turn_to_save(self) -> AsyncIterator[None]:
        """Save a few at a time. Together they would all end last, after a CI runner's kill."""
        slot = Slot(self._saves)
        await slot.take()
        overdue = asyncio.get_running_loop().call_later(_TURN_TO_SAVE_SEC, slot.release)
        try:
            yield
        finally:
            overdue.cancel()
            slot.release()

    def _fit_together(self, rooms: Sequence[Room]) -> bool:
        declared, capacity = [it.resources for it in rooms], self._backend.capacity
        memory_mb = sum(it.memory_mb for it in (rooms if self._measures_memory else declared))
        host_has_room = self._backend.schedules or (
            memory_mb <= capacity.memory_mb
            and sum(each.gpus for each in declared) <= capacity.gpus
            and sum(each.fixed_subnet for each in declared) <= 1
        )
        return (
            len(rooms) <= self._most
            and host_has_room
            and len(rooms) == fitting(len(rooms), OF_A_SANDBOX, "sandboxes")
        )

    @asynccontextmanager
    async def lend(
        self,
        environment: Environment,
        start: Callable[[Sandbox], Awaitable[SomeWorker]],
        keep_log: KeepLog,
    ) -> AsyncIterator[SomeWorker]:
        """Lend an idle worker of this kind, or start one, for programs that are slow to start."""
        kind = (environment, start)
        # The latest first, so that spare ones expire.
        if held := next((each for each in reversed(self._idle) if each.kind == kind), None):
            self._idle.pop(held).cancel()
        else:
            async with AsyncExitStack() as opening:
                sandbox = await opening.enter_async_context(self.open(environment, keep_log))
                worker = await start(sandbox)
                opening.callback(worker.close)
                held = _Held(kind, worker, sandbox, opening.pop_all())
        is_void = False
        try:
            async with checking_host(held.sandbox):
                yield cast(SomeWorker, held.worker)
        except SandboxError:
            is_void = True
            raise
        finally:
            if held.worker.is_reusable and not is_void:
                loop = asyncio.get_running_loop()
                self._idle[held] = loop.call_later(_MAX_IDLE_SEC, self._retire, held)
            else:
                await held.resources.aclose()

    def _retire(self, held: _Held) -> None:
        self._idle.pop(held).cancel()
        removal = asyncio.create_task(held.resources.aclose())
        self._removals.add(removal)
        removal.add_done_callback(self._removals.discard)
