"""TokenSpeed's front end renders each prompt and parses K3's raw output, which a script writes."""

import itertools
import re

import pytest

from evalkit.diagnosis.exercises import exercises
from tests.doctor.thorough import CHECKS
from tests.servers import k3
from tests.servers.runs import STEPS, THOUGHTS, deviations, examine, run, two_step_task
from tests.support.engine import Slow

pytestmark = pytest.mark.servers
WINDOW = 1_048_576
IN_BUBBLEWRAP = ("--sandbox", "bubblewrap")


def last_question(asked):
    return k3.inside('message role="user"', asked.prompt)[-1]


def number_in(asked):
    return int(re.search(r"(\d+) \+ 1", last_question(asked))[1])


def adding(asked):
    return k3.output("Answer: 0 is my first guess.", f"Answer: {number_in(asked) + 1}")


def test_a_run(cli, front_ends, engine):
    server = engine(adding)
    row = run(cli, cli.sums(5), front_ends.tokenspeed(server, WINDOW)).row
    assert (row["score"], row["incidents"], row["deviations"]) == (100, {}, [])
    assert all("thinking_effort=max" in asked.prompt for asked in server.requests)
    # The scheduler names the folder of its tokenizer as its weights.
    [build] = {trial["build"] for trial in cli("export", "run").lines}
    assert re.fullmatch(r"weights /\S+/k3", build)


def test_a_tool_loop_keeps_its_reasoning(cli, front_ends, engine):
    def script(asked):
        turn = len(k3.inside('message role="tool"', asked.prompt))
        if turn == len(STEPS):
            return k3.output("That is all.", "Done.")
        return k3.output(f"thought {turn}", calls=k3.call("bash", {"command": STEPS[turn]}))

    server = engine(script)
    row = run(cli, two_step_task(cli), front_ends.tokenspeed(server, WINDOW), *IN_BUBBLEWRAP).row
    assert (row["score"], row["incidents"]) == (100, {})
    assert k3.inside("think", server.requests[-1].prompt) == THOUGHTS


CALL = k3.call("bash", {"command": "echo 42 > /tmp/done"})
UNPARSED = {
    "inside the thought": (k3.output(f"I will write it.{CALL}", "Done."), "kimi_k3"),
    "outside a block of calls": (k3.output("Hm.", calls=CALL.partition("<|sep|>")[2]), "kimi_k3"),
    "with a broken tag": (k3.output("Hm.", calls=CALL.replace('tool="', 'tool ="')), "kimi_k3"),
    "never closed": (k3.output("Hm.", calls=CALL.partition("<|close|>")[0]), "kimi_k3"),
    "under the wrong parser": (k3.output("Hm.", calls=CALL), "passthrough"),
}


@pytest.mark.parametrize(("written", "parser"), UNPARSED.values(), ids=UNPARSED)
def test_a_call_that_is_not_parsed_is_an_incident(cli, front_ends, engine, written, parser):
    def script(asked):
        return k3.output("Hm.", "Done.") if 'role="tool"' in asked.prompt else written

    url = front_ends.tokenspeed(engine(script), WINDOW, "--tool-call-parser", parser)
    row = run(cli, two_step_task(cli), url, *IN_BUBBLEWRAP).row
    assert (row["score"], row["incidents"].get("unparsed_tool_call")) == (0, 1)


def test_without_a_reasoning_parser_the_reply_proper_is_graded(cli, front_ends, engine):
    parsers = ("--reasoning-parser", "passthrough", "--tool-call-parser", "passthrough")
    row = run(cli, cli.sums(3), front_ends.tokenspeed(engine(adding), WINDOW, *parsers)).row
    assert (row["score"], row["incidents"]) == (100, {"leaked_markup": 3})


@pytest.mark.parametrize("is_described", [True, False])
def test_a_window_that_is_applied_by_clamping_is_found(cli, front_ends, engine, is_described):
    """With its own port for `/workers`, only a reply that ends early shows the window."""
    server = engine(lambda asked: adding(asked) if number_in(asked) else "Hm. " * 2000)
    url = front_ends.tokenspeed(server, 4096, hides_workers=not is_described)
    row = run(cli, cli.sums(2), url).row
    assert (row["score"], row["truncated"], deviations(row)["context_window"]) == (50, 1, 4096)


def test_its_time_limit_is_named(cli, front_ends, engine):
    seen = set()

    def script(asked):
        is_first = number_in(asked) not in seen
        seen.add(number_in(asked))
        return Slow(30) if is_first else adding(asked)

    url = front_ends.tokenspeed(engine(script), WINDOW, "--grpc-request-timeout-secs", 2)
    assert run(cli, cli.sums(4), url, "-n", 2).row["incidents"] == {"redrawn": 4}
    assert re.search("cut after 2 s.*--grpc-request-timeout-secs", cli("table", "run").err)


def test_the_doctor_measures_planted_rates_through_the_real_parser(cli, front_ends, engine):
    """Every 20th call is inside the thought, and every 24th else has a number for a string."""
    numbers = itertools.count(1)

    def script(asked):
        exercise = exercises()[(number := next(numbers)) % len(exercises())]
        if number % 20 == 0:
            return k3.output("Hm." + k3.call(exercise.tool.name, exercise.example))
        if number % 24 == 0:
            return k3.output("Hm.", calls=k3.call("store_setting", {"key": "k", "value": 7}))
        return k3.output("Hm.", calls=k3.call(exercise.tool.name, exercise.example))

    checks = examine(cli, front_ends.tokenspeed(engine(script), WINDOW), CHECKS[:2], status=1)
    rates = [checks[name]["measured"] for name in CHECKS[:2]]
    assert [(rate["count"], rate["calls"]) for rate in rates] == [(12, 240), (8, 228)]


def test_the_doctor_finds_a_window_that_nothing_states(cli, front_ends, engine):
    def script(asked):
        return k3.output("Hm.", " ".join(re.findall(r"code is (\d+)", asked.prompt)) or "OK")

    url = front_ends.tokenspeed(engine(script), 262_144, hides_workers=True)
    checks = examine(cli, url, ["context_window", "long_prompt"], status=1)
    assert checks["context_window"]["measured"] == {"tokens": 262_144}
    assert checks["long_prompt"]["measured"]["recalled"] == 5
    assert 250_000 < checks["long_prompt"]["measured"]["prompt_tokens"] < 262_144 - 4096
