"""What befalls evalkit itself, or its terminal, changes no grade."""

import asyncio
import fcntl
import json
import os
import resource
import select
import signal
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

import evalkit
from evalkit.core.environment import Environment
from evalkit.core.errors import EndpointError
from evalkit.core.outlet import Outlet
from evalkit.core.sandbox import CommandResult
from evalkit.sandbox.load import LoadMeter
from evalkit.store.disk import Files
from tests.support.calls import call, client_of
from tests.support.cli import number_in, right, wait_until
from tests.support.server import Refusal, Reply, bash
from tests.support.tasks import write_task

MB = 1 << 20


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def start(cli):
    """Runs the sums in a process that has these streams and limits of its own."""
    started = []

    def start(server, *arguments, open_files=None, shell=":", **streams):
        argv = [sys.executable, "-m", "evalkit", "run", "-s", "sums.yaml", "-o", "run", "--json"]
        if open_files:
            shell = "ulimit -Sn {} && ulimit -Hn {}".format(*open_files)
        argv = ["sh", "-c", f'{shell} && exec "$@"', "sh", *argv]
        started.append(
            subprocess.Popen(
                [*argv, "--base-url", server.url, *arguments],
                cwd=cli.folder,
                env=cli.variables,
                stdin=subprocess.DEVNULL,
                **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams,
            )
        )
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.mark.parametrize("backend", ["bubblewrap"], indirect=True)
def test_time_in_which_evalkit_was_stopped_is_given_back(cli, serve, backend):
    """It stands still for longer than every limit, in a call, in a command and in the tests."""
    waiting = "until [ -e /tmp/never ] || [ $((n += 1)) = 10 ]; do sleep 0.1; done"
    suite = write_task(cli, "call", toml="[agent]\ntimeout_sec = 5")
    write_task(cli, "command", toml="[agent]\ntimeout_sec = 5")
    write_task(cli, "tests", f"{waiting}; true", toml="[verifier]\ntimeout_sec = 5")
    write_task(cli, "other", toml="[agent]\ntimeout_sec = 60")
    together, awake = threading.Barrier(4), threading.Event()

    async def script(asked):
        if asked.turn:
            return "Done."
        await asyncio.to_thread(together.wait, 60)
        if "command" in asked.prompt:
            return bash(f"{waiting}; touch /tmp/done")
        if "tests" in asked.prompt:
            return "Done."
        if "other" in asked.prompt:
            await asyncio.sleep(0.7)
            command.send_signal(signal.SIGSTOP)
            await asyncio.sleep(5)
            command.send_signal(signal.SIGCONT)
            await asyncio.sleep(0.1)
            awake.set()
        await asyncio.to_thread(awake.wait, 60)
        return bash("touch /tmp/done")

    server = serve(script)
    command = cli.start("run", "--suite", suite, "--base-url", server.url, "-o", "run", "--json")
    row = cli.finish(command).row
    assert (row["score"], row["incidents"], len(server.requests)) == (100, {}, 7)


BLOCKING = """
import pathlib, time
from evalkit import Grade, Grader

class Blocking(Grader):
    async def grade(self, task, attempt, context):
        if task.id == "t0":
            time.sleep(2.5)
            pathlib.Path("awake").touch()
        return Grade(1.0)
"""


def test_a_plug_in_that_blocks_is_not_taken_for_a_silent_server(cli, serve):
    cli.write("site/blocking.py", BLOCKING)
    cli.write("site/b-1.dist-info/METADATA", "Name: b\nVersion: 1\n")
    cli.write("site/b-1.dist-info/entry_points.txt", "[evalkit.graders]\nb = blocking:Blocking\n")

    async def script(asked):
        is_due = (cli.folder / "awake").exists if number_in(asked) else lambda: server.requests[1:]
        await asyncio.to_thread(wait_until, is_due)
        await asyncio.sleep(0.1)
        return right(asked)

    server = serve(script)
    cli.write("evalkit.yaml", {"endpoints": {"own": {"base_url": server.url, "timeout": 2}}})
    suite, site = cli.sums(2, grader="b", timeout=2), str(cli.folder / "site")
    row = cli.run(suite, None, "--endpoint", "own", "--retries", "0", PYTHONPATH=site).row
    assert (row["score"], row["incidents"], len(server.requests)) == (100, {}, 2)


@pytest.mark.anyio
async def test_a_sandbox_is_not_starved_by_time_that_is_given_back():
    readings = iter(["100 50 0 0", "160 50 1 0"])  # The host was paused for a minute.

    async def administer(_script):
        return CommandResult(0, next(readings))

    meter = await LoadMeter.start(SimpleNamespace(administer=administer, environment=Environment()))
    assert not (await meter.read()).was_starved


def test_a_pipe_that_nobody_reads_holds_nothing_up_and_loses_nothing(cli, serve, start):
    cli.sums()
    reading, writing = os.pipe()
    os.write(writing, b"." * fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096))
    process = start(serve(right), stderr=writing)
    os.close(writing)
    assert select.select([process.stdout], [], [], 60)[0]
    with open(reading) as log:  # noqa: PTH123
        said = log.read()
    assert "Run folder: run" in said and said.endswith("Next: evalkit view run\n")
    assert json.load(process.stdout)["benchmarks"][0]["score"] == 100
    assert process.wait() == 0


def test_an_export_whose_reader_has_left_ends_quietly(cli, serve):
    cli.run(cli.sums(2), serve(right))
    reading, writing = os.pipe()
    os.close(reading)
    argv = [sys.executable, "-m", "evalkit", "export", cli.folder / "run"]
    done = subprocess.run(argv, stdout=writing, stderr=subprocess.PIPE, check=False)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, b"")


def test_what_waits_for_a_blocked_reader_is_bounded_and_ends_with_the_last_lines():
    reading, writing = os.pipe()
    outlet = Outlet(writing)
    for _ in range(40):
        outlet.write(bytes(MB))
    outlet.write(b"the end")
    received = bytearray()
    while not received.endswith(b"the end"):
        received += os.read(reading, MB)
    os.close(reading), os.close(writing)
    assert len(received) < 20 * MB and b"was dropped" in received


@pytest.mark.parametrize("open_ends", [os.pipe, os.openpty], ids=["pipe", "terminal"])
def test_a_run_outlives_its_terminal(cli, serve, start, open_ends):
    cli.sums()
    ours, theirs = open_ends()
    closed = threading.Event()

    async def script(asked):
        await asyncio.to_thread(closed.wait, 60)
        return right(asked) if number_in(asked) else Refusal(500)

    process = start(server := serve(script), "--retries", "0", stdout=theirs, stderr=theirs)
    os.close(theirs)
    wait_until(lambda: server.requests)
    os.close(ours)
    closed.set()
    assert process.wait(60) == 3
    assert cli("status", "run", "--json").row["graded"] == 9


@pytest.mark.parametrize(
    ("redirection", "status", "said"),
    [("<&- >&- 2>&-", 0, ""), (">/dev/full", 3, "Cannot write to standard output")],
)
def test_a_run_needs_no_standard_stream(cli, serve, start, redirection, status, said):
    cli.sums(2)
    process = start(serve(right), shell=f"exec {redirection}")
    printed = process.communicate(timeout=60)[1].decode()
    assert (process.returncode, said in printed, "Traceback" in printed) == (status, True, False)
    assert cli("status", "run", "--json").row["score"] == 100


@pytest.mark.parametrize("hard", [1000, 128])
def test_a_low_limit_on_open_files_is_raised_or_kept_under(cli, serve, start, hard):
    cli.sums(150)
    server = serve(lambda asked: Reply(right(asked), silence=0.2))
    process = start(server, "-n", "150", "--retries", "0", open_files=(64, hard))
    out, err = process.communicate(timeout=60)
    assert (process.returncode, json.loads(out)["benchmarks"][0]["score"]) == (0, 100), err
    assert (b"open files" in err) == (hard == 128)


@pytest.mark.parametrize("backend", ["bubblewrap"], indirect=True)
def test_sandboxes_keep_under_the_limit_and_have_the_one_that_evalkit_found(
    cli, serve, start, backend
):
    cli.sums(4, harness={"name": "tool-loop", "tools": ["bash"]}, target="{{ 64 }}")
    server = serve(
        lambda asked: asked.results[0] if asked.turn else bash("echo Answer: $(ulimit -Sn)")
    )
    out, err = start(server, open_files=(64, 90)).communicate(timeout=60)
    assert out and json.loads(out)["benchmarks"][0]["score"] == 100, err
    assert b"sandboxes at once to 1" in err


@pytest.mark.anyio
async def test_a_lack_of_open_files_is_not_blamed_on_the_server(serve):
    server, limits = serve(lambda _: "Hello."), resource.getrlimit(resource.RLIMIT_NOFILE)
    async with client_of(server, retries=0) as client:
        await call(client)
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        try:
            _, second = await asyncio.gather(call(client), call(client), return_exceptions=True)
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert isinstance(second, EndpointError) and "limit of 3 open files" in str(second)


@pytest.mark.parametrize("backend", ["bubblewrap"], indirect=True)
def test_large_files_are_stored_off_the_event_loop(cli, serve, backend, monkeypatch):
    large = f"head -c {40 * MB} /dev/zero >"
    suite = write_task(cli, "large", f"{large} /logs/verifier/large")
    server = serve(lambda asked: "Done." if asked.turn else bash(f"{large} /logs/artifacts/large"))
    add, on_the_loop = Files.add, []

    def watched(files, content):
        if (content.stat().st_size if isinstance(content, Path) else len(content)) > MB:
            on_the_loop.append(asyncio._get_running_loop() is not None)
        return add(files, content)

    monkeypatch.setattr(Files, "add", watched)
    monkeypatch.chdir(cli.folder)
    monkeypatch.setenv("EVALKIT_CACHE_DIR", cli.variables["EVALKIT_CACHE_DIR"])
    evalkit.run(suite=suite, base_url=server.url, output="run")
    assert on_the_loop == [False, False]


def test_a_column_that_nothing_reads_may_be_added(cli, serve):
    suite, server = cli.sums(4, data={"path": "sums.jsonl"}), serve(right)
    rows = [json.loads(line) for line in (cli.folder / "sums.jsonl").read_text().splitlines()]
    cli.run(suite, server, "--limit", "3")
    for column in ("Note", "source"):
        rows = [row | {column: f"{column} {row['id']}"} for row in rows]
        cli.write("sums.jsonl", rows)
        assert (cli.run(suite, server).row["graded"], len(server.requests)) == (4, 4)
    cli("regrade", "run")
    cli.write("sums.jsonl", [rows[0] | {"question": "5 + 1"}, *rows[1:]])
    assert (cli.run(suite, server).row["score"], len(server.requests)) == (75, 5)


@pytest.mark.parametrize(
    "keys",
    [
        {"target": "{{ row.get('better', answer) }}"},
        {"target": "{{ better | default(answer) }}"},
        {"grader": {"type": "python", "path": "grade.py"}},
    ],
    ids=["the whole record", "a default", "code"],
)
def test_an_added_column_that_may_be_read_makes_new_tasks(cli, serve, keys):
    cli.write("grade.py", "def grade(task, reply):\n    return 'better' not in task.fields\n")
    suite, server = cli.sums(1, **keys), serve(right)
    assert cli.run(suite, server).row["score"] == 100
    cli.write("sums.jsonl", [{"id": "t0", "question": "0 + 1", "answer": "1", "better": "2"}])
    assert cli.run(suite, server).row["score"] == 0
