"""The engine's disk: how much of it is free, and who is to blame when it fills."""

import asyncio
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from evalkit.core.errors import SandboxError
from evalkit.core.sandbox import Process
from evalkit.sandbox.docker.engine import Engine

_FULL_BYTES = 16 << 20
_LOOK_EVERY_SEC = 0.1
_CONTAINERD_ROOT = "/var/lib/containerd"
DISK_USAGE = "df -Pk /"
"""In a container, it gives the figures of the disk that the container writes to."""
REPORT_USAGE = ("sh", "-c", f"while {DISK_USAGE}; do sleep 0.5; done")
_FIGURES = re.compile(r" (\d+) +\d+ +(\d+) +\d+% /$", re.M)


class Usage(NamedTuple):
    total: int
    free: int


def read_usage(printed: str) -> Usage | None:
    """In bytes, from the last that `DISK_USAGE` has printed."""
    found = _FIGURES.findall(printed)
    return Usage(*(int(kb) << 10 for kb in found[-1])) if found else None


def likely_folders(engine: Engine, *, with_root: bool = False) -> list[Path]:
    """Those of ours that may be on the engine's disk, the likeliest first.

    Our root is, if evalkit itself runs in one of the engine's containers.
    """
    if not engine.address.may_be_local:
        return []
    uses_containerd = "io.containerd.snapshotter" in str(engine.info.get("DriverStatus"))
    folders = [_CONTAINERD_ROOT] * uses_containerd + [engine.info.get("DockerRootDir") or ""]
    return [Path(it) for it in folders + ["/"] * with_root if os.access(it, os.F_OK)]


def free_bytes(engine: Engine) -> int | None:
    """`None` if it cannot be told."""
    with suppress(OSError):
        if engine.disk_folder:
            return shutil.disk_usage(engine.disk_folder).free
    return engine.reported_free_bytes


async def follow_reports(engine: Engine, reporter: Process, has_reported: asyncio.Event) -> None:
    """Keep up with a process that runs `REPORT_USAGE`, until it ends."""
    try:
        while piece := await reporter.read():
            if usage := read_usage(piece[1].decode(errors="replace")):
                engine.reported_free_bytes = usage.free
                has_reported.set()
    finally:
        engine.reported_free_bytes = None


class DiskWatch:
    """Notices a full disk while a sandbox is open. A look at the end would miss most."""

    def __init__(self, engine: Engine, name: str, storage_mb: int) -> None:
        """`name` is the container's, or the start of the names of a project's."""
        self._engine, self._name = engine, name
        self._allowed = storage_mb << 20 or max((free_bytes(engine) or 0) // 2, _FULL_BYTES)
        self._verdict: asyncio.Task[str | None] | None = None
        self._watching = asyncio.create_task(self._watch())

    async def fault(self) -> str | None:
        """Why the work is void, if the disk filled while the sandbox kept within its share."""
        self._look()
        return await asyncio.shield(self._verdict) if self._verdict else None

    async def until_fault(self) -> str:
        await asyncio.shield(self._watching)
        return await self.fault() or await asyncio.Future[str]()

    def close(self) -> None:
        self._watching.cancel()
        if self._verdict:
            self._verdict.cancel()

    async def _watch(self) -> None:
        while not self._verdict:
            await asyncio.sleep(_LOOK_EVERY_SEC)
            self._look()

    def _look(self) -> None:
        free = free_bytes(self._engine)
        if not self._verdict and free is not None and free < _FULL_BYTES:
            self._verdict = asyncio.create_task(self._judge())

    async def _judge(self) -> str | None:
        api, filters = self._engine.api, {"name": self._name}
        written = 0
        with suppress(SandboxError):
            found = await self._engine.call(api.containers, all=True, size=True, filters=filters)
            written = sum(container.get("SizeRw", 0) for container in found)
        if written > self._allowed:
            return None
        return (
            f"Docker's disk filled when this sandbox had written {written >> 20:,} MB of the "
            f"{self._allowed >> 20:,} that it may. Make room there, or lower `sandbox.concurrency`"
        )
