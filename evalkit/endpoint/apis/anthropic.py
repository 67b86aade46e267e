"""Anthropic Messages."""

import json
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import Any

import msgspec
from msgspec import Struct

from evalkit.core.messages import Image, Message, ToolSpec
from evalkit.endpoint.apis import turns
from evalkit.endpoint.apis.turns import Block
from evalkit.endpoint.stream import (
    BrokenStream,
    ErrorFrame,
    Frame,
    ReplyBuilder,
    Text,
    Tokens,
    decode,
)
from evalkit.endpoint.wire import Dialect, Encodings, Json, as_json_object, encoded, in_base64

_CHOICES = {"required": "any"}
_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "timeout_error": 504,
    "overloaded_error": 529,
}


def write_body(
    messages: Sequence[Message],
    tools: Sequence[ToolSpec],
    settings: Json,
    dialect: Dialect,
    memo: Encodings | None,
) -> Json:
    opening = list(takewhile(lambda message: message.role == "system", messages))
    body: Json = {"messages": _encode_messages(messages[len(opening) :], dialect, memo)}
    if system := "\n\n".join(message.text for message in opening).strip():
        body["system"] = system
    if tools:
        body["tools"] = list(map(_encode_tool, tools))
        if dialect.caches_on_request:  # A write costs extra, and only a loop reads it again.
            body["cache_control"] = {"type": "ephemeral"}
    return body | _encode_settings(dict(settings), has_tools=bool(tools))


def _encode_settings(settings: Json, *, has_tools: bool) -> Json:
    output: Json = {}
    if (effort := settings.pop("reasoning_effort", None)) == "none":
        settings.setdefault("thinking", {"type": "disabled"})
    elif effort:
        # Without a summary, the stream is silent and the transcript blank while the model thinks.
        settings.setdefault("thinking", {"type": "adaptive", "display": "summarized"})
        output["effort"] = effort
    if form := settings.pop("response_format", {}).get("json_schema"):
        output["format"] = {"type": "json_schema", "schema": form.get("schema")}
    if output:
        settings["output_config"] = output | settings.get("output_config", {})
    if stop := settings.pop("stop", None):
        settings["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    if (choice := settings.pop("tool_choice", None)) and has_tools:
        is_word = isinstance(choice, str)
        settings["tool_choice"] = {"type": _CHOICES.get(choice, choice)} if is_word else choice
    return settings


def _encode_tool(tool: ToolSpec) -> Json:
    schema = {"type": "object", **tool.parameters}
    return {"name": tool.name, "description": tool.description, "input_schema": schema}


def _encode_messages(
    messages: Sequence[Message], dialect: Dialect, memo: Encodings | None
) -> list[Json]:
    """A later system message is the user's: in `system`, it would void every earlier signature."""
    merged: list[Json] = []
    for message, blocks in zip(
        messages, encoded(messages, _encode_blocks, dialect, memo), strict=True
    ):
        role = "assistant" if message.role == "assistant" else "user"
        if merged and merged[-1]["role"] == role:
            merged[-1]["content"] += blocks
        elif blocks:
            merged.append({"role": role, "content": [*blocks]})  # The memo's list must not grow.
    return merged


def _encode_blocks(message: Message, dialect: Dialect) -> Iterator[Json]:
    if message.role == "assistant":
        yield from map(_encode_own_block, turns.blocks_of(message, "anthropic"))
        return
    parts = [_encode_part(it) for it in message.parts if isinstance(it, Image) or it.strip()]
    if message.role != "tool":
        yield from parts
        return
    result = {"type": "tool_result", "tool_use_id": message.tool_call_id}
    yield result | {"content": parts} if parts else result


def _encode_own_block(block: Block) -> Json:
    if block.kind == "call":
        arguments = json.loads(as_json_object(block.text))
        return {"type": "tool_use", "id": block.id, "name": block.name, "input": arguments}
    return block.fields if block.kind == "reasoning" else _encode_part(block.text)


def _encode_part(part: str | Image) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    source = {"type": "base64", "media_type": part.media_type, "data": in_base64(part)}
    return {"type": "image", "source": source}


class _Details(Struct, gc=False):
    thinking_tokens: int | None = None


class _Usage(Struct, gc=False):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    output_tokens_details: _Details | None = None


class _Content(Struct, gc=False):
    """A block, or a delta of a block or of the message."""

    type: str | None = None
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    data: str | None = None
    id: str | None = None
    name: str | None = None
    input: Json | None = None
    partial_json: str | None = None
    stop_reason: str | None = None


class _Event(Struct, gc=False):
    """An event, or a whole message."""

    type: str | None = None
    index: int = 0
    message: "_Event | str | None" = None
    content_block: _Content | None = None
    delta: _Content | None = None
    content: list[_Content] | None = None
    stop_reason: str | None = None
    usage: _Usage | None = None
    error: Any = None


_DECODER = msgspec.json.Decoder(_Event)


class AnthropicReply(ReplyBuilder):
    def __init__(self, on_first_output: Callable[[], None] = lambda: None) -> None:
        super().__init__(on_first_output)
        self._blocks: list[tuple[Block, Text]] = []
        self._open: dict[int, tuple[Block, Text] | None] = {}
        self._inputs: dict[int, str] = {}
        """By a call's place: the arguments that came with its start, in case no delta follows."""
        self._counts: dict[str, Any] = {}

    def _take(self, frame: Frame) -> None:
        event = decode(frame, _DECODER)
        if event.error or event.type == "error":
            kind = event.error.get("type") if isinstance(event.error, dict) else None
            raise ErrorFrame(frame, _STATUSES.get(str(kind)))
        match event.type:
            case "content_block_delta" if event.delta:
                self._extend(event.index, event.delta)
            case "content_block_start" if event.content_block:
                self._start(event.index, event.content_block)
            case "message_start" if isinstance(event.message, _Event):
                self._count(event.message.usage)
                self._counts.pop("output_tokens", None)  # It is a placeholder.
            case "message_delta" | "message":
                for index, block in enumerate(event.content or ()):
                    self._start(index, block)
                self._count(event.usage)
                self.finish_reason = (event.delta or event).stop_reason or self.finish_reason

    def _start(self, index: int, given: _Content) -> None:
        match given.type:
            case "text":
                block = Block("text")
            case "thinking":
                block = Block("reasoning", fields={"type": "thinking", "signature": ""})
            case "redacted_thinking":
                block = Block("reasoning", fields={"type": given.type, "data": given.data})
            case "tool_use":
                block = Block("call", id=given.id or "", name=given.name or "")
                self._inputs[len(self._blocks)] = json.dumps(given.input or {}, ensure_ascii=False)
            case _:  # Such as a tool that the provider runs itself.
                self._open[index] = None
                return
        self._open[index] = opened = block, Text()
        self._blocks.append(opened)
        self.pieces += block.kind != "text"  # A hidden thought shows nothing but its start.
        self._extend(index, given)

    def _extend(self, index: int, delta: _Content) -> None:
        if index not in self._open:
            raise BrokenStream("the server continued a block that it had not begun")
        if (opened := self._open[index]) is None:
            return
        block, text = opened
        if delta.signature:
            block.fields["signature"] = delta.signature
        if piece := delta.text or delta.thinking or delta.partial_json:
            if bool(delta.thinking) != (block.kind == "reasoning"):
                raise BrokenStream("the server mixed the thought and the reply in one block")
            text.append(piece)
            self.pieces += 1

    def _count(self, usage: _Usage | None) -> None:
        """Counts are totals, and a later event may leave some out."""
        given = msgspec.structs.asdict(usage or _Usage())
        self._counts |= {name: count for name, count in given.items() if count is not None}

    def message(self) -> Message:
        for place, (block, text) in enumerate(self._blocks):
            if block.kind == "call" and not text and self.finish_reason:
                text.append(self._inputs[place])
            block.text = str(text)
            if block.fields.get("type") == "thinking":
                block.fields["thinking"] = block.text
        return turns.message_of((block for block, _ in self._blocks), "anthropic")

    @property
    def characters(self) -> int:
        return sum(len(text) for _, text in self._blocks)

    def tokens(self) -> Tokens:
        given = _Usage(**self._counts)
        cached, written = given.cache_read_input_tokens, given.cache_creation_input_tokens
        # `input_tokens` leaves out what was read from the cache, and what was written to it.
        prompt = sum(filter(None, (given.input_tokens, cached, written)))
        thinking = (given.output_tokens_details or _Details()).thinking_tokens
        return Tokens(prompt, given.output_tokens, cached, thinking, written)
