"""What a dialect writes, replayed as a program would, reads back as the model's message."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalkit.core.messages import Completion, Message, Signed, SignedPart, ToolCall, Usage
from evalkit.endpoint.wire import simplified
from evalkit.gateway.dialects.anthropic import Anthropic
from evalkit.gateway.dialects.chat import Chat
from evalkit.gateway.dialects.responses import Responses
from evalkit.gateway.memory import Memory

ARGUMENTS = st.dictionaries(st.text(), st.text() | st.integers(-9, 9), max_size=3).map(
    lambda value: json.dumps(value, ensure_ascii=False)
)
CALLS = st.lists(
    st.builds(ToolCall, st.text(min_size=1), st.text(min_size=1), ARGUMENTS), max_size=3
)
REPLIES = st.builds(Message, st.just("assistant"), st.text(), st.text(min_size=1), CALLS.map(tuple))
REPLAYS = {
    Chat: lambda sent: {"messages": [sent["choices"][0]["message"]]},
    Anthropic: lambda sent: {"messages": [sent]},
    Responses: lambda sent: {"input": sent["output"]},
}


@pytest.mark.parametrize("dialect", REPLAYS)
@given(REPLIES)
def test_a_reply_survives_the_round_trip(dialect, reply):
    sent = dialect("model").whole(Completion(reply, "stop", Usage()))
    assert dialect("model").read(json.dumps(REPLAYS[dialect](sent)).encode()).messages == [reply]


def test_schemas_for_moonshot_have_no_references_and_no_untyped_property():
    node = {"properties": {"next": {"$ref": "#/$defs/node"}, "size": {"enum": [1, 2]}}}
    schema = {
        "type": "object",
        "properties": {"top": {"$ref": "#/$defs/node"}},
        "$defs": {"node": node},
    }
    inner = {"next": {"type": "object"}, "size": {"enum": [1, 2], "type": "integer"}}
    top = {"type": "object", "properties": inner}
    assert simplified(schema) == {"type": "object", "properties": {"top": top}}


SIGNED = Signed("chat", (SignedPart("reasoning", '{"thinking_blocks": []}'),))
ASKING = Message("user", "Go.")


def test_a_signature_comes_back_to_a_call_whose_id_the_program_has_shortened():
    made, memory = ToolCall("call__thought__" + "x" * 99, "ls", "{}"), Memory()
    memory.remember(Message("assistant", tool_calls=(made,), signed=SIGNED), ASKING)
    replayed = Message("assistant", tool_calls=(ToolCall(made.id[:64], "ls", "{}"),))
    assert memory.restored([ASKING, replayed])[1].signed == SIGNED


def test_a_reply_that_is_replayed_as_two_turns_is_signed_once():
    calls, memory = (ToolCall("a", "ls", "{}"), ToolCall("b", "ls", "{}")), Memory()
    memory.remember(Message("assistant", tool_calls=calls, signed=SIGNED), ASKING)
    first, second = (Message("assistant", tool_calls=(call,)) for call in calls)
    restored = memory.restored([ASKING, first, Message("tool", tool_call_id="a"), second])
    assert [message.signed for message in restored] == [None, SIGNED, None, None]


@pytest.mark.parametrize(
    ("dialect", "body"),
    [
        (Chat, {"messages": [], "reasoning_effort": "xhigh"}),
        (Anthropic, {"messages": [], "output_config": {"effort": "xhigh"}}),
        (Responses, {"input": [], "reasoning": {"effort": "xhigh"}}),
    ],
)
def test_the_effort_that_a_program_asks_of_its_judge_is_passed_on(dialect, body):
    assert dialect("model").read(json.dumps(body).encode()).options == {"reasoning_effort": "xhigh"}
