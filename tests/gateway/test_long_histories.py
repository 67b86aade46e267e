"""Work on earlier requests is reused. Each test compares that with doing all the work anew."""

import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalkit.core.memo import MOST_CONVERSATIONS, Memo
from evalkit.core.messages import Message, Signed, SignedPart, ToolCall
from evalkit.endpoint.apis import CODECS
from evalkit.endpoint.wire import Dialect
from evalkit.gateway.dialects.anthropic import Anthropic
from evalkit.gateway.dialects.chat import Chat
from evalkit.gateway.dialects.responses import Responses
from evalkit.gateway.memory import Memory

IDS, TEXTS = st.sampled_from(["a:0", "a_0", "b"]), st.sampled_from(["", "yes", "no"])
CALLS = st.lists(
    st.builds(ToolCall, IDS, st.just("ls"), st.sampled_from(["{}", "{ }", "{"])), max_size=1
)
TURNS = st.builds(Message, st.just("assistant"), TEXTS, tool_calls=CALLS.map(tuple))
MESSAGES = (
    TURNS
    | st.builds(Message, st.just("user"), TEXTS)
    | st.builds(Message, st.just("tool"), TEXTS, tool_call_id=IDS)
)
# Each request cuts some messages off the last one, at either end, and adds some.
CHANGES = st.lists(
    st.tuples(
        st.sampled_from([0, 0, 0, 1]),
        st.sampled_from([0, 0, 0, 2]),
        st.lists(MESSAGES, max_size=3),
        TURNS,
    ),
    min_size=2,
    max_size=6,
)
few = settings(max_examples=40, deadline=None)


def requests_of(changes):
    messages = []
    for start, end, added, reply in changes:
        messages = [*messages[start : max(len(messages) - end, 0)], *added]
        yield messages, reply


@settings(few, max_examples=150)
@given(CHANGES)
def test_a_history_is_restored_as_if_no_earlier_one_had_been(changes):
    memory, replies = Memory(), []
    for number, (messages, reply) in enumerate(requests_of(changes)):
        fresh = Memory()
        for earlier in replies:
            fresh.remember(*earlier)
        assert memory.restored(messages) == fresh.restored(messages)
        signed = Signed("chat", (SignedPart("reasoning", f'{{"n": {number}}}'),))
        reply = msgspec.structs.replace(reply, reasoning=f"thought {number}", signed=signed)
        replies.append((reply, messages[-1] if messages else Message("user")))
        memory.remember(*replies[-1])


@pytest.mark.parametrize(
    ("api", "reader"), [("chat", Chat), ("responses", Responses), ("anthropic", Anthropic)]
)
@few
@given(CHANGES)
def test_a_request_is_written_and_read_as_if_it_were_the_first(api, reader, changes):
    write, dialect, encodings, readings = CODECS[api].write_body, Dialect(), Memo(), Memo()
    for number, (messages, _) in enumerate(requests_of(changes)):
        if number == 3:  # As when a refusal has taught the client something.
            dialect.needs_json_arguments, dialect.reasoning_field = True, "reasoning"
        body = msgspec.json.encode(write(messages, (), {}, dialect, encodings))
        assert body == msgspec.json.encode(write(messages, (), {}, dialect, None))
        assert reader("m", readings).read(body) == reader("m").read(body)


def test_one_turn_means_what_its_dialect_says():
    turn = {"role": "assistant", "content": "Yes.", "reasoning_content": "Hm."}
    body, readings = json.dumps({"messages": [turn]}).encode(), Memo()
    assert Chat("m", readings).read(body).messages == [Message("assistant", "Yes.", "Hm.")]
    assert Anthropic("m", readings).read(body).messages == [Message("assistant", "Yes.")]


def test_a_memo_works_only_on_what_is_new_and_forgets_old_conversations():
    memo, worked_on = Memo(), []

    def upper(items):
        return "".join(
            memo.map(lambda it: worked_on.append(it) or it.upper(), list(items), "upper")
        )

    assert list(map(upper, ["abc", "xy", "abcd", "xyz", "aqcde"])) == [
        "ABC",
        "XY",
        "ABCD",
        "XYZ",
        "AQCDE",
    ]
    assert "".join(worked_on) == "abcxydzqe"
    for number in range(MOST_CONVERSATIONS):
        upper(str(number))
    worked_on.clear()
    assert (upper("xyz"), worked_on) == ("XYZ", ["x", "y", "z"])
