"""A process in a container. Its stream is read on the event loop, so it takes no thread."""

import asyncio
import struct
from contextlib import suppress

from evalkit.core.errors import SandboxError
from evalkit.core.sandbox import STDERR, STDOUT
from evalkit.core.text import one_line
from evalkit.sandbox.docker.engine import Engine, Stream

_FRAME_HEAD = struct.Struct(">BxxxI")
_BODY = '{"Detach": false, "Tty": false}'
# The SDK can make this request, but loses output that arrives together with the reply's head.
_REQUEST = (
    "POST /v{version}/exec/{id}/start HTTP/1.1\r\nHost: docker\r\n"
    "Connection: Upgrade\r\nUpgrade: tcp\r\n"
    "Content-Type: application/json\r\nContent-Length: {length}\r\n\r\n{body}"
)


class ExecProcess:
    def __init__(self, engine: Engine, id: str, stream: Stream) -> None:
        self._engine = engine
        self._id = id
        self._stream, self._reader, self._writer = stream, stream.reader, stream.writer
        self._has_input = True
        self._link_number, self._was_cut = engine.link_number, False

    @classmethod
    async def start(cls, engine: Engine, id: str) -> "ExecProcess":
        version = engine.api.api_version
        request = _REQUEST.format(version=version, id=id, length=len(_BODY), body=_BODY)
        try:
            stream = await engine.open_stream()
            reader, writer = stream.reader, stream.writer
            try:
                writer.write(request.encode())
                head = await reader.readuntil(b"\r\n\r\n")
                if head.split()[1] not in (b"101", b"200"):
                    reason = one_line((await reader.read(1000)).decode(errors="replace"))
                    raise ProcessRefused(f"Docker: {reason}")
            except BaseException:
                writer.close()
                raise
        except (OSError, EOFError) as error:
            raise SandboxError(f"the Docker engine does not answer: {error}") from error
        return cls(engine, id, stream)

    async def write(self, data: bytes) -> None:
        # That the process has gone is told by `read`.
        with suppress(OSError):
            if self._has_input and not self.is_closed:
                self._writer.write(data)
                await self._writer.drain()

    def close_input(self) -> None:
        self._has_input = False
        self._stream.write_eof()

    async def read(self) -> tuple[int, bytes] | None:
        try:
            stream, size = _FRAME_HEAD.unpack(await self._reader.readexactly(_FRAME_HEAD.size))
            return STDOUT if stream == STDOUT else STDERR, await self._reader.readexactly(size)
        except EOFError:
            return None
        except OSError:
            # A Unix socket is also reset by a process that ends with input unread.
            self._was_cut = not self._engine.host.startswith("unix:")
            return None

    async def exit_code(self) -> int:
        for attempt in range(10):  # The stream can end a moment before the engine has the status.
            state = await self._engine.call(self._engine.api.exec_inspect, self._id)
            if self._was_cut or self._link_number != self._engine.link_number:
                break  # It may have ended for want of input, and some of its output is lost.
            if not state["Running"] and state["ExitCode"] is not None:
                return int(state["ExitCode"])
            await asyncio.sleep(0.01 * 2**attempt)
        raise SandboxError("the Docker engine dropped the stream of a running process")

    def close(self) -> None:
        self._stream.wire.abort()

    @property
    def is_closed(self) -> bool:
        return self._stream.wire.is_closing()


class ProcessRefused(SandboxError):
    """The engine is well, but did not start the process."""
