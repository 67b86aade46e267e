"""One bubblewrap sandbox. Each process joins its namespaces from outside, through the helper."""

import asyncio
import json
import os
import signal
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from evalkit.core import open_files
from evalkit.core.environment import Environment
from evalkit.core.errors import SandboxError, SetupError, UnmetNeed
from evalkit.core.text import one_line
from evalkit.sandbox import helper, limits
from evalkit.sandbox.base import ROOT, BaseSandbox, Changes, finish
from evalkit.sandbox.bubblewrap import layout
from evalkit.sandbox.pipes import PipedProcess
from evalkit.sandbox.settings import SandboxSettings
from evalkit.sandbox.sockets import receive_socket


class BubblewrapSandbox(BaseSandbox):
    tar_variables = layout.VARIABLES

    def __init__(
        self,
        environment: Environment,
        memory_mb: int,
        variables: Mapping[str, str],
        settings: SandboxSettings,
    ) -> None:
        super().__init__(environment, settings, memory_mb=memory_mb)
        self._variables = {**layout.VARIABLES, **variables, **environment.variables}
        self._bwrap: asyncio.subprocess.Process | None = None
        self._first_pid = 0
        self._namespaces: dict[str, int] = {}
        self._children: list[PipedProcess] = []

    async def start(self, program: str, arguments: Sequence[str]) -> None:
        reading, writing = os.pipe()
        with open(reading, "rb") as info:  # noqa: PTH123
            try:
                self._bwrap = await asyncio.create_subprocess_exec(
                    *helper.command_line("launch", program, "--info-fd", writing, *arguments),
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    pass_fds=[writing],
                    start_new_session=True,
                )
            finally:
                os.close(writing)
            assert self._bwrap.stdout
            printed = b""
            while (line := await self._bwrap.stdout.readline()) != b"ready\n":
                printed += line
                if not line:
                    reason = one_line(printed.decode(errors="replace"))
                    raise SetupError(f"bubblewrap did not start: {reason}")
            self._first_pid = json.loads(info.read1())["child-pid"]
        for name in ("user", "mnt", "pid", "ipc", "uts", "cgroup", "net"):
            theirs = Path(f"/proc/{self._first_pid}/ns/{name}")
            if not theirs.samefile(f"/proc/self/ns/{name}"):
                self._namespaces[name] = os.open(theirs, os.O_RDONLY)

    async def remove(self) -> None:
        await self.release()
        if self._bwrap and self._bwrap.returncode is None:
            # The kernel ends every process of the sandbox along with its first.
            with suppress(ProcessLookupError):
                os.kill(self._first_pid or self._bwrap.pid, signal.SIGKILL)
            await self._bwrap.communicate()
        for child in self._children:
            child.close()
            await child.exited
        while self._namespaces:
            os.close(self._namespaces.popitem()[1])

    async def stop(self) -> None:
        await self.release()
        # The signal goes to all in the sandbox but the sender and the first, which holds the files.
        argv = ["/bin/sh", "-c", "kill -s KILL -- -1"]
        await finish(await self.start_process(argv, ROOT, {}, "/"))

    async def list_file_changes(self) -> Changes:
        # All else is the host's, and read-only.
        return Changes([*await self.paths_under("/"), *await self.paths_under("/dev/shm")])

    async def listen(self) -> socket.socket:
        return await self._make_socket()

    async def connect(self, host: str, port: int) -> socket.socket:
        return await self._make_socket(host, port)

    async def _make_socket(self, *address: object) -> socket.socket:
        joined = [self._namespaces[name] for name in ("user", "net") if name in self._namespaces]

        async def run_helper(channel: Path) -> str:
            argv = helper.command_line("socket", ",".join(map(str, joined)), channel, *address)
            return (await finish(await self._start_child(argv, {}, joined)))[1]

        self._refuse_if_stopped()
        return await receive_socket(run_helper)

    async def start_process(
        self, argv: Sequence[str], user: str | None, variables: Mapping[str, str], folder: str
    ) -> PipedProcess:
        if user not in limits.ROOT_NAMES:
            raise UnmetNeed(f"it needs Docker, to run as the user '{user}'")
        if not (joined := list(self._namespaces.values())):
            raise SandboxError("the sandbox has been removed")
        bounds = (self.memory_mb << 20, limits.MOST_PROCESSES, open_files.FIRST_LIMIT)
        line = helper.command_line("run", ",".join(map(str, joined)), *bounds, folder, *argv)
        merged = {**self._variables, **variables}
        prefixed = {helper.VARIABLE_PREFIX + name: value for name, value in merged.items()}
        return await self._start_child(line, prefixed, joined)

    async def _start_child(
        self, argv: Sequence[str], variables: Mapping[str, str], descriptors: Sequence[int]
    ) -> PipedProcess:
        process = await PipedProcess.start(argv, variables, descriptors)
        self._children = [child for child in self._children if not child.is_spent] + [process]
        return process

    async def outside_cause(self, symptom: str) -> str | None:
        # Nothing inside can signal the first process of its namespace.
        if self._bwrap:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._bwrap.wait(), 0.2)
                return "bubblewrap was killed from outside"
        return None
