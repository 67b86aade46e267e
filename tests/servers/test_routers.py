"""The three routers, each in front of a scripted engine."""

import re
from collections import Counter

import pytest

from tests.servers.front_ends import MODEL, ROUTERS
from tests.servers.runs import STEPS, THOUGHTS, deviations, examine, run, two_step_task
from tests.support.agents import finish, shell
from tests.support.cli import number_in, right
from tests.support.engine import Slow
from tests.support.server import Refusal

pytestmark = [pytest.mark.servers, pytest.mark.parametrize("router", ROUTERS)]
LIMIT = ("--request-timeout-secs", 2)


@pytest.mark.parametrize("cuts", [1, 2])
def test_a_time_limit_is_counted_and_named(cli, front_ends, engine, router, cuts):
    """Tasks 0 to 3 think for too long at first, and then give a short wrong answer."""
    draws = Counter()

    def script(asked):
        draws[number := number_in(asked)] += 1
        if number >= 4:
            return right(asked)
        return Slow(30, right(asked)) if draws[number] <= cuts else "Answer: 0"

    url = front_ends.router(router, engine(script), *LIMIT)
    result = run(cli, cli.sums(8), url)
    assert (result.row["score"], result.row["incidents"]) == (50, {"redrawn": 4})
    for text in (result.err, cli("table", "run").err):
        assert re.search("cut after 2 s.*--request-timeout-secs", text), text


def test_the_doctor_finds_the_time_limit(cli, front_ends, engine, router):
    url = front_ends.router(router, engine(lambda asked: Slow(30)), *LIMIT)
    check = examine(cli, url, ["long_stream"], status=1)["long_stream"]
    assert check["measured"]["seconds"] == pytest.approx(2, abs=0.5)
    assert "--request-timeout-secs" in check["fix"]


def test_a_tool_loop_keeps_its_reasoning_before_an_engine_like_vllm(
    cli, front_ends, engine, router
):
    """vLLM writes `reasoning`, and reads it under either name."""

    def script(asked):
        thought = {"reasoning": f"thought {asked.turn}", "reasoning_field": "reasoning"}
        return shell(asked, STEPS[asked.turn], **thought) if asked.turn < 2 else finish(asked)

    server = engine(script)
    url = front_ends.router(router, server)
    row = run(cli, two_step_task(cli), url, "--sandbox", "bubblewrap").row
    assert (row["score"], row["incidents"], len(server.requests)) == (100, {}, 3)
    turns = [it for it in server.requests[-1].messages if it["role"] == "assistant"]
    assert [it.get("reasoning") or it.get("reasoning_content") for it in turns] == THOUGHTS


@pytest.mark.parametrize("status", [400, 500])
def test_an_engines_overflow_costs_only_its_trial(cli, front_ends, engine, router, status):
    said = (
        "This model's maximum context length is 262144 tokens. However, your prompt contains "
        "300000 input tokens, which exceeds this limit even without any output tokens."
    )
    server = engine(lambda asked: right(asked) if number_in(asked) else Refusal(status, said))
    row = run(cli, cli.sums(4), front_ends.router(router, server)).row
    assert (row["score"], row["errors"], deviations(row)["context_window"]) == (75, 0, 262_144)


def test_the_doctor_does_not_take_sglangs_word_for_its_window(cli, front_ends, engine, router):
    listed = {"id": MODEL, "owned_by": "sglang", "max_model_len": 1_048_576}
    info = {"max_total_num_tokens": 536_832, "served_model_name": MODEL, "model_path": MODEL}
    refusal = Refusal(400, "This model's maximum context length is 1048576 tokens.")
    routes = {"/server_info": info, "/get_server_info": info}
    url = front_ends.router(router, engine(lambda asked: refusal, models=[listed], routes=routes))
    hides_cache = router == "sglang-router"
    check = examine(cli, url, ["context_window"], status=int(not hides_cache))["context_window"]
    found = check["verdict"], check["measured"]["tokens"]
    assert found == (("unknown", 1_048_576) if hides_cache else ("fault", 536_832))
