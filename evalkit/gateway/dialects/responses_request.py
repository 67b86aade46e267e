"""Reads a request of the OpenAI Responses API."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from msgspec import Raw, Struct, field

from evalkit.core.messages import Content, Image, Message, ToolCall, ToolSpec
from evalkit.gateway.dialects import base
from evalkit.gateway.dialects.base import Call, Json, Problem, Readings, Refusal

FREE_TEXT = "input"
"""The one argument of the function that stands for a custom tool."""
_CLIENT_TOOLS = ("namespace", "function", "custom")
_FREE_TEXT_PARAMETERS = {
    "type": "object",
    "properties": {FREE_TEXT: {"type": "string"}},
    "required": [FREE_TEXT],
}

_SUMMARY_REQUEST = (
    "This conversation is about to be replaced by your summary of it. Write that summary now, and "
    "call no tool. Keep the task and its rules, what you have done and found, with exact names, "
    "paths and figures, and what remains to be done."
)
_SUMMARY_HEADING = "Your work so far was replaced by this summary, which you wrote. Go on from it."


class _Part(Struct):
    type: str
    text: str = ""
    image_url: str | None = None
    encrypted_content: str = ""
    """What one of Codex's agents wrote to another. It is plain text, since we encrypt nothing."""


class _Tool(Struct):
    type: str
    name: str = ""
    description: str | None = None
    parameters: Json | None = None
    format: Json | None = None
    tools: "list[_Tool]" = []


class _Item(Struct):
    type: str = "message"
    role: Literal["system", "developer", "user", "assistant"] = "user"
    content: str | list[_Part] | None = None
    summary: list[_Part] | None = None
    call_id: str = ""
    name: str | None = None
    namespace: str | None = None
    arguments: str = ""
    input: str = ""
    output: str | list[_Part] | None = None
    tools: list[_Tool] = []
    encrypted_content: str | None = None


class _Text(Struct):
    format: Json = {}


class _Reasoning(Struct):
    effort: str | None = None


class _Request(Struct):
    input: str | list[Raw]
    instructions: str | None = None
    tools: list[_Tool] | None = None
    tool_choice: str | _Tool | None = None
    stream: bool | None = None
    temperature: float | None = None
    top_p: float | None = None
    text: _Text | None = field(default_factory=_Text)
    reasoning: _Reasoning | None = None
    previous_response_id: str | None = None


@dataclass(frozen=True)
class Origin:
    """What a function was before it was flattened for the model."""

    name: str
    namespace: str | None = None
    is_custom: bool = False


@dataclass(frozen=True)
class Request:
    call: Call
    origins: dict[str, Origin]
    is_compaction: bool
    """It asks for a summary to stand for the conversation, rather than for the next turn."""
    prompts: list[str]
    """For a compaction, what the user said, which outlasts it."""


def read_request(body: bytes, readings: Readings, *, is_compaction: bool = False) -> Request:
    """Read a request. A compaction is asked for by its route, or else by an item of the input."""
    request = base.decode(body, _Request)
    if request.previous_response_id:
        raise Refusal(Problem.INVALID, "Responses are not stored: send the whole conversation.")
    if isinstance(request.input, str):
        turns = [_Turn.of(_Item(content=request.input))]
    else:
        turns = base.read_turns(request.input, _turn, readings)
    if request.instructions:
        turns = [_Turn.of(_Item(role="system", content=request.instructions)), *turns]
    # For its newer models, Codex sends the tools as an item of the conversation.
    special = [turn for turn in turns if turn.tools or not turn.message]
    asked_for = [*(request.tools or ()), *(tool for turn in special for tool in turn.tools)]
    is_compaction |= any(turn.type == "compaction_trigger" for turn in special)
    tools = list(_flattened([tool for tool in asked_for if tool.type in _CLIENT_TOOLS]))
    messages = base.with_turns_merged([turn.message for turn in turns if turn.message])
    call = Call(messages, [spec for spec, _ in tools], bool(request.stream))
    call.server_tools = [tool.type for tool in asked_for if tool.type not in _CLIENT_TOOLS]
    if is_compaction:
        # The tools stay, which keeps the server's prefix cache valid.
        call.messages.append(Message("user", _SUMMARY_REQUEST))
        call.choose_tool("none")
    elif isinstance(choice := request.tool_choice, _Tool):
        call.choose_tool(None, choice.name)
    else:
        call.choose_tool(choice)
    call.allow(temperature=request.temperature, top_p=request.top_p)
    call.allow(reasoning_effort=request.reasoning and request.reasoning.effort)
    form = dict(request.text.format) if request.text else {}
    if (kind := form.pop("type", "text")) != "text":
        call.allow(response_format={"type": kind} | ({"json_schema": form} if form else {}))
    origins = {spec.name: origin for spec, origin in tools}
    said = [turn.message for turn in turns if turn.type == "message"] if is_compaction else []
    return Request(
        call, origins, is_compaction, [it.text for it in said if it and it.role == "user"]
    )


class _Turn(Struct, gc=False):
    """What is needed of an item."""

    type: str
    message: Message | None
    tools: tuple[_Tool, ...]

    @classmethod
    def of(cls, item: _Item) -> "_Turn":
        has_message = item.type not in ("additional_tools", "compaction_trigger")
        return cls(item.type, _message(item) if has_message else None, tuple(item.tools))


def _turn(raw: bytes) -> _Turn:
    return _Turn.of(base.decode(raw, _Item))


def _message(item: _Item) -> Message:
    match item.type:
        case "message":
            role = "system" if item.role == "developer" else item.role
            return Message(role, _content(item.content))
        case "agent_message":
            return Message("user", _content(item.content))
        case "compaction":
            return Message("user", f"{_SUMMARY_HEADING}\n\n{item.encrypted_content}")
        case "reasoning":
            return Message("assistant", reasoning=str(_content(item.content or item.summary)))
        case "function_call" | "custom_tool_call":
            arguments = item.arguments
            if item.type == "custom_tool_call":
                arguments = json.dumps({FREE_TEXT: item.input}, ensure_ascii=False)
            name = _flat_name(item.namespace, item.name or "")
            return Message("assistant", tool_calls=(ToolCall(item.call_id, name, arguments),))
        case "function_call_output" | "custom_tool_call_output":
            return Message("tool", _content(item.output), tool_call_id=item.call_id)
    raise Refusal(Problem.INVALID, f"Items of type '{item.type}' are not supported.")


def _content(given: str | list[_Part] | None) -> Content:
    return given if isinstance(given, str) else base.content_of(map(_part, given or ()))


def _part(part: _Part) -> str | Image:
    if part.type == "input_image":
        return base.image_from(part.image_url or "")
    if part.type in ("input_file", "input_audio"):
        return base.UNREADABLE_FILE
    return part.text or part.encrypted_content


def _flattened(
    tools: list[_Tool], namespace: str | None = None
) -> Iterator[tuple[ToolSpec, Origin]]:
    for tool in tools:
        name, description = _flat_name(namespace, tool.name), tool.description or ""
        if tool.type == "namespace":
            yield from _flattened(tool.tools, tool.name)
        elif tool.type == "function":
            spec = ToolSpec(name, description, tool.parameters or base.NO_PARAMETERS)
            yield spec, Origin(tool.name, namespace)
        elif tool.type == "custom":
            if grammar := (tool.format or {}).get("definition"):
                description += f"\nThe argument '{FREE_TEXT}' must follow this grammar:\n{grammar}"
            spec = ToolSpec(name, description, _FREE_TEXT_PARAMETERS)
            yield spec, Origin(tool.name, namespace, is_custom=True)
        else:
            raise base.server_tool(tool.type)


def _flat_name(namespace: str | None, name: str) -> str:
    return f"{namespace.rstrip('_')}__{name}" if namespace else name
