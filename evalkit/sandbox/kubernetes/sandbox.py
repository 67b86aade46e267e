"""One container of a pod as a sandbox."""

import asyncio
import re
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress

from evalkit.core.concurrency import in_background
from evalkit.core.environment import MAIN_SERVICE, Environment, Network
from evalkit.core.errors import (
    CannotSave,
    ContainerOutOfMemory,
    EvalkitError,
    SandboxError,
    suggest,
)
from evalkit.core.sandbox import Process, Sandbox
from evalkit.sandbox.base import ROOT, Changes, finish
from evalkit.sandbox.containers import ContainerSandbox
from evalkit.sandbox.inventory import FirstListing, Inventory
from evalkit.sandbox.kubernetes import toolbox
from evalkit.sandbox.kubernetes.helper import Helper
from evalkit.sandbox.kubernetes.isolation import Isolation
from evalkit.sandbox.kubernetes.manifest import container_name
from evalkit.sandbox.kubernetes.process import ExecProcess
from evalkit.sandbox.kubernetes.toolbox import Identity
from evalkit.sandbox.limits import ROOT_NAMES
from evalkit.sandbox.memory import KILLED_BY_HOST
from evalkit.sandbox.mounts import mount_points_in
from evalkit.sandbox.session import Session
from evalkit.sandbox.settings import SandboxSettings

# A node looks at its containers once a second, and may take more than that to report.
_STATUS_LAG_SEC = 5
_KILLED, _ENDED_WITH_NODE = 137, 255
_PORT_TAKEN = re.compile(r"address (already )?in use|EADDRINUSE", re.I)
_OF_THE_NODE = re.compile(r"/$|/(proc|sys|dev)(/|$)|/etc/(hosts|hostname|resolv\.conf)$")
_LIST_WRITABLE = """\
while read -r _ _ _ _ point options _; do
  case $options in rw*) printf '%s\\n' "$point" ;; esac
done < /proc/self/mountinfo"""
_READ_FILE = 'while IFS= read -r line || [ -n "$line" ]; do printf "%s\\n" "$line"; done 2>&- <'


class PodContainer(ContainerSandbox):
    def __init__(
        self,
        service: str,
        environment: Environment,
        workdir: str,
        memory_mb: int,
        *,
        user: Identity | str | None,
        helper: Helper,
        isolation: Isolation,
        services: Mapping[str, "PodContainer"],
        settings: SandboxSettings,
    ) -> None:
        """`user` is the default one. It is `None` if the container does not run as root."""
        super().__init__(environment, settings, workdir, memory_mb)
        self.name, self.is_sidecar = container_name(service), service != MAIN_SERVICE
        self.pod, self._helper = helper.pod, helper
        self._user, self._isolation, self._services = user, isolation, services
        self._is_public = environment.network.mode == "public"
        self._broken_stream = ""
        self._inventory: Inventory | None = None

    async def start_process(
        self, argv: Sequence[str], user: str | None, variables: Mapping[str, str], folder: str
    ) -> Process:
        script = toolbox.launch_script(argv, await self._identity(user), variables, folder)
        if (state := self.pod.state(self.name)).kind == "terminated" or self.pod.loss:
            raise await self.blame(f"the container has stopped ({state})")
        return await self.pod.start(self.name, toolbox.tool("dash"), script, self._blame_stream)

    async def start_script(self, script: str, *arguments: str) -> Process:
        """With the toolbox's programs, which every image then has, and no agent can change."""
        return await self.start_process(toolbox.with_tools(script, *arguments), ROOT, {}, "/")

    def abandon(self, session: Session, script: str) -> None:
        """A time limit that has passed during a stall says nothing about the command."""
        if isinstance(session.process, ExecProcess) and session.process.was_held_up:
            self._broken_stream = "Kubernetes: a command ran out of time while its stream stalled"
        super().abandon(session, script)

    async def kill_abandoned(self) -> None:
        if self._broken_stream:
            raise SandboxError(self._broken_stream)
        await super().kill_abandoned()

    async def release(self) -> None:
        await super().release()
        self.pod.close_streams(self.name)

    async def stop(self) -> None:
        """The signal spares the first process, without which the container's files would go."""
        await self.release()
        await finish(await self.start_script("kill -s KILL -- -1"))

    async def listen(self) -> socket.socket:
        return await (await self._helper.tunnel()).listen()

    async def connect(self, host: str, port: int) -> socket.socket:
        return await (await self._helper.tunnel()).connect(host, port)

    async def route(self, network: Network) -> None:
        main = self._services[MAIN_SERVICE]
        if (is_public := network.mode == "public") != main._is_public:
            await self._isolation.switch(self._helper, is_public=is_public)
            main._is_public = is_public

    def service(self, name: str) -> Sandbox:
        if name not in (services := self._services):
            raise SandboxError(f"the task has no service named '{name}'. {suggest(name, services)}")
        return services[name]

    async def sidecars(self) -> Sequence["PodContainer"]:
        others = (it for it in self._services.values() if it.is_sidecar)
        return [it for it in others if self.pod.state(it.name).is_running]

    async def note_files(self) -> None:
        started = self.pod.state(self.name).started
        self._inventory = await Inventory.take(self, started, FirstListing())

    async def list_file_changes(self) -> Changes:
        if not self._inventory:
            raise CannotSave("its files could not be listed before the work began")
        points = mount_points_in((await self.as_root(_LIST_WRITABLE)).output)
        volumes = sorted(it for it in points if not _OF_THE_NODE.match(it))
        return await self._with_mounted(await self._inventory.changes(), volumes, self.pod.name)

    async def check_host(self) -> None:
        await self.pod.refresh()
        self._check_pod()
        await self._memory.check()
        self._check_pod()  # That look waits for the node's report, if the container has just ended.

    async def watch_host(self) -> None:
        async with in_background(self._memory.watch()), in_background(self._helper.watch_tunnel()):
            await self.pod.until(self._check_pod)

    async def blame(self, symptom: str) -> EvalkitError:
        error = await super().blame(symptom)
        is_out_of_memory = self.pod.state(self.name).reason == "OOMKilled"
        return ContainerOutOfMemory(str(error)) if is_out_of_memory else error

    async def outside_cause(self, symptom: str) -> str | None:
        if "no space left" in symptom.lower():
            return symptom
        if self._memory.has_lost_process:
            return KILLED_BY_HOST
        await self._until_status_settles()
        try:
            self._check_pod()
        except SandboxError as error:
            return str(error)
        if not await self._helper.answers():
            return self.pod.loss or "the pod's node does not answer"
        return None

    def _check_pod(self) -> None:
        """Raise if the cluster has failed any of the pod's containers."""
        self._helper.check()
        for name, service in self._services.items():
            state = self.pod.state(service.name)
            if service._broken_stream:
                raise SandboxError(service._broken_stream)
            if state.reason == "OOMKilled":
                raise SandboxError(
                    f"the container of '{name}' ran out of memory, and the node killed all of it. "
                    "With `singleProcessOOMKill`, a kubelet kills one process, as Docker does"
                )
            if service.is_sidecar and state.exit_code and _PORT_TAKEN.search(state.message):
                raise SandboxError(
                    f"the service '{name}' wants a port that another has, and the containers of "
                    "a pod share their ports: run this task on Docker"
                )
            if service._was_stopped_from_outside():
                raise SandboxError(f"the container of '{name}' was stopped from outside ({state})")

    def _was_stopped_from_outside(self) -> bool:
        """Nothing inside can kill a first process."""
        state = self.pod.state(self.name)
        if self.is_sidecar:  # It may exit with 255, and is killed if it does not get healthy.
            return self.has_worked and (state.exit_code == _KILLED or state.reason == "Unknown")
        return state.exit_code in (_KILLED, _ENDED_WITH_NODE) and not self._stopped

    async def _until_status_settles(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_STATUS_LAG_SEC):
                await self.pod.until_ended(self.name)
        await self.pod.refresh()

    async def _blame_stream(self, symptom: str) -> EvalkitError:
        """Only a container that has stopped may be the agent's doing."""
        await self._until_status_settles()
        if self.pod.state(self.name).is_running and not self.pod.loss:
            # Remembered, since a server that the agent has started may die of its lost output.
            self._broken_stream = f"Kubernetes: {symptom.removeprefix('Kubernetes: ')}"
            return SandboxError(self._broken_stream)
        return await self.blame(f"the container has stopped ({self.pod.state(self.name)})")

    async def _identity(self, user: str | None) -> Identity:
        chosen = user or self._user
        if self._user is None or chosen is None or chosen in ROOT_NAMES:
            return Identity()
        if isinstance(chosen, Identity):
            return chosen
        passwd, group = [
            await self.as_root(f"{_READ_FILE} /etc/{it}") for it in ("passwd", "group")
        ]
        return toolbox.identity_of(chosen, passwd.output, group.output)
