"""Makes sure that nodes can have an image, and finds out from a pod what the image is like.

evalkit need not reach the registry for that, and needs a Docker engine only to build.
"""

import asyncio
import json
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from evalkit.core.environment import Environment, HealthCheck
from evalkit.core.errors import SetupError, UnmetNeed
from evalkit.core.secrets import redact_bytes
from evalkit.sandbox.backend import KeepLog
from evalkit.sandbox.docker import images as docker
from evalkit.sandbox.docker.engine import Engine, connect
from evalkit.sandbox.docker.images import Build, Names, Prebuilt, Source
from evalkit.sandbox.kubernetes.client import Object
from evalkit.sandbox.kubernetes.options import KubernetesOptions
from evalkit.sandbox.kubernetes.pod import ImageMissing
from evalkit.sandbox.kubernetes.pods import Pods
from evalkit.sandbox.kubernetes.services import check_from
from evalkit.sandbox.kubernetes.status import State
from evalkit.sandbox.kubernetes.toolbox import Identity
from evalkit.sandbox.names import unique_name
from evalkit.sandbox.settings import SandboxSettings

_log = logging.getLogger("evalkit")
_BASE_BUILD_SEC = _SURVEY_SEC = 3600
_NO_PROGRAM = "/evalkit-no-such-program"
# A line each for its user, group, other groups, home and folder.
_LOOK = """\
while read -r name first others; do
  case $name in Uid: | Gid:) echo "$first" ;; Groups:) echo "$first $others" ;; esac
done < /proc/self/status > /dev/termination-log
printf '%s\\n' "$HOME" "$PWD" >> /dev/termination-log"""
_SMALL = {"requests": {"cpu": "0", "memory": "16Mi"}, "limits": {"cpu": "1", "memory": "128Mi"}}


@dataclass(frozen=True)
class Image:
    reference: Mapping[str, str]
    """The part of a container's manifest that names it."""
    id: str
    user: Identity | None
    """`None` if its `sh` does not run."""
    workdir: str = "/"
    has_entrypoint: bool = False
    """Known only if its user is not root."""
    health_check: HealthCheck | None = None
    """Known only if the task has its Dockerfile."""
    complaint: str = ""


class Images:
    def __init__(self, pods: Pods, options: KubernetesOptions, settings: SandboxSettings) -> None:
        self._pods, self._registry, self._settings = pods, options.registry, settings
        self._names = Names(settings)
        self._jobs: dict[str | Build, asyncio.Task[Image]] = {}
        self._builder: tuple[Engine, docker.Images] | None = None
        self._connecting = asyncio.Lock()
        self.rebuilt: set[Source] = set()
        """Those that were built because they could not be pulled."""

    def transfers(self) -> Sequence[str]:
        return list(map(str, self._builder[1].transfers.values())) if self._builder else ()

    async def get(self, source: Source, environment: Environment, keep_log: KeepLog) -> Image:
        """Raises `SetupError`, or `UnmetNeed` for a build that cannot reach the nodes."""
        if not isinstance(source, Prebuilt):
            return await self._once(source, environment, keep_log)
        if source not in self.rebuilt:
            try:
                image = await self._once(source.image, environment, keep_log)
                return replace(image, health_check=dockerfile_health_check(source.build))
            except ImageMissing as not_pulled:
                if not self._registry:
                    raise
                image = await self._once(source.build, environment, keep_log)
                _log.warning(f"Built an image from its Dockerfile, as a deviation: {not_pulled}")
                self.rebuilt.add(source)
        return await self._once(source.build, environment, keep_log)

    async def close(self) -> None:
        for job in self._jobs.values():
            job.cancel()
        await asyncio.gather(*self._jobs.values(), return_exceptions=True)
        if self._builder:
            await self._builder[1].close()
            self._builder[0].close()

    async def _once(
        self, source: str | Build, environment: Environment, keep_log: KeepLog
    ) -> Image:
        """A failure is not remembered."""
        job = self._jobs.get(source)
        if not job or (job.done() and job.exception()):
            job = self._jobs[source] = asyncio.create_task(self._get(source, environment, keep_log))
        return await asyncio.shield(job)

    async def _get(self, source: str | Build, environment: Environment, keep_log: KeepLog) -> Image:
        name = await self._names.of(source)
        if isinstance(source, str):
            try:
                return await self._survey(name, "IfNotPresent")
            except ImageMissing as error:
                raise ImageMissing(f"cannot pull {name}: {error}") from None
        pushed = self._registry and f"{self._registry.rstrip('/')}/{name.rpartition('/')[2]}"
        try:
            # Without a registry, the name would be looked up on Docker Hub, where it is not ours.
            policy = "IfNotPresent" if pushed else "Never"
            image = await self._survey(pushed or name, policy, must_pull=False)
        except ImageMissing:
            if not pushed:
                raise UnmetNeed(
                    "it needs a registry for the image of its Dockerfile: set "
                    f"`sandbox.backend.registry`, or load the image {name} on every node"
                ) from None
            failure = await self._build_and_push(source, pushed, environment, keep_log)
            try:  # Even after a failure, since another run may have pushed it meanwhile.
                image = await self._survey(pushed, "IfNotPresent", must_pull=not failure)
            except ImageMissing as error:
                raise SetupError(
                    f"cannot push {pushed} (see `docker login`): {failure}"
                    if failure
                    else f"cannot pull {pushed} (see `sandbox.backend.pull_secrets`): {error}"
                ) from None
        return replace(image, health_check=dockerfile_health_check(source))

    async def _build_and_push(
        self, build: Build, pushed: str, environment: Environment, keep_log: KeepLog
    ) -> str:
        """Why the push failed, or blank."""
        async with self._connecting:
            if not self._builder:
                try:
                    engine = await asyncio.to_thread(connect)
                except UnmetNeed as need:
                    raise UnmetNeed(f"it needs Docker here to build {pushed}. {need}") from None
                self._builder = engine, docker.Images(engine, self._settings)
        _, builder = self._builder
        for name, folder in environment.bases.items():
            await builder.get(Build(folder, tag=name), _BASE_BUILD_SEC, keep_log)
        async with builder.hold([build]):
            image = await builder.get(build, environment.build_timeout_sec, keep_log)
            outcome = await builder.push(image["Id"], pushed)
        if outcome.failure:
            keep_log("push.log", redact_bytes(outcome.log))
        return outcome.failure

    async def _survey(self, name: str, policy: str, *, must_pull: bool = True) -> Image:
        reference = {"image": name, "imagePullPolicy": policy}
        look = {"command": ["/bin/sh", "-c", _LOOK.replace("$", "$$")]}
        state = await self._ending(reference | look, must_pull)
        lines = state.message.splitlines()
        if state.exit_code != 0 or len(lines) != 5:
            return Image(reference, state.image_id, None, complaint=str(state))
        uid, gid, groups, home, folder = lines
        user = Identity(uid, gid, tuple(groups.split()), home)
        image = Image(reference, state.image_id, user, folder)
        if user.is_root:
            return image
        # Only an image without an ENTRYPOINT takes its arguments for a program.
        state = await self._ending({**reference, "args": [_NO_PROGRAM]}, must_pull, may_run=True)
        return replace(image, has_entrypoint=_NO_PROGRAM not in state.message)

    async def _ending(self, container: Object, must_pull: bool, *, may_run: bool = False) -> State:
        """How a pod of that one container ends."""
        spec = {
            "containers": [{"name": "look", "resources": _SMALL, **container}],
            "activeDeadlineSeconds": _SURVEY_SEC,
        }
        metadata = {"name": unique_name(Environment()).replace("-", "-image-", 1)}
        async with self._pods.open({"metadata": metadata, "spec": spec}) as pod:
            await pod.until_begun(["look"], must_pull=must_pull)
            if not may_run:
                await pod.until_ended("look")
            if (state := pod.state("look")).exit_code != 0:  # Any run may remove a pod that ended.
                pod.check()
            return state


def dockerfile_health_check(build: Build) -> HealthCheck | None:
    """That of the Dockerfile's last stage. Kubernetes ignores an image's own."""
    path = Path(build.context, build.dockerfile)
    text = build.inline or path.read_text("utf-8-sig", "replace")
    stage = re.split(r"(?im)^\s*FROM\s", re.sub(r"\\\s*\n", " ", text))[-1]
    found = re.findall(r"(?im)^\s*HEALTHCHECK\s+((?:--\S+\s+)*)(?:CMD\s+(.*\S)|NONE)", stage)
    if not (found and (command := found[-1][1])):
        return None
    options = dict(re.findall(r"--(\S+)=(\S+)", found[-1][0].replace("start-", "start_")))
    try:
        test = ["CMD", *map(str, json.loads(command))] if command[0] == "[" else None
    except ValueError:  # It is the shell's `[`.
        test = None
    return check_from(test or ["CMD-SHELL", command], options)
