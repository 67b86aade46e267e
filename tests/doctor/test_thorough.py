import json

import pytest
from scipy.stats import binomtest

from evalkit.diagnosis.call_rates import breach_of
from evalkit.diagnosis.exercises import exercises
from tests.doctor.deployment import WINDOW
from tests.doctor.thorough import CHECKS, Thorough, only, tokens_in
from tests.support.engine import LISTED, Slow
from tests.support.server import Call, Refusal, Reply, text_of

EARLY, LATE = CHECKS[:2], CHECKS[2:4]
K3_CALL = '<|open|>tools<|sep|><|open|>call tool="run_shell" index="1"<|sep|>'
BRIEF_STREAM = ("--expect", "long_stream=1s")


def assert_rate(check, verdict, count, calls, left_out=0):
    wilson = binomtest(count, calls).proportion_ci(method="wilson")
    worst = binomtest(count + left_out, calls + left_out).proportion_ci(method="wilson")
    assert check["verdict"] == verdict, check
    assert check["measured"] == {
        "count": count,
        "calls": calls,
        "percent": pytest.approx(100 * count / calls),
        "interval": pytest.approx([100 * wilson.low, 100 * worst.high], abs=0.01),
    }


def test_a_sound_deployment_passes_within_the_cost_that_was_printed(doctor, engine, cli):
    # SGLang's listing alone proves nothing, so the window's verdict rests on the long prompt.
    server = engine(Thorough(), models=[LISTED | {"owned_by": "sglang"}])
    flags = ("--thorough", *BRIEF_STREAM, "--base-url", server.url)
    estimate = cli("doctor", "--dry-run", "--json", *flags).json["estimate"]
    assert server.requests == []
    checks = doctor(server, *flags[:-2])
    assert {checks[name]["verdict"] for name in (*CHECKS, "context_window")} == {"ok"}
    assert_rate(checks["unparsed_calls"], "ok", 0, 240)
    assert_rate(checks["late_invalid_calls"], "ok", 0, 120)
    assert 0.98 * WINDOW < checks["long_prompt"]["measured"]["prompt_tokens"] < WINDOW - 4096
    assert 1 <= checks["long_stream"]["measured"]["seconds"] < 30
    assert "no longer one was tried" in checks["long_stream"]["detail"]

    bodies = [asked.body for asked in server.requests]
    read = sum(len(json.dumps([body["messages"], body.get("tools")])) for body in bodies) / 4
    assert len(bodies) == estimate["calls"] - 1  # The listing saves the call for the window.
    assert sum(body["max_completion_tokens"] for body in bodies) <= estimate["completion_tokens"]
    assert 0.8 < read / estimate["prompt_tokens"] < 1.1
    late = [asked for asked in server.requests if asked.turn > 2]
    assert min(tokens_in("".join(map(text_of, asked.messages))) for asked in late) > 15_000
    assert len({asked.prompt for asked in late}) == 120


def test_the_examples_in_the_long_conversation_fit_their_schemas():
    assert {breach_of(it.tool.parameters, json.dumps(it.example)) for it in exercises()} == {None}


def test_each_form_of_an_unparsed_call_is_counted(doctor):
    """Of 240, 2 are multiples of 101, 3 of 71, 4 of 53, 5 of 47 and 6 of 37, and none of two."""
    planted = {
        101: Reply(K3_CALL),
        71: Reply("", reasoning=f"I will run it.{K3_CALL}"),
        53: Reply("", reasoning="I will run it."),
        47: Reply('run_shell({"command": "ls"})'),
        37: Reply("Which folder do you mean?"),
    }
    checks = doctor(Thorough(early=planted), *only(*EARLY), status=1)
    assert_rate(checks["unparsed_calls"], "fault", 14, 234, left_out=6)
    assert "6 without a call" in checks["unparsed_calls"]["detail"]
    assert_rate(checks["invalid_calls"], "ok", 0, 220, left_out=6)


def test_a_call_is_counted_by_its_first_draw(doctor, engine):
    """Of 240, 2 are multiples of 101, 3 of 71, 4 of 53, 5 of 47, 6 of 37 and 7 of 31."""
    planted = {
        101: Reply("I will run it.", finish="tool_calls"),
        71: Refusal(500, "tool parser crashed"),
        53: Reply("I will", is_cut=True),
        47: Reply(K3_CALL * 50, finish="length"),
        37: Reply(calls=[Call("run_shell", r'{"command": "ls\u003c|close|>argument<|sep|>"}')]),
        31: Refusal(502, "bad gateway"),
        239: Refusal(429, "slow down", {"Retry-After": "0"}),
    }
    server = engine(Thorough(early=planted))
    checks = doctor(server, *only("unparsed_calls"), status=1)
    assert_rate(checks["unparsed_calls"], "fault", 27, 240)
    assert len(server.requests) == 241


def test_each_way_to_break_a_schema_is_counted(doctor):
    planted = {
        101: Call("track_parcel", {"parcel_code": 4410, "postcode": "01067"}),
        71: Call("run_shell", '{"command": "ls'),
        53: Call("measure_route", {"start": {"x": 0}, "end": {"x": 0, "y": 0}}),
        47: Call("run_shel", {}),
        37: Call("list_printers", ""),  # Sound: many servers write no arguments so.
    }
    script = Thorough(early={every: Reply(calls=[call]) for every, call in planted.items()})
    checks = doctor(script, *only(*EARLY), status=1)
    assert_rate(checks["invalid_calls"], "fault", 14, 240)
    assert "most often run_shel 5, measure_route 4" in checks["invalid_calls"]["detail"]
    assert_rate(checks["unparsed_calls"], "ok", 0, 240)


def test_faults_that_come_only_late_are_held_to_the_expected_rates(doctor):
    script = Thorough(late={20: Reply(K3_CALL), 23: Reply(calls=[Call("x", {})])}, holds=5000)
    limits = ("--expect", "late_unparsed_calls=5%", "--expect", "late_invalid_calls=4.3%")
    checks = doctor(script, *only(*EARLY, *LATE), *limits, status=1)
    assert_rate(checks["unparsed_calls"], "ok", 0, 240)
    assert_rate(checks["late_unparsed_calls"], "ok", 6, 120)
    assert_rate(checks["late_invalid_calls"], "fault", 5, 114)


UNFINISHED = {
    "silent": ({20: Reply(silence=600)}, "unknown", "ran out of time"),
    "cut at the cap": ({5: Reply("", "Hm", finish="length")}, "unknown", "48 cut at the token cap"),
    "no calls": ({5: Reply("No.")}, "unknown", "too few replies"),
    "a schema refused": ({200: Refusal(400, "unsupported: $ref")}, "fault", "1 call failed"),
}


@pytest.mark.parametrize(("planted", "verdict", "said"), UNFINISHED.values(), ids=UNFINISHED)
def test_a_rate_of_zero_over_the_rest_is_not_ok(doctor, planted, verdict, said):
    limit = ("--time-limit", 1) if "time" in said else ()
    status = {"unknown": 3, "fault": 1}[verdict]
    checks = doctor(Thorough(early=planted), *only(*EARLY), *limit, status=status)
    for name in EARLY:
        assert checks[name]["verdict"] == verdict and said in checks[name]["detail"]


def test_counting_stops_when_no_call_is_ever_parsed(doctor, engine):
    server = engine(Thorough(early={1: Reply(K3_CALL)}))
    checks = doctor(server, *only(*EARLY), status=1)
    assert [checks[name]["verdict"] for name in EARLY] == ["fault", "unknown"]
    assert len(server.requests) < 50


@pytest.mark.parametrize("ignored", [("none", "json_schema"), ("required", "json_object")])
def test_an_option_that_is_ignored(doctor, ignored):
    names = ("tool_choice", "response_format")
    checks = doctor(Thorough(ignores=ignored), *only(*names), status=1)
    for name, value in zip(names, ignored, strict=True):
        assert checks[name]["verdict"] == "fault"
        assert checks[name]["detail"].count("obeyed") == 1
        assert f"`{value}`: obeyed" not in checks[name]["detail"]


def test_a_cache_that_is_smaller_than_the_listed_window(doctor):
    checks = doctor(Thorough(holds=60_000), *only("context_window", "long_prompt"), status=1)
    assert checks["context_window"]["verdict"] == checks["long_prompt"]["verdict"] == "fault"
    assert checks["context_window"]["measured"] == {"tokens": 60_000}
    assert checks["long_prompt"]["measured"]["recalled"] == 5
    assert 54_000 < checks["long_prompt"]["measured"]["prompt_tokens"] < 60_000


SHORTENINGS = {
    "the end": (lambda text, size: text[:size], False, "silently cut"),
    "the start, and it counts all": (lambda text, size: text[-size:], True, "at 0%, 25% of"),
    "the middle, and it counts all": (
        lambda text, size: text[: size // 2] + text[-size // 2 :],
        True,
        "at 50% of",
    ),
}


@pytest.mark.parametrize(("keeps", "counts_all", "said"), SHORTENINGS.values(), ids=SHORTENINGS)
def test_a_server_that_silently_drops(doctor, keeps, counts_all, said):
    script = Thorough(holds=60_000, keeps=keeps, counts_all=counts_all)
    flags = (*only("context_window", "long_prompt"), "--expect", "context_window=100,000")
    checks = doctor(script, *flags, status=1)
    assert checks["long_prompt"]["verdict"] == "fault" and said in checks["long_prompt"]["detail"]
    assert checks["context_window"]["measured"] == {"tokens": WINDOW if counts_all else 60_030}


def test_a_model_that_cannot_recall_at_all_is_sent_no_long_prompt(doctor, engine):
    server = engine(lambda asked: "Pardon?")
    assert doctor(server, *only("long_prompt"), status=3)["long_prompt"]["verdict"] == "unknown"
    assert max(len(asked.prompt) for asked in server.requests) < 10_000


STREAMS = {
    "cut": (Slow(0.1, finish=None), 1, "a stream was cut after"),
    "interrupted": (Slow(0.1, finish="server_interrupted"), 1, "a stream was cut after"),
    "too short": (Slow(0.1, "Done."), 3, "180 s could not be tried"),
}


@pytest.mark.parametrize(("stream", "status", "said"), STREAMS.values(), ids=STREAMS)
def test_a_stream_that_does_not_last(doctor, engine, stream, status, said):
    server = engine(Thorough(stream=stream))
    assert said in doctor(server, *only("long_stream"), status=status)["long_stream"]["detail"]
    assert len(server.requests) == 1


def test_a_stream_at_a_server_that_refuses_to_ignore_the_end(doctor):
    def script(asked):
        return Refusal(400, "unknown field ignore_eos") if "ignore_eos" in asked.body else Slow(60)

    check = doctor(script, *only("long_stream"), *BRIEF_STREAM)["long_stream"]
    assert check["verdict"] == "ok" and 1 <= check["measured"]["seconds"] < 30


def test_a_stream_that_goes_silent_before_the_time_does_not_pass(doctor):
    script = Thorough(stream=Reply("one two", lingers=600))
    check = doctor(script, *only("long_stream"), *BRIEF_STREAM, status=3)["long_stream"]
    assert "its output stopped" in check["detail"]


def test_a_request_that_waits_in_a_queue_is_no_stream(doctor):
    flags = (*only("long_stream"), *BRIEF_STREAM, "--time-limit", 2)
    check = doctor(lambda asked: Reply(silence=600), *flags, status=3)["long_stream"]
    assert "ran out of time" in check["detail"]
