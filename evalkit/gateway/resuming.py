"""Lets a program be checkpointed between its calls, and hides a restart from the model."""

import asyncio
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import TypeVar

from evalkit.core.checkpoints import Checkpoints
from evalkit.core.context import Model
from evalkit.core.errors import CannotResume
from evalkit.core.messages import Completion, Message
from evalkit.gateway.alignment import RESUME_PROMPT, Edits, identity
from evalkit.gateway.conversations import Conversations, Exchange
from evalkit.gateway.dialects.base import Call, content_of

_RESTART = "The sandbox was restarted, which was not the user's doing."
INTERRUPTED = (
    f"{_RESTART} That interrupted this call before its result reached you, so it may have run in "
    "part or in full. Check before you repeat it."
)
NOT_RUN = f"{_RESTART} This call had not begun, and has not been run."
SUBAGENTS_STOPPED = (
    f"{_RESTART} That stopped any subagent that was still at work. Its changes to files remain. "
    "Resume it or start another if you still need it."
)
SERVERS_RESTARTED = (
    f"{_RESTART} The MCP servers that run in it were started again, and have lost whatever they "
    "held only in memory."
)
CUT_SHORT = f"{_RESTART} Whatever your last message had started may have run only in part."
_RECORDED = "The agent program has this on record for the call:"
_LEAST_TELLING_LINE = 12
_Item = TypeVar("_Item")


class Session:
    """One run of a program that can resume. All its calls to the model go through `complete`."""

    def __init__(
        self, model: Model, checkpoints: Checkpoints, lag_sec: float, hidden: tuple[str, ...] = ()
    ) -> None:
        """`hidden` has the beginnings of messages that the program adds after its prompt."""
        self._model, self._checkpoints, self._hidden = model, checkpoints, hidden
        self._conversations, self._edits = Conversations(), Edits()
        if checkpoints.restored:
            self._conversations.restore(checkpoints.restored)
        self.is_resumed = bool(self._conversations.exchanges)
        """False too if it was saved before its first call, when there is nothing to continue."""
        self.uses_tools = self._conversations.uses_tools
        self._is_aligned = not self.is_resumed
        self._main_opening: Message | None = None
        if self.is_resumed and checkpoints.notice:
            self.tell(checkpoints.notice)
        checkpoints.follow(self._conversations.describe, lag_sec)

    def tell(self, notice: str) -> None:
        """Give the model a notice, in the first request of the main conversation that allows it."""
        if notice not in self._conversations.owed_notices:
            self._conversations.owed_notices.append(notice)

    async def complete(
        self, call: Call, is_reply: Callable[[Message], bool], *, is_main: bool
    ) -> Completion:
        """Answer a call. `is_reply` says whether the model wrote a turn, or the program did."""
        exchange, is_first = Exchange(call.messages, call.tools), False
        if self.is_resumed:
            sent = _with_prompts_apart(call.messages, is_reply)
            is_first = not self._is_aligned and (is_main or any(it.tool_calls for it in sent))
            if is_first:
                self._align(sent, exchange)
            if not exchange.completion:
                self._give_notices(sent)
            exchange.request = self._edits.apply(sent)
        if not self._conversations.begin(exchange, is_main=is_main or is_first):
            return await self._model.complete(exchange.request, exchange.tools, call.options)
        try:
            async with self._checkpoints.waiting():
                completion = exchange.completion or await self._model.complete(
                    exchange.request, exchange.tools, call.options
                )
                exchange.completion, exchange.stage = completion, "answered"
        except (Exception, asyncio.CancelledError):
            if exchange.stage == "asked":
                exchange.stage = "abandoned"
            raise
        exchange.stage = "delivered"
        return completion

    def _align(self, sent: Sequence[Message], exchange: Exchange) -> None:
        """Learn from the first request after a restart how the program's history has changed.

        `exchange` is given the saved reply, if the program should have that rather than a new one.
        """
        exchanges = self._conversations.exchanges
        saved = _continued(sent, exchanges)
        if saved is None and not _has_summary(sent, exchanges):
            raise CannotResume("the agent program has lost its session")
        if any(it is not saved and _is_subagent(it, sent) for it in exchanges):
            self.tell(SUBAGENTS_STOPPED)
        self._conversations.exchanges, self._is_aligned, self._main_opening = [], True, sent[0]
        if saved is None:
            return
        history, added = _split(sent, saved.messages)
        # Kimi Code repeats, at each start, a reminder that it opened with.
        opening = _opening(saved)
        added = [it for it in added if it not in opening and not it.text.startswith(self._hidden)]
        wanted = self._without_summary_request(saved, history)
        is_whole = len(wanted) == len(saved.request)
        requested = [message for message in added if message.role != "system"]
        if wanted + requested == saved.request and self._can_replay(saved, history, added):
            exchange.completion, exchange.stage = saved.completion, "answered"
        elif saved.reply and is_whole:
            wanted += [saved.reply, *_results(saved, history)]
        # A program with no tools acts on plain text. Any model needs a message to reply to.
        is_told = self.uses_tools and self._conversations.owed_notices
        if wanted[-1].role == "assistant" and not (requested or is_told):
            self.tell(CUT_SHORT)
        self._edits.learn(sent, wanted + added)
        # Kimi Code's first request after a restart lacks a tool that it is still loading.
        if exchange.tools and all(tool in saved.tools for tool in exchange.tools):
            exchange.tools = saved.tools

    def _without_summary_request(
        self, saved: Exchange, history: Sequence[Message]
    ) -> list[Message]:
        """The saved request, less a last prompt that the program has not kept.

        That is how programs ask for a summary. Unless it asks again, the program would take one
        for the model's final answer.
        """
        *earlier, last = saved.request
        is_passing = (
            last.role == "user"
            and last not in history
            and last.text not in self._conversations.notices
            and any(message.role == "assistant" for message in earlier)
            and not (saved.reply and _has_turn(history, [saved.reply]))
            and not (saved.reply and saved.reply.tool_calls)
        )
        return earlier if is_passing else [*earlier, last]

    def _can_replay(
        self, saved: Exchange, history: Sequence[Message], added: Sequence[Message]
    ) -> bool:
        """Whether the program can be given the saved reply without running anything twice."""
        if saved.reply is None:
            return False
        if saved.reply.tool_calls or not self.uses_tools:
            # What the program has added may say that the command would now run elsewhere.
            return saved.stage == "answered" and not added
        # A model that had finished may have counted on a server or a subagent that is now gone.
        is_final = history[-1] == RESUME_PROMPT and all(it.role == "system" for it in added)
        return not (is_final and self._conversations.owed_notices)

    def _give_notices(self, sent: Sequence[Message]) -> None:
        """Add them to the main conversation, unless they would follow a request for a summary."""
        conversations = self._conversations
        if not conversations.owed_notices or sent[0] != self._main_opening:
            return
        index = _last_index(sent, lambda it: it == RESUME_PROMPT or it.role == "assistant")
        if index < 0 or sent[index] != RESUME_PROMPT:
            last = sent[_last_index(sent, lambda it: it.role != "system")]
            if self.uses_tools and last.role != "tool":
                return
            index = len(sent) - 1
        notice = Message("user", "\n\n".join(conversations.owed_notices))
        self._edits.insert(sent, index, notice)
        conversations.notices.append(notice.text)
        conversations.owed_notices = []


def _with_prompts_apart(
    messages: Sequence[Message], is_reply: Callable[[Message], bool]
) -> list[Message]:
    """Make each resume's prompt a message of its own, since programs join it to its neighbours.

    A turn that the program made up to stand before it is dropped.
    """
    apart: list[Message] = []
    for message in messages:
        text = message.content
        if not (message.role == "user" and isinstance(text, str) and RESUME_PROMPT.text in text):
            apart.append(message)
            continue
        if apart and apart[-1].role == "assistant" and not is_reply(apart[-1]):
            apart.pop()
        for number, piece in enumerate(text.split(RESUME_PROMPT.text)):
            if number:
                apart.append(RESUME_PROMPT)
            if piece.strip():
                apart.append(Message("user", piece.strip()))
    return apart


def _continued(sent: Sequence[Message], exchanges: Sequence[Exchange]) -> Exchange | None:
    """The saved conversation that a request goes on with: of those that fit best, the latest."""
    known = set(map(identity, sent))

    def fit(exchange: Exchange) -> tuple[int, int]:
        own = set(map(identity, exchange.messages))
        return len(own & known), -len(own - known)

    best = max(reversed(exchanges), key=fit)
    if _has_turn(sent, best.messages):
        return best
    # The program has none of the turns. It may have lost those that followed a summary.
    if (place := _last_index(exchanges, lambda it: _has_summary(sent, [it]))) >= 0:
        summary, *later = exchanges[place:]
        going_on = [it for it in later if _has_summary(it.request, [summary])]
        return max(reversed(going_on), key=fit, default=None)
    # A new session would lack the prompt as well.
    opening = _opening(best)
    has_prompt = all(message in known for message in opening if message.role == "user")
    is_first_call = len(exchanges) == 1 and len(opening) == len(best.request)
    return best if has_prompt or is_first_call else None


def _opening(exchange: Exchange) -> list[Message]:
    return list(takewhile(lambda message: message.role != "assistant", exchange.request))


def _has_turn(sent: Sequence[Message], saved: Sequence[Message]) -> bool:
    turns = {identity(message) for message in saved if message.role == "assistant"}
    return any(identity(message) in turns for message in sent)


def _has_summary(sent: Sequence[Message], exchanges: Sequence[Exchange]) -> bool:
    """Whether the program had just replaced its history with a saved reply. It may trim that."""
    prompts = "\n".join(message.text for message in sent if message.role == "user")
    replies = (it.reply.text for it in exchanges if it.reply and not it.reply.tool_calls)
    lines = (line.strip() for text in replies for line in re.split(r"\n|</?\w+>", text))
    return any(len(line) >= _LEAST_TELLING_LINE and line in prompts for line in lines)


def _is_subagent(exchange: Exchange, sent: Sequence[Message]) -> bool:
    """Whether it was under way beside the main conversation, and is no summary of that."""
    turns = [message for message in exchange.messages if message.role == "assistant"]
    return exchange.is_under_way and not _has_turn(sent, turns[-1:])


def _split(
    sent: Sequence[Message], saved: Sequence[Message]
) -> tuple[Sequence[Message], Sequence[Message]]:
    """Part what stands for the saved conversation from what the program has added since its start.

    The latter passes as it is: a request for a summary, or word of a new date or folder.
    """
    known = set(map(identity, saved))
    end = 1 + _last_index(sent, lambda it: it.role == "assistant" and identity(it) in known)
    next_turn = next((n for n in range(end, len(sent)) if sent[n].tool_calls), len(sent))
    prompt = _last_index(sent[:next_turn], lambda it: it == RESUME_PROMPT)
    if prompt >= end:
        end = prompt + 1
    else:
        while end < next_turn and (sent[end].role != "user" or sent[end] in known or not end):
            end += 1
    return sent[:end], sent[end:]


def _results(saved: Exchange, history: Sequence[Message]) -> Iterator[Message]:
    """Results for the calls of a saved reply.

    What the program has for one is passed on too: it is the real result if the call had ended.
    """
    recorded = {message.tool_call_id: message for message in history if message.role == "tool"}
    for call in saved.reply.tool_calls if saved.reply else ():
        content = content_of([INTERRUPTED if saved.stage == "delivered" else NOT_RUN])
        if call.id in recorded:
            content = content_of([INTERRUPTED, _RECORDED, *recorded[call.id].parts])
        yield Message("tool", content, tool_call_id=call.id)


def _last_index(items: Sequence[_Item], fits: Callable[[_Item], bool]) -> int:
    """-1 if there is none."""
    return next((n for n in reversed(range(len(items))) if fits(items[n])), -1)
