"""Writes the requests to one endpoint, and adapts them to what its answers reveal."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import inf
from typing import Any

import msgspec

from evalkit.core.messages import Completion, Image, Message, ToolSpec
from evalkit.core.results import Deviation
from evalkit.endpoint import json_mode, meanings, window, wire
from evalkit.endpoint.apis import CODECS
from evalkit.endpoint.failures import Failure, Kind
from evalkit.endpoint.providers import SERVERS_DEFAULT
from evalkit.endpoint.request import Limits, Payload, Preferred, Request
from evalkit.endpoint.settings import EndpointSettings
from evalkit.endpoint.stream import ReplyBuilder
from evalkit.endpoint.wire import Json

_CONTENT_FIELDS = ("model", "messages", "input", "stream", "tools")
_ALWAYS_THINKS = re.compile(r"kimi[-_ ]?k3", re.I)
_CONTROL_MESSAGES, _CONTROL_CAP = [Message("user", "Say OK.")], 16
# A call goes on without these if they are its caller's own, such as a row's values for its judge.
_DISPENSABLE = ("temperature", "top_p", "reasoning_effort", "stop")
_REASONING_LOST = Deviation(
    "earlier reasoning", "sent back whole", "left out where it has no valid signature"
)


class RequestWriter:
    def __init__(self, model: str, settings: EndpointSettings) -> None:
        provider, api = settings.known_provider, settings.chosen_api
        self.model, self.codec = model, CODECS[api]
        self.dialect = wire.Dialect(
            moves_tool_images=settings.tool_images == "user",
            needs_simple_schemas=provider.needs_simple_schemas,
            lacks_json_mode=provider.lacks_json_mode or api == "anthropic",
            caches_on_request=provider.caches_on_request,
            signs_reasoning=api != "chat",
            thinks=bool(_ALWAYS_THINKS.search(model)),
        )
        self.limits = Limits.before_any_call(model, settings)
        self._settings = settings
        self._left_out = {*self.codec.omitted(settings.omit), *self.codec.lacks}
        # Caps are fitted only to what was refused: a server that clamps knows the prompt better.
        self._refused_above = self.limits
        self._accepted: Json = {}
        self._refused: list[tuple[str, Any]] = []
        """The callers' own settings that the server has refused, each with its value."""
        self._most_tokens, self._has_thought = 0, False
        self._stated_window, self._refused_cap = settings.context_window, 0
        self._cap_field = provider.chat_cap_field if api == "chat" else self.codec.cap_field
        if api == "chat" and self._cap_field in settings.omit:
            self._cap_field = "max_tokens"  # Older servers know only this name.

    def write(self, request: Request) -> Payload:
        options = _required(request.options) if self.dialect.refuses_preferred else request.options
        wanted = {**options, **request.sampling}
        replaced = self._replaced(wanted)
        settings = {name: value for name, value in wanted.items() if name not in replaced}
        cap = settings.pop("max_tokens", None) or self.codec.default_cap
        if cap and "max_tokens" not in self._left_out:
            settings[self._cap_field] = request.fitted_cap or self._within_limits(cap, request)
        settings = self._without_omitted(self.codec.usual | settings | self._settings.extra_body)

        messages = _without_void_reasoning(request)
        deviations = self._deviations({**request.sampling, **options}, wanted, replaced)
        if messages is not request.messages or self._has_unsigned_calls(messages):
            deviations.append(_REASONING_LOST)
        is_in_prompt = replaced.get("response_format") == json_mode.IN_THE_PROMPT
        if is_in_prompt:
            messages = json_mode.asking_for(wanted["response_format"], messages)
        memo = request.route.encodings if request.is_in_a_loop else None
        body = self._body(messages, request.tools, settings, memo)
        return Payload(body, settings, deviations, is_in_prompt)

    def control_body(self, refused: Payload) -> Json:
        """A harmless request, with none of the settings that a server might refuse."""
        caps = refused.settings.keys() & {self._cap_field, "max_tokens"}
        return self._body(_CONTROL_MESSAGES, (), dict.fromkeys(caps, _CONTROL_CAP), None)

    def _body(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolSpec],
        settings: Json,
        memo: wire.Encodings | None,
    ) -> Json:
        messages = wire.arranged(messages, self.dialect)
        tools = wire.with_fitting_schemas(tools, self.dialect)
        body = self.codec.write_body(messages, tools, settings, self.dialect, memo)
        return self._without_omitted({"model": self.model, "stream": True, **body})

    def _without_omitted(self, fields: Json) -> Json:
        return {name: value for name, value in fields.items() if name not in self._settings.omit}

    def _replaced(self, wanted: Json) -> dict[str, float | str]:
        """The settings that are not sent, each with what holds in its place."""
        replaced: dict[str, float | str] = {}
        for name, value in wanted.items():
            is_refused = (name, value) in self._refused
            if name in self.limits.fixed:
                replaced[name] = self.limits.fixed[name]
            elif name == "response_format" and self.dialect.lacks_json_mode:
                if is_refused or value.get("type") == "json_object":
                    replaced[name] = json_mode.IN_THE_PROMPT
            elif is_refused:
                replaced[name] = SERVERS_DEFAULT
            if name in self._left_out:
                replaced.setdefault(name, SERVERS_DEFAULT)
        return replaced

    def _deviations(self, asked: Json, wanted: Json, replaced: Json) -> list[Deviation]:
        actual = {**wanted, **self.limits.ignored, **replaced}
        if self.limits.max_tokens and isinstance(cap := actual.get("max_tokens"), int):
            actual["max_tokens"] = min(cap, self.limits.max_tokens)
        return [
            # Stop sequences may be a task's own text.
            Deviation(name, None if name == "stop" else _shown(value), _shown(actual[name]))
            for name, value in _required(asked).items()
            if actual[name] != value
        ]

    def _has_unsigned_calls(self, messages: Sequence[Message]) -> bool:
        is_needed = self.dialect.needs_signed_calls
        return is_needed and any(it.tool_calls and not it.signed for it in messages)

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

    def learn(self, sent: Payload, reply: ReplyBuilder, completion: Completion) -> None:
        """Learn from a whole reply how the server writes, what it takes and where it stops."""
        dialect, usage = self.dialect, completion.usage
        dialect.reasoning_field = reply.reasoning_field or dialect.reasoning_field
        dialect.streams = reply.is_streamed
        dialect.signs_reasoning |= bool(completion.message.signed)
        has_shown = reply.reasoning_field or completion.finish_reason in ("stop", "tool_calls")
        if has_shown and not dialect.signs_reasoning:  # Those that sign it may think or not.
            self._has_thought |= bool(completion.message.reasoning)
            dialect.thinks = self._has_thought
        self._accepted |= _named(sent)
        dialect.reports_usage |= not usage.unmetered_calls
        if usage.tokens > (self.limits.context_window or inf):  # A cut was misread, then.
            self.limits = replace(self.limits, context_window=self._stated_window)
        is_loop = "repetition" in (reply.finish_reason or "").lower()
        cap = sent.settings.get(self._cap_field)
        if completion.finish_reason == "length" and isinstance(cap, int) and not is_loop:
            known = self.limits.context_window
            size, output = window.shown_by_cut(usage, cap, known, self._most_tokens)
            if cap < self._refused_cap and not (known or size):  # Nothing else names this cap.
                output = output or cap
            self.limits = _lowered(self.limits, size, output)
        self._most_tokens = max(self._most_tokens, usage.tokens)

    def adapt(self, request: Request, sent: Payload, failure: Failure) -> bool:
        """Learn from a refusal. True if the request would now be different, and worth sending."""
        if failure.kind is Kind.OVERFLOW:
            return self._fit_cap(request, sent, failure)
        if failure.kind is Kind.NOT_FOUND:  # As from a broker with no server for such an option.
            request.options = _required(request.options)
            return self.write(request).body != sent.body
        if failure.kind not in (Kind.BAD_REQUEST, Kind.TRANSIENT):  # A template's error is a 500.
            return False
        for remedy in meanings.remedies(failure):
            setattr(self.dialect, remedy, True)
        if failure.kind is Kind.BAD_REQUEST and self.write(request).body == sent.body:
            self._adapt_to_bad_request(request, sent, failure)
        is_adapted = self.write(request).body != sent.body
        if failure.kind is Kind.TRANSIENT:  # Such an option may be what the server fails on.
            request.options = _required(request.options)
        return is_adapted

    def _fit_cap(self, request: Request, sent: Payload, failure: Failure) -> bool:
        size = failure.stated_window
        size = size if size and window.is_credible(size, self._most_tokens) else None
        self.lower_limits(size, failure.stated_output_limit)
        self._refused_above = _lowered(self._refused_above, size, failure.stated_output_limit)
        if not (cap := sent.settings.get(self._cap_field)):
            return False
        self._refused_cap = max(self._refused_cap, cap)
        if failure.stated_output_limit:
            request.fitted_cap = None
        else:
            estimate = wire.estimate_tokens(request.messages)
            request.fitted_cap = window.cap_that_fits(failure, cap, estimate)
            if request.fitted_cap is None:
                return False
        return self.write(request).body != sent.body

    def _adapt_to_bad_request(self, request: Request, sent: Payload, failure: Failure) -> None:
        named = self.rejected_setting(sent, failure)
        if fixed := meanings.fixed_sampling(failure, sent.settings):
            self.limits = replace(self.limits, fixed={**self.limits.fixed, **fixed})
        elif meanings.has_void_signature(failure):
            signed = (message.signed for message in request.messages if message.signed)
            request.route.void.setdefault(_conversation_of(request), set()).update(signed)
        elif named and self._is_dispensable(named, request, failure):
            self._refused.append((named, request.options[named]))
        elif any(isinstance(value, Preferred) for value in sent.settings.values()):
            self.dialect.refuses_preferred |= isinstance(sent.settings.get(named or ""), Preferred)
            request.options = _required(request.options)
        elif named:
            return
        elif _has_malformed_call(request.messages) and not self.dialect.needs_json_arguments:
            # vLLM parses the arguments of earlier calls, and refuses the request if it cannot.
            self.dialect.needs_json_arguments = True
        elif _has_tool_image(request.messages) and re.search("image|tool", failure.message, re.I):
            self.dialect.moves_tool_images = True

    def _is_dispensable(self, name: str, request: Request, failure: Failure) -> bool:
        if name in request.sampling or name not in _required(request.options):
            return False
        if name == "response_format":
            return self.dialect.lacks_json_mode
        if name == "tool_choice":
            return meanings.cannot_force_a_call(failure)
        return name in _DISPENSABLE and not meanings.may_work_on_responses(failure)

    def rejected_setting(self, sent: Payload, failure: Failure) -> str | None:
        """The setting that a refusal names, unless the server has taken that value before."""
        untried = [name for name, it in _named(sent).items() if self._accepted.get(name) != it]
        return meanings.named_setting(failure, untried)


def _named(sent: Payload) -> Json:
    """What a refusal may name: its settings, and the fields that its API has added."""
    added = {name: sent.body[name] for name in ("store", "cache_control") if name in sent.body}
    named = sent.settings | added
    return {name: value for name, value in named.items() if name not in _CONTENT_FIELDS}


def _shown(value: Any) -> float | str:
    if isinstance(value, Mapping):
        return str(value.get("type"))
    return value if isinstance(value, int | float | str) else str(value)


def _without_void_reasoning(request: Request) -> Sequence[Message]:
    if not (void := request.route.void and request.route.void.get(_conversation_of(request))):
        return request.messages
    if not any(message.signed in void for message in request.messages):
        return request.messages
    return [
        msgspec.structs.replace(it, signed=None, reasoning="") if it.signed in void else it
        for it in request.messages
    ]


def _conversation_of(request: Request) -> int:
    """Tells a program's conversation from its side calls, which replay it under another prompt."""
    return hash((*request.messages[:1], *(tool.name for tool in request.tools)))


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
