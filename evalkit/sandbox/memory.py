"""A sandbox's use of memory, and whose limit a killed process met, from its cgroup's counters."""

import asyncio
from collections import Counter, deque

from evalkit.core.errors import HostOutOfMemory
from evalkit.core.sandbox import Sandbox
from evalkit.sandbox.base import BaseSandbox
from evalkit.sandbox.probes import members_of, probe

_LOOK_EVERY_SEC = 3.0
# Prints names and numbers, for either version of cgroups. Cached files are left out of the use,
# since the kernel drops them when it needs the room.
_COUNTERS = """\
cd /sys/fs/cgroup || exit
cd memory
for file in memory.events memory.oom_control memory.stat; do
  while read -r name number; do
    case $name in
      oom_kill) echo kills $number ;;
      oom) echo at_limit $number ;;
      anon | shmem | rss) echo used $number ;;
    esac
  done < $file
done
for file in memory.failcnt memory.memsw.failcnt; do
  read -r number < $file && echo at_limit $number
done"""
KILLED_BY_HOST = (
    "the host ran out of memory, and killed a process of a sandbox that was within its own limit. "
    "Free memory there, lower `sandbox.concurrency`, or use `sandbox.memory: reserved`"
)


class MemoryWatch:
    """Notices a process that was killed for memory while its sandbox was not at its own limit."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._looks = deque([Counter[str]()], maxlen=3)
        self.has_lost_process = False

    async def check(self) -> None:
        """Raises `HostOutOfMemory`."""
        if not self.has_lost_process and (now := await _read_counters(self._sandbox)):
            has_new_kill = now["kills"] > self._looks[-1]["kills"]
            self._looks.append(now)
            # Two looks back, since one may fall between the limit and the kill.
            was_at_limit = now["at_limit"] > self._looks[0]["at_limit"]
            self.has_lost_process |= has_new_kill and not was_at_limit
        if self.has_lost_process:
            raise HostOutOfMemory(KILLED_BY_HOST)

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_EVERY_SEC)
            await self.check()


async def check_host(sandbox: Sandbox) -> None:
    """Raise if the host has failed the work in a sandbox, as far as its backend can tell."""
    if isinstance(sandbox, BaseSandbox):
        await sandbox.check_host()


async def memory_used_mb(sandbox: Sandbox) -> int | None:
    """With its sidecars'. `None` if that cannot be told."""
    found = [await _read_counters(member) for member in await members_of(sandbox)]
    return sum(it["used"] for it in found) >> 20 if all("used" in it for it in found) else None


async def _read_counters(sandbox: Sandbox) -> Counter[str]:
    counters = Counter[str]()
    for line in (await probe(sandbox, _COUNTERS) or "").splitlines():
        name, _, number = line.partition(" ")
        if number.isdecimal():
            counters[name] += int(number)
    return counters
