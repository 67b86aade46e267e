"""The files of snapshots on the host. All here blocks, and is meant for a thread.

A layer is a tar archive of what was new at one time. An index says where in the layers each of a
sandbox's changed paths is.
"""

import os
import secrets
import zlib
from collections import Counter
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import groupby
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from evalkit.sandbox.stamps import Stamp
from evalkit.sandbox.tar_members import END, read_member

PIECE = 1 << 20
_MOST_LAYERS = 16
_NEGLIGIBLE = 1 << 16


class Place(NamedTuple):
    """Where one member is, with its headers. Hard links share one."""

    layer: str
    offset: int
    length: int
    checksum: int


class Entry(NamedTuple):
    stamp: Stamp
    place: Place


class Index(msgspec.Struct, frozen=True):
    entries: dict[bytes, Entry] = {}
    removed: list[bytes] = []
    hosts: list[str] = []
    shells: list[bytes] = []

    def places(self) -> set[Place]:
        return {entry.place for entry in self.entries.values()}

    def layers(self) -> list[str]:
        return sorted({entry.place.layer for entry in self.entries.values()})


class Draft:
    """The new files of one snapshot, which can all be taken back."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[str, IO[bytes]] = {}
        self._arrivals = _new_name(".tar")

    def append(self, data: bytes | bytearray) -> None:
        """Add to the archive that is arriving from the sandbox."""
        self._file(self._arrivals).write(data)

    def members(self) -> dict[bytes, Place]:
        """Those that have arrived, in one archive or several. Raises `ValueError`."""
        file = self._file(self._arrivals)
        size, start, places, is_ended = file.tell(), 0, {}, False
        while start < size:
            file.seek(start)
            member = read_member(file)
            is_ended = member is None
            length = file.tell() - start + (member.content_length if member else 0)
            if member and not member.is_hard_link:
                checksum = _checksum(_read(file, start, length))
                places[member.path] = Place(self._arrivals, start, length, checksum)
            start += length
        if not is_ended:
            raise ValueError("it broke off")
        return places

    def compact(self, entries: Mapping[bytes, Entry]) -> dict[bytes, Entry]:
        """Move what is left in layers that are mostly dead, or small and many, to a new one.

        So the layers hold at most twice what is live, and a large one that is live is left alone.
        """
        places = {it.place for it in entries.values() if it.place.layer != self._arrivals}
        live = Counter[str]()
        for place in places:
            live[place.layer] += place.length
        retired = {
            layer
            for layer, length in live.items()
            if (self._folder / layer).stat().st_size > 2 * length + _NEGLIGIBLE
        }
        if len(live) > _MOST_LAYERS:
            retired.update(layer for layer, _ in live.most_common()[_MOST_LAYERS // 2 :])
        name, moved = _new_name(".tar"), {}
        for file, place in _opened(self._folder, (it for it in places if it.layer in retired)):
            target = self._file(name)
            moved[place] = place._replace(layer=name, offset=target.tell())
            target.writelines(_read(file, place.offset, place.length))
        return {path: Entry(stamp, moved.get(it, it)) for path, (stamp, it) in entries.items()}

    def finish(self, index: Index) -> tuple[str, ...]:
        """Write the index and bring all to the disk. The snapshot's files, the index first."""
        name = _new_name(".index")
        self._file(name).write(zlib.compress(msgspec.msgpack.encode(index), 1))
        names = (name, *index.layers())
        for it, file in self._files.items():
            file.flush()
            os.fsync(file.fileno())
            file.close()
            if it not in names:
                (self._folder / it).unlink()
        descriptor = os.open(self._folder, os.O_RDONLY)
        try:
            with suppress(OSError):  # Not every file system can.
                os.fsync(descriptor)
        finally:
            os.close(descriptor)
        return names

    def discard(self) -> None:
        for name, file in self._files.items():
            with suppress(OSError):  # A full disk fails the last write again.
                file.close()
            (self._folder / name).unlink(missing_ok=True)

    def _file(self, name: str) -> IO[bytes]:
        if name not in self._files:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._files[name] = (self._folder / name).open("x+b")
        return self._files[name]


def known_places(folder: Path, index: Index) -> dict[Stamp, Place]:
    """What need not be stored again, as its layer is still there."""
    layers = {layer for layer in index.layers() if (folder / layer).exists()}
    return {stamp: place for stamp, place in index.entries.values() if place.layer in layers}


def load(folder: Path, names: Sequence[str]) -> Index:
    """Read a snapshot's index, and check all that it names. Raises `ValueError` or `OSError`."""
    if not names or any(Path(name).name != name for name in names):
        raise ValueError("its list of files is wrong")
    try:
        packed = zlib.decompress((folder / names[0]).read_bytes())
        index = msgspec.msgpack.decode(packed, type=Index)
    except (zlib.error, msgspec.DecodeError):
        raise ValueError(f"{names[0]} is damaged") from None
    if not set(index.layers()) <= set(names):
        raise ValueError("its list of files is incomplete")
    for file, place in _opened(folder, index.places()):
        if _checksum(_read(file, place.offset, place.length)) != place.checksum:
            raise ValueError(f"{place.layer} is damaged")
    return index


def archive(folder: Path, index: Index, paths: Collection[bytes]) -> Generator[bytes, None, None]:
    """One tar archive of those paths, in large pieces."""
    pending = bytearray()
    first_names: dict[Place, bytes] = {}
    with ExitStack() as stack:
        files = {it: stack.enter_context((folder / it).open("rb")) for it in index.layers()}
        for path in in_order(paths):
            stamp, place = index.entries[path]
            file = files[place.layer]
            file.seek(place.offset)
            member = read_member(file)
            assert member
            link_to = None if stamp.is_folder else first_names.get(place)
            first_names.setdefault(place, path)
            pending += member.headers(path, stamp.mtime, link_to)
            for piece in _read(file, file.tell(), 0 if link_to else member.content_length):
                pending += piece
                if len(pending) >= PIECE:
                    yield bytes(pending)
                    pending.clear()
    yield bytes(pending + END)


def in_order(paths: Iterable[bytes]) -> list[bytes]:
    """Each folder, and straight after it all that it holds."""
    return sorted(paths, key=lambda path: path.replace(b"/", b"\0"))


def _opened(folder: Path, places: Iterable[Place]) -> Iterator[tuple[IO[bytes], Place]]:
    for layer, its_places in groupby(sorted(places), lambda place: place.layer):
        with (folder / layer).open("rb") as file:
            for place in its_places:
                yield file, place


def _read(file: IO[bytes], offset: int, length: int) -> Iterator[bytes]:
    file.seek(offset)
    while length > 0 and (piece := file.read(min(length, PIECE))):
        length -= len(piece)
        yield piece


def _checksum(pieces: Iterable[bytes]) -> int:
    checksum = 0
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return checksum


def _new_name(suffix: str) -> str:
    return secrets.token_hex(12) + suffix
