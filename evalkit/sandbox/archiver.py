"""Stamps, packs, unpacks and removes files in a sandbox, with GNU's tools or BusyBox's.

Paths are absolute, and bytes, since a name need not be text.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, closing

from evalkit.core.concurrency import shielded
from evalkit.core.errors import CannotResume, CannotSave, SandboxError
from evalkit.core.sandbox import STDOUT, Process
from evalkit.core.text import one_line
from evalkit.sandbox import stamps
from evalkit.sandbox.base import SYSTEM_TOOLS_FIRST, BaseSandbox, finish
from evalkit.sandbox.layers import PIECE, in_order
from evalkit.sandbox.processes import IDLE_TAG, set_tag
from evalkit.sandbox.stamps import Stamp

_PREAMBLE = f"{set_tag(IDLE_TAG)}; export LC_ALL=C TZ=UTC0; unset TAR_OPTIONS\n"
_MISSING = "for it in tar stat xargs head date; do command -v $it >/dev/null || echo $it; done"
_IS_GNU = "case $(tar --version 2>&1) in *GNU*) true ;; *) false ;; esac"
_END_OF_STAMPS = b"\0"
# One process does both, as each costs the engine a tenth of a second.
# GNU tar's status 1 says that a running process has changed a file. BusyBox has no such status.
_PACK = f"""\
exec 2>/dev/null
read -r length
date +%s
head -c "$length" | xargs -0 -r stat -c '{stamps.FORMAT}'
printf '\\0'
if {_IS_GNU}; then
  tar -cSf - -b64 --format=posix --xattrs --numeric-owner --ignore-failed-read --hard-dereference \\
    --no-recursion --no-unquote --null -T -
  [ $? -le 1 ]
else
  xargs -0 -r tar -cf - --no-recursion || :
fi"""
_UNPACK = f"""\
if {_IS_GNU}; then set -- -P --xattrs '--xattrs-include=*' --delay-directory-restore; fi
tar "$@" --numeric-owner -xpf - && cat >/dev/null"""
# tar puts nothing in the place of a folder that is not empty, and may write through a link.
_MAKE_WAY = """\
xargs -0 -r sh -c 'for it; do
  path=${it#?}
  if [ -d "$path" ] && [ ! -L "$path" ]; then kind=d; else kind=f; fi
  if [ "$it" != "$kind$path" ] && { [ -e "$path" ] || [ -L "$path" ]; }; then rm -rf "$path"; fi
done' sh"""
_REMOVE = "xargs -0 -r rm -rf --"


async def missing_programs(sandbox: BaseSandbox) -> list[str]:
    return (await sandbox.administer(_MISSING)).output.split()


async def has_gnu_tar(sandbox: BaseSandbox) -> bool:
    return (await sandbox.administer(f"({SYSTEM_TOOLS_FIRST}; {_IS_GNU})")).ok


class Packer:
    """A process that stamps some paths, and then packs those that it is asked for."""

    def __init__(self, process: Process) -> None:
        self._process = process

    async def stamp(self, paths: Collection[bytes]) -> tuple[int, dict[bytes, Stamp]]:
        """The sandbox's time just before, and the stamps of those paths that exist."""
        names = await asyncio.to_thread(_listed, paths)
        await self._process.write(b"%d\n" % len(names))
        printed, longest = bytearray(), len(names) + (len(paths) + 1) * stamps.LONGEST
        async with self._feeding(names, then_close=False):
            while not printed.endswith(_END_OF_STAMPS):
                piece = await self._process.read()
                if not piece or len(printed) > longest:
                    raise CannotSave("its files cannot be listed")
                printed += piece[1] if piece[0] == STDOUT else b""
        now, _, lines = bytes(printed).partition(b"\n")
        found = await asyncio.to_thread(stamps.parse, lines, paths)
        if not now.isdigit() or (paths and not found):
            raise CannotSave("its `stat` does not work")
        return int(now), found

    async def pack(self, paths: Iterable[bytes]) -> AsyncGenerator[bytearray, None]:
        """One tar archive or several, in large pieces."""
        pending = bytearray()
        async with self._feeding(await asyncio.to_thread(_listed, paths), then_close=True):
            while piece := await self._process.read():
                pending += piece[1] if piece[0] == STDOUT else b""
                if len(pending) >= PIECE:
                    yield pending
                    pending = bytearray()
        if await self._process.exit_code():
            raise CannotSave("its `tar` does not work")
        yield pending

    @asynccontextmanager
    async def _feeding(self, names: bytes, *, then_close: bool) -> AsyncIterator[None]:
        async def feed() -> None:
            await self._process.write(names)
            if then_close:
                self._process.close_input()

        feeding = asyncio.create_task(feed())
        try:
            yield
        finally:
            feeding.cancel()
            await asyncio.gather(feeding, return_exceptions=True)


@asynccontextmanager
async def packer(sandbox: BaseSandbox) -> AsyncIterator[Packer]:
    with closing(await sandbox.start_script(_PREAMBLE + _PACK)) as process:
        yield Packer(process)


async def make_way(sandbox: BaseSandbox, files: Mapping[bytes, Stamp]) -> None:
    """Remove folders that are in the place of those files, and files in the place of folders."""

    def listed() -> Iterator[bytes]:
        kinds = {path: b"d" if stamp.is_folder else b"f" for path, stamp in files.items()}
        yield b"".join(b"%s.%s\0" % (kinds[path], path) for path in in_order(files))

    await _run(sandbox, _MAKE_WAY, listed())


async def unpack(sandbox: BaseSandbox, pieces: Iterator[bytes]) -> None:
    await _run(sandbox, _UNPACK, pieces)


async def remove(sandbox: BaseSandbox, paths: Iterable[bytes]) -> None:
    await _run(sandbox, _REMOVE, map(_listed, [paths]))


async def _run(sandbox: BaseSandbox, script: str, pieces: Iterator[bytes]) -> None:
    """The pieces of its input are made in a thread."""
    with closing(await sandbox.start_script(_PREAMBLE + script)) as process:
        ending = asyncio.create_task(finish(process))
        try:
            while not ending.done():
                piece = await shielded(asyncio.to_thread(next, pieces, None))
                if piece is None:
                    break
                await process.write(piece)
            process.close_input()
            status, printed = await ending
        finally:
            ending.cancel()
            await asyncio.gather(ending, return_exceptions=True)
    if status:
        said = one_line(printed, 200)
        if cause := await sandbox.outside_cause(said.lower()):  # The snapshot may yet be of use.
            raise SandboxError("the saved files could not be put back", confidential=f": {cause}")
        raise CannotResume("the saved files could not be put back", confidential=f" ({said})")


def _listed(paths: Iterable[bytes]) -> bytes:
    return b"".join(b".%s\0" % path for path in in_order(paths))
