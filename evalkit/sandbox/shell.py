"""A shell that outlives its own process: after `exit` or a timeout, a new one takes its state."""

import asyncio
import shlex
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Protocol

from evalkit.core.errors import EvalkitError
from evalkit.core.sandbox import OUTPUT_LIMIT, CommandResult
from evalkit.core.text import one_line, well_formed
from evalkit.sandbox.processes import IDLE_TAG, kill_command
from evalkit.sandbox.session import Session
from evalkit.sandbox.shell_state import difference

_START_SEC = 120
_FLUSH_SEC = 5
_KILLED = 137
_RESTORED = "A new shell has the directory and variables from before that command."
_REPLACED = "The shell had been killed. A new one has its directory and variables."


class Keeper(Protocol):
    """What a shell needs of its sandbox."""

    workdir: str
    memory_mb: int

    def next_tag(self) -> int: ...

    def abandon(self, session: Session, script: str) -> None:
        """Note a command that is given up, and the script with which `kill_abandoned` ends it."""

    async def kill_abandoned(self) -> None: ...

    async def blame(self, symptom: str) -> EvalkitError: ...


class AdminKeeper:
    """The shell that kills commands has nobody to kill its own, and does no work of the agent's."""

    workdir = "/"

    def __init__(self, sandbox: Keeper) -> None:
        self.memory_mb = sandbox.memory_mb
        self._sandbox = sandbox

    def next_tag(self) -> int:
        return IDLE_TAG

    def abandon(self, session: Session, script: str) -> None:
        session.process.close_input()

    async def kill_abandoned(self) -> None:
        pass

    async def blame(self, symptom: str) -> EvalkitError:
        return await self._sandbox.blame(symptom)


class KeptShell:
    def __init__(
        self, keeper: Keeper, start: Callable[[], Awaitable[Session]], inherited: bytes = b""
    ) -> None:
        """`inherited` is what `changes` gave for a shell whose place this one takes."""
        self.is_closed = False
        self._inherited = inherited
        self._first_state = b""
        self._keeper = keeper
        self._start = start
        self._session: Session | None = None
        self._state = b""
        self._turn = asyncio.Lock()

    async def run(
        self, command: str, timeout_sec: float | None, output_limit: int = OUTPUT_LIMIT
    ) -> CommandResult:
        async with self._turn:
            notes = [_REPLACED] if self._session and self._session.ended else []
            session = await self._live_session()
            tag = self._keeper.next_tag()
            try:
                async with asyncio.timeout(timeout_sec):
                    await session.submit(well_formed(command), tag, output_limit)
                    reply = await session.reply()
            except (TimeoutError, asyncio.CancelledError) as interruption:
                self._session = None
                # An agent's time limit cancels its command. Its servers must stay up for the tests.
                is_cancelled = isinstance(interruption, asyncio.CancelledError)
                script = kill_command(session.pid, tag, spare_background=is_cancelled)
                self._keeper.abandon(session, script)
                if is_cancelled:
                    raise
                return await self._stop(session)
            self._state = session.state or self._state
            status = reply.status
            if status is None:
                status = await session.process.exit_code()
            if status == _KILLED:
                limit = self._keeper.memory_mb
                notes.append(f"It was killed, perhaps for passing the limit of {limit:,} MB.")
            if session.ended:
                notes.append(f"The shell exited. {_RESTORED}")
                await self._live_session()  # Fails if more than the shell is gone.
            return CommandResult(status, reply.output, " ".join(notes))

    def changes(self) -> bytes:
        """A script that gives a new shell the directory, variables and functions set in this."""
        return difference(self._first_state, self._state) if self._state else self._inherited

    def close(self) -> None:
        self.is_closed = True
        if self._session:
            self._session.process.close_input()

    async def _stop(self, session: Session) -> CommandResult:
        await self._keeper.kill_abandoned()
        with suppress(TimeoutError):
            await asyncio.wait_for(session.reply(), _FLUSH_SEC)
        note = f"Its processes were killed. {_RESTORED}"
        return CommandResult(None, session.output_so_far(), note)

    async def _live_session(self) -> Session:
        if self._session and not self._session.ended:
            return self._session
        self._session = None
        go_to_workdir = f"cd {shlex.quote(self._keeper.workdir)}\n".encode()
        try:
            async with asyncio.timeout(_START_SEC):
                session = await self._start()
                reply = await session.greet(go_to_workdir + self._state + b'\ncd "$PWD"')
                if not self._state:
                    await self._inherit(session)
        except TimeoutError:
            raise await self._keeper.blame(f"no shell started within {_START_SEC} s") from None
        if session.ended:
            raise await self._keeper.blame(f"no shell starts: {one_line(reply.output)}")
        self._session = session
        return session

    async def _inherit(self, session: Session) -> None:
        self._first_state = session.state
        if self._inherited:
            script = self._inherited.decode(errors="surrogateescape")
            await session.submit(script, IDLE_TAG, OUTPUT_LIMIT)
            await session.reply()
            self._state = session.state
