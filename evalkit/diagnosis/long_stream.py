"""Whether a stream is left to run for as long as a hard problem takes."""

import asyncio
from math import ceil, inf

from evalkit.core.errors import RequestRefused
from evalkit.core.messages import Completion, Message, Usage
from evalkit.core.standstill import awake_time
from evalkit.diagnosis.findings import OUT_OF_TIME, Finding, cut_short, fault, ok
from evalkit.diagnosis.probe import Probe
from evalkit.endpoint.client import RejectedSetting
from evalkit.endpoint.failures import Failure
from evalkit.endpoint.request import Request
from evalkit.endpoint.stream import ReplyBuilder

FIX = (
    "Raise `--request-timeout-secs` of vllm-router, sglang-router or SMG (for a gRPC worker, "
    "`--grpc-request-timeout-secs`), or the limit of any other proxy. If there is none, look for a "
    "crash in the server's log."
)
_ROUTERS_LIMIT_SEC = 1800
_FASTEST_TOKENS_A_SEC, _LEAST_CAP, _PROMPT_ROOM = 300, 4096, 512
_LEAST_GRACE_SEC, _MOST_GRACE_SEC = 3, 10
_TASK = Message(
    "user",
    "I am testing how long this connection stays open, and need a very long reply. Write out each "
    "number from one to one million in English words, one on a line. Skip none, and do not stop.",
)


def cap_for(seconds: float, window: int) -> int:
    return max(
        1, min(max(ceil(seconds * _FASTEST_TOKENS_A_SEC), _LEAST_CAP), window - _PROMPT_ROOM)
    )


class _Cut(Exception):
    """It ends the call, since a retry could hide the cut."""


class _Listener(Probe):
    """Hangs up a little after the time, since only later output shows that a stream lasted."""

    def __init__(self, probe: Probe, seconds: float) -> None:
        super().__init__(probe.role, probe.client, probe.deadline)
        self._listen_sec = seconds + min(max(seconds / 4, _LEAST_GRACE_SEC), _MOST_GRACE_SEC)
        self._patience, self._first_output = asyncio.timeout(None), inf
        self.seconds = self.flowing_sec = 0.0
        self.tokens = 0

    async def listen(self) -> Completion | None:
        """None if the reply was still coming."""
        try:
            async with self._patience:
                try:
                    # With it, self-hosted servers go on where the model would stop.
                    return await self.complete([_TASK], options={"ignore_eos": True})
                except (RejectedSetting, RequestRefused):
                    return await self.complete([_TASK])
        except TimeoutError:
            if self._patience.expired():
                return None
            raise

    def on_output(self) -> None:
        self._first_output = awake_time()
        self._patience.reschedule(asyncio.get_running_loop().time() + self._listen_sec)

    def on_end(
        self, request: Request, reply: ReplyBuilder, discarded: Usage | None, *, is_cancelled: bool
    ) -> None:
        usage = discarded or reply.usage()
        self.seconds, self.tokens = usage.seconds, usage.completion_tokens
        self.flowing_sec = max(reply.last_output - self._first_output, 0)

    def on_failure(self, failure: Failure) -> None:
        if failure.discarded:
            raise _Cut(failure.message)


async def check_long_stream(probe: Probe, seconds: float) -> Finding:
    listener = _Listener(probe.capped(cap_for(seconds, probe.context_window)), seconds)
    try:
        finding = _too_short(await listener.listen(), listener, seconds)
    except _Cut as cut:
        finding = fault(f"a stream was cut after {_extent(listener)} ({cut})", FIX)
    except TimeoutError:
        finding = OUT_OF_TIME.after(f"a request was open for {_extent(listener)}")
    if listener.flowing_sec >= seconds:
        finding = _lasted(listener, seconds)
    return finding.having(seconds=round(listener.seconds, 1))


def _too_short(reply: Completion | None, listener: _Listener, seconds: float) -> Finding:
    if reply is not None:
        return cut_short(
            f"the reply ended with `{reply.finish_reason}` after {_extent(listener)}, so "
            f"{seconds:,g} s could not be tried",
            "Try again, or ask for less with --expect long_stream=TIME.",
        )
    return cut_short(
        f"a stream stayed open for {listener.seconds:,.0f} s, but its output stopped after "
        f"{listener.flowing_sec:,.0f} s",
        "Try again when the server is less busy, and look for a proxy that holds output back.",
    )


def _lasted(listener: _Listener, seconds: float) -> Finding:
    detail = f"a stream ran uncut for {_extent(listener)}; no longer one was tried"
    if seconds <= _ROUTERS_LIMIT_SEC:
        detail += (
            f", and routers cut at {_ROUTERS_LIMIT_SEC:,} s by default "
            "(--expect long_stream=31m tries that)"
        )
    return ok(detail)


def _extent(listener: _Listener) -> str:
    return f"{listener.seconds:,.0f} s and about {listener.tokens:,} tokens"
