"""Tries the limits of a backend's sandboxes, since an engine may take a limit and then ignore it.

A limit fails only on proof that a sandbox went past it, which a busy host cannot bring about. The
tries need only `sh`.
"""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, closing, suppress
from dataclasses import replace
from typing import Literal

from evalkit.core.concurrency import all_of
from evalkit.core.environment import Environment, Resources
from evalkit.core.results import Deviation
from evalkit.core.sandbox import STDOUT, Sandbox
from evalkit.sandbox.backend import Backend
from evalkit.sandbox.limits import MOST_PROCESSES

Limit = Literal["memory", "cpus", "processes"]
Verdicts = Mapping[Limit, bool]
"""Whether each limit holds. One is absent if its try showed neither."""
Opener = Callable[[Resources], AbstractAsyncContextManager[Sandbox]]

UNENFORCED: Mapping[Limit, Deviation] = {
    "memory": Deviation("memory limit", "the task's", "not enforced"),
    "cpus": Deviation("CPU limit", "the task's", "not enforced"),
    "processes": Deviation("process limit", MOST_PROCESSES, "not enforced"),
}
SMALL = Resources(cpus=0.1, memory_mb=32)
_PATIENCE_SEC = 60

# Doubles a string to four times the limit. What went to swap is not held against the limit.
_MEMORY = f"""\
text=x; doublings=0
while [ $doublings -lt {(4 * SMALL.memory_mb << 20).bit_length() - 1} ]; do
  text=$text$text; doublings=$((doublings + 1))
done
while read -r name kb _; do
  case $name in VmRSS:) [ $kb -lt {2 * SMALL.memory_mb << 10} ] || echo failed ;; esac
done < /proc/self/status"""
# Spins, and counts in hundredths of a second. To get little time proves nothing on a busy host,
# unless the kernel says that it held the sandbox back.
_CPUS = f"""\
look() {{
  read -r now _ < /proc/uptime; now=${{now%.*}}${{now#*.}}
  read -r line < /proc/self/stat; set -- ${{line##*) }}; used=$((${{12}} + ${{13}})); held=0
  for file in /sys/fs/cgroup/cpu.stat /sys/fs/cgroup/cpu/cpu.stat; do
    while read -r name number; do [ $name != nr_throttled ] || held=$number; done < $file
  done
}}
look; start=$now used_before=$used held_before=$held
while [ $((now - start)) -lt 500 ]; do
  turn=0; while [ $turn -lt 500 ]; do turn=$((turn + 1)); done
  look
  allowed=$(((now - start) * {round(150 * SMALL.cpus)} / 100 + 6))
  if [ $((used - used_before)) -gt $allowed ]; then echo failed; exit; fi
  if [ $((held - held_before)) -ge 5 ]; then echo held; exit; fi
done"""
# Thousands of forks are spared if the kernel is seen to count the first few against the limit.
_PROCESSES = f"""\
exec 3<&0; started=0
start() {{
  while [ $started -lt $1 ]; do {{ exec >&-; read -r _ <&3; }} & started=$((started + 1)); done
}}
cgroup=/sys/fs/cgroup; [ ! -d $cgroup/pids ] || cgroup=$cgroup/pids
start 16
if read -r most < $cgroup/pids.max && [ $most -le {MOST_PROCESSES} ] &&
  read -r counted < $cgroup/pids.current && [ $counted -gt 16 ]; then echo held; exit; fi
start {MOST_PROCESSES + 1}
[ $started -le {MOST_PROCESSES} ] || echo failed"""


async def unenforced_limits(
    backend: Backend, environment: Environment | None = None
) -> Sequence[Deviation]:
    """A deviation for each limit that is seen not to hold. It takes a few seconds.

    Only the environment's image is used. Raises what opening a sandbox raises.
    """
    given = environment or Environment()
    plain = Environment(image=given.image, build=given.build, bases=given.bases)
    backend = copy.copy(backend)
    backend.settings = backend.settings.model_copy(update={"keep": False})
    verdicts = await try_limits(
        lambda resources: backend.open(replace(plain, resources=resources), lambda *_: None)
    )
    return [deviation for limit, deviation in UNENFORCED.items() if verdicts.get(limit) is False]


def concerning(environment: Environment, unenforced: Iterable[Deviation]) -> list[Deviation]:
    """Without the limits that a task does not state. Its compose file may state either."""
    resources = environment.resources
    stated = {UNENFORCED["memory"]: resources.memory_mb, UNENFORCED["cpus"]: resources.cpus}
    return [it for it in unenforced if stated.get(it, True) or environment.compose]


async def try_limits(open_sandbox: Opener) -> Verdicts:
    """Try each limit in a sandbox of its own, where no other limit is in the way."""

    async def attempt(
        resources: Resources, test: Callable[[Sandbox], Awaitable[bool | None]]
    ) -> bool | None:
        async with open_sandbox(resources) as sandbox:
            with suppress(TimeoutError):
                async with asyncio.timeout(_PATIENCE_SEC):
                    return await test(sandbox)
            return None

    async def in_turn() -> dict[Limit, bool | None]:
        return {
            "memory": await attempt(Resources(memory_mb=SMALL.memory_mb), _try_memory),
            "processes": await attempt(Resources(), _try_processes),
        }

    async def beside() -> dict[Limit, bool | None]:
        return {"cpus": await attempt(Resources(cpus=SMALL.cpus), _try_cpus)}

    parts = await all_of([in_turn, beside], 2)
    return {limit: holds for part in parts for limit, holds in part.items() if holds is not None}


async def _try_memory(sandbox: Sandbox) -> bool:
    return await _first_word(sandbox, _MEMORY) != "failed"


async def _try_processes(sandbox: Sandbox) -> bool:
    return await _first_word(sandbox, _PROCESSES) != "failed"


async def _try_cpus(sandbox: Sandbox) -> bool | None:
    return {"held": True, "failed": False}.get(await _first_word(sandbox, _CPUS))


async def _first_word(sandbox: Sandbox, script: str) -> str:
    """Blank if the script ends with nothing to say, as when a limit kills it."""
    argv = ["sh", "-c", f"{{\n{script}\n}} 2>/dev/null"]
    with closing(await sandbox.spawn(argv, user="0")) as process:
        while piece := await process.read():
            if piece[0] == STDOUT:
                return piece[1].decode(errors="replace").strip()
        await process.exit_code()  # It raises if only the stream has ended.
    return ""
