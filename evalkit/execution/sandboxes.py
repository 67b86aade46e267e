"""A run's sandboxes: admitted by the hardware that they declare, and some kept for reuse."""

import asyncio
import os
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass
from typing import cast

from evalkit.core.concurrency import Limit, Slot, shielded
from evalkit.core.context import SomeWorker, Worker
from evalkit.core.environment import Environment, Resources
from evalkit.core.errors import SandboxError
from evalkit.core.open_files import OF_A_SANDBOX, fitting
from evalkit.core.results import Deviation
from evalkit.core.sandbox import Sandbox
from evalkit.sandbox.backend import Backend, KeepLog
from evalkit.sandbox.limits import fitted

# An idle worker takes no room among the run's sandboxes, so it must not linger.
_MAX_IDLE_SEC = 600
# A save that takes longer has much to copy, and small ones should not wait for it.
_TURN_TO_SAVE_SEC = 2.0


@dataclass(eq=False)
class _Held:
    kind: object
    worker: Worker
    resources: AsyncExitStack


class SandboxPool:
    """Passes each environment to the backend, fitted to the host's size."""

    def __init__(self, most: int, *, fits_all: bool) -> None:
        self._most, self._fits_all = most, fits_all
        self.started: Backend | None = None
        self._admitted: list[Resources] = []
        self._waiting: deque[tuple[Resources, asyncio.Event]] = deque()
        self._idle: dict[_Held, asyncio.TimerHandle] = {}
        self._removals: set[asyncio.Task[None]] = set()
        self._saves = Limit(2 * (os.cpu_count() or 1))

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

    @asynccontextmanager
    async def room(self, environment: Environment, *, urgent: bool = False) -> AsyncIterator[None]:
        """Wait for room, in order of arrival so that small sandboxes cannot starve a large one."""
        wanted, admitted = request = (environment.resources, asyncio.Event())
        self._waiting.insert(0 if urgent else len(self._waiting), request)
        try:
            self._admit()
            await admitted.wait()
            yield
        finally:
            if admitted.is_set():
                self._admitted.remove(wanted)
            else:
                self._waiting.remove(request)
            self._admit()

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

    def _admit(self) -> None:
        while self._waiting and (not self._admitted or self._fits(self._waiting[0][0])):
            wanted, admitted = self._waiting.popleft()
            self._admitted.append(wanted)
            admitted.set()

    def _fits(self, wanted: Resources) -> bool:
        together, capacity = [*self._admitted, wanted], self._backend.capacity
        return (
            len(together) <= self._most
            and sum(each.cpus for each in together) <= capacity.cpus
            and sum(each.memory_mb for each in together) <= capacity.memory_mb
            and sum(each.gpus for each in together) <= capacity.gpus
            and sum(each.fixed_subnet for each in together) <= 1
            and len(together) == fitting(len(together), OF_A_SANDBOX, "sandboxes")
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
                sandbox = self.open(environment, keep_log)
                worker = await start(await opening.enter_async_context(sandbox))
                opening.callback(worker.close)
                held = _Held(kind, worker, opening.pop_all())
        try:
            yield cast(SomeWorker, held.worker)
        finally:
            if held.worker.is_reusable:
                loop = asyncio.get_running_loop()
                self._idle[held] = loop.call_later(_MAX_IDLE_SEC, self._retire, held)
            else:
                await held.resources.aclose()

    def _retire(self, held: _Held) -> None:
        self._idle.pop(held).cancel()
        removal = asyncio.create_task(held.resources.aclose())
        self._removals.add(removal)
        removal.add_done_callback(self._removals.discard)
