"""Lends an agent's CPUs to other trials while it waits for the model and its sandbox is idle."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress

from evalkit.core.clock import AgentClock
from evalkit.core.concurrency import in_background
from evalkit.core.errors import REFUSALS
from evalkit.core.messages import Completion, Message
from evalkit.endpoint.request import Request
from evalkit.execution.cpus import Claim
from evalkit.sandbox.load import Activity, LoadMeter

_LOOK_EVERY_SEC = 1.0
# How long a sandbox must have been idle. It grows for one whose processes wake by themselves.
_LEAST_IDLE_SEC, _IDLE_AFTER_WAKING_SEC, _MOST_IDLE_SEC = 0.05, 2.0, 60.0


class MainThread:
    """Tells an agent's own calls from its subagents', by the message that they open with."""

    def __init__(self) -> None:
        self._opening: Message | None = None
        self.has_ended = False
        """Whether it has had its final reply, so that only subagents can be left at work."""

    def follow(self, request: Request, reply: Completion | None) -> None:
        """Take in a call as it begins, and again with its reply."""
        if request.tools and request.messages:
            self._opening = self._opening or request.messages[0]
            if request.messages[0] == self._opening:
                self.has_ended = reply is not None and not reply.message.tool_calls


class Lender:
    """Lends only when another trial waits, so a host with CPUs to spare measures nothing."""

    def __init__(self, clock: AgentClock, set_paused: Callable[[bool], None]) -> None:
        """`set_paused` is told whether the trial stands still for want of its CPUs."""
        self._clock, self._set_paused = clock, set_paused
        self._calls, self._idle_sec = 0, _LEAST_IDLE_SEC
        self._is_calling, self._call_ended = asyncio.Event(), asyncio.Event()
        self._has_cpus = asyncio.Event()
        self._has_cpus.set()

    @asynccontextmanager
    async def lending(
        self, claim: Claim, activity: Activity, meter: LoadMeter, main: MainThread
    ) -> AsyncIterator[None]:
        """The agent's turn. It ends with the CPUs taken back, for the tests."""
        try:
            async with in_background(self._lend(claim, activity, meter, main)):
                yield
            if not self._has_cpus.is_set():
                self._set_paused(True)
                await self._take_back(claim, activity, meter)
        finally:
            self._has_cpus.set()

    @asynccontextmanager
    async def calling(self) -> AsyncIterator[None]:
        """A call to the model. Its reply or its refusal waits for the CPUs, off the clock."""
        self._calls += 1
        self._is_calling.set()
        try:
            try:
                yield
            finally:
                self._calls -= 1
                if not self._calls:
                    self._is_calling.clear()
                self._call_ended.set()
        except REFUSALS:
            await self._until_held()
            raise
        await self._until_held()

    async def _until_held(self) -> None:
        if not self._has_cpus.is_set():
            self._set_paused(True)
            with self._clock.paused():
                await self._has_cpus.wait()

    async def _lend(
        self, claim: Claim, activity: Activity, meter: LoadMeter, main: MainThread
    ) -> None:
        while activity.is_known:
            await self._is_calling.wait()
            await claim.cpus.until_wanted()
            self._call_ended.clear()
            if main.has_ended:
                # Claude Code gives its subagents ten more minutes, which it counts by the wall.
                await self._call_ended.wait()
            elif self._calls and await self._falls_idle(claim, activity):
                self._has_cpus.clear()
                await meter.pause()
                await claim.release()
                await self._until_needed(activity)
                await self._take_back(claim, activity, meter)

    async def _falls_idle(self, claim: Claim, activity: Activity) -> bool:
        """Whether it does so before a call ends, and while its CPUs are still wanted."""
        seconds = self._idle_sec
        await activity.has_worked()
        while activity.is_known and not await self._call_ends_within(seconds):
            is_idle = not (await activity.has_worked() or await activity.is_running())
            if not claim.cpus.are_wanted:
                break
            if is_idle:
                return not self._call_ended.is_set()
            seconds = max(min(2 * seconds, _LOOK_EVERY_SEC), self._idle_sec)
        return False

    async def _until_needed(self, activity: Activity) -> None:
        """Return when a call ends, or when a process in the background wakes."""
        await activity.has_worked()
        while not await self._call_ends_within(_LOOK_EVERY_SEC):
            if await activity.has_worked():
                longer = max(2 * self._idle_sec, _IDLE_AFTER_WAKING_SEC)
                self._idle_sec = min(longer, _MOST_IDLE_SEC)
                return
        self._idle_sec = max(self._idle_sec / 2, _LEAST_IDLE_SEC)

    async def _call_ends_within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._call_ended.wait()
        return self._call_ended.is_set()

    async def _take_back(self, claim: Claim, activity: Activity, meter: LoadMeter) -> None:
        """Work that has woken meanwhile gives way to the borrowers, and stops the agent's clock."""
        with ExitStack() as withheld:
            async with in_background(claim.take()) as taking:
                await asyncio.wait([taking], timeout=_LEAST_IDLE_SEC)
                is_awake = not self._call_ended.is_set()
                while not taking.done():
                    withheld.close()
                    if is_awake and await activity.is_running():
                        withheld.enter_context(self._clock.paused())
                        await activity.give_way(True)
                    await asyncio.wait([taking], timeout=_LOOK_EVERY_SEC)
                    is_awake = not taking.done() and await activity.has_worked()
        await activity.give_way(False)
        await meter.resume()
        self._set_paused(False)
        self._has_cpus.set()
