"""A scripted model that passes the thorough checks too, with faults at known rates."""

import json
import re
from collections import Counter
from dataclasses import dataclass, field

from tests.doctor.deployment import Deployment
from tests.support.engine import Slow
from tests.support.server import Call, Refusal, Reply, text_of

CHECKS = (
    "unparsed_calls",
    "invalid_calls",
    "late_unparsed_calls",
    "late_invalid_calls",
    "tool_choice",
    "response_format",
    "long_prompt",
    "long_stream",
)
_PLAIN = [
    "model",
    "streaming",
    "usage",
    "effort",
    "sampling",
    "reasoning",
    "reasoning_replay",
    "tool_calls",
    "tool_ids",
    "user_images",
    "tool_images",
    "context_window",
    "sandbox",
    "disk",
]
_SIMPLEST = {"string": "x", "integer": 1, "number": -1.5, "boolean": True}


def only(*names):
    """The flags for a thorough examination with no other checks than these."""
    return "--thorough", "--skip", ",".join(it for it in (*_PLAIN, *CHECKS) if it not in names)


def instance_of(schema, root=None):
    root = root or schema
    if "$ref" in schema:
        return instance_of(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if "anyOf" in schema:
        return instance_of(schema["anyOf"][0], root)
    if "enum" in schema:
        return schema["enum"][0]
    if schema["type"] == "object":
        return {name: instance_of(it, root) for name, it in schema.get("properties", {}).items()}
    if schema["type"] == "array":
        return [instance_of(schema["items"], root)]
    return _SIMPLEST[schema["type"]]


def tokens_in(text):
    return len(text) // 4 + 30


@dataclass
class Thorough:
    early: dict = field(default_factory=dict)
    """Maps N to the answer that every Nth counted call gets, if no earlier entry applies."""
    late: dict = field(default_factory=dict)
    ignores: tuple = ()
    """Values of `tool_choice`, and types of `response_format`."""
    holds: int = 10**9
    """The most tokens of a prompt that it takes."""
    keeps: object = None
    """Gives the part of a longer prompt that it reads. Without it, such a prompt is refused."""
    counts_all: bool = False
    stream: object = field(default_factory=lambda: Slow(60))
    counted: Counter = field(default_factory=Counter)

    def __call__(self, asked):
        tokens = tokens_in("".join(map(text_of, asked.messages)))
        if tokens > self.holds and not self.keeps:
            return Refusal(
                400,
                f"Input length ({tokens} tokens) exceeds the maximum allowed length "
                f"({self.holds} tokens). Use a shorter input or enable --allow-auto-truncate.",
            )
        if "run_shell" in asked.tools:
            return self.call(asked, tokens)
        if "door" in asked.prompt:
            return self.recall(asked.prompt)
        if "one million" in asked.prompt:
            return self.stream
        if choice := asked.body.get("tool_choice"):
            calls = "tide" in asked.prompt if choice in self.ignores else choice == "required"
            return Reply(calls=[Call("read_tide_gauge", {"harbour": "x"})]) if calls else "Well."
        if form := asked.body.get("response_format"):
            schema = form.get("json_schema", {}).get("schema", {"type": "object"})
            return "Well." if form["type"] in self.ignores else json.dumps(instance_of(schema))
        return Deployment()(asked)

    def call(self, asked, tokens):
        when = "late" if asked.turn else "early"
        self.counted[when] += 1
        for every, answer in getattr(self, when).items():
            if self.counted[when] % every == 0:
                return answer
        tool = list(asked.tools.values())[self.counted[when] % len(asked.tools)]
        usage = {"prompt_tokens": tokens, "completion_tokens": 5}
        return Reply(calls=[Call(tool["name"], instance_of(tool["parameters"]))], usage=usage)

    def recall(self, prompt):
        read = prompt if tokens_in(prompt) <= self.holds else self.keeps(prompt, 4 * self.holds)
        usage = {"prompt_tokens": tokens_in(prompt if self.counts_all else read)}
        codes = " ".join(re.findall(r"code is (\d+)", read))
        return Reply(codes or "I see none.", usage=usage | {"completion_tokens": 5})
