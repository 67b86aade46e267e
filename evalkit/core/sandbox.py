"""The protocol that every sandbox backend keeps.

Any method may raise `SandboxError` (the backend failed) or `SandboxWrecked` (the work done inside
broke the sandbox).
"""

import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol

from evalkit.core.environment import Environment, Network

OUTPUT_LIMIT = 1 << 20
STDOUT, STDERR = 1, 2


@dataclass(frozen=True)
class CommandResult:
    """How a command ended, and what it printed."""

    exit_code: int | None
    """`None` if the command ran out of time."""
    output: str
    """Both streams together. Past the limit, the middle is cut out and the cut is marked."""
    note: str = ""
    """What else happened, in words for the model: a new shell, killed processes."""

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    @property
    def timed_out(self) -> bool:
        return self.exit_code is None


class Process(Protocol):
    """A program that is running in a sandbox."""

    async def write(self, data: bytes) -> None: ...

    def close_input(self) -> None: ...

    async def read(self) -> tuple[int, bytes] | None:
        """The next piece of output with its stream, or `None` at the end."""

    async def exit_code(self) -> int:
        """To be asked once `read` has given `None`."""

    def close(self) -> None: ...


class Shell(Protocol):
    """A shell that keeps its directory and variables from one command to the next."""

    async def run(
        self, command: str, timeout_sec: float | None, output_limit: int = OUTPUT_LIMIT
    ) -> CommandResult: ...

    def close(self) -> None:
        """Let the shell exit. Its background processes live on."""


class Sandbox(Protocol):
    """An isolated place in which commands run."""

    environment: Environment
    workdir: str

    async def spawn(
        self,
        argv: Sequence[str],
        *,
        user: str | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> Process: ...

    def shell(
        self, *, user: str | None = None, variables: Mapping[str, str] | None = None
    ) -> Shell: ...

    async def run(
        self,
        command: str,
        *,
        user: str | None = None,
        variables: Mapping[str, str] | None = None,
        timeout_sec: float | None = None,
        output_limit: int = OUTPUT_LIMIT,
    ) -> CommandResult:
        """Run one command in a shell of its own. What it starts in the background lives on."""

    async def administer(self, command: str) -> CommandResult:
        """Run one of evalkit's own short commands, as root."""

    async def settle(self) -> None:
        """Kill the commands whose callers were cancelled, but not what they left in the background.

        Raises if the host has failed the work so far: it took a service away, or its disk filled.
        """

    async def watch_host(self) -> None:
        """Raise as soon as the disk fills, as `settle` would later. Returns if it cannot watch."""

    async def has_background_work(self) -> bool:
        """Whether any process started since the sandbox was opened is still running."""

    async def upload(self, archive: IO[bytes], folder: str) -> None:
        """Unpack a tar archive into a folder, which is made if need be."""

    async def download(self, path: str, archive: Path, exclude: Sequence[str] = ()) -> bool:
        """Write a file or folder to a tar archive that is safe to unpack; False if it is absent.

        Raises `ArchiveTooLarge` past the size limit.
        """

    async def set_network(self, network: Network) -> None: ...

    async def listen(self) -> socket.socket:
        """A socket of this process that listens on the sandbox's loopback."""

    async def connect(self, host: str, port: int) -> socket.socket:
        """A socket of this process, connected as if from inside the sandbox."""

    def service(self, name: str) -> "Sandbox":
        """One of the compose services, or this sandbox for `main`."""

    async def stop(self) -> None:
        """End this service's processes, leaving the others running."""
