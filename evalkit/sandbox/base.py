"""All of a sandbox that can be built on starting processes in it."""

import asyncio
import itertools
import shlex
import socket
import tarfile
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import IO, ClassVar, cast

from evalkit.core.archives import pack_folders, sanitize
from evalkit.core.bulk import in_bulk_thread
from evalkit.core.concurrency import shielded
from evalkit.core.environment import MAIN_SERVICE, Environment, HealthCheck, Network
from evalkit.core.errors import EvalkitError, SandboxError, SandboxWrecked, SetupError, UnmetNeed
from evalkit.core.sandbox import OUTPUT_LIMIT, STDOUT, CommandResult, Process, Sandbox
from evalkit.core.text import one_line
from evalkit.sandbox.allowlist import AllowListProxy
from evalkit.sandbox.health import wait_until_healthy
from evalkit.sandbox.mounts import LIST_MOUNT_POINTS, without_mounts
from evalkit.sandbox.outbound import install_bundle, proxy_variables
from evalkit.sandbox.processes import IDLE_TAG, LIST_PROCESSES, freeze_command
from evalkit.sandbox.session import Session
from evalkit.sandbox.settings import SandboxSettings
from evalkit.sandbox.shell import AdminKeeper, KeptShell

DEFAULT_WORKDIR = "/app"
ROOT = "0"
# A loop, and deaf to signals, so that an agent's `pkill sleep` does not end the sandbox.
KEEP_ALIVE = "trap '' TERM INT HUP; while :; do sleep 86400; done"
_LOG_FOLDERS = "/logs/agent /logs/verifier /logs/artifacts"
_ADMIN_SEC = 300
_ABSENT = 3
# A task may be to write a `tar` or a `find`, and to install it in /usr/local/bin.
SYSTEM_TOOLS_FIRST = "PATH=/usr/bin:/bin:$PATH"
_LIST_PATHS = f'find "$1" -xdev -print0 || exit\n{LIST_MOUNT_POINTS}'
_PACK = (
    f'[ -e "$1/$2" ] || [ -L "$1/$2" ] || exit {_ABSENT}\ncd "$1" && tar -cf - -- "$2" 2>/dev/null'
)


@dataclass(frozen=True)
class Changes:
    """How a sandbox's files differ from those of its image, by their absolute paths."""

    added: list[str]
    modified: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    has_other_state: bool = False
    """Whether it has state outside those files, which a snapshot would lack."""
    hosts: list[str] = field(default_factory=list)
    """The lines that were added to /etc/hosts, if that file cannot be replaced."""


class BaseSandbox(Sandbox, ABC):
    """A whole `Sandbox`, built on one method that a backend writes: `start_process`.

    The backend calls `set_up` before it hands one out, and `release` before it removes it.
    """

    tar_variables: ClassVar[Mapping[str, str]] = {}
    unpacks_exactly: ClassVar[bool] = False
    """Whether `unpack` needs no `tar` inside, reads in a thread, and keeps owners and times."""

    def __init__(
        self,
        environment: Environment,
        settings: SandboxSettings,
        workdir: str | None = None,
        memory_mb: int = 0,
    ) -> None:
        self.environment = environment
        self.workdir = workdir or environment.workdir or DEFAULT_WORKDIR
        self.memory_mb = memory_mb
        self.neighbours: Sequence[str] = ()
        """The names of the task's other services, which are reached without a proxy."""
        self.download_limit = max(settings.download_limit_mb, environment.download_mb) << 20
        self._proxy = AllowListProxy(settings, self.listen)
        self._tags = itertools.count(IDLE_TAG - 1, -1)
        self._sessions: set[Session] = set()
        self._abandoned: dict[Session, str] = {}
        self._first_processes: set[str] = set()
        self._shells: list[KeptShell] = []
        self._inherited_shells: list[bytes] = []
        self.has_worked = False
        self._stopped = False
        self._is_frozen = False
        # Open from the start, as a sandbox that is full of processes would admit no new one.
        self._admin = KeptShell(AdminKeeper(self), partial(self._start_session, ROOT, {}))

    @abstractmethod
    async def start_process(
        self, argv: Sequence[str], user: str | None, variables: Mapping[str, str], folder: str
    ) -> Process:
        """Start a program inside, in that folder. A user of `None` is the default; "0" is root."""

    async def start_script(self, script: str, *arguments: str) -> Process:
        """Start one of evalkit's scripts for files, as root, with the system's `tar` and `find`."""
        argv = ["/bin/sh", "-c", f"{SYSTEM_TOOLS_FIRST}; {script}", "sh", *arguments]
        return await self.start_process(argv, ROOT, self.tar_variables, "/")

    async def unpack(self, archive: IO[bytes], folder: str) -> None:
        """Unpack a tar archive into a folder that exists. By default the sandbox's `tar` does."""
        owners = "--numeric-owner" if self.unpacks_exactly else "--no-same-owner"
        tar = await self.start_script(f'tar {owners} -xpf - -C "$1"', folder)

        async def feed() -> None:
            while piece := await shielded(asyncio.to_thread(archive.read, 1 << 20)):
                await tar.write(piece)
            tar.close_input()

        _, (status, printed) = await asyncio.gather(feed(), finish(tar))
        if status:
            raise await self.blame(f"cannot copy files to {folder}: {one_line(printed)}")

    async def pack(self, path: str, archive: Path, exclude: Sequence[str]) -> bool:
        """Do `download` for an absolute path. By default the sandbox's `tar` does."""
        place, loop = PurePosixPath(path), asyncio.get_running_loop()
        with closing(await self.start_script(_PACK, str(place.parent), place.name or ".")) as tar:

            def read(_size: int) -> bytes:
                while piece := asyncio.run_coroutine_threadsafe(tar.read(), loop).result():
                    if piece[0] == STDOUT:
                        return piece[1]
                return b""

            source = cast(IO[bytes], SimpleNamespace(read=read))
            with suppress(tarfile.TarError):
                await in_bulk_thread(sanitize, source, archive, self.download_limit, exclude)
                return True
            if (await finish(tar))[0] == _ABSENT:
                return False
        raise await self.blame(f"cannot copy {path} out of the sandbox")

    async def note_files(self) -> None:
        """It is called before any work, if `list_file_changes` may be called later."""

    async def list_file_changes(self) -> Changes | None:
        """`None` if the backend cannot tell. Tests that fail to run cannot then be run again."""
        return None

    async def describe_services(self) -> str:
        """A phrase for the services that run beside the agent's work, or blank if none does."""
        return "it has sidecar services" if self.neighbours else ""

    async def sidecars(self) -> Sequence["BaseSandbox"]:
        """Those that are running."""
        return ()

    async def give_way(self, gives_way: bool) -> None:
        """Lower its processes' claim to the CPUs far below other sandboxes', or restore it."""

    async def check_host(self) -> None:
        """Raise `SandboxError` if the host has failed the work so far."""

    async def paths_under(self, folder: str) -> list[str]:
        """All that is in a folder and on its file system, without what is mounted there."""
        printed = bytearray()
        with closing(await self.start_script(_LIST_PATHS, folder)) as process:
            while piece := await process.read():
                printed += piece[1] if piece[0] == STDOUT else b""
            if await process.exit_code():
                raise SandboxError(f"cannot list the files in {folder}")
        return await asyncio.to_thread(without_mounts, printed)

    async def route(self, network: Network) -> None:
        """Give the sandbox a route out if the policy is public, and none otherwise."""
        if (network.mode == "public") != (self.environment.network.mode == "public"):
            raise SandboxError("this backend cannot change the network of a running sandbox")

    async def outside_cause(self, symptom: str) -> str | None:
        """The reason for a failure, if it is not something done inside the sandbox."""
        return None

    async def listen(self) -> socket.socket:
        raise UnmetNeed("it needs a sandbox backend that can listen inside a sandbox")

    async def connect(self, host: str, port: int) -> socket.socket:
        raise UnmetNeed("it needs a sandbox backend that can connect from inside a sandbox")

    async def stop(self) -> None:
        raise UnmetNeed("it needs a sandbox backend that can stop a sandbox's processes")

    async def set_up(self, bundle: bytes = b"", own_check: HealthCheck | None = None) -> None:
        """Make the usual folders, copy files and certificates in, and wait for health checks.

        What runs or breaks afterwards is the doing of the work inside.
        """
        await self._proxy.enforce(self.environment.network)
        workdir = shlex.quote(self.workdir)
        result = await self.administer(
            f"set -e; mkdir -p {_LOG_FOLDERS}; chmod 777 {_LOG_FOLDERS}\n"
            f"[ -d {workdir} ] || mkdir -p -m 777 {workdir}"
        )
        if not result.ok:
            raise SetupError(f"cannot make the sandbox's folders: {one_line(result.output)}")
        if self.environment.files:
            with await in_bulk_thread(pack_folders, self.environment.files) as archive:
                await self.unpack(archive, self.workdir)
        await install_bundle(self, bundle)
        if self.environment.user_namespaces:
            await self._check_user_namespaces()
        for check in filter(None, (own_check, self.environment.healthcheck)):
            await wait_until_healthy(self, check)
        self._first_processes = await self._processes()
        self.has_worked = False

    async def _check_user_namespaces(self) -> None:
        """The kernel may forbid them, whatever the backend allows."""
        probe = "unshare --user --map-root-user --mount true"
        result = await self.administer(f"! command -v unshare >/dev/null || {probe}")
        if not result.ok:
            raise UnmetNeed(
                f"it needs user namespaces, which are denied here ({one_line(result.output)}): "
                "use Docker, and see the sysctls user.max_user_namespaces and "
                "kernel.apparmor_restrict_unprivileged_userns"
            )

    async def spawn(
        self,
        argv: Sequence[str],
        *,
        user: str | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> Process:
        self._refuse_if_stopped()
        process = await self.start_process(argv, user, self._proxied(variables), self.workdir)
        self.has_worked = True
        return process

    def shell(
        self, *, user: str | None = None, variables: Mapping[str, str] | None = None
    ) -> KeptShell:
        inherited = self._inherited_shells.pop(0) if self._inherited_shells else b""
        shell = KeptShell(self, partial(self._start_session, user, variables or {}), inherited)
        self._shells = [it for it in self._shells if not it.is_closed] + [shell]
        return shell

    def describe_shells(self) -> list[bytes]:
        """What commands have changed in each open shell, for `inherit_shells`."""
        return [it.changes() for it in self._shells if not it.is_closed] + self._inherited_shells

    def inherit_shells(self, changes: Sequence[bytes]) -> None:
        """Let the next shells that are opened go on from those of another sandbox."""
        self._inherited_shells = list(changes)

    async def run(
        self,
        command: str,
        *,
        user: str | None = None,
        variables: Mapping[str, str] | None = None,
        timeout_sec: float | None = None,
        output_limit: int = OUTPUT_LIMIT,
    ) -> CommandResult:
        shell = KeptShell(self, partial(self._start_session, user, variables or {}))
        try:
            return replace(await shell.run(_apart(command), timeout_sec, output_limit), note="")
        finally:
            shell.close()

    async def administer(self, command: str) -> CommandResult:
        return await self.as_root(_apart(f"cd {shlex.quote(self.workdir)} 2>&-\n{command}"))

    async def as_root(self, script: str) -> CommandResult:
        """Like `administer`, but in evalkit's own shell, so that built-ins need no new process."""
        result = await self._admin.run(script, _ADMIN_SEC)
        if result.timed_out:
            raise await self.blame(f"the sandbox did not answer for {_ADMIN_SEC} s")
        return replace(result, note="")

    async def settle(self) -> None:
        await self.kill_abandoned()
        await self.check_host()

    async def watch_host(self) -> None:
        pass

    async def kill_abandoned(self) -> None:
        for session, script in list(self._abandoned.items()):
            await self.as_root(script)
            self._abandoned.pop(session, None)
            if self._is_frozen:  # The script wakes what it spares.
                await self.freeze()

    async def has_background_work(self) -> bool:
        return bool(await self.list_work())

    async def list_work(self) -> set[str]:
        """A word for each running process that was started since the sandbox was opened."""
        return set() if self._stopped else await self._processes() - self._first_processes

    async def freeze(self) -> None:
        """Stop those processes for good. evalkit's own commands still run."""
        self._is_frozen = True
        if not self._stopped:
            await self.as_root(freeze_command(self._first_processes))

    async def upload(self, archive: IO[bytes], folder: str) -> None:
        folder = self._absolute(folder)
        made = await self.administer(f"mkdir -p {shlex.quote(folder)}")
        if not made.ok:
            raise await self.blame(f"cannot make {folder}: {one_line(made.output)}")
        await self.unpack(archive, folder)

    async def download(self, path: str, archive: Path, exclude: Sequence[str] = ()) -> bool:
        found = False
        try:
            found = await self.pack(self._absolute(path), archive, exclude)
        finally:
            if not found:
                archive.unlink(missing_ok=True)
        return found

    async def set_network(self, network: Network) -> None:
        await self.route(network)
        await self._proxy.enforce(network)

    def service(self, name: str) -> Sandbox:
        if name != MAIN_SERVICE:
            raise SandboxError(f"the task has no service named '{name}'")
        return self

    def next_tag(self) -> int:
        self.has_worked = True
        return next(self._tags)

    def abandon(self, session: Session, script: str) -> None:
        self._abandoned[session] = script

    async def blame(self, symptom: str) -> EvalkitError:
        """The error to raise. Only `SandboxWrecked` leads to a score, so it comes last."""
        if cause := await self.outside_cause(symptom):
            return SandboxError(cause)
        return SandboxWrecked(symptom) if self.has_worked else SetupError(symptom)

    async def release(self) -> None:
        """Let go of the shells' streams. No command can be run afterwards."""
        self._stopped = True
        self._abandoned.clear()
        await self._proxy.close()
        readers = [session.reading for session in self._sessions]
        for session in self._sessions:
            session.reading.cancel()
            session.process.close()
        await asyncio.gather(*readers, return_exceptions=True)

    def _proxied(self, variables: Mapping[str, str] | None) -> dict[str, str]:
        return {**proxy_variables(self._proxy.url, *self.neighbours), **(variables or {})}

    def _absolute(self, path: str) -> str:
        return str(Path(self.workdir, path))

    def _refuse_if_stopped(self) -> None:
        if self._stopped:
            raise SandboxError("the sandbox has been stopped")

    async def _processes(self) -> set[str]:
        return set((await self.as_root(LIST_PROCESSES)).output.split())

    async def _start_session(self, user: str | None, variables: Mapping[str, str]) -> Session:
        self._refuse_if_stopped()
        nonce, argv = Session.launcher()
        # From the root folder, since the agent may have removed the working directory.
        session = Session(
            nonce, await self.start_process(argv, user, self._proxied(variables), "/")
        )
        self._sessions.add(session)
        session.reading.add_done_callback(lambda _: self._sessions.discard(session))
        return session


async def finish(process: Process) -> tuple[int, str]:
    """Wait for the end of a short program: its status, and the start of what it printed."""
    printed = b""
    with closing(process):
        while piece := await process.read():
            printed = (printed + piece[1])[:OUTPUT_LIMIT]
        return await process.exit_code(), printed.decode(errors="replace")


def _apart(command: str) -> str:
    return f"(eval {shlex.quote(command)})"
