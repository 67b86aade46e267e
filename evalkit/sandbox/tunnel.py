"""Sockets in the network of a sandbox that shares no kernel with evalkit.

A helper beside the sandbox, in its network but out of its reach, carries every connection over one
exec stream. So the task's image needs nothing, and the sandbox no route to evalkit.
"""

import asyncio
import errno
import socket
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NoReturn

from evalkit.core.errors import SandboxError
from evalkit.core.sandbox import STDOUT, Process
from evalkit.core.text import one_line
from evalkit.sandbox import multiplex
from evalkit.sandbox.multiplex import CONNECT, LISTEN, UNLISTEN, Multiplexer, Streams

_LOOPBACK = "127.0.0.1"
_ANSWER_SEC = 120


class Tunnel:
    """The near end, whose `listen` and `connect` are those of a `Sandbox`."""

    COMMAND = ("python3", "-I", "-S", "-c", Path(multiplex.__file__).read_text("utf-8"))
    """What the helper's process must run."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._end = Multiplexer(process.write, self._dial, first_id=0)
        self._listeners: dict[int, socket.socket] = {}
        self._fault = ""
        self._reading = asyncio.create_task(self._read())

    async def listen(self) -> socket.socket:
        """Both ends listen on one port, since callers tell the sandbox their socket's own."""
        await self._drop_closed_listeners()
        with ExitStack() as unfit:  # Held, so that the kernel offers no port twice.
            while True:
                listener = socket.create_server((_LOOPBACK, 0), backlog=1024)
                port = listener.getsockname()[1]
                try:
                    await self._ask(LISTEN, port)
                except BaseException as error:
                    unfit.enter_context(listener)
                    if not (isinstance(error, OSError) and error.errno == errno.EADDRINUSE):
                        raise
                else:
                    listener.setblocking(False)
                    self._listeners[port] = listener
                    return listener

    async def connect(self, host: str, port: int) -> socket.socket:
        """Raises `OSError` if the connection itself fails."""
        await self._drop_closed_listeners()
        theirs, ours = socket.socketpair()
        try:
            await self._ask(CONNECT, f"{host} {port}", await asyncio.open_connection(sock=ours))
        except BaseException:
            theirs.close()
            raise
        theirs.setblocking(False)
        return theirs

    def check(self) -> None:
        """Raise `SandboxError` if the stream has broken, since an agent would be blamed for it."""
        if self._fault:
            raise SandboxError(self._fault)

    async def until_broken(self) -> NoReturn:
        """Raise as `check` does, as soon as it would."""
        await asyncio.wait([self._reading])
        self.check()
        raise await asyncio.Future[SandboxError]()  # It was closed, and so never breaks.

    async def close(self) -> None:
        self._reading.cancel()
        await asyncio.wait([self._reading])
        await self._end.close()
        self._process.close()

    async def _read(self) -> None:
        said = b""
        try:
            while piece := await self._process.read():
                if piece[0] == STDOUT:
                    self._end.receive(piece[1])
                else:
                    said = (said + piece[1])[-500:]
            cause = said.decode(errors="replace").strip().rpartition("\n")[2]
        except SandboxError as error:
            cause = str(error)
        self._fault = f"the tunnel into the sandbox broke: {one_line(cause) or 'its helper ended'}"
        await self._end.close()

    async def _ask(self, kind: int, about: object, streams: Streams | None = None) -> None:
        try:
            self.check()
            async with asyncio.timeout(_ANSWER_SEC) as patience:
                await self._end.ask(kind, about, streams)
        except OSError:
            self.check()
            if patience.expired():
                raise SandboxError("the tunnel into the sandbox does not answer") from None
            raise

    async def _dial(self, kind: int, port: str) -> Streams:
        """Only while the listener is open: its port may by now be another program's."""
        listener = self._listeners.get(int(port))
        if not listener or listener.fileno() < 0:
            raise OSError(errno.ECONNREFUSED, "Connection refused")
        return await asyncio.open_connection(_LOOPBACK, port)

    async def _drop_closed_listeners(self) -> None:
        for port in [port for port, it in self._listeners.items() if it.fileno() < 0]:
            if self._listeners.pop(port, None):
                with suppress(OSError):
                    await self._ask(UNLISTEN, port)
