"""The files that a trial kept, and those inside its archives. None is unpacked on the host."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Protocol

from evalkit.core.text import well_formed

_TARS, _ZIPS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz"), (".zip",)
DAMAGED = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    RuntimeError,
)
"""What reading an archive can raise. An agent may have made it."""


class _Opener(Protocol):
    def __call__(self) -> IO[bytes] | None: ...


@dataclass(frozen=True)
class Member:
    name: str
    size: int
    open: _Opener
    """Valid while the archive is open."""


def is_archive(name: str) -> bool:
    return name.lower().endswith((*_TARS, *_ZIPS))


@contextmanager
def members_of(name: str, path: Path) -> Iterator[list[Member]]:
    """The regular files of a kept archive. Raises one of `DAMAGED`."""
    if name.lower().endswith(_ZIPS):
        with zipfile.ZipFile(path) as zipped:
            files = (it for it in zipped.infolist() if not it.is_dir())
            yield [Member(it.filename, it.file_size, partial(zipped.open, it)) for it in files]
        return
    with tarfile.open(path) as tar:
        regular = (it for it in tar if it.isreg())
        yield [
            Member(well_formed(it.name), it.size, partial(tar.extractfile, it)) for it in regular
        ]


def is_text(start: bytes) -> bool:
    """Judged by its first bytes, as git does."""
    return b"\0" not in start[:8000]
