"""No reply and no grader holds up a run. These inputs would take a quadratic rule hours."""

import asyncio
import signal
import threading
import time
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest

from evalkit.benchmarks.benchcad.workshop import exporting, program_in
from evalkit.benchmarks.officeqa import matches
from evalkit.core.errors import GraderError, StopRun
from evalkit.core.plugins import Grader
from evalkit.core.results import Attempt, Grade
from evalkit.core.task import Task
from evalkit.graders import patterns
from evalkit.graders.answers import Choice, Exact, Numeric
from evalkit.graders.code_blocks import extract_code
from evalkit.graders.isolation import plugins, pool
from evalkit.graders.python import PythonFile
from evalkit.graders.verdicts import READERS
from tests.support.cli import right, wait_until

LONG = 300_000
RULE = """\
import os, re, subprocess
from pathlib import Path

def grade(task, attempt):
    if task.id in ("t0", "t1"):
        child = subprocess.Popen(["sleep", "600"])
        Path(f"{task.id}.pids").write_text(f"{os.getpid()} {child.pid}")
        re.match("(a+)+$", "a" * 60 + "b")
    return attempt.reply.endswith(task.target) and task.prompt.endswith("+ 1")
"""
PLUGIN = f"""\
import asyncio, time
import evalkit
{RULE}
class Slow(evalkit.Grader):
    runs_in_subprocess = True

    async def grade(self, task, attempt, context):
        return evalkit.Grade(float(grade(task, attempt)))

class Holding(evalkit.Grader):
    async def grade(self, task, attempt, context):
        Path("holding").touch()
        re.match("(a+)+$", "a" * 60 + "b")

class Napping(evalkit.Grader):
    async def grade(self, task, attempt, context):
        await asyncio.to_thread(lambda: (Path("holding").touch(), time.sleep(600)))
"""
CHECKED = []


class Stateful(Grader):
    def check(self, task):
        CHECKED.append(task.id)

    async def grade(self, task, attempt, context):
        time.sleep(0.02)
        with suppress(TimeoutError):
            async with asyncio.timeout(0):
                await asyncio.sleep(600)
        return Grade(float(len(CHECKED)))


class Quota(StopRun):
    def __init__(self, status, words):
        super().__init__(f"{status}: {words}", confidential=" for you")


class Failing(Grader):
    runs_in_subprocess = True

    async def grade(self, task, attempt, context):
        if attempt.reply == "quota":
            raise Quota(429, "spent")
        if attempt.reply == "lock":
            error = LookupError("no key")
            error.lock = threading.Lock()
            raise error
        with suppress(Exception):
            context.keep("note.txt", b"kept")
        return Grade(0.0)


@pytest.mark.parametrize("mark", ["*", " ", "\\boxed{", "1,"])
def test_a_long_run_of_one_mark_is_read_past(mark):
    run = mark * (LONG // len(mark))
    for grader, target in (
        (Choice(options="{{ options }}"), "B"),
        (Exact(), "B"),
        (Numeric(), "2"),
    ):
        task = Task("t", "d", list, target, {"options": ["x", "y"]})
        reply = f"answer{run}x \\boxed{{1}}{run}x\nAnswer: {target}"
        assert asyncio.run(grader.grade(task, Attempt(reply), None)).value == 1
    assert [read(f'{{"a": "{run}\ncorrect{run}') for read in READERS.values()] == [None] * 6


def test_an_opening_without_a_closing_is_no_code():
    assert extract_code("```" + "a" * LONG) == ""
    assert program_in("```" + "\n" * LONG + "x") == ""
    assert b"/job/output" not in exporting('.exportStep("' * (LONG // 100))


def test_officeqa_regroups_a_long_list_without_trying_every_way():
    gold = f"[{', '.join(['111,111,111'] * 20)}]"
    answers = (",".join(["111"] * 59 + [last]) for last in ("111", "112"))
    assert [matches(gold, answer, 0) for answer in answers] == [True, False]


def quick_last_group(pattern, reply):
    patterns.PATTERN_CPU_SEC = 0.1
    return patterns.last_group(pattern, reply)


def test_a_pattern_that_backtracks_is_an_error_unless_the_reply_ran_away(monkeypatch):
    monkeypatch.setattr("evalkit.graders.answers.last_group", quick_last_group)
    grader, task = Exact(pattern="(a+)+$"), Task("t", "d", list, "a")
    with pytest.raises(GraderError, match="`pattern` took more than"):
        asyncio.run(grader.grade(task, Attempt("a" * 60 + "b"), None))
    grade = asyncio.run(grader.grade(task, Attempt("a" * 60 + "b", "truncated"), None))
    assert grade.flag == "no_answer"


@pytest.mark.parametrize(
    ("body", "said"), [("while True: pass", "more than 1 s"), ("os._exit(3)", "status 3")]
)
def test_a_rule_that_never_returns_is_an_error(tmp_path, body, said):
    (path := tmp_path / "rule.py").write_text(f"import os\ndef grade(task, attempt):\n    {body}\n")
    grader = PythonFile(path=path, timeout=1 if "while" in body else 60)
    with pytest.raises(GraderError, match=said):
        asyncio.run(grader.grade(Task("t", "d", list), Attempt(), None))


def install_plugin(cli):
    cli.write("site/slowly.py", PLUGIN)
    cli.write("site/slowly-1.dist-info/METADATA", "Name: slowly\nVersion: 1\n")
    names = ("Slow", "Holding", "Napping")
    points = "[evalkit.graders]\n" + "".join(f"{it.lower()} = slowly:{it}\n" for it in names)
    cli.write("site/slowly-1.dist-info/entry_points.txt", points)
    cli.variables["PYTHONPATH"] = str(cli.folder / "site")


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("grader", "number"),
    [({"type": "python", "path": "rule.py"}, signal.SIGKILL), ("slow", signal.SIGTERM)],
)
def test_a_stuck_grader_holds_up_no_other_trial_and_ends_with_the_run(cli, serve, grader, number):
    install_plugin(cli)
    cli.write("rule.py", RULE)
    suite = cli.sums(5, grader=grader)
    command = cli.start("run", "--suite", suite, "--base-url", serve(right).url, "-o", "run")
    files = [cli.folder / f"t{n}.pids" for n in (0, 1)]
    wait_until(lambda: all(file.exists() and file.read_text() for file in files))
    wait_until(lambda: [it["grade"] for it in cli("export", "run").lines] == [1, 1, 1])
    command.send_signal(number)
    assert cli.finish(command, None).status in (128 + number, -number)
    pids = [int(pid) for file in files for pid in file.read_text().split()]
    wait_until(lambda: not any(map(is_running, pids)))


def graded(grader, reply=""):
    task, context = Task("t", "d", list), SimpleNamespace(repeat=0)
    return plugins.grade_apart(grader, task, Attempt(reply), context)


def test_a_plugin_stays_in_the_runs_process_and_is_warned_once_if_it_blocks(monkeypatch, caplog):
    monkeypatch.setattr(plugins, "_NOTICEABLE_BLOCK_SEC", 0.01)
    Stateful().check(Task("t", "d", list))
    assert [asyncio.run(graded(Stateful())).value for _ in range(2)] == [1, 1]
    assert caplog.text.count("runs_in_subprocess") == 1


def test_an_exception_in_a_worker_keeps_its_kind_and_message():
    async def fail():
        replies = ("quota", "lock", "context")
        return await asyncio.gather(
            *(graded(Failing(), it) for it in replies), return_exceptions=True
        )

    quota, lock, context = asyncio.run(fail())
    assert isinstance(quota, StopRun) and quota.text() == "429: spent for you"
    assert (type(lock).__name__, str(lock)) == ("LookupError", "no key")
    assert isinstance(context, GraderError) and "no context.keep" in str(context)


def test_a_slow_start_is_neither_stuck_nor_out_of_time(tmp_path, monkeypatch):
    limits = {"_USUAL_WORKERS": 1, "_STUCK_SEC": 0.3, "_GUESSED_FIRST_CALL_SEC": 0}
    for name, value in limits.items():
        monkeypatch.setattr(pool, name, value)
    (path := tmp_path / "rule.py").write_text(
        "import time\nprint(file=open(__file__ + '.loads', 'a'), flush=True)\ntime.sleep(1.1)\n"
        "def grade(task, attempt):\n    return True\n"
    )

    async def grade_all():
        return await asyncio.gather(*(graded(PythonFile(path=path, timeout=1)) for _ in range(4)))

    assert [grade.value for grade in asyncio.run(grade_all())] == [1] * 4
    assert (tmp_path / "rule.py.loads").read_text() == "\n"


@pytest.mark.parametrize("grader", ["holding", "napping"])
def test_a_plugin_that_holds_the_loop_or_a_thread_does_not_outlast_a_signal(cli, serve, grader):
    install_plugin(cli)
    suite = cli.sums(2, grader=grader)
    command = cli.start("run", "--suite", suite, "--base-url", serve(right).url, "-o", "run")
    wait_until((cli.folder / "holding").exists)
    command.send_signal(signal.SIGINT)
    cli.finish(command, 130)
    assert cli("export", "run").lines == []
