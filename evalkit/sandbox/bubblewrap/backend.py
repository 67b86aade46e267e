"""The bubblewrap backend."""

import logging
import secrets
import shutil
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from evalkit.core.concurrency import shielded
from evalkit.core.environment import Environment
from evalkit.core.errors import EvalkitError, SandboxError, SetupError, UnmetNeed
from evalkit.core.sandbox import Sandbox
from evalkit.sandbox import limits, outbound
from evalkit.sandbox.backend import Backend, KeepLog
from evalkit.sandbox.bubblewrap import kept_folder, layout
from evalkit.sandbox.bubblewrap.sandbox import BubblewrapSandbox
from evalkit.sandbox.owner import this_process
from evalkit.sandbox.settings import SandboxSettings

_log = logging.getLogger("evalkit")


class BubblewrapBackend(Backend):
    def __init__(self, settings: SandboxSettings, program: str) -> None:
        super().__init__(settings)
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

    @asynccontextmanager
    async def open(self, environment: Environment, keep_log: KeepLog) -> AsyncIterator[Sandbox]:
        self.check(environment)
        async with self._open(environment) as sandbox:
            try:
                yield sandbox
            finally:
                if self.settings.keep:
                    await shielded(_keep_files(sandbox))

    @asynccontextmanager
    async def _open(self, environment: Environment) -> AsyncIterator[Sandbox]:
        bundle = outbound.bundle_for(self.settings, environment)
        variables = outbound.sandbox_variables(self.settings, environment, bundle)
        memory_mb = limits.memory_limit_mb(environment, self.capacity)
        disk_mb = max(memory_mb, min(environment.resources.storage_mb, self.capacity.storage_mb))
        arguments = layout.arguments(environment, disk_mb if self._bounds_disk else None)
        sandbox = BubblewrapSandbox(environment, memory_mb, variables, self.settings)
        try:
            try:
                await shielded(sandbox.start(self._program, arguments))
            except OSError as error:
                raise SetupError(f"bubblewrap did not start: {error}") from error
            await sandbox.set_up(bundle)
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
