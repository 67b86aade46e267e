"""Calls the model and its tools in turn, until a reply has no tool call."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack

from pydantic import InstanceOf, PositiveFloat, PositiveInt, SerializeAsAny

from evalkit.core import markup
from evalkit.core.context import Context
from evalkit.core.errors import ContextOverflow
from evalkit.core.messages import Completion, Message, ToolSpec
from evalkit.core.plugins import Function, Harness, Tool
from evalkit.core.results import Attempt
from evalkit.core.task import Task
from evalkit.endpoint.wire import estimate_tokens
from evalkit.harness.calls import answer
from evalkit.harness.single_turn import attempt_from

_ANSWER_NOW = (
    "You have used all your steps, and can call no more tools. Give your best final answer now, "
    "in the form that the task asks for."
)
NO_TOOLS = {"tool_choice": "none"}
_SUMMARISE = (
    "This conversation is about to be cleared to make room, and only the task and your notes will "
    "remain. Write those notes now, without calling a tool: what you have established and from "
    "which sources, what you have ruled out, and what you meant to do next."
)
_NOTES = "Earlier turns were cleared to make room. These are your notes on them:"


class ToolLoop(Harness):
    tools: tuple[SerializeAsAny[InstanceOf[Tool]], ...]
    system: str = ""
    """For tasks that bring no system prompt."""
    max_steps: PositiveInt | None = None
    """The most replies that the model may make."""
    force_answer: bool = False
    """At that limit, ask for one more reply, without tools."""
    compact_at: PositiveInt | None = None
    """The tokens at which earlier turns are replaced by the model's summary of them."""
    mcp_timeout: PositiveFloat = 600
    mcp_output_limit: PositiveInt = 100_000
    mcp_output_lines: PositiveInt | None = None
    """If set, each text of a result keeps only its start: these lines, within that many letters."""

    def offered_tools(self) -> Sequence[Tool]:
        return self.tools

    def needs_sandbox(self, task: Task | None) -> bool:
        return _has_mcp_servers(task) or any(tool.needs_sandbox for tool in self.tools)

    async def run(self, task: Task, context: Context) -> Attempt:
        async with AsyncExitStack() as stack:
            functions = {
                function.spec.name: function
                for tool in self.tools
                for function in await stack.enter_async_context(tool.open(task, context))
            }
            if _has_mcp_servers(task):
                from evalkit.harness.tools.mcp.functions import open_functions

                limits = (self.mcp_timeout, self.mcp_output_limit, self.mcp_output_lines)
                opening = open_functions(context.sandbox, task.agent, functions, *limits)
                functions |= {f.spec.name: f for f in await stack.enter_async_context(opening)}
            return await self._converse(task.messages(), functions, context)

    async def _converse(
        self, messages: list[Message], functions: Mapping[str, Function], context: Context
    ) -> Attempt:
        if self.system and messages[0].role != "system":
            messages.insert(0, Message("system", self.system))
        history = History(messages, context, [each.spec for each in functions.values()])
        for _ in range(self.max_steps or sys.maxsize):
            completion = await history.next_reply(self.compact_at)
            reply, results = completion.message, []
            if not reply.tool_calls or completion.finish_reason in ("length", "content_filter"):
                return attempt_from(completion)
            for call in reply.tool_calls:
                results.append(await answer(call, functions))
                context.record(results[-1])
            history.add(completion, results)
        if self.force_answer:
            reply = (await history.next_reply(self.compact_at, _ANSWER_NOW)).message
        return Attempt(reply.visible_text, "step_limit")


def _has_mcp_servers(task: Task | None) -> bool:
    return bool(task and task.environment and task.environment.mcp_servers)


class History:
    def __init__(self, opening: list[Message], context: Context, tools: Sequence[ToolSpec]) -> None:
        self._opening, self._context, self._tools = opening, context, tools
        self._model = context.model
        self._earlier: list[Message] = []
        self._latest: list[Message] = []
        """The last reply and its results, which are never summarised or parted."""
        self.tokens = 0

    def add(self, completion: Completion, results: list[Message]) -> None:
        self._earlier += self._latest
        self._latest = [completion.message, *results]
        if (usage := completion.usage).unmetered_calls:
            self.tokens = estimate_tokens(self._messages())
        else:
            self.tokens = usage.prompt_tokens + usage.completion_tokens + estimate_tokens(results)

    async def next_reply(self, compact_at: int | None, last_word: str = "") -> Completion:
        """With a `last_word` from the user, the model may call no tool."""
        if compact_at and self.tokens >= compact_at:
            await self._compact()
        try:
            return await self._ask(self._messages(), last_word)
        except ContextOverflow:
            if not (compact_at and await self._compact()):
                raise
        return await self._ask(self._messages(), last_word)

    def _messages(self) -> list[Message]:
        return [*self._opening, *self._earlier, *self._latest]

    async def _ask(self, messages: list[Message], last_word: str) -> Completion:
        if not last_word:
            return await self._model.complete(messages, self._tools)
        closed = [*messages, Message("user", last_word)]
        # With the tools still listed, the server can reuse its cache. Some ignore the choice.
        completion = await self._model.complete(closed, self._tools, NO_TOOLS)
        if not (completion.message.tool_calls or markup.has_call(completion.message.text)):
            return completion
        self._context.note_incident("redrawn")
        return await self._model.complete(closed)

    async def _compact(self) -> bool:
        if not any(message.role == "assistant" for message in self._earlier):
            return False
        reply = (await self._ask([*self._opening, *self._earlier], _SUMMARISE)).message
        if notes := (reply.visible_text or reply.reasoning).strip():
            self._earlier = [Message("user", f"{_NOTES}\n\n{notes}")]
        return bool(notes)
