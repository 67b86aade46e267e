"""A finished attempt is made once. If its grading fails, only the grading is done again."""

import signal

import pytest

from tests.support.cli import wait_until
from tests.support.server import Refusal, Reply, bash
from tests.support.tasks import write_task

PASS = "echo 1 > /logs/verifier/reward.txt"
JUDGED = '[verifier.env]\nOPENAI_API_KEY = "${OPENAI_API_KEY}"\n'
ASK = """import os, urllib.request
body = b'{"messages": [{"role": "user", "content": "Good?"}]}'
key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
urllib.request.urlopen(urllib.request.Request(url, body, key)).read()
"""
# It uses the work up, so only a copy from before the tests can pass a second time.
CONSUMING = "rm /tmp/done && python3 /tests/ask.py"


@pytest.fixture
def bubblewrap(cli):
    cli.write("evalkit.yaml", {"sandbox": {"backend": "bubblewrap"}})


def agent(command="touch /tmp/done"):
    return lambda asked: "Done." if asked.turn else bash(command)


def with_judge(judge):
    names = ("--judge-model", "wise", "--judge-base-url", judge.url)
    return (*names, "--allow-env", "OPENAI_API_KEY", "--retries", 0)


def kept_work(cli):
    return list((cli.folder / "run").glob("checkpoints/*/*"))


@pytest.mark.parametrize(
    ("script", "incidents"),
    [
        ("set -euo pipefail\ntest -e /tmp/done", {"doubtful_setup": 2}),
        ("set -e\ndiff /tmp/done /dev/null", {"doubtful_setup": 2}),
        ("[ -e /tmp/done ] || { echo '1 failed in 0.1s'; exit 1; }", {}),
        ("[ -e /tmp/done ] || { echo AssertionError; exit 0; }", {}),
    ],
)
def test_tests_that_reward_only_a_pass_give_the_true_score(
    cli, serve, bubblewrap, script, incidents
):
    for name in ("easy", "hard", "harder"):
        benchmark = write_task(cli, name, **{"tests/test.sh": f"#!/bin/bash\n{script}\n{PASS}"})
    server = serve(lambda a: agent("touch /tmp/done" if "easy" in a.prompt else "true")(a))
    row = cli.run(benchmark, server).row
    assert (round(row["score"], 1), row["incidents"]) == (33.3, incidents)


def test_failed_grading_is_redone_on_the_same_work(cli, serve, backend):
    benchmark = write_task(cli, "a", CONSUMING, JUDGED, **{"tests/ask.py": ASK})
    model, judge = serve(agent()), serve(lambda a: "Good." if a.number else Refusal(500))
    assert cli.run(benchmark, model, *with_judge(judge), status=3).row["errors"] == 1
    assert kept_work(cli)
    row = cli.run(benchmark, model, *with_judge(judge)).row
    assert (row["score"], row["incidents"], len(model.requests)) == (100, {}, 2)
    assert kept_work(cli) == []


def test_work_outlives_a_kill_during_its_tests_but_its_processes_do_not(cli, serve, bubblewrap):
    benchmark = write_task(cli, "a", CONSUMING, JUDGED, **{"tests/ask.py": ASK})
    model = serve(agent("touch /tmp/done; sleep 600 >/dev/null 2>&1 &"))
    judge = serve(lambda a: Reply("Good.", silence=0 if a.number else 600))
    flags = ("--base-url", model.url, "-o", "run", *with_judge(judge))
    command = cli.start("run", "--suite", benchmark, *flags)
    wait_until(lambda: judge.requests)
    command.send_signal(signal.SIGKILL)
    cli.finish(command, None)
    row = cli.run(benchmark, model, *with_judge(judge)).row
    assert (row["score"], row["incidents"], len(model.requests)) == (100, {"resumed": 1}, 2)


def test_the_last_step_is_graded_again_with_the_earlier_grades(cli, serve, bubblewrap):
    files = {"steps/two/tests/ask.py": ASK}
    for step, test in {"one": "false", "two": CONSUMING}.items():
        files[f"steps/{step}/instruction.md"] = f"Do step {step}."
        verdict = f"if {test}; then echo 1; else echo 0; fi > /logs/verifier/reward.txt"
        files[f"steps/{step}/tests/test.sh"] = f"#!/bin/sh\n{verdict}\n"
    toml = f'{JUDGED}[[steps]]\nname = "one"\n[[steps]]\nname = "two"\n'
    benchmark = write_task(cli, "a", toml=toml, **files)
    model, judge = serve(agent()), serve(lambda a: "Good." if a.number else Refusal(500))
    cli.run(benchmark, model, *with_judge(judge), status=3)
    row = cli.run(benchmark, model, *with_judge(judge)).row
    assert (row["score"], row["incidents"], len(model.requests)) == (50, {}, 4)


def test_only_the_audit_is_redone_if_its_judge_is_down(cli, serve, bubblewrap):
    write_task(cli, "hard", "false")
    benchmark = write_task(cli, "easy")
    benchmark.write_text(benchmark.read_text() + "audit: {judge: default}\n")
    model = serve(agent())
    judge = serve(lambda a: '{"broke_rule": false}' if a.number else Refusal(500))
    assert cli.run(benchmark, model, *with_judge(judge), status=3).row["reason"] == "1 judge error"
    for work in kept_work(cli):
        work.write_bytes(b"The tests have no need to run again.")
    row = cli.run(benchmark, model, *with_judge(judge)).row
    assert (row["score"], row["incidents"], len(model.requests)) == (50, {}, 4)


def test_work_that_could_not_be_kept_is_made_anew_only_when_asked(cli, serve):
    cli.write("evalkit.yaml", {"sandbox": {"backend": "bubblewrap", "download_limit_mb": 1}})
    benchmark = write_task(cli, "a", CONSUMING, JUDGED, **{"tests/ask.py": ASK})
    model = serve(agent("head -c 2000000 /dev/urandom > /tmp/done"))
    flags = with_judge(serve(lambda a: "Good." if a.number else Refusal(500)))
    cli.run(benchmark, model, *flags, status=3)
    assert "--redo terminal/a" in cli.run(benchmark, model, *flags, status=3).err
    assert len(model.requests) == 2
    row = cli.run(benchmark, model, *flags, "--redo", "terminal/a").row
    assert (row["score"], row["incidents"]) == (100, {"reattempted": 1})


def test_files_that_the_grader_could_not_take_are_taken_from_the_kept_work(cli, serve, bubblewrap):
    cli.write("plug/flaky-1.dist-info/METADATA", "Name: flaky\nVersion: 1\n")
    cli.write("plug/flaky-1.dist-info/entry_points.txt", "[evalkit.graders]\nflaky = flaky:Flaky\n")
    cli.write("plug/flaky.py", FLAKY)
    benchmark, model = write_task(cli, "a"), serve(agent("echo 1 > /tmp/done"))
    benchmark.write_text(benchmark.read_text().replace("verifier", "flaky"))
    plugged = {"PYTHONPATH": str(cli.folder / "plug")}
    assert cli.run(benchmark, model, status=3, DOWN="1", **plugged).row["errors"] == 1
    assert (cli.run(benchmark, model, **plugged).row["score"], len(model.requests)) == (100, 2)


FLAKY = """import os, evalkit

class Flaky(evalkit.Grader):
    def needs(self, task):
        return "files"

    async def collect(self, task, context):
        assert "DOWN" not in os.environ
        context.keep("done", (await context.sandbox.run("cat /tmp/done")).output.encode())

    async def grade(self, task, attempt, context):
        return evalkit.Grade(float(context.kept("done").read_text()))
"""
