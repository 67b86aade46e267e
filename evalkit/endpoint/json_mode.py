"""Stands in for `response_format` at a provider that does not take it."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from evalkit.core.messages import Completion, Message
from evalkit.endpoint.wire import is_json_object

IN_THE_PROMPT = "asked for in the prompt"
_REQUEST = "Reply with one JSON object and nothing else, without a code fence."


def asking_for(form: Mapping[str, Any], messages: Sequence[Message]) -> list[Message]:
    """The messages, with a system prompt that asks for that form."""
    words = _REQUEST
    if schema := (form.get("json_schema") or {}).get("schema"):
        words += f" It must follow this JSON Schema: {json.dumps(schema, ensure_ascii=False)}"
    if messages and messages[0].role == "system":
        return [Message("system", f"{messages[0].text}\n\n{words}"), *messages[1:]]
    return [Message("system", words), *messages]


def with_bare_object(completion: Completion) -> Completion:
    """Without the fence or the prose around its object: the caller expects to parse all of it."""
    text = completion.message.text
    inner = text[text.find("{") : text.rfind("}") + 1]
    if completion.finish_reason != "stop" or not is_json_object(inner):
        return completion
    return replace(completion, message=replace(completion.message, content=inner))
