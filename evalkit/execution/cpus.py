"""A host's CPUs, and each sandbox's claim to those that its task declares."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
)

from evalkit.core.concurrency import in_background, shielded
from evalkit.execution.admission import Admission


class Cpus:
    """Grants no more CPUs than there are. Trials that have begun come before those that wait to."""

    def __init__(self) -> None:
        self.size = 0.0
        self._admission = Admission[Claim](self._fit_together)
        self._wanted: list[bool] = []
        """Whether it is urgent, for each claim that waits."""
        self._more_wanted = asyncio.Event()

    def _fit_together(self, claims: Sequence["Claim"]) -> bool:
        return sum(it.amount for it in claims) <= self.size

    def resize(self, size: float) -> None:
        """On a cluster's node, a run has only the CPUs that it has reserved there."""
        self.size = size
        self.grant_what_fits()

    def grant_what_fits(self) -> None:
        self._admission.admit()

    @property
    def are_wanted(self) -> bool:
        return bool(self._wanted)

    async def until_wanted(self, *, urgently: bool = False) -> None:
        while not (any(self._wanted) if urgently else self._wanted):
            self._more_wanted.clear()
            await self._more_wanted.wait()

    @asynccontextmanager
    async def claim(self, amount: float, *, urgent: bool = False) -> AsyncIterator["Claim"]:
        """Wait for that many CPUs. The claim may be released and taken again within the block."""
        claim = Claim(self, amount)
        try:
            await claim.take(urgent=urgent)
            yield claim
        finally:
            await claim.release()

    @asynccontextmanager
    async def granting(self, claim: "Claim", *, urgent: bool) -> AsyncIterator[None]:
        async with AsyncExitStack() as held:
            with self._wanting(urgent):
                await held.enter_async_context(self._admission.holding(claim, urgent=urgent))
            yield

    @contextmanager
    def _wanting(self, urgent: bool) -> Iterator[None]:
        self._wanted.append(urgent)
        self._more_wanted.set()
        try:
            yield
        finally:
            self._wanted.remove(urgent)


class Claim:
    """One sandbox's CPUs. It is safe to take them twice and to release them twice."""

    def __init__(self, cpus: Cpus, amount: float) -> None:
        self.cpus, self.amount = cpus, amount
        self._grant: AbstractAsyncContextManager[None] | None = None

    async def take(self, *, urgent: bool = True) -> None:
        if self.amount and not self._grant:
            grant = self.cpus.granting(self, urgent=urgent)
            await grant.__aenter__()
            self._grant = grant

    async def release(self) -> None:
        grant, self._grant = self._grant, None
        if grant:
            await shielded(grant.__aexit__(None, None, None))

    @asynccontextmanager
    async def raised_to(self, amount: float) -> AsyncIterator[None]:
        """Hold at least that many. It holds none while it waits, or two could deadlock."""
        if amount <= (usual := self.amount):
            yield
            return
        try:
            await self.release()
            self.amount = amount
            await self.take()
            yield
        finally:
            self.amount = usual
            self.cpus.grant_what_fits()
            if not usual:
                await self.release()

    async def wait_for(self, take_slot: Callable[[], Awaitable[None]]) -> None:
        """Wait for a slot, and give way to trials that have begun, which may be holding it."""

        async def give_way() -> None:
            await self.cpus.until_wanted(urgently=True)
            await self.release()

        async with in_background(give_way()):
            await take_slot()
        if self.amount and not self._grant:
            await self.take()
            await take_slot()  # It refuses a trial that could no longer end by the deadline.
