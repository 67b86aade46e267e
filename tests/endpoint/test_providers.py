"""What providers refuse, ignore and sign. The refusals are in their words, from public reports."""

import asyncio
import base64
import io
import json

import pytest
from PIL import Image as Pillow

from evalkit.core import errors
from evalkit.core.messages import Image, Message, ToolCall
from evalkit.endpoint.client import Caller
from evalkit.endpoint.replicas import Route
from evalkit.endpoint.request import Request
from evalkit.endpoint.settings import CARD_SAMPLING
from tests.support.calls import HELLO, ask, client_of, in_turn
from tests.support.providers import Claude, Gemini, Gpt
from tests.support.server import Raw, Refusal, Reply, frame


class Witness(Caller):
    def on_deviations(self, deviations):
        self.deviations = {it.setting: (it.expected, it.actual) for it in deviations}


def twice(server, sampling=(), options=(), messages=HELLO, **settings):
    """The second reply of a conversation that makes one call twice, and its deviations."""

    async def work():
        witness, route = Witness(), Route()
        async with client_of(server, **settings) as client:
            for _ in range(2):
                request = Request(messages, (), dict(sampling), dict(options), route)
                reply = await client.complete(request, witness)
        return reply, witness.deviations

    return asyncio.run(work())


def refusing(field, words):
    return lambda asked: Refusal(400, words) if field in json.dumps(asked.body) else "Fine."


def google(status, message, **details):
    body = [{"error": {"code": status, "message": message, **details}}]
    return Raw(json.dumps(body).encode(), status, "application/json")


def in_stream(code):
    return Raw(frame({"error": {"message": "It failed.", "code": code}}))


KEY, MONEY, DAY, MODEL = "refused the API key", "is used up", "daily limit", "does not serve"
PER_DAY = [{"violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel-FreeTier"}]}]
STOPS = [
    (google(400, "API key not valid. Please pass a valid API key."), KEY),
    (google(400, "Please pass a valid API key"), KEY),
    (google(400, "API key expired. Please renew the API key."), KEY),
    (Refusal(400, "Incorrect API key provided: xa***bc."), KEY),
    (Refusal(401, "invalid x-api-key", type="authentication_error"), KEY),
    (Refusal(400, "Your credit balance is too low to access the Anthropic API."), MONEY),
    (Refusal(400, "You have reached your specified workspace API usage limits."), MONEY),
    (Refusal(403, "Key limit exceeded"), MONEY),
    (Refusal(500, "AnthropicException - Your credit balance is too low"), MONEY),
    (in_stream("billing_not_active"), MONEY),
    (in_stream("invalid_api_key"), KEY),
    (in_stream("model_not_found"), MODEL),
    (Refusal(429, "request reached organization TPD rate limit, current: 1537190"), DAY),
    (google(429, "You exceeded your current quota. Please retry in 3s.", details=PER_DAY), DAY),
    (Refusal(404, "model: claude-2.1", type="not_found_error"), MODEL),
    (Refusal(400, "x/y is not a valid model ID"), MODEL),
    (Refusal(400, "The supported API model names are a or b, but you passed m."), MODEL),
    (Refusal(404, "The model `m` has been deprecated"), f"{MODEL}.*has been retired"),
    (google(404, "This model models/m is no longer available."), f"{MODEL}.*has been retired"),
    (
        Refusal(
            400,
            "Function tools with reasoning_effort are not supported for gpt-6-sol in "
            "/v1/chat/completions. To use function tools, use /v1/responses or set "
            "reasoning_effort to 'none'.",
        ),
        "Set `api: responses`",
    ),
    (
        Refusal(
            400, "Unsupported value: 'reasoning_effort' does not support 'max' with this model"
        ),
        "Set `api: responses`",
    ),
]


@pytest.mark.parametrize(("refusal", "words"), STOPS)
def test_a_refusal_that_every_call_would_meet_stops_the_run(serve, refusal, words):
    server = serve(in_turn(refusal))
    with pytest.raises(errors.StopRun, match=words):
        ask(server)
    assert len(server.requests) <= 2


@pytest.mark.parametrize(
    "refusal",
    [
        Refusal(429, "request reached organization TPM rate limit"),
        Refusal(429, "Rate limit reached on tokens per day (TPD). Please try again in 0.01s."),
        google(429, "You exceeded your current quota", details=[{"quotaId": "RequestsPerMinute"}]),
        Refusal(400, "Cannot parse 'invalid API key'"),
    ],
)
def test_a_refusal_that_only_sounds_like_one_does_not(serve, refusal):
    assert ask(serve(in_turn(refusal, "Fine."))).message.text == "Fine."


@pytest.mark.parametrize(("api", "provider"), [("anthropic", Claude), ("responses", Gpt)])
def test_one_blocked_prompt_costs_one_call_on_every_api(serve, api, provider):
    server = serve(provider(lambda asked: "OK" if "OK" in asked.prompt else Refusal(403)))
    with pytest.raises(errors.EndpointError, match="firewall"):
        ask(server, api=api)


DEFAULT = "the server's default"


@pytest.mark.parametrize(
    ("name", "words", "actual"),
    [
        (
            "temperature",
            "Unsupported value: 'temperature' does not support 0.5 with this model. Only the "
            "default (1) value is supported.",
            1.0,
        ),
        ("temperature", "`temperature` may only be set to 1 when thinking is enabled", 1.0),
        ("temperature", "`temperature` is deprecated for this model.", DEFAULT),
        ("top_p", "Unsupported parameter: 'top_p' is not supported with this model.", DEFAULT),
        ("top_p", "`temperature` and `top_p` cannot both be specified for this model.", DEFAULT),
    ],
)
def test_sampling_that_a_model_does_not_have_is_left_out_for_good(serve, name, words, actual):
    server = serve(refusing(name, words))
    _, deviations = twice(server, {"temperature": 0.5, "top_p": 0.5})
    assert (deviations, len(server.requests)) == ({name: (0.5, actual)}, 3)


def test_a_value_that_is_refused_in_other_words_stops_the_model_but_not_a_judge(serve):
    server = serve(refusing("temperature", "temperature: 0 is out of range"))
    assert twice(server, options={"temperature": 0})[1] == {"temperature": (0, DEFAULT)}
    with pytest.raises(errors.StopRun, match="rejected the setting temperature"):
        twice(server, sampling={"temperature": 0})


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (
            {"provider": "anthropic", "model": "claude-opus-5-5", "api": "chat"},
            {
                "reasoning_effort": "ignored on this API",
                "top_p": DEFAULT,
                "max_tokens": 128_000,
            },
        ),
        (
            {"provider": "gemini", "model": "gemini-3.7-flash"},
            {"temperature": "ignored", "top_p": "ignored", "max_tokens": 65_536},
        ),
        ({"provider": "gemini", "model": "gemini-3.1-pro-preview"}, {"max_tokens": 65_536}),
        (
            {"provider": "gemini", "model": "google/gemini-3.7-flash"},
            {"temperature": "ignored", "top_p": "ignored", "max_tokens": 65_536},
        ),
        ({"provider": "moonshot"}, {}),
        ({"model": "claude-opus-5-5"}, {}),
    ],
)
def test_what_a_provider_is_known_to_impose(serve, settings, expected):
    _, deviations = twice(serve(in_turn("Fine.")), CARD_SAMPLING, **settings)
    assert {name: actual for name, (_, actual) in deviations.items()} == expected


def test_deepseek_gets_the_cap_under_the_name_that_it_obeys(serve):
    ask(server := serve(in_turn("Fine.")), provider="deepseek")
    assert [name for name in server.requests[0].body if "max" in name] == ["max_tokens"]


@pytest.mark.parametrize("api", ["chat", "anthropic"])
def test_claudes_limit_on_output_lowers_the_cap(serve, api):
    def capped(asked):
        cap = asked.body.get("max_tokens") or asked.body["max_completion_tokens"]
        return Refusal(400, f"max_tokens: {cap} > 128000") if cap > 128_000 else "Fine."

    server = serve(Claude(capped) if api == "anthropic" else capped)
    assert twice(server, CARD_SAMPLING, api=api)[1] == {"max_tokens": (131_072, 128_000)}
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("settings", "requests"),
    [({"api": "anthropic"}, 2), ({"provider": "anthropic", "api": "chat"}, 2), ({}, 3)],
)
def test_json_mode_is_asked_of_claude_in_the_prompt(serve, settings, requests):
    def script(asked):
        if "response_format" in asked.body:
            return Refusal(400, "response_format.type: Input should be 'json_schema'")
        assert "one JSON object" in (asked.body.get("system") or asked.messages[0]["content"])
        return 'Here:\n```json\n{"score": {"a": 1}}\n```'

    server = serve(Claude(script) if settings.get("api") == "anthropic" else script)
    options = {"response_format": {"type": "json_object"}}
    reply, deviations = twice(server, options=options, **settings)
    assert (reply.message.text, len(server.requests)) == ('{"score": {"a": 1}}', requests)
    assert deviations == {"response_format": ("json_object", "asked for in the prompt")}


def test_a_schema_that_claude_refuses_goes_into_the_prompt(serve):
    words = "output_config.format.schema: 'additionalProperties' must be explicitly set to false"
    server = serve(Claude(refusing("output_config", words)))
    form = {"type": "json_schema", "json_schema": {"schema": {"required": ["grade"]}}}
    _, deviations = twice(server, options={"response_format": form}, api="anthropic")
    assert deviations == {"response_format": ("json_schema", "asked for in the prompt")}
    assert '{"required": ["grade"]}' in server.requests[-1].body["system"]


def test_an_option_that_an_api_or_a_model_lacks_is_a_deviation(serve):
    gpt = serve(Gpt(refusing('"summary"', "must be verified to generate reasoning summaries")))
    options = {"stop": ["a secret"], "reasoning_effort": "high"}
    assert twice(gpt, options=options, api="responses")[1] == {"stop": (None, DEFAULT)}
    assert gpt.requests[-1].body["reasoning"] == {"effort": "high"}
    words = 'tool_choice: type "tool" and "any" are not supported for this model.'
    _, deviations = twice(serve(refusing("required", words)), options={"tool_choice": "required"})
    assert deviations == {"tool_choice": ("required", DEFAULT)}


def test_images_are_scaled_to_the_limit_that_a_refusal_states(serve):
    def script(asked):
        url = asked.messages[0]["content"][0]["image_url"]["url"]
        size = Pillow.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).size
        words = "image dimensions exceed max allowed size for many-image requests: 2000 pixels"
        return Refusal(400, words) if max(size) > 2000 else str(size)

    Pillow.new("RGB", (4000, 10)).save(wide := io.BytesIO(), "png")
    messages = [Message("user", (Image("image/png", wide.getvalue()),))]
    reply, deviations = twice(server := serve(Claude(script)), messages=messages, api="anthropic")
    assert (reply.message.text, len(server.requests)) == ("(2000, 5)", 3)
    assert "2,000 pixels" in deviations["images"][1]


def streamed(*deltas):
    chunks = [{"delta": delta} for delta in deltas] + [{"finish_reason": "stop"}]
    return Raw(b"".join(frame({"choices": [chunk]}) for chunk in chunks))


def text(words, **fields):
    return {"type": "reasoning.text", "index": 0, "format": "f", "text": words, **fields}


def thinking(words, **fields):
    return {"type": "thinking", "thinking": words, **fields}


SECRET = {"type": "reasoning.encrypted", "index": 0, "data": "x"}
REDACTED = {"type": "redacted_thinking", "data": "x"}


@pytest.mark.parametrize(
    ("field", "fragments", "whole"),
    [
        (
            "reasoning_details",
            [text("a"), text("b", signature=None), text("", signature="s"), SECRET, SECRET],
            [text("ab", signature="s"), SECRET, SECRET],
        ),
        (
            "thinking_blocks",
            [thinking("a"), thinking("", signature="s"), REDACTED, thinking("", signature="t")],
            [thinking("a", signature="s"), REDACTED, thinking("", signature="t")],
        ),
        (
            "thinking_blocks",
            [thinking("a"), thinking("b"), thinking("ab", signature="s"), thinking("c")],
            [thinking("ab", signature="s"), thinking("c")],
        ),
    ],
)
def test_signed_blocks_of_chat_completions_go_back_whole(serve, field, fragments, whole):
    server = serve(in_turn(streamed(*({field: [it]} for it in fragments), {"content": "Hi."})))
    ask(server, [*HELLO, ask(server).message, *HELLO])
    assert server.requests[1].messages[1] == {"role": "assistant", "content": "Hi.", field: whole}


def test_geminis_hidden_thought_is_metered(serve):
    usage = ask(serve(Gemini(in_turn("Hi.")))).usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.reasoning_tokens) == (117, 20, 12)


@pytest.mark.parametrize(
    "written",
    [{"cache_creation_input_tokens": 8}, {"prompt_tokens_details": {"cache_write_tokens": 8}}],
)
def test_a_proxy_s_count_of_cache_writes_is_priced(serve, written):
    reply = Reply("Fine.", usage={"prompt_tokens": 10, "completion_tokens": 5, **written})
    prices = {"input": 1e6, "cache_write": 3e6, "output": 0}
    assert ask(serve(in_turn(reply)), prices=prices).usage.cost == 2 + 8 * 3


def test_a_call_that_gemini_did_not_make_is_marked_so_and_is_a_deviation(serve):
    made_up = Message("assistant", tool_calls=(ToolCall("a", "look", "{}"),))
    messages = [*HELLO, made_up, Message("tool", "Seen.", tool_call_id="a")]
    reply, deviations = twice(serve(Gemini(in_turn("Hi."))), messages=messages)
    assert (reply.message.text, list(deviations)) == ("Hi.", ["earlier reasoning"])
