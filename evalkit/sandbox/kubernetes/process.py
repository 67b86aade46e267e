"""A process in a pod's container, on an exec stream of its own."""

import asyncio
import json
import shlex
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import aiohttp

from evalkit.core.errors import EvalkitError
from evalkit.core.sandbox import STDERR, STDOUT
from evalkit.core.text import one_line
from evalkit.sandbox.processes import IDLE_TAG

_STDIN, _STATUS, _CLOSE = 0, 3, 255
_PIECE, _BULK = 1 << 18, 1 << 14
_LOOK_EVERY_SEC, _MOST_SILENT_SEC = 2, 60
_HARMLESS_STALL_SHARE = 0.1
# An API server that loses the node in mid-stream may report success, so success has a number.
_SUCCESS = 199
# Runs what its first line of input says: an exec's own command line can have no user, folder or
# variables, is short, and goes into the audit log. containerd reports no end while input is unread.
LAUNCHER = f"""\
ulimit -S -m {IDLE_TAG}; trap : TERM INT HUP; _evalkit_lf='
'; IFS= read -r _evalkit_line || exit; exec 3>&2 2>&-
(exec 2>&3 3>&-; ulimit -S -m unlimited; eval "eval $_evalkit_line")
set -- $?; exec 3<&0 >&-; while read -r _; do :; done <&3 &
case $1 in 0) exit {_SUCCESS} ;; {_SUCCESS}) exit {_SUCCESS - 1} ;; *) exit $1 ;; esac"""
_background: set[asyncio.Future[object]] = set()


Blame = Callable[[str], Awaitable[EvalkitError]]
"""Gives the error for a stream that ends otherwise than with its program's status."""


class ExecProcess:
    def __init__(self, stream: aiohttp.ClientWebSocketResponse[bool], blame: Blame) -> None:
        self._stream, self._blame = stream, blame
        self._status: int | None = None
        self._writing = asyncio.Lock()
        self._silent_sec = self._stalled_sec = 0
        self._written_at = time.monotonic()
        self.is_closed = False

    @property
    def was_held_up(self) -> bool:
        """Whether a stall of the stream has taken much of the time since its last input."""
        return self._stalled_sec > _HARMLESS_STALL_SHARE * (time.monotonic() - self._written_at)

    async def launch(self, script: str) -> None:
        """Tell `LAUNCHER` what to run."""
        line = shlex.quote(script).replace("\n", "'\"$_evalkit_lf\"'")
        try:
            await self.write(f"{line}\n".encode(errors="surrogateescape"))
        except BaseException:
            self.close()
            raise

    async def write(self, data: bytes) -> None:
        async with self._writing:
            self._written_at, self._stalled_sec = time.monotonic(), 0
            for start in range(0, len(data), _PIECE):
                await self._send(bytes([_STDIN]) + data[start : start + _PIECE])
                if len(data) >= _BULK:  # A ping queues behind it, but only a live stream takes it.
                    self._silent_sec = 0

    def close_input(self) -> None:
        async def close() -> None:
            async with self._writing:
                await self._send(bytes([_CLOSE, _STDIN]))

        _in_background(close())

    async def read(self) -> tuple[int, bytes] | None:
        while self._status is None and not self.is_closed:
            message = await self._receive()
            if self.is_closed:
                break
            if message.type != aiohttp.WSMsgType.BINARY:
                raise await self._broken("the exec stream broke off")
            channel, content = message.data[0], message.data[1:]
            if content and channel in (STDOUT, STDERR):
                return channel, content
            if content and channel == _STATUS:
                await self._note_status(content)
        return None

    async def exit_code(self) -> int:
        if self._status is None:
            raise await self._broken("the exec stream was closed")
        return self._status

    def close(self) -> None:
        if not self.is_closed:
            self.is_closed = True
            self.cut()
            _in_background(self._stream.close())

    def cut(self) -> None:
        """End the stream, as if it broke. A closing handshake would queue behind unread input."""
        with suppress(OSError):
            if connection := self._stream.get_extra_info("socket"):
                connection.shutdown(socket.SHUT_RDWR)

    async def _receive(self) -> Any:
        """A quiet program and a stalled stream look alike, so the API server is pinged."""
        self._silent_sec, heard_at = 0, time.monotonic()
        while self._silent_sec < _MOST_SILENT_SEC:
            try:
                message = await self._stream.receive(_LOOK_EVERY_SEC)
            except TimeoutError:
                if self._silent_sec:
                    self._stalled_sec += _LOOK_EVERY_SEC
                elif time.monotonic() - heard_at < self._harmless_silence_sec():
                    continue
                else:
                    _in_background(self._send(b"", aiohttp.WSMsgType.PING))
                self._silent_sec += _LOOK_EVERY_SEC
                continue
            self._silent_sec, heard_at = 0, time.monotonic()
            if message.type == aiohttp.WSMsgType.PING:
                _in_background(self._send(message.data, aiohttp.WSMsgType.PONG))
            elif message.type != aiohttp.WSMsgType.PONG:
                return message
        raise await self._broken(f"the exec stream stalled for {_MOST_SILENT_SEC} s")

    def _harmless_silence_sec(self) -> float:
        """It grows as a command runs, or thousands of idle streams would ping all the time."""
        running_sec = time.monotonic() - self._written_at
        return min(running_sec * _HARMLESS_STALL_SHARE / 2, _MOST_SILENT_SEC / 2)

    async def _note_status(self, content: bytes) -> None:
        status = json.loads(content)
        if status.get("reason") != "NonZeroExitCode":
            raise await self._broken(status.get("message") or "the exec stream ended early")
        number = int(status["details"]["causes"][0]["message"])
        self._status = 0 if number == _SUCCESS else number
        self.close()

    async def _broken(self, symptom: str) -> EvalkitError:
        self.close()
        return await self._blame(one_line(symptom, 400))

    async def _send(self, frame: bytes, kind: aiohttp.WSMsgType = aiohttp.WSMsgType.BINARY) -> None:
        with suppress(OSError):  # That the process has gone is told by `read`.
            if not self.is_closed:
                await self._stream.send_frame(frame, kind)


def _in_background(work: Awaitable[object]) -> None:
    _background.add(task := asyncio.ensure_future(work))
    task.add_done_callback(_background.discard)
