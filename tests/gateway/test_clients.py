"""The makers' own clients, against the gateway over HTTP."""

import json

import anthropic
import httpx2
import openai
import pytest

from evalkit.core.errors import ContextOverflow, StopRun
from evalkit.core.messages import Completion, Message, ToolCall, Usage
from tests.support.cli import wait_until

REPLY = Message("assistant", "Looking.", "I should look.", (ToolCall("ls:0", "ls", '{"at":"é"}'),))
HELLO = [{"role": "user", "content": "Hello"}]
SCHEMA = {"type": "object", "properties": {"at": {"type": "string"}}}
both_ways = pytest.mark.parametrize("is_streamed", [False, True])


def openai_client(gateway):
    return openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=gateway.token)


def ask_anthropic(gateway, is_streamed, messages=HELLO, **request):
    client = anthropic.Anthropic(base_url=gateway.url, api_key=gateway.token)
    request |= {"model": "haiku", "max_tokens": 5, "messages": messages}
    if not is_streamed:
        return client.messages.create(**request)
    with client.messages.stream(**request) as stream:
        return stream.get_final_message()


def ask_chat(gateway, is_streamed, messages=HELLO, **request):
    completions = openai_client(gateway).chat.completions
    if not is_streamed:
        return completions.create(model="gpt", messages=messages, **request)
    with completions.stream(model="gpt", messages=messages, **request) as stream:
        return stream.get_final_completion()


def ask_responses(gateway, is_streamed, messages=HELLO, **request):
    responses = openai_client(gateway).responses
    if not is_streamed:
        return responses.create(model="gpt", input=messages, **request)
    with responses.stream(model="gpt", input=messages, **request) as stream:
        return stream.get_final_response()


@both_ways
@pytest.mark.parametrize("seconds", [0, 0.35])
def test_anthropic(gateway, is_streamed, seconds):
    gateway.model.answers, gateway.model.seconds = [REPLY], seconds
    message = ask_anthropic(gateway, is_streamed, tools=[{"name": "ls", "input_schema": SCHEMA}])
    thought, text, call = message.content
    assert (thought.thinking, text.text) == ("I should look.", "Looking.")
    assert (call.id, call.input, message.stop_reason) == ("ls:0", {"at": "é"}, "tool_use")
    usage = message.usage
    assert (usage.input_tokens, usage.cache_read_input_tokens, usage.output_tokens) == (40, 60, 7)


@both_ways
@pytest.mark.parametrize("seconds", [0, 0.35])
def test_chat(gateway, is_streamed, seconds):
    gateway.model.answers, gateway.model.seconds = [REPLY], seconds
    completion = ask_chat(gateway, is_streamed)
    [choice] = completion.choices
    assert (choice.message.reasoning_content, choice.message.content) == (
        REPLY.reasoning,
        "Looking.",
    )
    assert choice.message.tool_calls[0].function.arguments == '{"at":"é"}'
    assert (choice.finish_reason, completion.usage.total_tokens) == ("tool_calls", 107)


@both_ways
@pytest.mark.parametrize("seconds", [0, 0.35])
def test_responses(gateway, is_streamed, seconds):
    gateway.model.answers, gateway.model.seconds = [REPLY], seconds
    response = ask_responses(gateway, is_streamed)
    thought, _, call = response.output
    assert (thought.content[0].text, response.output_text) == ("I should look.", "Looking.")
    assert (call.call_id, call.arguments, response.usage.total_tokens) == (
        "ls:0",
        '{"at":"é"}',
        107,
    )


@pytest.mark.parametrize(
    ("route", "beat"),
    [
        ("messages", "event: ping"),
        ("responses", "event: response.in_progress"),
        ("chat/completions", '"delta":{},"finish_reason":null'),
    ],
)
def test_a_silent_model_is_covered_by_real_events(gateway, route, beat):
    """Reported elsewhere: an agent program gives up on a silent model and asks again.

    https://github.com/meridianlabs-ai/inspect_swe/pull/99
    """
    gateway.model.answers, gateway.model.seconds = [REPLY], 1
    assert beat in post(gateway, route, stream=True).text


def post(gateway, route, token=None, timeout=30, **body):
    headers = {"Authorization": f"Bearer {token or gateway.token}"}
    content = json.dumps({"messages": HELLO, "input": HELLO, **body})
    return httpx2.post(
        f"{gateway.url}/v1/{route}", content=content, headers=headers, timeout=timeout
    )


def test_dropped_reasoning_is_restored(gateway):
    plain = Message("assistant", "Looking.", "Other thoughts.")
    gateway.model.answers = [REPLY, plain, plain]
    call = {"id": "ls:0", "function": {"name": "ls", "arguments": '{"at": "\\u00e9"}'}}
    history = [*HELLO]
    for more in (
        [],
        [
            {"role": "assistant", "content": "Looking.", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "ls:0", "content": "a"},
        ],
        [{"role": "assistant", "content": "Looking.\n"}, *HELLO],
    ):
        ask_chat(gateway, False, history := history + more)
    assert gateway.model.asked[-1][0][1::2] == [REPLY, plain]


def test_namespaced_and_custom_tools_are_flattened_and_restored(gateway):
    calls = (ToolCall("a", "files__ls", "{}"), ToolCall("b", "patch", '{"input": "+ line"}'))
    gateway.model.answers = [said := Message("assistant", "", "Both.", calls), REPLY]
    tools = [
        {"type": "namespace", "name": "files", "tools": [{"type": "function", "name": "ls"}]},
        {"type": "custom", "name": "patch", "format": {"definition": "start: LINE+"}},
    ]
    output = post(gateway, "responses", tools=tools).json()["output"]
    assert (output[1]["namespace"], output[1]["name"]) == ("files", "ls")
    assert (output[2]["type"], output[2]["input"]) == ("custom_tool_call", "+ line")
    post(gateway, "responses", tools=tools, input=[*HELLO, *output])
    messages, offered, _ = gateway.model.asked[-1]
    assert (messages[1:], "start: LINE+" in offered[1].description) == ([said], True)


def test_a_named_tool_choice_offers_that_tool_alone(gateway):
    gateway.model.answers = [REPLY]
    tools = [{"name": name, "input_schema": SCHEMA} for name in ("ls", "rm")]
    ask_anthropic(gateway, False, tools=tools, tool_choice={"type": "tool", "name": "ls"})
    [(_, [offered], options)] = gateway.model.asked
    assert (offered.name, options) == ("ls", {"tool_choice": "required"})


def test_malformed_arguments_still_make_a_valid_anthropic_stream(gateway):
    gateway.model.answers = [Message("assistant", tool_calls=(ToolCall("a", "ls", '{"at": '),))]
    assert ask_anthropic(gateway, True).content[0].input == {"malformed_arguments": '{"at": '}


def test_usage_is_estimated_where_the_server_gives_none(gateway):
    gateway.model.answers = [Completion(REPLY, "stop", Usage(1, unmetered_calls=1))]
    messages = [{"role": "user", "content": "word " * 3000}]
    assert ask_chat(gateway, False, messages).usage.prompt_tokens > 3000


def test_each_client_gets_an_overflow_in_its_own_form(gateway):
    gateway.model.answers = [ContextOverflow("too much")] * 3
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        ask_anthropic(gateway, True, [{"role": "user", "content": "one"}])
    with pytest.raises(openai.BadRequestError) as chat:
        ask_chat(gateway, True, [{"role": "user", "content": "two"}])
    failed = json.loads(post(gateway, "responses", stream=True).text.rpartition("data: ")[2])
    assert chat.value.code == failed["response"]["error"]["code"] == "context_length_exceeded"


def test_a_late_refusal_reaches_the_retry_without_a_second_call(gateway):
    gateway.model.answers, gateway.model.seconds = [ContextOverflow("too much")], 0.35
    with pytest.raises(openai.BadRequestError):
        ask_chat(gateway, False)
    assert len(gateway.model.asked) == 1


def test_a_stopped_run_is_a_quota_error_that_is_not_retried(gateway):
    gateway.model.answers = [StopRun("The quota at http://private is used up.")]
    with pytest.raises(openai.RateLimitError) as refused:
        ask_chat(gateway, False)
    assert (refused.value.code, "private" in str(refused.value)) == ("insufficient_quota", False)


def test_hanging_up_cancels_the_call(gateway):
    gateway.model.seconds = 600
    headers = {"x-api-key": gateway.token}
    with httpx2.stream(
        "POST", f"{gateway.url}/v1/messages", json={"messages": HELLO}, headers=headers
    ):
        pass
    wait_until(lambda: gateway.model.was_cancelled)


@pytest.mark.parametrize(
    ("status", "route", "details"),
    [
        (401, "messages", {"token": "ended"}),
        (404, "messages/count_tokens", {}),
        (400, "messages", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
        (400, "responses", {"tools": [{"type": "web_search"}]}),
        (400, "responses", {"previous_response_id": "resp_1"}),
        (400, "chat/completions", {"messages": [{"role": "user", "content": 7}]}),
        (400, "chat/completions", {"messages": []}),
        (413, "chat/completions", {"padding": "x" * 2000}),
    ],
)
def test_refusals_call_no_model(gateway, monkeypatch, status, route, details):
    monkeypatch.setattr("evalkit.gateway.server.REQUEST_LIMIT", 1000)
    assert (post(gateway, route, **details).status_code, gateway.model.asked) == (status, [])


def test_a_request_without_a_token_is_refused(gateway):
    assert httpx2.post(f"{gateway.url}/v1/messages", json={"messages": HELLO}).status_code == 401


def test_half_a_surrogate_pair_is_mended(gateway):
    gateway.model.answers = [REPLY]
    post(gateway, "messages", messages=[{"role": "user", "content": "cut \ud83d"}])
    assert gateway.model.asked[0][0] == [Message("user", "cut \ufffd")]
