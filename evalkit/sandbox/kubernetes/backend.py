"""The Kubernetes backend."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial

from evalkit.core.concurrency import all_of, shielded
from evalkit.core.environment import MAIN_SERVICE, Environment, Network, Resources
from evalkit.core.errors import SandboxError, SetupError
from evalkit.core.results import Deviation
from evalkit.core.sandbox import Sandbox
from evalkit.core.text import count
from evalkit.sandbox import enforcement, limits
from evalkit.sandbox.backend import Backend, KeepLog, under_service
from evalkit.sandbox.docker.compose.trust import ComposeFiles
from evalkit.sandbox.docker.images import REBUILT, Source, source_of
from evalkit.sandbox.kubernetes import admission
from evalkit.sandbox.kubernetes.client import connected
from evalkit.sandbox.kubernetes.images import Image, Images
from evalkit.sandbox.kubernetes.isolation import ByPolicy, Isolation, NoIsolation
from evalkit.sandbox.kubernetes.launch import Site, open_bare, open_trial
from evalkit.sandbox.kubernetes.manifest import resources_of
from evalkit.sandbox.kubernetes.nodes import Nodes
from evalkit.sandbox.kubernetes.options import KubernetesOptions
from evalkit.sandbox.kubernetes.pods import Pods, remove_orphans
from evalkit.sandbox.kubernetes.services import KEEPING_ALIVE, Service, beyond_a_pod, services_of
from evalkit.sandbox.settings import SandboxSettings

_log = logging.getLogger("evalkit")
_ONE_NETWORK = Deviation("compose services", "an address each", "one pod's, and never restarted")
_AS_ROOT = Deviation("ENTRYPOINT", "run as the image's user", "run as root")


class KubernetesBackend(Backend):
    Options = KubernetesOptions
    schedules = True

    def __init__(self, settings: SandboxSettings, site: Site, held: AsyncExitStack) -> None:
        super().__init__(settings)
        self.capacity, self._site, self._held = site.nodes.capacity, site, held
        self.filters_routes = isinstance(site.isolation, ByPolicy)
        self._images = Images(site.pods, self.options, settings)
        held.push_async_callback(self._images.close)
        self._compose_files = ComposeFiles(are_trusted=settings.trust_compose)
        self._run_as_root: set[tuple[object, ...]] = set()
        self._unenforced: Sequence[Deviation] | None = None
        self._trying_limits = asyncio.Lock()
        self._has_warned_of_cache = False

    @classmethod
    async def start(cls, settings: SandboxSettings) -> "KubernetesBackend":
        """Raises `UnmetNeed` if the cluster does not answer, or would refuse every pod."""
        options = cls.options_in(settings)
        async with AsyncExitStack() as held:
            client = await held.enter_async_context(connected(options))
            try:
                await admission.check_access(client)
                if options.cache_claim:
                    await admission.check_claim(client, options.cache_claim)
                nodes = await Nodes.read(client, options)
                pods = Pods(client, options)
                held.push_async_callback(pods.close)
                frame, why_no_links = await admission.frame_for(pods, options, settings)
                site = Site(pods, nodes, frame, Isolation(), settings)
                if why_no_links:
                    site = replace(site, isolation=await _other_isolation(site, why_no_links, held))
                if removed := await remove_orphans(client):
                    _log.info("Removed %s of runs that were killed.", count(len(removed), "pod"))
            except SandboxError as error:
                raise client.unusable(error) from None
            return cls(settings, site, held.pop_all())

    @classmethod
    async def clean(cls, settings: SandboxSettings, *, kept_too: bool) -> list[str]:
        async with connected(cls.options_in(settings)) as client:
            try:
                return await remove_orphans(client, kept_too=kept_too)
            except SandboxError as error:
                raise client.unusable(error) from None

    @classmethod
    def lacks(cls, environment: Environment, settings: SandboxSettings) -> list[str]:
        return limits.lack_of_user_namespaces(environment, settings)

    def check(self, environment: Environment) -> None:
        lacks = self.lacks(environment, self.settings) + self._site.isolation.lacks(environment)
        if environment.compose:
            document = self._compose_files.document(environment)
            if beyond := ", ".join(beyond_a_pod(environment, document)):
                lacks.append(f"Docker, since a pod cannot give its compose file {beyond}")
        each = [resources_of(it, environment) for it in self._services(environment)]
        cpus, memory_mb = sum(it.cpus for it in each), sum(it.memory_mb for it in each)
        whole = replace(environment.resources, cpus=cpus, memory_mb=memory_mb)
        nearest = self._site.nodes.nearest(whole)
        limits.check_needs(replace(environment, resources=whole), nearest, *lacks)

    def places_for(self, resources: Resources) -> float:
        return self._site.nodes.places_for(replace(resources, fixed_subnet=False))

    def transfers(self) -> Sequence[str]:
        return [*self._images.transfers(), *self._site.pods.waits()]

    def deviations(self, environment: Environment) -> Sequence[Deviation]:
        sources = self._sources(environment)
        found = enforcement.concerning(environment, self._unenforced or ())
        found += [REBUILT] if self._images.rebuilt & {*sources.values()} else []
        stated = [resources_of(it, environment).cpus for it in self._services(environment)]
        if (cpus := self._site.frame.default_cpus) and not all(stated):
            found.append(Deviation("CPU limit", "none", f"the namespace's default of {cpus}"))
        found += [_ONE_NETWORK] if len(sources) > 1 else []
        return [*found, _AS_ROOT] if environment.image_source in self._run_as_root else found

    async def prepare(self, environment: Environment, keep_log: KeepLog) -> str:
        images = await self._images_for(environment, keep_log)
        await self._try_limits()
        return images[MAIN_SERVICE].id

    @asynccontextmanager
    async def open(self, environment: Environment, keep_log: KeepLog) -> AsyncIterator[Sandbox]:
        images = await self._images_for(environment, keep_log)
        services = self._services(environment)
        if environment.mounts and "emptyDir" in self._site.frame.cache:
            self._warn_of_cache()
        site = replace(self._site, settings=self.settings)
        async with open_trial(site, environment, services, images, keep_log) as sandbox:
            yield sandbox

    async def close(self) -> None:
        await shielded(self._held.aclose())

    def _services(self, environment: Environment) -> list[Service]:
        document = self._compose_files.document(environment) if environment.compose else None
        return services_of(environment, document)

    def _sources(self, environment: Environment) -> dict[str, Source]:
        if environment.compose:
            return self._compose_files.images(environment)
        return {MAIN_SERVICE: source_of(environment, self.settings)}

    async def _images_for(self, environment: Environment, keep_log: KeepLog) -> Mapping[str, Image]:
        """By service."""
        self.check(environment)
        sources = self._sources(environment)
        jobs = [
            partial(self._images.get, source, environment, under_service(name, keep_log))
            for name, source in sources.items()
        ]
        images = dict(zip(sources, await all_of(jobs, len(jobs)), strict=True))
        image = images[MAIN_SERVICE]
        if not image.user:
            raise SetupError(
                f"the image's `sh` does not run ({image.complaint}). It needs one, and must be "
                "built for the nodes' architecture"
            )
        main = next(it for it in self._services(environment) if it.name == MAIN_SERVICE).stated
        is_root = main["user"] in limits.ROOT_NAMES if "user" in main else image.user.is_root
        starts_programs = main.get("entrypoint") or main.get("command") != KEEPING_ALIVE
        if not is_root and (image.has_entrypoint or starts_programs):
            self._run_as_root.add(environment.image_source)
        return images

    async def _try_limits(self) -> None:
        """Once, in the helper's image. A cluster has its own limit on processes, or none."""
        environment = Environment(self.settings.python_image, network=Network("public"))
        async with self._trying_limits:
            if self._unenforced is None:
                tried = enforcement.unenforced_limits(self, environment, ("memory", "cpus"))
                self._unenforced = await tried

    def _warn_of_cache(self) -> None:
        if not self._has_warned_of_cache:
            self._has_warned_of_cache = True
            _log.warning(
                "The cluster refuses a folder on its nodes, so agent programs and data are sent "
                "to every pod. Name a volume for them in `sandbox.backend.cache_claim`."
            )


async def _other_isolation(site: Site, why_no_links: str, held: AsyncExitStack) -> Isolation:
    """For pods whose interfaces cannot be taken away."""
    if KubernetesBackend.options_in(site.settings).isolation == "interface":
        return NoIsolation(why_no_links)
    policy = ByPolicy(partial(open_bare, site))
    held.push_async_callback(policy.close)
    if not (fault := await policy.fault()):
        return policy
    await policy.close()
    return NoIsolation(f"{why_no_links}, and {fault} (see docs/kubernetes.md)")
