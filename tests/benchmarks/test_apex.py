"""APEX-Agents, on a made-up task that is laid out as the makers' are."""

import json

import pytest

from evalkit.benchmarks.apex import Worlds
from evalkit.data.harbor import load_tasks
from tests.support.apex import lay_out, run, working
from tests.support.server import text_of

pytestmark = pytest.mark.usefixtures("compose")
# As the makers' grader does, it calls the proxy's variables and writes 0 if grading fails.
GRADE = """#!/usr/bin/env python3
import json, os, urllib.request
answer = json.load(open("/logs/agent/trajectory.json"))["steps"][-1]["message"]
request = urllib.request.Request(
    os.environ["LITELLM_PROXY_API_BASE"] + "/chat/completions",
    json.dumps({"model": "any", "messages": [{"role": "user", "content": answer}]}).encode(),
    {"authorization": "Bearer " + os.environ["LITELLM_PROXY_API_KEY"]},
)
said = json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
details = {"grading_run_status": "completed" if said in ("1", "0") else "error"}
details["scoring_results"] = {"scoring_method_result_values": {"error": "unreadable"}}
json.dump(details, open("/logs/verifier/grade_details.json", "w"))
json.dump({"reward": float(said == "1")}, open("/logs/verifier/reward.json", "w"))
"""


def test_a_task_runs_in_its_world_and_a_failed_grading_is_no_score(cli, serve, base_image):
    lay_out(cli, {"test.sh": GRADE})
    model, judge = serve(working), serve(lambda asked: "1" if asked.number else "Hm.")
    result = run(cli, model, judge, status=3)
    assert result.row["reason"] == "1 grader error" and "status 'error'" in result.err
    assert run(cli, model, judge).row["score"] == 100

    _, last = model.requests
    assert (text_of(last.messages[0]), list(last.tools)) == ("Work alone.", ["read"])
    lines, letters = last.results
    assert lines == "".join(f"{n}\n" for n in range(200)) + "[... 50 lines cut ...]"
    assert letters == "é" * 32768 + "\n[... 7,232 characters cut ...]"
    assert [asked.prompt for asked in judge.requests] == ["It is 17."] * 2


def test_a_task_without_its_world_is_not_run(cli, serve):
    world = lay_out(cli, {"test.sh": GRADE})
    world.rename(world.with_name("another"))
    plan = run(cli, serve(None), serve(None), "--dry-run", status=4)
    assert "its world is missing" in json.dumps(plan.row["missing"])


def test_a_world_may_only_be_read(cli, serve, base_image):
    lay_out(cli, {"test.sh": GRADE}, mode="rw")
    plan = run(cli, serve(None), serve(None), "--dry-run", status=4)
    assert "sandbox.trust_compose" in plan.row["missing"][0]


def test_the_agent_has_three_hours_of_the_task_s_time(cli):
    lay_out(cli, {"test.sh": GRADE})
    [task] = load_tasks(cli.folder / "apex/tasks", ())
    assert Worlds().finish(task, cli.folder).agent.timeout_sec == 10_800
