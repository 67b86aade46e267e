"""The room on this machine's disks."""

import asyncio
import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from pathlib import Path

from evalkit.core.errors import UnmetNeed
from evalkit.core.paths import cache_dir
from evalkit.diagnosis.findings import Finding, fault, ok, warning
from evalkit.sandbox.docker.engine import Engine, connect, connect_to_podman
from evalkit.sandbox.docker.survey import Survey
from evalkit.sandbox.settings import SandboxSettings

_ENGINES = {"docker": connect, "podman": connect_to_podman}
_GB = 10**9
_LEAST_GB, _AMPLE_GB = 2, 50
_DISK_FIX = (
    "Free some space or choose another place: -o for runs, EVALKIT_CACHE_DIR for the cache, "
    "`data-root` in daemon.json for Docker, `graphroot` in storage.conf for Podman."
)


async def check_disks_of_runs(settings: SandboxSettings, runs: Path) -> Finding:
    reach = _ENGINES.get(settings.backend_name or "docker")
    images = await asyncio.to_thread(_engines_folder, reach) if reach else {}
    return check_disks({"runs": runs, "the cache": cache_dir()}, images)


def _engines_folder(reach: Callable[[], Engine]) -> dict[str, Path]:
    """Where the engine keeps its images, if that is on this machine."""
    with suppress(UnmetNeed), closing(reach()) as engine:
        Survey(engine)  # It recalls which disk the engine was found to fill.
        if engine.disk_folder:
            return {"Podman" if engine.is_podman else "Docker": engine.disk_folder}
    return {}


def check_disks(own: Mapping[str, Path], others: Mapping[str, Path]) -> Finding:
    """evalkit must be able to write to its `own` folders, which need not exist yet."""
    free = {}
    for use, folder in {**own, **others}.items():
        nearest = next(p for p in (folder, *folder.absolute().parents) if os.access(p, os.F_OK))
        if use in own and not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            return fault(f"{folder}, for {use}, cannot be written to", _DISK_FIX)
        free[use] = shutil.disk_usage(nearest).free / _GB
    amounts = "free: " + ", ".join(f"{gb:,.1f} GB for {use}" for use, gb in free.items())
    if min(free.values()) < _LEAST_GB:
        return fault(amounts, _DISK_FIX)
    if min(free.values()) < _AMPLE_GB:
        return warning(f"{amounts}; a suite's images and data can take more", _DISK_FIX)
    return ok(amounts)
