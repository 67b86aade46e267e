"""What an engine is found to do when it is tried: which limits it keeps, and which disk it fills.

That takes a few containers, so the findings are kept for a day, or until this machine restarts.
"""

import asyncio
import os
import re
import shutil
import stat
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from evalkit.core.concurrency import all_of
from evalkit.core.digest import digest_value
from evalkit.core.environment import Resources
from evalkit.core.errors import SandboxError, SandboxWrecked, SetupError
from evalkit.core.paths import write_cache_file
from evalkit.core.results import Deviation
from evalkit.core.sandbox import Sandbox
from evalkit.sandbox import enforcement
from evalkit.sandbox.docker.disk import DISK_USAGE, likely_folders, read_usage
from evalkit.sandbox.docker.engine import Engine, EngineRefusal
from evalkit.sandbox.enforcement import TRIED_WITH, UNENFORCED
from evalkit.sandbox.limits import Limit

# Not the cache, which other machines may share and which outlasts a change of the engine's flags.
NOTES = Path("/tmp")
_VALID_SEC, _PRIVATE = 86_400, 0o600
_BOOT = Path("/proc/sys/kernel/random/boot_id")
_TRAITS = (
    *("Name", "ServerVersion", "KernelVersion", "CgroupDriver", "CgroupVersion", "DefaultRuntime"),
    *("SecurityOptions", "Driver", "DockerRootDir", "MemoryLimit", "CpuCfsQuota", "PidsLimit"),
)
# Two looks at one disk differ by what was written between them.
_DRIFT_BYTES = 256 << 20
_OF_LIMITS = re.compile("cgroup|controller|cpu|memory|pids", re.I)
_TOO_LITTLE = re.compile(r"\boom\b|too low|minimum|busy|cannot allocate|no space left", re.I)

Opener = Callable[[Resources, Collection[Limit]], AbstractAsyncContextManager[Sandbox]]
"""Opens a sandbox which runs nothing, and is not given those limits."""


class _Findings(msgspec.Struct):
    refused: list[Limit] = []
    """A container that is given one of these does not start."""
    unenforced: list[Limit] = []
    settled: list[Limit] = []
    """Those whose tries showed something. The next run tries only the others."""
    disk_folder: str = ""
    disk_bytes: int = 0


class Survey:
    def __init__(self, engine: Engine) -> None:
        """Gives the engine its `disk_folder`, which is a guess until it has been tried."""
        self._engine = engine
        traits = [
            engine.identity,
            _BOOT.exists() and _BOOT.read_text(),
            *map(engine.info.get, _TRAITS),
        ]
        self._note = NOTES / f"evalkit-engine-{os.getuid()}-{digest_value(traits)}.json"
        self._findings: _Findings | None = None
        self._untried = list(TRIED_WITH)
        self._unfit_images: set[str] = set()
        self._turn = asyncio.Lock()
        engine.disk_folder = next(iter(likely_folders(engine)), None)
        if remembered := self._recall():
            self._adopt(remembered)
            self._untried = [it for it in TRIED_WITH if it not in remembered.settled]

    @property
    def refused(self) -> Collection[Limit]:
        return self._findings.refused if self._findings else ()

    @property
    def deviations(self) -> Sequence[Deviation]:
        return [UNENFORCED[it] for it in self._findings.unenforced] if self._findings else ()

    async def complete(self, image: Mapping[str, Any], open_sandbox: Opener) -> None:
        """Try the engine with sandboxes of that image, unless that has been done."""
        async with self._turn:
            if not self._untried or image["Id"] in self._unfit_images:
                return
            try:
                async with open_sandbox(Resources(), TRIED_WITH) as sandbox:
                    findings = self._findings or await self._find_disk(sandbox)
            except (SetupError, SandboxWrecked) as error:
                if not isinstance(error.__cause__, EngineRefusal):
                    self._unfit_images.add(image["Id"])
                return  # Its trial will say what is wrong.
            tries = [partial(self._try, limit, open_sandbox, findings) for limit in self._untried]
            if any(await all_of(tries, len(tries))) and findings.disk_bytes:
                write_cache_file(self._note, msgspec.json.encode(findings), _PRIVATE)
            self._adopt(findings)
            self._untried = []

    async def _try(self, limit: Limit, open_sandbox: Opener, findings: _Findings) -> bool:
        """Add to the findings, and say whether there was anything to add."""
        if limit in findings.settled:  # By a try whose trial was then cancelled.
            return True
        others = TRIED_WITH.keys() - {limit}
        refusals = 0
        for _ in range(2):  # One failure may be chance.
            try:
                async with open_sandbox(TRIED_WITH[limit], others) as sandbox:
                    holds = await enforcement.holds(limit, sandbox)
            except (SandboxError, SandboxWrecked) as error:
                refusals += _is_refusal(error)
            else:
                findings.unenforced += [limit] if holds is False else []
                findings.settled += [limit] if holds is not None else []
                return holds is not None
        if refusals < 2:
            return False
        findings.refused.append(limit)
        findings.unenforced.append(limit)
        findings.settled.append(limit)
        return True

    async def _find_disk(self, sandbox: Sandbox) -> _Findings:
        """Look for a folder of ours whose disk has the figures of the container's own."""
        before = {it: shutil.disk_usage(it) for it in likely_folders(self._engine, with_root=True)}
        if not (usage := read_usage((await sandbox.administer(DISK_USAGE)).output)):
            return _Findings()
        for folder, ours in before.items():
            least, most = sorted([ours.free, shutil.disk_usage(folder).free])
            is_as_full = least - _DRIFT_BYTES < usage.free < most + _DRIFT_BYTES
            if is_as_full and ours.total >> 20 == usage.total >> 20:
                return _Findings(disk_folder=str(folder), disk_bytes=usage.total)
        return _Findings(disk_bytes=usage.total)

    def _adopt(self, findings: _Findings) -> None:
        findings.unenforced.sort()
        self._findings, self._engine.disk_folder = findings, None
        with suppress(OSError):  # The note may come from a run with other mounts.
            if shutil.disk_usage(findings.disk_folder).total >> 20 == findings.disk_bytes >> 20:
                self._engine.disk_folder = Path(findings.disk_folder)

    def _recall(self) -> _Findings | None:
        """Only from a file that no other user can have written: it could hide a deviation."""
        with suppress(OSError, msgspec.DecodeError):
            status = self._note.lstat()
            is_private = (status.st_uid, status.st_mode) == (os.getuid(), stat.S_IFREG | _PRIVATE)
            if is_private and 0 <= time.time() - status.st_mtime < _VALID_SEC:
                return msgspec.json.decode(self._note.read_bytes(), type=_Findings)
        return None


def _is_refusal(error: Exception) -> bool:
    """A runtime that needs more than the little that is tried has not refused the limit."""
    is_at_start = isinstance(error, SetupError) and isinstance(error.__cause__, EngineRefusal)
    return (
        is_at_start and bool(_OF_LIMITS.search(str(error))) and not _TOO_LITTLE.search(str(error))
    )
