"""An agent's clock, which stops while evalkit queues or retries its calls, or stands still."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from evalkit.core.standstill import awake_time


class AgentClock:
    def __init__(self) -> None:
        self._timeout: asyncio.Timeout | None = None
        self._started = self._seconds = 0.0
        """The start moves later by all that is refunded."""
        self._pauses = 0
        self._paused_since = 0.0
        self._refunded_until = 0.0

    @asynccontextmanager
    async def limit(self, seconds: float | None) -> AsyncIterator[asyncio.Timeout]:
        """Like `asyncio.timeout`, but time spent in `paused` does not count."""
        async with asyncio.timeout(seconds) as timeout:
            self._timeout = timeout if seconds is not None else None
            self._started = self._refunded_until = awake_time()
            self._seconds = seconds or 0
            try:
                yield timeout
            finally:
                self._timeout = None

    @property
    def used(self) -> float:
        """The seconds that count against the limit so far."""
        now = max(self._paused_since, self._refunded_until) if self._pauses else awake_time()
        return now - self._started

    def set_used(self, seconds: float) -> None:
        """Go on from a checkpoint's time."""
        self._started += self.used - seconds
        self._run_on()

    @contextmanager
    def paused(self, since: float | None = None) -> Iterator[None]:
        """Stop the clock; `since` dates that back, to the `awake_time` of a try that has failed.

        Pauses that overlap are refunded once.
        """
        start = awake_time() if since is None else since
        self._paused_since = min(self._paused_since, start) if self._pauses else start
        self._pauses += 1
        self._reschedule(None)
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses:
                now = awake_time()
                self._started += now - max(self._paused_since, self._refunded_until)
                self._refunded_until = now
                self._run_on()

    def _run_on(self) -> None:
        if not self._pauses:
            self._reschedule(awake_time() + self._seconds - self.used)

    def _reschedule(self, when: float | None) -> None:
        if self._timeout and not self._timeout.expired():
            self._timeout.reschedule(when)
