"""What servers and proxies say when they refuse, and what the client makes of it."""

import asyncio
import json

import pytest

from evalkit.core.errors import ContentFiltered, ContextOverflow, EndpointError, StopRun
from evalkit.core.messages import Message
from evalkit.endpoint.cuts import Cuts
from evalkit.endpoint.cuts import Reply as Cut
from evalkit.endpoint.failures import Kind
from evalkit.endpoint.meanings import read_refusal
from evalkit.endpoint.request import Preferred
from tests.support.calls import HELLO, ask, call, client_of, in_turn
from tests.support.server import Raw, Refusal, Reply, frame

WINDOW = 262_144
TOO_LONG = [
    "This model's maximum context length is 262144 tokens. However, your prompt contains 300000 "
    "input tokens, which exceeds this limit even without any output tokens.",
    "The decoder prompt (length 300000) is longer than the maximum model length of 262144.",
    "The input (300000 tokens) is longer than the model's context length (262144 tokens).",
    "Input length (300000 tokens) exceeds the maximum allowed length (262138 tokens).",
    "request (300000 tokens) exceeds the available context size (262144 tokens), try increasing it",
    "Invalid request: Your request exceeded model token limit: 262,144 (requested: 500000)",
    "prompt is too long: 300000 tokens > 262144 maximum",
    "The input token count (300000) exceeds the maximum number of tokens allowed (262144).",
    "This model's maximum prompt length is 262144 but the request contains 300000 tokens.",
    "Prompt contains 300000 tokens, too large for model with 262144 maximum context length",
    "`inputs` tokens + `max_new_tokens` must be <= 262144. Given: 300000 `inputs` tokens and 9",
    "Prompt length of 300000 is longer than the maximum model length of 262144",
    "The sum of prompt length (300000.0) should not exceed max_num_tokens (262144)",
    "Input tokens exceed the configured limit of 262144 tokens.",
]
WRAPPERS = {
    "plain": lambda said: (400, {"error": {"message": said}}),
    "flat": lambda said: (422, {"object": "error", "message": said}),
    "500": lambda said: (500, {"error": {"message": f"APIError: {'at line; ' * 90}{said}"}}),
    "nested": lambda said: (502, {"error": {"message": "Provider error", "metadata": [said]}}),
    "array": lambda said: (503, [{"error": {"message": json.dumps({"message": said})}}]),
    "stream": lambda said: (None, {"error": {"message": said}}),
}


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_an_overflow_is_one_whatever_wraps_it(wrap):
    """Reported elsewhere: https://github.com/benchflow-ai/benchflow/issues/830"""
    for said in TOO_LONG:
        status, body = WRAPPERS[wrap](said)
        failure = read_refusal(status, json.dumps(body).encode(), {"retry-after": "1"})
        assert (failure.kind, failure.stated_window) == (Kind.OVERFLOW, WINDOW), said


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (500, {"message": "CUDA out of memory. Try a smaller max_model_len."}, Kind.TRANSIENT),
        (None, {"code": 500, "message": "Context size has been exceeded."}, Kind.TRANSIENT),
        (500, {"message": "context deadline exceeded"}, Kind.TRANSIENT),
        (503, {"message": "upstream failed", "type": "content_filter"}, Kind.DOWN),
        (429, {"message": "Too many tokens a minute for this context window."}, Kind.BUSY),
        (403, {"message": "It was considered high risk."}, Kind.FILTERED),
        (400, {"message": "Bad part", "input": "insufficient balance"}, Kind.BAD_REQUEST),
        (400, {"message": "[{'msg': 'bad', 'input': 'prompt is too long'}]"}, Kind.BAD_REQUEST),
    ],
)
def test_a_word_in_a_refusal_does_not_decide_by_itself(status, error, kind):
    assert read_refusal(status, json.dumps({"error": error}).encode(), {}).kind is kind


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("earlier", "said"),
    [
        (9, "invalid params, context window exceeds limit (2013)"),
        (9, "prompt too long; exceeded max context length by 1024 tokens"),
        (9, "Prompt exceeds max length"),
        (5000, "The input is longer than the context window, see rule 4011"),
    ],
)
async def test_another_number_in_an_overflow_is_not_the_window(serve, earlier, said):
    async with client_of(serve(in_turn(ended(earlier, 1, "stop"), Refusal(400, said)))) as client:
        await call(client)
        with pytest.raises(ContextOverflow):
            await call(client)
    assert client.writer.limits.context_window is None


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("said", "limit"),
    [
        ("`max_tokens` must be less than or equal to `40960`, not the `context_window`", 40_960),
        ("max_tokens is too large for the context window", 32_768),
    ],
)
async def test_a_cap_that_had_to_be_lowered_is_a_limit(serve, said, limit):
    def script(asked):
        cap = asked.body["max_completion_tokens"]
        return Refusal(400, said) if cap > 40_960 else ended(21, cap)

    async with client_of(serve(script)) as client:
        await call(client)
    assert client.writer.limits.max_tokens == limit


@pytest.mark.parametrize(("seconds", "incidents"), [(0, ()), (1.2, ("redrawn",))])
def test_a_proxy_that_buffers_and_gives_up_has_thrown_a_reply_away(serve, seconds, incidents):
    async def proxy(asked):
        await asyncio.sleep(0 if asked.number else seconds)
        return "short" if asked.number else Raw(b"Gateway Time-out", 504, "text/html")

    assert ask(serve(proxy)).incidents == incidents


@pytest.mark.anyio
async def test_a_404_from_a_server_that_has_answered_is_given_time_to_pass(serve):
    gone = Raw(b"404 page not found", 404, "text/plain")
    async with client_of(serve(in_turn("fine", gone, gone, "fine", gone)), retries=1) as client:
        assert [(await call(client)).message.content for _ in range(2)] == ["fine", "fine"]
        with pytest.raises(StopRun, match="does not serve the model"):
            await call(client)


def test_a_filter_that_ends_a_stream_is_a_result(serve):
    with pytest.raises(ContentFiltered):
        ask(serve(in_turn(Raw(frame({"error": {"type": "content_filter", "message": "No."}})))))


@pytest.mark.parametrize("status", [400, 500])
@pytest.mark.parametrize("prompt", [140_000, 262_100, 262_144, 400_000])
def test_the_cap_is_lowered_until_it_fits_where_only_a_lower_bound_is_given(serve, prompt, status):
    def older_vllm(asked):
        cap = asked.body["max_completion_tokens"]
        said = (
            f"This model's maximum context length is {WINDOW} tokens. However, you requested {cap} "
            f"output tokens and your prompt contains at least {WINDOW - cap + 1} input tokens"
        )
        return "fits" if prompt + cap <= WINDOW else Refusal(status, said)

    server = serve(older_vllm)
    if prompt >= WINDOW:
        with pytest.raises(ContextOverflow):
            ask(server)
    else:
        assert ask(server).message.content == "fits"
        assert server.requests[-1].body["max_completion_tokens"] >= (WINDOW - prompt) / 2


def ended(prompt, output, finish="length"):
    return Reply("Hm", finish=finish, usage={"prompt_tokens": prompt, "completion_tokens": output})


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("replies", "limits"),
    [
        ([ended(200_000, 62_144)], (WINDOW, None)),
        ([ended(200_000, 62_141)], (WINDOW, None)),
        ([ended(100_000, 73_411)], (173_411, None)),
        ([ended(123, 32_768), ended(250, 32_768)], (None, 32_768)),
        ([ended(200_000, 62_144), ended(200_141, 62_000)], (WINDOW, None)),
        ([ended(50_000, 9, "stop"), ended(123, 7_777)], (None, 7_777)),
        ([ended(137, 16_383)], (None, 16_383)),
        ([ended(137, 7_777), ended(50_000, 9, "stop")], (None, None)),
        ([ended(123, 131_072)], (None, None)),
        ([ended(123, 5_001, "repetition")], (None, None)),
    ],
)
async def test_a_reply_that_ends_short_of_its_cap_shows_a_limit(serve, replies, limits):
    server = serve(in_turn(*replies, "fine"))
    async with client_of(server) as client:
        for _ in [*replies, "fine"]:
            await call(client)
    assert (client.writer.limits.context_window, client.writer.limits.max_tokens) == limits
    assert server.requests[-1].body["max_completion_tokens"] == 131_072


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("listed", "pages"),
    [
        ({"max_model_len": WINDOW, "owned_by": "vllm"}, {}),
        ({"id": "model.gguf", "meta": {"n_ctx": WINDOW, "n_ctx_train": 1 << 20}}, {}),
        ({"max_model_len": 1 << 20}, {"server_info": {"max_total_num_tokens": WINDOW}}),
        ({"max_model_len": 1 << 20}, {"get_server_info": {"max_req_input_len": WINDOW - 6}}),
        (
            {"owned_by": "self_hosted"},
            {"workers": {"workers": [{"models": [{"id": "m", "context_length": WINDOW}]}]}},
        ),
    ],
)
async def test_the_window_is_read_from_what_the_server_lists(serve, listed, pages):
    async with client_of(serve(print, models=[{"id": "m", **listed}], pages=pages)) as client:
        await client.read_listing()
    assert client.writer.limits.context_window == WINDOW


@pytest.mark.parametrize("status", [403, 404, 302])
def test_a_prompt_that_alone_is_refused_is_no_refusal_of_the_key(serve, status):
    """Reported elsewhere: https://github.com/different-ai/openwork/issues/3419"""
    page = Raw(b"<html>Blocked</html>", status, "text/html")
    with pytest.raises(EndpointError, match="other requests are taken"):
        ask(serve(lambda asked: page if asked.prompt == "hello" else "OK"))
    assert ask(serve(in_turn(page, "fine"))).message.content == "fine"
    server = serve(in_turn(page))
    with pytest.raises(StopRun):
        ask(server)
    assert len(server.requests) == 2


@pytest.mark.anyio
async def test_a_key_that_is_revoked_during_the_run_stops_it(serve):
    async with client_of(
        serve(in_turn("fine", Refusal(401), "OK", "fine", Refusal(401)))
    ) as client:
        assert [(await call(client)).message.content for _ in range(2)] == ["fine", "fine"]
        with pytest.raises(StopRun, match="refused the API key"):
            await call(client)


@pytest.mark.anyio
async def test_a_setting_that_was_taken_before_is_not_what_is_refused(serve):
    refusal = Refusal(400, "cannot render the tool 'temperature'")
    async with client_of(serve(in_turn("fine", refusal))) as client:
        await call(client)
        with pytest.raises(EndpointError, match="cannot render"):
            await call(client)


@pytest.mark.anyio
@pytest.mark.parametrize("takes_both", [True, False])
async def test_one_name_of_the_reasoning_is_dropped_only_after_a_refusal(serve, takes_both):
    def router(asked):
        if not takes_both and any(
            {"reasoning", "reasoning_content"} <= {*m} for m in asked.messages
        ):
            return Refusal(400, "messages[1]: duplicate field `reasoning_content` at line 1")
        return Reply("Hi.", "Hm.", reasoning_field="reasoning")

    server = serve(router)
    async with client_of(server) as client:
        await call(client, [*HELLO, (await call(client)).message, *HELLO])
    sent = server.requests[-1].messages[1]
    assert (sent["reasoning_content"], "reasoning" in sent) == ("Hm.", takes_both)


@pytest.mark.parametrize(
    "refusal",
    [
        Refusal(400, "System message must be at the beginning."),
        Refusal(500, "Jinja Exception: Conversation roles must alternate user/assistant"),
        Refusal(400, "Unexpected role 'system' after role 'user'"),
    ],
)
def test_system_messages_are_joined_for_a_server_that_takes_one(serve, refusal):
    """Reported elsewhere: https://github.com/vllm-project/vllm/issues/48874"""
    server = serve(in_turn(refusal, "fine"))
    ask(server, [Message("system", "One."), *HELLO, Message("system", "Two.")], retries=0)
    assert [it["content"] for it in server.requests[-1].messages] == ["One.\n\nTwo.", "hello"]


@pytest.mark.anyio
async def test_a_preferred_option_is_left_out_once_it_is_refused(serve):
    refusal = Refusal(400, "This response_format type is unavailable now")
    server = serve(lambda asked: refusal if "response_format" in asked.body else "fine")
    async with client_of(server) as client:
        for _ in range(2):
            await call(client, response_format=Preferred(type="json_schema"))
    assert ["response_format" in it.body for it in server.requests] == [True, False, False]


@pytest.mark.anyio
@pytest.mark.parametrize("status", [404, 500, 501])
async def test_a_request_that_fails_is_sent_again_without_a_preferred_option(serve, status):
    server = serve(lambda asked: Refusal(status) if "response_format" in asked.body else "fine")
    async with client_of(server) as client:
        reply = await call(client, response_format=Preferred(type="json_schema"))
    assert (reply.message.content, len(server.requests)) == ("fine", 2)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_loopback_endpoint_is_never_called_through_a_proxy(serve, monkeypatch, host):
    """Reported elsewhere: https://github.com/tenstorrent/tt-xla/issues/3637"""
    proxy, server = serve(in_turn("from the proxy")), serve(in_turn("direct"))
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, proxy.url.removesuffix("/v1"))
    server.url = server.url.replace("127.0.0.1", host)
    assert ask(server).message.content == "direct"


@pytest.mark.parametrize(
    ("cuts", "whole", "named"),
    [
        ([(0, 1800.1, 9000), (0, 1800.0, 9100), (0, 1800.2, 9050)], (900, 5000), "after 1,800 s"),
        (
            [(0, 47, 9000), (20, 47.1, 4000), (5, 3, 70), (90, 46.9, 100)],
            (40, 9999),
            "after 47 s",
        ),
        ([(0, 30, 40_000), (9, 70, 40_100), (7, 52, 39_900)], (99, 500), "10,000 tokens"),
        ([(0, 47.4, 9000), (0, 47.4, 4000), (0, 47.4, 100)], (5, 50), None),
        ([(0, 0.5, 9000), (0, 0.55, 4000), (0, 0.6, 100)], (0, 0), None),
        ([(0, 47, 9000), (20, 47, 4000), (90, 47, 100)], (300, 50), None),
        ([(0, 10, 900), (5, 47, 4000), (9, 200, 20_000)], (5, 50), None),
    ],
    ids=["router", "and a crash", "size", "one crash", "a busy start", "a longer reply", "unlike"],
)
def test_only_cuts_that_share_a_duration_or_a_length_are_a_limit(cuts, whole, named):
    seen = Cuts()
    seen.note_whole(*whole)
    for cut in cuts:
        seen.note_cut(Cut(*cut))
    assert seen.limit.endswith(named) if named else seen.limit is None
