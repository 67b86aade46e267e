"""What all sandboxes that are containers of an image have in common, whoever runs them."""

import asyncio
from abc import abstractmethod
from collections.abc import Iterable

from evalkit.core.environment import Environment
from evalkit.core.errors import EvalkitError, HostOutOfMemory
from evalkit.sandbox.base import BaseSandbox, Changes
from evalkit.sandbox.memory import KILLED_BY_HOST, MemoryWatch
from evalkit.sandbox.processes import LIST_FAMILIES, split_keep_alive
from evalkit.sandbox.settings import SandboxSettings

# The engine mounts these two, so their changes are in no difference from the image.
_LIST_MOUNTED = """\
for it in /dev/shm/* /dev/shm/.[!.]* /dev/shm/..?*; do
  if [ -e "$it" ] || [ -L "$it" ]; then printf used; break; fi
done
echo
while read -r line || [ -n "$line" ]; do printf '%s\\n' "$line"; done < /etc/hosts"""
_ENTRYPOINT_SEC, _ENTRYPOINT_LOOKS = 3, 30


class ContainerSandbox(BaseSandbox):
    unpacks_exactly = True

    def __init__(
        self, environment: Environment, settings: SandboxSettings, workdir: str, memory_mb: int
    ) -> None:
        super().__init__(environment, settings, workdir, memory_mb)
        self.is_sidecar = False
        self.has_services: bool | None = None
        """Whether its ENTRYPOINT has left some running. `None` until that is known."""
        self._memory = MemoryWatch(self)

    @abstractmethod
    async def list_file_changes(self) -> Changes: ...

    async def blame(self, symptom: str) -> EvalkitError:
        error = await super().blame(symptom)
        return HostOutOfMemory(KILLED_BY_HOST) if self._memory.has_lost_process else error

    async def describe_services(self) -> str:
        if sidecars := await super().describe_services():
            return sidecars
        if self.has_services is None:
            self.has_services = await self._find_services()
        return "its ENTRYPOINT has started services" if self.has_services else ""

    async def _find_services(self) -> bool:
        """Wait until the ENTRYPOINT runs its arguments, and see what else it has left running."""
        for _ in range(_ENTRYPOINT_LOOKS):
            keeping, others = split_keep_alive((await self.administer(LIST_FAMILIES)).output)
            if keeping or self.has_worked:
                break
            await asyncio.sleep(_ENTRYPOINT_SEC / _ENTRYPOINT_LOOKS)
        if self.has_worked:
            others &= self._first_processes
        self._first_processes |= keeping
        return bool(others)

    async def _with_mounted(self, changes: Changes, volumes: Iterable[str], host: str) -> Changes:
        """Add what lies outside the image's file system. `host` is the container's own name."""
        added, modified = list(changes.added), list(changes.modified)
        for volume in volumes:
            modified.append(volume)
            added += await self.paths_under(volume)
        shared_memory, *lines = (await self.administer(_LIST_MOUNTED)).output.split("\n")
        if shared_memory:
            added += await self.paths_under("/dev/shm")
        hosts = [line for line in lines if _is_added_host(line, host)]
        return Changes(added, modified, changes.removed, hosts=hosts)


def _is_added_host(line: str, hostname: str) -> bool:
    names = line.partition("#")[0].split()[1:]
    is_usual = all(name == "localhost" or name.startswith("ip6-") for name in names)
    return not is_usual and hostname not in names
