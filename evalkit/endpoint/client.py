"""The one door to a model, with the only layer of retries."""

import asyncio
import logging
import random
import time
from collections.abc import Sequence
from math import inf
from typing import Protocol

from msgspec.structs import replace

from evalkit.core import errors
from evalkit.core.clock import AgentClock
from evalkit.core.concurrency import Limit
from evalkit.core.messages import Completion, Usage
from evalkit.core.results import Deviation
from evalkit.core.standstill import awake_time
from evalkit.core.text import count
from evalkit.endpoint import json_mode, meanings
from evalkit.endpoint.address import Address
from evalkit.endpoint.cuts import HOW_TO_LIFT_CUTS, Cuts, Reply
from evalkit.endpoint.failures import Failure, Kind
from evalkit.endpoint.images import ImageLimits
from evalkit.endpoint.listing import Listing, read_listing
from evalkit.endpoint.providers import ROUTES, how_to_use
from evalkit.endpoint.replicas import Replica, has_spare, wait_for_spare
from evalkit.endpoint.request import Limits, Payload, Request
from evalkit.endpoint.settings import EndpointSettings
from evalkit.endpoint.stream import ReplyBuilder
from evalkit.endpoint.wire import estimate_tokens
from evalkit.endpoint.writer import RequestWriter

_log = logging.getLogger("evalkit")
# About two minutes of waiting, and thirteen if the server is down or earlier turns are at stake.
DEFAULT_RETRIES, PATIENT_RETRIES, _RETRIES_IF_BLOCKED = 8, 20, 2
_FIRST_WAIT_SEC, _LONGEST_WAIT_SEC = 0.5, 60.0
_RETRIES_IF_UNROUTED = 4
_MOST_ADAPTATIONS, _UNDER_WAY_SEC = 32, 1.0
_NOTICEABLE_WAIT_SEC, _NOTICES_EVERY_SEC = 3.0, 60.0
_EFFORT = "reasoning_effort"
_USE_RESPONSES = how_to_use("responses")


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

    is_confidential = False
    """Whether logs must not quote the server, which may repeat what it was asked."""

    def __init__(self) -> None:
        self.clock = AgentClock()

    def before_request(self) -> None:
        """May raise to keep a request from being sent."""

    def on_limits(self, limits: Limits) -> None:
        """Hears what the server imposes on each request."""

    def on_deviations(self, deviations: Sequence[Deviation]) -> None:
        """Hears how the request that was answered differs from the one that was asked for."""

    def on_output(self) -> None:
        """Hears that a reply has begun."""

    def on_end(
        self, request: Request, reply: ReplyBuilder, discarded: Usage | None, *, is_cancelled: bool
    ) -> None:
        """Hears that a request has ended in any way, and of the output that is thrown away."""

    def on_answered(self, replica: Replica, reply: ReplyBuilder) -> None:
        """Hears which server decided a call: by a reply, whole or cut short, or by a refusal."""

    def on_failure(self, failure: Failure) -> None:
        """Hears of each request that fails, even if a later one succeeds."""


class Client:
    """One endpoint. Its servers' back-offs and its limit on calls are shared by all trials."""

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
        self._images = ImageLimits(
            settings.max_image_px,
            int(settings.max_image_mb * 1e6),
            takes_bmp=settings.chosen_api == "chat",
        )
        self._next_notice = 0.0
        self.has_answered = self._has_warned = False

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
        asked = (read_listing(it.transport.get, self.model, it.address.api) for it in self.replicas)
        listings, windows = zip(*await asyncio.gather(*asked), strict=True)
        self.writer.lower_limits(min(filter(None, windows), default=None))
        return next(filter(None, listings), {})

    async def complete(self, request: Request, caller: Caller) -> Completion:
        """Make one call, with its retries."""
        with caller.clock.paused():  # Its images may queue behind those of other trials.
            await request.fit_images(self._images)
        self._warn_of_ignored_effort(request)
        failed = adapted = spared = 0
        is_redrawn = False
        while True:
            with caller.clock.paused():
                replica = await request.route.take_turn(
                    self.replicas, self.calls, has_turns=request.has_turns
                )
            started = awake_time()
            try:
                caller.before_request()
                sent = self.writer.write(request)
                caller.on_limits(self.writer.limits)
                completion = await self._try(request, sent, replica, caller)
                caller.on_limits(self.writer.limits)
                caller.on_deviations([*sent.deviations, *_of_images(request)])
                incidents = ("redrawn", *completion.incidents) if is_redrawn else None
                return replace(completion, incidents=incidents) if incidents else completion
            except Failure as raised:
                failure = raised
            finally:
                self.calls.release()
            caller.on_failure(failure)
            # Behind a proxy that buffers, output has begun though none has come.
            is_cut_unseen = failure.is_timeout and awake_time() - started > _UNDER_WAY_SEC
            is_redrawn |= failure.discarded is not None or is_cut_unseen
            self.has_answered |= failure.kind is not Kind.UNREACHABLE
            is_adapted = adapted < _MOST_ADAPTATIONS and await self._adapt(request, sent, failure)
            caller.on_limits(self.writer.limits)
            with caller.clock.paused(since=started):
                if is_adapted:
                    adapted += 1
                    continue
                if caller.is_confidential:
                    failure.withhold_quote()
                if failure.kind in (Kind.KEY, Kind.NOT_FOUND):
                    control = self.writer.control_body(sent)
                    failure.kind = await replica.cause_of(failure, control, started)
                if not self._may_be_routed_again(request, failure, failed):
                    self._raise_if_final(failure, sent, replica.address)
                wait = self._set_aside(replica, failure, failed)
                others = [it for it in self.replicas if it is not replica]
                if failed or spared or failure.kind is Kind.UNREACHABLE:
                    request.route.leave()
                    if pause := wait_for_spare(others, failure):
                        await self._wait(failure, pause)
                        continue
                if spared < len(self.replicas) and has_spare(others, failure):
                    spared += 1
                    continue
                if self.observer and failure.kind in (Kind.BUSY, Kind.SILENT):
                    self.observer.overloaded(started)
                failed += 1
                await self._back_off(failure, wait, failed, self._retries_for(request, failure))

    def _warn_of_ignored_effort(self, request: Request) -> None:
        """A footnote would come only after the whole run had been paid for."""
        if self._has_warned or _EFFORT not in self.writer.limits.ignored:
            return
        if _EFFORT in request.sampling or _EFFORT in request.options:
            self._has_warned = True
            fix = how_to_use(self.settings.known_provider.api)
            _log.warning(f"Warning: {self.model} ignores the reasoning effort on this API. {fix}")

    async def _adapt(self, request: Request, sent: Payload, failure: Failure) -> bool:
        """Learn from a refusal. True if the request is now different, and worth sending."""
        known = request.route.image_limits or self._images
        if (stated := known.lowered_by(failure.words)) == known:
            return self.writer.adapt(request, sent, failure)
        request.route.image_limits = stated
        await request.fit_images(self._images)
        return True

    def _may_be_routed_again(self, request: Request, failure: Failure, failed: int) -> bool:
        """An ingress says 404 while it reloads, and another replica may have the model."""
        has_chance = len(self.replicas) > 1 or bool(self.replicas[0].last_accepted)
        retries = min(self._retries_for(request, failure), _RETRIES_IF_UNROUTED)
        return failure.kind is Kind.NOT_FOUND and has_chance and failed < retries

    def _set_aside(self, replica: Replica, failure: Failure, failed: int) -> float:
        """Keep calls from a server that has failed, and say how long a retry should wait."""
        usual = min(_FIRST_WAIT_SEC * 2 ** min(failed, 16), _LONGEST_WAIT_SEC)
        usual *= random.uniform(0.75, 1.25)
        wait = usual if failure.retry_after is None else failure.retry_after
        if failure.kind is not Kind.BUSY:
            replica.avoid()
            return wait
        replica.hold_back(wait)
        # Another server may be ready sooner than this one has asked for.
        others = (it.ready_in_sec for it in self.replicas if it is not replica)
        return min(wait, max(usual, min(others, default=wait)))

    async def _try(
        self, request: Request, sent: Payload, replica: Replica, caller: Caller
    ) -> Completion:
        transport, dialect = replica.transport, self.writer.dialect
        offered = () if sent.settings.get("tool_choice") == "none" else request.tools
        reply = self.writer.codec.reply(caller.on_output)
        replica.in_flight += 1
        try:
            await transport.send(sent.body, reply)
            completion = meanings.read_reply(
                reply.message(),
                reply.finish_reason,
                self._priced(reply.usage()),
                tools={tool.name for tool in offered},
                thinks=dialect.thinks and sent.settings.get(_EFFORT) != "none",
                reports_usage=dialect.reports_usage,
            )
        except asyncio.CancelledError:
            caller.on_end(request, reply, self._discarded(request, reply), is_cancelled=True)
            if reply.pieces:
                caller.on_answered(replica, reply)
            raise
        except Failure as failure:
            failure.discarded = self._discarded(request, reply)
            caller.on_end(request, reply, failure.discarded, is_cancelled=False)
            self._note_cut(reply, failure)
            if failure.kind in (Kind.UNREACHABLE, Kind.DOWN, Kind.BROKEN_STREAM):
                replica.forget_build()
            elif failure.kind in (Kind.OVERFLOW, Kind.FILTERED):  # These can be graded.
                caller.on_answered(replica, reply)
            raise
        finally:
            replica.in_flight -= 1
        caller.on_end(request, reply, None, is_cancelled=False)
        caller.on_answered(replica, reply)
        self.has_answered = True
        replica.last_accepted = max(replica.last_accepted, reply.started)
        self.writer.learn(sent, reply, completion)
        self.cuts.note_whole(completion.usage.seconds, reply.characters)
        if self.observer:
            self.observer.answered(reply.started, completion.usage)
        return json_mode.with_bare_object(completion) if sent.has_format_in_prompt else completion

    def _discarded(self, request: Request, reply: ReplyBuilder) -> Usage | None:
        if not (reply.pieces or reply.usage().completion_tokens):
            return None
        return self._priced(reply.discarded(estimate_tokens(request.messages)))

    def _note_cut(self, reply: ReplyBuilder, failure: Failure) -> None:
        if failure.is_cut:
            seconds = reply.usage().seconds - reply.read_late_sec
            self.cuts.note_cut(Reply(reply.started, seconds, reply.characters))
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
        is_down = failure.kind in (Kind.UNREACHABLE, Kind.DOWN)
        return PATIENT_RETRIES if request.has_turns or is_down else DEFAULT_RETRIES

    async def _back_off(self, failure: Failure, wait: float, failed: int, retries: int) -> None:
        if not self.has_answered and failed > min(retries, 1):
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
                said += f"; {self.cuts.limit}. {HOW_TO_LIFT_CUTS}"
            raise errors.EndpointError(said, confidential=failure.withheld) from failure
        await self._wait(failure, wait)

    async def _wait(self, failure: Failure, wait: float) -> None:
        if wait >= _NOTICEABLE_WAIT_SEC and time.monotonic() >= self._next_notice:
            self._next_notice = time.monotonic() + _NOTICES_EVERY_SEC
            _log.warning(f"{self.model}: {failure.message}. Trying again in {wait:,.0f} s.")
        await asyncio.sleep(wait)

    def _raise_if_final(self, failure: Failure, sent: Payload, address: Address) -> None:
        said = f"({failure.message})"
        if failure.kind in (Kind.KEY, Kind.NOT_FOUND) and address.is_behind_proxy:
            said = f"({failure.message}; this may be the proxy's word, which NO_PROXY avoids)"
        match failure.kind:
            case Kind.OVERFLOW:
                raise errors.ContextOverflow(failure.message, confidential=failure.withheld)
            case Kind.FILTERED:
                raise errors.ContentFiltered(failure.message, confidential=failure.withheld)
            case Kind.BAD_REQUEST:
                if not (setting := self.writer.rejected_setting(sent, failure)):
                    raise errors.RequestRefused(failure.message, confidential=failure.withheld)
                fix = (
                    f"Give it another value, or add `omit: [{setting}]` to the endpoint in "
                    "evalkit.yaml."
                )
                if meanings.may_work_on_responses(failure):
                    fix = f"OpenAI takes it only on Responses. {_USE_RESPONSES} Or lower it."
                message = f"{address} rejected the setting {setting} {said}. {fix}"
                raise RejectedSetting(message, setting)
        if stop := self._reason_to_stop(failure, address):
            cause, fix = stop
            raise errors.StopRun(f"{cause} {said}. {fix}")

    def _reason_to_stop(self, failure: Failure, address: Address) -> tuple[str, str] | None:
        """The cause and the fix, if every other call would be refused too."""
        match failure.kind:
            case Kind.KEY:
                fix = "Check the key" if address.is_signed_in else "Put a key"
                cause = f"{address} refused the API key for '{self.model}'"
                return cause, f"{fix} in {address.key_variable}."
            case Kind.QUOTA:
                return f"The quota at {address} is used up", "Top it up."
            case Kind.DAILY_LIMIT:
                fix = "Resume when it is renewed, or have the provider raise it."
                return f"The daily limit at {address} is reached", fix
            case Kind.OTHER_API:
                return (
                    f"{address} takes such a call to '{self.model}' only on Responses",
                    _USE_RESPONSES,
                )
            case Kind.NOT_FOUND:
                fix = "Check the model's name and the base URL."
                if meanings.is_retired(failure):
                    fix = "It has been retired: name another model."
                elif address.api != "chat":
                    fix += (
                        f" With `api: {address.api}`, the server must have {ROUTES[address.api]}."
                    )
                return f"{address} does not serve the model '{self.model}'", fix
        return None


def _of_images(request: Request) -> list[Deviation]:
    limits = request.route.image_limits
    return [Deviation("images", None, f"scaled to {limits}")] if limits else []
