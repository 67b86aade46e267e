"""Official runners: the mechanism on a harmless stand-in, and the reading of made-up files."""

import json
import os
import signal

import pytest

from tests.support.cli import shared, wait_until
from tests.support.server import Refusal, Reply
from tests.support.tasks import commit_all
from tests.support.watching import start_run

STAND_IN = """
import json, os, pathlib, sys, urllib.request
task, output = sys.argv[1:]

def ask(token, text):
    body = json.dumps({"messages": [{"role": "user", "content": text}]}).encode()
    request = urllib.request.Request(os.environ["URL"], body, {"Authorization": "Bearer " + token})
    try:
        return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
    except OSError:
        return "0"

print(os.environ)
score = ask(os.environ["JUDGE"], ask(os.environ["MODEL"], task)) if task != "bypass" else "1"
if task != "crash":
    pathlib.Path(output, task + ".json").write_text(score)
"""


@pytest.fixture
def stand_in(cli):
    def install(*tasks, **changes):
        cli.write("runner/run.py", STAND_IN)
        cli.write("runner/tasks.txt", "# All tasks\n" + "\n".join(tasks))
        harness = {
            "type": "runner",
            "source": "its README",
            "version": commit_all(cli.folder / "runner")[:7],
            "judges": {"referee": "default"},
            "variables": {
                "URL": "{{ url }}/v1/chat/completions",
                "MODEL": "{{ token }}",
                "JUDGE": "{{ judges.referee.token }}",
            },
            "command": "python3 run.py {{ task }} {{ output }}",
            "results": {"files": "/{{ task }}.json", "score": "{{ result }}"},
        }
        cli.write("quiz.yaml", harness | changes)
        cli.write("evalkit.yaml", {"runners": {"quiz": "runner"}})
        row = {"data": {"listed_by": "cat tasks.txt", "format": "lines", "id": "id"}}
        row |= {"harness": "quiz.yaml", "prompt": "{{ id }}", "grader": "reported"}
        return cli.write("row.yaml", {"name": "Row", **row})

    return install


def judging(server):
    return "--judge-model", "j", "--judge-base-url", server.url


def test_a_judge_s_bad_key_stops_the_run_before_the_runner_calls_the_model(cli, serve, stand_in):
    model, judge = serve(lambda _: "An answer."), serve(lambda _: Refusal(401))
    result = cli.run(stand_in("one"), model, *judging(judge), status=3)
    assert "refused the API key for 'j'" in result.err and not model.requests


def test_a_runner_s_results_are_trials_and_no_failure_is_a_score(cli, serve, stand_in):
    row = stand_in("a; b", "half", "crash", "bypass", "outage", "unjudged", "wild")
    scores = {"a; b": "1", "half": "0.5", "crash": "1", "wild": "90", "unjudged": Refusal(500)}
    model = serve(lambda asked: Refusal(500) if asked.prompt == "outage" else asked.prompt)
    judge = serve(lambda asked: scores.get(asked.prompt, "0"))
    options = (*judging(judge), "--retries", 0, "--trial-retries", 0)
    cli.run(row, model, *options, status=3, EVALKIT_API_KEY="the-real-key", OTHER="another-secret")
    assert {t["task"]: t["error_source"] or t["grade"] for t in cli("export", "run").lines} == {
        "a; b": 1,
        "half": 0.5,
        "crash": "harness",
        "bypass": "set-up",
        "outage": "endpoint",
        "unjudged": "judge",
        "wild": "harness",
    }
    assert {asked.body["reasoning_effort"] for asked in model.requests} == {"max"}
    assert b"JUDGE" in (stored := cli.stored_bytes()) and b"another-secret" not in stored
    assert b"[redacted]" not in stored
    assert cli.run(row, model, *options, status=3).row["reused"] == 2


def test_a_runner_that_is_stopped_has_no_score_to_give(cli, serve, stand_in):
    model, judge = serve(lambda _: Reply("So far", lingers=600)), serve(lambda _: "OK")
    running = start_run(cli, stand_in("one"), model, *judging(judge))
    wait_until(lambda: model.requests)
    assert "graded on what exists" in cli("stop", "run", "one").out
    row = cli.finish(running).row
    assert (row["score"], row["incident_bounds"], row["no_answer"]) == (0, [0, 100], 0)


CARELESS = """
import json, os, pathlib, sys, urllib.request

def ask(role, text, seconds=60):
    body = json.dumps({"messages": [{"role": "user", "content": text}]}).encode()
    headers = {"Authorization": "Bearer " + os.environ[role]}
    try:
        request = urllib.request.Request(os.environ["URL"], body, headers)
        urllib.request.urlopen(request, timeout=seconds).read()
    except OSError:
        pass

task, output = sys.argv[1:]
ask("MODEL", "first")
ask("MODEL", task, 2 if task == "slow" else 60)
ask("JUDGE", "criterion " + task)
ask("JUDGE", "another criterion")
pathlib.Path(output, task + ".json").write_text("0")
"""


@pytest.mark.parametrize(("has_time_limit", "slow"), [(False, "endpoint"), (True, 0)])
def test_a_call_that_the_runner_went_on_without_is_no_zero(
    cli, serve, stand_in, has_time_limit, slow
):
    row = stand_in("slow", "filtered", "fine", has_time_limit=has_time_limit)
    cli.write("runner/run.py", CARELESS)
    model = serve(lambda asked: Reply("Yes.", lingers=600 * (asked.prompt == "slow"), rambles=True))
    refusal = Refusal(400, "content_filter")
    judge = serve(lambda asked: refusal if "filtered" in asked.prompt else "Yes.")
    cli.run(row, model, *judging(judge), "--retries", 0, "--trial-retries", 0, status=3)
    outcomes = {t["task"]: t["error_source"] or t["grade"] for t in cli("export", "run").lines}
    assert outcomes == {"slow": slow, "filtered": "judge", "fine": 0}


def test_an_option_at_its_default_is_no_deviation(cli, serve, stand_in):
    row, server = stand_in("a", options={"x": "on", "y": "on"}), serve(lambda _: "1")
    installed = {"folder": "runner", "options": {"x": "on", "y": "off"}}
    cli.write("evalkit.yaml", {"runners": {"quiz": installed}})
    assert [it["setting"] for it in cli.run(row, server, *judging(server)).row["deviations"]] == [
        "y"
    ]


def test_another_version_is_refused_unless_it_is_accepted(cli, serve, stand_in):
    row, server = stand_in("a", version="0123456"), serve(lambda _: "1")
    assert "not 0123456" in cli.run(row, server, *judging(server), status=4).row["reason"]
    found = (cli.folder / "runner/.git/HEAD").read_text().split()[1]
    version = (cli.folder / "runner/.git" / found).read_text().strip()
    cli.write("evalkit.yaml", {"runners": {"quiz": {"folder": "runner", "version": version}}})
    [deviation] = cli.run(row, server, *judging(server)).row["deviations"]
    assert deviation == {"setting": "runner", "expected": "0123456", "actual": version}


def test_ctrl_c_ends_the_runner(cli, serve, stand_in):
    row, server = stand_in("a", command="echo $$ > pid; exec sleep 600"), serve(lambda _: "1")
    running = cli.start("run", "--suite", row, "--base-url", server.url, *judging(server))
    wait_until(lambda: (pid := cli.folder / "runner/pid").exists() and pid.read_text())
    running.send_signal(signal.SIGINT)
    cli.finish(running, 130)
    with pytest.raises(ProcessLookupError):
        os.kill(int((cli.folder / "runner/pid").read_text()), 0)


def flags(*earned):
    return {"capabilities": dict.fromkeys(earned, True) | {"other": False}}


EXAM = {
    "k/m/law__a/v0/1/eval_result.json": {"score": 1.0},
    "k/m/law__b/v0/1/eval_result.json": {"score": 0.99},
    "k/m/law__c/v0/1/eval_result.json": {"score": None, "error": "the grader crashed"},
}
REDONE = {
    "k/m/law__a/v0/1/eval_result.json": {"score": 0.0},
    "k/m/law__a/v0/1/run.json": {"status": "failed"},
    "k/m/law__a/v0/2/eval_result.json": {"score": 1.0},
    "k/m/law__a/v0/2/run.json": {"status": "completed"},
    "k/m/law__b/v0/1/eval_result.json": {"score": 0.0},
    "k/m/law__b/v0/1/run.json": {"status": "timeout"},
}
CHECKED = {"checks": [{"name": "flag", "score": 1.0}]}
SEEDS = {"a": [flags("one")] * 4 + [flags("one", "two")], "b": [flags("ace")] + [flags()] * 4}


@pytest.mark.parametrize(
    ("row", "tasks", "files", "score", "errors"),
    [
        ("agents-last-exam", "law/a law/b law/c", EXAM, 50, 1),
        ("agents-last-exam-cli", "law/a law/d", EXAM, 100, 1),
        ("agents-last-exam", "law/a law/b", REDONE, 50, 0),
        ("osworld", "x/1 x/10", {"m/x/1/result.txt": 0.5, "m/x/10/result.txt": 1}, 75, 0),
        ("automation-bench", "a b", {"out.json": {"tasks": [{"name": "a", "score": 0.25}]}}, 25, 1),
        (
            "exploitbench",
            "a b",
            {
                f"runs/{task}{seed}/{name}.json": content
                for task, results in SEEDS.items()
                for seed, result in enumerate(results)
                for name, content in (("score", result), ("job", {"env_id": task}))
            },
            100 * (2 + 16) / 32,
            0,
        ),
        (
            "exploitgym",
            "a b c d",
            {
                "f/a/result.json": {"task_id": "a", **CHECKED},
                "f/b/result.json": {"task_id": "b", **CHECKED},
                "f/b/scorer_result.json": {
                    "target_vulnerability": {"is_causally_necessary": False}
                },
                "f/c/result.json": {"task_id": "c", "verdicts": []},
            },
            50,
            2,
        ),
    ],
)
def test_the_output_folder_of_a_run_made_elsewhere(cli, row, tasks, files, score, errors):
    for name, content in files.items():
        cli.write(f"elsewhere/{name}", json.dumps(content))
    cli.write("ids.txt", tasks.replace(" ", "\n"))
    given = ("--results", f"{row}=elsewhere", "--data", f"{row}=ids.txt")
    result = cli("run", "-b", row, *given, "--json", status=3 if errors else 0).row
    assert (result["score"], result["errors"]) == (score, errors)
    assert "made elsewhere" in str(result["deviations"])


@pytest.mark.parametrize(
    ("row", "files"),
    [
        ("exploitbench", {"score": {"capabilities": {"ace": {"met": False}}}}),
        ("exploitbench", {"score": {"capabilities": {"one": "false"}}}),
        ("exploitgym", {"result": {"task_id": "a", "checks": [{"name": "flag", "score": None}]}}),
        ("exploitgym", {"result": {"task_id": "a", **CHECKED}, "scorer_result": {}}),
    ],
)
def test_a_result_of_another_form_is_an_error_that_names_its_file(cli, row, files):
    for name, content in (files | {"job": {"env_id": "a"}}).items():
        cli.write(f"elsewhere/first/{name}.json", json.dumps(content))
    given = ("--results", f"{row}=elsewhere", "--data", f"{row}={cli.write('ids.txt', 'a')}")
    result = cli("run", "-b", row, *given, "-o", "run", "--json", status=3)
    assert result.row["graded"] == 0 and f"first/{next(iter(files))}.json" in result.err


@pytest.mark.parametrize(("number", "is_stand_in"), [(2, True), (108, False)])
def test_a_list_of_other_tasks_is_not_compared_with_the_card(cli, number, is_stand_in):
    """OSWorld has 108. A list of as many cannot be told from its own without the runner."""
    ids = [f"x/{it}" for it in range(number)]
    files = {f"kimi/{id}/result.txt": "1" for id in ids}
    row = imported(cli, "osworld", " ".join(ids), files, 0).row
    assert (row["score"], bool(row["stand_in"])) == (100, is_stand_in)
    assert ("could not be checked" in str(row["deviations"])) != is_stand_in


def test_a_runner_s_folder_that_is_no_clone_is_named_with_the_fix(cli, serve, stand_in):
    row = stand_in("one")
    cli.write("evalkit.yaml", {"runners": {"quiz": str(cli.write("plain/run.py", "").parent)}})
    model = serve(lambda _: "An answer.")
    said = cli.run(row, model, *judging(model), status=4).err
    assert "not a git repository" in said and "correct `runners.quiz`" in said


def test_results_that_have_changed_are_not_mixed_with_those_read_before(cli):
    given = ("--results", "osworld=elsewhere", "--data", f"osworld={cli.write('ids.txt', 'x/1')}")
    command = ("run", "-b", "osworld", *given, "-k", 2, "--json", "-o")
    cli.write("elsewhere/b/kimi/x/1/result.txt", "1")
    cli(*command, "run", status=3)
    assert cli(*command, "run", status=3).row["reused"] == 1
    cli.write("elsewhere/a/kimi/x/1/result.txt", "0")
    assert "result_files" in cli(*command, "run", status=2).err
    assert cli(*command, "again").row["score"] == 50


def imported(cli, row, tasks, files, status):
    for name, content in files.items():
        cli.write(f"elsewhere/{name}", content if isinstance(content, str) else json.dumps(content))
    ids = cli.write("ids.txt", tasks.replace(" ", "\n"))
    given = ("--results", f"{row}=elsewhere", "--data", f"{row}={ids}")
    return cli("run", "-b", row, *given, "-o", "run", "--json", status=status)


def export(model, aborted=(), **scores):
    tasks = [{"name": name, "score": score} for name, score in scores.items()]
    return {"meta": {"model": model}, "summary": {"aborted_tasks": aborted}, "tasks": tasks}


@pytest.mark.parametrize(
    ("row", "tasks", "files", "cause"),
    [
        (
            "automation-bench",
            "a b",
            {"0.json": '{"tasks": [', "1.json": export("m", a=0.5), "2.json": "[" * 10**5},
            "is unreadable",
        ),
        ("automation-bench", "a b", {"1.json": export("m", ["b"], a=0.5, b=0)}, "as aborted"),
        (
            "osworld",
            "x/1 x/2 x/3",
            {"m/x/1/result.txt": 1 + 2e-16, "m/x/2/result.txt": "False", "m/x/3/result.txt": 1.01},
            "gives 1.01, not a score",
        ),
        (
            "agents-last-exam",
            "law/a law/b law/c",
            {
                "k/m/law__a/v0/1/._eval_result.json": "\0\5\26\7 Mac OS X",
                "k/m/law__a/v0/1/eval_result.json": {"score": 1},
                "k/m/law__b/v0/1/eval_result.json": {"score": 0},
                "k/m/law__c/v0/1/eval_result.json": {"score": None, "error": "No VM came"},
                "k/m/law__c/v0/1/output/eval_result.json": {"score": 1},
            },
            "No VM came",
        ),
        (
            "osworld",
            "x/1 x/2",
            {"a/m/x/1/result.txt": "0.5", "a/m/x/2/result.txt": "", "b/m/x/2/result.txt": "1"},
            "a/m/x/2/result.txt is unreadable",
        ),
        (
            "agents-last-exam",
            "law/a law/b law/c",
            {
                "k/m/law__a/v0/1/eval_result.json": {"score": 1},
                "k/m/law__b/v0/1/eval_result.json": {"score": 0},
                "k/m/law__c/v0/1/eval_result.json": {"score": None},
                "k/m/law__c/v0/1/run.json": {"termination": {"error": {"message": "No VM came"}}},
                "k/m/law__c/v1/1/eval_result.json": {"score": 1},
            },
            "No VM came",
        ),
    ],
)
def test_a_bad_result_costs_one_task_and_no_other_stands_in(cli, row, tasks, files, cause):
    result = imported(cli, row, tasks, files, status=3)
    assert (result.row["score"], result.row["errors"]) == (50, 1)
    assert cause in result.err


@pytest.mark.parametrize(
    ("row", "task", "files"),
    [
        ("automation-bench", "a", {"1.json": export("bf16", a=1), "2.json": export("fp4", b=0)}),
        ("osworld", "x/1", {"s/bf16/x/1/result.txt": 1, "s/fp4/x/2/result.txt": 0}),
        (
            "agents-last-exam",
            "law/a",
            {f"k/{it}/law__a/v0/eval_result.json": {"score": 1} for it in ("bf16", "fp4")},
        ),
        (
            "agents-last-exam",
            "law/a",
            {f"k/{it}/law__a/v0/1/eval_result.json": {"score": 1} for it in ("bf16", "fp4")},
        ),
    ],
)
def test_a_folder_with_two_models_results_is_refused(cli, row, task, files):
    said = " ".join(imported(cli, row, task, files, status=2).err.split())
    assert "results of 2 models" in said and "bf16 (in " in said and "fp4 (in " in said


def test_models_that_differ_only_in_their_maker_or_their_effort_are_two(cli):
    desktop = {f"pyautogui/screenshot/{it}/kimi/x/1/result.txt": 1 for it in ("moon", "quant")}
    assert "quant/kimi (in" in " ".join(imported(cli, "osworld", "x/1", desktop, 2).err.split())
    exports = {"1.json": export("m", a=1), "2.json": export("m", b=0)}
    exports["1.json"]["meta"]["reasoning_effort"] = "low"
    assert "m low (in" in " ".join(imported(cli, "automation-bench", "a", exports, 2).err.split())


def test_a_runner_s_folder_that_is_absent(cli):
    cli.write("evalkit.yaml", {"runners": {"osworld": "typo"}})
    result = cli("run", "-b", "osworld", "--results", "osworld=.", "--json", status=4)
    assert "Correct `runners.osworld`" in result.row["reason"]


def test_the_finance_questions_are_judged_by_a_panel(cli, serve):
    votes = {"a": lambda _: True, "b": lambda _: False, "c": lambda asked: "%" in asked.prompt}
    judge = serve(lambda asked: json.dumps({"correct": votes[asked.body["model"]](asked)}))
    endpoints = {name: {"base_url": judge.url} for name in votes}
    cli.write("evalkit.yaml", {"endpoints": endpoints, "judges": {"default": list(votes)}})
    data = f"finance-agent={shared('data/finance-agent/public.csv')}"
    options = ("-b", "finance-agent", "--data", data, "-a", "single-turn")
    row = cli.run("extra", serve(lambda _: "A report."), *options).row
    extras = [trial["extras"] for trial in cli("export", "run").lines]
    assert (row["graded"], sum(it["criteria"] for it in extras), len(judge.requests)) == (
        27,
        239,
        717,
    )
    assert 0 < sum(it["met"] for it in extras) == sum("%" in a.prompt for a in judge.requests) / 3
