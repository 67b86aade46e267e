"""Writes that survive a kill and a full disk, and the store of kept files that is built on them."""

import fcntl
import hashlib
import mmap
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from evalkit.core.digest import sha256_file
from evalkit.core.errors import StopRun, UsageError
from evalkit.core.secrets import redact_bytes

LOCK_FILE = ".lock"
_BLOCK = 1 << 16
_LOCK_TRIES, _LOCK_WAIT_SEC = 100, 0.01
_DIGEST = re.compile(r"[0-9a-f]{64}")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StopRun(f"Cannot write {path}: {error.strerror}. Make room or fix access.") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft that takes the file's place once it is whole."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    with writing(path):
        try:
            yield draft
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """The kernel releases the lock when its process dies, so none is ever stale."""
    with path.open("a") as file:
        for _ in range(_LOCK_TRIES):  # `is_locked` may be holding it for an instant.
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(_LOCK_WAIT_SEC)
        else:
            raise UsageError(
                f"Another evalkit is writing to {path.parent}. Wait for it, or choose another -o."
            )
        yield


def is_locked(path: Path) -> bool:
    """Whether a process is in a `locked` block. It needs only the right to read."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


class LineLog:
    """An append-only file of lines. A line is in it whole, or not at all."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with writing(path):
            self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            self._size = self._synced_size = self._end_of_last_line()
            os.ftruncate(self._file, self._size)

    def append(self, line: bytes) -> int:
        """Returns the line's offset."""
        offset, rest = self._size, memoryview(line + b"\n")
        with writing(self._path):
            try:
                while rest:
                    written = os.pwrite(self._file, rest, self._size)
                    self._size, rest = self._size + written, rest[written:]
            except OSError:
                self._size = offset
                with suppress(OSError):
                    os.ftruncate(self._file, offset)
                raise
        return offset

    def sync(self) -> None:
        if (size := self._size) != self._synced_size:
            with writing(self._path):
                os.fsync(self._file)
            self._synced_size = size

    def close(self) -> None:
        try:
            self.sync()
        finally:
            os.close(self._file)

    def _end_of_last_line(self) -> int:
        end = os.fstat(self._file).st_size
        while end:
            start = max(end - _BLOCK, 0)
            if (found := os.pread(self._file, end - start, start).rfind(b"\n")) >= 0:
                return start + found + 1
            end = start
        return 0


def read_lines(path: Path) -> Iterator[tuple[int, bytes]]:
    """Each line with its offset. A last line with no end is still being written, or was torn."""
    offset = 0
    with suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            if line.endswith(b"\n"):
                yield offset, line
            offset += len(line)


def read_lines_at(path: Path, offsets: list[int]) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            for offset in offsets:
                file.seek(offset)
                yield file.readline()
    except FileNotFoundError:
        yield from (b"" for _ in offsets)


def find_lines(path: Path, prefix: bytes, start: int, end: int | None) -> Iterator[int]:
    """The offset of each whole line between these two offsets that begins with the prefix."""
    with (
        suppress(FileNotFoundError, ValueError),  # An empty file cannot be mapped.
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        end = content.rfind(b"\n") if end is None else end
        while (found := content.find(prefix, start, end)) >= 0:
            if found == 0 or content[found - 1] == ord("\n"):
                yield found
            start = found + 1


def stamp_of(path: Path) -> tuple[int, int] | None:
    """It differs once an append-only file has changed."""
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size
    return None


class Files:
    def __init__(self, run_folder: Path) -> None:
        self._folder = run_folder / "files"

    def add(self, content: bytes | Path) -> str:
        if isinstance(content, Path):
            digest = sha256_file(content)
        else:
            content = redact_bytes(content)
            digest = hashlib.sha256(content).hexdigest()
        if self.find(digest) is None:
            path = self._path(digest)
            with writing(path):
                path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as draft:
                if isinstance(content, Path):
                    shutil.copyfile(content, draft)
                else:
                    draft.write_bytes(content)
        return digest

    def find(self, digest: str) -> Path | None:
        # A run folder may come from elsewhere, so a digest is not trusted to be a plain name.
        if _DIGEST.fullmatch(digest) and (path := self._path(digest)).is_file():
            return path
        return None

    def remove(self, digest: str) -> None:
        if path := self.find(digest):
            with suppress(OSError):
                path.unlink()

    def _path(self, digest: str) -> Path:
        return self._folder / digest[:2] / digest
