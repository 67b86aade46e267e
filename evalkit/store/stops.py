"""Requests to stop, which are files in the run folder, so that they work from any machine.

The kernel records who made a file. The running command obeys only one that the folder's owner made
and that nobody else could have written to, whoever may add files to the folder.
"""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from evalkit.store.disk import replacing
from evalkit.store.trials import Place

_PREFIX, _MAX_SIZE = ".stop-", 1 << 20


class StopRequest(Struct, frozen=True):
    command_id: str
    """That of the `Activity` which the asker saw."""
    trial: Place | None = None
    """`None` stands for the whole run."""


@contextmanager
def requesting(folder: Path, request: StopRequest) -> Iterator[str]:
    """Put a request in the folder for the length of the block, and give its name."""
    path = folder / f"{_PREFIX}{secrets.token_hex(8)}"
    try:
        with replacing(path) as draft:
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o444)
            with os.fdopen(descriptor, "wb") as file:
                os.fchmod(descriptor, 0o444)  # The run may be another user's, whatever the umask.
                file.write(msgspec.json.encode(request))
        yield path.name
    finally:
        with suppress(OSError):
            path.unlink()


def take_requests(folder: Path, command_id: str) -> dict[str, StopRequest]:
    """Remove every request from the folder, and give the owner's to this command, by name."""
    requests = {}
    with suppress(OSError):
        for path in sorted(folder.glob(f"{_PREFIX}*")):
            request = _read_if_from(folder.stat().st_uid, path)
            if request and request.command_id == command_id:
                requests[path.name] = request
            with suppress(OSError):
                path.unlink()
    return requests


def _read_if_from(owner: int, path: Path) -> StopRequest | None:
    def opener(name: str, flags: int) -> int:
        """A link could lead to a file of the owner's, and a pipe could block for ever."""
        return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK)

    try:
        with open(path, "rb", opener=opener) as file:
            made = os.fstat(file.fileno())
            is_shared = made.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
            if made.st_uid != owner or is_shared or not stat.S_ISREG(made.st_mode):
                return None
            return msgspec.json.decode(file.read(_MAX_SIZE), type=StopRequest)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError):
        return None
