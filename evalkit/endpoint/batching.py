"""Lets the chunks of a long stream gather in the kernel, so that many are read at one wake-up.

Waking up for a chunk costs twenty times as much as decoding it. A socket's low-water mark puts that
off. Unlike a pause in reading, it works beneath TLS and proxies, and the kernel still wakes us at
once for a burst, a close or a reset.
"""

import asyncio
import platform
import re
import socket
import struct
from collections.abc import AsyncIterator
from contextlib import suppress

from evalkit.core.standstill import awake_time
from evalkit.endpoint.stream import ReplyBuilder

# A hold can delay the end of a reply, so it lasts for a share of the reply's age.
_SHARE_OF_AGE, _SHORTEST_SEC, _LONGEST_SEC = 0.015, 0.02, 0.5
# Holds end on common ticks, so that one turn of the loop serves many streams.
_TICK_SEC = 0.005
_BURST_BYTES, _READ_BYTES = 16 << 10, 32 << 10
# `tcpi_last_data_recv` of Linux's `tcp_info`: the milliseconds since data last came.
_SINCE_DATA = struct.Struct("52xI")
# From the socket through TLS to the reader, with one to spare.
_TURNS_TO_DRAIN = 4
# Elsewhere, lowering the mark may not wake a reader for the bytes that have come already.
IS_SUPPORTED = platform.system() == "Linux" and (
    [int(number) for number in re.findall(r"\d+", platform.release())[:2]] >= [4, 18]
)


class Batcher:
    """Feeds one reply from one connection."""

    def __init__(
        self, reply: ReplyBuilder, connection: asyncio.BaseTransport | None, silence_sec: float
    ) -> None:
        self._reply = reply
        self._socket: socket.socket | None = None
        if connection and IS_SUPPORTED and not connection.is_closing():
            self._socket = connection.get_extra_info("socket")
        if hasattr(connection, "max_size"):  # asyncio reads 256 KB at once from every burst.
            setattr(connection, "max_size", _READ_BYTES)  # noqa: B010
        # Only output starts a hold, so none is in force when a silence is judged.
        self._longest_sec = min(_LONGEST_SEC, silence_sec / 4)
        self._hold: asyncio.TimerHandle | None = None
        self._may_hold = self._socket is not None

    async def feed(self, stream: AsyncIterator[bytes]) -> None:
        """Read the stream to its end. If cancelled, the reply still gets what had arrived."""
        async for data in stream:
            self._take(data)
            if self._hold:
                break
        else:
            return
        # A cancellation would close the stream, and lose what is held.
        rest = asyncio.create_task(self._feed_rest(stream))
        try:
            await asyncio.shield(rest)
        finally:
            await self._finish(rest)

    async def _feed_rest(self, stream: AsyncIterator[bytes]) -> None:
        try:
            async for data in stream:
                self._take(data)
        finally:
            self._release()  # The connection may be back in the pool.
            self._reply.read_late_sec = self._seconds_since_data()

    async def _finish(self, rest: asyncio.Task[None]) -> None:
        self._release()
        self._may_hold = False
        if rest.done():
            return
        try:
            for _turn in range(_TURNS_TO_DRAIN):
                await asyncio.sleep(0)
        finally:
            rest.cancel()
            await asyncio.gather(rest, return_exceptions=True)

    def _take(self, data: bytes) -> None:
        reply, before = self._reply, self._reply.pieces
        reply.feed(data)
        if reply.finish_reason:
            self._release()
        elif reply.pieces > before and self._may_hold and not self._hold:
            now = awake_time()
            seconds = min((now - reply.started) * _SHARE_OF_AGE, self._longest_sec)
            # A hold would make a reply that a proxy has buffered seem to have trickled.
            if seconds >= _SHORTEST_SEC and reply.has_trickled:
                tick = (now + seconds) // _TICK_SEC * _TICK_SEC
                self._hold = asyncio.get_running_loop().call_at(tick, self._release)
                self._set_mark(_BURST_BYTES)

    def _release(self) -> None:
        if self._hold:
            self._hold.cancel()
            self._hold = None
            self._set_mark(1)

    def _set_mark(self, size: int) -> None:
        assert self._socket
        with suppress(OSError, ValueError):  # It has been closed.
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, size)

    def _seconds_since_data(self) -> float:
        """Zero once the socket has been closed, which no hold delays."""
        assert self._socket
        try:
            info = self._socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _SINCE_DATA.size)
            return min(int(_SINCE_DATA.unpack(info)[0]) / 1000, self._longest_sec)
        except (OSError, ValueError, struct.error):
            return 0.0
