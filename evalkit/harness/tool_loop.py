"""Calls the model and its tools in turn, until a reply has no tool call."""

from collections.abc import Container, Mapping, Sequence
from contextlib import AsyncExitStack
from math import inf

from pydantic import InstanceOf, PositiveFloat, PositiveInt, SerializeAsAny

from evalkit.core import markup
from evalkit.core.checkpoints import AgentState
from evalkit.core.context import Context
from evalkit.core.errors import ContextOverflow
from evalkit.core.messages import Completion, Message, ToolCall, ToolSpec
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
_INTERRUPTED = (
    "[This call was cut short, because the sandbox had to be restarted. It may have done a part of "
    "its work, or all of it, and its output is lost.]"
)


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

    def can_resume(self, task: Task) -> bool:
        return all(tool.can_resume for tool in self.tools)

    async def run(self, task: Task, context: Context) -> Attempt:
        functions, outside = dict[str, Function](), set[str]()
        async with AsyncExitStack() as stack:
            for tool in self.tools:
                for function in await stack.enter_async_context(tool.open(task, context)):
                    functions[function.spec.name] = function
                    outside |= set() if tool.needs_sandbox else {function.spec.name}
            if _has_mcp_servers(task):
                from evalkit.harness.tools.mcp.functions import open_functions

                limits = (self.mcp_timeout, self.mcp_output_limit, self.mcp_output_lines)
                opening = open_functions(context.sandbox, task.agent, functions, *limits)
                functions |= {f.spec.name: f for f in await stack.enter_async_context(opening)}
            return await self._converse(task.messages(), functions, outside, context)

    async def _converse(
        self,
        messages: list[Message],
        functions: Mapping[str, Function],
        outside: Container[str],
        context: Context,
    ) -> Attempt:
        """The functions that work `outside` the sandbox change no file, and can be called again."""
        if self.system and messages[0].role != "system":
            messages.insert(0, Message("system", self.system))
        history = History(messages, context, [each.spec for each in functions.values()])
        while True:
            for call in history.open_calls():
                if call.name in outside or call.name not in functions:
                    async with context.checkpoints.waiting():
                        result = await answer(call, functions)
                else:
                    await history.begin_to_act()
                    result = await answer(call, functions)
                history.add_result(result)
            if history.steps >= (self.max_steps or inf):
                break
            completion = await history.next_reply(self.compact_at)
            is_cut = completion.finish_reason in ("length", "content_filter")
            if is_cut or not completion.message.tool_calls:
                return attempt_from(completion)
            history.add_reply(completion)
        reply = history.last_reply
        if self.force_answer:
            reply = (await history.next_reply(self.compact_at, _ANSWER_NOW)).message
        return Attempt(reply.visible_text, "step_limit")


def _has_mcp_servers(task: Task | None) -> bool:
    return bool(task and task.environment and task.environment.mcp_servers)


class History:
    """The conversation as the model sees it. It starts from the attempt's checkpoint, if any."""

    def __init__(self, opening: list[Message], context: Context, tools: Sequence[ToolSpec]) -> None:
        self._opening, self._context, self._tools = opening, context, tools
        self._earlier: list[Message] = []
        self._latest: list[Message] = []
        """The last reply and its results, which are never summarised or parted."""
        self._counted: int | None = 0
        """The tokens up to and with that reply, if the server has counted them."""
        self._notice = context.checkpoints.notice
        self.steps, self._is_acting = 0, False
        if state := context.checkpoints.restored:
            self._go_on_from(state)
        context.checkpoints.follow(self._state)

    def _state(self) -> AgentState:
        values = {"steps": self.steps, "counted": self._counted, "notice": self._notice}
        conversations = [self._opening, self._earlier, self._latest]
        return AgentState(conversations, values | {"is_acting": self._is_acting})

    def _go_on_from(self, state: AgentState) -> None:
        _, self._earlier, self._latest = map(list, state.conversations)
        self.steps, self._counted = state.values["steps"], state.values["counted"]
        self._notice = self._notice or state.values["notice"]
        if state.values["is_acting"]:
            self.add_result(Message("tool", _INTERRUPTED, tool_call_id=self.open_calls()[0].id))

    @property
    def last_reply(self) -> Message:
        return self._latest[0]

    def open_calls(self) -> Sequence[ToolCall]:
        """Those of the last reply that have no result yet."""
        return self.last_reply.tool_calls[len(self._latest) - 1 :] if self._latest else ()

    def add_reply(self, completion: Completion) -> None:
        self._earlier += self._latest
        self._latest, self.steps = [completion.message], self.steps + 1
        self._counted = None if completion.usage.unmetered_calls else completion.usage.tokens

    async def begin_to_act(self) -> None:
        """Let a run that is stopping save the agent first, so that no call starts to be cut off."""
        async with self._context.checkpoints.waiting():
            pass
        self._is_acting = True

    def add_result(self, result: Message) -> None:
        self._latest.append(result)
        self._is_acting = False
        self._context.record(result)

    def _tokens(self) -> int:
        if self._counted is None:
            return estimate_tokens(self._messages())
        return self._counted + estimate_tokens(self._latest[1:])

    async def next_reply(self, compact_at: int | None, last_word: str = "") -> Completion:
        """With a `last_word` from the user, the model may call no tool."""
        if self._notice:
            self._latest.append(Message("user", self._notice))
            self._notice = ""
        if compact_at and self._tokens() >= compact_at:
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
            return await self._complete(messages, self._tools)
        closed = [*messages, Message("user", last_word)]
        # With the tools still listed, the server can reuse its cache. Some ignore the choice.
        completion = await self._complete(closed, self._tools, NO_TOOLS)
        if not (completion.message.tool_calls or markup.has_call(completion.message.text)):
            return completion
        self._context.note_incident("redrawn")
        return await self._complete(closed)

    async def _complete(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolSpec] = (),
        options: Mapping[str, str] | None = None,
    ) -> Completion:
        async with self._context.checkpoints.waiting():
            return await self._context.model.complete(messages, tools, options)

    async def _compact(self) -> bool:
        if not any(message.role == "assistant" for message in self._earlier):
            return False
        reply = (await self._ask([*self._opening, *self._earlier], _SUMMARISE)).message
        if notes := (reply.visible_text or reply.reasoning).strip():
            self._earlier = [Message("user", f"{_NOTES}\n\n{notes}")]
        return bool(notes)
