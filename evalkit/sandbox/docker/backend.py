"""The Docker backend."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, suppress
from typing import Any
from weakref import WeakValueDictionary

from evalkit.core.concurrency import shielded
from evalkit.core.environment import MAIN_SERVICE, Environment, Resources
from evalkit.core.errors import SandboxError, SetupError, UnmetNeed
from evalkit.core.results import Deviation
from evalkit.core.sandbox import Sandbox
from evalkit.core.text import count
from evalkit.sandbox import limits, outbound
from evalkit.sandbox.backend import Backend, KeepLog
from evalkit.sandbox.docker import specification
from evalkit.sandbox.docker.compose.project import Project
from evalkit.sandbox.docker.compose.trust import ComposeFiles
from evalkit.sandbox.docker.container import Container
from evalkit.sandbox.docker.disk import DiskWatch, free_bytes
from evalkit.sandbox.docker.engine import Engine, EngineRefusal, connect
from evalkit.sandbox.docker.gpus import Gpus
from evalkit.sandbox.docker.images import REBUILT, Build, Images, Source, source_of
from evalkit.sandbox.docker.network import Networks
from evalkit.sandbox.inventory import FirstListing
from evalkit.sandbox.names import unique_name
from evalkit.sandbox.owner import remove_from_engine
from evalkit.sandbox.settings import SandboxSettings

_log = logging.getLogger("evalkit")
_BASE_BUILD_SEC = 3600


class DockerBackend(Backend):
    def __init__(self, settings: SandboxSettings, engine: Engine, gpus: Gpus) -> None:
        super().__init__(settings)
        self.capacity = Resources(
            cpus=engine.info["NCPU"],
            memory_mb=engine.info["MemTotal"] >> 20,
            storage_mb=(free_bytes(engine) or 0) >> 20,
            gpus=len(gpus.names),
            gpu_types=tuple(gpus.names.values()),
        )
        self._engine = engine
        self._gpus = gpus
        self._listings = WeakValueDictionary[object, FirstListing]()
        self._images = Images(engine, settings)
        self._networks = Networks(engine, settings.subnets)
        self._compose_files = ComposeFiles(are_trusted=settings.trust_compose)

    @classmethod
    async def start(cls, settings: SandboxSettings) -> "DockerBackend":
        """Raises `UnmetNeed` if no engine answers."""
        engine = await asyncio.to_thread(connect)
        with suppress(SandboxError):
            if removed := await engine.call(remove_from_engine, engine.api):
                _log.info("Removed %s of runs that were killed.", count(len(removed), "leftover"))
        return cls(settings, engine, await asyncio.to_thread(Gpus.of_host))

    @classmethod
    def lacks(cls, environment: Environment, settings: SandboxSettings) -> list[str]:
        """What Docker would deny it. Its tests would fail, but only after the agent's work."""
        if environment.user_namespaces and not settings.user_namespaces:
            allowing = "allow them with `sandbox.user_namespaces: true` in evalkit.yaml"
            return [f"user namespaces ({allowing})"]
        return []

    def check(self, environment: Environment) -> None:
        super().check(environment)
        self._sources(environment)

    def hold_images(self, environments: Sequence[Environment]) -> AbstractAsyncContextManager[None]:
        sources: list[Source] = []
        for environment in environments:
            with suppress(UnmetNeed):  # `prepare` will report it.
                sources += self._sources(environment).values()
        return self._images.hold(sources)

    def transfers(self) -> Sequence[str]:
        return list(map(str, self._images.transfers.values()))

    def deviations(self, environment: Environment) -> Sequence[Deviation]:
        return [REBUILT] if self._images.rebuilt & {*self._sources(environment).values()} else []

    async def prepare(self, environment: Environment, keep_log: KeepLog) -> str:
        return str((await self._images_for(environment, keep_log))[MAIN_SERVICE]["Id"])

    async def starts_idle(self, environment: Environment) -> bool:
        if environment.compose or environment.resources.gpus:
            return False
        image = (await self._images_for(environment, lambda name, content: None))[MAIN_SERVICE]
        return specification.runs_nothing(environment, image)

    @asynccontextmanager
    async def open(self, environment: Environment, keep_log: KeepLog) -> AsyncIterator[Sandbox]:
        images = await self._images_for(environment, keep_log)
        with self._gpus.lend(environment.resources) as gpus:
            async with (
                self._open_project(environment, images, gpus, keep_log)
                if environment.compose
                else self._open_container(environment, images[MAIN_SERVICE], gpus)
            ) as sandbox:
                yield sandbox

    async def _images_for(
        self, environment: Environment, keep_log: KeepLog
    ) -> dict[str, dict[str, Any]]:
        """By service."""
        self.check(environment)
        for name, folder in environment.bases.items():
            await self._images.get(Build(folder, tag=name), _BASE_BUILD_SEC, keep_log)
        return {
            name: await self._images.get(
                source, environment.build_timeout_sec, _under_service(name, keep_log)
            )
            for name, source in self._sources(environment).items()
        }

    def _sources(self, environment: Environment) -> dict[str, Source]:
        """Where each service's image comes from. Raises `UnmetNeed`."""
        if environment.compose:
            return self._compose_files.images(environment)
        return {MAIN_SERVICE: source_of(environment, self.settings)}

    @asynccontextmanager
    async def _watching_disk(self, container: Container, name: str) -> AsyncIterator[None]:
        storage_mb = container.environment.resources.storage_mb
        with closing(DiskWatch(self._engine, name, storage_mb)) as container.disk:
            await container.settle()  # No work is paid for on a disk that is full already.
            yield

    @asynccontextmanager
    async def _open_project(
        self,
        environment: Environment,
        images: dict[str, dict[str, Any]],
        gpus: list[str],
        keep_log: KeepLog,
    ) -> AsyncIterator[Sandbox]:
        project = Project(
            self._compose_files.document(environment),
            environment,
            self.capacity,
            engine=self._engine,
            networks=self._networks,
            settings=self.settings,
        )
        bundle = outbound.bundle_for(self.settings, environment)
        try:
            main = await project.start(images, gpus, bundle, keep_log)
            await main.set_up()
            async with self._watching_disk(main, project.name):
                yield main
        finally:
            await shielded(project.remove())

    @asynccontextmanager
    async def _open_container(
        self, environment: Environment, image: dict[str, Any], gpus: list[str]
    ) -> AsyncIterator[Sandbox]:
        container = Container(
            unique_name(environment),
            environment,
            specification.workdir(environment, image["Config"] or {}),
            limits.memory_limit_mb(environment, self.capacity),
            engine=self._engine,
            networks=self._networks,
            settings=self.settings,
        )
        if specification.runs_nothing(environment, image) and not gpus:
            has_bundle = bool(outbound.bundle_for(self.settings, environment))
            alike = (image["Id"], container.workdir, environment.files, environment.mounts)
            listing = self._listings.setdefault((*alike, has_bundle), container.first_listing)
            container.first_listing = listing
        try:
            await self._set_up(container, image, gpus)
            async with self._watching_disk(container, container.name):
                yield container
        finally:
            await shielded(self._remove(container))

    async def close(self) -> None:
        await shielded(self._close())

    async def _close(self) -> None:
        await self._images.close()
        # A kept container may be on the network. A later run removes what is left here.
        with suppress(SandboxError):
            await self._networks.close()
        self._engine.close()

    async def _set_up(self, container: Container, image: dict[str, Any], gpus: list[str]) -> None:
        environment = container.environment
        bundle = outbound.bundle_for(self.settings, environment)
        config = specification.container_config(
            environment,
            image,
            network=await self._networks.name(environment.network),
            memory_mb=container.memory_mb,
            gpus=gpus,
            variables=outbound.sandbox_variables(self.settings, environment, bundle),
            keep=self.settings.keep,
        )
        if specification.needs_init(image):  # It has no ENTRYPOINT.
            container.has_services = False
        call, api = self._engine.call, self._engine.api
        try:
            # Or the removal could overtake the creation.
            await shielded(call(api.create_container_from_config, config, container.name))
            await shielded(call(api.start, container.name))
        except EngineRefusal as refusal:
            raise SetupError(f"the container did not start. {refusal}") from refusal
        try:
            await container.set_up(bundle, specification.image_health_check(image["Config"] or {}))
        except SandboxError as error:
            state = (await call(api.inspect_container, container.name))["State"]
            if state["Running"]:
                raise
            raise SetupError(
                f"the container exited at once, with status {state['ExitCode']}. Its image needs "
                "`sh` and `sleep`, and an ENTRYPOINT must end by running its arguments."
            ) from error

    async def _remove(self, container: Container) -> None:
        await container.release()
        name = container.name
        if self.settings.keep:
            _log.warning("Kept a sandbox. Enter it with: docker exec -it %s sh", name)
            return
        try:
            await self._engine.find(self._engine.api.remove_container, name, force=True, v=True)
        except SandboxError as error:
            # Not raised: the trial's result must not be lost over this.
            _log.warning("Could not remove %s; the next run will. %s", name, error)


def _under_service(service: str, keep_log: KeepLog) -> KeepLog:
    folder = "" if service == MAIN_SERVICE else f"services/{service}/"
    return lambda name, content: keep_log(folder + name, content)
