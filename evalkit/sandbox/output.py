"""Reads a process's output in bounded memory: all of it, or a line at a time."""

from evalkit.core.sandbox import STDOUT, Process
from evalkit.core.text import one_line

_LINE_LIMIT = 512 << 20


class BoundedOutput:
    """Keeps the start and the end."""

    def __init__(self, limit: int) -> None:
        self._head_limit = limit // 2
        self._tail_limit = limit - self._head_limit
        self._head = bytearray()
        self._tail = bytearray()
        self._cut = 0

    def add(self, data: bytes) -> None:
        room = self._head_limit - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        if (excess := len(self._tail) - self._tail_limit) > 0:
            del self._tail[:excess]
            self._cut += excess

    def content(self) -> bytes:
        mark = f"\n[... {self._cut:,} bytes cut ...]\n" if self._cut else ""
        return b"".join((self._head, mark.encode(), self._tail))

    def text(self) -> str:
        return self.content().decode(errors="replace")


class ProcessEnded(Exception):
    """With the last that it printed as an error."""


async def next_line(process: Process) -> bytearray:
    line, complaints = bytearray(), bytearray()
    while not line.endswith(b"\n"):
        if len(line) > _LINE_LIMIT or (piece := await process.read()) is None:
            raise ProcessEnded(one_line(complaints.decode(errors="replace")))
        stream, data = piece
        (line if stream == STDOUT else complaints).extend(data)
        del complaints[:-300]
    return line
