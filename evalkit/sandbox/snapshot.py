"""Saves what has changed in a sandbox's files, and makes the same changes in a new one."""

import asyncio
import secrets
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import IO

import msgspec

from evalkit.core.errors import GraderError
from evalkit.core.sandbox import STDOUT, Process, Sandbox
from evalkit.core.text import one_line
from evalkit.sandbox.base import ROOT, BaseSandbox, Changes, finish

_PIECE = 1 << 20
# GNU tar's status 1 says that a running process has changed a file. BusyBox has fewer options.
_PACK = """\
if tar --version 2>&1 | grep -q GNU; then
  tar -cSf - --format=posix --numeric-owner --ignore-failed-read --no-recursion --null -T -
  [ $? -le 1 ]
else
  xargs -0 -x -n 999999 -s 1000000 tar -cf - --no-recursion
fi 2>/dev/null"""
_UNPACK = "tar --numeric-owner -xpf - && cat >/dev/null"
_REMOVE = "xargs -0 rm -rf --"


class _Header(msgspec.Struct):
    """The first line of a snapshot. A tar archive follows it."""

    changes: Changes
    has_lost_processes: bool
    nonce: str
    """So that no two trials share a file, and each can remove its own."""


async def save(sandbox: Sandbox, target: Path) -> bool:
    """False if the backend cannot list the changes, the image has no tar, or they are too large."""
    if (
        not isinstance(sandbox, BaseSandbox)
        or (changes := await sandbox.list_file_changes()) is None
    ):
        return False
    if any("\ufffd" in path for path in (*changes.added, *changes.modified, *changes.removed)):
        return False  # A name that is not UTF-8 has not come through whole.
    is_running = changes.has_services or await sandbox.has_background_work()
    with target.open("wb") as file, closing(await _start(sandbox, _PACK)) as tar:
        file.write(msgspec.json.encode(_Header(changes, is_running, secrets.token_hex(16))) + b"\n")
        names = _listed(sorted({*changes.added, *changes.modified}))
        feeding = asyncio.create_task(_feed(tar, [names]))
        try:
            while piece := await tar.read():
                if piece[0] == STDOUT:
                    file.write(piece[1])
                if file.tell() > sandbox.download_limit:
                    return False
        finally:
            feeding.cancel()
            await asyncio.gather(feeding, return_exceptions=True)
        return await tar.exit_code() == 0


async def restore(source: Path, sandbox: Sandbox) -> bool:
    """Change a new sandbox of the same environment. True if the old one had processes running."""
    if not isinstance(sandbox, BaseSandbox) or (own := await sandbox.list_file_changes()) is None:
        raise GraderError("this sandbox backend cannot put the agent's work back")
    with source.open("rb") as file:
        header = msgspec.json.decode(file.readline(), type=_Header)
        await _run(sandbox, _UNPACK, _pieces(file))
    # The sandbox's own set-up makes files too, which the agent may have removed.
    gone = {*header.changes.removed, *own.added} - {*header.changes.added, *header.changes.modified}
    if gone:
        await _run(sandbox, _REMOVE, [_listed(sorted(gone))])
    sandbox.has_worked = True
    return header.has_lost_processes


async def _run(sandbox: BaseSandbox, script: str, pieces: Iterable[bytes]) -> None:
    process = await _start(sandbox, script)
    _, (status, printed) = await asyncio.gather(_feed(process, pieces), finish(process))
    if status:
        raise GraderError(f"the agent's work could not be put back ({one_line(printed, 200)})")


async def _start(sandbox: BaseSandbox, script: str) -> Process:
    return await sandbox.start_process(["/bin/sh", "-c", script], ROOT, sandbox.tar_variables, "/")


async def _feed(process: Process, pieces: Iterable[bytes]) -> None:
    for piece in pieces:
        await process.write(piece)
    process.close_input()


def _pieces(file: IO[bytes]) -> Iterable[bytes]:
    return iter(lambda: file.read(_PIECE), b"")


def _listed(paths: Iterable[str]) -> bytes:
    return b"".join(f".{path}\0".encode() for path in paths)
