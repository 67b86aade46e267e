"""Anthropic Messages."""

import json
from collections.abc import Iterator
from typing import Literal

from msgspec import Raw, Struct, field

from evalkit.core.messages import Completion, Image, Message, ToolCall, Usage
from evalkit.endpoint.wire import as_json_object
from evalkit.gateway.dialects import base
from evalkit.gateway.dialects.anthropic_tools import Tool, as_function
from evalkit.gateway.dialects.base import UNREADABLE_FILE, Call, Dialect, Json, Problem, Refusal

_STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal"}
_ERROR_TYPES = {
    Problem.TOKEN: "authentication_error",
    Problem.NOT_FOUND: "not_found_error",
    Problem.TOO_LARGE: "request_too_large",
    Problem.QUOTA: "rate_limit_error",
    Problem.OUTAGE: "api_error",
}


class _Source(Struct):
    type: str
    data: str = ""
    url: str = ""


class _Block(Struct):
    type: str
    text: str = ""
    thinking: str = ""
    source: _Source | None = None
    id: str = ""
    name: str = ""
    input: Json = {}
    tool_use_id: str = ""
    content: "str | list[_Block] | None" = None


class _Message(Struct):
    role: Literal["system", "user", "assistant"]
    content: str | list[_Block]


class _Output(Struct):
    format: Json | None = None
    effort: str | None = None


class _Request(Struct):
    messages: list[Raw]
    system: str | list[_Block] | None = None
    tools: list[Tool] = []
    tool_choice: Tool = field(default_factory=Tool)
    stream: bool | None = None
    temperature: float | None = None
    top_p: float | None = None
    stop_sequences: list[str] | None = None
    output_config: _Output = field(default_factory=_Output)


class Anthropic(Dialect):
    def read(self, body: bytes) -> Call:
        request = base.decode(body, _Request)
        system = _messages(_Message("system", request.system)) if request.system else ()
        turns = base.read_turns(request.messages, _turn, self._readings)
        messages = [*system, *(message for turn in turns for message in turn)]
        tools = [as_function(tool) for tool in request.tools]
        call = Call(base.with_turns_merged(messages), tools, bool(request.stream))
        choice = request.tool_choice
        call.choose_tool("required" if choice.type == "any" else choice.type, choice.name)
        call.allow(temperature=request.temperature, top_p=request.top_p)
        call.allow(stop=request.stop_sequences, reasoning_effort=request.output_config.effort)
        if form := request.output_config.format:
            schema = {"name": "output", "schema": form.get("schema")}
            call.allow(response_format={"type": "json_schema", "json_schema": schema})
        return call

    def whole(self, completion: Completion) -> Json:
        blocks = list(_blocks(completion.message))
        return self._message(blocks, _stop_reason(completion), completion.usage)

    def opening(self) -> bytes:
        return _event("message_start", message=self._message([], None, Usage()))

    def heartbeat(self) -> bytes:
        return _event("ping")

    def events(self, completion: Completion) -> Iterator[bytes]:
        for index, block in enumerate(_blocks(completion.message)):
            if (kind := block["type"]) == "tool_use":
                empty: Json = {"input": {}}
                delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
            else:
                empty, delta = {kind: ""}, {"type": f"{kind}_delta", kind: block[kind]}
            yield _event("content_block_start", index=index, content_block=block | empty)
            yield _event("content_block_delta", index=index, delta=delta)
            yield _event("content_block_stop", index=index)
        ending = {"stop_reason": _stop_reason(completion), "stop_sequence": None}
        yield _event("message_delta", delta=ending, usage=_usage(completion.usage))
        yield _event("message_stop")

    def refusal_event(self, refusal: Refusal) -> bytes:
        return base.frame(self.refusal_body(refusal), "error")

    def refusal_body(self, refusal: Refusal) -> Json:
        # Claude Code compacts its history on these words.
        words = "prompt is too long: " if refusal.problem is Problem.OVERFLOW else ""
        kind = _ERROR_TYPES.get(refusal.problem, "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": words + refusal.message}}

    def _message(self, blocks: list[Json], stop_reason: str | None, usage: Usage) -> Json:
        return {
            "id": f"msg_{self.id}",
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": blocks,
            "stop_reason": stop_reason,
            "stop_sequence": None,
            "usage": _usage(usage),
        }


def _turn(raw: bytes) -> tuple[Message, ...]:
    return tuple(_messages(base.decode(raw, _Message)))


def _messages(given: _Message) -> Iterator[Message]:
    blocks = _as_blocks(given.content)
    for block in blocks:
        if block.type == "tool_result":
            result = base.content_of(map(_part, _as_blocks(block.content)))
            yield Message("tool", result, tool_call_id=block.tool_use_id)
    calls = tuple(
        ToolCall(block.id, block.name, json.dumps(block.input, ensure_ascii=False))
        for block in blocks
        if block.type == "tool_use"
    )
    reasoning = "".join(block.thinking for block in blocks)
    if (content := base.content_of(map(_part, blocks))) or reasoning or calls:
        yield Message(given.role, content, reasoning, calls)


def _as_blocks(content: str | list[_Block] | None) -> list[_Block]:
    return [_Block("text", content)] if isinstance(content, str) else content or []


def _part(block: _Block) -> str | Image:
    if (source := block.source) is None:
        return block.text
    if block.type == "image":
        return base.image_from(source.data or source.url)
    return source.data if source.type == "text" else UNREADABLE_FILE


def _blocks(message: Message) -> Iterator[Json]:
    if message.reasoning:
        yield {"type": "thinking", "thinking": message.reasoning, "signature": ""}
    if message.text:
        yield {"type": "text", "text": message.text}
    for call in message.tool_calls:
        arguments = json.loads(as_json_object(call.arguments))
        yield {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}


def _stop_reason(completion: Completion) -> str:
    usual = "tool_use" if completion.message.tool_calls else "end_turn"
    return _STOP_REASONS.get(completion.finish_reason, usual)


def _usage(usage: Usage) -> Json:
    cached = usage.cached_tokens or 0
    return {
        "input_tokens": usage.prompt_tokens - cached,
        "cache_read_input_tokens": cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.completion_tokens,
    }


def _event(kind: str, **fields: object) -> bytes:
    return base.frame({"type": kind, **fields}, kind)
