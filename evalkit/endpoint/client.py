"""The one door to a model, with the only layer of retries."""

import asyncio
import logging
import random
import time
from collections.abc import Sequence
from math import inf
from typing import Any, Protocol

from msgspec.structs import replace

from evalkit.core import errors
from evalkit.core.clock import AgentClock
from evalkit.core.concurrency import Limit
from evalkit.core.messages import Completion, Usage
from evalkit.core.text import count
from evalkit.endpoint.address import Address
from evalkit.endpoint.cuts import Cuts, Reply
from evalkit.endpoint.failures import Failure, Kind
from evalkit.endpoint.images import ImageLimits
from evalkit.endpoint.listing import Listing, read_listing
from evalkit.endpoint.meanings import read_reply
from evalkit.endpoint.replicas import Replica
from evalkit.endpoint.request import Limits, Request, RequestWriter
from evalkit.endpoint.settings import EndpointSettings
from evalkit.endpoint.stream import ReplyBuilder
from evalkit.endpoint.wire import estimate_tokens

_log = logging.getLogger("evalkit")
# About two minutes of waiting, and thirteen if the server is down or earlier turns are at stake.
DEFAULT_RETRIES, PATIENT_RETRIES, _RETRIES_IF_BLOCKED = 8, 20, 2
_FIRST_WAIT_SEC, _LONGEST_WAIT_SEC = 0.5, 60.0
_RETRIES_IF_UNROUTED = 4
_MOST_ADAPTATIONS, _UNDER_WAY_SEC = 32, 1.0
_NOTICEABLE_WAIT_SEC, _NOTICES_EVERY_SEC = 3.0, 60.0


class Unreachable(errors.EndpointError):
    """Nothing has answered at this address, ever or for long. Other trials would fare no better."""


class RejectedSetting(errors.StopRun):
    """The server refuses a setting that every request has."""

    def __init__(self, message: str, setting: str = "") -> None:
        super().__init__(message)
        self.setting = setting


class Observer(Protocol):
    """Is told how each call fared, and when it began."""

    def answered(self, started: float, usage: Usage) -> None: ...

    def overloaded(self, started: float) -> None: ...


class Caller:
    """Whoever makes a call, and hears what becomes of each of its requests."""

    def __init__(self) -> None:
        self.clock = AgentClock()

    def before_request(self) -> None:
        """May raise to keep a request from being sent."""

    def on_limits(self, limits: Limits) -> None:
        """Hears what the server imposes on each request."""

    def on_output(self) -> None:
        """Hears that a reply has begun."""

    def on_end(
        self, request: Request, reply: ReplyBuilder, discarded: Usage | None, *, is_cancelled: bool
    ) -> None:
        """Hears that a request has ended in any way, and of the output that is thrown away."""

    def on_failure(self, failure: Failure) -> None:
        """Hears of each request that fails, even if a later one succeeds."""


class Client:
    """One endpoint. Its back-off and its limit on calls in flight are shared by all trials."""

    def __init__(
        self,
        model: str,
        settings: EndpointSettings,
        addresses: Sequence[Address],
        retries: int | None,
    ) -> None:
        self.model, self.settings, self.addresses = model, settings, addresses
        self.replicas = [Replica(address, settings.timeout) for address in addresses]
        self.writer = RequestWriter(model, settings)
        self.calls = Limit(settings.concurrency or inf)
        self.observer: Observer | None = None
        self.cuts = Cuts()
        self._listing: asyncio.Task[Listing] | None = None
        self._retries = retries
        self._images = ImageLimits(settings.max_image_px, int(settings.max_image_mb * 1e6))
        self._not_before = self._next_notice = 0.0
        self._has_answered = False

    @property
    def address(self) -> str:
        return ", ".join(map(str, self.addresses))

    async def close(self) -> None:
        if self._listing:
            self._listing.cancel()
        for replica in self.replicas:
            await replica.close()

    async def read_listing(self) -> Listing:
        """Ask once what the servers offer, and take the smallest window that they state."""
        self._listing = self._listing or asyncio.create_task(self._read_listings())
        return await asyncio.shield(self._listing)

    async def _read_listings(self) -> Listing:
        asked = (read_listing(it.transport.get, self.model) for it in self.replicas)
        listings, windows = zip(*await asyncio.gather(*asked), strict=True)
        self.writer.lower_limits(min(filter(None, windows), default=None))
        return next(filter(None, listings), {})

    async def complete(self, request: Request, caller: Caller) -> Completion:
        """Make one call, with its retries."""
        request.messages = await self._images.applied(request.messages)
        failed = adapted = 0
        is_redrawn = False
        while True:
            await self._take_turn(caller.clock)
            started, replica = time.monotonic(), request.route.through(self.replicas)
            try:
                caller.before_request()
                body = self.writer.body(request)
                caller.on_limits(self.writer.limits)
                completion = await self._try(request, body, replica, caller)
                caller.on_limits(self.writer.limits)
                incidents = ("redrawn", *completion.incidents) if is_redrawn else None
                return replace(completion, incidents=incidents) if incidents else completion
            except Failure as raised:
                failure = raised
            finally:
                self.calls.release()
            caller.on_failure(failure)
            # Behind a proxy that buffers, output has begun though none has come.
            is_cut_unseen = failure.is_timeout and time.monotonic() - started > _UNDER_WAY_SEC
            is_redrawn |= failure.discarded is not None or is_cut_unseen
            self._has_answered |= failure.kind is not Kind.UNREACHABLE
            is_adapted = adapted < _MOST_ADAPTATIONS and self.writer.adapt(request, body, failure)
            caller.on_limits(self.writer.limits)
            with caller.clock.paused(since=started):
                if is_adapted:
                    adapted += 1
                    continue
                if failure.kind in (Kind.KEY, Kind.NOT_FOUND):
                    failure.kind = await replica.cause_of(failure, body, started)
                if not self._may_be_routed_again(request, failure, failed):
                    self._raise_if_final(failure, body, replica.address)
                if self.observer and failure.kind in (Kind.BUSY, Kind.SILENT):
                    self.observer.overloaded(started)
                replica.avoid()
                if failed or failure.kind is Kind.UNREACHABLE:
                    request.route.replica = None
                if failure.kind is not Kind.UNREACHABLE or not self._has_spare(adapted):
                    failed += 1
                    await self._back_off(failure, failed, self._retries_for(request, failure))
                else:
                    adapted += 1

    def _may_be_routed_again(self, request: Request, failure: Failure, failed: int) -> bool:
        """An ingress says 404 while it reloads, and another replica may have the model."""
        has_chance = len(self.replicas) > 1 or bool(self.replicas[0].last_accepted)
        retries = min(self._retries_for(request, failure), _RETRIES_IF_UNROUTED)
        return failure.kind is Kind.NOT_FOUND and has_chance and failed < retries

    def _has_spare(self, tried: int) -> bool:
        """Going on to another server costs no retry."""
        return tried < len(self.replicas) and not all(it.is_avoided for it in self.replicas)

    async def _take_turn(self, clock: AgentClock) -> None:
        with clock.paused():
            await self.calls.acquire()
            try:
                while (wait := self._not_before - time.monotonic()) > 0:
                    await asyncio.sleep(wait + random.uniform(0, min(wait / 4, 1)))
            except asyncio.CancelledError:
                self.calls.release()
                raise

    async def _try(
        self, request: Request, body: dict[str, Any], replica: Replica, caller: Caller
    ) -> Completion:
        transport, dialect = replica.transport, self.writer.dialect
        offered = () if body.get("tool_choice") == "none" else request.tools
        reply = ReplyBuilder(caller.on_output)
        replica.in_flight += 1
        try:
            await transport.send(body, reply)
            completion = read_reply(
                reply.message(),
                reply.finish_reason,
                self._priced(reply.usage()),
                tools={tool.name for tool in offered},
                thinks=dialect.thinks and body.get("reasoning_effort") != "none",
                reports_usage=dialect.reports_usage,
            )
        except asyncio.CancelledError:
            caller.on_end(request, reply, self._discarded(request, reply), is_cancelled=True)
            raise
        except Failure as failure:
            failure.discarded = self._discarded(request, reply)
            caller.on_end(request, reply, failure.discarded, is_cancelled=False)
            self._note_cut(reply, failure)
            raise
        finally:
            replica.in_flight -= 1
        caller.on_end(request, reply, None, is_cancelled=False)
        self._has_answered = True
        replica.last_accepted = max(replica.last_accepted, reply.started)
        self.writer.learn(body, reply, completion)
        self.cuts.note_whole(completion.usage.seconds, reply.characters)
        if self.observer:
            self.observer.answered(reply.started, completion.usage)
        return completion

    def _discarded(self, request: Request, reply: ReplyBuilder) -> Usage | None:
        if not (reply.pieces or reply.usage().completion_tokens):
            return None
        return self._priced(reply.discarded(estimate_tokens(request.messages)))

    def _note_cut(self, reply: ReplyBuilder, failure: Failure) -> None:
        if failure.is_cut:
            self.cuts.note_cut(Reply(reply.started, reply.usage().seconds, reply.characters))
            self.writer.note_cut(self.cuts.limit)

    def _priced(self, usage: Usage) -> Usage:
        if (prices := self.settings.prices) is None or usage.unmetered_calls:
            return usage
        return replace(usage, cost=prices.cost_of(usage))

    def _retries_for(self, request: Request, failure: Failure) -> int:
        if failure.kind is Kind.BLOCKED:
            return (
                _RETRIES_IF_BLOCKED
                if self._retries is None
                else min(self._retries, _RETRIES_IF_BLOCKED)
            )
        if self._retries is not None:
            return self._retries
        has_turns = any(message.role == "assistant" for message in request.messages)
        is_down = failure.kind in (Kind.UNREACHABLE, Kind.DOWN)
        return PATIENT_RETRIES if has_turns or is_down else DEFAULT_RETRIES

    async def _back_off(self, failure: Failure, failed: int, retries: int) -> None:
        wait = failure.retry_after
        if wait is None:
            wait = min(_FIRST_WAIT_SEC * 2 ** min(failed - 1, 16), _LONGEST_WAIT_SEC)
            wait *= random.uniform(0.75, 1.25)
        if failure.kind is Kind.BUSY:
            self._not_before = max(self._not_before, time.monotonic() + wait)
        if not self._has_answered and failed > min(retries, 1):
            raise Unreachable(
                f"Nothing answers at {self.address} ({failure.message}). "
                "Check the base URL, and that the server is up."
            )
        if failed > max(retries, PATIENT_RETRIES - 1) and failure.kind is Kind.UNREACHABLE:
            raise Unreachable(f"{self.address} has gone ({failure.message}). Bring it back up.")
        if failed > retries:
            said = f"{failure.message} (after {count(failed, 'request')})"
            if failure.kind is Kind.BLOCKED:
                said += "; other requests are taken, so look for a firewall or a router's rule"
            elif failure.is_cut and self.cuts.limit:
                said += f"; {self.cuts.limit}"
            raise errors.EndpointError(said) from failure
        if wait >= _NOTICEABLE_WAIT_SEC and time.monotonic() >= self._next_notice:
            self._next_notice = time.monotonic() + _NOTICES_EVERY_SEC
            _log.warning(f"{self.model}: {failure.message}. Trying again in {wait:,.0f} s.")
        await asyncio.sleep(wait)

    def _raise_if_final(self, failure: Failure, sent: dict[str, Any], address: Address) -> None:
        said = f"({failure.message})"
        if failure.kind in (Kind.KEY, Kind.NOT_FOUND) and address.is_behind_proxy:
            said = f"({failure.message}; this may be the proxy's word, which NO_PROXY avoids)"
        match failure.kind:
            case Kind.OVERFLOW:
                raise errors.ContextOverflow(failure.message)
            case Kind.FILTERED:
                raise errors.ContentFiltered(failure.message)
            case Kind.KEY:
                variable = address.key_variable
                signed = "Authorization" in address.headers
                fix = f"Check the key in {variable}." if signed else f"Put a key in {variable}."
                raise errors.StopRun(f"{address} refused the API key {said}. {fix}")
            case Kind.QUOTA:
                raise errors.StopRun(f"The quota at {address} is used up {said}. Top it up.")
            case Kind.NOT_FOUND:
                raise errors.StopRun(
                    f"{address} does not serve the model '{self.model}' {said}. "
                    "Check the model's name and the base URL."
                )
            case Kind.BAD_REQUEST:
                if setting := self.writer.rejected_setting(sent, failure):
                    raise RejectedSetting(
                        f"{address} rejected the setting {setting} {said}. Give it another "
                        f"value, or add `omit: [{setting}]` to the endpoint in evalkit.yaml.",
                        setting,
                    )
                raise errors.RequestRefused(failure.message)
