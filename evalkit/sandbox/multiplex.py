"""Carries many TCP connections over one byte stream. Both ends of a tunnel run this code.

As a script, it is the end in a sandbox's network, and its stream is its own input and output. It
uses the standard library only, since it runs on whichever Python the helper's image has.
"""

from __future__ import annotations

import asyncio
import errno
import itertools
import socket
import struct
import sys
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
CONNECT, LISTEN, UNLISTEN, _REPLY, _DATA, _TAKEN, _RESET = range(7)
_HEAD = struct.Struct(">BQI")
_PIECE, _PIECES_IN_FLIGHT = 1 << 16, 16
_MOST_CONNECTIONS = 256
_CONNECT_SEC = 30


class _Channel:
    def __init__(self) -> None:
        self.reply: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        self.arrived: asyncio.Queue[bytes] = asyncio.Queue()
        self.credit = asyncio.Semaphore(_PIECES_IN_FLIGHT)
        """So that a reader that has stalled holds up no other connection, and fills no memory."""
        self.sending: asyncio.Task[None] | None = None


class Multiplexer:
    """One end. `answer` does what the other end asks, and gives the connection if it makes one."""

    def __init__(
        self,
        write: Callable[[bytes], Awaitable[None]],
        answer: Callable[[int, str], Awaitable[Streams | None]],
        first_id: int,
    ) -> None:
        self._write, self._answer = write, answer
        self._ids = itertools.count(first_id, 2)
        self._channels: dict[int, _Channel] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._received = bytearray()
        self._writing = asyncio.Lock()

    async def ask(self, kind: int, about: object, streams: Streams | None = None) -> None:
        """Raises the other end's `OSError`. `streams` are joined to the connection it makes."""
        id = next(self._ids)
        channel = self._channels[id] = _Channel()
        try:
            await self._send(kind, id, str(about).encode())
            if failure := await channel.reply:
                number, _, reason = failure.decode().partition(" ")
                raise OSError(int(number), reason)
        except BaseException:
            del self._channels[id]
            if streams:
                streams[1].close()
                self._start(self._send(_RESET, id))
            raise
        if streams:
            self._start(self._carry(id, streams))
        else:
            del self._channels[id]

    def receive(self, data: bytes) -> None:
        self._received += data
        while len(self._received) >= _HEAD.size:
            kind, id, size = _HEAD.unpack_from(self._received)
            if len(self._received) < (end := _HEAD.size + size):
                return
            self._take(kind, id, bytes(self._received[_HEAD.size : end]))
            del self._received[:end]

    async def close(self) -> None:
        for channel in self._channels.values():
            if not channel.reply.done():
                channel.reply.set_result(b"%d the tunnel has closed" % errno.ECONNABORTED)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _take(self, kind: int, id: int, body: bytes) -> None:
        if kind in (CONNECT, LISTEN, UNLISTEN):
            self._channels[id] = _Channel()
            self._start(self._serve(kind, id, body.decode()))
        elif not (channel := self._channels.get(id)):
            return
        elif kind == _DATA:
            channel.arrived.put_nowait(body)
        elif kind == _TAKEN:
            channel.credit.release()
        elif kind == _RESET:  # What has arrived is still delivered.
            channel.arrived.put_nowait(b"")
            if channel.sending:
                channel.sending.cancel()
        elif not channel.reply.done():
            channel.reply.set_result(body)

    async def _serve(self, kind: int, id: int, about: str) -> None:
        streams, failure = None, ""
        try:
            if kind == CONNECT and len(self._channels) > _MOST_CONNECTIONS:
                raise OSError(errno.EMFILE, "too many connections")
            streams = await self._answer(kind, about)
        except (OSError, UnicodeError) as error:
            failure = f"{getattr(error, 'errno', 0) or 0} {getattr(error, 'strerror', '') or error}"
        await self._send(_REPLY, id, failure.encode())
        if streams:
            await self._carry(id, streams)
        else:
            del self._channels[id]

    async def _carry(self, id: int, streams: Streams) -> None:
        channel, (reader, writer) = self._channels[id], streams
        sending = channel.sending = self._start(self._send_all(id, channel, reader))
        try:
            while piece := await channel.arrived.get():
                writer.write(piece)
                await writer.drain()
                await self._send(_TAKEN, id)
            writer.write_eof()
            await asyncio.wait([sending])
        except OSError:
            await self._send(_RESET, id)
        finally:
            sending.cancel()
            writer.close()
            del self._channels[id]

    async def _send_all(self, id: int, channel: _Channel, reader: asyncio.StreamReader) -> None:
        """An empty piece says that no more will come."""
        with suppress(OSError):
            while piece := await reader.read(_PIECE):
                await channel.credit.acquire()
                await self._send(_DATA, id, piece)
        await self._send(_DATA, id)

    async def _send(self, kind: int, id: int, body: bytes = b"") -> None:
        async with self._writing:
            await self._write(_HEAD.pack(kind, id, len(body)) + body)

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


async def _be_far_end() -> None:
    loop, servers = asyncio.get_running_loop(), dict[str, asyncio.Server]()
    source = asyncio.StreamReader()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(source), sys.stdin)
    sink, _ = await loop.connect_write_pipe(asyncio.Protocol, sys.stdout)

    async def write(data: bytes) -> None:
        sink.write(data)

    async def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            await end.ask(CONNECT, writer.get_extra_info("sockname")[1], (reader, writer))

    async def answer(kind: int, about: str) -> Streams | None:
        if kind == LISTEN:
            servers[about] = await asyncio.start_server(accept, "127.0.0.1", about, backlog=1024)
        elif kind == UNLISTEN:
            servers.pop(about).close()
        else:
            host, _, port = about.rpartition(" ")
            # asyncio's own call hides the cause if a name has several addresses.
            made = await asyncio.to_thread(
                socket.create_connection, (host, int(port)), _CONNECT_SEC
            )
            return await asyncio.open_connection(sock=made)
        return None

    end = Multiplexer(write, answer, first_id=1)
    while data := await source.read(_PIECE):
        end.receive(data)


if __name__ == "__main__":
    asyncio.run(_be_far_end())
