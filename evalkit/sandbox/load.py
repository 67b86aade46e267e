"""Tells whether a sandbox got what it was promised, from the kernel's counters inside it."""

import asyncio
from dataclasses import dataclass

from evalkit.core.errors import SandboxWrecked
from evalkit.core.results import Deviation
from evalkit.core.sandbox import Sandbox
from evalkit.core.standstill import awake_time
from evalkit.sandbox.limits import MOST_PROCESSES

PROCESS_LIMIT = Deviation("processes", "no limit", f"at most {MOST_PROCESSES:,}, which was reached")
_FAIR_SHARE = 0.8
_BUSY_SHARE, _BUSY_SEC = 0.01, 0.1
_LOOK_EVERY_SEC = 1.0

# Prints the host's uptime and idle time, the sandbox's CPU time in hundredths of a second, and its
# refused forks. Without a cgroup, of either version, the time is summed over its processes.
_COUNTERS = """\
cd /sys/fs/cgroup; used=0 refused=0
if read -r name number < cpu.stat; then used=$((number / 10000))
elif read -r number < cpuacct/cpuacct.usage; then used=$((number / 10000000))
else for file in /proc/[0-9]*/stat; do
  read -r line < $file && set -- ${line##*) } && used=$((used + ${12} + ${13} + ${14} + ${15}))
done; fi
read -r name refused < pids.events || read -r name refused < pids/pids.events
read -r clocks < /proc/uptime; echo $clocks $used $refused"""


@dataclass(frozen=True)
class _Counters:
    clock_sec: float
    idle_sec: float
    used_sec: float
    refused_forks: float
    awake_sec: float


@dataclass(frozen=True)
class Load:
    """What a sandbox got over a stretch of time. The default stands for one that cannot say."""

    is_short_of_cpus: bool = False
    """What it used and what the host had idle came to less than the CPUs that it declares."""
    was_busy: bool = False
    reached_process_limit: bool = False

    @property
    def was_starved(self) -> bool:
        """Work that only waits takes no longer on a crowded host."""
        return self.is_short_of_cpus and self.was_busy


class LoadMeter:
    def __init__(self, sandbox: Sandbox, start: _Counters | None) -> None:
        self._sandbox, self._start = sandbox, start

    @classmethod
    async def start(cls, sandbox: Sandbox) -> "LoadMeter":
        return cls(sandbox, await _read_counters(sandbox))

    async def read(self) -> Load:
        """Since the start."""
        start, end = self._start, await _read_counters(self._sandbox)
        if not (start and end):
            return Load()
        # No CPUs are owed for time in which evalkit stood still, since that is given back.
        seconds = min(end.clock_sec - start.clock_sec, end.awake_sec - start.awake_sec)
        used = end.used_sec - start.used_sec
        promised = seconds * (self._sandbox.environment.resources.cpus or 1)
        return Load(
            is_short_of_cpus=used + end.idle_sec - start.idle_sec < _FAIR_SHARE * promised,
            was_busy=used > max(_BUSY_SHARE * seconds, _BUSY_SEC),
            reached_process_limit=end.refused_forks > start.refused_forks,
        )


async def wait_for_cpus(sandbox: Sandbox, patience_sec: float) -> None:
    """Return once the host has the sandbox's CPUs free, or the time is up."""
    for _ in range(round(patience_sec / _LOOK_EVERY_SEC)):
        meter = await LoadMeter.start(sandbox)
        await asyncio.sleep(_LOOK_EVERY_SEC)
        if not (await meter.read()).is_short_of_cpus:
            return


async def _read_counters(sandbox: Sandbox) -> _Counters | None:
    try:
        result = await sandbox.administer(f"{{\n{_COUNTERS}\n}} 2>/dev/null")
        clock, idle, used, refused = map(float, result.output.split())
    except (SandboxWrecked, ValueError):
        return None
    return _Counters(clock, idle, used / 100, refused, awake_time())
