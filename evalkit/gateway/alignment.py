"""Turns the history that a restarted program sends into the one that the model has seen."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby

from evalkit.core.messages import Message

RESUME_PROMPT = Message("user", "Carry on with the task from the point at which you were paused.")
"""What a restarted program is given, since each demands a prompt. The model never sees it."""


def identity(message: Message) -> Hashable:
    """What stays the same when a program rewords a call, drops a thought or prunes a result."""
    if message.role == "tool":
        return "result", message.tool_call_id
    if message.tool_calls:
        return "call", message.tool_calls[0].id
    return message.text.strip() if message.role == "assistant" else message


class Edits:
    """Replacements, each for one message at one place, learnt from one request.

    The program keeps its own version of the history, so they are made in every later request too.
    A message that it has since pruned or summarised no longer matches, and passes as it is.
    """

    def __init__(self) -> None:
        self._replacements: dict[Hashable, list[Message]] = {}
        self._result_order: dict[str, int] = {}

    def learn(self, sent: Sequence[Message], wanted: Sequence[Message]) -> None:
        """Make `apply` give `wanted` for `sent`, which must not be empty."""
        self._result_order = {it.tool_call_id: n for n, it in enumerate(wanted)}
        sent = self._in_order(sent)
        for place, message, new in zip(_places(sent), sent, _shares(sent, wanted), strict=True):
            if new != _unedited(message):
                self._replacements[place] = new

    def insert(self, sent: Sequence[Message], index: int, message: Message) -> None:
        """Make `apply` put a further message after that at `index`, and after all replacements.

        Turns that the program has lost may have been given back in the place of a later message.
        """
        sent = self._in_order(sent)
        places = list(_places(sent))
        index = max([index, *(n for n, place in enumerate(places) if place in self._replacements)])
        before = self._replacements.get(places[index], _unedited(sent[index]))
        self._replacements[places[index]] = [*before, message]

    def apply(self, sent: Sequence[Message]) -> list[Message]:
        sent = self._in_order(sent)
        return [
            new
            for place, message in zip(_places(sent), sent, strict=True)
            for new in self._replacements.get(place, _unedited(message))
        ]

    def _in_order(self, messages: Sequence[Message]) -> list[Message]:
        """Put the results of parallel calls as they were. A program may reload them otherwise."""
        ordered: list[Message] = []
        for role, group in groupby(messages, lambda message: message.role):
            run = list(group)
            if role == "tool" and all(it.tool_call_id in self._result_order for it in run):
                run.sort(key=lambda it: self._result_order[it.tool_call_id])
            ordered += run
        return ordered


def _unedited(message: Message) -> list[Message]:
    return [] if message == RESUME_PROMPT else [message]


def _places(messages: Sequence[Message]) -> Iterator[Hashable]:
    """Name each message by the call before it, which holds when the history's start is cut off."""
    seen: Counter[Hashable] = Counter()
    call_id = ""
    for index, message in enumerate(messages):
        if message.tool_calls:
            call_id = message.tool_calls[0].id
        place: Hashable = call_id, identity(message) if message.role == "assistant" else message
        if message == RESUME_PROMPT and not call_id:
            # Some programs move all prompts to the start of a compacted history.
            place = place, tuple(messages[:index])
        seen[place] += 1
        yield place, seen[place]


def _shares(sent: Sequence[Message], wanted: Sequence[Message]) -> list[list[Message]]:
    """Share the wanted messages out, in their order, among the sent ones that they stand for."""
    shares: list[list[Message]] = [[] for _ in sent]
    matcher = SequenceMatcher(None, [*map(identity, sent)], [*map(identity, wanted)], False)
    for _, start, end, first, last in matcher.get_opcodes():
        index = start
        for message in wanted[first:last]:
            if index < end and sent[index].role == message.role:
                shares[index].append(sent[index] if _is_replay(sent[index], message) else message)
                index += 1
            else:
                # The program lacks it. It goes with the last message of the gap, or the one before.
                index = end
                shares[max(end - 1, 0)].append(message)
    return shares


def _is_replay(sent: Message, wanted: Message) -> bool:
    """Whether both hold the same calls. The model has then been seeing the program's wording.

    A checkpoint has only the model's own, which lacks the defaults that a program fills in.
    """
    ids = [call.id for call in sent.tool_calls]
    return bool(ids) and ids == [call.id for call in wanted.tool_calls]
