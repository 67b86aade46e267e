"""Starts and removes the container of a task that has no compose file."""

import logging
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from evalkit.core.concurrency import shielded
from evalkit.core.environment import Environment, Network, Resources
from evalkit.core.errors import SandboxError, SetupError
from evalkit.sandbox import limits, outbound
from evalkit.sandbox.docker import specification
from evalkit.sandbox.docker.container import Container
from evalkit.sandbox.docker.engine import Engine, EngineRefusal
from evalkit.sandbox.docker.helper_containers import Helpers
from evalkit.sandbox.docker.network import Networks
from evalkit.sandbox.docker.volumes import Volumes
from evalkit.sandbox.inventory import FirstListing
from evalkit.sandbox.names import unique_name
from evalkit.sandbox.settings import SandboxSettings

_log = logging.getLogger("evalkit")


@dataclass
class Launcher:
    settings: SandboxSettings
    capacity: Resources
    engine: Engine
    networks: Networks
    helpers: Helpers
    volumes: Volumes
    _listings: WeakValueDictionary[object, FirstListing] = field(
        default_factory=WeakValueDictionary
    )

    @asynccontextmanager
    async def open(
        self,
        environment: Environment,
        image: Mapping[str, Any],
        gpus: Sequence[str],
        without: Collection[limits.Limit],
        *,
        keep: bool,
    ) -> AsyncIterator[Container]:
        container = Container(
            unique_name(environment),
            environment,
            specification.workdir(environment, image["Config"] or {}),
            limits.memory_limit_mb(environment, self.capacity),
            engine=self.engine,
            networks=self.networks,
            helpers=self.helpers,
            settings=self.settings,
        )
        bundle = outbound.bundle_for(self.settings, environment)
        if specification.needs_init(image):  # It has no ENTRYPOINT.
            container.has_services = False
        if specification.runs_nothing(environment, image) and not gpus:
            alike = (image["Id"], container.workdir, environment.files, environment.mounts)
            listing = self._listings.setdefault((*alike, bool(bundle)), container.first_listing)
            container.first_listing = listing
        origins = await self.volumes.origins(mount.source for mount in environment.mounts)
        try:
            config = specification.container_config(
                environment,
                image,
                network=await self.networks.name(self._first_network(environment), container.name),
                memory_mb=container.memory_mb,
                gpus=gpus,
                origins=origins,
                without=without,
                variables=outbound.sandbox_variables(self.settings, environment, bundle),
                keep=keep,
                is_podman=self.engine.is_podman,
            )
            await self._start(container, config)
            await self.volumes.confirm(origins)
            await self._set_up(container, image, bundle)
            yield container
        finally:
            await shielded(self._remove(container, keep))

    def _first_network(self, environment: Environment) -> Network:
        """On Podman, a container that is made without a network can never join one."""
        if self.engine.is_podman and "public" in limits.network_modes(environment):
            return Network("public")
        return environment.network

    async def _start(self, container: Container, config: Mapping[str, Any]) -> None:
        call, api, name = self.engine.call, self.engine.api, container.name
        network = config["HostConfig"]["NetworkMode"]
        try:
            # Or the removal could overtake the creation.
            await shielded(call(api.create_container_from_config, config, name))
            if network != await self.networks.name(container.environment.network, name):
                await shielded(call(api.disconnect_container_from_network, name, network))
            await shielded(call(api.start, name))
        except EngineRefusal as refusal:
            raise SetupError(f"the container did not start. {refusal}") from refusal

    async def _set_up(self, container: Container, image: Mapping[str, Any], bundle: bytes) -> None:
        try:
            await container.set_up(bundle, specification.image_health_check(image["Config"] or {}))
        except SandboxError as error:
            details = await self.engine.call(self.engine.api.inspect_container, container.name)
            if (state := details["State"])["Running"]:
                raise
            raise SetupError(
                f"the container exited at once, with status {state['ExitCode']}. Its image needs "
                "`sh` and `sleep`, and an ENTRYPOINT must end by running its arguments."
            ) from error

    async def _remove(self, container: Container, keep: bool) -> None:
        await container.release()
        name = container.name
        if keep:
            _log.warning("Kept a sandbox. Enter it with: %s", self.engine.entering(name))
            return

        async def remove() -> None:
            await self.engine.find(self.engine.api.remove_container, name, force=True, v=True)
            await self.networks.release(name)

        await self.engine.remove(name, remove)
