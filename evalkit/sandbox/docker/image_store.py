"""Keeps the images that evalkit brings within their share of the disk.

A note in the cache names each, so that a later run can remove what a killed one has left. No other
image is ever removed.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Collection, Mapping, Set
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from evalkit.core.digest import digest_value
from evalkit.core.errors import SandboxError
from evalkit.core.paths import cache_dir, write_cache_file
from evalkit.sandbox.docker.disk import free_bytes
from evalkit.sandbox.docker.engine import Engine
from evalkit.sandbox.owner import has_died, this_process
from evalkit.sandbox.settings import SandboxSettings

GB = 10**9
_SHARE_OF_DISK = 2 / 3
_UNSEEN_DISK, _FIRST_GUESS = 100 * GB, 10 * GB
# Tasks that are not neighbours may share an image, and a worker cannot see what comes next.
_MOST_SPARE = 8


class _Brought(msgspec.Struct):
    name: str
    id: str
    size: int
    is_pulled: bool
    owner: str = msgspec.field(default_factory=this_process)


class ImageStore:
    def __init__(self, engine: Engine, settings: SandboxSettings) -> None:
        self._engine, self._settings = engine, settings
        self._notes = cache_dir() / "images" / digest_value(engine.identity)
        self._brought = {} if settings.keep_images else self._adopt_leftovers()
        """By name, the one that has been idle longest first."""
        self._largest = max((image.size for image in self._brought.values()), default=0)
        self._wanted: Counter[str] = Counter()
        """By those who hold them, and those who wait to."""
        self._held: Counter[str] = Counter()
        self._coming: set[str] = set()
        """Those that have been given room, and have yet to arrive."""
        self._spare: list[str] = []
        """Pulled ones whose trials are over, oldest first."""
        self._queue, self._changed = asyncio.Lock(), asyncio.Event()

    @asynccontextmanager
    async def hold(self, needed: Set[str], standbys: Set[str]) -> AsyncIterator[None]:
        """Room is given for all at once: two trials that each had half could wait for ever.

        `standbys` get no room of their own, since they are made only in place of others.
        """
        self._wanted.update(names := needed | standbys)
        try:
            await self._reserve(needed)
            self._held.update(names)
            try:
                yield
            finally:
                self._held -= Counter(names)
        finally:
            self._wanted -= Counter(names)
            self._coming.intersection_update(self._wanted)
            self._changed.set()
        # Not after an interruption, when the resumed run will want them.
        await self._retire([name for name in names if name not in self._wanted])

    def arrived(self, name: str, image: Mapping[str, Any], *, is_pulled: bool) -> None:
        """Take note of an image that was absent. With no hold on any, it is the user's to keep."""
        self._coming.discard(name)
        if self._held and not self._settings.keep_images:
            self._brought[name] = _Brought(name, image["Id"], image["Size"], is_pulled)
            self._largest = max(self._largest, image["Size"])
            self._write_note(self._brought[name])
        self._changed.set()

    async def ids_of_others(self) -> set[str]:
        """Of the engine's images that have a name, and that this store did not bring."""
        listed = await self._engine.call(self._engine.api.images, filters={"dangling": False})
        return {it["Id"] for it in listed} - {image.id for image in self._brought.values()}

    def not_coming(self, name: str) -> None:
        self._coming.discard(name)
        self._changed.set()

    def found(self, name: str) -> None:
        """Take note that an image is here. Asked for with no hold, as by `fetch`, it is to stay."""
        if name in self._brought and not self._held:
            self._forget(name)

    async def remove_idle(self) -> bool:
        """Make all the room that can be made, and say whether that is any."""
        return any([await self._remove(name) for name in self._idle()])

    async def close(self) -> None:
        for name in list(self._spare):
            await self._remove(name)

    async def _reserve(self, names: Collection[str]) -> None:
        self._spare = [name for name in self._spare if name not in names]
        if self._settings.keep_images or not await self._missing(names):
            return
        async with self._queue:
            while True:
                self._changed.clear()
                missing = await self._missing(names)
                fits = await self._make_room(len(missing))
                # Images that are too large for the allowance are let in by themselves.
                if fits or not missing or not self._held.keys() & {*self._brought, *self._coming}:
                    self._coming.update(missing)
                    return
                await self._changed.wait()

    async def _missing(self, names: Collection[str]) -> list[str]:
        unknown = [name for name in names if name not in self._coming and name not in self._held]
        return [name for name in unknown if not await self._inspect(name)]

    async def _retire(self, names: Collection[str]) -> None:
        for name in names:
            if image := self._brought.pop(name, None):
                self._brought[name] = image
                self._spare += [name] if image.is_pulled else []
        for name in self._spare[:-_MOST_SPARE]:
            await self._remove(name)
        await self._make_room(0)

    async def _make_room(self, images: int) -> bool:
        """Remove idle images until that many more would fit, and say whether they do."""
        for name in self._idle():
            if self._has_room(images):
                return True
            await self._remove(name)
        return self._has_room(images)

    def _has_room(self, images: int) -> bool:
        """A size is known only after the pull, so each is expected to equal the largest so far."""
        taken = sum(image.size for image in self._brought.values())
        if self._settings.image_disk_gb:
            allowance = self._settings.image_disk_gb * GB
        elif (free := free_bytes(self._engine)) is not None:
            allowance = _SHARE_OF_DISK * (free + taken)
        else:
            allowance = _UNSEEN_DISK
        each = self._largest or min(_FIRST_GUESS, allowance)
        return taken + each * (len(self._coming) + images) <= allowance

    def _idle(self) -> list[str]:
        """Pulled ones first, since a build takes longer to make again."""
        idle = [name for name in self._brought if name not in self._wanted]
        return sorted(idle, key=lambda name: not self._brought[name].is_pulled)

    async def _remove(self, name: str) -> bool:
        """Unless a container uses it, or the name has since been given to another image."""
        found = await self._inspect(name)
        if name in self._wanted or name not in self._brought:
            return False
        try:
            if found and found["Id"] == self._brought[name].id:
                await self._engine.find(self._engine.api.remove_image, name)
        except SandboxError:
            return False
        self._forget(name)
        self._changed.set()
        return True

    def _forget(self, name: str) -> None:
        self._brought.pop(name, None)
        self._spare = [each for each in self._spare if each != name]
        with suppress(OSError):
            self._note(name).unlink()

    async def _inspect(self, name: str) -> Any:
        with suppress(SandboxError):  # The trial that needs it will report the engine's failure.
            return await self._engine.find(self._engine.api.inspect_image, name)

    def _note(self, name: str) -> Path:
        return self._notes / f"{digest_value(name)}.json"

    def _write_note(self, image: _Brought) -> None:
        write_cache_file(self._note(image.name), msgspec.json.encode(image))

    def _adopt_leftovers(self) -> dict[str, _Brought]:
        """The images of earlier runs. Those of a run that is still going remain its own."""
        dated = []
        for note in self._notes.glob("*.json"):
            with suppress(OSError, msgspec.DecodeError):
                image = msgspec.json.decode(note.read_bytes(), type=_Brought)
                if image.owner == this_process() or has_died(image.owner):
                    dated.append((note.stat().st_mtime, image))
        images = [image for _, image in sorted(dated, key=lambda pair: pair[0])]
        for image in images:
            image.owner = this_process()
            self._write_note(image)
        return {image.name: image for image in images}
