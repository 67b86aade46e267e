import json
import socket

import pytest

from tests.doctor.deployment import WINDOW, Deployment, altered, unless
from tests.support.server import Call, Raw, Refusal, Reply


def remarks(checks):
    """The verdicts other than `ok` on the model's endpoint."""
    return {
        name: check["verdict"]
        for name, check in checks.items()
        if check["verdict"] != "ok" and name not in ("judge", "disk") and "sandbox:" not in name
    }


def offers_lockers(asked):
    return "open_locker" in asked.tools


def asks_for_more_than(tokens):
    return lambda asked: asked.body["max_completion_tokens"] > tokens


def not_streamed(asked):
    reply = Deployment()(asked)
    calls = [
        {"id": f"call_{asked.number}", "function": {"name": c.name, "arguments": c.arguments}}
        for c in reply.calls
    ]
    message = {"content": reply.content, "reasoning_content": "Hm.", "tool_calls": calls}
    body = {"choices": [{"message": message, "finish_reason": "stop"}], "usage": reply.usage}
    return Raw(json.dumps(body).encode(), content_type="application/json")


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
def test_a_sound_deployment_passes_cheaply(doctor, serve, field):
    listed = {"id": "kimi-k3.1-pro", "context_length": WINDOW}
    server = serve(Deployment(writes=field, reads=field), models=[listed])
    checks = doctor(server)
    assert remarks(checks) == {}
    assert f"`{field}`" in checks["reasoning"]["detail"]
    assert checks["judge"]["verdict"] == "skipped"
    assert "--judge-model" in checks["judge"]["detail"]
    assert len(server.requests) == 8
    for asked in server.requests:
        sampling = [asked.body[name] for name in ("reasoning_effort", "temperature", "top_p")]
        assert sampling == ["max", 1.0, 0.95]
        assert asked.body["max_completion_tokens"] <= 4096
        assert len(json.dumps(asked.body)) < 5000


FAULTS = {
    "no stream": (not_streamed, "streaming", "proxy_buffering"),
    "no usage": (altered(usage=None), "usage", "include_usage"),
    "effort rejected": (
        unless(lambda a: "reasoning_effort" in a.body, Refusal(400, "unknown reasoning_effort")),
        "effort",
        "omit: [reasoning_effort]",
    ),
    "cap rejected": (
        unless(lambda a: "max_tokens" not in a.body, Refusal(400, "max_completion_tokens: extra")),
        "sampling",
        "omit: [max_completion_tokens]",
    ),
    "no reasoning": (altered(reasoning=""), "reasoning", "--reasoning-parser kimi_k3"),
    "reasoning in the text": (
        unless(lambda a: "17 times" in a.prompt, Reply("Let me see.</think>391")),
        "reasoning",
        "--reasoning-parser kimi_k3",
    ),
    "reasoning dropped": (Deployment(reads=None), "reasoning_replay", "chat template"),
    "reasoning counted, unseen": (Deployment(recalls=False), "reasoning_replay", "chat template"),
    "tools refused": (
        unless(lambda a: a.tools, Refusal(400, '"auto" tool choice is not enabled')),
        "tool_calls",
        "--enable-auto-tool-choice",
    ),
    "calls left in the text": (
        unless(offers_lockers, Reply("<call>open_locker 7</call>")),
        "tool_calls",
        "--tool-call-parser kimi_k3",
    ),
    "garbled arguments": (
        unless(offers_lockers, Reply(calls=[Call("open_locker", '{"number": 7')])),
        "tool_calls",
        "--tool-call-parser kimi_k3",
    ),
    "results refused": (
        unless(lambda a: offers_lockers(a) and a.results, Refusal(400, "unknown role")),
        "tool_calls",
        "--tool-call-parser kimi_k3",
    ),
    "images dropped": (Deployment(sees_images_of=()), "user_images", "--language-model-only"),
    "images refused": (Deployment(refuses_images_of=("user", "tool")), "user_images", "vision"),
    "tool images dropped": (
        Deployment(sees_images_of=("user",)),
        "tool_images",
        "tool_images: user",
    ),
}


@pytest.mark.parametrize(("script", "name", "fix"), FAULTS.values(), ids=FAULTS)
def test_a_fault_fails_its_own_check_and_no_other(doctor, script, name, fix):
    """Reported elsewhere: reasoning is lost when the server calls it `reasoning`.

    https://github.com/vllm-project/router/pull/115
    """
    checks = doctor(script, status=1)
    assert {n: v for n, v in remarks(checks).items() if v != "skipped"} == {name: "fault"}
    assert fix in checks[name]["fix"]


WARNINGS = {
    "repeated ids": (Deployment(call_id="open_locker:0"), (), "tool_ids"),
    "tool images refused": (Deployment(refuses_images_of=("tool",)), (), "tool_images"),
    "one cut stream": (unless(lambda a: a.number == 0, Reply("3", is_cut=True)), (), "streaming"),
    "flat counts": (
        altered(usage={"prompt_tokens": 9, "completion_tokens": 9}),
        (),
        "reasoning_replay",
    ),
    "low effort": (Deployment(), ("--reasoning-effort", "low"), "effort"),
    "fixed top-p": (
        unless(lambda a: "top_p" in a.body, Refusal(400, "invalid top_p: only 1 is allowed")),
        (),
        "sampling",
    ),
}


@pytest.mark.parametrize(("script", "flags", "name"), WARNINGS.values(), ids=WARNINGS)
def test_what_a_run_survives_is_a_warning(doctor, script, flags, name):
    assert remarks(doctor(script, *flags)) == {name: "warning"}


def test_the_suggested_keys_cure_their_faults(doctor, cli):
    endpoint = {"tool_images": "user", "omit": ["reasoning_effort"]}
    cli.write("evalkit.yaml", {"endpoints": {"default": endpoint}})
    assert remarks(doctor(Deployment(sees_images_of=("user",)))) == {"effort": "warning"}


def test_one_slip_of_the_model_is_no_fault(doctor):
    seen = set()

    def slips_once(asked):
        is_probe = asked.number and asked.body["max_completion_tokens"] > 16
        is_new = is_probe and (asked.prompt, asked.turn) not in seen
        seen.update([(asked.prompt, asked.turn)] if is_probe else [])
        return "Pardon?" if is_new else Deployment()(asked)

    assert remarks(doctor(slips_once)) == {}


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (Refusal(401, "bad key sk-doctor-0123456789"), "Check the key in EVALKIT_API_KEY"),
        (Refusal(429, type="exceeded_current_quota_error"), "quota"),
        (Refusal(500, "out of memory"), "out of memory"),
        (Reply("3", finish="server_interrupted"), "proxy_buffering"),
    ],
)
def test_without_a_reply_the_other_checks_are_skipped(doctor, answer, said):
    checks = doctor(lambda asked: answer, status=1, EVALKIT_API_KEY="sk-doctor-0123456789")
    assert said in str(checks["model"]) and "0123456789" not in str(checks)
    assert list(remarks(checks).values()) == ["fault"] + ["skipped"] * 11
    assert checks["sandbox"]["verdict"] == "ok"


def test_nothing_listening(doctor):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        checks = doctor(f"http://127.0.0.1:{held.getsockname()[1]}", status=1)
    assert "connection refused" in checks["model"]["detail"]
    assert list(checks) == list(doctor(Deployment()))


def test_a_wrong_name_is_offered_the_served_one(doctor):
    refused = doctor(lambda asked: Refusal(404), "-m", "kimi-k3.1", status=1)["model"]
    answered = doctor(Deployment(), "-m", "kimi-k3.1")["model"]
    assert (refused["verdict"], answered["verdict"]) == ("fault", "warning")
    assert all("Did you mean 'kimi-k3.1-pro'?" in check["fix"] for check in (refused, answered))


def test_running_out_of_tokens_is_neither_pass_nor_fault(doctor):
    checks = doctor(altered(content="", reasoning="", calls=[], finish="length"), status=3)
    unsure = ["reasoning", "reasoning_replay", "tool_calls", "user_images", "tool_images"]
    assert remarks(checks) == {**dict.fromkeys(unsure, "unknown"), "tool_ids": "skipped"}
    assert all("--max-tokens" in checks[name]["fix"] for name in unsure)


def test_a_slow_probe_does_not_hold_up_the_others(doctor):
    checks = doctor(unless(offers_lockers, Reply(silence=600)), "--time-limit", 4, status=3)
    assert remarks(checks) == {"tool_calls": "unknown", "tool_ids": "skipped"}
    assert "--time-limit" in checks["tool_calls"]["fix"]


@pytest.mark.parametrize("answer", [Reply(silence=600), Refusal(429, headers={"Retry-After": "0"})])
def test_a_silent_or_busy_server_is_neither_pass_nor_fault(doctor, answer):
    checks = doctor(lambda asked: answer, "--time-limit", 1, status=3)
    assert checks["model"]["verdict"] == "unknown"


def test_a_small_window_in_the_list_of_models(doctor):
    check = doctor(Deployment(), window=262_144, status=1)["context_window"]
    assert "262,144" in check["detail"] and "--max-model-len 1048576" in check["fix"]


@pytest.mark.parametrize(
    ("size", "message", "verdict"),
    [
        (32_768, "This model's maximum context length is {} tokens.", "fault"),
        (WINDOW, "This model's maximum context length is {} tokens.", "ok"),
        (WINDOW, "This model supports at most {} completion tokens.", "ok"),
        (32_768, "This model supports at most {} completion tokens.", "unknown"),
        (32_768, "max_completion_tokens is out of range", "unknown"),
        (10 * WINDOW, "never said", "unknown"),
    ],
)
def test_the_window_from_a_refusal(doctor, size, message, verdict):
    script = unless(asks_for_more_than(size), Refusal(400, message.format(size)))
    checks = doctor(script, window=None, status=int(verdict == "fault"))
    assert remarks(checks) == ({} if verdict == "ok" else {"context_window": verdict})


def test_a_huge_cap_comes_with_stop_sequences(doctor, serve):
    server = serve(Deployment())
    assert remarks(doctor(server)) == {"context_window": "unknown"}
    [greedy] = filter(asks_for_more_than(4096), server.requests)
    assert greedy.body["stop"] and len(greedy.prompt) < 100


def test_the_server_outranks_a_window_in_the_settings(doctor, cli):
    cli.write("evalkit.yaml", {"endpoints": {"default": {"context_window": WINDOW}}})
    script = unless(asks_for_more_than(8192), Refusal(400, "maximum context length is 8192 tokens"))
    assert "8,192" in doctor(script, window=None, status=1)["context_window"]["detail"]
    assert "evalkit.yaml alone" in doctor(Deployment(), window=None)["context_window"]["detail"]


def test_the_text_shows_verdicts_and_fixes_but_no_control_characters(doctor, cli, serve):
    server = serve(unless(offers_lockers, Refusal(400, "no \x1b[2J parser")))
    out = cli("doctor", "--base-url", server.url, "--sandbox", "bubblewrap", status=1).out
    lines = [" ".join(line.split()) for line in out.splitlines()]
    failed = lines.index("FAULT tool_calls HTTP 400: no [2J parser")
    assert lines[failed + 1].startswith("Fix: Start the server with `--tool-call-parser")
    assert lines[failed + 2] == "skipped tool_ids it needs working tool calls"
    assert any(line.startswith("could not tell context_window") for line in lines)
    assert lines[-1].startswith("Not fit to measure with") and "1 fault" in lines[-1]


def test_bad_usage_calls_nothing(cli, serve):
    server = serve(Deployment())
    assert "--base-url" in cli("doctor", status=2).err
    for flags in (["--top-p", 7], ["--judge-base-url", server.url], ["--config", "absent.yaml"]):
        assert cli("doctor", "--base-url", server.url, *flags, status=2).out == ""
    assert server.requests == []
