"""One container as a sandbox."""

import asyncio
import base64
import gzip
import re
import shlex
import socket
import tarfile
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import IO, Any, cast

from docker.errors import create_api_error_from_http_exception
from requests import HTTPError, Response

from evalkit.core.archives import sanitize
from evalkit.core.concurrency import in_background, shielded
from evalkit.core.environment import Environment, Network
from evalkit.core.errors import EvalkitError, SandboxError, UnknownUser
from evalkit.core.sandbox import Process
from evalkit.sandbox.base import Changes
from evalkit.sandbox.containers import ContainerSandbox
from evalkit.sandbox.docker import podman
from evalkit.sandbox.docker.disk import DiskWatch
from evalkit.sandbox.docker.engine import Engine, EngineRefusal
from evalkit.sandbox.docker.helper_containers import Helpers
from evalkit.sandbox.docker.network import Networks
from evalkit.sandbox.docker.process import ExecProcess, ProcessRefused
from evalkit.sandbox.docker.sockets import Sockets
from evalkit.sandbox.docker.volumes import is_copy
from evalkit.sandbox.inventory import FirstListing, Inventory
from evalkit.sandbox.memory import KILLED_BY_HOST
from evalkit.sandbox.settings import SandboxSettings

_KILLED, _ENDED_WITH_ENGINE = 137, 255
# Not the least there is, since its checkpoints must still be taken in time.
_USUAL_SHARES, _LOW_SHARES = 1024, 100
_ENGINE_LAG_SEC = 0.3
_INITS = ("/sbin/docker-init", "/run/podman-init")
_NO_SUCH_USER = re.compile("unable to find (user|group)")
_SMALL_ARCHIVE = 1 << 16
_LEADS_NOWHERE = ("not a directory", "too many links", "too many levels of symbolic links")


class Container(ContainerSandbox):
    def __init__(
        self,
        name: str,
        environment: Environment,
        workdir: str,
        memory_mb: int,
        *,
        engine: Engine,
        networks: Networks,
        helpers: Helpers,
        settings: SandboxSettings,
    ) -> None:
        super().__init__(environment, settings, workdir, memory_mb)
        self.name = name
        self.disk: DiskWatch | None = None
        self.first_listing = FirstListing()
        self._is_overcommitted = settings.memory == "measured"
        self._engine = engine
        self._api = engine.api
        self._networks = networks
        self._network = environment.network
        self._sockets = Sockets(helpers, name)
        self._streams: list[ExecProcess] = []
        self._inventory: Inventory | None = None

    async def release(self) -> None:
        await super().release()
        for stream in self._streams:
            stream.close()
        await self._sockets.close()

    async def check_host(self) -> None:
        if self.disk and (fault := await self.disk.fault()):
            raise SandboxError(fault)
        self._sockets.check()
        await self._memory.check()

    async def watch_host(self) -> None:
        if self.disk:
            async with in_background(self._memory.watch()), in_background(self._sockets.watch()):
                raise SandboxError(await self.disk.until_fault())

    async def give_way(self, gives_way: bool) -> None:
        shares = _LOW_SHARES if gives_way else _USUAL_SHARES
        with suppress(SandboxError):  # An engine without root may not control the CPUs.
            await shielded(
                self._engine.call(self._api.update_container, self.name, cpu_shares=shares)
            )

    async def stop(self) -> None:
        await self.release()
        await self._engine.call(self._api.stop, self.name, timeout=0)

    async def blame(self, symptom: str) -> EvalkitError:
        if _NO_SUCH_USER.search(symptom):
            return UnknownUser(symptom)
        return await super().blame(symptom)

    async def route(self, network: Network) -> None:
        old, new = [await self._networks.name(it, self.name) for it in (self._network, network)]
        if old != new:
            await shielded(self._move(old, new))
            self._network = network

    async def _move(self, old: str, new: str) -> None:
        leave: Any = self._api.disconnect_container_from_network
        join: Any = self._api.connect_container_to_network
        try:
            for move, network in ((leave, old), (join, new)):
                if network != "none" or not self._engine.is_podman:  # To it, that is no network.
                    await self._engine.call(move, self.name, network)
        except EngineRefusal as refusal:
            raise SandboxError(f"cannot change the sandbox's network. {refusal}") from refusal

    async def listen(self) -> socket.socket:
        return await self._sockets.listen()

    async def connect(self, host: str, port: int) -> socket.socket:
        return await self._sockets.connect(host, port)

    async def start_process(
        self, argv: Sequence[str], user: str | None, variables: Mapping[str, str], folder: str
    ) -> Process:
        try:
            created = await self._engine.call(
                self._api.exec_create,
                self.name,
                list(argv),
                stdin=True,
                user=user or "",
                environment=dict(variables),
                workdir=folder,
            )
            process = await ExecProcess.start(self._engine, created["Id"])
        except (EngineRefusal, ProcessRefused) as refusal:
            if _NO_SUCH_USER.search(str(refusal)):  # Older engines say so in the process's output.
                raise await self.blame(str(refusal)) from refusal
            if await self._is_running():
                raise
            raise await self.blame("the container has stopped") from refusal
        self._streams = [stream for stream in self._streams if not stream.is_closed] + [process]
        return process

    async def unpack(self, archive: IO[bytes], folder: str) -> None:
        if not self.has_worked and await self._unpack_in_shell(archive, folder):
            return
        # In pieces: asked for its size, a spooled file would move to the disk.
        pieces = iter(lambda: archive.read(1 << 20), b"")
        try:
            await self._engine.call(self._api.put_archive, self.name, folder, pieces)
        except EngineRefusal as refusal:
            if "no space left" in str(refusal):
                raise
            raise await self.blame(f"cannot copy files to {folder}. {refusal}") from refusal

    async def _unpack_in_shell(self, archive: IO[bytes], folder: str) -> bool:
        """Many times quicker than the engine, for a small archive and an image that has tar.

        Not after the agent's work, which may have changed that tar.
        """
        start = archive.tell()
        content = archive.read(_SMALL_ARCHIVE + 1)
        archive.seek(start)
        if len(content) > _SMALL_ARCHIVE:
            return False
        text = base64.b64encode(gzip.compress(content)).decode()
        command = f"echo {text} | base64 -d | tar -xzpf - -C {shlex.quote(folder)}"
        return (await self.administer(command)).ok

    async def pack(self, path: str, archive: Path, exclude: Sequence[str]) -> bool:
        def copy() -> None:
            with self._ask_for_archive("GET", path) as response:
                sanitize(cast(IO[bytes], response.raw), archive, self.download_limit, exclude)

        try:
            await self._engine.call(copy)
        except tarfile.TarError as error:
            raise SandboxError(f"the copy of {path} broke off: {error}") from error
        except EngineRefusal as refusal:
            if not refusal.not_found and not any(sign in str(refusal) for sign in _LEADS_NOWHERE):
                raise
            # The engine says the same if the container has gone, or the source of a mount.
            try:
                await self._engine.call(self._ask_for_archive, "HEAD", "/")
            except EngineRefusal:
                raise SandboxError(
                    "the engine cannot read the sandbox's files, as when the container or a file "
                    f"that it mounts was removed from outside. {refusal}"
                ) from refusal
            return False
        return True

    def _ask_for_archive(self, method: str, path: str) -> Response:
        """The SDK's `get_archive` gives no way to close the stream part-way."""
        url = f"{self._api.base_url}/v{self._api.api_version}/containers/{self.name}/archive"
        options: dict[str, Any] = {"stream": method == "GET", "timeout": self._api.timeout}
        headers = {"Accept-Encoding": "identity"}
        response = self._api.request(method, url, {"path": path}, headers=headers, **options)
        try:
            response.raise_for_status()
        except HTTPError as error:
            create_api_error_from_http_exception(error)
        return response

    async def note_files(self) -> None:
        details = await self._engine.call(self._api.inspect_container, self.name)
        started = details["State"]["StartedAt"]
        self._inventory = await Inventory.take(self, started, self.first_listing)

    async def list_file_changes(self) -> Changes:
        details = await self._engine.call(self._api.inspect_container, self.name)
        mounts = {mount["Destination"]: mount for mount in details["Mounts"]}
        inventory = self._inventory
        changes = await (inventory.changes() if inventory else self._engines_changes(mounts))
        volumes = [path for path, mount in mounts.items() if _may_change(mount)]
        return await self._with_mounted(changes, volumes, details["Config"]["Hostname"])

    async def _engines_changes(self, mounts: Collection[str]) -> Changes:
        modified, added, removed = by_kind = list[str](), list[str](), list[str]()
        for it in await self._engine.call(self._api.diff, self.name) or ():
            if it["Path"] not in mounts and not it["Path"].endswith(_INITS):
                by_kind[it["Kind"]].append(it["Path"])
        return Changes(added, modified, removed)

    async def _state(self) -> dict[str, Any] | None:
        await asyncio.sleep(_ENGINE_LAG_SEC)
        found = await self._engine.find(self._api.inspect_container, self.name)
        return dict(found["State"]) if found else None

    async def _is_running(self) -> bool:
        state = await self._state()
        return bool(state and state["Running"])

    async def outside_cause(self, symptom: str) -> str | None:
        if "no space left" in symptom:
            return symptom
        if self.disk and (fault := await self.disk.fault()):
            return fault
        if self._memory.has_lost_process:
            return KILLED_BY_HOST
        if not (state := await self._state()):
            return "the container was removed from outside"
        events = await self._engine.call(self._recent_events)
        if state["Paused"] or "kill" in events:
            return "the container was stopped from outside"
        # Its counters have gone with it. The kernel would not choose a first process that sleeps.
        may_be_victim = self._is_overcommitted and self.has_services is not False
        if may_be_victim and state["ExitCode"] == _KILLED:
            self._memory.has_lost_process = True
            return KILLED_BY_HOST
        # A sidecar may have ended long ago, in any way. What ends the engine ends `main` too.
        if state["Running"] or self.is_sidecar:
            return None
        if state["ExitCode"] == _ENDED_WITH_ENGINE:
            return "the container ended with the Docker engine"
        if "die" not in events:
            return "the container has stopped, and Docker has no record of why: was it restarted?"
        return None

    def _recent_events(self) -> set[str]:
        """`kill` is a signal that the engine sent, never one sent inside the container.

        The engine remembers only its last 256 events, and none from before a restart.
        """
        if self._engine.is_podman:
            return podman.recent_events(self._api, self.name)
        now = datetime.fromisoformat(self._api.info()["SystemTime"])  # It may not be our clock.
        until: Any = f"{now.timestamp():.6f}"
        events = self._api.events(1, until, {"container": self.name}, decode=True)
        return {event["Action"] for event in events}


def _may_change(mount: Mapping[str, Any]) -> bool:
    return mount["Type"] == "volume" and not is_copy(mount["Name"])
