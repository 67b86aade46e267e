"""What the model is asked for when tool calls are counted, at once or after a long conversation."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from evalkit.core.messages import Message, ToolCall, ToolSpec
from evalkit.endpoint.wire import estimate_tokens

_SYSTEM = Message("system", "Carry out each request with one tool call. Do not ask questions.")
_EXAMPLE_NUMBER, _LOG_LINES = 7, 24


@dataclass(frozen=True)
class Exercise:
    tool: ToolSpec
    request: str
    example: Mapping[str, Any]

    def asked(self, number: int) -> Message:
        return Message("user", self.request.replace("{n}", str(number)))


@cache
def exercises() -> Sequence[Exercise]:
    entries = yaml.safe_load(files(__package__).joinpath("exercises.yaml").read_bytes())
    return [
        Exercise(ToolSpec(it["name"], it["description"], _schema(it)), it["request"], it["example"])
        for it in entries
    ]


def _schema(entry: Mapping[str, Any]) -> dict[str, Any]:
    properties = entry["properties"]
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    definitions = {"$defs": entry["definitions"]} if "definitions" in entry else {}
    return {**schema, "additionalProperties": False, **definitions}


def tools() -> list[ToolSpec]:
    return [exercise.tool for exercise in exercises()]


def request(index: int) -> Message:
    """No two are the same, so that a cache of replies cannot answer them."""
    return exercises()[index % len(exercises())].asked(10 + index)


def history(tokens: int) -> list[Message]:
    """A system message, and then finished exercises up to about that many tokens."""
    messages, size, index = [_SYSTEM], 0, 0
    while (size := size + estimate_tokens(turns := _finished(index))) <= tokens:
        messages += turns
        index += 1
    return messages


def _finished(index: int) -> list[Message]:
    exercise = exercises()[index % len(exercises())]
    name = exercise.tool.name
    call = ToolCall(f"call_{index}", name, json.dumps(exercise.example, ensure_ascii=False))
    log = (
        f"job {index}, step {step}: {name} took {(index + 3) * (step + 5) % 97} ms"
        for step in range(_LOG_LINES)
    )
    return [
        exercise.asked(_EXAMPLE_NUMBER),
        Message("assistant", "", f"This is a job for {name}, and I have all it needs.", (call,)),
        Message("tool", "\n".join([*log, "finished without errors"]), tool_call_id=call.id),
        Message("assistant", "That is done.", "The log ends well, so I can say so."),
    ]
