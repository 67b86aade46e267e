"""The bubblewrap backend."""

import logging
import os
import secrets
import shutil
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from evalkit.core.concurrency import shielded
from evalkit.core.environment import Environment, Resources
from evalkit.core.errors import EvalkitError, SandboxError, SetupError, UnmetNeed
from evalkit.core.sandbox import Sandbox
from evalkit.sandbox import limits, outbound
from evalkit.sandbox.backend import Backend, KeepLog
from evalkit.sandbox.bubblewrap import kept_folder, layout
from evalkit.sandbox.bubblewrap.sandbox import ROOT_NAMES, BubblewrapSandbox
from evalkit.sandbox.health import wait_until_healthy
from evalkit.sandbox.owner import this_process
from evalkit.sandbox.settings import SandboxSettings

_log = logging.getLogger("evalkit")


class BubblewrapBackend(Backend):
    name = "bubblewrap"

    def __init__(self, settings: SandboxSettings, program: str) -> None:
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        self.capacity = Resources(
            cpus=len(os.sched_getaffinity(0)), memory_mb=memory >> 20, storage_mb=memory >> 20
        )
        self._settings = settings
        self._program = program
        usage = subprocess.run([program, "--help"], capture_output=True, check=False).stdout
        self._bounds_disk = b"--size" in usage

    @classmethod
    async def start(cls, settings: SandboxSettings) -> "BubblewrapBackend":
        """Raises `UnmetNeed` unless a trial sandbox works."""
        if not (program := shutil.which("bwrap")):
            raise UnmetNeed(
                "bubblewrap is not installed: on Linux, run `apt install bubblewrap` or "
                "`dnf install bubblewrap`."
            )
        backend = cls(settings, program)
        try:
            async with backend._open(Environment()):
                return backend
        except SandboxError as error:
            raise UnmetNeed(
                f"bubblewrap does not work here ({error}). It needs unprivileged user namespaces, "
                "which most containers and some AppArmor policies forbid."
            ) from None

    def check(self, environment: Environment) -> None:
        lacks = []
        if environment.image:
            lacks.append(f"Docker for its image {environment.image}")
        elif environment.build:
            lacks.append("Docker to build its Dockerfile")
        elif environment.compose:
            lacks.append("Docker for its compose services")
        elif limits.network_modes(environment) > {"public"}:
            lacks.append("Docker to change its network between phases")
        elif others := [user for user in environment.users if user not in ROOT_NAMES]:
            lacks.append(f"Docker to run as the user '{others[0]}'")
        limits.check_needs(environment, self.capacity, *lacks)

    async def prepare(self, environment: Environment, keep_log: KeepLog) -> None:
        self.check(environment)

    @asynccontextmanager
    async def open(self, environment: Environment, keep_log: KeepLog) -> AsyncIterator[Sandbox]:
        self.check(environment)
        async with self._open(environment) as sandbox:
            try:
                yield sandbox
            finally:
                if self._settings.keep:
                    await shielded(_keep_files(sandbox))

    async def close(self) -> None:
        pass

    @asynccontextmanager
    async def _open(self, environment: Environment) -> AsyncIterator[Sandbox]:
        bundle = outbound.bundle_for(self._settings, environment)
        variables = outbound.sandbox_variables(self._settings, environment, bundle)
        memory_mb = limits.memory_limit_mb(environment, self.capacity)
        disk_mb = max(memory_mb, min(environment.resources.storage_mb, self.capacity.storage_mb))
        arguments = layout.arguments(environment, disk_mb if self._bounds_disk else None)
        sandbox = BubblewrapSandbox(environment, memory_mb, variables, self._settings)
        try:
            try:
                await shielded(sandbox.start(self._program, arguments))
            except OSError as error:
                raise SetupError(f"bubblewrap did not start: {error}") from error
            await sandbox.furnish(bundle)
            if environment.healthcheck:
                await wait_until_healthy(sandbox, environment.healthcheck)
            await sandbox.hand_over()
            yield sandbox
        finally:
            await shielded(sandbox.remove())


async def _keep_files(sandbox: Sandbox) -> None:
    """The sandbox itself cannot outlive the run."""
    folder = kept_folder() / secrets.token_hex(6)
    try:
        folder.mkdir(parents=True)
        (folder / "owner").write_text(this_process())
        await sandbox.download(sandbox.workdir, folder / "workdir.tar")
        await sandbox.download("/logs", folder / "logs.tar")
    except (EvalkitError, OSError) as error:
        _log.warning("Could not keep a sandbox's files: %s", error)
    else:
        _log.warning("Kept a sandbox's files in %s", folder)
