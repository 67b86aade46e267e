"""Stops the event loop's clock while evalkit stands still: suspended, or held by a blocking call.

Every time limit goes by that clock, so none ends for time in which nobody could be served. What
must go by the wall, such as a deadline, uses `time.monotonic`.
"""

import asyncio
import time

_BEAT_SEC = 0.1
_STANDSTILL_SEC = 0.5


class _AwakeClock:
    """The loop reads it at every turn, so a long gap between two readings is a standstill."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._last_read = time.monotonic()
        self._lost = 0.0

    def __call__(self) -> float:
        before, self._last_read = self._last_read, time.monotonic()
        if self._last_read - before > _STANDSTILL_SEC:
            self._lost += self._last_read - before - _BEAT_SEC
        return self._last_read - self._lost

    def beat(self) -> None:
        """Keep an idle loop turning."""
        self._loop.call_later(_BEAT_SEC, self.beat)


def give_back_standstills() -> None:
    """From now on, for the running loop. uvloop's timers go by a clock that cannot be replaced."""
    loop = asyncio.get_running_loop()
    if isinstance(loop, asyncio.BaseEventLoop) and not isinstance(loop.time, _AwakeClock):
        clock = _AwakeClock(loop)
        loop.time = clock  # type: ignore[method-assign]
        clock.beat()


def awake_time() -> float:
    """Like `time.monotonic`, less the standstills of the running loop."""
    try:
        return asyncio.get_running_loop().time()
    except RuntimeError:
        return time.monotonic()
