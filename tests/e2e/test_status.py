"""`evalkit status`, on runs that are going, finished, stopped, killed and copied."""

import fcntl
import json
import shutil
import signal
import threading

import pytest

from evalkit.store.activity import is_in_use, read_activity
from evalkit.store.disk import locked
from tests.support.cli import ROOT, number_in, right, wait_until
from tests.support.server import Refusal
from tests.support.watching import never, start_run, wait_for_running, words

RELEASED = ROOT / "tests/releases/a119324/runs"
ODD_ID = "odd\x1b]0;title\x07\x9b[red]"


def test_a_run_is_followed_while_it_goes_and_never_mistaken_once_it_is_killed(cli, serve):
    def script(asked):
        """Two right, of which one leaks its thought, one wrong, one error, and one that hangs."""
        leaked = "<think>private</think>Answer: 2"
        answers = {1: leaked, 2: "Answer: 0", 3: Refusal(500, "private")}
        return never() if number_in(asked) == 4 else answers.get(number_in(asked), right(asked))

    suite, server, folder = cli.sums(5, confidential=True), serve(script), cli.folder / "run"
    data = cli.folder / "sums.jsonl"
    data.write_text(data.read_text().replace('"t4"', json.dumps(ODD_ID)))
    running = start_run(cli, suite, server, "--retries", 0, "--budget-tokens", 1000)
    wait_for_running(folder, (ODD_ID, 0, "working", 0))

    going = cli("status", "run").out
    assert going.startswith("Going: a run of kimi-k3.1-pro")
    for expected in (
        "Trials Score so far Errors Tokens Left",
        "4/5 66.7 1 45 0:00:",
        "Errors: 1 endpoint. `evalkit show run`",
        "Spent: 45 of 1,000 tokens",
        "output tokens a second",
        "(leaked_markup: upgrade the server",
        "1 running Repeat Phase Steps Time sums/odd ]0;title [red] 0 working 0 0:00:",
    ):
        assert expected in words(going)
    assert "\x1b" not in going and "private" not in going and "+ 1" not in going
    as_json = cli("status", "run", "--json")
    [trial] = as_json.json["running"]
    assert "\x9b" not in as_json.out + going
    assert trial.pop("seconds") > 0
    assert trial == {
        "benchmark": "sums",
        "task": ODD_ID,
        "repeat": 0,
        "phase": "working",
        "steps": 0,
    }
    assert len(read_activity(folder).running[0].transcript) == 1

    shutil.copytree(folder, cli.folder / "copy", ignore=shutil.ignore_patterns(".*.json.*"))
    assert cli("status", "copy").out.startswith("Killed, or copied")
    assert "Nothing is running in copy" in cli("stop", "copy", status=2).err

    watching, as_lines = (cli.start("status", "run", "--watch", *it) for it in ([], ["--json"]))
    wait_until(lambda: watching.out and as_lines.out)
    running.send_signal(signal.SIGKILL)
    watched, lines = cli.finish(watching).out, cli.finish(as_lines).lines
    assert watched.startswith("Going") and "\nKilled" in watched and "\x1b" not in watched
    assert (len(lines[0]["running"]), lines[-1]["running"]) == (1, [])
    assert (lines[0]["state"], lines[-1]["state"]) == ("going", "killed")
    killed = cli("status", "run").out
    assert killed.startswith("Killed") and "working" not in killed and "4/5 66.7" in words(killed)

    summary = cli.run(suite, serve(right)).json
    summary["benchmarks"][0]["reused"] = 0
    assert cli("status", "run", "--json").json == summary | {"state": "finished", "running": []}
    finished = words(cli("status", "run", "--watch").out)
    assert finished.startswith("Finished") and "5/5 80.0 0" in finished and "so far" not in finished


def test_a_run_that_had_to_stop_says_why_and_a_shard_counts_its_own_trials(cli, serve):
    suite = cli.sums(7)
    options = ("--base-url", "http://127.0.0.1:9/private/v1", "--model", "m", "--retries", 0)
    cli("run", "--suite", suite, "-o", "down", *options, status=3)
    down = words(cli("status", "down").out)
    assert down.startswith("Stopped") and "127.0.0.1" in down and "0/7" in down
    assert b"private" not in cli.stored_bytes("down")

    own = cli.run(suite, serve(right), "--shard", "2/3").row["planned"]
    shard = words(cli("status", "run").out)
    assert shard.startswith("Finished") and "(shard 2/3)" in shard and f" {own}/{own} " in shard
    assert "no grade" not in shard
    assert "is not a run folder" in cli("status", "nowhere", status=2).err


def test_a_regrade_is_followed_and_stopped(cli, serve):
    verdict = json.dumps({"correct": True})
    judge = serve(lambda _: verdict)
    judging = ("--judge-model", "j", "--judge-base-url", judge.url)
    cli.run(cli.sums(2, grader="judge"), serve(right), *judging)
    judge.script = lambda asked: never() if "1 + 1" in asked.prompt else verdict
    regrading = cli.start("regrade", "run", "--again", *judging)
    wait_for_running(cli.folder / "run", ("t1", 0, "grading", 0))
    going = words(cli("status", "run").out)
    assert going.startswith("Going: a regrade") and "1/2 100.0" in going
    assert "had already ended" in cli("stop", "run", "t1").out
    cli("stop", "run")
    cli.finish(regrading, 3)
    assert cli("status", "run").out.startswith("Stopped: the regrade")


@pytest.mark.parametrize("name", ["one-turn", "shard-1", "partial"])
def test_folders_of_the_first_release(cli, name):
    folder = shutil.copytree(RELEASED / name, cli.folder / name)
    before = sorted(folder.iterdir())
    finished = cli("status", name).out
    assert finished.startswith("Finished") and ("no grade" in finished) == (name == "partial")
    assert sorted(folder.iterdir()) == before
    (folder / "trials.jsonl").write_text("")
    assert cli("status", name).out.startswith("Stopped or killed")
    with locked(folder / ".lock"):  # as that release does while it runs
        assert cli("status", name).out.startswith("Going")
        assert "an earlier evalkit" in cli("stop", name, status=2).err


def test_a_look_at_the_lock_does_not_refuse_a_run_that_starts(tmp_path):
    lock = tmp_path / ".lock"
    looking = lock.open("w")
    fcntl.flock(looking, fcntl.LOCK_SH)
    assert not is_in_use(tmp_path)
    threading.Timer(0.05, looking.close).start()
    with locked(lock):
        assert is_in_use(tmp_path)


def test_a_run_goes_on_if_its_activity_cannot_be_written(cli, serve):
    (cli.folder / "run/activity.json/in-the-way").mkdir(parents=True)
    result = cli.run(cli.sums(2), serve(right))
    assert result.row["score"] == 100 and result.err.count("may be out of date") == 1
    assert cli("status", "run").out.startswith("Finished")


def test_a_run_whose_folder_is_gone_stops_paying_for_calls(cli, serve):
    running = start_run(cli, cli.sums(1), serve(never))
    wait_for_running(cli.folder / "run", ("t0", 0, "working", 0))
    (cli.folder / "run").rename(cli.folder / "elsewhere")
    assert "Stopped: Cannot write run/trials.jsonl" in cli.finish(running, 3).err
