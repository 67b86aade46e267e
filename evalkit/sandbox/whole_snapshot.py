"""Saves what has changed in a sandbox's files, and makes the same changes in a new one."""

import asyncio
import os
import secrets
import tarfile
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path, PurePosixPath
from typing import IO

import msgspec

from evalkit.core.errors import GraderError
from evalkit.core.sandbox import STDOUT, Process, Sandbox
from evalkit.core.text import one_line
from evalkit.sandbox.base import ROOT, BaseSandbox, Changes, finish

_PIECE = 1 << 20
# What the agent has left running goes on meanwhile, so a long save would give it extra time.
_LIMIT_IF_WORKING = 64 << 20
# GNU tar's status 1 says that a running process has changed a file. BusyBox has fewer options.
_PACK = """\
if tar --version 2>&1 | grep -q GNU; then
  tar -cSf - --xattrs --numeric-owner --ignore-failed-read --no-recursion --null -T -
  [ $? -le 1 ]
else
  xargs -0 -x -n 999999 -s 1000000 tar -cf - --no-recursion
fi 2>/dev/null"""
_UNPACK = """\
set --
if tar --version 2>&1 | grep -q GNU; then set -- --xattrs '--xattrs-include=*'; fi
tar "$@" --numeric-owner -xpf - && cat >/dev/null"""
# tar puts no file or link in the place of a folder that is not empty.
_MAKE_WAY = (
    """xargs -0 sh -c 'for it; do [ ! -d "$it" ] || [ -L "$it" ] || rm -rf "$it"; done' sh"""
)
_REMOVE = "xargs -0 rm -rf --"


class _Header(msgspec.Struct):
    """The first line of a snapshot. A tar archive follows it."""

    changes: Changes
    has_lost_state: bool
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
    is_working = await sandbox.has_background_work()
    limit = min(sandbox.download_limit, _LIMIT_IF_WORKING) if is_working else sandbox.download_limit
    header = _Header(changes, is_working or changes.has_other_state, secrets.token_hex(16))
    with target.open("wb") as file, closing(await _start(sandbox, _PACK)) as tar:
        file.write(msgspec.json.encode(header) + b"\n")
        names = _listed(sorted({*changes.added, *changes.modified}))
        feeding = asyncio.create_task(_feed(tar, [names]))
        try:
            while piece := await tar.read():
                if piece[0] == STDOUT:
                    file.write(piece[1])
                if file.tell() > limit:
                    return False
        finally:
            feeding.cancel()
            await asyncio.gather(feeding, return_exceptions=True)
        return await tar.exit_code() == 0


async def restore(source: Path, sandbox: Sandbox) -> bool:
    """Change a new sandbox of the same environment. True if the old one had more than its files."""
    if not isinstance(sandbox, BaseSandbox) or (own := await sandbox.list_file_changes()) is None:
        raise GraderError("this sandbox backend cannot put the agent's work back")
    with source.open("rb") as file:
        header = msgspec.json.decode(file.readline(), type=_Header)
        leaves = await asyncio.to_thread(_all_but_folders, file)
        await _run(sandbox, _MAKE_WAY, [_listed(leaves)])
        await _run(sandbox, _UNPACK, _pieces(file))
    # The sandbox's own set-up makes files too, which the agent may have removed.
    gone = {*header.changes.removed, *own.added} - {*header.changes.added, *header.changes.modified}
    # What was in a folder that is now a link has gone with it, and the path leads elsewhere.
    gone = {it for it in gone if leaves.isdisjoint(map(str, PurePosixPath(it).parents))}
    if gone:
        await _run(sandbox, _REMOVE, [_listed(sorted(gone))])
    sandbox.has_worked = True
    return header.has_lost_state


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


def _all_but_folders(file: IO[bytes]) -> set[str]:
    """The absolute paths of those members of the archive that comes next in the file."""
    start = file.tell()
    try:
        with tarfile.open(fileobj=file, mode="r:") as archive:
            return {f"/{it.name.removeprefix('./')}" for it in archive if not it.isdir()}
    except tarfile.TarError as error:
        raise GraderError(f"the agent's kept work is damaged ({error})") from None
    finally:
        file.seek(start)


def _pieces(file: IO[bytes]) -> Iterable[bytes]:
    return iter(lambda: file.read(_PIECE), b"")


def _listed(paths: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(f".{path}\0") for path in paths)
