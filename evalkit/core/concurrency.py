"""Helpers for concurrent work."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

_Result = TypeVar("_Result")


async def shielded(work: Awaitable[_Result]) -> _Result:
    """Finish the work even if the caller is cancelled, and only then pass the cancellation on."""
    future = asyncio.ensure_future(work)
    cancelled = False
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError:
            cancelled = True
    if cancelled:
        future.exception()
        raise asyncio.CancelledError
    return future.result()


async def all_of(works: Iterable[Callable[[], Awaitable[_Result]]], at_once: int) -> list[_Result]:
    """In order. The first failure cancels the rest, and is raised as it is."""
    turns = asyncio.Semaphore(at_once)

    async def in_turn(work: Callable[[], Awaitable[_Result]]) -> _Result:
        async with turns:
            return await work()

    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(in_turn(work)) for work in works]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [task.result() for task in tasks]


@asynccontextmanager
async def in_background(
    work: Coroutine[Any, Any, _Result],
) -> AsyncIterator[asyncio.Task[_Result]]:
    """Run the work until the block ends. Its failure ends the block, and is raised as it is."""
    try:
        async with asyncio.TaskGroup() as group:
            task = group.create_task(work)
            yield task
            task.cancel()
    except BaseExceptionGroup as failures:
        raise failures.exceptions[0] from None


class Switch:
    """Ends a block from outside, as a time limit would. Once it is flipped, it stays so."""

    def __init__(self) -> None:
        self._flipped = asyncio.Event()
        self._scope: asyncio.Timeout | None = None

    @property
    def is_flipped(self) -> bool:
        return self._flipped.is_set()

    def flip(self) -> None:
        if self._scope and not self.is_flipped:
            self._scope.reschedule(0)
        self._flipped.set()

    async def wait(self) -> None:
        await self._flipped.wait()

    @asynccontextmanager
    async def ending_with(self, error: type[Exception], message: str) -> AsyncIterator[None]:
        """Cancel the block when the switch is flipped, and then raise that error."""
        if self.is_flipped:
            raise error(message)
        try:
            async with asyncio.timeout(None) as scope:
                self._scope = scope
                yield
        except TimeoutError:
            if not scope.expired():
                raise
            raise error(message) from None
        finally:
            self._scope = None


class Limit:
    """A semaphore whose size can change. First come, first served."""

    def __init__(self, size: float) -> None:
        self.size, self.held = size, 0
        self._waiting: deque[asyncio.Future[None]] = deque()

    @property
    def wanted(self) -> int:
        """How many hold it or wait for it."""
        return self.held + len(self._waiting)

    async def acquire(self) -> None:
        if self.held < self.size and not self._waiting:
            self.held += 1
            return
        self._waiting.append(turn := asyncio.get_running_loop().create_future())
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.release()
            raise

    def release(self) -> None:
        self.held -= 1
        self.resize(self.size)

    def resize(self, size: float) -> None:
        self.size = size
        while self._waiting and self.held < size:
            if not (turn := self._waiting.popleft()).cancelled():
                self.held += 1
                turn.set_result(None)


class Slot:
    """One claim on a `Limit`, which is safe to take twice and to give back twice."""

    def __init__(self, limit: Limit) -> None:
        self._limit, self._is_held = limit, False

    async def take(self) -> None:
        if not self._is_held:
            await self._limit.acquire()
            self._is_held = True

    def release(self) -> None:
        if self._is_held:
            self._is_held = False
            self._limit.release()
