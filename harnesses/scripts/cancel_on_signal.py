"""Makes the runner of Agents' Last Exam stop on a signal, and so remove its VM.

Its handlers for SIGINT and SIGTERM only set a flag that nothing reads. A task that is cancelled,
though, does clean up. Python runs this file as `sitecustomize`.
"""

import asyncio
import sys
from typing import Any

_add_signal_handler = asyncio.SelectorEventLoop.add_signal_handler


def cancel_on_signal(loop: asyncio.SelectorEventLoop, number: int, *_: Any) -> None:
    task = asyncio.current_task(loop)

    def cancel() -> None:
        # The signal comes twice, as uv passes it on. A second cancellation would end the clean-up.
        if task and not task.cancelling():
            task.cancel()

    _add_signal_handler(loop, number, cancel)


if "ale_run" in sys.orig_argv:  # Not in the programs that its graders start.
    asyncio.SelectorEventLoop.add_signal_handler = cancel_on_signal  # type: ignore[assignment,method-assign]
