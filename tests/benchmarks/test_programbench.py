"""Program Bench, with the official evaluator and its own fixture."""

import json

import psutil
import pytest

from evalkit.benchmarks.programbench import _refuse_outages
from evalkit.core.errors import GraderError, SandboxError
from tests.support.agents import following, shell
from tests.support.programbench import ID, IMAGES, Calculator

ROW = ("run", "-b", "program-bench", "-o", "run", "--json")


@pytest.fixture
def calculator(agents, cli):
    cli.write("evalkit.yaml", {"sandbox": {"backend": "docker", "images": IMAGES}})
    return Calculator(cli)


def run(cli, calculator, server, *options):
    data = ("--data", f"program-bench={calculator.tasks}")
    row = cli(*ROW, *data, "--base-url", server.url, "-a", "tool-loop", "-n", 1, *options).row
    return row, cli("export", "run").lines


def test_submissions_get_the_official_scores(cli, serve, calculator):
    commands = {kind: calculator.command(kind) for kind in ("correct", "incorrect")}
    commands["unbuilt"] = "id -un > compile.sh"
    left = (f"{command}; echo {kind}" for kind, command in commands.items())

    def script(asked):
        """Repeats start in any order, so each ends by naming what it submitted."""
        return asked.results[-1].split()[-1] if asked.turn else shell(asked, next(left))

    row, lines = run(cli, calculator, serve(script), "-k", 3)
    trials = {trial["reply"]: trial for trial in lines}

    def official(kind):
        results = json.loads(calculator.official_report(kind).read_text())["test_results"]
        return sum(result["status"] == "passed" for result in results) / len(results)

    grades = [trials[kind]["grade"] for kind in commands]
    assert grades == [official("correct"), official("incorrect"), 0]
    assert (official("correct"), official("incorrect")) == (0.5, 0)
    incorrect = cli("show", "run", ID, "--repeat", trials["incorrect"]["repeat"]).out
    assert "Failing test: eval.tests.test_calculator.test_addition" in incorrect
    assert "assert '42' == '5'" in incorrect
    reason = trials["unbuilt"]["reason"]
    assert "compile_failed" in reason and "agent: command not" in reason
    assert row["score"] == 0


def test_ignored_tests_are_left_out(cli, serve, calculator):
    file = calculator.correct_names()
    tests = json.loads(file.read_text())
    [branch] = tests["branches"].values()
    branch["ignored_tests"] = [{"name": name} for name in branch["tests"] if "addition" not in name]
    file.write_text(json.dumps(tests))
    adder = "printf '#!/bin/sh\necho $(($1 + $3))' > add"
    adder += "; echo 'install add executable' > compile.sh"
    row, [trial] = run(cli, calculator, serve(following(adder)))
    assert (row["score"], trial["extras"]) == (100, {"passed": 1, "tests": 1})
    is_small_host = psutil.cpu_count() < 20 or psutil.virtual_memory().total < 60 << 30
    assert not is_small_host or "resources" in [it["setting"] for it in row["deviations"]]


def test_the_package_gives_the_200_tasks(cli, agents, serve):
    arguments = ("-a", "nop", "--task", "abishekvashok__cmatrix.5c082c6", "--dry-run")
    cli(
        "fetch",
        "-b",
        "program-bench",
        "-a",
        "nop",
        "--sandbox",
        "bubblewrap",
        "--limit",
        1,
        status=4,
        HF_HUB_OFFLINE="1",
    )
    row = cli(*ROW, *arguments).row
    assert {"setting": "tasks", "expected": 200, "actual": 1} in row["deviations"]
    assert row["downloads"] == ["the tests of 1 task, from programbench/ProgramBench-Tests"]


def test_an_engine_that_fails_is_no_failed_build():
    words = "Cannot connect to the Docker daemon at unix:///var/run/docker.sock."
    log = [{"step": "compile", "returncode": 1, "output": words}]
    with pytest.raises(SandboxError, match="in the step compile"):
        _refuse_outages({"log": log, "error_code": "compile_failed"})


def test_an_image_whose_pytest_cannot_start_gives_no_score():
    step = {"step": "run_tests", "returncode": 0, "output": "ERROR: usage: pytest [options]"}
    with pytest.raises(GraderError, match="cannot start its tests"):
        _refuse_outages({"log": [step], "error_code": None})
