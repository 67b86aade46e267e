"""A trial's pod from its manifest to its removal: furnished, cut off, started and kept alive."""

import logging
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from evalkit.core.archives import pack_files
from evalkit.core.concurrency import shielded
from evalkit.core.environment import MAIN_SERVICE, Environment
from evalkit.core.errors import SetupError
from evalkit.core.secrets import redact_bytes
from evalkit.core.text import one_line
from evalkit.sandbox import limits, outbound
from evalkit.sandbox.backend import KeepLog
from evalkit.sandbox.base import DEFAULT_WORKDIR, finish
from evalkit.sandbox.kubernetes import helper, toolbox
from evalkit.sandbox.kubernetes.client import Object
from evalkit.sandbox.kubernetes.helper import Helper
from evalkit.sandbox.kubernetes.images import Image
from evalkit.sandbox.kubernetes.isolation import Isolation
from evalkit.sandbox.kubernetes.manifest import CONTENT, Frame, TrialPod, bare_pod, resources_of
from evalkit.sandbox.kubernetes.nodes import Nodes
from evalkit.sandbox.kubernetes.pods import Pods
from evalkit.sandbox.kubernetes.sandbox import PodContainer
from evalkit.sandbox.kubernetes.services import Service, Volume, host_lines, host_names
from evalkit.sandbox.kubernetes.toolbox import Identity
from evalkit.sandbox.owner import ownership
from evalkit.sandbox.settings import SandboxSettings
from evalkit.sandbox.shipping import folder_archive, folder_key

_log = logging.getLogger("evalkit")
_KEPT_DAYS = 7
_HOSTS = Volume("/etc/hosts", "hosts", b"")


@dataclass(frozen=True)
class Site:
    """Where a run's pods are made, and how."""

    pods: Pods
    nodes: Nodes
    frame: Frame
    isolation: Isolation
    settings: SandboxSettings


def open_bare(site: Site, environment: Environment) -> AbstractAsyncContextManager[Helper]:
    """A pod that stays with its first container, and runs nothing of a task."""
    return _open(site, bare_pod(environment, site.frame))


@asynccontextmanager
async def open_trial(
    site: Site,
    environment: Environment,
    services: Sequence[Service],
    images: Mapping[str, Image],
    keep_log: KeepLog,
) -> AsyncIterator[PodContainer]:
    """Gives `main`, once every service is healthy."""
    settings, bundle = site.settings, outbound.bundle_for(site.settings, environment)
    names = host_names(services) if environment.compose else []
    if environment.compose:
        shared = [_HOSTS, Volume(str(outbound.BUNDLE_PATH), "bundle", bundle, is_read_only=True)]
        shared = shared[: 2 if bundle else 1]
        services = [replace(it, volumes=[*it.volumes, *shared]) for it in services]
    folders = {it: await _folder_of(it) for service in services for it in service.volumes}
    variables = outbound.sandbox_variables(settings, environment, bundle, names)
    builder = TrialPod(environment, site.frame, variables, folders)
    memory_mb = {it.name: _memory_limit_mb(site, it, environment) for it in services}
    for service in services:
        builder.add(service, images[service.name], memory_mb[service.name])
    if environment.compose:
        builder.share_with_helper(_HOSTS)  # It connects to services by their names.
    manifest = builder.manifest
    manifest["spec"] |= site.nodes.placement(environment.resources)
    manifest["metadata"]["annotations"] |= ownership(keep=settings.keep)

    async with _open(site, manifest) as pods_helper, AsyncExitStack() as opened:
        await pods_helper.fill_toolbox()
        await site.isolation.start(pods_helper, environment)
        await _furnish(pods_helper, folders, services)
        await pods_helper.hand_over()
        await pods_helper.pod.until_begun([it["name"] for it in manifest["spec"]["containers"]])
        containers: dict[str, PodContainer] = {}
        for service in services:
            own = environment if service.name == MAIN_SERVICE else Environment()
            container = containers[service.name] = PodContainer(
                service.name,
                own,
                _workdir(service, images[service.name], own),
                memory_mb[service.name],
                user=_default_user(service, images[service.name]),
                helper=pods_helper,
                isolation=site.isolation,
                services=containers,
                settings=settings,
            )
            opened.push_async_callback(lambda it: shielded(it.release()), container)
            container.neighbours = names
        await _wait_until_healthy(services, images, containers, keep_log)
        main = containers[MAIN_SERVICE]
        is_lone = not environment.compose
        await main.set_up(*(bundle, images[MAIN_SERVICE].health_check) if is_lone else ())
        for container in containers.values():
            container.has_worked = container.is_sidecar  # The agent may break them.
        pods_helper.pod.is_kept = settings.keep
        yield main


@asynccontextmanager
async def _open(site: Site, manifest: Object) -> AsyncIterator[Helper]:
    """The helper of a new pod, as soon as its first container runs."""
    async with site.pods.open(manifest) as pod:
        await pod.until_begun([helper.FIRST])
        if not (state := pod.state(helper.FIRST)).is_running:
            pod.check()
            raise SetupError(
                f"the pod's helper did not start ({state}): see `sandbox.helper_image`"
            )
        pods_helper = Helper(pod, site.frame.lease_sec)
        try:
            yield pods_helper
        finally:
            await shielded(_leave(pods_helper))


async def _leave(pods_helper: Helper) -> None:
    await pods_helper.close()
    if (pod := pods_helper.pod).is_kept:
        await pods_helper.renew(_KEPT_DAYS * 86_400)
        _log.warning(
            "Kept a sandbox for %d days. Enter it with: kubectl exec -it -n %s %s -c main -- sh",
            *(_KEPT_DAYS, pod.client.namespace, pod.name),
        )


async def _folder_of(volume: Volume) -> str:
    if volume.is_cached and isinstance(volume.source, Path):
        return await folder_key(volume.source)
    return volume.name


async def _furnish(
    pods_helper: Helper, folders: Mapping[Volume, str], services: Sequence[Service]
) -> None:
    for folder, volume in {folder: volume for volume, folder in folders.items()}.items():
        place, source = helper.CACHE if volume.is_cached else helper.FILES, volume.source
        if volume is _HOSTS:  # A pod's own aliases cannot have an underscore, as services can.
            usual = (await finish(await pods_helper.start("cat /etc/hosts")))[1]
            source = "\n".join([usual, *host_lines(services), ""]).encode()
        if isinstance(source, bytes):
            await pods_helper.send(place, folder, iter([pack_files({CONTENT: source}).read()]))
        elif source:
            await pods_helper.send(place, folder, folder_archive(source))


async def _wait_until_healthy(
    services: Sequence[Service],
    images: Mapping[str, Image],
    containers: Mapping[str, PodContainer],
    keep_log: KeepLog,
) -> None:
    """Raises `SetupError` as `compose up --wait` would fail, and for a `main` that has ended."""
    pod, is_lone = containers[MAIN_SERVICE].pod, len(services) == 1
    for service in services:
        container, failure = containers[service.name], ""
        check = service.health_check(images[service.name].health_check)
        if service.runs_once:
            await pod.until_ended(container.name)
        elif check and containers[MAIN_SERVICE].environment.compose:
            argv = toolbox.until_healthy(check)
            try:
                status, printed = await finish(await container.start_process(argv, None, {}, "."))
            except SetupError as error:
                status, printed = 1, str(error)
            failure = f"is not healthy: {one_line(printed[-300:])}" if status else ""
        pod.check()
        state = pod.state(container.name)
        if state.exit_code != 0 if service.runs_once else not state.is_running:
            failure = f"has ended ({state})"
        if failure and is_lone:
            raise SetupError(
                f"the container {failure}. Its image needs `sh` and `sleep`, and an ENTRYPOINT "
                "must end by running its arguments."
            )
        if failure:
            keep_log("compose.log", redact_bytes(pod.report().encode(errors="replace")))
            raise SetupError(f"the compose services did not start: '{service.name}' {failure}")


def _memory_limit_mb(site: Site, service: Service, environment: Environment) -> int:
    own = replace(environment, resources=resources_of(service, environment))
    return limits.memory_limit_mb(own, site.nodes.capacity)


def _workdir(service: Service, image: Image, environment: Environment) -> str:
    is_default = service.name == MAIN_SERVICE and not environment.names_image
    usual = DEFAULT_WORKDIR if is_default and image.workdir == "/" else image.workdir
    return str(environment.workdir or service.stated.get("working_dir") or usual)


def _default_user(service: Service, image: Image) -> Identity | str | None:
    """`None` for a sidecar that does not run as root, and so cannot change its user."""
    user: Identity | str | None = service.stated.get("user") or image.user
    is_root = user.is_root if isinstance(user, Identity) else user in limits.ROOT_NAMES[1:]
    return user if is_root or service.name == MAIN_SERVICE else None
