"""Serves connections whose bytes are passed on to somewhere else."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
PIECE = 1 << 16
_MOST_CONNECTIONS = 256


class Connections:
    """A callback for an asyncio server, which can end the connections that it took."""

    def __init__(self, serve: Callable[[Streams], Awaitable[None]]) -> None:
        self._serve = serve
        self._open: set[asyncio.Task[None]] = set()

    def __call__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._open) >= _MOST_CONNECTIONS:  # One sandbox must not use up the run's files.
            writer.close()
            return
        task = asyncio.create_task(self._quietly((reader, writer)))
        self._open.add(task)
        task.add_done_callback(self._open.discard)
        task.add_done_callback(lambda _: writer.close())

    async def end(self) -> None:
        for task in self._open:
            task.cancel()
        await asyncio.gather(*self._open, return_exceptions=True)

    async def _quietly(self, streams: Streams) -> None:
        with suppress(OSError):
            await self._serve(streams)


async def relay(client: Streams, server: Streams) -> None:
    """Both ways, until the server has no more to say."""
    asking = asyncio.create_task(copy_stream(client[0], server[1]))
    try:
        await copy_stream(server[0], client[1])
    finally:
        asking.cancel()
        server[1].close()


async def copy_stream(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    try:
        while piece := await source.read(PIECE):
            sink.write(piece)
            await sink.drain()
        if sink.can_write_eof():
            sink.write_eof()
    except OSError:
        sink.close()
