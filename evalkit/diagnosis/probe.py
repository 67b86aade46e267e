"""Calls to an endpoint on behalf of checks, and what a failed call means for them."""

import asyncio
from collections.abc import Awaitable
from dataclasses import replace

from evalkit.core.errors import ContentFiltered, EndpointError, EvalkitError
from evalkit.core.messages import Completion
from evalkit.diagnosis.findings import OUT_OF_TIME, Finding, cut_short, fault, unknown
from evalkit.endpoint.client import Client
from evalkit.endpoint.failures import Failure, Kind
from evalkit.endpoint.model import ModelAdapter, Role
from evalkit.endpoint.providers import how_to_use
from evalkit.endpoint.replicas import Route
from evalkit.endpoint.request import Request

RETRIES = 2
# A sound model that samples at temperature 1 can slip once, so one miss is no fault.
CHANCES = 2
CALL_FAILURES = (EvalkitError, TimeoutError)
_BUSY_STATUSES = (408, 429, 503, 529)


class Probe(ModelAdapter):
    """A `Model` whose calls raise `TimeoutError` at the deadline."""

    def __init__(self, role: Role, client: Client, deadline: float) -> None:
        super().__init__(role, client)
        self.deadline = deadline
        self.failures: list[Failure] = []

    async def send(self, request: Request) -> Completion:
        request.route = Route()  # So that the checks meet every replica.
        async with asyncio.timeout_at(self.deadline):
            return await super().send(request)

    def on_failure(self, failure: Failure) -> None:
        self.failures.append(failure)

    def better_api(self) -> str:
        """The fix that leads to the provider's own API, if that is not the one in use."""
        own = self.client.settings.known_provider.api
        return "" if own in ("chat", self.client.settings.chosen_api) else how_to_use(own)

    def capped(self, tokens: int) -> "Probe":
        role = replace(self.role, sampling={**self.sampling, "max_tokens": tokens})
        return Probe(role, self.client, self.deadline)


def finding_of(error: Exception, fix: str) -> Finding:
    """What a failed call shows. `fix` is for when the server is to blame."""
    if isinstance(error, TimeoutError):
        return OUT_OF_TIME
    if isinstance(error, ContentFiltered):
        return unknown(f"the provider filtered the probe: {error}")
    cause = error.__cause__ if isinstance(error, EndpointError) else None
    if isinstance(cause, Failure) and is_busy(cause):
        return cut_short(str(error), "Try again when the server is ready and less busy.")
    return fault(error.text() if isinstance(error, EvalkitError) else str(error), fix)


def is_busy(failure: Failure) -> bool:
    return failure.status in _BUSY_STATUSES or (failure.kind is Kind.SILENT and not failure.status)


async def concluded(check: Awaitable[Finding], fix: str) -> Finding:
    try:
        return await check
    except CALL_FAILURES as error:
        return finding_of(error, fix)
