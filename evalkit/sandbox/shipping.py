"""A folder of the host, as it is sent to a machine that keeps one copy for all its sandboxes."""

import asyncio
import os
import stat
import tarfile
import threading
from collections.abc import Iterator
from pathlib import Path

from evalkit.core.bulk import in_bulk_thread
from evalkit.core.digest import digest_value, sha256_file
from evalkit.core.errors import SetupError

_PIECE = 1 << 20
_digests: dict[str, str] = {}
_hashing = threading.Lock()


async def folder_key(source: Path) -> str:
    """A digest of all that `folder_archive` gives but its times. Raises `SetupError`."""
    try:
        return await asyncio.shield(in_bulk_thread(_key, source.resolve()))
    except OSError as error:
        raise SetupError(f"cannot read {error.filename}: {error.strerror}") from None


def folder_archive(source: Path) -> Iterator[bytes]:
    """A tar archive of its content, owned by root, in pieces. A lone file has its own name."""
    for name, path, status in _entries(source.resolve()):
        member = tarfile.TarInfo(name)
        member.mode, member.mtime = stat.S_IMODE(status.st_mode) & 0o777, int(status.st_mtime)
        if stat.S_ISDIR(status.st_mode):
            member.type = tarfile.DIRTYPE
        elif stat.S_ISLNK(status.st_mode):
            member.type, member.linkname = tarfile.SYMTYPE, str(path.readlink())
        else:
            member.size = status.st_size
        yield member.tobuf()
        if member.size:
            yield from _content(path, member.size)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _key(source: Path) -> str:
    """Files are read again only if a listing shows a change, since a corpus is large."""
    entries = list(_entries(source))
    stamp = digest_value([(path, it.st_ino, it.st_ctime_ns) for _, path, it in entries])
    if stamp not in _digests:
        with _hashing:
            if stamp not in _digests:
                _digests[stamp] = digest_value([_described(*entry) for entry in entries])
    return _digests[stamp]


def _described(name: str, path: Path, status: os.stat_result) -> tuple[str, int, str]:
    if stat.S_ISREG(status.st_mode):
        return name, status.st_mode, sha256_file(path)
    return name, status.st_mode, str(path.readlink()) if stat.S_ISLNK(status.st_mode) else ""


def _entries(path: Path, name: str = ".") -> Iterator[tuple[str, Path, os.stat_result]]:
    status = path.lstat()
    if stat.S_ISDIR(status.st_mode):
        yield name, path, status
        for child in sorted(path.iterdir()):
            yield from _entries(child, f"{name}/{child.name}")
    elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
        yield path.name if name == "." else name, path, status


def _content(path: Path, size: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        left = size
        while left:
            if not (piece := file.read(min(left, _PIECE))):
                raise SetupError(f"{path} changed while it was being sent")
            left -= len(piece)
            yield piece
    if padding := -size % tarfile.BLOCKSIZE:
        yield bytes(padding)
