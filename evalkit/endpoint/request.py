"""Builds request bodies for one endpoint, and adapts them to what its answers reveal."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import Any

from evalkit.core.messages import Completion, Image, Message, ToolSpec
from evalkit.endpoint import meanings, window, wire
from evalkit.endpoint.failures import Failure, Kind
from evalkit.endpoint.replicas import Route
from evalkit.endpoint.settings import EndpointSettings
from evalkit.endpoint.stream import ReplyBuilder

_CAP_FIELD = "max_completion_tokens"
_CONTENT_FIELDS = ("model", "messages", "stream", "tools")
_ALWAYS_THINKS = re.compile(r"kimi[-_ ]?k3", re.I)


class Preferred(dict[str, Any]):
    """The value of an option that is left out if the server refuses the request with it."""


@dataclass
class Request:
    messages: Sequence[Message]
    tools: Sequence[ToolSpec]
    sampling: Mapping[str, Any]
    options: Mapping[str, Any] = field(default_factory=dict)
    route: Route = field(default_factory=Route)
    fitted_cap: int | None = None
    """An output cap that the server's last refusal showed would fit."""


@dataclass(frozen=True)
class Limits:
    """What a server imposes, whatever a request asks for."""

    fixed: Mapping[str, float]
    """The sampling settings for which it allows one value only."""
    context_window: int | None
    max_tokens: int | None = None
    cut: str | None = None
    """Where it cuts replies off, in words."""

    @classmethod
    def before_any_call(cls, model: str, settings: EndpointSettings) -> "Limits":
        return cls(settings.known_provider.fixed, settings.context_window)


class RequestWriter:
    def __init__(self, model: str, settings: EndpointSettings) -> None:
        self.model = model
        self.dialect = wire.Dialect(
            moves_tool_images=settings.tool_images == "user",
            needs_simple_schemas=settings.known_provider.needs_simple_schemas,
            thinks=bool(_ALWAYS_THINKS.search(model)),
        )
        self.limits = Limits.before_any_call(model, settings)
        self._settings = settings
        # Caps are fitted only to what was refused: a server that clamps knows the prompt better.
        self._refused_above = self.limits
        self._accepted: dict[str, Any] = {}
        self._most_tokens, self._has_thought = 0, False
        self._stated_window, self._refused_cap = settings.context_window, 0
        # `omit: [max_completion_tokens]` is for older servers, which know only `max_tokens`.
        self._cap_field = "max_tokens" if _CAP_FIELD in settings.omit else _CAP_FIELD

    def body(self, request: Request) -> dict[str, Any]:
        options = _required(request.options) if self.dialect.refuses_preferred else request.options
        wanted = {**options, **request.sampling}
        sampling = {name: value for name, value in wanted.items() if name not in self.limits.fixed}
        if (cap := sampling.pop("max_tokens", None)) and "max_tokens" not in self._settings.omit:
            sampling[self._cap_field] = request.fitted_cap or self._within_limits(cap, request)
        body = {
            "model": self.model,
            "messages": wire.encode_messages(request.messages, self.dialect),
            "stream": True,
            "stream_options": {"include_usage": True},
            **sampling,
            **self._settings.extra_body,
        }
        if request.tools:
            body["tools"] = wire.encode_tools(request.tools, self.dialect)
        return {name: value for name, value in body.items() if name not in self._settings.omit}

    def _within_limits(self, cap: int, request: Request) -> int:
        limits = self._refused_above
        cap, size = min(cap, limits.max_tokens or cap), limits.context_window
        if size is None:
            return cap
        # The estimate errs high, so it alone never decides that a prompt is too long.
        return min(cap, max(size - wire.estimate_tokens(request.messages), size // 8))

    def lower_limits(self, context_window: int | None, max_tokens: int | None = None) -> None:
        """Take limits that the server has stated."""
        self.limits = _lowered(self.limits, context_window, max_tokens)
        self._stated_window = _least(self._stated_window, context_window)

    def note_cut(self, limit: str | None) -> None:
        self.limits = replace(self.limits, cut=limit)

    def learn(self, sent: Mapping[str, Any], reply: ReplyBuilder, completion: Completion) -> None:
        """Learn from a whole reply how the server writes, what it takes and where it stops."""
        dialect, usage = self.dialect, completion.usage
        dialect.reasoning_field = reply.reasoning_field or dialect.reasoning_field
        dialect.streams = reply.is_streamed
        if reply.reasoning_field or completion.finish_reason in ("stop", "tool_calls"):
            self._has_thought |= bool(completion.message.reasoning)
            dialect.thinks = self._has_thought
        self._accepted |= {name: it for name, it in sent.items() if name not in _CONTENT_FIELDS}
        dialect.reports_usage |= not usage.unmetered_calls
        if usage.tokens > (self.limits.context_window or inf):  # A cut was misread, then.
            self.limits = replace(self.limits, context_window=self._stated_window)
        is_loop = "repetition" in (reply.finish_reason or "").lower()
        cap = sent.get(self._cap_field)
        if completion.finish_reason == "length" and isinstance(cap, int) and not is_loop:
            known = self.limits.context_window
            size, output = window.shown_by_cut(usage, cap, known, self._most_tokens)
            if cap < self._refused_cap and not (known or size):  # Nothing else names this cap.
                output = output or cap
            self.limits = _lowered(self.limits, size, output)
        self._most_tokens = max(self._most_tokens, usage.tokens)

    def adapt(self, request: Request, sent: dict[str, Any], failure: Failure) -> bool:
        """Learn from a refusal. True if the request would now be different, and worth sending."""
        if failure.kind is Kind.OVERFLOW:
            return self._fit_cap(request, sent, failure)
        if failure.kind is Kind.NOT_FOUND:  # As from a broker with no server for such an option.
            request.options = _required(request.options)
            return self.body(request) != sent
        if failure.kind not in (Kind.BAD_REQUEST, Kind.TRANSIENT):  # A template's error is a 500.
            return False
        for remedy in meanings.remedies(failure):
            setattr(self.dialect, remedy, True)
        if failure.kind is Kind.BAD_REQUEST and self.body(request) == sent:
            self._adapt_to_bad_request(request, sent, failure)
        is_adapted = self.body(request) != sent
        if failure.kind is Kind.TRANSIENT:  # Such an option may be what the server fails on.
            request.options = _required(request.options)
        return is_adapted

    def _fit_cap(self, request: Request, sent: dict[str, Any], failure: Failure) -> bool:
        size = failure.stated_window
        size = size if size and window.is_credible(size, self._most_tokens) else None
        self.lower_limits(size, failure.stated_output_limit)
        self._refused_above = _lowered(self._refused_above, size, failure.stated_output_limit)
        if not (cap := sent.get(self._cap_field)):
            return False
        self._refused_cap = max(self._refused_cap, cap)
        if failure.stated_output_limit:
            request.fitted_cap = None
        else:
            estimate = wire.estimate_tokens(request.messages)
            request.fitted_cap = window.cap_that_fits(failure, cap, estimate)
            if request.fitted_cap is None:
                return False
        return self.body(request) != sent

    def _adapt_to_bad_request(
        self, request: Request, sent: dict[str, Any], failure: Failure
    ) -> None:
        named = self.rejected_setting(sent, failure)
        if fixed := meanings.fixed_sampling_value(failure):
            self.limits = replace(self.limits, fixed={**self.limits.fixed, fixed[0]: fixed[1]})
        elif any(isinstance(value, Preferred) for value in sent.values()):
            self.dialect.refuses_preferred |= isinstance(sent.get(named or ""), Preferred)
            request.options = _required(request.options)
        elif named:
            return
        elif _has_malformed_call(request.messages) and not self.dialect.needs_json_arguments:
            # vLLM parses the arguments of earlier calls, and refuses the request if it cannot.
            self.dialect.needs_json_arguments = True
        elif _has_tool_image(request.messages) and re.search("image|tool", failure.message, re.I):
            self.dialect.moves_tool_images = True

    def rejected_setting(self, sent: Mapping[str, Any], failure: Failure) -> str | None:
        """The setting that a refusal names, unless the server has taken that value before."""
        words = re.sub(r"[\W_]+|^|$", "_", failure.words.lower())
        untried = [
            name
            for name, value in sent.items()
            if name not in _CONTENT_FIELDS and self._accepted.get(name) != value
        ]
        if "effort" in words and "reasoning_effort" in untried:
            return "reasoning_effort"
        return next((name for name in untried if f"_{name}_" in words), None)


def _lowered(limits: Limits, context_window: int | None, max_tokens: int | None) -> Limits:
    return replace(
        limits,
        context_window=_least(limits.context_window, context_window),
        max_tokens=_least(limits.max_tokens, max_tokens),
    )


def _least(*sizes: int | None) -> int | None:
    return min(filter(None, sizes), default=None)


def _required(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if not isinstance(value, Preferred)}


def _has_malformed_call(messages: Sequence[Message]) -> bool:
    calls = (call for message in messages for call in message.tool_calls)
    return not all(wire.is_json_object(call.arguments) for call in calls)


def _has_tool_image(messages: Sequence[Message]) -> bool:
    parts = (part for message in messages if message.role == "tool" for part in message.parts)
    return any(isinstance(part, Image) for part in parts)
