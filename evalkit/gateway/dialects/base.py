"""What the dialects share."""

import base64
import json
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, TypeVar

import msgspec

from evalkit.core.errors import UsageError
from evalkit.core.images import image_of
from evalkit.core.memo import Memo
from evalkit.core.messages import Completion, Content, Image, Message, ToolSpec
from evalkit.core.text import well_formed

Json = dict[str, Any]
_Body = TypeVar("_Body")
_Turn = TypeVar("_Turn")
Readings = Memo[msgspec.Raw, Any]
NO_PARAMETERS: Json = {"type": "object", "properties": {}}
UNREADABLE_FILE = "[A file was left out here: this model reads only text and images.]"


class Problem(Enum):
    """Each with its HTTP status. Its name in a dialect is that dialect's business."""

    INVALID = 400, "invalid_request"
    OVERFLOW = 400, "context_length_exceeded"
    FILTERED = 400, "content_filter"
    TOKEN = 401, "invalid_api_key"
    NOT_FOUND = 404, "not_found"
    TOO_LARGE = 413, "request_too_large"
    QUOTA = 429, "insufficient_quota"
    OUTAGE = 502, "server_error"

    def __init__(self, status: int, code: str) -> None:
        self.status, self.code = status, code


@dataclass
class Refusal(Exception):
    problem: Problem
    message: str


@dataclass
class Call:
    messages: list[Message]
    tools: list[ToolSpec]
    is_streamed: bool
    options: Json = field(default_factory=dict)
    server_tools: list[str] = field(default_factory=list)
    """Those that it asks for beside `tools`. None can be offered."""

    def allow(self, **options: Any) -> None:
        """Pass the caller's settings on. The role's own sampling outranks them."""
        self.options |= {name: value for name, value in options.items() if value not in (None, [])}

    def choose_tool(self, choice: str | None, name: str | None = None) -> None:
        """Moonshot ignores a named choice, so that tool alone is offered, and required."""
        if name:
            self.tools, choice = [tool for tool in self.tools if tool.name == name], "required"
        if self.tools and choice in ("none", "required"):
            self.options["tool_choice"] = choice


class Dialect(ABC):
    """One exchange. Replies are sent whole, so that a stream cut upstream is redone unseen."""

    def __init__(self, model: str, readings: Readings | None = None) -> None:
        """`readings` are those of the same program's earlier requests."""
        self.model = model
        self._readings: Readings = readings or Memo()
        self.id = secrets.token_hex(12)

    @abstractmethod
    def read(self, body: bytes) -> Call: ...

    @abstractmethod
    def whole(self, completion: Completion) -> Json: ...

    @abstractmethod
    def opening(self) -> bytes: ...

    @abstractmethod
    def heartbeat(self) -> bytes:
        """A real event: some programs' idle timers ignore comments."""

    @abstractmethod
    def events(self, completion: Completion) -> Iterator[bytes]: ...

    @abstractmethod
    def refusal_event(self, refusal: Refusal) -> bytes: ...

    def refusal_body(self, refusal: Refusal) -> Json:
        problem = refusal.problem
        kind = problem.code if problem.status >= 429 else "invalid_request_error"
        return {"error": {"message": refusal.message, "type": kind, "code": problem.code}}

    def refuses_in_stream(self, refusal: Refusal) -> bool:
        """Whether programs understand this refusal only as an event."""
        return False


def decode(body: bytes, shape: type[_Body]) -> _Body:
    try:
        try:
            return msgspec.json.decode(body, type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError):
            # A JavaScript program that shortens a text can leave half of a surrogate pair.
            mended = json.dumps(json.loads(body.decode(errors="replace")), ensure_ascii=False)
            return msgspec.json.decode(well_formed(mended), type=shape)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise Refusal(Problem.INVALID, f"The request cannot be read: {error}") from None


def read_turns(
    turns: Sequence[msgspec.Raw], read: Callable[[bytes], _Turn], readings: Readings
) -> list[_Turn]:
    """Read only the turns that have not come before, byte for byte. Results must not be changed."""
    return readings.map(lambda turn: read(bytes(turn)), turns, how=read)


def frame(data: Json, event: str = "") -> bytes:
    name = f"event: {event}\n".encode() if event else b""
    return b"%bdata: %b\n\n" % (name, msgspec.json.encode(data))


def content_of(parts: Iterable[str | Image]) -> Content:
    """Plain text where there is no image, since some servers take nothing else from a tool."""
    kept = tuple(filter(None, parts))
    texts = [part for part in kept if isinstance(part, str)]
    return "\n".join(texts) if len(texts) == len(kept) else kept


def image_from(encoded: str) -> Image | str:
    """From base64, bare or in a data URL. Anything else becomes a note that the model can read."""
    if encoded.startswith(("http:", "https:")):
        return "[An image was left out here: images are not fetched from the web.]"
    try:
        return image_of(base64.b64decode(encoded.rpartition(",")[2]))
    except (ValueError, UsageError):
        return "[An image was left out here: it is not a PNG, JPEG, GIF, WebP or BMP file.]"


def server_tool(kind: str) -> Refusal:
    return Refusal(Problem.INVALID, f"The server-side tool '{kind}' is not available.")


def with_turns_merged(messages: Sequence[Message]) -> list[Message]:
    """Makes one message of the pieces in which some programs replay an assistant's turn."""
    merged: list[Message] = []
    role = None
    for message in messages:
        if message.role == role == "assistant":
            earlier = merged[-1]
            content = earlier.content or message.content
            if earlier.content and message.content:
                content = content_of((*earlier.parts, *message.parts))
            merged[-1] = Message(
                "assistant",
                content,
                earlier.reasoning + message.reasoning,
                earlier.tool_calls + message.tool_calls,
            )
        else:
            merged.append(message)
            role = message.role
    return merged
