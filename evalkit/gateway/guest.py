"""One program's use of one role, and what became of its calls."""

import asyncio
import dataclasses
import secrets
from collections.abc import Awaitable, Sequence
from itertools import pairwise
from typing import TypeVar

from msgspec.structs import replace

from evalkit.core import errors
from evalkit.core.context import Model
from evalkit.core.memo import Memo
from evalkit.core.messages import Completion, Message, Usage
from evalkit.endpoint.wire import estimate_tokens
from evalkit.gateway.dialects.base import Call, Problem, Readings, Refusal
from evalkit.gateway.memory import Memory
from evalkit.gateway.resuming import Session

_Result = TypeVar("_Result")
_LEFT_TO_THE_PROGRAM: dict[type[errors.EvalkitError], Problem] = {
    errors.ContextOverflow: Problem.OVERFLOW,
    errors.ContentFiltered: Problem.FILTERED,
    errors.RequestRefused: Problem.INVALID,
}
_MOST_INVALID_IN_A_ROW = 3


class Guest:
    def __init__(self, model: Model, drops_server_tools: bool) -> None:
        self.model = model
        self.drops_server_tools = drops_server_tools
        self.token = f"evalkit-{secrets.token_urlsafe(24)}"
        self.last: Completion | None = None
        """The latest reply, leaving aside side calls, such as for a title, which offer no tools."""
        self.unresolved: errors.EvalkitError | None = None
        """Why a call has no reply, until a later call shows that the program has recovered."""
        self.unanswered: set[int] = set()
        """The requests that are under way, or were hung up on and not made again."""
        self.readings: Readings = Memo()
        self._invalid_in_a_row = 0
        self._failure: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()
        self._memory = Memory()
        self._hashes: Memo[Message, int] = Memo()
        self._uses_tools = False
        self._refused: dict[int, Refusal] = {}
        self._session: Session | None = None

    def join(self, session: Session, transcript: Sequence[Message]) -> None:
        """Make all calls through a session, which goes on from `transcript` if it is resumed."""
        self._session, self._uses_tools = session, session.uses_tools
        for before, message in pairwise(transcript):
            if message.role == "assistant":
                self._memory.remember(message, before)

    async def watch(self, work: Awaitable[_Result]) -> _Result:
        """Run the program, and raise as soon as the endpoint fails it, whatever it then does."""
        running = asyncio.ensure_future(work)
        try:
            either: list[asyncio.Future[object]] = [running, self._failure]  # type: ignore[list-item]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)
        if self._failure.done():
            raise self._failure.result()
        return running.result()

    async def answer(self, call: Call) -> Completion:
        """Raises `Refusal`."""
        if not (messages := self._memory.restored(call.messages)):
            raise self.refuse(Refusal(Problem.INVALID, "The request has no messages."))
        # A refusal that came late reached the program as a broken stream, so it asks again.
        key = hash(tuple(self._hashes.map(hash, messages, how=hash)))
        if refusal := self._refused.pop(key, None):
            raise refusal
        self._uses_tools |= bool(call.tools)
        is_main = bool(call.tools) or not self._uses_tools
        if is_main:
            self.unresolved = errors.EndpointError("the program ended while a call was unanswered")
        self.unanswered.add(key)
        try:
            completion = await self._complete(dataclasses.replace(call, messages=messages), is_main)
        except Exception as error:
            self._refused[key] = refusal = self._refusal_for(error)
            raise refusal from None
        self._memory.remember(completion.message, messages[-1])
        self.unanswered.discard(key)
        self._invalid_in_a_row = 0
        if is_main:
            self.last, self.unresolved = completion, None
        if not completion.usage.unmetered_calls:
            return completion
        # Programs decide by these counts when to compact their history.
        guess = Usage(1, estimate_tokens(messages), estimate_tokens([completion.message]))
        return replace(completion, usage=guess)

    async def _complete(self, call: Call, is_main: bool) -> Completion:
        if self._session:
            return await self._session.complete(call, self._memory.knows, is_main=is_main)
        return await self.model.complete(call.messages, call.tools, call.options)

    def refuse(self, refusal: Refusal) -> Refusal:
        """Note a request that cannot be passed on."""
        self._leave_to_program(
            errors.RequestRefused(f"the gateway refused a request: {refusal.message}")
        )
        return refusal

    def fail(self, error: Exception) -> None:
        if not self._failure.done():
            self._failure.set_result(error)

    def _leave_to_program(self, error: errors.EvalkitError) -> None:
        self.unresolved = error
        self._invalid_in_a_row += isinstance(error, errors.RequestRefused)
        # A program that kept asking would run out of time, and be graded.
        if self._invalid_in_a_row >= _MOST_INVALID_IN_A_ROW:
            self.fail(error)

    def _refusal_for(self, error: Exception) -> Refusal:
        if isinstance(error, errors.EvalkitError) and (
            problem := _LEFT_TO_THE_PROGRAM.get(type(error))
        ):
            self._leave_to_program(error)
            return Refusal(problem, error.text())
        self.fail(error)
        # The cause stays outside the sandbox: it may name the user's server.
        if isinstance(error, errors.StopRun):
            return Refusal(Problem.QUOTA, "The run has stopped, and no more calls are served.")
        return Refusal(Problem.OUTAGE, "The model's endpoint has failed.")
