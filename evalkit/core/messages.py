"""Conversations with a model, in one form for every harness and API dialect."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any, Literal, Self, TypeVar

from msgspec import Struct
from msgspec.structs import astuple

from evalkit.core import markup
from evalkit.core.results import Incident

_Number = TypeVar("_Number", int, float)
MODEL_ROLE = "model"
"""The name of the model under test among those who answer calls. The others are judges."""


class Image(Struct, frozen=True):
    """A picture in a message."""

    media_type: str
    data: bytes


class ToolCall(Struct, frozen=True):
    """The model's request to call a function."""

    id: str
    name: str
    arguments: str
    """As the model wrote them, which may not be valid JSON."""


Content = str | tuple[str | Image, ...]
PartKind = Literal["reasoning", "text", "call"]


class SignedPart(Struct, frozen=True, omit_defaults=True):
    """One block of a signed reply. A text or a call only marks its place: the message holds it."""

    kind: PartKind
    fields: str = ""
    """The provider's own, as a JSON object."""
    span: tuple[int, int] = (0, 0)
    """Where a text is in that of the message."""


class Signed(Struct, frozen=True):
    """Reasoning that a provider has signed or encrypted, and takes back only as it gave it."""

    api: str
    parts: tuple[SignedPart, ...]


class Message(Struct, frozen=True, omit_defaults=True):
    """One turn of a conversation."""

    role: Literal["system", "user", "assistant", "tool"]
    content: Content = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    signed: Signed | None = None
    """Keep it when a reply is sent back. `reasoning` has the part of it that can be read."""

    @property
    def parts(self) -> tuple[str | Image, ...]:
        return (self.content,) if isinstance(self.content, str) else self.content

    @property
    def text(self) -> str:
        return "\n".join(part for part in self.parts if isinstance(part, str))

    @property
    def visible_text(self) -> str:
        """The text without any thought or channel marker that a server has left in it."""
        parts = markup.split(self.text)
        return parts.reply if parts else self.text.strip()


class ToolSpec(Struct, frozen=True):
    """A function as the model is told of it. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: Mapping[str, Any]


class Usage(Struct, frozen=True, omit_defaults=True):
    """What calls consumed. `None` means that the server did not say, or no price is set."""

    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None
    unmetered_calls: int = 0
    seconds: float = 0.0
    cost: float | None = None
    discarded_calls: int = 0
    """Of the calls, those whose replies were thrown away. Their tokens may be estimates."""
    discarded_tokens: int = 0
    """Of the completion tokens, those of such replies."""
    cache_write_tokens: int = 0
    """Of the prompt tokens, those that the provider has written to its cache."""

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens

    def __add__(self, other: Self) -> "Usage":
        if not (self.calls and other.calls):
            return self if self.calls else other
        return Usage(
            self.calls + other.calls,
            self.prompt_tokens + other.prompt_tokens,
            self.completion_tokens + other.completion_tokens,
            _add_known(self.cached_tokens, other.cached_tokens),
            _add_known(self.reasoning_tokens, other.reasoning_tokens),
            self.unmetered_calls + other.unmetered_calls,
            self.seconds + other.seconds,
            _add_known(self.cost, other.cost),
            self.discarded_calls + other.discarded_calls,
            self.discarded_tokens + other.discarded_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
        )


def total_of(usages: Sequence[Usage]) -> Usage:
    """As their sum, and much faster for many."""
    columns = zip(*map(astuple, filter(attrgetter("calls"), usages)), strict=True)
    return Usage(*(None if None in column else sum(column) for column in columns))  # type: ignore[arg-type]


def _add_known(first: _Number | None, second: _Number | None) -> _Number | None:
    return None if first is None or second is None else first + second


FinishReason = Literal["stop", "tool_calls", "length", "content_filter"]


class Completion(Struct, frozen=True):
    """The reply to one call, with why it ended and what it consumed."""

    message: Message
    finish_reason: FinishReason
    usage: Usage
    incidents: tuple[Incident, ...] = ()
    """What the server did to this reply, or to an earlier try at it."""
