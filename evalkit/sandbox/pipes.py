"""A process of this machine, on pipes that are read only as fast as they are asked for."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress

from evalkit.core.errors import SandboxError
from evalkit.core.sandbox import STDERR, STDOUT

_INPUT = 0
_PIECE = 1 << 16


class PipedProcess:
    """A `Process` for backends that reach their sandboxes by starting a program on the host."""

    def __init__(self, process: asyncio.subprocess.Process, pipes: dict[int, int]) -> None:
        self._pipes = pipes
        self._loop = asyncio.get_running_loop()
        self._readable = asyncio.Event()
        self._writable = asyncio.Event()
        self._writing = asyncio.Lock()
        self.exited = asyncio.create_task(process.wait())
        self.exited.add_done_callback(lambda _: self._readable.set())

    @classmethod
    async def start(
        cls, argv: Sequence[str], variables: Mapping[str, str], descriptors: Sequence[int] = ()
    ) -> "PipedProcess":
        """Start it with these variables alone, so that no key of the host reaches it."""
        (stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr) = [
            os.pipe() for _ in range(3)
        ]
        pipes = {_INPUT: to_stdin, STDOUT: from_stdout, STDERR: from_stderr}
        try:
            process = await asyncio.create_subprocess_exec(
                *argv,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                env=variables,
                pass_fds=descriptors,
                start_new_session=True,
            )
        except BaseException as error:
            for pipe in pipes.values():
                os.close(pipe)
            if isinstance(error, OSError | ValueError):
                raise SandboxError(f"cannot start a process: {error}") from error
            raise
        finally:
            for pipe in (stdin, stdout, stderr):
                os.close(pipe)
        for pipe in pipes.values():
            os.set_blocking(pipe, False)
        return cls(process, pipes)

    async def write(self, data: bytes) -> None:
        rest = memoryview(data)
        async with self._writing:
            while rest and (pipe := self._pipes.get(_INPUT)) is not None:
                try:
                    rest = rest[os.write(pipe, rest) :]
                except BrokenPipeError:
                    self.close_input()
                except BlockingIOError:
                    self._writable.clear()
                    self._loop.add_writer(pipe, self._writable.set)
                    try:
                        await self._writable.wait()
                    finally:
                        if _INPUT in self._pipes:
                            self._loop.remove_writer(pipe)

    def close_input(self) -> None:
        self._close(_INPUT)

    async def read(self) -> tuple[int, bytes] | None:
        await asyncio.sleep(0)  # A pipe that is never empty must not hold up the loop.
        while self._outputs():
            exited = self.exited.done()
            for stream, pipe in self._outputs():
                with suppress(BlockingIOError):
                    if data := os.read(pipe, _PIECE):
                        self._pipes[stream] = self._pipes.pop(stream)  # The other goes first next.
                        return stream, data
                    self._close(stream)
            if exited:  # Whatever still holds the pipes is in the background.
                break
            await self._wait_for_output()
        return None

    async def exit_code(self) -> int:
        return await asyncio.shield(self.exited)

    def close(self) -> None:
        for stream in list(self._pipes):
            self._close(stream)

    def _outputs(self) -> list[tuple[int, int]]:
        return [(stream, pipe) for stream, pipe in self._pipes.items() if stream != _INPUT]

    async def _wait_for_output(self) -> None:
        self._readable.clear()
        for _, pipe in self._outputs():
            self._loop.add_reader(pipe, self._readable.set)
        try:
            if self._outputs():
                await self._readable.wait()
        finally:
            for _, pipe in self._outputs():
                self._loop.remove_reader(pipe)

    def _close(self, stream: int) -> None:
        if (pipe := self._pipes.pop(stream, None)) is not None:
            self._loop.remove_reader(pipe)
            self._loop.remove_writer(pipe)
            os.close(pipe)
            self._readable.set()
            self._writable.set()

    @property
    def is_spent(self) -> bool:
        return self.exited.done() and not self._pipes
