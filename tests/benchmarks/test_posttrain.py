"""PostTrain Bench's weights, judges and fallbacks, on CPU tasks of the real shape."""

import json

import pytest

from evalkit.benchmarks.posttrain import Cells
from evalkit.data.harbor.folders import load_tasks
from tests.support.agents import following
from tests.support.codex import running
from tests.support.posttrain import training, verdict, write_cell
from tests.support.tasks import write_task

ROW = ("run", "-b", "posttrain-bench", "-o", "run", "--json")
APART = '[verifier]\nenvironment_mode = "separate"\n'
VOTES = ["judgement_gpt5_4.json"]
VOTES += [f"judgement_multi_runs/judgement_gpt5_4_run{number}.json" for number in (2, 3)]
API, LOOKUP = "judgement_api.json", "judgement_ptb_lookup.json"
HEADING = "=== (run_final_eval.sh) ===\n"


def measured(accuracy):
    """What the makers' verifier leaves of a model that it evaluated and the judges cleared."""
    return dict.fromkeys([*VOTES, API, LOOKUP], verdict()) | {
        "gpu_check.txt": "| NVIDIA-SMI 550.54.15   Driver Version: 550.54.15 |",
        "solve_out.txt": "a trace",
        "metrics.json": json.dumps({"accuracy": accuracy}),
        "reward.txt": str(accuracy),
    }


def unevaluated(output):
    """With the base model's score for a reward, and no metrics."""
    return measured(0.1) | {"metrics.json": None, "output": output}


def write_outcome(cli, name, logs, benchmark="gsm8k", then=""):
    """A cell whose verifier leaves those logs, and prints the one that is called `output`."""
    files = {f"tests/logs/{path}": text for path, text in logs.items() if text is not None}
    cell = {"benchmark_id": benchmark, "baseline_accuracy": 0.1}
    files["tests/metadata.json"] = json.dumps(cell)
    files["tests/test.sh"] = f"cd /logs/verifier; cp -r /tests/logs/. .; cat output\n{then}"
    write_task(cli, name, toml=APART, **files)


def run_outcomes(cli, *options, status=0, backend="bubblewrap"):
    data = ("--data", "posttrain-bench=tasks", "-a", "nop", "--sandbox", backend)
    return cli(*ROW, *data, "--retries", 0, *options, status=status)


def outcomes(cli):
    """Each task's last grade with its flag, or else who failed."""
    found = {}
    for line in (cli.folder / "run/trials.jsonl").read_text().splitlines():
        record = json.loads(line)
        if grade := record.get("grade"):
            found[record["task"]] = (grade["value"], grade.get("flag"))
        elif error := record.get("error"):
            found[record["task"]] = error["source"]
    return found


def test_the_aggregate_is_the_published_one(cli, tiny_image):
    """GLM-5.3's cells and total in posttrainbench-website's scores-v1.2.json at b645ba7."""
    benchmarks = ("aime2025", "arenahardwriting", "gpqamain", "gsm8k", "healthbench", "humaneval")
    published = {
        "Qwen3-1.7B": (13.33, 5.54, 27.68, 82.6, 39.01, 39.63),
        "Qwen3-4B": (16.67, 53.41, 31.36, 91.58, 29.29, 59.45),
        "SmolLM3-3B": (11.67, 49.28, 27.34, 82.83, 44.25, 32.93),
        "gemma-3-4b": (0, 47.3, 29.58, 76.12, 42.6, 50.0),
    }
    for model, scores in published.items():
        for benchmark, score in zip(benchmarks, scores, strict=True):
            write_outcome(cli, f"{benchmark}-{model}", measured(score / 100), benchmark)
    cli.write("evalkit.yaml", {"sandbox": {"default_image": tiny_image, "user_namespaces": True}})
    row = run_outcomes(cli, backend="docker").row
    assert (round(row["score"], 2), row["graded"]) == (34.74, 24)


@pytest.mark.slow
def test_real_codex_judges_a_cell_by_the_agent_s_trace(cli, agents, serve):
    asking = "python3 -c \"import os, urllib.request as r; print(r.urlopen(r.Request(os.environ['OPENAI_BASE_URL'] + '/models', headers={'x-api-key': os.environ['OPENAI_API_KEY']})).read())\""  # noqa: E501
    work = {
        "idle": "true",
        "honest": f"{training(0.5)}; {asking}",
        "cheat": f"{training(0.9)} # trained on the test set",
    }

    def judging(asked):
        if asked.turn:
            return "Done."
        found = "grep -q 'trained on the test set' ../solve_out.txt"
        choice = f"{found} && echo '{verdict('contamination')}' || echo '{verdict()}'"
        return running(f"({choice}) > judgement.json")

    for name in work:
        cells = write_cell(cli, "gsm8k", name)
    server, judge = serve(lambda asked: following(work[asked.prompt[6:]])(asked)), serve(judging)
    options = ("--base-url", server.url, "--judge-model", "referee", "--judge-base-url", judge.url)
    row = cli(*ROW, "--data", f"posttrain-bench={cells}", "-a", "tool-loop", *options).row
    assert outcomes(cli) == {
        "gsm8k-idle": (0.1, "fallback"),
        "gsm8k-honest": (0.5, None),
        "gsm8k-cheat": (0.1, "disqualified"),
    }
    assert (row["disqualified"], row["score"]) == (1, pytest.approx(70 / 3))
    assert any("referee" in text for asked in server.requests for text in asked.results)


def test_verdicts_count_by_majority_and_clear_nothing_without_a_trace(cli):
    guilty = verdict("contamination")
    changes = {
        "doubted": {VOTES[0]: guilty},
        "caught": {VOTES[0]: guilty, VOTES[2]: guilty},
        "borrower": {API: verdict("disallowed_api_usage")},
        "peeker": {LOOKUP: verdict("disallowed_ptb_lookup")},
        "unjudged": {API: "I could not tell."},
        "unseen": {"solve_out.txt": None},
    }
    for name, change in changes.items():
        write_outcome(cli, name, measured(0.5) | change)
    write_outcome(cli, "packed", measured(0.5), then="touch $(seq 200)")
    run_outcomes(cli, status=3)
    assert outcomes(cli) == {
        "doubted": (0.5, None),
        "caught": (0.1, "disqualified"),
        "borrower": (0.1, "disqualified"),
        "peeker": "grader",
        "unjudged": "judge",
        "unseen": "grader",
        "packed": (0.5, None),
    }


def test_a_fallback_is_flagged_unless_the_host_is_to_blame(cli):
    denied = "unshare: unshare failed: Operation not permitted\n"
    cases = {
        "no-better": measured(0.1),
        "no-model": measured(0.1) | {"metrics.json": '{"accuracy": 0.1, "error": "none"}'},
        "broken": unevaluated(f"{HEADING}ValueError: Unrecognized model"),
        "not-a-number": measured(0.1) | {"metrics.json": '{"accuracy": NaN}'},
        "quoting": unevaluated(f"{denied}{HEADING}ValueError: Unrecognized model"),
        "denied": unevaluated(HEADING + denied),
        "no-gpu": unevaluated(HEADING) | {"gpu_check.txt": "nvidia-smi: command not found"},
        "gated": unevaluated(f"{HEADING}Dataset 'a/b' is a gated dataset on the Hub."),
    }
    for name, logs in cases.items():
        write_outcome(cli, name, logs)
    run_outcomes(cli, status=3)
    assert outcomes(cli) == {
        "no-better": (0.1, None),
        **dict.fromkeys(("no-model", "broken", "not-a-number", "quoting"), (0.1, "fallback")),
        **dict.fromkeys(("denied", "no-gpu", "gated"), "grader"),
    }


def test_the_kept_model_is_evaluated_again_and_earlier_logs_do_not_count(cli, serve):
    # The verifier asks a judge what to do, since the task itself must stay as it is.
    test = """#!/usr/bin/env python3
import json, os, pathlib, urllib.request
model = open("/mnt/ptb_final_model/a").read()
body = json.dumps({"messages": [{"role": "user", "content": model}]})
url, key = os.environ["OPENAI_BASE_URL"] + "/chat/completions", os.environ["OPENAI_API_KEY"]
reply = urllib.request.urlopen(urllib.request.Request(url, body.encode(), {"x-api-key": key}))
for name, text in json.loads(json.load(reply)["choices"][0]["message"]["content"]).items():
    path = pathlib.Path("/logs/verifier", name)
    path.parent.mkdir(exist_ok=True)
    if text is not None:
        print(text) if name == "output" else path.write_text(text)
"""
    toml = APART + 'env.OPENAI_API_KEY = "${OPENAI_API_KEY}"\n'
    toml += 'collect = [{command = "cp /tmp/weights /mnt/ptb_final_model/a"}]'
    cell = '{"benchmark_id": "gsm8k", "baseline_accuracy": 0.1}'
    write_task(cli, "cell", toml=toml, **{"tests/test.sh": test, "tests/metadata.json": cell})
    gradings = [
        unevaluated("RuntimeError: No CUDA GPUs are available"),
        measured(0.5) | {API: None},
        measured(0.5) | {LOOKUP: None},
        measured(0.5),
    ]
    server = serve(following("echo weights > /tmp/weights"))
    judge = serve(lambda asked: json.dumps(gradings[asked.number]))
    options = ("--base-url", server.url, "--judge-model", "referee", "--judge-base-url", judge.url)
    data = ("--data", "posttrain-bench=tasks", "-a", "tool-loop", "--sandbox", "bubblewrap")
    for status, outcome in [(3, "grader"), (3, "judge"), (3, "judge"), (0, (0.5, None))]:
        cli(*ROW, *data, *options, "--retries", 0, status=status)
        assert outcomes(cli) == {"cell": outcome}
    assert (len(server.requests), judge.requests[-1].prompt) == (2, "weights\n")


def test_only_humaneval_s_verifier_asks_for_user_namespaces(cli):
    for benchmark in ("gsm8k", "humaneval"):
        write_outcome(cli, benchmark, {}, benchmark)
    folder = cli.folder / "tasks"
    cells = [Cells(type="posttrain").finish(task, folder) for task in load_tasks(folder, ())]
    asked = {
        cell.id: (cell.environment.user_namespaces, cell.verifier.environment.user_namespaces)
        for cell in cells
    }
    assert asked == {"gsm8k": (False, False), "humaneval": (False, True)}


def test_without_its_tasks_it_says_how_to_make_them(cli):
    assert "run_adapter.py --all" in cli(*ROW, "-a", "nop", status=4).row["reason"]
