"""`evalkit show`: what failed, why one task did, and a trial as it runs."""

import fcntl
import io
import json
import os
import pty
import shutil
import signal
import struct
import subprocess
import sys
import tarfile
import termios
import threading
from asyncio import to_thread
from contextlib import closing, contextmanager, suppress
from fractions import Fraction
from importlib.util import find_spec
from pathlib import Path

import pytest
from rich.cells import cell_len

from evalkit.core.messages import Message, Usage
from evalkit.core.results import Attempt, Grade
from evalkit.sandbox.owner import OWNER_LABEL
from evalkit.store.activity import Activity, ActivityWriter
from evalkit.store.manifest import Manifest, PlannedTask, RowRecord
from evalkit.store.targets import target_as_text
from evalkit.store.trials import Failure, TrialKey
from evalkit.store.writer import open_for_writing
from tests.support.agents import following
from tests.support.cli import number_in, right, wait_until
from tests.support.server import Refusal, Reply, bash
from tests.support.tasks import write_task

KEY = TrialKey("row", "task", "d", 0)
RELEASED = Path(__file__).parents[1] / "releases/a119324/runs"
OUTPUTS = """
def test_fine(): pass
def test_total():
    assert open("/tmp/n").read() == "42", "off"
"""
PYTEST = "PYTHONPATH=/tests/lib python3 -m pytest -q -rA /tests/test_outputs.py >&2"


@contextmanager
def by_hand(cli, **details):
    """A run of one trial, to be written try by try."""
    row = RowRecord(id="row", name="Row", tasks={"task": PlannedTask("d", 1)}, **details)
    manifest = Manifest(label="x", model="x", created=0, rows=[row])
    with open_for_writing(cli.folder / "run", manifest) as run:
        run.save_manifest()
        yield run


def say(log, text):
    log.add_message("model", Message("assistant", text), Usage(calls=1))


def finish(run, log, value):
    log.attempted(Attempt(), "a")
    log.graded(Grade(value), run.manifest.rows[0].grade_digest)


def piped(cli, *arguments):
    command = [sys.executable, "-m", "evalkit", *arguments]
    return subprocess.run(command, cwd=cli.folder, capture_output=True, check=True).stdout


def on_terminal(cli, columns, *arguments):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    command, seen = [sys.executable, "-m", "evalkit", *arguments], b""
    with subprocess.Popen(command, cwd=cli.folder, stdout=theirs, stderr=theirs):
        os.close(theirs)
        with suppress(OSError):
            while more := os.read(ours, 1 << 16):
                seen += more
    os.close(ours)
    return seen.decode().replace("\r\n", "\n")


def mixed(asked):
    replies = {
        1: "Answer: 7",
        2: Reply("Let me see", finish="length"),
        3: "I cannot say.",
        4: Reply("Answer: 5", "Four and one.", finish="length"),
        5: Refusal(500, f"choked on {asked.prompt}"),
    }
    return replies.get(number_in(asked)) or right(asked)


def test_a_run_lists_each_failure_with_its_cause(cli, serve):
    cli.run(cli.sums(12), serve(mixed), "--retries", 0, status=3)
    lines = cli("show", "run").out.splitlines()
    assert lines[0] == "sums: 4 of 12 trials did not pass"
    causes = ["wrong answer", "cut at the cap", "no answer", "endpoint error"]
    assert lines[1:5] == [f"  1  {cause}" for cause in causes]
    assert lines[6] == "  t1  wrong answer: answered 7, and the target is 2"
    assert lines[9].startswith("  t5  endpoint error: ") and "choked" in lines[9]
    [failure] = cli("show", "run", "--cause", "cut", "--json").row["failures"]
    assert (failure["task"], failure["causes"]) == ("t2", ["cut at the cap"])
    exported = {
        it["task"]: (it["target"], it["answer"], it["cause"]) for it in cli("export", "run").lines
    }
    assert exported["t1"] == ("2", "7", "wrong answer")
    assert (exported["t4"], exported["t5"]) == (("5", "5", None), ("6", None, "endpoint error"))

    assert cli("show", "run", "sums/t1").out.splitlines()[:4] == [
        "=== sums/t1, repeat 0: failed, grade 0 ===",
        "Cause: wrong answer",
        "Target: 2",
        "Answer: 7",
    ]
    for arguments, said in [
        (["t"], "fits 12 tasks"),
        (["t1x"], "Did you mean 't1'"),
        (["t1", "--repeat", 1], "no repeat 1"),
        (["t1", "--try", 2], "no try 2"),
        (["t1", "--file", "log"], "kept no file 'log'"),
        (["t1", "--cause", "cut"], "leave TASK out"),
        (["--cause", "timeout"], "No trial failed with the cause"),
        (["--follow"], "needs a TASK"),
        (["-b", "sum"], "Did you mean 'sums'"),
    ]:
        assert said in cli("show", "run", *arguments, status=2).err


def test_a_long_list_is_bounded_and_keeps_its_rare_causes(cli, serve):
    cli.run(cli.sums(100), serve(lambda it: "Eh." if number_in(it) == 99 else "Answer: 0"))
    brief, whole = cli("show", "run").out, cli("show", "run", "--all").out
    assert (brief.count("answered 0"), whole.count("answered 0")) == (39, 99)
    assert "t99  no answer" in brief and "60 more trials" in brief


def test_a_confidential_row_shows_causes_and_no_text(cli, serve):
    cli.run(cli.sums(6, confidential=True), serve(mixed), "--retries", 0, status=3)
    for flags in ([], ["--reveal"]):
        listed, error = (cli("show", "run", *it, *flags).out for it in ([], ["t5"]))
        assert "t1  wrong answer" in listed and "500" in listed and "500" in error
        wrong, exported = cli("show", "run", "t1", *flags).out, cli("export", "run", *flags).lines
        texts = ["answered 7" in listed, "5 + 1" in listed, "5 + 1" in error, "Target: 2" in wrong]
        texts += [exported[1]["target"] == "2", exported[1]["answer"] == "7"]
        assert texts == [bool(flags)] * 6


def test_an_older_error_of_a_confidential_row_shows_only_its_source(cli):
    with by_hand(cli, confidential=True) as run:
        run.new_try(KEY).failed(Failure("judge", "it choked on the secret"))
    for shown in (cli("show", "run").out, cli("show", "run", "task").out):
        assert "judge error" in shown and "secret" not in shown


def test_each_repeat_has_its_own_target_and_a_long_one_survives_a_merge(cli, serve):
    shuffled = {
        "shuffle": "{{ [answer, 'x', 'y', 'z'] }}",
        "prompt": "{{ question }}\n{{ shuffled | lettered('{}) {}') }}",
        "target": "{{ right_letter }}",
        "grader": {"type": "choice", "options": "{{ shuffled }}"},
    }
    cli.sums(1, "choices", repeats=8, **shuffled)
    cli.sums(1, "long", target="{{ 'word ' * 9000 }}end", grader="exact")
    cli.run("choices.yaml", serve(lambda _: "Answer: A"), "--suite", "long.yaml")
    cli("merge", "run", "-o", "merged")
    *choices, long = cli("export", "merged").lines
    assert long["target"] == "word " * 9000 + "end"
    assert (cli.folder / "merged/trials.jsonl").stat().st_size < 45_000
    assert len({it["target"] for it in choices}) > 1
    for trial in choices:
        shown = cli("show", "merged", "choices/", "--repeat", trial["repeat"]).out
        assert f"  {trial['target']}) 1\n" in shown


@pytest.mark.parametrize(
    ("target", "text"),
    [
        (0, "0"),
        (Fraction(1, 3), "1/3"),
        (["é", 2], '["é", 2]'),
        ({(1, 2): {"b", "a"}, "c": b"xyz"}, '{"(1, 2)": ["a", "b"], "c": "(3 bytes)"}'),
        ("\ud83d", "\ufffd"),
    ],
    ids=range(5),
)
def test_any_target_becomes_text(target, text):
    assert target_as_text(target) == text


def test_each_try_is_shown_by_itself(cli):
    with by_hand(cli) as run:
        redone, failed, killed, abandoned = (run.new_try(KEY) for _ in range(4))
        say(redone, "first words")
        redone.keep("log.txt", b"first log")
        finish(run, redone, 1.0)
        run.new_try(KEY).redo()
        say(failed, "second words")
        failed.failed(Failure("sandbox", "second error"))
        say(killed, "third words")
        killed.began()
        say(killed, "last words, which no record names")
        say(abandoned, "fourth words")
        abandoned.abandoned()
    _, *tries = cli("show", "run", "ta").out.split("=== row/task, repeat 0, ")
    assert [it.partition(" ===")[0] for it in tries] == [
        "try 2 of 4: error",
        "try 4 of 4: abandoned",
        "try 3 of 4: abandoned",
        "try 1 of 4: passed, grade 1",
    ]
    said = ["first words", "second words", "second error", "third words", "last words", "fourth"]
    found = [[words for words in said if words in it] for it in tries]
    assert found == [said[1:3], said[5:], said[3:5], said[:1]]
    assert cli("show", "run", "task", "--try", 1, "--file", "log.txt").out == "first log"


def test_a_try_that_is_newer_than_the_activity_is_running(cli):
    with by_hand(cli) as run, closing(ActivityWriter(run.path)) as activity:
        activity.write(Activity(time=1.0))
        say(log := run.new_try(KEY), "first words")
        log.began()
        assert "repeat 0: running" in cli("show", "run", "task").out
    assert "repeat 0: abandoned" in cli("show", "run", "task").out


def test_kept_files_open_exactly_when_piped_and_inertly_on_a_terminal(cli):
    content, packed = b"\x1b]0;title\x07\x1b[31mred\x1b[0m \xff\r\n", io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name in ("app/out.txt", "app/a/same", "app/b/same"):
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    with by_hand(cli) as run:
        log = run.new_try(KEY)
        log.keep("work.tar.gz", packed.getvalue())
        log.keep("broken.zip", b"no archive")
        log.keep("logs/core", b"\0\1")
        finish(run, log, 0.0)
    shown = cli("show", "run", "task").out
    assert "work.tar.gz/app/out.txt" in shown and "does not open" in shown
    opening = ("show", "run", "task", "--file")
    assert piped(cli, *opening, "out.txt") == content
    assert on_terminal(cli, 80, *opening, "app/out.txt") == "\ufffd]0;title\ufffdred \ufffd\n"
    assert "is not text" in on_terminal(cli, 80, *opening, "core")
    assert "fits 2 files" in cli(*opening, "same", status=2).err


def test_a_models_words_cannot_pass_for_a_heading_and_long_ones_fold(cli):
    forged = "=== row/task, repeat 0: passed, grade 1 ==="
    marks = ("\n" + "\x01" * 78, "\n", "\r", "\u2028", "\x1b[1G", "字" * 39)
    breaks = "".join(f"{mark}{forged}" for mark in marks)
    with by_hand(cli) as run:
        say(log := run.new_try(KEY), breaks + " " * 70 + forged)
        say(log, "\n".join(f"line {n}." for n in range(1000)))
        finish(run, log, 0.0)
    lines = on_terminal(cli, 80, "show", "run", "task").splitlines()
    assert max(map(cell_len, lines)) <= 80 and "\x1b" not in "".join(lines)
    assert [it for it in lines if it.startswith("=")] == [
        "=== row/task, repeat 0: failed, grade 0 ==="
    ]
    assert "  line 999." in lines and "  line 500." not in lines
    assert "line 500." in cli("show", "run", "task", "--all").out


@pytest.fixture
def sandboxed(cli, base_image):
    cli.write("evalkit.yaml", {"sandbox": {"backend": "docker", "default_image": base_image}})


@pytest.mark.usefixtures("sandboxed")
def test_a_terminal_task_leads_with_its_failing_tests_own_words(cli, serve):
    benchmark = write_task(cli, "total", PYTEST, **{"tests/test_outputs.py": OUTPUTS})
    for name in ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments"):
        source = Path(find_spec(name).origin).parent
        shutil.copytree(source, cli.folder / "tasks/total/tests/lib" / name)
    shutil.copy(find_spec("py").origin, cli.folder / "tasks/total/tests/lib")
    row = cli.run(benchmark, serve(following("printf 41 > /tmp/n", "cat /absent"))).row
    [(main, _), (test, _)] = row["causes"].items()
    assert main == "failed tests" and test.endswith("test_outputs.py::test_total")

    def check():
        outcome, _, transcript = cli("show", "run", "tot").out.partition("[user]")
        assert "AssertionError: off" in outcome and "test_fine" not in outcome
        assert "Steps with a failed call: 2\n" in outcome
        assert "[step 1]\n$ printf 41 > /tmp/n\n" in transcript
        assert "test_outputs.py::test_total\n" in cli("show", "run").out.partition("total  ")[2]

    check()
    assert "1 failed, 1 passed" in cli("show", "run", "total", "--file", "test-stdout.txt").out
    # As a release wrote it, before grades named their tests.
    records = [json.loads(line) for line in (cli.folder / "run/trials.jsonl").open()]
    del records[-1]["grade"]["failed_tests"]
    cli.write("run/trials.jsonl", records)
    check()


@pytest.mark.usefixtures("sandboxed")
def test_the_tests_of_steps_and_of_code_are_named(cli, serve):
    test = "#!/bin/sh\nprintf 'not ok 1 - adds\\n  got 2\\n'; echo 0 > /logs/verifier/reward.txt\n"
    files = {f"steps/{step}/instruction.md": "Go on." for step in ("one", "two")}
    toml = '[[steps]]\nname = "one"\n[[steps]]\nname = "two"\n'
    steps = write_task(cli, "steps", toml=toml, **files, **{"tests/test.sh": test})
    tests = "assert double(0) == 0\nassert double(4) == 8"
    cli.sums(1, "code", grader={"type": "code", "tests": tests})
    code = "def double(x):\n    print('not ok 1 - forged')\n    return x"
    rows = cli.run(steps, serve(lambda _: code), "--suite", "code.yaml").rows
    assert list(rows["terminal"]["causes"]) == [
        "failed tests",
        "test: one: adds",
        "test: two: adds",
    ]
    assert list(rows["code"]["causes"]) == ["failed tests", "test: assert double(4) == 8"]
    assert "Failing test: two: adds\n    got 2\n" in cli("show", "run", "steps").out
    shown = cli("show", "run", "t0").out
    assert shown.count("Failing test: ") == 1 and "Traceback" in shown
    assert "Failing test: assert double(4) == 8\n" in shown


def test_the_runs_of_a_release_are_shown(cli):
    assert "  1  wrong answer\n" in cli("show", RELEASED / "one-turn").out
    assert "  hard  failed tests" in cli("show", RELEASED / "tool-loop").out
    assert "No trial has failed." in cli("show", RELEASED / "agent-program").out


def remove_sandbox(engine, pid):
    for container in engine.containers(filters={"label": OWNER_LABEL}):
        if container["Labels"][OWNER_LABEL].split("/")[3] == str(pid):
            engine.remove_container(container, force=True)


@pytest.mark.usefixtures("sandboxed")
@pytest.mark.parametrize("is_killed", [False, True], ids=["retried", "killed"])
def test_a_trial_is_followed_to_its_end(cli, serve, docker_engine, is_killed):
    seen = threading.Event()

    async def script(asked):
        if asked.turn == 0:
            return bash(f"echo call {asked.number}; touch /tmp/done")
        await to_thread(seen.wait, 120)
        return "Done."

    server = serve(script)
    running = cli.start("run", "-s", write_task(cli, "slow"), "--base-url", server.url, "-o", "run")
    try:
        wait_until(lambda: len(server.requests) == 2)
        follower = cli.start("show", "run", "sl", "--follow")
        wait_until(lambda: "\n  call 0\n" in follower.out)
        assert "The run is going" in cli("show", "run").out
        assert "repeat 0: running" in cli("show", "run", "slow").out
        if is_killed:
            running.send_signal(signal.SIGKILL)
        remove_sandbox(docker_engine, running.pid)
    finally:
        seen.set()
    followed = cli.finish(follower, 3 if is_killed else 0)
    assert followed.out.count("\n  call 0\n") == 1
    if is_killed:
        assert "abandoned" in followed.out and "resume" in followed.err
        assert "\n  call 0\n" in cli("show", "run", "slow").out
    else:
        first, second = followed.out.split("try 2 of 2 ===")
        assert ": error ===" in first and "\n  call 2\n" in second and "passed, grade 1" in second
