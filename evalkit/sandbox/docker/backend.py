"""The backends of Docker, and of Podman, which has the same API."""

import asyncio
import logging
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, suppress
from functools import partial
from typing import Any, Self

from evalkit.core.concurrency import shielded
from evalkit.core.environment import MAIN_SERVICE, Environment, Resources
from evalkit.core.errors import SandboxError, UnmetNeed
from evalkit.core.results import Deviation
from evalkit.core.sandbox import Sandbox
from evalkit.core.text import count
from evalkit.sandbox import enforcement, limits, outbound
from evalkit.sandbox.backend import Backend, KeepLog, under_service
from evalkit.sandbox.docker import specification
from evalkit.sandbox.docker.architectures import Architectures
from evalkit.sandbox.docker.compose.project import Project
from evalkit.sandbox.docker.compose.trust import ComposeFiles
from evalkit.sandbox.docker.container import Container
from evalkit.sandbox.docker.disk import REPORT_USAGE, DiskWatch, follow_reports, free_bytes
from evalkit.sandbox.docker.dockerfile import rename
from evalkit.sandbox.docker.engine import Engine, connect, connect_to_podman
from evalkit.sandbox.docker.gpus import Gpus
from evalkit.sandbox.docker.helper_containers import Helpers
from evalkit.sandbox.docker.images import REBUILT, Build, Images, Prebuilt, Source, source_of
from evalkit.sandbox.docker.launcher import Launcher
from evalkit.sandbox.docker.leftovers import remove_from_engine
from evalkit.sandbox.docker.network import Networks
from evalkit.sandbox.docker.survey import Survey
from evalkit.sandbox.docker.volumes import KEPT_DAYS, Volumes, remove_copies
from evalkit.sandbox.settings import SandboxSettings

_log = logging.getLogger("evalkit")
_BASE_BUILD_SEC = 3600
_FIRST_REPORT_SEC = 10


class DockerBackend(Backend):
    reach_engine = staticmethod(connect)

    def __init__(self, settings: SandboxSettings, engine: Engine, gpus: Gpus) -> None:
        super().__init__(settings)
        self._survey = Survey(engine)
        self.capacity = Resources(
            cpus=engine.info["NCPU"],
            memory_mb=engine.info["MemTotal"] >> 20,
            storage_mb=(free_bytes(engine) or 0) >> 20,
            gpus=len(gpus.names),
            gpu_types=tuple(gpus.names.values()),
        )
        self._engine = engine
        self._gpus = gpus
        self._images = Images(engine, settings)
        self._networks = Networks(engine, settings.subnets)
        self._helpers = Helpers(engine, self._images, settings.python_image)
        self._volumes = Volumes(engine, self._helpers)
        self._launcher = Launcher(
            settings, self.capacity, engine, self._networks, self._helpers, self._volumes
        )
        self._architectures, self._looked_at = Architectures(engine), set[str]()
        self._emulated: dict[Source, Deviation] = {}
        self._disk_reports: asyncio.Task[None] | None = None
        self._has_disk_report = asyncio.Event()
        self._compose_files = ComposeFiles(are_trusted=settings.trust_compose)

    @classmethod
    async def start(cls, settings: SandboxSettings) -> Self:
        """Raises `UnmetNeed` if no engine answers."""
        engine = await asyncio.to_thread(cls.reach_engine)
        with suppress(SandboxError):
            if removed := await engine.call(remove_from_engine, engine):
                _log.info("Removed %s of runs that were killed.", count(len(removed), "leftover"))
            await engine.call(remove_copies, engine, KEPT_DAYS)
        if not engine.address.may_be_local:  # Ours are not its GPUs.
            return cls(settings, engine, Gpus({}))
        return cls(settings, engine, await asyncio.to_thread(Gpus.of_host, by_cdi=engine.is_podman))

    @classmethod
    def lacks(cls, environment: Environment, settings: SandboxSettings) -> list[str]:
        return limits.lack_of_user_namespaces(environment, settings)

    def check(self, environment: Environment) -> None:
        super().check(environment)
        for source in self._sources(environment).values():
            if not isinstance(source, Build):
                self._check_if_here(source.image if isinstance(source, Prebuilt) else source)

    def _check_if_here(self, image: str) -> None:
        """The processor of an image that has yet to be pulled is checked by `prepare`."""
        if image not in self._looked_at:
            with suppress(SandboxError):
                inspect = self._engine.api.inspect_image
                found = self._engine.call_now(inspect, rename(image, self.settings))
                if self._architectures.is_foreign(found):
                    self._architectures.check(found)
            self._looked_at.add(image)

    def hold_images(self, environments: Sequence[Environment]) -> AbstractAsyncContextManager[None]:
        sources: list[Source] = []
        for environment in environments:
            with suppress(UnmetNeed):  # `prepare` will report it.
                sources += self._sources(environment).values()
        return self._images.hold(sources)

    def transfers(self) -> Sequence[str]:
        sending = [f"Sending {path} to the engine" for path in sorted(self._volumes.sending)]
        return [*map(str, self._images.transfers.values()), *sending]

    def deviations(self, environment: Environment) -> Sequence[Deviation]:
        sources = {*self._sources(environment).values()}
        return [
            *([REBUILT] if self._images.rebuilt & sources else []),
            *{self._emulated[source] for source in sources & self._emulated.keys()},
            *self._networks.deviations(environment),
            *enforcement.concerning(environment, self._survey.deviations),
        ]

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
                else self._open_alone(environment, images[MAIN_SERVICE], gpus)
            ) as sandbox:
                yield sandbox

    async def _images_for(
        self, environment: Environment, keep_log: KeepLog
    ) -> dict[str, dict[str, Any]]:
        """By service."""
        super().check(environment)
        sources = self._sources(environment)
        for name, folder in environment.bases.items():
            await self._images.get(Build(folder, tag=name), _BASE_BUILD_SEC, keep_log)
        images = {}
        for name, source in sources.items():
            images[name] = image = await self._images.get(
                source, environment.build_timeout_sec, under_service(name, keep_log)
            )
            if self._architectures.is_foreign(image):
                checking = asyncio.to_thread(self._architectures.check, image)
                self._emulated[source] = await shielded(checking)
        main = images[MAIN_SERVICE]
        await self._survey.complete(main, partial(self._open_for_survey, main))
        return images

    def _sources(self, environment: Environment) -> dict[str, Source]:
        """Where each service's image comes from. Raises `UnmetNeed`."""
        if environment.compose:
            return self._compose_files.images(environment)
        return {MAIN_SERVICE: source_of(environment, self.settings)}

    @asynccontextmanager
    async def _watching_disk(self, container: Container, name: str) -> AsyncIterator[None]:
        if not self._engine.disk_folder:
            await self._have_disk_reported()
        storage_mb = container.environment.resources.storage_mb
        with closing(DiskWatch(self._engine, name, storage_mb)) as container.disk:
            await container.settle()  # No work is paid for on a disk that is full already.
            yield

    async def _have_disk_reported(self) -> None:
        """One helper tells all sandboxes how full the disk is that cannot be seen from here."""

        async def follow() -> None:
            try:
                async with self._helpers.running(REPORT_USAGE) as reporter:
                    await follow_reports(self._engine, reporter, self._has_disk_report)
                self._disk_reports = None  # It was stopped, so the next sandbox starts another.
            except SandboxError as error:
                _log.warning("A full disk would go unnoticed: %s.", error)
            finally:
                self._has_disk_report.set()

        self._disk_reports = self._disk_reports or asyncio.create_task(follow())
        with suppress(TimeoutError):
            await asyncio.wait_for(self._has_disk_report.wait(), _FIRST_REPORT_SEC)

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
            helpers=self._helpers,
            volumes=self._volumes,
            settings=self.settings,
        )
        bundle = outbound.bundle_for(self.settings, environment)
        try:
            main = await project.start(images, gpus, self._survey.refused, bundle, keep_log)
            await main.set_up()
            async with self._watching_disk(main, project.name):
                yield main
        finally:
            await shielded(project.remove())

    @asynccontextmanager
    async def _open_alone(
        self, environment: Environment, image: Mapping[str, Any], gpus: list[str]
    ) -> AsyncIterator[Sandbox]:
        refused, keep = self._survey.refused, self.settings.keep
        async with (
            self._launcher.open(environment, image, gpus, refused, keep=keep) as container,
            self._watching_disk(container, container.name),
        ):
            yield container

    def _open_for_survey(
        self, image: Mapping[str, Any], resources: Resources, without: Collection[limits.Limit]
    ) -> AbstractAsyncContextManager[Sandbox]:
        bare = {"Id": image["Id"], "Config": {}}  # So that its ENTRYPOINT does not run.
        return self._launcher.open(Environment(resources=resources), bare, [], without, keep=False)

    async def close(self) -> None:
        await shielded(self._close())

    async def _close(self) -> None:
        if reports := self._disk_reports:
            reports.cancel()
            await asyncio.wait([reports])
        await self._engine.retry_removals()
        await self._images.close()
        # A kept container may be on the network. A later run removes what is left here.
        with suppress(SandboxError):
            await self._networks.close()
        self._engine.close()


class PodmanBackend(DockerBackend):
    reach_engine = staticmethod(connect_to_podman)
