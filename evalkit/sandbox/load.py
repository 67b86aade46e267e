"""Tells what use a sandbox makes of CPUs and whether it got its own, from counters inside it."""

import asyncio
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from operator import sub

from evalkit.core.errors import SandboxWrecked
from evalkit.core.results import Deviation
from evalkit.core.sandbox import Sandbox
from evalkit.core.standstill import awake_time
from evalkit.sandbox.base import BaseSandbox
from evalkit.sandbox.limits import MOST_PROCESSES
from evalkit.sandbox.probes import members_of, probe
from evalkit.sandbox.processes import find_busy_command

PROCESS_LIMIT = Deviation("processes", "no limit", f"at most {MOST_PROCESSES:,}, which was reached")
_FAIR_SHARE = 0.8
_BUSY_SHARE, _BUSY_SEC = 0.01, 0.1
_LOOK_EVERY_SEC = 1.0
# An idle sandbox uses no more than this share of a CPU, besides what it takes to measure that.
_IDLE_SHARE, _LOOK_COST_SEC = 0.05, 0.005

# Prints the host's uptime and idle time, the sandbox's CPU time, and its refused forks. Without a
# cgroup, of either version, the time is summed over its processes.
_COUNTERS = """\
cgroup=/sys/fs/cgroup used=0 refused=0
if read -r name number < $cgroup/cpu.stat; then used=${number}e-6
elif read -r number < $cgroup/cpuacct/cpuacct.usage; then used=${number}e-9
else for file in /proc/[0-9]*/stat; do
  read -r line < $file && set -- ${line##*) } && used=$((used + ${12} + ${13} + ${14} + ${15}))
done; used=${used}e-2; fi
read -r name refused < $cgroup/pids.events || read -r name refused < $cgroup/pids/pids.events
read -r clocks < /proc/uptime; echo $clocks $used $refused"""


@dataclass(frozen=True)
class _Counters:
    clock_sec: float
    idle_sec: float
    used_sec: float
    refused_forks: float
    awake_sec: float

    def after(self, earlier: "_Counters") -> "_Counters":
        return _Counters(*map(sub, astuple(self), astuple(earlier)))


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
        self._paused_at: _Counters | None = None

    @classmethod
    async def start(cls, sandbox: Sandbox) -> "LoadMeter":
        return cls(sandbox, await _read_counters(sandbox))

    async def pause(self) -> None:
        """Leave out the time until `resume`, in which the sandbox is promised no CPUs."""
        self._paused_at = await _probe_counters(self._sandbox)

    async def resume(self) -> None:
        if self._start and self._paused_at and (now := await _probe_counters(self._sandbox)):
            start = now.after(self._paused_at.after(self._start))
            self._start = replace(start, refused_forks=self._start.refused_forks)
        self._paused_at = None

    async def read(self) -> Load:
        """Since the start."""
        end = await _read_counters(self._sandbox)
        if not (self._start and end):
            return Load()
        span = end.after(self._start)
        # No CPUs are owed for time in which evalkit stood still, since that is given back.
        seconds = min(span.clock_sec, span.awake_sec)
        promised = seconds * (self._sandbox.environment.resources.cpus or 1)
        return Load(
            is_short_of_cpus=span.used_sec + span.idle_sec < _FAIR_SHARE * promised,
            was_busy=span.used_sec > max(_BUSY_SHARE * seconds, _BUSY_SEC),
            reached_process_limit=span.refused_forks > 0,
        )


class Activity:
    """Tells whether anything works in a sandbox or its sidecars. If in doubt, something does."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._members: Sequence[Sandbox] = ()
        self._last: dict[int, _Counters] = {}
        self._gives_way = False
        self.is_known = True
        """False once a look has failed, as in a sidecar that has no shell."""

    async def has_worked(self) -> bool:
        """Whether it has used more CPU time than an idle program does, since the last look."""
        self._members = self._members or await members_of(self._sandbox)
        has_worked = not self._members
        for place, member in enumerate(self._members):
            if not (now := await _probe_counters(member)):
                self.is_known = False
                return True
            span, self._last[place] = now.after(self._last.get(place, now)), now
            has_worked |= span.used_sec > _LOOK_COST_SEC + _IDLE_SHARE * span.awake_sec
        return has_worked

    async def is_running(self) -> bool:
        """Whether a thread wants a CPU or waits for the disk now. It may be getting no time."""
        found = [await probe(member, find_busy_command()) for member in self._members]
        return any(printed != "" for printed in found)

    async def give_way(self, gives_way: bool) -> None:
        """Let it have little more than the CPU time that other sandboxes leave, or end that."""
        if gives_way != self._gives_way:
            self._gives_way = True  # Until it is surely undone.
            for member in self._members:
                if isinstance(member, BaseSandbox):
                    await member.give_way(gives_way)
            self._gives_way = gives_way


async def wait_for_cpus(sandbox: Sandbox, patience_sec: float) -> None:
    """Return once the host has the sandbox's CPUs free, or the time is up."""
    for _ in range(round(patience_sec / _LOOK_EVERY_SEC)):
        meter = await LoadMeter.start(sandbox)
        await asyncio.sleep(_LOOK_EVERY_SEC)
        if not (await meter.read()).is_short_of_cpus:
            return


async def _read_counters(sandbox: Sandbox) -> _Counters | None:
    try:
        return _parse((await sandbox.administer(f"{{\n{_COUNTERS}\n}} 2>/dev/null")).output)
    except SandboxWrecked:
        return None


async def _probe_counters(sandbox: Sandbox) -> _Counters | None:
    return _parse(await probe(sandbox, _COUNTERS) or "")


def _parse(printed: str) -> _Counters | None:
    try:
        clock, idle, used, refused = map(float, printed.split())
    except ValueError:
        return None
    return _Counters(clock, idle, used, refused, awake_time())
