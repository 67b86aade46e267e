"""A stream that a thread writes out, so that a blocked or closed terminal holds nobody up."""

import io
import os
import threading
import time
from collections import deque
from queue import SimpleQueue
from typing import Any

_PIECE, _MOST_PIECES, _MOST_AT_ONCE = 1 << 10, 16_384, 1 << 16
_LOOK_EVERY_SEC = 0.002


class Outlet(io.RawIOBase):
    """Writing never waits or fails, and takes no lock, so a signal's handler may write too.

    If too much is waiting, the oldest is dropped: the last lines say how a run ended.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._pieces: deque[bytes] = deque(maxlen=_MOST_PIECES)
        self._wakings: SimpleQueue[None] = SimpleQueue()
        self._is_writing = self._has_dropped = False
        self._written = 0
        self._process = os.getpid()
        threading.Thread(target=self._write_out, name="outlet", daemon=True).start()

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        data = bytes(data)
        if os.getpid() != self._process:  # A plug-in has forked, and the thread is not here.
            self._put(data)
            return len(data)
        for start in range(0, len(data), _PIECE):
            self._has_dropped |= len(self._pieces) == _MOST_PIECES
            self._pieces.append(data[start : start + _PIECE])
        if self._wakings.empty():
            self._wakings.put(None)
        return len(data)

    @property
    def is_behind(self) -> bool:
        return bool(self._pieces) or self._is_writing

    def drain(self, patience_sec: float) -> None:
        """Wait until all is written, or until the reader has taken nothing for that long."""
        written, since = self._written, time.monotonic()
        while self.is_behind and time.monotonic() - since < patience_sec:
            time.sleep(_LOOK_EVERY_SEC)
            if self._written != written:
                written, since = self._written, time.monotonic()

    def _write_out(self) -> None:
        while True:
            self._wakings.get()
            while self._pieces:
                self._is_writing = True
                batch = bytearray(b"\n[Output that nobody read was dropped.]\n" * self._has_dropped)
                self._has_dropped = False
                while self._pieces and len(batch) < _MOST_AT_ONCE:
                    batch += self._pieces.popleft()
                self._put(bytes(batch))
                self._is_writing = False

    def _put(self, data: bytes) -> None:
        while data:
            try:
                size = os.write(self._descriptor, data)
            except BlockingIOError:  # Another program that shares the stream has asked for that.
                time.sleep(10 * _LOOK_EVERY_SEC)
            except OSError:
                return
            else:
                data, self._written = data[size:], self._written + size


def outlet_of(stream: object) -> Outlet | None:
    """The one under a text stream, if it has one."""
    buffer = getattr(stream, "buffer", None)
    return buffer if isinstance(buffer, Outlet) else None
