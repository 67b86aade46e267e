"""Fits messages and tools to what a server takes, in any API."""

import base64
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from evalkit.core.memo import Memo
from evalkit.core.messages import Image, Message, ToolSpec

Json = dict[str, Any]
Encodings = Memo[Message, list[msgspec.Raw]]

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
    refuses_summaries: bool = False
    lacks_json_mode: bool = False
    caches_on_request: bool = False
    needs_signed_calls: bool = False
    moves_tool_images: bool = False
    needs_json_arguments: bool = False
    needs_simple_schemas: bool = False
    streams: bool = True
    reports_usage: bool = False
    signs_reasoning: bool = False
    thinks: bool = False
    """Whether the model is known to think before it replies."""


def encoded(
    messages: Sequence[Message],
    encode: Callable[[Message, Dialect], Iterable[Json]],
    dialect: Dialect,
    memo: Encodings | None,
) -> list[list[Any]]:
    """The objects that stand for each message. With a memo they are JSON already."""
    if memo is None:
        return [list(encode(message, dialect)) for message in messages]

    def as_json(message: Message) -> list[msgspec.Raw]:
        return [msgspec.Raw(msgspec.json.encode(it)) for it in encode(message, dialect)]

    return memo.map(as_json, messages, how=(encode, *vars(dialect).values()))


def arranged(messages: Sequence[Message], dialect: Dialect) -> Sequence[Message]:
    """The messages in an order that the server takes."""
    if dialect.moves_tool_images:
        messages = list(_with_tool_images_moved(messages))
    return _with_system_joined(messages) if dialect.takes_one_system_message else messages


def with_fitting_schemas(tools: Sequence[ToolSpec], dialect: Dialect) -> Sequence[ToolSpec]:
    if not dialect.needs_simple_schemas:
        return tools
    return [replace(tool, parameters=simplified(tool.parameters)) for tool in tools]


def in_base64(image: Image) -> str:
    return base64.b64encode(image.data).decode()


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{in_base64(image)}"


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
