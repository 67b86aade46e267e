"""What the model is sent after a restart, for the histories that programs come back with."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest

from evalkit.core.checkpoints import AgentState
from evalkit.core.errors import CannotResume, ContextOverflow
from evalkit.core.messages import Completion, Message, ToolCall, ToolSpec, Usage
from evalkit.gateway import resuming
from evalkit.gateway.alignment import RESUME_PROMPT as PROMPT
from evalkit.gateway.dialects.base import Call, Refusal
from evalkit.gateway.guest import Guest

pytestmark = pytest.mark.anyio

TOOLS = [ToolSpec("run", "Runs a command.", {"type": "object"})]
SYSTEM, TASK = Message("system", "It is Monday."), Message("user", "Mend it.")
REBUILT = Message("system", "It is Tuesday.")
FILLER, GONE = Message("assistant", "Nothing to say."), Message("user", "Processes are gone.")
SUMMARISE, SUMMARY = Message("user", "Sum up."), Message("assistant", "<s>Half is mended.</s>")
DONE = Message("assistant", "Done.", "All is well.")


@pytest.fixture
def anyio_backend():
    return "asyncio"


def calls(*ids, thinks=True):
    made = tuple(ToolCall(id, "run", "{}") for id in ids)
    return Message("assistant", reasoning=f"Why {ids}." if thinks else "", tool_calls=made)


def result(id, text="ok"):
    return Message("tool", text, tool_call_id=id)


def turn(id):
    return [calls(id), result(id)]


class Run:
    """One start of a program, which stands in for its model and its checkpoints too."""

    def __init__(self, earlier=None, notice="", state=None, tools=TOOLS):
        self.restored, self.notice = state or (earlier and earlier.describe()), notice
        if self.restored:
            values = json.loads(json.dumps(self.restored.values))
            self.restored = AgentState(self.restored.conversations, values)
        self.transcript = list(earlier.transcript) if earlier else []
        self.sent, self.waits, self.tools = [], 0, tools
        self.guest = Guest(self, drops_server_tools=False)
        self.guest.join(resuming.Session(self, self, 0), self.transcript)

    def follow(self, describe, lag_sec):
        self.describe = describe

    @asynccontextmanager
    async def waiting(self):
        self.waits += 1
        yield
        self.before_delivery = self.describe()

    async def complete(self, messages, tools, options):
        self.sent.append(list(messages))
        self.offered = tools
        self.transcript += [it for it in messages if it not in self.transcript]
        if isinstance(self._reply, Exception):
            raise self._reply
        if self._reply is None:
            await asyncio.Event().wait()
        self.transcript.append(self._reply)
        return Completion(self._reply, "stop", Usage(1, 900, 7))

    async def ask(self, *messages, reply=None, tools=None):
        """Gives what the model was sent. With no `reply`, the call is left waiting."""
        self._reply, before = reply, len(self.sent)
        call = Call(list(messages), self.tools if tools is None else tools, False)
        self.answer = asyncio.create_task(self.guest.answer(call))
        await (self.answer if reply else asyncio.sleep(0))
        return self.sent[-1] if len(self.sent) > before else None


async def stopped_after(*ids):
    """A run that waits for its next reply, and the request."""
    run, messages = Run(), [SYSTEM, TASK]
    for id in ids:
        await run.ask(*messages, reply=calls(id))
        messages += turn(id)
    return run, await run.ask(*messages)


@pytest.mark.parametrize(
    "history",
    [
        [SYSTEM, TASK, *turn("a"), *turn("b"), PROMPT],
        [REBUILT, TASK, *turn("a"), *turn("b"), FILLER, Message("user", f"Hi.\n{PROMPT.text}")],
        [SYSTEM, TASK, calls("a", thinks=False), result("a"), *turn("b"), PROMPT, TASK],
        [SYSTEM, TASK, *turn("a"), calls("b"), result("b", "aborted"), PROMPT],
        [SYSTEM, TASK, *turn("a"), FILLER, PROMPT],
        [SYSTEM, TASK, FILLER, PROMPT],
    ],
    ids=["same", "rebuilt", "no thought", "lost result", "lost turn", "lost all turns"],
)
async def test_every_later_request_begins_with_the_saved_one(history):
    first, saved = await stopped_after("a", "b")
    run = Run(first)
    assert await run.ask(*history, reply=calls("c")) == saved
    assert await run.ask(*history, *turn("c")) == saved + turn("c")


@pytest.mark.parametrize("after_prompt", [[], [TASK]], ids=["alone", "with a reminder"])
@pytest.mark.parametrize("kept", range(5))
async def test_a_notice_comes_last_however_much_the_program_has_lost(kept, after_prompt):
    first, saved = await stopped_after("a", "b")
    history = [*saved[: 2 + kept], PROMPT, *after_prompt]
    run = Run(first, GONE.text)
    assert await run.ask(*history, reply=calls("c")) == [*saved, GONE]
    assert await run.ask(*history, *turn("c")) == [*saved, GONE, *turn("c")]


async def test_five_restarts_leave_only_their_notices():
    run, seen = await stopped_after("a")
    history = list(seen)
    for id in "bcdef":
        run = Run(Run(run, GONE.text if id in "ce" else ""))  # One is stopped before it calls.
        history = [Message("system", id), *history[1:], FILLER, PROMPT]
        seen += [GONE] if id in "ce" else []
        assert await run.ask(*history) == seen
        run, history = Run(run), [*history, FILLER, PROMPT]
        assert await run.ask(*history, reply=calls(id)) == seen
        history, seen = history + turn(id), seen + turn(id)
        assert await run.ask(*history) == seen


async def test_the_program_can_still_prune_and_compact():
    first, _ = await stopped_after("a", "b")
    run = Run(first, GONE.text)
    await run.ask(REBUILT, TASK, *turn("a"), *turn("b"), PROMPT, reply=calls("c"))
    pruned = [TASK, *turn("a"), calls("b"), result("b", "[cleared]")]
    sent = await run.ask(REBUILT, *pruned, PROMPT, *turn("c"), SUMMARISE, reply=SUMMARY)
    assert sent == [SYSTEM, *pruned, GONE, *turn("c"), SUMMARISE]
    short = Message("user", "Half is mended.")
    assert await run.ask(REBUILT, TASK, PROMPT, short) == [SYSTEM, TASK, short]


async def test_parallel_results_keep_their_order_and_can_be_pruned():
    first, start = Run(), [SYSTEM, TASK, calls("a", "b")]
    await first.ask(SYSTEM, TASK, reply=calls("a", "b"))
    saved = await first.ask(*start, result("b"), result("a"))
    run = Run(first)
    assert await run.ask(*start, result("a"), result("b"), PROMPT, reply=calls("c")) == saved
    sent = await run.ask(*start, result("a", "-"), result("b", "-"), PROMPT, *turn("c"))
    assert sent == [*start, result("b", "-"), result("a", "-"), *turn("c")]


@pytest.mark.parametrize("asks_again", [False, True])
async def test_a_summary_is_asked_for_only_if_the_program_expects_one(asks_again):
    first, history = Run(), [SYSTEM, TASK, *turn("a")]
    await first.ask(SYSTEM, TASK, reply=calls("a"))
    await first.ask(*history, SUMMARISE, reply=SUMMARY, tools=[])
    run = Run(first)
    sent = await run.ask(*history, PROMPT, *[SUMMARISE] * asks_again, reply=calls("b"))
    expected = (None, SUMMARY) if asks_again else (history, calls("b"))
    assert (sent, run.answer.result().message) == expected


async def test_a_history_that_was_compacted_just_before_the_stop_stays_short():
    first, short = Run(), [SYSTEM, TASK, Message("user", "So far: Half is mended.")]
    await first.ask(SYSTEM, TASK, reply=calls("a"))
    await first.ask(SYSTEM, TASK, *turn("a"), SUMMARISE, reply=SUMMARY)
    assert await Run(first, GONE.text).ask(*short, FILLER, PROMPT) == [*short, GONE]


@pytest.mark.parametrize("kept", [3, 4], ids=["the summary", "its reminder too"])
async def test_turns_that_a_program_has_lost_just_after_a_summary_come_back(kept):
    short = [SYSTEM, TASK, Message("user", "So far: Half is mended."), Message("user", "Go on.")]
    first = Run()
    await first.ask(SYSTEM, TASK, reply=calls("a"))
    await first.ask(SYSTEM, TASK, *turn("a"), SUMMARISE, reply=SUMMARY)
    await first.ask(*short, reply=calls("b"))
    await first.ask(*short, *turn("b"))
    assert await Run(first).ask(*short[:kept], FILLER, PROMPT) == [*short, *turn("b")]


async def test_a_notice_waits_until_a_summary_has_been_made():
    first, saved = await stopped_after("a")
    run, short = Run(first, GONE.text), Message("user", "Half is mended.")
    assert await run.ask(*saved, SUMMARISE, reply=SUMMARY, tools=[]) == [*saved, SUMMARISE]
    assert await run.ask(SYSTEM, short, PROMPT) == [SYSTEM, short, GONE]


async def test_calls_that_were_under_way_get_a_result_that_says_so():
    first = Run()
    await first.ask(SYSTEM, TASK, reply=calls("a", "b"))
    sent = await Run(first).ask(SYSTEM, TASK, calls("a", "b"), result("a", "7 files"), PROMPT)
    *start, ended, cut = sent
    assert (start, cut) == ([SYSTEM, TASK, calls("a", "b")], result("b", resuming.INTERRUPTED))
    assert ended.text.startswith(resuming.INTERRUPTED) and ended.text.endswith("7 files")


async def test_a_reply_that_the_program_never_got_is_not_paid_for_again():
    first, history = Run(), [SYSTEM, TASK, *turn("a")]
    await first.ask(SYSTEM, TASK, reply=calls("a"))
    await first.ask(*history, reply=calls("b"))
    run = Run(first, GONE.text, first.before_delivery)
    assert await run.ask(*history, PROMPT, reply=DONE) is None
    assert run.answer.result() == Completion(calls("b"), "stop", Usage(1, 900, 7))
    assert await run.ask(*history, PROMPT, *turn("b")) == [*history, *turn("b"), GONE]

    moved = Message("system", "The folder has changed.")
    sent = await Run(first, state=first.before_delivery).ask(*history, PROMPT, moved)
    assert sent == [*history, calls("b"), result("b", resuming.NOT_RUN), moved]


@pytest.mark.parametrize("notice", ["", GONE.text])
async def test_a_model_that_had_finished_is_asked_again_only_if_it_has_lost_something(notice):
    first, history = Run(), [SYSTEM, TASK, *turn("a")]
    await first.ask(SYSTEM, TASK, reply=calls("a"))
    await first.ask(*history, reply=DONE)
    run = Run(first, notice)
    sent = await run.ask(*history, Message("assistant", "Done."), PROMPT, reply=calls("b"))
    expected = ([*history, DONE, GONE], calls("b")) if notice else (None, DONE)
    assert (sent, run.guest.last.message) == expected


async def test_a_program_with_no_tools_is_not_given_a_command_twice():
    first, command = Run(tools=[]), Message("assistant", "$ make")
    await first.ask(SYSTEM, TASK, reply=command)
    sent = await Run(first, tools=[]).ask(SYSTEM, TASK, command, PROMPT)
    assert sent == [SYSTEM, TASK, command, Message("user", resuming.CUT_SHORT)]


@pytest.mark.parametrize("ending", [None, DONE, ContextOverflow("too long")])
async def test_the_main_agent_is_told_of_a_subagent_only_if_that_was_at_work(ending):
    first, history = Run(), [SYSTEM, TASK, *turn("a")]
    await first.ask(SYSTEM, TASK, reply=calls("a"))
    await first.ask(*history)
    await first.ask(SYSTEM, Message("user", "Help."), reply=calls("x"))
    helping = first.ask(SYSTEM, Message("user", "Help."), *turn("x"), reply=ending)
    await asyncio.gather(helping, return_exceptions=True)
    told = [] if ending else [Message("user", resuming.SUBAGENTS_STOPPED)]
    assert await Run(first).ask(*history, PROMPT) == history + told


async def test_a_side_call_is_neither_a_rest_nor_a_conversation():
    run = Run()
    await run.ask(SYSTEM, TASK, reply=calls("a"))
    await run.ask(Message("system", "Name it."), TASK, *turn("a"), reply=DONE, tools=[])
    assert (run.waits, run.describe().conversations) == (1, [[SYSTEM, TASK, calls("a")]])


async def test_only_the_latest_request_of_a_conversation_is_kept():
    run, saved = await stopped_after(*"abc")
    assert run.describe().conversations == [saved]


async def test_a_tool_that_the_first_request_lacks_is_offered():
    first, tools = Run(), [*TOOLS, ToolSpec("look", "Shows an image.", {})]
    await first.ask(SYSTEM, TASK, reply=calls("a"), tools=tools)
    run = Run(first)
    await run.ask(SYSTEM, TASK, *turn("a"), PROMPT)
    assert run.offered == tools


async def test_a_new_session_is_no_resume():
    run = Run((await stopped_after("a"))[0])
    with pytest.raises(Refusal):
        await run.ask(SYSTEM, PROMPT, reply=DONE)
    with pytest.raises(CannotResume, match="lost its session"):
        await run.guest.watch(asyncio.Event().wait())
    assert run.sent == []


async def test_a_state_of_another_shape_is_no_resume():
    with pytest.raises(CannotResume):
        Run(state=AgentState([[TASK]], {"steps": 3}))
