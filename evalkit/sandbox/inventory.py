"""Finds a sandbox's changed files by comparing two listings of GNU's `find`.

Docker's own list takes several times as long, and misses a file that keeps its size and time.
"""

import asyncio
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing

from evalkit.core.bulk import in_bulk_thread
from evalkit.core.errors import CannotSave
from evalkit.core.sandbox import STDOUT
from evalkit.sandbox.base import BaseSandbox, Changes
from evalkit.sandbox.mounts import LIST_MOUNT_POINTS, mount_points_in
from evalkit.sandbox.processes import IDLE_TAG, set_tag

_TOUCHED = "+"
# Each record is a mark, a file's size and time, and a path. The engine makes two files anew for
# each container. Status 1 may only say that a file vanished.
_LIST = f"""{set_tag(IDLE_TAG)}; export LC_ALL=C
find / -xdev \\( -newerct "$1" -printf '{_TOUCHED}' -o -printf = \\) \\
  \\( -type d -o -path /.dockerenv -o -path /etc/mtab -o -printf %s,%T@ \\) -printf ' %p\\0'
[ $? -le 1 ] || exit
{LIST_MOUNT_POINTS}"""
_VANISHED = b"No such file or directory"


class FirstListing:
    """The files that sandboxes of one image and set-up begin with. One lists them for all."""

    def __init__(self) -> None:
        self._packed: bytes | None = None
        self._listing = asyncio.Lock()

    async def packed(self, sandbox: BaseSandbox, started: str) -> bytes | None:
        """Compressed, since images are large. Nothing may have worked in the sandbox yet."""
        async with self._listing:
            if not self._packed and (listing := await _list(sandbox, started)):
                self._packed = await in_bulk_thread(zlib.compress, listing, 1)
        return self._packed


class Inventory:
    """A sandbox's files as they were before any work."""

    def __init__(self, sandbox: BaseSandbox, started: str, packed: bytes) -> None:
        self._sandbox, self._started, self._packed = sandbox, started, packed

    @classmethod
    async def take(
        cls, sandbox: BaseSandbox, started: str, first: FirstListing
    ) -> "Inventory | None":
        """`None` without GNU's `find`. What was touched since the time `started` is a change."""
        packed = await first.packed(sandbox, started)
        return cls(sandbox, started, packed) if packed else None

    async def changes(self) -> Changes:
        if (listing := await _list(self._sandbox, self._started)) is None:
            raise CannotSave("its files cannot be listed")
        return await in_bulk_thread(self._compare, listing)

    def _compare(self, listing: bytearray) -> Changes:
        before, old_points = _records(zlib.decompress(self._packed))
        after, points = _records(listing)
        # Only the records that differ are parsed, since an image may have a million files.
        old, new = _paths(before - after) - old_points, _paths(after - before) - points
        gone, added = old - new, new - old
        changed = new | (_paths(it for it in after if it.startswith(_TOUCHED)) - points)
        # Putting a file back changes the time of its folder, so that is saved too.
        changed |= {*_folders_above(changed | gone)} - gone
        return Changes(
            added=sorted(added),
            modified=sorted(changed - added - points),
            removed=sorted(path for path in gone if path.rpartition("/")[0] not in gone),
        )


async def _list(sandbox: BaseSandbox, started: str) -> bytearray | None:
    """`None` unless it is whole, since what it lacked would pass for removed."""
    listing, complaints = bytearray(), bytearray()
    with closing(await sandbox.start_script(_LIST, started)) as process:
        while piece := await process.read():
            (listing if piece[0] == STDOUT else complaints).extend(piece[1])
        if await process.exit_code():
            return None
    has_root = listing[: listing.find(b"\0")].endswith(b" /")
    is_whole = has_root and all(line.endswith(_VANISHED) for line in complaints.splitlines())
    return listing if is_whole else None


def _records(listing: bytes | bytearray) -> tuple[set[str], set[str]]:
    """A listing's records, and its mount points."""
    *records, mounts = listing.decode(errors="surrogateescape").split("\0")
    return set(records), mount_points_in(mounts)


def _paths(records: Iterable[str]) -> set[str]:
    return {record.partition(" ")[2] for record in records}


def _folders_above(paths: Iterable[str]) -> Iterator[str]:
    for path in {it.rpartition("/")[0] for it in paths}:
        while path:
            yield path
            path = path.rpartition("/")[0]
