"""Tests find the agent's conversation where Harbor's agents leave it."""

import json

import pytest

from tests.support.agents import following
from tests.support.cli import shared
from tests.support.docker import SANDBOX
from tests.support.server import Refusal
from tests.support.slow import slow_after
from tests.support.tasks import terminal_benchmark, write_task

PATH = "/logs/agent/trajectory.json"
KEEP = f"cp {PATH} /logs/verifier/seen.json"


def seen(cli, cue):
    files = (path.read_bytes() for path in (cli.folder / "run/files").rglob("*") if path.is_file())
    [found] = (it for it in files if it.startswith(b'{"schema_version"') and cue.encode() in it)
    return json.loads(found)["steps"]


@pytest.mark.parametrize("harness", slow_after(2, ["tool-loop", "claude-code", "stirrup"]))
def test_a_separate_verifier_has_the_answer_judged(cli, agents, serve, harness):
    suite = terminal_benchmark(cli, path=str(shared("cases/trajectory-and-optional-keys")))
    cli.write("evalkit.yaml", {"sandbox": SANDBOX})
    model, judge = serve(following("true", reply="It is 17.")), serve(lambda _: "Good.")
    flags = ("-a", harness, "--judge-model", "j", "--judge-base-url", judge.url)
    assert cli.run(suite, model, *flags, OTHER_VENDOR_API_KEY="sk-of-the-host").row["score"] == 100
    assert [asked.prompt for asked in judge.requests] == ["Grade this: It is 17."]


def test_a_judge_that_refuses_a_verifier_s_call_stops_the_run(cli, agents, serve):
    suite = terminal_benchmark(cli, path=str(shared("cases/trajectory-and-optional-keys")))
    cli.write("evalkit.yaml", {"sandbox": SANDBOX})
    flags = ("--judge-model", "j", "--judge-base-url", serve(lambda _: Refusal(401)).url)
    result = cli.run(suite, serve(following()), *flags, status=3)
    assert "Stopped:" in result.err and "refused the API key" in result.err


def test_what_the_agent_put_there_is_replaced(cli, serve, backend):
    suite = write_task(cli, "forged", KEEP)
    forging = f"mkdir {PATH} && echo forged"
    assert cli.run(suite, serve(following(forging, reply="<think>no</think>Yes."))).row["score"]
    *_, user, call, answer = seen(cli, "Do forged.")
    assert (user["source"], user["message"]) == ("user", "Do forged.")
    assert call["tool_calls"][0]["arguments"] == {"command": forging}
    assert call["observation"]["results"][0]["content"].strip() == "forged"
    assert (answer["source"], answer["message"]) == ("agent", "Yes.")


def test_an_agent_that_spoils_the_folder_is_still_graded(cli, agents, serve):
    spoiling = "touch /tmp/done; rm -r /logs/agent && touch /logs/agent"
    assert cli.run(write_task(cli, "spoilt"), serve(following(spoiling))).row["score"] == 100


def test_each_step_has_its_own(cli):
    reward = f"#!/bin/sh\n{KEEP} && echo 1 > /logs/verifier/reward.txt"
    files = {}
    for step in ("one", "two"):
        files[f"steps/{step}/instruction.md"] = f"Step {step}."
        files[f"steps/{step}/tests/test.sh"] = reward
    suite = write_task(cli, "steps", toml='steps = [{name = "one"}, {name = "two"}]', **files)
    assert cli.run(suite, None, "-a", "nop", "--sandbox", "bubblewrap").row["score"] == 100
    assert [step["message"] for step in seen(cli, "Step two.")] == ["Step two."]


def test_a_step_that_opens_like_the_last_keeps_its_opening(cli, serve):
    files = {f"steps/{step}/instruction.md": "Go on." for step in ("one", "two")}
    toml = 'steps = [{name = "one"}, {name = "two"}]'
    suite = write_task(cli, "alike", f"grep -q 'Go on' {PATH}", toml, **files)
    assert cli.run(suite, serve(following()), "--sandbox", "bubblewrap").row["score"] == 100
