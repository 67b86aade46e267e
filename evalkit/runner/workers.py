"""Sandboxes that stay open between trials, for programs that are slow to start."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import cast

from evalkit.core.concurrency import shielded
from evalkit.core.context import SomeWorker, Worker
from evalkit.core.environment import Environment
from evalkit.core.sandbox import Sandbox
from evalkit.runner.sandboxes import Sandboxes
from evalkit.sandbox.backend import KeepLog

_MOST_IDLE_SEC = 600


@dataclass(eq=False)
class _Held:
    kind: object
    worker: Worker
    resources: AsyncExitStack


class Workers:
    """An idle one takes no room among the run's sandboxes, so it must not linger."""

    def __init__(self, sandboxes: Sandboxes) -> None:
        self._sandboxes = sandboxes
        self._idle: dict[_Held, asyncio.TimerHandle] = {}
        self._removals: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def lend(
        self,
        environment: Environment,
        start: Callable[[Sandbox], Awaitable[SomeWorker]],
        keep_log: KeepLog,
    ) -> AsyncIterator[SomeWorker]:
        kind = (environment, start)
        # The latest first, so that spare ones expire.
        if held := next((each for each in reversed(self._idle) if each.kind == kind), None):
            self._idle.pop(held).cancel()
        else:
            async with AsyncExitStack() as opening:
                sandbox = self._sandboxes.open(environment, keep_log)
                worker = await start(await opening.enter_async_context(sandbox))
                opening.callback(worker.close)
                held = _Held(kind, worker, opening.pop_all())
        try:
            yield cast(SomeWorker, held.worker)
        finally:
            if held.worker.is_reusable:
                loop = asyncio.get_running_loop()
                self._idle[held] = loop.call_later(_MOST_IDLE_SEC, self._retire, held)
            else:
                await held.resources.aclose()

    async def close(self) -> None:
        for held in list(self._idle):
            self._retire(held)
        await shielded(asyncio.gather(*self._removals))

    def _retire(self, held: _Held) -> None:
        self._idle.pop(held).cancel()
        removal = asyncio.create_task(held.resources.aclose())
        self._removals.add(removal)
        removal.add_done_callback(self._removals.discard)
