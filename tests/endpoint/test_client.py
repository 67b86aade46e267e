import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalkit.core.errors import ContextOverflow, EndpointError, StopRun, UsageError
from evalkit.core.messages import Image, Message, ToolCall
from evalkit.endpoint.address import resolve_addresses
from evalkit.endpoint.apis.chat import ChatReply
from evalkit.endpoint.settings import EndpointSettings
from tests.support.calls import HELLO, ask, in_turn
from tests.support.server import Call, Raw, Refusal, Reply, frame


@pytest.mark.parametrize(
    "fault",
    [
        Reply("Answer: wrong", finish=None),
        Reply("Answer: wrong", finish="server_interrupted"),
        Reply("Answer: wrong", is_cut=True),
        Reply("", finish="tool_calls"),
        Reply("Answer: wrong", finish="abort"),
        Reply("", usage=None),
        Reply(None, usage={"prompt_tokens": 9, "completion_tokens": 0}),
        Refusal(500, "the content_filter service is unavailable"),
        Raw(frame({"error": {"message": "content_filter backend timed out"}})),
        Raw(frame({"object": "error", "message": "engine died", "code": 500})),
        Raw(frame({"error": {"message": "engine died", "code": 500}}) + b"data: [DONE]\n\n"),
        Raw(b'data: {"choices": [{"delta"\n\n'),
        Raw(b"<html>Gateway Time-out</html>", 504, "text/html"),
        Raw(b"<html>Sign in</html>", 200, "text/html"),
        Refusal(429),
        Refusal(500),
    ],
)
def test_a_broken_reply_is_retried_and_never_returned(serve, fault):
    """Reported elsewhere: a stream that breaks off loses its trial.

    https://github.com/modelscope/evalscope/pull/1464
    """
    server = serve(in_turn(fault, "whole"))
    assert ask(server).message.content == "whole"
    assert len(server.requests) == 2


def test_there_is_one_layer_of_retries(serve):
    """Reported elsewhere: layers of retries multiply requests.

    https://github.com/QwenLM/Qwen-Agent/issues/594
    """
    server = serve(in_turn(Refusal(429)))
    with pytest.raises(EndpointError, match="after 3 requests"):
        ask(server, retries=2)
    assert len(server.requests) == 3


def test_retry_after_holds_back_every_call(serve):
    """Reported elsewhere: layers of retries multiply requests.

    https://github.com/QwenLM/Qwen-Agent/issues/594
    """
    arrivals = []

    def limited(asked):
        arrivals.append(time.monotonic())
        return "fine" if asked.number else Refusal(429, headers={"Retry-After": "1"})

    ask(serve(limited), calls=3, concurrency=1)
    assert len(arrivals) == 4
    assert min(arrivals[1:]) - arrivals[0] >= 1


def test_silence_is_waited_out_up_to_the_timeout(serve):
    server = serve(in_turn(Reply("late", silence=1), "prompt"))
    assert ask(server).message.content == "late"
    server = serve(in_turn(Reply("late", silence=30), "prompt"))
    assert ask(server, timeout=1).message.content == "prompt"


@pytest.mark.parametrize("begun", ["", "Answer: late"])
def test_a_stream_that_is_only_kept_warm_is_silent(serve, begun):
    """Reported elsewhere: comments keep a dead stream open.

    https://github.com/anomalyco/opencode/issues/43519
    """
    reply = ask(serve(in_turn(Reply(begun, lingers=60), "prompt")), timeout=0.5)
    assert (reply.message.content, reply.incidents) == ("prompt", ("redrawn",) if begun else ())


def test_an_exhausted_quota_stops_the_run(serve):
    server = serve(in_turn(Refusal(429, "no balance", type="exceeded_current_quota_error")))
    with pytest.raises(StopRun, match="quota"):
        ask(server)
    assert len(server.requests) == 1


def test_the_cap_shrinks_before_overflow_is_declared(serve):
    def small(asked):
        cap = asked.body["max_completion_tokens"]
        said = f"maximum context length is 8192. You requested {cap + 92} (92 in the messages)"
        return "fits" if cap + 92 <= 8192 else Refusal(400, said)

    server = serve(small)
    assert ask(server).message.content == "fits"
    assert server.requests[-1].body["max_completion_tokens"] == 8100
    with pytest.raises(ContextOverflow):
        ask(
            serve(
                in_turn(
                    Refusal(
                        400,
                        "The input (9000) is longer than the model's context length (8192).",
                    )
                )
            )
        )


def test_moonshot_is_sent_no_sampling_values(serve):
    server = serve(in_turn("fine"))
    ask(server, provider="moonshot", omit=["max_completion_tokens"], extra_body={"top_k": 5})
    sent = server.requests[0].body
    assert not {"temperature", "top_p", "max_completion_tokens"} & sent.keys()
    assert (sent["max_tokens"], sent["top_k"]) == (131072, 5)


def test_tool_images_move_to_a_user_message_where_they_are_refused(serve):
    def picky(asked):
        is_plain = all(isinstance(m["content"], str) for m in asked.messages if m["role"] == "tool")
        return "seen" if is_plain else Refusal(400, "image parts are not allowed here")

    call = Message("assistant", tool_calls=(ToolCall("c", "look", "{}"),))
    server = serve(picky)
    ask(server, [*HELLO, call, Message("tool", (Image("image/png", b"x"),), tool_call_id="c")])
    assert server.requests[-1].messages[-1]["content"][-1]["type"] == "image_url"


@pytest.mark.parametrize("ending", ["", "/", "/v1", "/v1/", "/v1/chat/completions"])
def test_forms_of_a_base_url(ending):
    [address] = resolve_addresses(
        EndpointSettings(base_url=f"http://host:1{ending}"), "NO_SUCH_KEY"
    )
    assert address.base_url == "http://host:1/v1"


def test_a_key_given_in_place_of_its_variable_is_not_echoed():
    with pytest.raises(UsageError) as raised:
        resolve_addresses(
            EndpointSettings(base_url="http://host", api_key_env="sk-secret-123"), "K"
        )
    assert "secret" not in str(raised.value)


@given(
    st.text(),
    st.text(),
    st.lists(st.text(), max_size=3),
    st.sampled_from([b"\n", b"\r\n"]),
    st.data(),
)
def test_a_stream_reads_the_same_wherever_it_is_cut(content, reasoning, commands, line_end, data):
    reply = Reply(content, reasoning, [Call("bash", {"command": text}) for text in commands])
    chunks = [{"choices": [{"delta": delta}]} for delta in reply.deltas(0)]
    chunks.append({"choices": [{"finish_reason": "stop", "usage": {"completion_tokens": 7}}]})
    chunks.append({"choices": [], "usage": {"completion_tokens": 7}})
    lines = [b"data: " + json.dumps(chunk, ensure_ascii=False).encode() for chunk in chunks]
    stream = (line_end * 2).join([b": keep-alive", *lines, b"data: [DONE]", b""])
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)), max_size=8)))
    builder = ChatReply()
    for start, end in zip([0, *cuts], [*cuts, len(stream)], strict=True):
        builder.feed(stream[start:end])
    message = builder.message()
    assert (message.content, message.reasoning) == (content, reasoning)
    assert [json.loads(call.arguments)["command"] for call in message.tool_calls] == commands
    assert builder.usage().completion_tokens == 7


@pytest.mark.parametrize("written", ["262144", "262,144"])
@pytest.mark.parametrize("prompt_tokens", [150_000, 250_000])
def test_a_prompt_that_fits_is_no_overflow_where_only_the_window_is_stated(
    serve, written, prompt_tokens
):
    def terse(asked):
        fits = prompt_tokens + asked.body["max_completion_tokens"] <= 262_144
        return "fits" if fits else Refusal(400, f"Request exceeded model token limit: {written}")

    server = serve(terse)
    assert ask(server, [Message("user", "word" * prompt_tokens)]).message.content == "fits"
    assert server.requests[-1].body["max_completion_tokens"] >= (262_144 - prompt_tokens) / 2


def test_a_limit_on_output_is_not_taken_for_the_window(serve):
    def capped(asked):
        fits = asked.body["max_completion_tokens"] <= 16384
        return "fits" if fits else Refusal(400, "It supports at most 16384 completion tokens.")

    server = serve(capped)
    ask(server, [Message("user", "word" * 20_000)])
    assert server.requests[-1].body["max_completion_tokens"] == 16384


def test_a_usage_report_without_counts_is_not_free(serve):
    usage = ask(serve(in_turn(Reply("hi", usage={}))), prices={"input": 1, "output": 1}).usage
    assert (usage.unmetered_calls, usage.cost) == (1, None)
