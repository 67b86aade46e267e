"""OpenAI Chat Completions."""

import time
from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Raw, Struct

from evalkit.core.messages import Completion, Image, Message, ToolCall, ToolSpec, Usage
from evalkit.gateway.dialects import base
from evalkit.gateway.dialects.base import Call, Dialect, Json, Problem, Refusal


class _Url(Struct):
    url: str


class _Part(Struct):
    type: str
    text: str = ""
    image_url: _Url | str = ""


class _Function(Struct):
    name: str
    arguments: str = ""
    description: str | None = None
    parameters: Json | None = None


class _Tool(Struct):
    """A tool's definition, a call of it, or the choice of it."""

    type: str = "function"
    id: str = ""
    function: _Function | None = None


class _Message(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_Part] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[_Tool] | None = None
    tool_call_id: str | None = None
    tools: list[_Tool] | None = None
    """Moonshot's way to declare tools in mid-conversation."""


class _Request(Struct):
    messages: list[Raw]
    tools: list[_Tool] | None = None
    tool_choice: str | _Tool | None = None
    stream: bool | None = None
    n: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    reasoning_effort: str | None = None
    stop: Any = None
    response_format: Json | None = None


class Chat(Dialect):
    def read(self, body: bytes) -> Call:
        request = base.decode(body, _Request)
        if request.n not in (None, 1):
            raise Refusal(Problem.INVALID, "Only one choice can be asked for.")
        turns = base.read_turns(request.messages, _turn, self._readings)
        later = [tool for _, tools in turns for tool in tools]
        call = Call(
            [message for message, _ in turns if message],
            list(map(_tool, (request.tools or []) + later)),
            bool(request.stream),
        )
        if isinstance(choice := request.tool_choice, _Tool):
            call.choose_tool(None, _tool(choice).name)
        else:
            call.choose_tool(choice)
        call.allow(temperature=request.temperature, top_p=request.top_p, stop=request.stop)
        call.allow(response_format=request.response_format)
        call.allow(reasoning_effort=request.reasoning_effort)
        return call

    def whole(self, completion: Completion) -> Json:
        choice = {"message": _reply(completion.message), "finish_reason": completion.finish_reason}
        return self._envelope("chat.completion", [choice], usage=_usage(completion.usage))

    def opening(self) -> bytes:
        return self._chunk({"role": "assistant"})

    def heartbeat(self) -> bytes:
        return self._chunk({})

    def events(self, completion: Completion) -> Iterator[bytes]:
        reply = _reply(completion.message)
        yield from (self._chunk({key: reply[key]}) for key in _TEXTS if reply.get(key))
        for index, call in enumerate(reply.get("tool_calls", ())):
            yield self._chunk({"tool_calls": [{"index": index, **call}]})
        # Beside the finish reason, since a chunk with no choice breaks callers that expect none.
        yield self._chunk({}, completion.finish_reason, usage=_usage(completion.usage))
        yield b"data: [DONE]\n\n"

    def refusal_event(self, refusal: Refusal) -> bytes:
        return base.frame(self.refusal_body(refusal))

    def _chunk(self, delta: Json, finish_reason: str | None = None, **rest: Json) -> bytes:
        choice = {"delta": delta, "finish_reason": finish_reason}
        return base.frame(self._envelope("chat.completion.chunk", [choice], **rest))

    def _envelope(self, kind: str, choices: list[Json], **rest: Json) -> Json:
        return {
            "id": f"chatcmpl-{self.id}",
            "object": kind,
            "created": int(time.time()),
            "model": self.model,
            "choices": [{"index": 0, **choice} for choice in choices],
            **rest,
        }


_TEXTS = ("reasoning_content", "content")


def _turn(raw: bytes) -> tuple[Message | None, list[_Tool]]:
    given = base.decode(raw, _Message)
    return _message(given) if given.content or not given.tools else None, given.tools or []


def _message(given: _Message) -> Message:
    content = given.content or ""
    calls = [(call.id, call.function) for call in given.tool_calls or () if call.function]
    return Message(
        "system" if given.role == "developer" else given.role,
        content if isinstance(content, str) else base.content_of(map(_part, content)),
        given.reasoning_content or given.reasoning or "",
        tuple(ToolCall(id, function.name, function.arguments) for id, function in calls),
        given.tool_call_id or "",
    )


def _part(part: _Part) -> str | Image:
    if part.type == "image_url":
        return base.image_from(
            part.image_url if isinstance(part.image_url, str) else part.image_url.url
        )
    return base.UNREADABLE_FILE if part.type in ("file", "input_audio", "video_url") else part.text


def _tool(tool: _Tool) -> ToolSpec:
    if tool.type != "function" or (function := tool.function) is None:
        raise base.server_tool(tool.type)
    return ToolSpec(
        function.name, function.description or "", function.parameters or base.NO_PARAMETERS
    )


def _reply(message: Message) -> Json:
    reply: Json = {"role": "assistant", "content": message.text}
    if message.reasoning:
        reply["reasoning_content"] = message.reasoning
    if message.tool_calls:
        reply["tool_calls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in message.tool_calls
        ]
    return reply


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens or 0},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
    }
