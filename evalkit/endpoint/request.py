"""Builds request bodies for one endpoint, and adapts them to what its refusals reveal."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from evalkit.core.messages import Image, Message, ToolSpec
from evalkit.endpoint import failures, wire
from evalkit.endpoint.failures import Failure, Kind
from evalkit.endpoint.replicas import Route
from evalkit.endpoint.settings import EndpointSettings

_MOONSHOT_SAMPLING = {"temperature": 1.0, "top_p": 0.95}
_CAP_FIELD = "max_completion_tokens"
_CONTENT_FIELDS = ("model", "messages", "stream", "tools")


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

    @classmethod
    def before_any_call(cls, settings: EndpointSettings, is_moonshot: bool) -> "Limits":
        return cls(_MOONSHOT_SAMPLING if is_moonshot else {}, settings.context_window)


class RequestWriter:
    def __init__(self, model: str, settings: EndpointSettings, is_moonshot: bool) -> None:
        self.model = model
        self.dialect = wire.Dialect(
            moves_tool_images=settings.tool_images == "user", needs_simple_schemas=is_moonshot
        )
        self.limits = Limits.before_any_call(settings, is_moonshot)
        self._settings = settings
        # `omit: [max_completion_tokens]` is for older servers, which know only `max_tokens`.
        self._cap_field = "max_tokens" if _CAP_FIELD in settings.omit else _CAP_FIELD

    def body(self, request: Request) -> dict[str, Any]:
        wanted = {**request.options, **request.sampling}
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
        cap, window = min(cap, self.limits.max_tokens or cap), self.limits.context_window
        if window is None:
            return cap
        # The estimate errs high, so it alone never decides that a prompt is too long.
        return min(cap, max(window - wire.estimate_tokens(request.messages), window // 8))

    def adapt(self, request: Request, sent: dict[str, Any], failure: Failure) -> bool:
        """Learn from a refusal. True if the request would now be different, and worth sending."""
        cap = sent.get(self._cap_field)
        if cap and failure.stated_output_limit:
            self.limits = replace(self.limits, max_tokens=failure.stated_output_limit)
            request.fitted_cap = None
        elif cap and failure.kind is Kind.OVERFLOW:
            window = failure.stated_window or self.limits.context_window
            self.limits = replace(self.limits, context_window=window)
            estimate = wire.estimate_tokens(request.messages)
            request.fitted_cap = failures.cap_that_fits(failure, cap, estimate)
            if request.fitted_cap is None:
                return False
        elif failure.kind is not Kind.BAD_REQUEST:
            return False
        elif fixed := failures.fixed_sampling_value(failure.message):
            self.limits = replace(self.limits, fixed={**self.limits.fixed, fixed[0]: fixed[1]})
        elif self.rejected_setting(sent, failure):
            return False
        elif _has_malformed_call(request.messages) and not self.dialect.needs_json_arguments:
            # vLLM parses the arguments of earlier calls, and refuses the request if it cannot.
            self.dialect.needs_json_arguments = True
        elif _has_tool_image(request.messages) and re.search("image|tool", failure.message, re.I):
            self.dialect.moves_tool_images = True
        return self.body(request) != sent

    def rejected_setting(self, sent: Mapping[str, Any], failure: Failure) -> str | None:
        """The setting that a refusal names. It would be refused in every other request too."""
        words = re.sub(r"[\s_-]+", "_", failure.message.lower())
        if "effort" in words and "reasoning_effort" in sent:
            return "reasoning_effort"
        settings = (name for name in sent if name not in _CONTENT_FIELDS)
        return next((name for name in settings if f"_{name}_" in re.sub(r"\W|$", "_", words)), None)


def _has_malformed_call(messages: Sequence[Message]) -> bool:
    calls = (call for message in messages for call in message.tool_calls)
    return not all(wire.is_json_object(call.arguments) for call in calls)


def _has_tool_image(messages: Sequence[Message]) -> bool:
    parts = (part for message in messages if message.role == "tool" for part in message.parts)
    return any(isinstance(part, Image) for part in parts)
