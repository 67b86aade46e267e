"""What the model wrote, by which the turns that a program replays are made whole again."""

import json
import re
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from evalkit.core.memo import MOST_CONVERSATIONS
from evalkit.core.messages import Message, Signed
from evalkit.endpoint.wire import as_json_object

_LONGEST_PLAIN_ID = 64
# Servers refuse an assistant message with nothing in it.
_BLANK = Message("assistant")


@dataclass(eq=False)
class _History:
    """A request's messages, and what was made of them."""

    given: list[Message] = field(default_factory=list)
    restored: list[Message] = field(default_factory=list)
    before: Message | None = None
    signatures: dict[int, Signed] = field(default_factory=dict)
    """By identity, since two replies may have thought alike."""
    consulted: set[Hashable] = field(default_factory=set)
    """The keys and ids that were looked up. A reply that has one of them may change the result."""


class Memory:
    """Gives replayed turns their reasoning and their calls' ids back.

    Programs drop reasoning and never see its signatures. With a rewritten id, the model would read
    a call that it did not write, and a resume would not know the turn.
    """

    def __init__(self) -> None:
        self._replies: dict[Hashable, Message] = {}
        self._ids: dict[str, str] = {}
        """The model's ids, by each form in which they may come back."""
        self._histories: deque[_History] = deque(maxlen=MOST_CONVERSATIONS)

    def remember(self, reply: Message, before: Message) -> None:
        replies = dict.fromkeys(_keys(reply, before), reply)
        self._replies |= replies
        written = [*replies]
        for call in reply.tool_calls:
            self._ids.setdefault(_plain_id(call.id), call.id)
            self._ids[call.id] = call.id
            written += [_plain_id(call.id), call.id]
        for stale in [it for it in self._histories if not it.consulted.isdisjoint(written)]:
            self._histories.remove(stale)

    def knows(self, turn: Message) -> bool:
        """Whether the model wrote it. Programs make up turns of text, but never calls."""
        return bool(turn.tool_calls) or turn.text.strip() in self._replies

    def restored(self, messages: Sequence[Message]) -> list[Message]:
        """Go on from an earlier request that these messages begin with, if there is one."""
        given = list(messages)
        begun = (it for it in reversed(self._histories) if given[: len(it.given)] == it.given)
        if history := next(begun, None):
            self._histories.remove(history)
        history = history or _History()
        for message in given[len(history.given) :]:
            self._extend(history, message)
        self._histories.append(history)
        return list(history.restored)

    def _extend(self, history: _History, given: Message) -> None:
        history.consulted.update((given.tool_call_id, *(call.id for call in given.tool_calls)))
        message = replayed = self._with_ids_back(given)
        if replayed.role == "assistant":
            for key in _keys(replayed, history.before):
                history.consulted.add(key)
                if original := self._replies.get(key):
                    message = _restored(replayed, original)
                    break
        # Some programs replay a reply as a turn for each call. Providers refuse a second copy.
        if id(message.signed) in history.signatures:
            message = replace(message, signed=None)
        elif message.signed:
            history.signatures[id(message.signed)] = message.signed
        history.given.append(given)
        history.before = replayed
        if message != _BLANK:
            history.restored.append(message)

    def _with_ids_back(self, message: Message) -> Message:
        if message.tool_calls:
            calls = (replace(it, id=self._ids.get(it.id, it.id)) for it in message.tool_calls)
            return replace(message, tool_calls=tuple(calls))
        if id := self._ids.get(message.tool_call_id):
            return replace(message, tool_call_id=id)
        return message


def _restored(replayed: Message, original: Message) -> Message:
    is_same = replayed.content == original.content and replayed.tool_calls == original.tool_calls
    # The very text that the model wrote keeps the server's prefix cache valid.
    if is_same or _meaning(replayed) == _meaning(original):
        return original
    reasoning = original.reasoning or replayed.reasoning
    return replace(replayed, reasoning=reasoning, signed=original.signed)


def _plain_id(id: str) -> str:
    """As Kimi Code rewrites it. Kimi's own models write ids such as `functions.Bash:0`."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", id)[:_LONGEST_PLAIN_ID]


def _keys(reply: Message, before: Message | None) -> Iterator[Hashable]:
    """The surest first. Tool ids are unique within a trial."""
    for call in reply.tool_calls:
        yield "call", call.id
    if reply.tool_calls:  # A program may make up ids of its own.
        yield tuple(call.name for call in reply.tool_calls), hash(before)
    if text := reply.text.strip():
        yield text, hash(before)
        yield text


def _meaning(reply: Message) -> tuple[str, list[Any]]:
    calls = [(c.id, c.name, json.loads(as_json_object(c.arguments))) for c in reply.tool_calls]
    return reply.text.strip(), calls
