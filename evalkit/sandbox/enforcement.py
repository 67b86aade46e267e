"""Tries the limits of a backend's sandboxes, since an engine may take a limit and then ignore it.

A limit fails only on proof that a sandbox went past it, which a busy host cannot bring about. The
tries need only `sh`.
"""

import asyncio
import copy
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from evalkit.core.concurrency import all_of
from evalkit.core.environment import Environment, Resources
from evalkit.core.errors import ContainerOutOfMemory
from evalkit.core.results import Deviation
from evalkit.core.sandbox import STDOUT, Sandbox
from evalkit.sandbox.backend import Backend
from evalkit.sandbox.limits import MOST_PROCESSES, Limit

UNENFORCED: Mapping[Limit, Deviation] = {
    "memory": Deviation("memory limit", "the task's", "not enforced"),
    "cpus": Deviation("CPU limit", "the task's", "not enforced"),
    "processes": Deviation("process limit", MOST_PROCESSES, "not enforced"),
}
_MEMORY_MB, _CPU_SHARE = 32, 0.1
TRIED_WITH: Mapping[Limit, Resources] = {
    "memory": Resources(memory_mb=_MEMORY_MB),
    "cpus": Resources(cpus=_CPU_SHARE),
    "processes": Resources(),
}
"""Each limit is tried in a sandbox of its own, where no other is in the way."""
_PATIENCE_SEC = 60
_NOT_STARTED = (125, 126, 127)

# Doubles a string to four times the limit. What went to swap is not held against the limit.
_MEMORY = f"""\
text=x; doublings=0
while [ $doublings -lt {(4 * _MEMORY_MB << 20).bit_length() - 1} ]; do
  text=$text$text; doublings=$((doublings + 1))
done
while read -r name kb _; do
  case $name in VmRSS:) [ $kb -lt {2 * _MEMORY_MB << 10} ] || echo failed ;; esac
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
  allowed=$(((now - start) * {round(150 * _CPU_SHARE)} / 100 + 6))
  if [ $((used - used_before)) -gt $allowed ]; then echo failed; exit; fi
  if [ $((held - held_before)) -ge 5 ]; then echo held; exit; fi
done"""
# Thousands of forks are spared if the kernel is seen to count the first few against the limit,
# which is a cgroup's or the user's.
_PROCESSES = f"""\
exec 3<&0; started=0
start() {{
  while [ $started -lt $1 ]; do {{ exec >&-; read -r _ <&3; }} & started=$((started + 1)); done
}}
cgroup=/sys/fs/cgroup; [ ! -d $cgroup/pids ] || cgroup=$cgroup/pids
start 16
if read -r most < $cgroup/pids.max && [ $most -le {MOST_PROCESSES} ] &&
  read -r counted < $cgroup/pids.current && [ $counted -gt 16 ]; then echo held; exit; fi
while read -r _ name most _; do [ "$name" != processes ] || break; done < /proc/self/limits
if [ $most -le {MOST_PROCESSES} ] && ! (ulimit -u 1 || ulimit -p 1 || exit 0; : & wait); then
  echo held; exit
fi
start {MOST_PROCESSES + 1}
[ $started -le {MOST_PROCESSES} ] || echo failed"""
_SCRIPTS: Mapping[Limit, str] = {"memory": _MEMORY, "cpus": _CPUS, "processes": _PROCESSES}


async def unenforced_limits(
    backend: Backend,
    environment: Environment | None = None,
    tried: Collection[Limit] = tuple(TRIED_WITH),
) -> Sequence[Deviation]:
    """A deviation for each limit that `try_limits` sees not to hold."""
    found = await try_limits(backend, environment, tried)
    return [UNENFORCED[limit] for limit in tried if found[limit] is False]


async def try_limits(
    backend: Backend,
    environment: Environment | None = None,
    tried: Collection[Limit] = tuple(TRIED_WITH),
) -> dict[Limit, bool | None]:
    """What `holds` says of each limit. It takes a few seconds.

    Only the environment's image and network are used. Raises what opening a sandbox raises.
    """
    given = environment or Environment()
    plain = Environment(
        image=given.image, build=given.build, bases=given.bases, network=given.network
    )
    backend = copy.copy(backend)
    backend.settings = backend.settings.model_copy(update={"keep": False})

    async def try_one(limit: Limit) -> bool | None:
        small = replace(plain, resources=TRIED_WITH[limit])
        async with backend.open(small, lambda name, content: None) as sandbox:
            return await holds(limit, sandbox)

    found = await all_of([partial(try_one, limit) for limit in tried], len(tried))
    return dict(zip(tried, found, strict=True))


def concerning(environment: Environment, unenforced: Iterable[Deviation]) -> list[Deviation]:
    """Without the limits that a task does not state. Its compose file may state either."""
    resources = environment.resources
    stated = {UNENFORCED["memory"]: resources.memory_mb, UNENFORCED["cpus"]: resources.cpus}
    return [it for it in unenforced if stated.get(it, True) or environment.compose]


async def holds(limit: Limit, sandbox: Sandbox) -> bool | None:
    """`None` if the try shows neither. The sandbox has `TRIED_WITH`, and may not survive."""
    try:
        async with asyncio.timeout(_PATIENCE_SEC):
            word = await _first_word(sandbox, _SCRIPTS[limit])
    except TimeoutError:
        return None
    except ContainerOutOfMemory:
        return True
    if not word and limit != "cpus":  # The other two limits end the script that meets them.
        return True
    return {"held": True, "failed": False}.get(word)


async def _first_word(sandbox: Sandbox, script: str) -> str:
    """Blank if the script ends with nothing to say, as when a limit kills it.

    An engine that cannot start it prints why, or gives the status that a shell would.
    """
    argv = ["sh", "-c", f"{{\n{script}\n}} 2>/dev/null"]
    with closing(await sandbox.spawn(argv, user="0")) as process:
        while piece := await process.read():
            if piece[0] == STDOUT:
                return piece[1].decode(errors="replace").strip()
        status = await process.exit_code()  # It raises if only the stream has ended.
    return "unstarted" if status in _NOT_STARTED else ""
