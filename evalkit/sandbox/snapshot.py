"""Saves what has changed in a sandbox, bit by bit, and makes the same changes in another."""

import asyncio
import re
import shlex
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import aclosing, closing
from pathlib import Path
from types import SimpleNamespace
from typing import IO, TypeVar, TypeVarTuple, cast

import msgspec

from evalkit.core.bulk import in_bulk_thread
from evalkit.core.concurrency import shielded
from evalkit.core.errors import CannotResume, CannotSave, SandboxError, SandboxWrecked
from evalkit.core.sandbox import Sandbox
from evalkit.sandbox import archiver, layers
from evalkit.sandbox.archiver import Packer
from evalkit.sandbox.base import BaseSandbox, Changes
from evalkit.sandbox.layers import Draft, Entry, Index, Place
from evalkit.sandbox.outbound import BUNDLE_PATH
from evalkit.sandbox.processes import find_busy_command
from evalkit.sandbox.stamps import Stamp

__all__ = ["CannotSave", "Snapshot", "Snapshots"]

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")

# What the agent has left running goes on meanwhile, so a long save would give it extra time.
_LIMIT_IF_WORKING = 64 << 20
_WORTH_A_SECOND = 1 << 20
_CLOCK_TICK_SEC = 0.02
_QUIET_LOOKS = 2  # One look may fall between two writes.
_NO_LISTING = "the sandbox backend cannot list changed files"
_SHARED_MEMORY = b"/dev/shm/"
# Each machine brings its own certificates.
_OF_THE_HOST = {bytes(BUNDLE_PATH), bytes(BUNDLE_PATH.parent)}
_UNREADABLE = "\ufffd"


class Snapshot(msgspec.Struct, frozen=True):
    """A sandbox as it was at one time."""

    files: tuple[str, ...]
    """The names of all the files in the folder that a restore needs. None ever changes."""
    has_lost_state: bool
    """Whether it had running processes, or other state that a restore cannot bring back."""


class Snapshots:
    """The snapshots of one sandbox. Each stores only the files that the last one lacks."""

    def __init__(self, sandbox: Sandbox, folder: Path) -> None:
        self._sandbox = sandbox if isinstance(sandbox, BaseSandbox) else None
        self._folder = folder
        self._index = Index()
        self._own_processes: set[str] = set()
        self._agents_processes: set[str] = set()
        """As of the last save, so that no later step's program takes them for its own."""
        self._turn = asyncio.Lock()

    @classmethod
    async def begin(cls, sandbox: Sandbox, folder: Path) -> "Snapshots":
        """For a sandbox in which nothing has worked yet."""
        if isinstance(sandbox, BaseSandbox):
            await sandbox.note_files()
        return cls(sandbox, folder)

    async def obstacle(self) -> str:
        """Why an agent could not go on from a snapshot, or blank. Ask before it works."""
        sandbox = self._sandbox
        if not sandbox or type(sandbox).list_file_changes is BaseSandbox.list_file_changes:
            return _NO_LISTING
        return await _lack_of_programs(sandbox) or await sandbox.describe_services()

    async def note_own_processes(self) -> None:
        """Take those that run now for the agent program's own, which it will start again."""
        if self._sandbox:
            self._own_processes |= await self._sandbox.list_work() - self._agents_processes

    async def let_own_processes_rest(self, patience_sec: float) -> None:
        """Wait until the agent program has stopped working, and so has written its session.

        On a busy disk that takes seconds, since programs wait for each write to be flushed.
        """
        if not (self._sandbox and self._own_processes):
            return
        script, quiet_looks = find_busy_command(self._own_processes), 0
        given_up = time.monotonic() + patience_sec
        while quiet_looks < _QUIET_LOOKS and time.monotonic() < given_up:
            await asyncio.sleep(_CLOCK_TICK_SEC)
            is_busy = (await self._sandbox.administer(script)).output.strip()
            quiet_looks = 0 if is_busy else quiet_looks + 1

    async def freeze(self) -> None:
        """Stop the agent's processes for good, so that a last snapshot is of one moment."""
        if self._sandbox:
            await self._sandbox.freeze()

    async def save(self, *, is_brief: bool = False) -> Snapshot:
        """Store what is new. If that fails or is cancelled, the folder stays as it was.

        Raises `CannotSave`, or `OSError` for the host's disk. `is_brief` refuses to store much
        while processes run. The caller removes the files that its latest snapshot does not name.
        """
        if not self._sandbox:
            raise CannotSave(_NO_LISTING)
        async with self._turn:
            draft = Draft(self._folder)
            try:
                index, has_lost_state = await self._capture(self._sandbox, draft, is_brief)
                await self._sandbox.check_host()  # No later try may go on from void work.
                files = await _in_thread(draft.finish, index)
            except BaseException:
                await _in_thread(draft.discard)
                raise
            self._index = index
            return Snapshot(files, has_lost_state)

    async def restore(self, snapshot: Snapshot) -> None:
        """Change a new sandbox of the same environment, and go on from that snapshot.

        Raises `CannotResume` if the snapshot is of no use, which has it thrown away, and
        `SandboxError` if the engine or the host fails.
        """
        try:
            index = await in_bulk_thread(layers.load, self._folder, snapshot.files)
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError, ValueError) as error:
            raise CannotResume(f"the saved files cannot be read: {error}") from error
        except OSError as error:  # Such as another user's folder, or too many open files.
            raise SandboxError(f"the saved files cannot be read: {error}") from error
        sandbox = self._sandbox
        if not sandbox or (own := await sandbox.list_file_changes()) is None:
            raise CannotResume(_NO_LISTING)
        await sandbox.describe_services()  # While they can still be told from the agent's work.
        sandbox.has_worked = True
        try:
            await self._put_back(sandbox, index, own)
            async with archiver.packer(sandbox) as packer:
                _, stamps = await packer.stamp(index.entries)
        except (CannotSave, SandboxWrecked, OSError) as error:
            problem = f"the saved files could not be put back: {error}"
            is_of_host = isinstance(error, OSError) or await sandbox.outside_cause("")
            raise (SandboxError if is_of_host else CannotResume)(problem) from error
        sandbox.inherit_shells(index.shells)
        self._index = await asyncio.to_thread(_restamped, index, stamps)

    async def _capture(
        self, sandbox: BaseSandbox, draft: Draft, is_brief: bool
    ) -> tuple[Index, bool]:
        """Write the draft's layers. Its index, and whether state is lost."""
        services = await sandbox.describe_services()
        running = await sandbox.list_work()
        self._agents_processes = running - self._own_processes
        limit = sandbox.download_limit
        if is_brief and running:
            limit = min(limit, _LIMIT_IF_WORKING)
        listing = asyncio.create_task(sandbox.list_file_changes())  # While the packer starts.
        try:
            async with archiver.packer(sandbox) as packer:
                if (changes := await listing) is None:
                    raise CannotSave(_NO_LISTING)
                paths = await _spelled(sandbox, [*changes.added, *changes.modified])
                entries, is_whole = await self._store(packer, draft, paths, limit, bool(running))
        except CannotSave:
            if lack := await _lack_of_programs(sandbox):
                raise CannotSave(lack) from None
            raise
        finally:
            listing.cancel()
            await asyncio.gather(listing, return_exceptions=True)
        if not (is_brief and running):
            entries = await _in_thread(draft.compact, entries)
        removed = list(map(_encoded, changes.removed))
        index = Index(entries, removed, changes.hosts, sandbox.describe_shells())
        has_lost_processes = bool(services or self._agents_processes)
        return index, has_lost_processes or changes.has_other_state or not is_whole

    async def _store(
        self, packer: Packer, draft: Draft, paths: set[bytes], limit: int, is_working: bool
    ) -> tuple[dict[bytes, Entry], bool]:
        """Store the paths with new stamps. The entries of all, and whether all could be read."""
        assert self._sandbox
        most = self._sandbox.download_limit
        now_sec, stamps = await packer.stamp(paths)
        known = await asyncio.to_thread(layers.known_places, self._folder, self._index)
        new, kept_bytes, doubtful = await asyncio.to_thread(_sort_out, stamps, known, now_sec)
        # A write in the same tick of the clock as the last one leaves the stamp as it is.
        if sum(stamp.size for stamp in doubtful) > _WORTH_A_SECOND:
            await asyncio.sleep(1 + _CLOCK_TICK_SEC)
            doubtful.clear()
        elif is_working:
            await asyncio.sleep(_CLOCK_TICK_SEC)
        size = 0
        async with aclosing(packer.pack(new.values())) as pieces:
            async for piece in pieces:
                size += len(piece)
                if size > limit or kept_bytes + size > most:
                    passed = limit if size > limit else most
                    raise CannotSave(f"its changes are over the limit of {passed >> 20:,} MB")
                await _in_thread(draft.append, piece)

        def collect() -> tuple[dict[bytes, Entry], bool]:
            members = draft.members() if new else {}
            known.update({stamp: members[path] for stamp, path in new.items() if path in members})
            entries = {
                path: Entry(stamp._replace(identity=b"") if stamp in doubtful else stamp, place)
                for path, stamp in stamps.items()
                if (place := known.get(stamp))
            }
            all_are_stamped = is_working or len(stamps) == len(paths)  # Work makes files vanish.
            return entries, all_are_stamped and all(stamp in known for stamp in new)

        try:
            return await _in_thread(collect)
        except ValueError as error:
            raise CannotSave(f"the archive of its files is of no use: {error}") from None

    async def _put_back(self, sandbox: BaseSandbox, index: Index, own: Changes) -> None:
        # The sandbox's own set-up makes files too, which the agent may have removed.
        unwanted = await _spelled(sandbox, [*own.added, *map(_decoded, index.removed)])
        stamps, gone, parents = await asyncio.to_thread(_plan_restore, index, unwanted)
        await archiver.make_way(sandbox, stamps)
        await self._unpack(sandbox, index, stamps)
        # Only now, as tar may need an old library for as long as the new one is not there.
        if gone:
            await archiver.remove(sandbox, gone)
            await self._unpack(sandbox, index, parents)  # For their times.
        await _add_hosts(sandbox, index.hosts)

    async def _unpack(self, sandbox: BaseSandbox, index: Index, paths: Collection[bytes]) -> None:
        # BusyBox's tar drops the fractions of times, and the times of folders and links.
        if paths and sandbox.unpacks_exactly and not await archiver.has_gnu_tar(sandbox):
            on_disk = [path for path in paths if not path.startswith(_SHARED_MEMORY)]
            paths = [path for path in paths if path.startswith(_SHARED_MEMORY)]
            pieces = layers.archive(self._folder, index, on_disk)
            source = SimpleNamespace(read=lambda _size: next(pieces, b""))
            await sandbox.unpack(cast(IO[bytes], source), "/")
        if paths:
            with closing(layers.archive(self._folder, index, paths)) as pieces:
                await archiver.unpack(sandbox, pieces)


def _sort_out(
    stamps: Mapping[bytes, Stamp], known: Mapping[Stamp, Place], now_sec: int
) -> tuple[dict[Stamp, bytes], int, set[Stamp]]:
    """A path for each new stamp, the bytes of the others, and the new ones that are too coarse."""
    new = {it: path for path, it in stamps.items() if it not in known and not it.is_socket}
    kept_bytes = sum(known[stamp].length for stamp in known.keys() & stamps.values())
    return new, kept_bytes, {stamp for stamp in new if stamp.could_miss_a_write(now_sec)}


def _plan_restore(
    index: Index, unwanted: set[bytes]
) -> tuple[dict[bytes, Stamp], set[bytes], set[bytes]]:
    """What to unpack, what to remove, and the saved folders that it is removed from."""
    stamps = {path: entry.stamp for path, entry in index.entries.items()}

    def is_in_a_folder(path: bytes) -> bool:
        """What was in a folder that is now a link has gone, and its path leads elsewhere."""
        while path := _parent(path):
            if path in stamps and not stamps[path].is_folder:
                return False
        return True

    gone = set(filter(is_in_a_folder, unwanted - stamps.keys()))
    return stamps, gone, set(map(_parent, gone)) & stamps.keys()


def _restamped(index: Index, stamps: Mapping[bytes, Stamp]) -> Index:
    entries = index.entries.items()
    return Index({path: Entry(stamps[path], it.place) for path, it in entries if path in stamps})


async def _spelled(sandbox: BaseSandbox, paths: Iterable[str]) -> set[bytes]:
    """The paths as the sandbox has them. An engine's list has a mark for each byte beyond UTF-8."""

    def divide() -> tuple[set[bytes], set[str]]:
        garbled = {path for path in paths if _UNREADABLE in path}
        return {_encoded(path) for path in paths if path not in garbled} - _OF_THE_HOST, garbled

    def matching(found: Iterable[str]) -> set[bytes]:
        return {
            _encoded(it) for it in found if re.sub("[\udc80-\udcff]", _UNREADABLE, it) in garbled
        }

    spelled, garbled = await asyncio.to_thread(divide)
    for folder in {path.partition(_UNREADABLE)[0].rpartition("/")[0] for path in garbled}:
        spelled |= await asyncio.to_thread(matching, await sandbox.paths_under(folder or "/"))
    return spelled


async def _add_hosts(sandbox: BaseSandbox, lines: Collection[str]) -> None:
    """Add the lines that have a new name. Addresses that the engine gives out change."""
    if lines:
        present = set((await sandbox.administer("cat /etc/hosts")).output.split())
        if new := [line for line in lines if not present.issuperset(line.split()[1:])]:
            await sandbox.administer(f"printf '%s\\n' {shlex.join(new)} >> /etc/hosts")


async def _lack_of_programs(sandbox: BaseSandbox) -> str:
    missing = await archiver.missing_programs(sandbox)
    return f"the image has no {' or '.join(missing)}" if missing else ""


async def _in_thread(work: Callable[[*_Arguments], _Result], *args: *_Arguments) -> _Result:
    """A cancelled caller waits, so that no thread writes to a draft that is being discarded."""
    return await shielded(in_bulk_thread(work, *args))


def _encoded(path: str) -> bytes:
    return path.encode(errors="surrogateescape")


def _decoded(path: bytes) -> str:
    return path.decode(errors="surrogateescape")


def _parent(path: bytes) -> bytes:
    return path.rpartition(b"/")[0]
