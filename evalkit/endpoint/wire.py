"""Messages in the form that Chat Completions servers take."""

import base64
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from evalkit.core.messages import Image, Message, ToolCall, ToolSpec

_TOKENS_AN_IMAGE = 4096
_CHARACTERS_A_TOKEN = 3
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number"}
_COMBINERS = ("anyOf", "oneOf", "allOf")
_DEFINITIONS = ("$defs", "definitions")


@dataclass
class Dialect:
    """How one server differs from the rest, as configured or learned from its replies."""

    reasoning_field: str | None = None
    takes_one_reasoning_key: bool = False
    takes_one_system_message: bool = False
    refuses_preferred: bool = False
    moves_tool_images: bool = False
    needs_json_arguments: bool = False
    needs_simple_schemas: bool = False
    streams: bool = True
    reports_usage: bool = False
    thinks: bool = False
    """Whether the model is known to think before it replies."""


def encode_messages(messages: Sequence[Message], dialect: Dialect) -> list[dict[str, Any]]:
    if dialect.moves_tool_images:
        messages = list(_with_tool_images_moved(messages))
    if dialect.takes_one_system_message:
        messages = _with_system_joined(messages)
    return [_encode(message, dialect) for message in messages]


def encode_tools(tools: Sequence[ToolSpec], dialect: Dialect) -> list[dict[str, Any]]:
    if dialect.needs_simple_schemas:
        tools = [replace(tool, parameters=simplified(tool.parameters)) for tool in tools]
    return [{"type": "function", "function": tool} for tool in tools]


def _encode(message: Message, dialect: Dialect) -> dict[str, Any]:
    content = message.content
    encoded: dict[str, Any] = {
        "role": message.role,
        "content": content if isinstance(content, str) else [_encode_part(p) for p in content],
    }
    if message.role == "tool":
        encoded["tool_call_id"] = message.tool_call_id
    if message.role == "assistant" and (message.reasoning or dialect.reasoning_field):
        # The model degrades silently without its earlier reasoning. Most servers read this key,
        # but some read only the one that they write.
        encoded["reasoning_content"] = message.reasoning
        if dialect.reasoning_field and not dialect.takes_one_reasoning_key:
            encoded[dialect.reasoning_field] = message.reasoning
    if message.tool_calls:
        encoded["tool_calls"] = [_encode_call(call, dialect) for call in message.tool_calls]
        if not message.text.strip():
            del encoded["content"]
    return encoded


def _encode_part(part: str | Image) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    url = f"data:{part.media_type};base64,{base64.b64encode(part.data).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def _encode_call(call: ToolCall, dialect: Dialect) -> dict[str, Any]:
    arguments = as_json_object(call.arguments) if dialect.needs_json_arguments else call.arguments
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def as_json_object(arguments: str) -> str:
    """For those that take nothing else. No tool accepts what malformed arguments become."""
    if not arguments.strip():
        return "{}"
    return (
        arguments if is_json_object(arguments) else json.dumps({"malformed_arguments": arguments})
    )


def is_json_object(text: str) -> bool:
    try:
        return isinstance(msgspec.json.decode(text), dict)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return False


def _with_system_joined(messages: Sequence[Message]) -> list[Message]:
    texts = [message.text for message in messages if message.role == "system"]
    others = [message for message in messages if message.role != "system"]
    return [Message("system", "\n\n".join(texts)), *others] if texts else others


def _with_tool_images_moved(messages: Sequence[Message]) -> Iterator[Message]:
    """Images follow the last result of their turn, since results must stay beside their calls."""
    held: list[str | Image] = []
    for message in messages:
        if held and message.role != "tool":
            yield Message("user", tuple(held))
            held = []
        images = [part for part in message.parts if isinstance(part, Image)]
        if message.role == "tool" and images:
            held += [f"Images from tool call {message.tool_call_id}:", *images]
            text = f"{message.text}\n[The images follow in the next user message.]".strip()
            yield Message("tool", text, tool_call_id=message.tool_call_id)
        else:
            yield message
    if held:
        yield Message("user", tuple(held))


def estimate_tokens(messages: Sequence[Message]) -> int:
    """A rough count that errs high, for use where the server has not given one."""
    characters = images = 0
    for message in messages:
        characters += len(message.text) + len(message.reasoning) + 32
        characters += sum(len(call.arguments) for call in message.tool_calls)
        images += sum(isinstance(part, Image) for part in message.parts)
    return characters // _CHARACTERS_A_TOKEN + images * _TOKENS_AN_IMAGE


def simplified(schema: Mapping[str, Any]) -> dict[str, Any]:
    """With references inlined, and a type on every property."""
    known = {
        f"#/{key}/{name}": s for key in _DEFINITIONS for name, s in schema.get(key, {}).items()
    }
    return _simplified({k: v for k, v in schema.items() if k not in _DEFINITIONS}, known)


def _simplified(schema: Any, known: Mapping[str, Any]) -> dict[str, Any]:
    node = dict(schema) if isinstance(schema, Mapping) else {}
    if reference := node.pop("$ref", None):
        # Left out below, so that a schema which holds itself ends in a plain object.
        others = {name: each for name, each in known.items() if name != reference}
        return _simplified(known.get(reference, {"type": "object"}) | node, others)
    if isinstance(properties := node.get("properties"), Mapping):
        node["properties"] = {name: _simplified(each, known) for name, each in properties.items()}
    for key in ("items", "additionalProperties"):
        if node.get(key) and isinstance(node[key], Mapping):
            node[key] = _simplified(node[key], known)
    for key in node.keys() & _COMBINERS:
        node[key] = [_simplified(each, known) for each in node[key]]
    if "type" not in node and not node.keys() & _COMBINERS:
        node["type"] = _implied_type(node)
    return node


def _implied_type(node: Mapping[str, Any]) -> str:
    if "properties" in node or "items" in node:
        return "object" if "properties" in node else "array"
    example = next(iter(node.get("enum", ())), node.get("const"))
    return _TYPES.get(type(example), "string")
