"""Assembles a completion from the raw bytes of a response.

A reply can be tens of thousands of chunks, so they are decoded with msgspec rather than into the
`openai` package's typed objects, which cost about twenty times as much.
"""

import json
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import Struct

from evalkit.core.messages import Message, ToolCall, Usage
from evalkit.core.secrets import redact
from evalkit.core.text import well_formed
from evalkit.endpoint.wire import is_json_object

RESPONSE_LIMIT = 512 << 20
LINE_LIMIT = 32 << 20
CHARACTERS_A_TOKEN = 4
_TRICKLE_SEC = 0.5


class BrokenStream(Exception):
    """What arrived is not a whole reply. It is retried, never graded."""


class ErrorFrame(Exception):
    """The server reported a failure inside a response that began with status 200."""

    def __init__(self, body: bytes) -> None:
        self.body = body


class _Details(Struct, gc=False):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _CallDelta(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Delta(Struct, gc=False):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[_CallDelta] | None = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None
    usage: _Usage | None = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None
    object: Any = None


_decode = msgspec.json.Decoder(_Chunk).decode


@dataclass
class _Call:
    index: int
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    may_be_echo: bool = False
    """Whether its first chunk only repeated the call before it, as some servers' last one does."""

    @property
    def is_real(self) -> bool:
        return bool(self.arguments or (self.name and not self.may_be_echo))

    def is_followed_by(self, id: str, name: str, arguments: str) -> bool:
        """Whether a chunk starts another call. Servers may repeat the name, or renew the id."""
        is_new_id = bool(id) and self.id not in ("", id)
        if is_new_id and name and (name != self.name or arguments[:1] in ("", "{")):
            return True
        may_start = bool(name) or (is_new_id and not arguments)
        may_be_whole = bool(self.arguments) and self.arguments[-1].rstrip().endswith("}")
        return may_start and may_be_whole and is_json_object("".join(self.arguments))


class ReplyBuilder:
    """One request's reply, as far as it has come."""

    def __init__(self, on_first_output: Callable[[], None] = lambda: None) -> None:
        self.started = self.last_output = time.monotonic()
        self.longest_silence = 0.0
        self._first_output: float | None = None
        self.pieces = 0
        """How many deltas held output. Comments and empty deltas only keep a stream warm."""
        self._on_first_output = on_first_output
        self.reasoning_field: str | None = None
        self.finish_reason: str | None = None
        self.is_streamed = False
        self._content: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[_Call] = []
        self._open_calls: dict[int, _Call] = {}
        self._usage: _Usage | None = None
        self._unfinished_line = bytearray()
        self._size = 0

    def feed(self, data: bytes) -> None:
        """Take the next bytes of an event stream, cut anywhere."""
        self.is_streamed = True
        self._size += len(data)
        *lines, rest = data.split(b"\n")
        if lines and self._unfinished_line:
            lines[0] = bytes(self._unfinished_line) + lines[0]
            self._unfinished_line.clear()
        self._unfinished_line += rest
        if self._size > RESPONSE_LIMIT or len(self._unfinished_line) > LINE_LIMIT:
            raise BrokenStream("the reply is over the size limit")
        before = self.pieces
        for line in lines:
            if line.startswith(b"data:") and len(line) > 7 and b"[DONE]" not in line[:13]:
                self._take(line[5:])
        if self.pieces > before:
            self._note_output(is_first=not before)

    def take_whole(self, body: bytes) -> None:
        """Take the body from a server that does not stream."""
        self._take(body)
        if self.pieces:
            self._note_output(is_first=True)

    def _note_output(self, *, is_first: bool) -> None:
        before, self.last_output = self.last_output, time.monotonic()
        if self.last_output - before > self.longest_silence:
            self.longest_silence = self.last_output - before
        if is_first:
            self._first_output = self.last_output
            self._on_first_output()

    @property
    def has_trickled(self) -> bool:
        """Whether its output came over some time, as it does if nothing buffers it."""
        return self.last_output - (self._first_output or self.last_output) > _TRICKLE_SEC

    def _take(self, frame: bytes) -> None:
        try:
            chunk = _decode(frame)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            chunk = _decode_leniently(frame)
        if chunk.error or chunk.object == "error":
            raise ErrorFrame(frame)
        # Some servers report usage twice, or in every chunk: the last report is the total.
        self._usage = chunk.usage or self._usage
        if not chunk.choices:
            return
        choice = chunk.choices[0]
        self._usage = chunk.usage or choice.usage or self._usage
        self.finish_reason = choice.finish_reason or self.finish_reason
        if (delta := choice.delta or choice.message) is None:
            return
        if delta.reasoning_content:
            self._reasoning.append(delta.reasoning_content)
            self.reasoning_field = "reasoning_content"
        elif delta.reasoning:
            self._reasoning.append(delta.reasoning)
            self.reasoning_field = "reasoning"
        elif not (delta.content or delta.tool_calls):
            return
        self.pieces += 1
        if delta.content:
            self._content.append(delta.content)
        if delta.tool_calls:
            for call in delta.tool_calls:
                self._take_call(call)

    def _take_call(self, delta: _CallDelta) -> None:
        function = delta.function or _Function()
        given = function.arguments or ""
        arguments = given if isinstance(given, str) else json.dumps(given)
        call = self._call_for(delta.index or 0, delta.id or "", function.name or "", arguments)
        self._open_calls[call.index] = call
        call.id, call.name = call.id or delta.id or "", function.name or call.name
        if arguments:
            call.arguments.append(arguments)

    def _call_for(self, index: int, id: str, name: str, arguments: str) -> _Call:
        """Some servers give every call one index, or none, so the index alone does not tell."""
        call = self._open_calls.get(index)
        if call and id and call.id != id:
            call = next((it for it in self._calls if (it.index, it.id) == (index, id)), call)
        if call and not call.is_followed_by(id, name, arguments):
            return call
        may_be_echo = bool(call and name == call.name and id in ("", call.id))
        self._calls.append(_Call(index, may_be_echo=may_be_echo))
        return self._calls[-1]

    def message(self) -> Message:
        calls = tuple(
            ToolCall(call.id or f"call_{secrets.token_hex(8)}", call.name, _join(call.arguments))
            for call in sorted(self._calls, key=lambda call: call.index)
            if call.is_real
        )
        return Message("assistant", _join(self._content), _join(self._reasoning), calls)

    @property
    def characters(self) -> int:
        texts = (self._content, self._reasoning, *(call.arguments for call in self._calls))
        return sum(len(piece) for text in texts for piece in text)

    def discarded(self, estimated_prompt: int) -> Usage:
        """What it has consumed if it is thrown away. A cut stream seldom reports that."""
        usage = self.usage()
        estimate = max(self.pieces, self.characters // CHARACTERS_A_TOKEN)
        thinking = sum(map(len, self._reasoning)) / max(self.characters, 1)
        tokens = usage.completion_tokens or estimate
        return Usage(
            calls=1,
            prompt_tokens=usage.prompt_tokens or estimated_prompt,
            completion_tokens=tokens,
            cached_tokens=usage.cached_tokens or 0,
            reasoning_tokens=usage.reasoning_tokens or round(tokens * thinking),
            seconds=usage.seconds,
            discarded_calls=1,
            discarded_tokens=tokens,
        )

    def usage(self) -> Usage:
        seconds = round(time.monotonic() - self.started, 4)
        if (given := self._usage) is None or given.completion_tokens is None:
            return Usage(calls=1, unmetered_calls=1, seconds=seconds)
        cached = (given.prompt_tokens_details or _Details()).cached_tokens
        return Usage(
            calls=1,
            prompt_tokens=given.prompt_tokens or 0,
            completion_tokens=given.completion_tokens or 0,
            cached_tokens=given.cached_tokens if cached is None else cached,
            reasoning_tokens=(given.completion_tokens_details or _Details()).reasoning_tokens,
            seconds=seconds,
        )


def _decode_leniently(frame: bytes) -> _Chunk:
    # Unlike msgspec, the standard decoder accepts half of a surrogate pair at a chunk's edge.
    try:
        return msgspec.convert(json.loads(frame.decode(errors="replace")), _Chunk)
    except (ValueError, RecursionError, msgspec.ValidationError):
        shown = redact(frame[:4000].decode(errors="replace"))[:80]
        raise BrokenStream(f"the server sent something that is not a chunk: {shown!r}") from None


def _join(pieces: list[str]) -> str:
    return redact(well_formed("".join(pieces)))
