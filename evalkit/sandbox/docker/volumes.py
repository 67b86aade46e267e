"""Gives containers this machine's files: as they are if the engine sees them, and else as copies.

A copy is a volume, with a container that never runs. That holder keeps the engine from pruning the
volume, and its name says what labels cannot, since they never change: that the copy is whole, and
on which day it was last used. Renaming is atomic, so no run ever meets half a copy.
"""

import asyncio
import logging
import secrets
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from docker import APIClient

from evalkit.core.concurrency import shielded
from evalkit.core.errors import SandboxError, SetupError
from evalkit.sandbox import helper
from evalkit.sandbox.docker.engine import Engine, EngineRefusal
from evalkit.sandbox.docker.helper_containers import Helpers, empty_image
from evalkit.sandbox.docker.specification import Origin
from evalkit.sandbox.mounts import mount_points_in
from evalkit.sandbox.owner import this_process
from evalkit.sandbox.shipping import folder_archive, folder_key

_log = logging.getLogger("evalkit")
KEPT_DAYS = 7
_KEY_LABEL, _VOLUME_LABEL, _SENDER_LABEL = "evalkit.files", "evalkit.volume", "evalkit.sender"
_WHOLE, _FILLING = "evalkit.files-", "evalkit.filling-"  # No task's names have a dot.
_INSIDE = "/files"


@dataclass(frozen=True)
class _Holder:
    id: str
    name: str
    labels: Mapping[str, str]

    @property
    def volume(self) -> str:
        return self.labels[_VOLUME_LABEL]

    @property
    def is_whole(self) -> bool:
        return self.name.startswith(_WHOLE)

    @property
    def idle_days(self) -> int:
        day = self.name.rpartition("-")[2]
        return _today() - int(day) if day.isdecimal() else 0


class Volumes:
    def __init__(self, engine: Engine, helpers: Helpers) -> None:
        self._engine, self._helpers = engine, helpers
        self._is_shared: dict[Path, bool] = {}
        self._turns: defaultdict[object, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.sending: set[Path] = set()

    async def origins(self, paths: Iterable[Path]) -> dict[Path, Origin]:
        """Where the engine finds each of these files and folders. Raises `SandboxError`."""
        return {path: await self._origin(path.resolve()) for path in dict.fromkeys(paths)}

    async def confirm(self, origins: Mapping[Path, Origin]) -> None:
        """Call it once containers hold the copies. For one that has gone, they got an empty one."""
        for path, origin in origins.items():
            inspect = self._engine.api.inspect_container
            if origin.holder and not await self._engine.find(inspect, origin.holder):
                raise SandboxError(f"the engine's copy of {path} was removed from outside")

    async def _origin(self, path: Path) -> Origin:
        async with self._turns[path]:
            if path not in self._is_shared:
                self._is_shared[path] = await self._engine_sees(path)
        if self._is_shared[path]:
            return Origin(path=path)
        async with self._turns[key := await folder_key(path)]:
            holder = await self._engine.call(_find, self._engine.api, key)
            holder = holder or await self._send(path, key)
        if path.is_dir():
            return Origin(volume=holder.volume, holder=holder.id)
        # A volume cannot be mounted as a file.
        volume = await self._engine.call(self._engine.api.inspect_volume, holder.volume)
        return Origin(path=Path(volume["Mountpoint"], path.name), holder=holder.id)

    async def _engine_sees(self, path: Path) -> bool:
        """That very file or folder, and not another at the same path."""
        if sys.platform != "linux" or self._helpers.passes_sockets is False:
            return False
        try:
            inner = _mount_points_in(path)
            ours = helper.identify(str(path), *inner)
            theirs = await self._helpers.run_script(["identify", _INSIDE, *inner], {_INSIDE: path})
        except (EngineRefusal, OSError):
            return False
        return ours in theirs.splitlines()

    async def _send(self, path: Path, key: str) -> _Holder:
        _log.info("Sending %s to the engine, which does not see this machine's files.", path)
        is_given_up = threading.Event()
        pieces = takewhile(lambda _: not is_given_up.is_set(), folder_archive(path))
        sending = asyncio.ensure_future(
            self._engine.call(_fill, self._engine.api, key, pieces, is_given_up)
        )
        self.sending.add(path)
        try:
            filled = await asyncio.shield(sending)
            try:
                if await folder_key(path) != key:
                    raise SetupError(f"{path} changed while it was being sent")
            except BaseException:
                await shielded(self._engine.call(_remove, self._engine.api, filled))
                raise
            return await shielded(self._engine.call(_publish, self._engine.api, key, filled))
        except EngineRefusal as refusal:
            raise SetupError(f"cannot send {path} to the engine. {refusal}") from refusal
        finally:
            self.sending.discard(path)
            is_given_up.set()
            with suppress(SandboxError):
                await shielded(sending)


def is_copy(volume: str) -> bool:
    return volume.startswith(_WHOLE)


def remove_copies(engine: Engine, idle_days: int) -> list[str]:
    """Remove what was cut off, and copies that no container has used for that many days."""
    api, removed = engine.api, []
    for holder in _holders(api, _KEY_LABEL):
        if holder.is_whole:
            is_doomed = holder.idle_days >= idle_days and not _is_in_use(api, holder)
        else:
            is_doomed = holder.idle_days > 1 or engine.has_outlived(holder.labels[_SENDER_LABEL])
        if is_doomed:
            _remove(api, holder)
            removed.append(holder.volume)
    # Those whose holders have been pruned. The engine refuses while any container has one.
    for volume in api.volumes(filters={"name": _WHOLE, "dangling": True})["Volumes"] or ():
        with suppress(OSError):
            if is_copy(volume["Name"]):
                api.remove_volume(volume["Name"])
                removed.append(volume["Name"])
    return removed


def _find(api: APIClient, key: str) -> _Holder | None:
    """A whole copy, which is marked as used today."""
    whole = [it for it in _holders(api, f"{_KEY_LABEL}={key}") if it.is_whole]
    holder = min(whole, key=lambda it: it.idle_days, default=None)
    if holder and holder.idle_days > 0:
        with suppress(OSError):  # Another run has just done so.
            api.rename(holder.id, f"{_WHOLE}{key}-{_today()}")
    return holder


def _fill(
    api: APIClient, key: str, pieces: Iterator[bytes], is_given_up: threading.Event
) -> _Holder:
    unique = f"{key}-{secrets.token_hex(4)}"
    name = f"{_FILLING}{unique}-{_today()}"
    labels = {_KEY_LABEL: key, _VOLUME_LABEL: _WHOLE + unique, _SENDER_LABEL: this_process()}
    mount = {"Type": "volume", "Source": _WHOLE + unique, "Target": _INSIDE}
    config = {
        "Image": empty_image(api),
        "Cmd": ["never-run"],
        "Labels": labels,
        "HostConfig": {"NetworkMode": "none", "Mounts": [mount]},
    }
    created = api.create_container_from_config(config, name)  # type: ignore[no-untyped-call]
    holder = _Holder(created["Id"], name, labels)
    try:
        api.put_archive(holder.id, _INSIDE, pieces)
        if is_given_up.is_set():  # An archive that ends between two files passes for whole.
            raise SandboxError("the copy was given up")
    except BaseException:
        _remove(api, holder)
        raise
    return holder


def _publish(api: APIClient, key: str, filled: _Holder) -> _Holder:
    """Of two runs that sent the same files, the engine lets only one have the name."""
    try:
        api.rename(filled.id, f"{_WHOLE}{key}-{_today()}")
    except OSError:
        _remove(api, filled)
        if other := _find(api, key):
            return other
        raise
    return filled


def _remove(api: APIClient, holder: _Holder) -> None:
    with suppress(OSError):
        api.remove_container(holder.id, force=True)
        api.remove_volume(holder.volume)


def _holders(api: APIClient, label: str) -> list[_Holder]:
    found: list[dict[str, Any]] = api.containers(all=True, filters={"label": label})
    return [
        _Holder(it["Id"], it["Names"][0].lstrip("/"), it["Labels"]) for it in found if it["Names"]
    ]


def _is_in_use(api: APIClient, holder: _Holder) -> bool:
    """A lone file is mounted by its path in the volume, which the engine takes for no use."""
    others = (it for it in api.containers(all=True) if it["Id"] != holder.id)
    return any(holder.volume in str(it["Mounts"]) for it in others)


def _mount_points_in(folder: Path) -> list[str]:
    lines = Path("/proc/self/mountinfo").read_text(errors="surrogateescape").splitlines()
    points = map(Path, mount_points_in(" ".join(line.split(" ")[4] for line in lines)))
    return sorted(str(it.relative_to(folder)) for it in points if folder in it.parents)


def _today() -> int:
    return int(time.time() // 86_400)
