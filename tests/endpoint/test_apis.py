"""Responses and Anthropic Messages: what is sent, and what becomes of each kind of reply."""

import asyncio
import io
import json

import pytest
from PIL import Image as Pillow
from pydantic import TypeAdapter

from evalkit.core import errors
from evalkit.core.messages import Image, Message, ToolCall, ToolSpec
from evalkit.endpoint.address import resolve_addresses
from evalkit.endpoint.settings import EndpointSettings
from tests.support.calls import HELLO, ask, call, client_of, in_turn
from tests.support.official_types import check_messages, check_responses
from tests.support.providers import Claude, Gpt, claude_events, gpt_events, said, sse
from tests.support.server import Call, Raw, Refusal, Reply, frame

APIS = ["anthropic", "responses"]
CLAUDE = {"model": "claude-opus-5-5", "provider": "anthropic"}
GPT = {"model": "gpt-6-sol", "provider": "openai"}
LOOK = ToolSpec("look", "Look.", {"type": "object", "properties": {"at": {"type": "string"}}})
SCHEMA = {"type": "object", "properties": {}, "additionalProperties": False}
FORM = {"type": "json_schema", "json_schema": {"name": "v", "strict": True, "schema": SCHEMA}}
THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": "sig"}
REASONING = {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "gAAAAwhole"}


def picture(kind="png", side=8):
    Pillow.new("RGB", (side, side), "red").save(encoded := io.BytesIO(), kind)
    return Image(f"image/{kind}", encoded.getvalue())


def events_of(api, text, *ending, **tokens):
    if api == "anthropic":
        return list(claude_events([{"type": "text", "text": text}], *ending, **tokens))
    return gpt_events([said(text)], *ending, **tokens)


def converse(server, **settings):
    """Two turns with all that a request can hold. Gives the first reply."""

    async def work():
        opening = [Message("system", "Be brief."), Message("user", ("What?", picture("bmp")))]
        async with client_of(server, **settings) as client:
            first = await call(client, opening, [LOOK], tool_choice="required")
            seen, blank = (it.id for it in first.message.tool_calls)
            results = [
                Message("tool", ("Here.", picture()), tool_call_id=seen),
                Message("tool", "", tool_call_id=blank),
                Message("system", "Hurry."),
            ]
            history = [*opening, first.message, *results]
            await call(client, history, [LOOK], tool_choice="none", response_format=FORM, stop="Z")
            return first

    return asyncio.run(work())


TWO_CALLS = in_turn(Reply("I look.", "Hm.", [Call("look", {"at": "é"}), Call("look", {})]), "{}")


def test_a_conversation_has_anthropics_types_and_its_thoughts_in_their_places(serve):
    server = serve(claude := Claude(TWO_CALLS, check_messages))
    first = converse(server, **CLAUDE)
    assert (first.message.text, first.message.reasoning) == ("I look.", "Hm.")
    assert [json.loads(it.arguments) for it in first.message.tool_calls] == [{"at": "é"}, {}]
    assert (first.finish_reason, claude.verified, claude.refusals) == ("tool_calls", 1, [])
    before, after = (asked.body for asked in server.requests)
    assert (before["tool_choice"], after["tool_choice"]) == ({"type": "any"}, {"type": "none"})
    assert [[it["type"] for it in turn["content"]] for turn in after.pop("messages")] == [
        ["text", "image"],
        ["thinking", "redacted_thinking", "text", "thinking", "tool_use", "thinking", "tool_use"],
        ["tool_result", "tool_result", "text"],
    ]
    assert after | {"tools": "", "tool_choice": ""} == {
        "model": "claude-opus-5-5",
        "stream": True,
        "system": "Be brief.",
        "max_tokens": 128_000,
        "thinking": {"type": "adaptive", "display": "summarized"},
        "output_config": {"effort": "max", "format": {"type": "json_schema", "schema": SCHEMA}},
        "stop_sequences": ["Z"],
        "cache_control": {"type": "ephemeral"},
        "tools": "",
        "tool_choice": "",
    }


def test_a_conversation_has_openais_types_and_its_encrypted_reasoning(serve):
    server = serve(gpt := Gpt(TWO_CALLS, check_responses))
    first = converse(server, **GPT)
    assert (first.message.text, first.message.reasoning) == ("I look.", "Hm.")
    assert (first.finish_reason, gpt.verified, gpt.refusals) == ("tool_calls", 2, [])
    after = server.requests[1].body
    _, user, _, text, _, _, seen, _, _ = after.pop("input")
    assert (text["content"], text["phase"]) == ("I look.", "commentary")
    for parts in (user["content"], seen["output"]):
        assert parts[1]["image_url"].startswith("data:image/png;base64,")
    assert after.pop("tools")[0]["strict"] is False
    assert after == {
        "model": "gpt-6-sol",
        "stream": True,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "max_output_tokens": 128_000,
        "reasoning": {"effort": "max", "summary": "auto"},
        "temperature": 1.0,
        "top_p": 0.95,
        "tool_choice": "none",
        "text": {"format": {"type": "json_schema", "name": "v", "strict": True, "schema": SCHEMA}},
    }


@pytest.mark.parametrize(
    ("check", "right", "wrong"),
    [
        (check_messages, '"max_tokens"', '"max_completion_tokens"'),
        (check_messages, '"effort": "max"', '"effort": "minimal"'),
        (check_messages, '"image/png"', '"image/bmp"'),
        (check_messages, '"signature"', '"sign"'),
        (check_messages, '"input": {}', '"input": "{}"'),
        (check_responses, '"input_image"', '"image_url"'),
        (check_responses, ', "strict": false', ""),
        (check_responses, '"store": false', '"stop": "Z"'),
        (check_responses, '"summary_text"', '"text"'),
    ],
)
def test_the_official_types_refuse_a_request_with_one_mistake(serve, check, right, wrong):
    provider, settings = (Claude, CLAUDE) if check is check_messages else (Gpt, GPT)
    converse(server := serve(provider(TWO_CALLS)), **settings)
    body = json.dumps(server.requests[1].body)
    assert right in body
    with pytest.raises(AssertionError):
        check(json.loads(body.replace(right, wrong)))


def test_the_scripted_streams_have_the_official_types():
    from anthropic.types import RawMessageStreamEvent
    from openai.types.responses import ResponseStreamEvent

    used = {"type": "tool_use", "id": "a", "name": "look", "input": {"at": "x"}}
    blocks = [THOUGHT, {"type": "redacted_thinking", "data": "x"}, used]
    TypeAdapter(list[RawMessageStreamEvent]).validate_python(list(claude_events(blocks)))
    made = {"type": "function_call", "id": "a", "call_id": "a", "name": "look", "arguments": "{}"}
    items = [REASONING, said("Hello."), made]
    TypeAdapter(list[ResponseStreamEvent]).validate_python(gpt_events(items, "max_output_tokens"))


@pytest.mark.parametrize("api", APIS)
def test_usage_counts_the_cache_in_the_prompt_and_the_thought_in_the_output(serve, api):
    prices = {"input": 1e6, "cached_input": 1e5, "output": 2e6}
    usage = ask(serve(in_turn(sse(*events_of(api, "Hello.")))), api=api, prices=prices).usage
    counts = usage.prompt_tokens, usage.cached_tokens, usage.completion_tokens
    assert (*counts, usage.reasoning_tokens, usage.cost) == (117, 100, 20, 12, 17 + 10 + 40)
    server = serve(in_turn(sse(*events_of(api, "Hello."))))
    usage = ask(server, api=api, prices=prices | {"cache_write": 3e6}).usage
    assert (usage.cache_write_tokens, usage.cost) == (7, 10 + 7 * 3 + 10 + 40)


@pytest.mark.parametrize(
    ("api", "reason", "meaning"),
    [
        ("anthropic", "stop_sequence", "stop"),
        ("anthropic", "max_tokens", "length"),
        ("anthropic", "model_context_window_exceeded", "length"),
        ("anthropic", "refusal", "content_filter"),
        ("responses", "max_output_tokens", "length"),
        ("responses", "content_filter", "content_filter"),
    ],
)
def test_how_a_reply_ends(serve, api, reason, meaning):
    reply = ask(serve(in_turn(sse(*events_of(api, "Answer: 4", reason)))), api=api)
    assert (reply.finish_reason, reply.message.text, reply.incidents) == (meaning, "Answer: 4", ())


def test_openais_refusal_is_a_filtered_reply_on_both_its_apis(serve):
    item = said("", content=[{"type": "refusal", "refusal": "No."}])
    chunk = {"choices": [{"delta": {"refusal": "No."}, "finish_reason": "stop"}]}
    for api, raw in {"responses": sse(*gpt_events([item])), "chat": Raw(frame(chunk))}.items():
        reply = ask(serve(in_turn(raw)), api=api)
        assert (reply.finish_reason, reply.message.text) == ("content_filter", "No.")


def failed(code, message="It failed."):
    error = {"code": code, "message": message}
    return {"type": "response.failed", "response": {"status": "failed", "error": error}}


def error(kind, message="It failed."):
    return {"type": "error", "error": {"type": kind, "message": message}}


@pytest.mark.parametrize(
    ("api", "ending"),
    [
        ("anthropic", []),
        ("anthropic", [error("overloaded_error")]),
        ("anthropic", [error("api_error")]),
        ("anthropic", [{"type": "message_delta", "delta": {"stop_reason": "pause_turn"}}]),
        ("responses", []),
        ("responses", [failed("server_error")]),
        ("responses", [failed("rate_limit_exceeded")]),
        ("responses", [{"type": "error", "code": None, "message": "It failed."}]),
        ("responses", [{"type": "response.incomplete", "response": {"status": "incomplete"}}]),
    ],
)
def test_a_reply_that_breaks_off_is_drawn_again(serve, api, ending):
    begun = events_of(api, "Answer: 3")[:4]
    reply = ask(serve(in_turn(sse(*begun, *ending), sse(*events_of(api, "Answer: 4")))), api=api)
    assert (reply.message.text, reply.incidents) == ("Answer: 4", ("redrawn",))


@pytest.mark.parametrize("api", APIS)
def test_a_hidden_thought_is_output_but_an_opening_event_is_not(serve, api):
    events = list(claude_events([THOUGHT])) if api == "anthropic" else gpt_events([REASONING])
    for count, incidents in ((1, ()), (2, ("redrawn",))):
        script = in_turn(sse(*events[:count]), sse(*events_of(api, "4")))
        assert ask(serve(script), api=api).incidents == incidents


@pytest.mark.parametrize("api", APIS)
def test_an_empty_reply_and_a_stream_of_pings_are_retried(serve, api):
    empty = sse(*events_of(api, "", output_tokens=0))
    ping = frame({"type": "ping" if api == "anthropic" else "keepalive"})
    silent = sse(events_of(api, "")[0], then=ping)
    server = serve(in_turn(empty, silent, sse(*events_of(api, "4"))))
    reply = ask(server, api=api, timeout=0.5)
    assert (reply.message.text, reply.incidents, len(server.requests)) == ("4", (), 3)


@pytest.mark.parametrize(
    ("api", "answer", "outcome"),
    [
        (
            "anthropic",
            Refusal(400, "prompt is too long: 1000017 tokens > 1000000 maximum"),
            errors.ContextOverflow,
        ),
        (
            "anthropic",
            sse(error("invalid_request_error", "Output blocked by content filtering policy")),
            errors.ContentFiltered,
        ),
        ("anthropic", sse(error("invalid_request_error")), errors.RequestRefused),
        (
            "responses",
            sse(failed("context_length_exceeded", "Your input exceeds the context window.")),
            errors.ContextOverflow,
        ),
        ("responses", sse(failed("bio_policy")), errors.ContentFiltered),
        (
            "responses",
            sse(failed("invalid_prompt", "flagged as potentially violating our usage policy")),
            errors.ContentFiltered,
        ),
        (
            "responses",
            Refusal(400, "Invalid prompt: we've limited access to this content for safety reasons"),
            errors.ContentFiltered,
        ),
        ("responses", sse(failed("invalid_image")), errors.RequestRefused),
        ("responses", sse(failed("insufficient_quota")), errors.StopRun),
    ],
)
def test_a_refusal_that_is_final_is_not_retried(serve, api, answer, outcome):
    with pytest.raises(outcome):
        ask(server := serve(in_turn(answer)), api=api)
    assert len(server.requests) == 1


def test_a_server_that_does_not_stream_is_read(serve):
    usage = {"input_tokens": 3, "output_tokens": 2}
    blocks = [THOUGHT, {"type": "tool_use", "id": "a", "name": "look", "input": {"at": "x"}}]
    made = {"type": "function_call", "call_id": "a", "name": "look", "arguments": '{"at": "x"}'}
    bodies = {
        "anthropic": {"type": "message", "content": blocks, "stop_reason": "tool_use"},
        "responses": {"status": "completed", "error": None, "output": [REASONING, made]},
    }
    for api, body in bodies.items():
        whole = Raw(json.dumps(body | {"usage": usage}).encode(), content_type="application/json")
        reply = ask(serve(in_turn(whole)), api=api, tools=[LOOK])
        assert reply.message.tool_calls == (ToolCall("a", "look", '{"at": "x"}'),)
        assert (reply.usage.tokens, bool(reply.message.signed)) == (5, True)


def test_reasoning_without_a_signature_is_never_passed_off_as_signed(serve):
    history = [*HELLO, Message("assistant", "", "Cut."), Message("user", "Go on.")]
    ask(server := serve(Claude(in_turn("Hi."))), history, api="anthropic")
    texts = [{"type": "text", "text": "hello"}, {"type": "text", "text": "Go on."}]
    assert server.requests[0].messages == [{"role": "user", "content": texts}]


def test_extra_body_adds_to_the_effort_and_does_not_replace_it(serve):
    extra = {"reasoning": {"context": "all_turns"}}
    ask(server := serve(Gpt(in_turn("Hi."))), api="responses", extra_body=extra)
    expected = {"effort": "max", "summary": "auto", "context": "all_turns"}
    assert server.requests[0].body["reasoning"] == expected


def test_anthropics_listing_gives_the_window(serve):
    async def work():
        async with client_of(server, api="anthropic") as client:
            await client.read_listing()
            return client.writer.limits.context_window

    server = serve(None, models=[{"id": "m", "max_input_tokens": 200_000}, "other"])
    assert asyncio.run(work()) == 200_000


@pytest.mark.parametrize(
    ("url", "given", "api", "base", "headers"),
    [
        ("https://api.anthropic.com/v1", {}, "chat", "/v1", "Authorization"),
        ("https://api.anthropic.com/v1/messages", {}, "anthropic", "/v1", "X-Api-Key"),
        ("https://api.anthropic.com", {"api": "anthropic"}, "anthropic", "/v1", "X-Api-Key"),
        ("http://proxy/a", {"provider": "anthropic"}, "anthropic", "/a/v1", "both"),
        ("http://proxy/v1", {"provider": "openai"}, "responses", "/v1", "Authorization"),
        ("http://proxy", {"provider": "openai", "api": "chat"}, "chat", "/v1", "Authorization"),
        ("http://proxy/a/responses/", {}, "responses", "/a", "Authorization"),
    ],
)
def test_the_api_its_path_and_its_headers(monkeypatch, url, given, api, base, headers):
    monkeypatch.setenv("SOME_KEY", "k")
    [address] = resolve_addresses(EndpointSettings(base_url=url, **given), "SOME_KEY")
    known = {"Authorization": "Bearer k", "X-Api-Key": "k"}
    expected = known if headers == "both" else {headers: known[headers]}
    if api == "anthropic":
        expected["Anthropic-Version"] = "2023-06-01"
    assert (address.api, address.headers) == (api, expected)
    assert address.base_url == "/".join(url.split("/")[:3]) + base
