"""A conversation as the steps of the Agent Trajectory Interchange Format, which Harbor reads."""

import json
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from evalkit.core.messages import Message, ToolCall, Usage
from evalkit.endpoint.wire import as_json_object
from evalkit.store.transcripts import Entry

VERSION = "ATIF-v1.8"
Content = str | list[dict[str, Any]]
_SOURCES = {"system": "system", "user": "user", "assistant": "agent", "tool": "system"}
_Turn = TypeVar("_Turn", Entry, Message)


def steps_of(
    turns: Iterable[_Turn], content_of: Callable[[_Turn], Content]
) -> list[dict[str, Any]]:
    """A tool's result is no step, but an observation of the step that called it."""
    steps: list[dict[str, Any]] = []
    callers: dict[str, dict[str, Any]] = {}
    for turn in turns:
        content = content_of(turn)
        if turn.role == "tool" and (caller := callers.get(turn.tool_call_id)):
            result = {"source_call_id": turn.tool_call_id, "content": content}
            caller.setdefault("observation", {"results": []})["results"].append(result)
            continue
        step = {"step_id": len(steps) + 1, "source": _SOURCES[turn.role], "message": content}
        details = {
            "reasoning_content": turn.reasoning,
            "tool_calls": list(map(_call, turn.tool_calls)),
            "metrics": metrics_of(turn.usage if isinstance(turn, Entry) else None),
        }
        steps.append(step | {name: value for name, value in details.items() if value})
        callers |= {call.id: steps[-1] for call in turn.tool_calls}
    return steps


def metrics_of(usage: Usage | None) -> dict[str, int | None]:
    """Without cost: the format's is in dollars, and prices are in any currency."""
    names = ("prompt_tokens", "completion_tokens", "cached_tokens")
    return {it: getattr(usage, it) for it in names} if usage and not usage.unmetered_calls else {}


def _call(call: ToolCall) -> dict[str, Any]:
    arguments = json.loads(as_json_object(call.arguments))
    return {"tool_call_id": call.id, "function_name": call.name, "arguments": arguments}
