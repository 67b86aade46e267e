"""What becomes of a reply that the server has ended oddly, or has failed to parse."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalkit.core import markup
from evalkit.core.messages import ToolSpec
from tests.support.calls import ask, call, client_of, in_turn
from tests.support.server import Call, Raw, Reply, frame

TOOLS = [ToolSpec("bash", "Run a command.", {"type": "object"})]
K3_CALL = (
    '<|open|>tools<|sep|><|open|>call tool="bash" index="1"<|sep|><|open|>argument key="command" '
    'type="string"<|sep|>ls<|close|>argument<|sep|><|close|>call<|sep|><|close|>tools<|sep|>'
)
DRAFT = "Perhaps Answer: Porto."


@pytest.mark.parametrize(
    ("reason", "meaning"),
    [
        ("eos", "stop"),
        ("eos_token", "stop"),
        ("end_turn", "stop"),
        ("STOP", "stop"),
        ("repetition", "length"),
        ("max_tokens", "length"),
        ("model_length", "length"),
        ("content_filter: PROHIBITED_CONTENT", "content_filter"),
        ("SAFETY", "content_filter"),
        ("refusal", "content_filter"),
    ],
)
def test_a_providers_own_finish_reason_is_a_result(serve, reason, meaning):
    """Reported elsewhere: an unknown finish reason is retried.

    https://github.com/BerriAI/litellm/pull/27101
    """
    server = serve(in_turn(Reply("Hm.", finish=reason)))
    assert (ask(server).finish_reason, len(server.requests)) == (meaning, 1)


@pytest.mark.parametrize("field", ["content", "reasoning"])
@pytest.mark.parametrize(
    "written",
    [
        K3_CALL,
        '<|open|> call tool="bash"',
        'toolscall tool="bash" index="1"argument key="command" type="string"ls',
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.bash:0",
        "bash:0<|tool_call_argument_begin|>{}",
        '<tool_call>\n{"name": "bash"}\n</tool_call>',
        "<tool_call>\n<function=bash>\n</function>",
        "<tool_call>bash\n<arg_key>command</arg_key>",
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>bash",
        '<｜DSML｜invoke name="bash">',
        '<minimax:tool_call>\n<invoke name="bash">',
        "[TOOL_CALLS]bash[ARGS]{}",
        '<|python_tag|>{"name": "bash"}',
        "<|channel|>commentary to=functions.bash<|message|>{}",
    ],
)
def test_a_call_left_in_a_reply_is_an_incident_and_stands(serve, field, written):
    """Reported for K3: https://github.com/vllm-project/vllm/issues/53246"""
    server = serve(in_turn(Reply(**{field: f"Let me look.{written}"})))
    reply = ask(server, tools=TOOLS)
    assert (reply.incidents, len(server.requests)) == (("unparsed_tool_call",), 1)
    assert getattr(reply.message, field) == f"Let me look.{written}"


@pytest.mark.parametrize(
    "reply",
    [
        Reply(K3_CALL, finish="tool_calls"),
        Reply("", finish="function_call_filter: MALFORMED_FUNCTION_CALL", usage=None),
        Reply("", usage={"prompt_tokens": 9, "completion_tokens": 80}),
        Reply("", "I will look.", usage={"prompt_tokens": 9, "completion_tokens": 80}),
        Reply("", "I should look there. " * 100, usage={"completion_tokens": 530}),
        Reply("I'll write a.py now.", "Hm.", usage={"completion_tokens": 300}),
        Reply(calls=[Call("bash<|channel|>commentary", {})]),
        Reply(calls=[Call("bash", K3_CALL)]),
        Reply('{"name": "bash", "parameters": {"command": "ls"}}'),
        Reply('<tools>\n{"name": "bash", "arguments": {}}\n</tools>'),
        Reply('[bash(command="ls")]'),
        Reply('Next:\n```tool_code\nprint(bash(command="ls"))\n```'),
    ],
)
def test_a_call_that_the_parser_has_dropped_is_not_drawn_again(serve, reply):
    assert ask(serve(in_turn(reply, "second")), tools=TOOLS).incidents == ("unparsed_tool_call",)


@pytest.mark.parametrize(
    "text",
    [
        "Qwen wraps each call in <tool_call> tags.",
        f"The format is `{K3_CALL[:20]}`, and a thought ends at `</think>`.",
        f"Like this:\n```text\n<think>a</think>{K3_CALL}\n```\nAnswer: 3",
        'I set END = "<|close|>think<|sep|>" in the parser.',
        "The <think> tag opens a thought.",
        "If a < b and b > c, then x | y.",
        "GPT-2 ends a document with <|endoftext|>, which is one token.\n\nAnswer: 1",
        "Answer: 1\n\nR1 closes its thought with </think> before it replies.",
        '{"keystrokes": "echo \'Hi.<|im_end|>\' > chat.txt"}',
        'The record is {"name": "Ada", "arguments": {}}',
    ],
)
def test_a_reply_about_markup_is_left_alone(serve, text):
    reply = ask(serve(in_turn(text)), tools=TOOLS)
    assert (reply.message.content, reply.incidents) == (text, ())


@pytest.mark.parametrize(
    "reply",
    [
        Reply("Done.", usage={"completion_tokens": 900}),
        Reply("Done. Let me know if you need more.", usage={"completion_tokens": 900}),
        Reply("I'll stop here.", "Hm, so. " * 300, usage={"completion_tokens": 810}),
        Reply(calls=[Call("bash", {"command": f"echo '{K3_CALL}' > sample.txt"})]),
    ],
)
def test_a_whole_reply_has_lost_no_call(serve, reply):
    assert ask(serve(in_turn(reply)), tools=TOOLS).incidents == ()


@pytest.mark.parametrize(
    "text",
    [
        "Draft:\n```\nAnswer: 1\nUnsure.</think>No idea.\n```\nx\n```",
        "Answer: 1\nBut the ` sign<|close|>think<|sep|>No idea about `x`.",
    ],
)
def test_a_stray_backtick_does_not_hide_the_end_of_a_thought(text):
    assert markup.split(text).reply.startswith("No idea")


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("failed", "incidents"),
    [
        (Reply("", finish="length", usage={"completion_tokens": 0}), ()),
        (Reply("", "So the", usage=None), ("redrawn",)),
        (Reply("", finish="tool_calls"), ("redrawn",)),
    ],
    ids=["empty", "a proxy's own stop", "announced calls"],
)
async def test_a_reply_that_only_looks_whole_is_asked_for_again(serve, failed, incidents):
    async with client_of(serve(in_turn("first", failed, "whole"))) as client:
        last = [await call(client) for _ in range(2)][-1]
    assert (last.message.content, last.incidents) == ("whole", incidents)


def test_a_call_in_the_text_is_the_harnesss_own_format_if_no_tool_was_offered(serve):
    assert ask(serve(in_turn('<tool_call>{"name": "click"}</tool_call>'))).incidents == ()


@pytest.mark.parametrize(
    "reply",
    [
        Reply("Answer: Lisbon<|close|>message<|sep|>", DRAFT),
        Reply("Answer: Lisbon<|close|> response <|sep|><|close|>message", DRAFT),
        Reply("<|open|>response<|sep|>Answer: Lisbon<|close|>", DRAFT),
        Reply(f"{DRAFT}<|close|>think<|sep|>Answer: Lisbon"),
        Reply(f"{DRAFT}<|close|>think<|sep|><|open|>response<|sep|>Answer: Lisbon<|end_of_msg|>"),
        Reply(f"{DRAFT}<|open|>response<|sep|>Answer: Lisbon<|close|>response<|sep|>"),
        Reply("", f"{DRAFT}<|open|>response<|sep|>Answer: Lisbon<|close|>message<|sep|>"),
        Reply(f"<think>{DRAFT}</think>\n\nAnswer: Lisbon"),
        Reply(f"Answer: Lisbon\n<think>{DRAFT}"),
        Reply(f"◁think▷{DRAFT}◁/think▷Answer: Lisbon<|im_end|>\nuser\nAnswer: Faro"),
        Reply(f"[THINK]{DRAFT}[/THINK]Answer: Lisbon"),
        Reply(
            f"<|channel|>analysis<|message|>{DRAFT}<|end|><|start|>assistant"
            "<|channel|>final<|message|>Answer: Lisbon<|return|>"
        ),
    ],
)
def test_only_the_reply_proper_is_left_as_the_text(serve, reply):
    """Reported for K3: https://github.com/vllm-project/vllm/issues/54273"""
    got = ask(serve(in_turn(reply)))
    assert (got.message.content, got.message.reasoning) == ("Answer: Lisbon", DRAFT)
    assert got.incidents == ("leaked_markup",)


@given(st.text(st.characters(exclude_characters="<◁[`\"'"), min_size=1), st.text("ab \n"))
def test_a_thought_and_a_reply_in_k3s_channels_are_parted(thought, reply):
    text = f"{thought}<|close|>think<|sep|><|open|>response<|sep|>{reply}<|close|>message<|sep|>"
    assert markup.split(text) == (thought.strip(), reply.strip())


@pytest.mark.parametrize("mark", ["</think> ", "<think>", "```\n", "`<|sep|>", "<tool_call>", "<"])
def test_a_reply_of_one_mark_is_read_to_its_end(mark):
    assert markup.split(f"{mark * 50_000}\n\n.</think>Done").reply == "Done"


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("model", "earlier", "is_thought"),
    [
        ("m", Reply("Hi.", "Hm."), True),
        ("m", Reply("Hm.</think>Hi."), True),
        ("m", None, False),
        ("moonshotai/Kimi-K3.1-Pro", None, True),
        ("moonshotai/Kimi-K3.1-Pro", Reply("Hi."), False),
    ],
)
async def test_cut_text_is_a_thought_if_the_model_thinks(serve, model, earlier, is_thought):
    """Reported for K3: https://github.com/vllm-project/vllm/issues/50258"""
    replies = list(filter(None, [earlier, Reply(DRAFT, finish="length")]))
    async with client_of(serve(in_turn(*replies)), model) as client:
        last = [await call(client) for _ in replies][-1].message
    assert (last.content, last.reasoning) == (("", DRAFT) if is_thought else (DRAFT, ""))


def piece(index, id, name, arguments):
    return {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}


@pytest.mark.parametrize(
    "pieces",
    [
        [(0, "a", "f", '{"n"'), (0, None, None, ":1}"), (0, "b", "g", ""), (0, None, None, "{}")],
        [(0, "a", "f", '{"n"'), (0, "b", "g", "{"), (0, "a", None, ":1}"), (0, "b", None, "}")],
        [(None, "a", "f", '{"n"'), (None, "a", None, ":1}"), (None, "b", "g", "{}")],
        [(0, "", "f", '{"n":1}'), (0, "", "g", "{}")],
        [(0, "", "f", ""), (0, "", None, '{"n":1}'), (0, "", "g", ""), (0, "", None, "{}")],
        [(0, "a", "f", '{"n"'), (0, "b", None, ""), (0, "c", None, ":1}"), (1, "d", "g", "{}")],
        [(0, "a", "f", '{"n"'), (0, "b", "f", ":1}"), (0, "c", None, ""), (1, "d", "g", "{}")],
        [(0, "a", "f", '{"n"'), (0, "a", "f", ":1}"), (0, "a", "f", ""), (1, "b", "g", "{}")],
        [(1, "a", "g", "{}"), (0, "a", "f", '{"n"'), (0, "fresh", None, ":1}")],
    ],
)
def test_two_calls_stay_two_however_they_are_numbered(serve, pieces):
    """Reported elsewhere: https://github.com/ai-dynamo/dynamo/pull/4723"""
    choices = [{"delta": {"tool_calls": [piece(*it)]}} for it in pieces]
    frames = [frame({"choices": [it]}) for it in [*choices, {"finish_reason": "tool_calls"}]]
    calls = ask(serve(in_turn(Raw(b"".join(frames))))).message.tool_calls
    assert [(it.name, it.arguments) for it in calls] == [("f", '{"n":1}'), ("g", "{}")]
