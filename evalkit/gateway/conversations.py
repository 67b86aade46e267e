"""The latest exchange of each conversation of a program, in a form that a checkpoint can hold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec
from msgspec import Struct

from evalkit.core.checkpoints import AgentState
from evalkit.core.errors import CannotResume
from evalkit.core.messages import Completion, FinishReason, Message, ToolSpec, Usage
from evalkit.gateway.alignment import identity

Stage = Literal["asked", "abandoned", "answered", "delivered"]
"""An `answered` call has a reply that the program has not been given, so cannot have acted on."""


@dataclass(eq=False)
class Exchange:
    """A request as the model was sent it, and what became of it."""

    request: Sequence[Message]
    tools: Sequence[ToolSpec]
    stage: Stage = "asked"
    completion: Completion | None = None

    @property
    def reply(self) -> Message | None:
        return self.completion.message if self.completion else None

    @property
    def messages(self) -> list[Message]:
        return [*self.request, self.reply] if self.reply else list(self.request)

    @property
    def is_under_way(self) -> bool:
        """Whether its conversation would have gone on by itself."""
        if self.stage == "delivered":
            return bool(self.reply and self.reply.tool_calls)
        return self.stage != "abandoned"

    def leads_to(self, request: Sequence[Message], last_turn: Message | None) -> bool:
        """Whether `request` is the next of this conversation, or this one made again."""
        if self.reply is None:
            return self.stage == "abandoned" and self.request == request
        if last_turn is None:
            return False
        if self.reply.tool_calls:
            ids = {call.id for call in self.reply.tool_calls}
            return any(call.id in ids for call in last_turn.tool_calls)
        return identity(last_turn) == identity(self.reply) and self.request[-1] in request


class _SavedExchange(Struct):
    stage: Stage
    tools: int
    """A place in the list of tool sets, since subagents of one kind share theirs."""
    ending: tuple[FinishReason, Usage] | None


class _Saved(Struct):
    exchanges: list[_SavedExchange]
    tool_sets: list[Sequence[ToolSpec]]
    notices: list[str]
    owed_notices: list[str]
    uses_tools: bool


class Conversations:
    """The main agent's and its subagents'. Requests do not say which they belong to."""

    def __init__(self) -> None:
        self.exchanges: list[Exchange] = []
        """The one that was begun last is last."""
        self.notices: list[str] = []
        """The messages in them that evalkit wrote, and the program therefore does not have."""
        self.owed_notices: list[str] = []
        """What the model has yet to be told."""
        self.uses_tools = False

    def begin(self, exchange: Exchange, *, is_main: bool) -> bool:
        """Put an exchange in the place of the one that it follows. False if it is a side call.

        A call with no tools counts if it continues a conversation, as that for a summary does.
        """
        request = exchange.request
        last_turn = next((it for it in reversed(request) if it.role == "assistant"), None)
        earlier = next((it for it in self.exchanges if it.leads_to(request, last_turn)), None)
        if not (is_main or (earlier and earlier.request[0] == request[0])):
            return False
        if earlier:
            self.exchanges.remove(earlier)
        self.exchanges.append(exchange)
        self.uses_tools |= bool(exchange.tools)
        return True

    def describe(self) -> AgentState:
        saved = _Saved([], [], self.notices, self.owed_notices, self.uses_tools)
        for exchange in self.exchanges:
            if exchange.tools not in saved.tool_sets:
                saved.tool_sets.append(exchange.tools)
            done = exchange.completion
            ending = (done.finish_reason, done.usage) if done else None
            tools = saved.tool_sets.index(exchange.tools)
            saved.exchanges.append(_SavedExchange(exchange.stage, tools, ending))
        return AgentState([it.messages for it in self.exchanges], msgspec.to_builtins(saved))

    def restore(self, state: AgentState) -> None:
        try:
            saved = msgspec.convert(state.values, _Saved)
            self.exchanges = list(_exchanges(state, saved))
        except (ValueError, IndexError, msgspec.ValidationError) as error:
            raise CannotResume(f"the checkpoint's conversations cannot be read: {error}") from None
        self.notices, self.owed_notices = saved.notices, saved.owed_notices
        self.uses_tools = saved.uses_tools


def _exchanges(state: AgentState, saved: _Saved) -> Iterator[Exchange]:
    for messages, each in zip(state.conversations, saved.exchanges, strict=True):
        completion = Completion(messages[-1], *each.ending) if each.ending else None
        request = list(messages[:-1] if completion else messages)
        yield Exchange(request, saved.tool_sets[each.tools], each.stage, completion)
