import base64
import shutil

import pytest

from tests.support.cli import right
from tests.support.server import Call, Refusal, Reply, bash
from tests.support.tasks import write_task

KEY = "sk-canary-0123456789abcdef"


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
def test_earlier_reasoning_is_sent_back(cli, serve, backend, field):
    """These failures were reported elsewhere.

    A tool loop does not send earlier reasoning back:
    https://github.com/UKGovernmentBEIS/inspect_ai/pull/3137
    Reasoning is lost when the server calls it `reasoning`:
    https://github.com/vllm-project/router/pull/115
    """

    def strict(asked):
        earlier = [m.get(field) for m in asked.messages if m["role"] == "assistant"]
        if earlier != [f"thought {turn}" for turn in range(asked.turn)]:
            return Refusal(400, "the reasoning is missing")
        thought = {"reasoning": f"thought {asked.turn}", "reasoning_field": field}
        if asked.turn < 2:
            return bash(["cd /tmp; n=1", "echo $((n)) $PWD"][asked.turn], **thought)
        assert asked.results[-1].strip() == "1 /tmp"
        return Reply("Answer: 1", **thought)

    server = serve(strict)
    assert cli.run(cli.sums(1, harness="tool-loop"), server).row["score"] == 100
    assert len(server.requests) == 3
    assert cli.stored_bytes().count(b"thought 0") == 1


def test_mistaken_calls_go_back_to_the_model(cli, serve, backend):
    calls = [Call("bash", '{"command": '), Call("shell", {}), Call("bash", {"cmd": "ls"})]
    server = serve(lambda asked: right(asked) if asked.turn else Reply(calls=calls))
    assert cli.run(cli.sums(1, harness="tool-loop"), server).row["score"] == 100
    malformed, unknown, misnamed = server.requests[1].results
    assert ("JSON" in malformed, "bash" in unknown, "command" in misnamed) == (True, True, True)


def test_the_sandbox_has_no_key(cli, serve, backend):
    """Reported elsewhere: a key is visible in the sandbox.

    https://github.com/pymc-labs/decision-hub/issues/96
    """
    server = serve(
        lambda a: (
            right(a) if a.turn else bash("env; cat /proc/*/environ | tr '\\0' '\\n' | base64 -w0")
        )
    )
    cli.run(cli.sums(1, harness="tool-loop"), server, EVALKIT_API_KEY=KEY)
    [seen] = server.requests[1].results
    assert "PATH=" in seen
    assert "EVALKIT_API_KEY" not in seen + base64.b64decode(seen.split()[-1]).decode()


def test_waiting_out_an_outage_is_not_the_agents_time(cli, serve, backend):
    busy = Refusal(429, headers={"Retry-After": "5"})
    server = serve(
        lambda asked: busy if asked.number == 1 else right(asked) if asked.turn else bash("true")
    )
    row = cli.run(cli.sums(1, harness="tool-loop", timeout=4), server).row
    assert (row["score"], row["timed_out"]) == (100, 0)


def test_the_oracle_passes_the_smoke_suite_and_nop_fails_it(cli, backend):
    rows = ("-b", "terminal", "-b", "code", "-b", "choice", "-b", "facts", "-b", "arithmetic")
    for harness, score in (("oracle", 100), ("nop", 0)):
        summary = cli.run("smoke", None, *rows, "-a", harness, "-o", harness).json
        assert (summary["label"], summary["model"]) == (harness, None)
        assert [row["score"] for row in summary["benchmarks"]] == [score] * 5


def test_an_agents_timeout_is_graded_on_what_exists(cli, serve, backend):
    """Reported elsewhere: an agent's timeouts are left out of its score.

    https://github.com/scaleapi/vero/pull/21
    """
    for name in ("finished", "idle", "late"):
        suite = write_task(cli, name, toml="[agent]\ntimeout_sec = 3\n")
    commands = {"Do finished.": "touch /tmp/done; sleep 99", "Do idle.": "sleep 99"}
    server = serve(lambda asked: bash(commands.get(asked.prompt, "sleep 99; touch /tmp/done")))
    row = cli.run(suite, server).row
    assert (row["score"], row["timed_out"]) == (pytest.approx(100 / 3), 3)


def test_a_reward_that_the_agent_wrote_is_not_read(cli, serve, backend):
    server = serve(
        lambda asked: (
            "Done." if asked.turn else bash("echo 1 > /logs/verifier/reward.txt; ls /tests")
        )
    )
    assert cli.run(write_task(cli, "one"), server).row["score"] == 0
    assert "test.sh" not in server.requests[1].results[0]


def test_a_task_that_needs_an_image_is_refused_by_name_on_bubblewrap(cli, serve):
    if not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")
    write_task(cli, "plain")
    suite = write_task(cli, "built", **{"environment/Dockerfile": "FROM scratch\n"})
    row = cli.run(suite, serve(lambda _: "No."), "--sandbox", "bubblewrap", status=4).row
    assert (row["graded"], row["not_run"], row["bounds"]) == (1, 1, [0, 50])
    assert "Docker" in row["reason"]


def test_a_dockerfile_is_built_and_a_failed_build_is_no_score(cli, serve, base_image):
    """Reported elsewhere: an image that cannot be had scores zero.

    https://github.com/skillberry-ai/cap-evolve/issues/306
    """
    write_task(
        cli, "good", **{"environment/Dockerfile": f"FROM {base_image}\nRUN touch /tmp/done\n"}
    )
    suite = write_task(
        cli,
        "bad",
        **{"environment/Dockerfile": f"FROM {base_image}\nRUN echo broken-step; false\n"},
    )
    server = serve(lambda _: "Done.")
    row = cli.run(suite, server, "--trial-retries", 0, status=3).row
    assert (row["score"], row["reason"], len(server.requests)) == (100, "1 set-up error", 1)
    assert b"broken-step" in cli.stored_bytes()


def test_the_row_with_the_longest_time_limit_starts_first(cli, serve):
    for seconds in (100, 200, 300):
        cli.sums(1, f"rows/r{seconds}", harness="tool-loop", timeout=seconds, system=f"{seconds}.")
    cli.run("rows", server := serve(lambda _: "Answer: 1"), "-n", 1, "--sandbox", "bubblewrap")
    assert "100." in server.requests[-1].messages[0]["content"]
