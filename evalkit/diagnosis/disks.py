"""The room on this machine's disks."""

import asyncio
import os
import shutil
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path

from evalkit.core.errors import UnmetNeed
from evalkit.core.paths import cache_dir
from evalkit.diagnosis.findings import Finding, fault, ok, warning
from evalkit.sandbox.docker.engine import connect
from evalkit.sandbox.settings import SandboxSettings

_GB = 10**9
_LEAST_GB, _AMPLE_GB = 2, 50
_DISK_FIX = (
    "Free some space or choose another place: -o for runs, EVALKIT_CACHE_DIR for the cache, "
    "`data-root` in daemon.json for Docker."
)


async def check_disks_of_runs(settings: SandboxSettings, runs: Path) -> Finding:
    uses_docker = settings.backend_name in (None, "docker")
    images = await asyncio.to_thread(_docker_folder) if uses_docker else {}
    return check_disks({"runs": runs, "the cache": cache_dir()}, images)


def _docker_folder() -> dict[str, Path]:
    """Where the engine keeps its images, if that is on this machine."""
    with suppress(UnmetNeed), closing(connect()) as engine:
        folder = engine.info.get("DockerRootDir")
        if folder and engine.host.startswith("unix:") and os.access(folder, os.F_OK):
            return {"Docker": Path(folder)}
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
