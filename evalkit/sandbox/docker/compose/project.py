"""The containers, networks and volumes of one trial's compose file."""

import asyncio
import json
import logging
import tarfile
import tempfile
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from evalkit.core.concurrency import in_background, shielded
from evalkit.core.environment import MAIN_SERVICE, Environment, Network, Resources
from evalkit.core.errors import HostOutOfMemory, SandboxError, SetupError, suggest
from evalkit.core.sandbox import Sandbox
from evalkit.core.secrets import redact_bytes
from evalkit.sandbox import limits, outbound
from evalkit.sandbox.backend import KeepLog
from evalkit.sandbox.docker import podman
from evalkit.sandbox.docker.command import Outcome, compose_command, run_program
from evalkit.sandbox.docker.compose.isolation import WAY_OUT, IsolatedCopy, Seed
from evalkit.sandbox.docker.compose.reading import Document, command_variables
from evalkit.sandbox.docker.container import Container
from evalkit.sandbox.docker.engine import Engine, EngineRefusal
from evalkit.sandbox.docker.helper_containers import Helpers
from evalkit.sandbox.docker.leftovers import remove_labelled
from evalkit.sandbox.docker.network import Networks
from evalkit.sandbox.docker.volumes import Volumes
from evalkit.sandbox.names import unique_name
from evalkit.sandbox.owner import ownership
from evalkit.sandbox.settings import SandboxSettings

_log = logging.getLogger("evalkit")
_PROJECT_LABEL, _SERVICE_LABEL = "evalkit.project", "com.docker.compose.service"
_SHORT_COMMAND_SEC = 300
_HEALTH_LOOK_SEC = 0.5


class Project:
    def __init__(
        self,
        document: Document,
        environment: Environment,
        capacity: Resources,
        *,
        engine: Engine,
        networks: Networks,
        helpers: Helpers,
        volumes: Volumes,
        settings: SandboxSettings,
    ) -> None:
        longest = max([MAIN_SERVICE, *document.get("services", ())], key=len)
        self.name = unique_name(environment, reserved=len(f"-{longest}-1"))
        self.services: dict[str, Service] = {}
        self._environment, self._settings = environment, settings
        self._engine, self._networks = engine, networks
        self._helpers, self._volumes = helpers, volumes
        self._labels = {
            **environment.labels,
            **ownership(keep=settings.keep),
            _PROJECT_LABEL: self.name,
        }
        self._copy = IsolatedCopy(document, environment, self.name, self._labels)
        self._is_public = environment.network.mode == "public"
        self._memory_mb = dict.fromkeys(
            self._copy.services, limits.memory_limit_mb(Environment(), capacity)
        ) | {MAIN_SERVICE: limits.memory_limit_mb(environment, capacity)}

    async def start(
        self,
        images: Mapping[str, Mapping[str, Any]],
        gpus: Sequence[str],
        refused: Collection[limits.Limit],
        bundle: bytes,
        keep_log: KeepLog,
    ) -> Container:
        """Gives `main`, once every service is healthy."""
        names = sorted(self._copy.host_names)
        variables = outbound.sandbox_variables(self._settings, self._environment, bundle, names)
        self._copy.equip(images, variables, self._memory_mb, gpus, refused)
        if self._environment.user_namespaces:
            self._copy.unconfine_main(is_podman=self._engine.is_podman)
        origins = await self._volumes.origins(self._copy.paths_to_read())
        self._copy.mount_from(origins)
        outcome = await shielded(self._create(bundle))  # Or the removal could overtake it.
        await self._volumes.confirm(origins)
        if not outcome.failure:
            timeout_sec = self._environment.build_timeout_sec
            async with in_background(self._time_health_checks()):
                up = ("up", "--no-recreate", "--wait")
                outcome = await self._compose(*up, timeout_sec=timeout_sec)
        if outcome.failure:
            printed = await self._compose("logs", "--tail=1000")
            keep_log("compose.log", redact_bytes(outcome.log + printed.log))
            raise SetupError(f"the compose services did not start: {outcome.failure}")
        for service in self.services.values():
            service.neighbours = names
            service.has_worked = service.is_sidecar  # The agent may break them.
        return self.services[MAIN_SERVICE]

    async def route(self, network: Network) -> None:
        if (is_public := network.mode == "public") == self._is_public:
            return
        api = self._engine.api
        move: Any = (
            api.connect_container_to_network if is_public else api.disconnect_container_from_network
        )
        for container in await self._containers():
            if container["Labels"][_SERVICE_LABEL] in self._copy.outgoing:
                await self._engine.call(move, container["Id"], f"{self.name}_{WAY_OUT}")
        self._is_public = is_public

    async def idle_sidecars(self) -> list[str]:
        states = {c["Labels"][_SERVICE_LABEL]: c["State"] for c in await self._containers()}
        sidecars = (name for name, service in self.services.items() if service.is_sidecar)
        return [name for name in sidecars if states.get(name) != "running"]

    async def remove(self) -> None:
        for service in self.services.values():
            await service.release()
        if self._settings.keep:
            _log.warning(
                "Kept a sandbox. Enter it with: %s", self._engine.entering(f"{self.name}-main-1")
            )
            return
        engine, label = self._engine, f"{_PROJECT_LABEL}={self.name}"
        await engine.remove(
            self.name, lambda: engine.call(remove_labelled, engine.api, label, lambda _: True)
        )

    async def _create(self, bundle: bytes) -> Outcome:
        for key, stated in self._copy.networks.items():
            if not stated.get("external"):
                await self._networks.make_private(f"{self.name}_{key}", stated, self._labels)
        if (outcome := await self._compose("create")).failure:
            return outcome
        for container in await self._containers():
            name = container["Labels"][_SERVICE_LABEL]
            self.services[name] = await self._service(name, container["Id"])
            seeds = [seed for seed in self._copy.seeds if seed.service == name]
            for seed in seeds:
                await self._engine.call(self._plant, container["Id"], seed)
            if bundle and not self._copy.services[name].get("read_only"):
                archive = outbound.bundle_archive(bundle)
                await self._engine.call(self._engine.api.put_archive, container["Id"], "/", archive)
        return outcome

    async def _time_health_checks(self) -> None:
        timer = podman.HealthTimer(self._engine.api)
        while self._engine.is_podman:
            await asyncio.sleep(_HEALTH_LOOK_SEC)
            with suppress(EngineRefusal):  # A service has ended meanwhile.
                await self._engine.call(timer.tick, [it.name for it in self.services.values()])

    async def _containers(self) -> list[dict[str, Any]]:
        filters = {"label": f"{_PROJECT_LABEL}={self.name}"}
        return list(await self._engine.call(self._engine.api.containers, all=True, filters=filters))

    async def _service(self, name: str, container_id: str) -> "Service":
        details = await self._engine.call(self._engine.api.inspect_container, container_id)
        environment = self._environment if name == MAIN_SERVICE else Environment()
        service = Service(
            details["Name"].lstrip("/"),
            environment,
            environment.workdir or details["Config"]["WorkingDir"] or "/",
            details["HostConfig"]["Memory"] >> 20,
            engine=self._engine,
            networks=self._networks,
            helpers=self._helpers,
            settings=self._settings,
        )
        service.project, service.is_sidecar = self, name != MAIN_SERVICE
        return service

    def _plant(self, container_id: str, seed: Seed) -> None:
        folder, name = (seed.target, ".") if seed.source.is_dir() else ("/", seed.target)
        with tempfile.TemporaryFile() as file:
            with tarfile.open(fileobj=file, mode="w") as archive:
                archive.add(seed.source, PurePosixPath(name).as_posix().lstrip("/"))
            file.seek(0)
            self._engine.api.put_archive(container_id, folder, file)

    async def _compose(self, *arguments: str, timeout_sec: float = _SHORT_COMMAND_SEC) -> Outcome:
        with tempfile.TemporaryDirectory(prefix="evalkit-") as scratch:
            file = Path(scratch, "compose.json")
            await asyncio.to_thread(file.write_text, json.dumps(self._copy.document))
            variables = command_variables() | self._engine.command_variables()
            argv = [*compose_command(), "--ansi=never", f"--file={file}", *arguments]
            return await run_program(argv, timeout_sec, variables)


class Service(Container):
    project: Project

    async def check_host(self) -> None:
        """The tests would hold a sidecar that was stopped from outside against the agent."""
        await super().check_host()
        if not self.is_sidecar:
            for name in await self.project.idle_sidecars():
                sidecar = self.project.services[name]
                if cause := await sidecar.outside_cause(""):
                    kind = HostOutOfMemory if sidecar._memory.has_lost_process else SandboxError
                    raise kind(f"service '{name}': {cause}")
            if self._is_overcommitted:
                for sidecar in await self.sidecars():
                    await sidecar.check_host()

    async def sidecars(self) -> Sequence["Service"]:
        idle, services = await self.project.idle_sidecars(), self.project.services
        return [it for name, it in services.items() if it.is_sidecar and name not in idle]

    def service(self, name: str) -> Sandbox:
        if name not in (services := self.project.services):
            raise SandboxError(f"the task has no service named '{name}'. {suggest(name, services)}")
        return services[name]

    async def route(self, network: Network) -> None:
        await shielded(self.project.route(network))
