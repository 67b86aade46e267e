import re

import pytest

import evalkit
from tests.doctor.deployment import WINDOW, Deployment, unless
from tests.doctor.thorough import Thorough, only
from tests.support.server import Refusal, Reply

SGLANG = {"id": "kimi-k3.1-pro", "owned_by": "sglang", "max_model_len": WINDOW}
BUSY = Refusal(429, "slow down", {"Retry-After": "0"})
HOST = ("--skip", "sandbox,disk")


def test_a_skipped_check_makes_no_call(doctor, engine):
    server = engine(Deployment(sees_images_of=()))
    checks = doctor(server, *HOST, "--skip", "user_images", "--skip", "tool_images")
    assert checks["user_images"]["verdict"] == checks["sandbox"]["verdict"] == "skipped"
    assert len(server.requests) == 6
    assert not any("stripes" in asked.prompt for asked in server.requests)


GATES = {
    "a smaller window": (Deployment(), "context_window=262144", "ok", 0),
    "a larger window": (Deployment(), "context_window=300000", "fault", 1),
    "a fault accepted": (Deployment(reads=None), "reasoning_replay=fault", "fault", 0),
    "a warning refused": (Deployment(call_id="x:0"), "tool_ids=ok", "warning", 1),
    "a busy server refused": (lambda asked: BUSY, "model=ok", "unknown", 1),
    "only the model's fault accepted": (lambda asked: Refusal(404), "model=fault", "fault", 1),
    "unfinished": (
        unless(
            lambda asked: "ticket" in asked.prompt, Reply("", "Hm", finish="length", usage=None)
        ),
        "reasoning_replay=unknown",
        "unknown",
        0,
    ),
}


@pytest.mark.parametrize(("script", "expected", "verdict", "status"), GATES.values(), ids=GATES)
def test_an_expectation_decides_the_exit_status(doctor, script, expected, verdict, status):
    name = expected.partition("=")[0]
    window = 262_144 if name == "context_window" else WINDOW
    checks = doctor(script, *HOST, "--expect", expected, window=window, status=status)
    assert checks[name]["verdict"] == verdict


def test_the_text_says_what_was_accepted_and_what_was_not(cli, engine):
    server = engine(Deployment(reads=None, call_id="x:0"))
    flags = ("--expect", "reasoning_replay=fault", "--expect", "tool_ids=ok")
    out = cli("doctor", "--base-url", server.url, *HOST, *flags, status=1).out
    assert re.search("fault, accepted +reasoning_replay", out)
    assert re.search("warning, NOT ACCEPTED +tool_ids", out)
    assert out.splitlines()[-1].startswith("Not fit") and "--expect: reasoning_replay." in out


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"skip": "tool_cals"}, "Did you mean 'tool_calls'"),
        ({"expect": {"window": 9000}}, "there is no check 'window'"),
        ({"expect": {"judge": "ok"}}, "no judge is named"),
        ({"expect": "usage"}, "NAME=VALUE"),
        ({"expect": {"usage": 3}}, "ok, warning, unknown or fault"),
        ({"expect": {"context_window": "256k"}}, "a number of tokens"),
        ({"expect": {"long_stream": "31m"}}, "only with --thorough"),
        ({"expect": {"usage": "ok"}, "skip": ["usage"]}, "both --skip and --expect"),
        ({"thorough": True, "expect": {"invalid_calls": "0.02"}}, "percent sign"),
        ({"thorough": True, "expect": {"invalid_calls": "101%"}}, "percent sign"),
        ({"thorough": True, "expect": {"long_stream": "long"}}, "90s or 31m"),
        ({"thorough": True, "time_limit": 100}, "no time for a stream of 180 s"),
        ({"skip": only()[2]}, "nothing to check"),
    ],
)
def test_bad_terms_call_nothing(engine, given, said):
    server = engine(Deployment())
    with pytest.raises(evalkit.EvalkitError, match=said):
        evalkit.doctor(base_url=server.url, **given)
    assert server.requests == []


def test_the_cost_comes_before_the_first_call(cli, engine):
    """Six calls of 300 tokens at 1,000 a million, and of 100 at 10,000 a million."""
    server = engine(lambda asked: Refusal(400, "no"))
    endpoint = {"base_url": server.url, "prices": {"input": 1000, "output": 10_000}}
    config = cli.write("evalkit.yaml", {"endpoints": {"default": endpoint}})
    flags = (*only("tool_choice"), "--max-tokens", 100)
    table = cli("doctor", *flags, "--dry-run").out
    assert re.search(r"In all +6 +1,800 +600 +7\.80\n", table) and server.requests == []
    assert cli("doctor", *flags, "--json", status=1).err.startswith(table)
    given = {"thorough": True, "skip": flags[2], "max_tokens": 100, "config": config}
    assert evalkit.doctor(**given, dry_run=True)["estimate"]["cost"] == pytest.approx(7.8)


def test_the_function_is_thorough_too(engine, caplog):
    url = engine(Thorough(ignores=("none",))).url
    given = {"thorough": True, "skip": only("tool_choice")[2], "base_url": url}
    assert evalkit.doctor(**given)["fit"] is False and "Prompt tokens" in caplog.text
    assert evalkit.doctor(**given, expect={"tool_choice": "fault"})["fit"] is True


CACHES = {
    "small": (SGLANG, {"/server_info": {"max_total_num_tokens": 536_832}}, "fault"),
    "ample": (SGLANG, {"/server_info": {"max_total_num_tokens": 3 * WINDOW}}, "ok"),
    "hidden": (SGLANG, {}, "unknown"),
    "small, behind a router": (
        {"id": "kimi-k3.1-pro", "owned_by": "self_hosted"},
        {"/get_server_info": {"max_total_num_tokens": 536_832}},
        "fault",
    ),
}


@pytest.mark.parametrize(("listed", "routes", "verdict"), CACHES.values(), ids=CACHES)
def test_sglangs_cache_bounds_its_window(doctor, engine, listed, routes, verdict):
    refusal = Refusal(400, f"This model's maximum context length is {WINDOW} tokens.")
    script = unless(lambda asked: asked.body["max_completion_tokens"] > WINDOW, refusal)
    server = engine(script, models=[listed], routes=routes)
    check = doctor(server, *HOST, status=int(verdict == "fault"))["context_window"]
    assert check["verdict"] == verdict
    assert ("536,832" if verdict == "fault" else "1,048,576") in check["detail"]
