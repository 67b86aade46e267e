"""The public functions, and the plan that they are built on."""

import asyncio
import dataclasses
import inspect
import subprocess
import sys
import tomllib

import pytest
from ray import cloudpickle

import evalkit
from evalkit.api import preview
from evalkit.catalog.options import RunOptions
from evalkit.cli import cli as commands
from tests.doctor.deployment import Deployment
from tests.e2e.test_docs import example
from tests.support.cli import ROOT, number_in, right


@pytest.fixture(autouse=True)
def in_the_folder(cli, monkeypatch):
    monkeypatch.chdir(cli.folder)
    monkeypatch.setenv("EVALKIT_CACHE_DIR", cli.variables["EVALKIT_CACHE_DIR"])


def test_the_manuals_example_runs(cli, serve):
    script = example("python.md", "python").replace(
        "http://localhost:8000/v1", serve(Deployment()).url
    )
    script = script.replace("doctor(", "doctor(sandbox='bubblewrap', ")
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "trials per run" in done.stdout and "| max (measured) | low (measured) |" in done.stdout


def test_dir_lists_the_public_names_and_importing_loads_no_command_line():
    assert {"run", "load", "table", "compare", "doctor", "__version__"} <= {*dir(evalkit)}
    assert all(hasattr(evalkit, name) for name in dir(evalkit))
    script = "import evalkit as e, sys; e.run; print(e.__version__, 'evalkit.cli' in sys.modules)"
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == [project["version"], "False"]


@pytest.mark.parametrize(
    ("name", "about_output"),
    [
        ("run", {"as_json", "published", "yes", "allow_skips"}),
        ("doctor", {"as_json"}),
        ("compare", {"as_json", "form"}),
    ],
)
def test_each_option_of_a_command_is_a_typed_keyword(name, about_output):
    keywords = inspect.signature(getattr(evalkit, name)).parameters
    assert keywords.keys() == {it.name for it in commands.commands[name].params} - about_output
    assert all(it.annotation is not it.empty for it in keywords.values())


def test_the_functions_give_what_the_commands_print(cli, serve):
    row, good = cli.sums(40), serve(right)
    bad = serve(lambda asked: right(asked) if number_in(asked) < 10 else "Answer: 0")
    plan = evalkit.run(row, base_url=good.url, dry_run=True)
    assert plan == cli("run", "-s", row, "--base-url", good.url, "--dry-run", "--json").json
    assert not good.requests and not (cli.folder / "results").exists()
    for label, server in (("good", good), ("bad", bad)):
        evalkit.run(row, base_url=server.url, output=label, label=label)
    verdicts = evalkit.compare("good", cli.folder / "bad", margin={"sums": 5})
    printed = cli("compare", "good", cli.folder / "bad", "--margin", "sums=5", "--json", status=1)
    assert verdicts == printed.json and verdicts["benchmarks"][0]["difference"] == -75
    both = evalkit.load("good", "bad")
    assert both.groupby("label").grade.mean().to_dict() == {"good": 1, "bad": 0.25}
    assert list(both.columns) == ["run", "label", *evalkit.load(run="good").columns]
    assert list(evalkit.load(["good"]).columns) == list(both.columns)


def test_loose_values_and_variables_still_work(cli, serve, monkeypatch):
    monkeypatch.setenv("EVALKIT_BASE_URL", serve(right).url)
    monkeypatch.setenv("EVALKIT_REPEATS", "9")
    loose = {"limit": "4", "repeats": 2, "deadline": "1h", "shard": "1/1", "label": 7}
    copy = f"sums={cli.sums().with_suffix('.jsonl')}"
    summary = evalkit.run(["sums.yaml"], data=copy, quick=None, model=False, **loose)
    assert (summary["label"], summary["benchmarks"][0]["graded"]) == ("7", 8)


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda: evalkit.run("smoke", temperature=float("nan")), "--temperature"),
        (lambda: evalkit.run("smoke", deadline="soon"), "90s, 45m or 5h30m, not 'soon'"),
        (
            lambda: evalkit.run("smoke", sandbox="dokcer"),
            "one of docker, podman, kubernetes, bubblewrap",
        ),
        (lambda: evalkit.run("smoke", data=["sums"]), "ID=PATH"),
        (lambda: evalkit.doctor(time_limit=0), "--time-limit"),
        (lambda: evalkit.doctor(modle="x"), "Did you mean 'model'"),
        (lambda: evalkit.compare("a", "b", margin=-1), "--margin"),
        (lambda: evalkit.load("absent"), "not a run folder"),
        (lambda: evalkit.run("smoke", limit=True), "--limit"),
        (lambda: evalkit.run("smoke", dry_run="perhaps"), "'dry_run': it should be a valid bool"),
        (lambda: evalkit.doctor(time_limit="30s"), "'time_limit': it should be a valid number"),
        (lambda: evalkit.compare("a", None), "'candidate'"),
        (lambda: evalkit.load(None), "'run'"),
        (lambda: evalkit.load("a", ["b"]), "'more'"),
        (lambda: evalkit.table(["a", "b"]), "'runs'"),
    ],
)
def test_bad_input_is_an_evalkit_error(call, said):
    with pytest.raises(evalkit.EvalkitError, match=said):
        call()


def test_a_plan_is_frozen_and_survives_pickling_without_the_key(cli, monkeypatch):
    monkeypatch.setenv("EVALKIT_API_KEY", "sk-kept-out-of-plans")
    row = cli.sums(grader="judge")
    cli.write("sums.jsonl", [{"id": "long", "question": "1 + 1" + " " * 50_000, "answer": "2"}])
    given = {"suite": row, "base_url": "http://127.0.0.1:9/v1", "judge_model": "referee"}
    plan, _ = asyncio.run(preview(RunOptions.of(given)))
    for part, field in ((plan, "rows"), (plan.rows[0], "reason"), (plan.model, "model")):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(part, field, None)
    packed = cloudpickle.dumps(plan)
    assert b"kept-out" not in packed
    assert len(cloudpickle.loads(packed).rows[0].tasks[0].prompt.rstrip(" ")) == 5
