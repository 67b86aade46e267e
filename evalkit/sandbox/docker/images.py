"""Builds and pulls images, each once, through the `docker` or `podman` command."""

import asyncio
import logging
import os
import re
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from evalkit.core.concurrency import shielded
from evalkit.core.digest import digest_folder, digest_value
from evalkit.core.environment import Environment, is_pinned
from evalkit.core.errors import SetupError
from evalkit.core.results import Deviation
from evalkit.core.secrets import redact_bytes
from evalkit.core.text import one_line
from evalkit.sandbox import outbound
from evalkit.sandbox.backend import KeepLog
from evalkit.sandbox.docker import podman
from evalkit.sandbox.docker.command import Outcome, run_program
from evalkit.sandbox.docker.dockerfile import (
    BUNDLE_IN_CONTEXT,
    adapt,
    bases_of,
    has_heredoc,
    in_full,
    rename,
)
from evalkit.sandbox.docker.engine import Engine, EngineRefusal
from evalkit.sandbox.docker.image_store import ImageStore
from evalkit.sandbox.docker.registries import PullRefused, Registries, is_refusal
from evalkit.sandbox.settings import SandboxSettings

_log = logging.getLogger("evalkit")
REBUILT = Deviation("prebuilt images", "the makers' own", "some built from their Dockerfiles")
_AT_ONCE = 4
# Only the engine's own builder sees its images. An attestation would give each build a new id.
_BUILDKIT = {"BUILDX_BUILDER": "default", "BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}
_OLD_BUILDER = re.compile(rb"^Sending build context|legacy builder", re.M)
# A task's limit for its build allows for neither this machine's network nor other pulls.
_PULL_SEC = 3600
_LAYER = re.compile(rb"^([0-9a-f]{12}): (Pulling fs layer|Already exists|Pull complete)", re.M)
_STEP = re.compile(rb"^(?:Step |(?:\[\d+/\d+\] )?STEP |#\d+ \[(?:\S+ +)? *)(\d+)/(\d+)", re.M)


class Transfer:
    def __init__(self, title: str) -> None:
        self.title, self._started = title, time.monotonic()
        self._state = "queued"
        self._layers: dict[bytes, bool] = {}

    def __str__(self) -> str:
        elapsed = timedelta(seconds=round(time.monotonic() - self._started))
        return f"{self.title}: {self._state}, {elapsed}"

    def report(self, state: str) -> None:
        self._state = state

    def read(self, output: bytes) -> None:
        if layers := _LAYER.findall(output):
            self._layers |= {layer: state != b"Pulling fs layer" for layer, state in layers}
            self._state = f"{sum(self._layers.values())} of {len(self._layers)} layers"
        for step, steps in _STEP.findall(output):
            self._state = f"step {int(step)} of {int(steps)}"


@dataclass(frozen=True)
class Build:
    context: Path
    dockerfile: str = "Dockerfile"
    inline: str = ""
    """The Dockerfile's text, where it is in no file."""
    flags: tuple[str, ...] = ()
    tag: str = ""
    """By default, it is named for its content."""


@dataclass(frozen=True)
class Prebuilt:
    """An image that is pinned by digest, and the build to fall back on if it cannot be pulled."""

    image: str
    build: Build


Source = str | Build | Prebuilt


def source_from(image: str | None, build: Build | None) -> Source | None:
    if image and build and is_pinned(image):
        return Prebuilt(image, build)
    return image or build


def source_of(environment: Environment, settings: SandboxSettings) -> Source:
    """Where the image of a lone container comes from."""
    build = Build(environment.build) if environment.build else None
    return source_from(environment.image, build) or settings.default_image


class Names:
    """What images are called after the user's settings, which takes no engine to tell."""

    def __init__(self, settings: SandboxSettings) -> None:
        self._settings = settings
        self._digests: dict[Build, str] = {}

    async def of(self, source: str | Build) -> str:
        if isinstance(source, str):
            return rename(source, self._settings)
        if source.tag:
            return rename(source.tag, self._settings)
        if source not in self._digests:
            try:
                self._digests[source] = await asyncio.to_thread(self._digest, source)
            except OSError as error:
                raise SetupError(f"cannot read {error.filename}: {error.strerror}") from None
        return f"evalkit/build:{self._digests[source]}"

    def _digest(self, build: Build) -> str:
        context, bundle = build.context, outbound.read_bundle(self._settings)
        # Folders and links count too: an empty or linked folder changes what COPY makes.
        entries = sorted(str(path.relative_to(context)) for path in context.rglob("*"))
        files = digest_folder(context, with_modes=True)
        return digest_value([files, entries, self.dockerfile(build, bundle), bundle, *build.flags])

    def dockerfile(self, build: Build, bundle: bytes) -> str:
        path = build.context / build.dockerfile
        text = build.inline or path.read_text("utf-8-sig", "surrogateescape")
        return adapt(text, self._settings, with_bundle=bool(bundle))


class Images:
    def __init__(self, engine: Engine, settings: SandboxSettings) -> None:
        self._engine = engine
        self._settings = settings
        self._store, self._registries = ImageStore(engine, settings), Registries()
        self._names = Names(settings)
        self._jobs: dict[str, asyncio.Task[Outcome]] = {}
        self._uses_podman = engine.is_podman and bool(shutil.which("podman"))
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self.transfers: dict[str, Transfer] = {}
        self.rebuilt: set[Source] = set()
        """Those that were built because they could not be pulled."""

    @asynccontextmanager
    async def hold(self, sources: Iterable[Source]) -> AsyncIterator[None]:
        """See `Backend.hold_images`."""
        names, standbys = set(), set()
        for source in sources:
            with suppress(SetupError):  # `get` will report it.
                names.add(await self._names.of(self._chosen(source)))
                if isinstance(source, Prebuilt):
                    standbys.add(await self._names.of(source.build))
        async with self._store.hold(names, standbys):
            yield

    async def get(self, source: Source, timeout_sec: float, keep_log: KeepLog) -> dict[str, Any]:
        """The engine's description of the image. Raises `SetupError`."""
        try:
            return await self._get(self._chosen(source), timeout_sec, keep_log)
        except PullRefused:
            raise
        except SetupError as error:
            if not isinstance(source, Prebuilt) or source in self.rebuilt:
                raise
            not_pulled = error
        try:
            image = await self._get(source.build, timeout_sec, keep_log)
        except SetupError as not_built:
            raise SetupError(f"{not_pulled}; and {not_built}") from None
        self._store.not_coming(await self._names.of(source.image))
        if source not in self.rebuilt:
            _log.warning(f"Built an image from its Dockerfile, as a deviation: {not_pulled}")
            self.rebuilt.add(source)
        return image

    async def push(self, image_id: str, name: str) -> Outcome:
        """Send an image to a registry under that name, which the engine does not keep."""
        await self._engine.call(self._engine.api.tag, image_id, *name.rsplit(":", 1))
        transfer = self.transfers[name] = Transfer(f"Pushing {name}")
        _log.info(transfer.title)
        try:
            async with self._turns:
                return await self._docker(["push", "--", name], _PULL_SEC, transfer)
        finally:
            del self.transfers[name]
            await shielded(self._engine.find(self._engine.api.remove_image, name))

    async def close(self) -> None:
        jobs = list(self._jobs.values())
        for job in jobs:
            job.cancel()
        await asyncio.gather(*jobs, return_exceptions=True)
        await self._store.close()

    def _chosen(self, source: Source) -> str | Build:
        if isinstance(source, Prebuilt):
            return source.build if source in self.rebuilt else source.image
        return source

    async def _get(
        self, source: str | Build, timeout_sec: float, keep_log: KeepLog
    ) -> dict[str, Any]:
        """A failure is not remembered."""
        build = source if isinstance(source, Build) else None
        name = await self._names.of(source)
        if found := await self._engine.find(self._describe, name):
            self._store.found(name)
            return dict(found)
        if name not in self._jobs:
            self._jobs[name] = asyncio.create_task(self._bring(name, source, timeout_sec))
            self._jobs[name].add_done_callback(lambda _: self._jobs.pop(name))
        outcome = await asyncio.shield(self._jobs[name])
        if outcome.log:
            keep_log("build.log" if build else "pull.log", redact_bytes(outcome.log))
        if not build and is_refusal(outcome):
            raise PullRefused(f"cannot pull {name}: {outcome.failure}")
        if outcome.failure:
            verb = f"build {build.context}" if build else f"pull {name}"
            raise SetupError(f"cannot {verb}: {outcome.failure}")
        return await self._engine.call(self._describe, name)

    def _describe(self, name: str) -> dict[str, Any]:
        image = dict(self._engine.api.inspect_image(name))  # type: ignore[no-untyped-call]
        if self._engine.is_podman:
            check = podman.health_check_of(self._engine.api, image["Id"])
            image["Config"] = (image["Config"] or {}) | {"Healthcheck": check}
        return image

    async def _bring(self, name: str, source: str | Build, timeout_sec: float) -> Outcome:
        if await self._engine.find(self._engine.api.inspect_image, name):
            return Outcome()
        if isinstance(source, Build):
            transfer = Transfer(f"Building {Path(*source.context.parts[-2:])}")
            make = partial(self._build, name, source, timeout_sec, transfer)
        else:
            transfer = Transfer(f"Pulling {name.partition('@')[0]}")
            make = partial(self._pull, name, timeout_sec, transfer)
        _log.info(transfer.title)
        others = await self._store.ids_of_others()
        self.transfers[name] = transfer
        try:
            outcome = await make()
            if "no space left" in outcome.failure and await self._store.remove_idle():
                outcome = await make()
        finally:
            del self.transfers[name]
        # The default image serves every run, and other Dockerfiles build on one that has a tag.
        lasting = (self._settings.default_image, self._settings.python_image)
        stays = source.tag if isinstance(source, Build) else source in lasting
        if not (outcome.failure or stays):
            image = await self._engine.call(self._engine.api.inspect_image, name)
            if image["Id"] in others:  # Under another name. Removing ours could remove theirs.
                self._store.not_coming(name)
            else:
                self._store.arrived(name, image, is_pulled=isinstance(source, str))
        return outcome

    async def _pull(self, name: str, timeout_sec: float, transfer: Transfer) -> Outcome:
        arguments = ["pull", "--", in_full(name) if self._uses_podman else name]

        async def pull() -> Outcome:
            async with self._turns:
                return await self._docker(arguments, max(timeout_sec, _PULL_SEC), transfer)

        return await self._registries.pull(name, pull, transfer.report)

    async def _build(
        self, name: str, build: Build, timeout_sec: float, transfer: Transfer
    ) -> Outcome:
        try:
            dockerfile = self._names.dockerfile(build, b"")
        except OSError as error:
            return Outcome(one_line(str(error)))
        # A build that pulled them itself would not wait for a registry that refuses.
        for base in bases_of(dockerfile):
            try:
                await self._engine.call(self._engine.api.inspect_image, base)
            except EngineRefusal:
                if is_refusal(pulled := await self._pull(base, timeout_sec, transfer)):
                    return pulled
        outcome = await self._run_build(name, build, timeout_sec, transfer)
        if outcome.failure and _OLD_BUILDER.search(outcome.log) and has_heredoc(dockerfile):
            needs = "Its heredocs need Docker 23 or later, with the plugin `docker-buildx`"
            return Outcome(f"{outcome.failure}. {needs}", outcome.log)
        return outcome

    async def _run_build(
        self, name: str, build: Build, timeout_sec: float, transfer: Transfer
    ) -> Outcome:
        async with self._turns:
            with tempfile.TemporaryDirectory(prefix="evalkit-build-") as scratch:
                try:
                    source = await shielded(asyncio.to_thread(self._stage, build, Path(scratch)))
                except OSError as error:
                    return Outcome(one_line(str(error)))
                arguments = ["build", "-t", name, *await self._flags(), *source]
                return await self._docker(arguments, timeout_sec, transfer)

    async def _flags(self) -> list[str]:
        # The values come from the environment, where other users cannot read a proxy's password.
        flags = [f"--build-arg={name}" for name in outbound.build_variables(self._settings)]
        if self._settings.build_network:
            flags.append(f"--network={self._settings.build_network}")
        elif not await self._engine.find(self._engine.api.inspect_network, "bridge"):
            flags.append("--network=none")  # BuildKit would fail every RUN for want of it.
        if self._uses_podman:
            flags.append("--format=docker")  # Its own format drops HEALTHCHECK and SHELL.
        return [*flags, "--force-rm"]

    def _stage(self, build: Build, scratch: Path) -> list[str]:
        """The arguments that name the Dockerfile and its context, leaving the task's own alone."""
        context, bundle = build.context, outbound.read_bundle(self._settings)
        dockerfile = scratch / "Dockerfile"
        dockerfile.write_text(self._names.dockerfile(build, bundle), "utf-8", "surrogateescape")
        # BuildKit keeps the files of the last context of a name, and tells them apart only by size
        # and time. Every task's folder is called `environment`.
        unique = scratch / scratch.name
        if not bundle:
            unique.symlink_to(context.resolve())
        else:
            context = shutil.copytree(context, unique, symlinks=True)
            context.chmod(0o755)
            ignore = context / ".dockerignore"
            rules = ignore.read_bytes() if ignore.is_file() else b""
            rules += f"\n!{BUNDLE_IN_CONTEXT}\n".encode()
            for path, content in ((context / BUNDLE_IN_CONTEXT, bundle), (ignore, rules)):
                path.unlink(missing_ok=True)  # It may be a link to a file outside the copy.
                path.write_bytes(content)
                path.chmod(0o644)
        return [*build.flags, "-f", str(dockerfile), str(unique)]

    async def _docker(
        self, arguments: Sequence[str], timeout_sec: float, transfer: Transfer
    ) -> Outcome:
        transfer.report("started")
        variables = {**os.environ, **outbound.build_variables(self._settings)}
        variables |= self._engine.command_variables() | _BUILDKIT
        if self._engine.is_podman:
            variables["DOCKER_BUILDKIT"] = "0"  # It builds with Buildah.
        program = ["podman", f"--url={self._engine.host}"] if self._uses_podman else ["docker"]
        return await run_program([*program, *arguments], timeout_sec, variables, transfer.read)
