"""Calls to an endpoint on behalf of checks, and what a failed call means for them."""

import asyncio
import re
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from evalkit.core.clock import AgentClock
from evalkit.core.errors import ContentFiltered, EndpointError, EvalkitError
from evalkit.core.messages import Completion, Message, ToolSpec
from evalkit.diagnosis.findings import OUT_OF_TIME, Finding, cut_short, fault, unknown
from evalkit.endpoint.client import Client
from evalkit.endpoint.request import Request
from evalkit.endpoint.settings import CARD_CONTEXT_WINDOW

RETRIES = 2
# A sound model that samples at temperature 1 can slip once, so one miss is no fault.
CHANCES = 2
CALL_FAILURES = (EvalkitError, TimeoutError)
_BUSY = re.compile(r"HTTP (408|429|503|529)\b|was silent for")


@dataclass
class Probe:
    """A `Model` whose calls raise `TimeoutError` at the deadline."""

    client: Client
    sampling: Mapping[str, Any]
    deadline: float
    failures: list[str] = field(default_factory=list)
    """What went wrong in each request that failed, even if a later try succeeded."""

    @property
    def name(self) -> str:
        return self.client.model

    @property
    def context_window(self) -> int:
        return self.client.writer.window or CARD_CONTEXT_WINDOW

    async def complete(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolSpec] = (),
        options: Mapping[str, Any] | None = None,
    ) -> Completion:
        request = Request(messages, tools, self.sampling, options or {})
        async with asyncio.timeout_at(self.deadline):
            return await self.client.complete(request, AgentClock(), self.failures.append)

    def capped(self, tokens: int) -> "Probe":
        return Probe(self.client, {**self.sampling, "max_tokens": tokens}, self.deadline)


def finding_of(error: Exception, fix: str) -> Finding:
    """`fix` is for when the server is to blame."""
    if isinstance(error, TimeoutError):
        return OUT_OF_TIME
    if isinstance(error, ContentFiltered):
        return unknown(f"the provider filtered the probe: {error}")
    if isinstance(error, EndpointError) and _BUSY.search(str(error)):
        return cut_short(str(error), "Try again when the server is ready and less busy.")
    return fault(str(error), fix)


async def concluded(check: Awaitable[Finding], fix: str) -> Finding:
    try:
        return await check
    except CALL_FAILURES as error:
        return finding_of(error, fix)
