"""Calls functions in worker processes, which are kept for further calls and end with the run.

A thread cannot be stopped, and a regular expression in one holds the interpreter. The pools of
`multiprocessing` and anyio run the user's main script again, and leave a busy worker behind if
evalkit is killed.
"""

import asyncio
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from math import inf
from typing import TypeVar, cast

from evalkit.core import errors
from evalkit.core.secrets import redact
from evalkit.graders.isolation import worker

_Result = TypeVar("_Result")
_USUAL_WORKERS, _MOST_WORKERS = min((os.cpu_count() or 1) + 4, 8), 32
_PATIENCE_SEC, _STUCK_SEC, _EXIT_SEC = 0.25, 1.0, 1.0
_LONGEST_START_SEC, _GUESSED_FIRST_CALL_SEC = 600.0, 5.0


class OutOfTime(Exception):
    """A call passed its `timeout_sec`, or a `cpu_limit` of its own."""


class NotPortable(Exception):
    """A call's function or arguments cannot be sent to another process."""


async def call_in_worker(
    kind: Hashable,
    function: Callable[..., _Result],
    *arguments: object,
    timeout_sec: float | None = None,
    setup: Callable[[], object] | None = None,
) -> _Result:
    """Calls of one `kind` share workers. Cancelling a call kills its worker.

    A new worker first calls `setup`, whose time is not the call's. Of what `function` raises, only
    the classes of `evalkit.core.errors` can be caught by their type.
    """
    try:
        start = worker.framed((worker.start, (function, setup)))
        request = worker.framed((function, arguments))
    except Exception as error:
        raise NotPortable(repr(error)) from None
    key = (asyncio.get_running_loop(), kind)
    if key not in _pools:
        _pools[key] = _Pool()
        _pools[key].keeper.add_done_callback(lambda _: _pools.pop(key).close())
    outcome, value = pickle.loads(await _pools[key].call(start, request, timeout_sec))
    if outcome == "returned":
        return cast(_Result, value)
    raise _rebuilt_error(*value) if outcome == "raised" else NotPortable(value)


def _rebuilt_error(classes: list[str], message: str, confidential: str, trace: str) -> Exception:
    """The nearest of evalkit's own errors, or else an exception of the same name."""
    names = [it.rpartition(".") for it in classes]
    own = next((name for module, _, name in names if module == errors.__name__), None)
    error: Exception = (
        getattr(errors, own)(message, confidential=confidential)
        if own
        else type(names[0][2], (Exception,), {})(message)
    )
    error.add_note(redact(trace))  # Only this process knows the keys.
    return error


class _Worker:
    def __init__(self) -> None:
        self._channel, channel = socket.socketpair()
        self._lifeline, lifeline = socket.socketpair()
        self._channel.setblocking(False)
        with channel, lifeline:
            passed = (channel.fileno(), lifeline.fileno())
            self._process = subprocess.Popen(
                [sys.executable, "-P", worker.__file__, *map(str, (*passed, *sys.path))],
                stdin=subprocess.DEVNULL,
                pass_fds=passed,
                start_new_session=True,
            )
        self.has_started = self.has_served = False

    async def call(self, request: bytes) -> bytearray:
        try:
            await asyncio.get_running_loop().sock_sendall(self._channel, request)
            return await self._read(int.from_bytes(await self._read(worker.HEADER_BYTES)))
        except (ConnectionError, EOFError):
            if (status := self.kill(patience_sec=_EXIT_SEC)) == -signal.SIGPROF:
                raise OutOfTime from None
            how = f"signal {-status}" if status < 0 else f"status {status}"
            raise errors.GraderError(f"the grader's process ended with {how}") from None

    async def _read(self, size: int) -> bytearray:
        content = bytearray()
        while len(content) < size:
            piece = await asyncio.get_running_loop().sock_recv(self._channel, size - len(content))
            if not piece:
                raise EOFError
            content += piece
        return content

    def dismiss(self) -> None:
        """Let an idle worker exit by itself, so that a grader's open files are written out."""
        self._channel.close()

    def kill(self, patience_sec: float = 0) -> int:
        """End it and whatever it started, and give its exit status."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(patience_sec)
        if self._lifeline.fileno() >= 0:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._channel.close()
        self._lifeline.close()
        return self._process.wait()


class _Pool:
    """Grows while calls have to wait, and by one more for each call that is stuck."""

    def __init__(self) -> None:
        self._idle: list[_Worker] = []
        self._busy_since: dict[_Worker, float] = {}
        self._turn, self._freed = asyncio.Lock(), asyncio.Event()
        self._last_call_sec = {False: _GUESSED_FIRST_CALL_SEC, True: 0.0}
        """By whether the worker had served before, since a first call may load what it needs."""
        self.keeper = asyncio.create_task(asyncio.Event().wait())
        """It is cancelled when the event loop ends."""

    async def call(self, start: bytes, request: bytes, timeout_sec: float | None) -> bytearray:
        taken = await self._take()
        try:
            if not taken.has_started:
                self._busy_since[taken] = inf  # Starting is not being stuck.
                async with asyncio.timeout(timeout_sec and max(timeout_sec, _LONGEST_START_SEC)):
                    await taken.call(start)  # If that fails, the request fails alike and says why.
                taken.has_started = True
            started = self._busy_since[taken] = time.monotonic()
            async with asyncio.timeout(timeout_sec):
                reply = await taken.call(request)
        except BaseException as error:
            taken.kill()
            if isinstance(error, TimeoutError):
                raise OutOfTime from None
            raise
        finally:
            del self._busy_since[taken]
            self._freed.set()
        self._idle.append(taken)
        self._last_call_sec[taken.has_served] = time.monotonic() - started
        taken.has_served = True
        return reply

    async def _take(self) -> _Worker:
        asked = time.monotonic()
        async with self._turn:
            while not self._idle:
                if self._may_grow(asked):
                    return _Worker()
                self._freed.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_PATIENCE_SEC):
                        await self._freed.wait()
            return self._idle.pop()

    def _may_grow(self, asked: float) -> bool:
        now = time.monotonic()
        working = [
            it
            for it, since in self._busy_since.items()
            if now - since < max(_STUCK_SEC, 2 * self._last_call_sec[it.has_served])
        ]
        if len(self._busy_since) >= _MOST_WORKERS or len(working) >= _USUAL_WORKERS:
            return False
        is_one_starting = any(not it.has_served for it in working)
        return not working or now - asked >= (_STUCK_SEC if is_one_starting else _PATIENCE_SEC)

    def close(self) -> None:
        deadline = time.monotonic() + _EXIT_SEC
        for idle in self._idle:
            idle.dismiss()
        while self._idle:
            self._idle.pop().kill(patience_sec=max(deadline - time.monotonic(), 0))


_pools: dict[tuple[asyncio.AbstractEventLoop, Hashable], _Pool] = {}
