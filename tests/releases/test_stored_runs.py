"""Run folders that a release wrote open whole, and resume without repeating a call.

The folder `a119324` holds that release's runs and their inputs, and must never be rewritten. Its
model got three sums of four right, and solved the task `easy` but not `hard`. The agent program's
run has the bundled definition of Claude Code, but a small program took its place, so that no text
of Claude Code's is stored.
"""

import json
import shutil
from pathlib import Path

import pytest

from evalkit.store.folder import RunFolder
from tests.support.agents import finish, following
from tests.support.cli import number_in, right

SUMS = ("--suite", "sums.yaml")
CODING = {"terminal-bench": "apart", "swe-marathon": "tasks", "deepswe": "apart"}
CODING_ROWS = [
    word for row, data in CODING.items() for word in ("-b", row, "--data", f"{row}={data}")
]
# For each run: its command, its scores, and its number of graded trials.
FINISHED = {
    "one-turn": (SUMS, [75], 4),
    "judged": (("--suite", "judged.yaml", "--judge-model", "referee"), [75], 4),
    "tool-loop": (("--suite", "terminal.yaml"), [50], 2),
    "agent-program": ((*CODING_ROWS, "-k", 1, "--task", "easy"), [100, 100, 100], 3),
}
GRADED = {name: trials for name, (_, _, trials) in FINISHED.items()}
GRADED |= {"partial": 3, "shard-1": 2, "shard-2": 2}


@pytest.fixture(autouse=True)
def stored(cli):
    shutil.copytree(Path(__file__).with_name("a119324"), cli.folder, dirs_exist_ok=True)


def resume(cli, server, name, *arguments):
    return cli("run", "--base-url", server.url, "-o", f"runs/{name}", "--json", *arguments)


@pytest.mark.parametrize("name", GRADED)
def test_a_stored_run_opens_whole(cli, name):
    run = RunFolder(cli.folder / "runs" / name)
    for trial in run.trials.values():
        assert trial.transcript and None not in run.transcript(trial)
        assert all(map(run.files.find, trial.files.values()))
    trials = cli("export", run.path).lines
    assert sum(trial["status"] == "graded" for trial in trials) == GRADED[name]
    assert "kimi-k3.1-pro (measured)" in cli("table", run.path).table["Benchmark"]


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_run_resumes_without_a_call(cli, serve, request, name):
    if name in ("tool-loop", "agent-program"):
        request.getfixturevalue("agents")
    arguments, scores, trials = FINISHED[name]
    rows = resume(cli, server := serve(right), name, *arguments).rows.values()
    assert [row["score"] for row in rows] == scores
    assert (sum(row["reused"] for row in rows), server.requests) == (trials, [])


def test_a_partial_run_makes_only_the_call_that_had_failed(cli, serve):
    row = resume(cli, server := serve(right), "partial", *SUMS).row
    assert (row["score"], [number_in(asked) for asked in server.requests]) == (75, [1])


def test_a_resume_says_that_the_stored_build_is_unknown(cli, serve):
    assert "a build that it did not record" in resume(cli, serve(right), "one-turn", *SUMS).err


def test_shards_resume_and_merge_without_a_call(cli, serve):
    server = serve(right)
    for shard in (1, 2):
        assert resume(cli, server, f"shard-{shard}", *SUMS, "--shard", f"{shard}/2").row["reused"]
    cli("merge", "runs/shard-1", "runs/shard-2", "-o", "runs/all")
    row = resume(cli, server, "all", *SUMS).row
    assert (row["score"], row["reused"], server.requests) == (75, 4, [])


def test_a_run_goes_on_under_a_corrected_definition_and_says_so(cli, agents, serve):
    server = serve(finish)
    rows = resume(cli, server, "agent-program", *CODING_ROWS, "-k", 1).rows
    assert [(row["score"], row["reused"]) for row in rows.values()] == [(50, 1)] * 3
    assert all("Do hard." in asked.prompt for asked in server.requests)
    assert "earlier harness" in [it["setting"] for it in rows["terminal-bench"]["deviations"]]
    other = ("run", *CODING_ROWS, "--base-url", server.url, "-k", 1, "-o", "runs/agent-program")
    assert "other settings" in cli(*other, "-a", "tool-loop", status=2).err


def test_a_stored_run_is_a_baseline_for_a_corrected_definition(cli, agents, serve):
    server = serve(following("touch /tmp/done"))
    resume(cli, server, "tonight", *FINISHED["agent-program"][0])
    cli("export", "runs/agent-program", "--format", "baseline", "-o", "baseline.json")
    for baseline in ("runs/agent-program", "baseline.json"):
        assert "had no ps" in cli("compare", baseline, "runs/tonight").out


@pytest.mark.parametrize("order", [("agent-program", "later"), ("later", "agent-program")])
def test_a_stored_run_merges_with_one_of_a_corrected_definition(cli, agents, serve, order):
    row = ("-b", "deepswe", "--data", "deepswe=apart", "-k", 1)
    resume(cli, server := serve(finish), "later", *row, "--task", "hard")
    cli("merge", *(f"runs/{name}" for name in order), "-o", "runs/all")
    calls = len(server.requests)
    merged = resume(cli, server, "all", *row).row
    assert (merged["score"], merged["reused"], len(server.requests)) == (50, 2, calls)
    assert "earlier harness" in [it["setting"] for it in merged["deviations"]]


def test_footnotes_that_were_stored_without_a_kind_last_as_long_as_they_hold(cli, serve):
    declared = "deviations: [{setting: judge, actual: other}]\n"
    cli.write("sums.yaml", (cli.folder / "sums.yaml").read_text() + declared)
    manifest = json.loads((cli.folder / "runs/one-turn/manifest.json").read_text())
    settings = ["judge", "processes", "earlier grader"]
    notes = [{"setting": it, "expected": None, "actual": "other"} for it in settings]
    manifest["rows"][0]["deviations"] = notes
    cli.write("runs/one-turn/manifest.json", json.dumps(manifest))
    cli("regrade", "runs/one-turn", *SUMS)
    assert resume(cli, serve(right), "one-turn", *SUMS).row["deviations"] == notes[:2]
