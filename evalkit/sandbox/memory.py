"""A sandbox's use of memory, and whose limit a killed process met, from its cgroup's counters."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from math import inf

from evalkit.core.errors import HostOutOfMemory, SandboxWrecked, TrialError
from evalkit.core.sandbox import Sandbox
from evalkit.core.standstill import awake_time
from evalkit.sandbox.base import BaseSandbox
from evalkit.sandbox.probes import members_of, probe

_LOOK_EVERY_SEC = 3.0
# Looks may fall between the meeting of a limit and the kill that follows.
_KILL_LAG_SEC = 1.0
# The scripts print names and numbers, for either version of cgroups.
_FIND_CGROUP = "cgroup=/sys/fs/cgroup; [ ! -d $cgroup/memory ] || cgroup=$cgroup/memory"
# The kills come first, so that none is read without the limit that had caused it.
_KILLS = f"""{_FIND_CGROUP}
for file in memory.events memory.oom_control; do
  while read -r name number; do [ $name != oom_kill ] || echo kills $number; done < $cgroup/$file
done
while read -r name number; do
  [ $name != oom ] || echo at_limit $number
done < $cgroup/memory.events
for file in memory.failcnt memory.memsw.failcnt; do
  read -r number < $cgroup/$file && echo at_limit $number
done"""
# Cached files are left out, since the kernel drops them when it needs the room.
_USE = f"""{_FIND_CGROUP}
while read -r name number; do
  case $name in anon | shmem | rss) echo used $number ;; esac
done < $cgroup/memory.stat"""
KILLED_BY_HOST = (
    "the host ran out of memory, and killed a process of a sandbox that was within its own limit. "
    "Free memory there, lower `sandbox.concurrency`, or use `sandbox.memory: reserved`"
)


class MemoryWatch:
    """Notices a process that was killed for memory while its sandbox was not at its own limit."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._last = Counter[str]()
        self._last_look, self._last_at_limit = awake_time(), -inf
        self.has_lost_process = False

    async def check(self) -> None:
        """Raises `HostOutOfMemory`."""
        if not self.has_lost_process and (now := await _read_counters(self._sandbox, _KILLS)):
            if now["at_limit"] > self._last["at_limit"]:
                self._last_at_limit = awake_time()
            was_at_limit = self._last_at_limit > self._last_look - _KILL_LAG_SEC
            self.has_lost_process |= now["kills"] > self._last["kills"] and not was_at_limit
            self._last, self._last_look = now, awake_time()
        if self.has_lost_process:
            raise HostOutOfMemory(KILLED_BY_HOST)

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_EVERY_SEC)
            await self.check()


@asynccontextmanager
async def checking_host(sandbox: Sandbox | None) -> AsyncIterator[None]:
    """Raise `SandboxError` if the host has failed the block's work, whatever came of that work."""
    if not isinstance(sandbox, BaseSandbox):
        yield
        return
    try:
        yield
    except (TrialError, SandboxWrecked):
        await sandbox.check_host()
        raise
    await sandbox.check_host()


async def memory_used_mb(sandbox: Sandbox) -> int | None:
    """With its sidecars'. `None` if that cannot be told."""
    found = [await _read_counters(member, _USE) for member in await members_of(sandbox)]
    is_known = found and all("used" in it for it in found)
    return sum(it["used"] for it in found) >> 20 if is_known else None


async def _read_counters(sandbox: Sandbox, script: str) -> Counter[str]:
    counters = Counter[str]()
    for line in (await probe(sandbox, script) or "").splitlines():
        name, _, number = line.partition(" ")
        if number.isdecimal():
            counters[name] += int(number)
    return counters
