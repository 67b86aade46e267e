"""A call as its caller means it, what the server imposes on it, and what is sent in the end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from evalkit.core.messages import Message, ToolSpec
from evalkit.core.results import Deviation
from evalkit.endpoint.images import ImageLimits
from evalkit.endpoint.replicas import Route
from evalkit.endpoint.settings import EndpointSettings
from evalkit.endpoint.wire import Json


class Preferred(dict[str, Any]):
    """The value of an option that is left out if the server refuses the request with it."""


@dataclass
class Request:
    messages: Sequence[Message]
    tools: Sequence[ToolSpec]
    sampling: Mapping[str, Any]
    options: Mapping[str, Any] = field(default_factory=dict)
    """The caller's own settings, under the names of Chat Completions. `sampling` outranks them."""
    route: Route = field(default_factory=Route)
    fitted_cap: int | None = None
    """An output cap that the server's last refusal showed would fit."""

    @property
    def has_turns(self) -> bool:
        """Whether it holds earlier replies."""
        return any(message.role == "assistant" for message in self.messages)

    @property
    def is_in_a_loop(self) -> bool:
        """Whether its messages are likely to be sent again, so that their work is worth keeping."""
        return bool(self.tools) or self.has_turns

    async def fit_images(self, usual: ImageLimits) -> None:
        """To the limits that its conversation has been told, or else to the usual ones."""
        known = self.route.fittings if self.is_in_a_loop else None
        self.messages = await (self.route.image_limits or usual).applied(self.messages, known)


@dataclass(frozen=True)
class Payload:
    """A request as it is sent."""

    body: Json
    settings: Json
    """Those that the body holds, before its API has renamed them."""
    deviations: Sequence[Deviation]
    """How it differs from what the caller asked for."""
    has_format_in_prompt: bool


@dataclass(frozen=True)
class Limits:
    """What a server imposes, whatever a request asks for."""

    fixed: Mapping[str, float | str]
    """The settings that must be left out, each with the value that then holds."""
    context_window: int | None
    max_tokens: int | None = None
    cut: str | None = None
    """Where it cuts replies off, in words."""
    ignored: Mapping[str, str] = field(default_factory=dict)
    """The settings that it takes without obeying them, each with words that say so."""

    @classmethod
    def before_any_call(cls, model: str, settings: EndpointSettings) -> "Limits":
        rules = settings.known_provider.rules_for(model, settings.chosen_api)
        return cls(
            fixed={name: value for rule in rules for name, value in rule.fixed.items()},
            context_window=settings.context_window,
            max_tokens=min(filter(None, (rule.max_tokens for rule in rules)), default=None),
            ignored={name: words for rule in rules for name, words in rule.ignored.items()},
        )
