"""Turns Ctrl-C and SIGTERM into a cancellation, so that work is kept and sandboxes are removed."""

import os
import signal
import sys
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import wraps
from traceback import walk_stack
from types import FrameType
from typing import Any

from evalkit.cli.console import Exit, say
from evalkit.core.errors import PLUGIN_PACKAGES

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PATIENCE, _STUCK_SEC, _THREADS_SEC = 3, 0.5, 1.0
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
            _close_without_threads(loop)

            def on_signal(number: int, _frame: object) -> None:
                statuses.append(128 + number)
                if loop.is_closed():
                    _abandon_threads(statuses[0])
                elif len(statuses) == 1:
                    if asyncio.current_task(loop) is task and not has_work_to_keep.get():
                        raise asyncio.CancelledError
                    loop.call_soon_threadsafe(task.cancel)
                    _free_from_plugins(loop)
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
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            if statuses:
                timer = threading.Timer(_THREADS_SEC, _abandon_threads, statuses[:1])
                timer.daemon = True
                timer.start()
        return statuses[0] if statuses else status

    return run


def _close_without_threads(loop: Any) -> None:
    """Leave the wait for the loop's threads to the interpreter's exit, which a signal can end."""
    from concurrent.futures import ThreadPoolExecutor

    class Threads(ThreadPoolExecutor):
        def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
            super().shutdown(wait=False, cancel_futures=cancel_futures)

    loop.set_default_executor(Threads(thread_name_prefix="asyncio"))


def _abandon_threads(status: int) -> None:
    """Exit at once if a thread keeps a finished command alive, since none can be cancelled."""
    if any(not it.daemon and it is not threading.main_thread() for it in threading.enumerate()):
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError, RuntimeError):
                stream.flush()
        os._exit(status)


def _free_from_plugins(loop: Any) -> None:
    """From now on, cancel a plug-in that holds the event loop, where no cancellation reaches it."""
    from asyncio import CancelledError

    unanswered = {"call"}  # The loop empties it whenever it turns.
    loop.call_soon_threadsafe(unanswered.clear)

    def on_tick(_number: int, frame: FrameType | None) -> None:
        modules = (it.f_globals.get("__name__", "") for it, _ in walk_stack(frame))
        packages = (module.partition(".")[0] for module in modules)
        innermost = next((it for it in packages if it in {"evalkit", *PLUGIN_PACKAGES}), "evalkit")
        if innermost != "evalkit" and unanswered:
            raise CancelledError
        if not loop.is_closed():
            unanswered.add("call")
            loop.call_soon_threadsafe(unanswered.clear)

    signal.signal(signal.SIGALRM, on_tick)
    signal.setitimer(signal.ITIMER_REAL, _STUCK_SEC, _STUCK_SEC)
