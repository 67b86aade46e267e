"""Turns Ctrl-C and SIGTERM into a cancellation, so that work is kept and sandboxes are removed."""

import os
import signal
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any

from evalkit.cli.console import Exit, say

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PATIENCE = 3
has_work_to_keep = ContextVar("has_work_to_keep", default=False)
"""Until it is set, a signal does not wait for an `await`: planning blocks, and can lose nothing."""


def interruptible(command: Callable[..., Awaitable[int]]) -> Callable[..., int]:
    """Run an async command. After a signal, its exit status is the signal's."""

    @wraps(command)
    def run(**given: Any) -> int:
        import asyncio

        statuses: list[int] = []

        async def main() -> int:
            task, loop = asyncio.current_task(), asyncio.get_running_loop()
            assert task is not None

            def on_signal(number: int, _frame: object) -> None:
                statuses.append(128 + number)
                if len(statuses) == 1:
                    if asyncio.current_task(loop) is task and not has_work_to_keep.get():
                        raise asyncio.CancelledError
                    loop.call_soon_threadsafe(task.cancel)
                elif len(statuses) < _PATIENCE:
                    say("Cleaning up. Interrupt once more to leave that to `evalkit clean`.")
                else:
                    os._exit(statuses[0])

            for number in _SIGNALS:
                if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                    signal.signal(number, on_signal)
            return await command(**given)

        try:
            status = asyncio.run(main())
        except asyncio.CancelledError:
            say("Interrupted.")
            status = Exit.INTERRUPTED
        return statuses[0] if statuses else status

    return run
