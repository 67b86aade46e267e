"""A conversation as a reader follows it: numbered steps, each call beside its result."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from evalkit.core.messages import ToolCall
from evalkit.store.transcripts import Entry, ImageReference

_COMMAND_KEYS = ("command", "cmd")
_BOILERPLATE = re.compile(
    r"(?s)<(system-reminder|environment_context)>.*?(?:</\1>\s*|(?P<unclosed>\Z))"
    # Codex starts each result so. That of a failure is left in view.
    r"|\AChunk ID: \w+\nWall time: [^\n]*\nProcess exited with code 0\n(?:[^\n]*\n)?Output:\n?"
)
# Tools report a failure only in words. This moves no grade: it shows a reader where to look.
_FAILURE = re.compile(
    r"\A(?:Exit code [1-9]|Error\b|<tool_use_error>|unsupported call: )"
    r"|\[(?:Exit status [1-9]|The command timed out)"
    r"|(?m:^(?:Process exited with code [1-9]|<system>ERROR: |Traceback \(most recent call last))"
)


@dataclass(frozen=True)
class Boilerplate:
    """What an agent program adds to every task. It is shown folded."""

    text: str


Part = str | ImageReference | Boilerplate


@dataclass
class Action:
    tool: str
    command: str = ""
    """The shell command, if the call is one."""
    arguments: dict[str, str] = field(default_factory=dict)
    """The others, as text. Those that are not a JSON object are under the blank name."""
    output: list[Part] | None = None
    """`None` until the call is answered."""

    @property
    def has_failed(self) -> bool:
        return any(isinstance(it, str) and _FAILURE.search(it) for it in self.output or ())


@dataclass
class Step:
    role: str
    parts: list[Part]
    number: int | None = None
    """The model's replies are counted from 1. Other messages have no number."""
    reasoning: str = ""
    actions: list[Action] = field(default_factory=list)


def conversations_of(entries: Iterable[Entry]) -> dict[str, list[Step]]:
    """The steps of the model's conversation and of each judge's, by the role that was called."""
    conversations: dict[str, list[Entry]] = {}
    for entry in entries:
        conversations.setdefault(entry.conversation, []).append(entry)
    return {role: _steps_of(each) for role, each in conversations.items()}


def _steps_of(entries: Iterable[Entry]) -> list[Step]:
    steps: list[Step] = []
    unanswered: dict[str, Action] = {}
    replies = 0
    for entry in entries:
        parts = list(_parts_of(entry))
        if entry.role == "tool" and entry.tool_call_id in unanswered:
            unanswered.pop(entry.tool_call_id).output = parts
            continue
        step = Step(entry.role, parts, reasoning=entry.reasoning)
        if entry.role == "assistant":
            replies += 1
            step.number = replies
        for call in entry.tool_calls:
            unanswered[call.id] = action = _action_of(call)
            step.actions.append(action)
        steps.append(step)
    return steps


def _parts_of(entry: Entry) -> Iterator[Part]:
    for part in filter(None, entry.parts):
        if not isinstance(part, str) or entry.role in ("assistant", "note"):
            yield part
        elif entry.role == "system":
            yield Boilerplate(part)
        else:
            yield from _split(part)


def _split(text: str) -> Iterator[Part]:
    start = 0
    for found in _BOILERPLATE.finditer(text):
        if found["unclosed"] is not None:
            break
        if text[start : found.start()].strip():
            yield text[start : found.start()]
        yield Boilerplate(found[0])
        start = found.end()
    if text[start:]:
        yield text[start:]


def _action_of(call: ToolCall) -> Action:
    try:
        given = json.loads(call.arguments)
    except (ValueError, RecursionError):
        given = None
    if not isinstance(given, dict):
        return Action(call.name, arguments={"": call.arguments})
    key = next((it for it in _COMMAND_KEYS if _command_of(given.get(it))), None)
    command = _command_of(given.pop(key)) if key else ""
    arguments = {
        name: it if isinstance(it, str) else json.dumps(it, ensure_ascii=False)
        for name, it in given.items()
    }
    return Action(call.name, command, arguments)


def _command_of(given: object) -> str:
    """Some tools take a command as a list of words."""
    if isinstance(given, list) and all(isinstance(word, str) for word in given):
        return shlex.join(given)
    return given if isinstance(given, str) else ""
