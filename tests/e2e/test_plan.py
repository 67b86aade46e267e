"""What a plan shows, asks and downloads."""

import os
import pty
import subprocess
import sys

import pytest

from tests.support.cli import ROOT, right
from tests.support.slow import docker_is_slow
from tests.support.tasks import commit_all, terminal_benchmark, write_task


@pytest.fixture
def remote(cli):
    """Three tasks in a git repository, of which `short` is the shortest that needs no GPU."""
    limits = {"long": 900, "deep/short": 60, "gpu": 10}
    for name, seconds in limits.items():
        toml = f"[agent]\ntimeout_sec = {seconds}\n[environment]\ngpus = {int(name == 'gpu')}\n"
        write_task(cli, name, toml=toml, folder="origin/tasks")
    origin = cli.folder / "origin"
    source = {"git": origin.as_uri(), "revision": commit_all(origin), "path": "tasks", "tasks": 3}
    suite = terminal_benchmark(cli, **source)
    suite.write_text(suite.read_text() + "quick: 1\nrepeats: 2\nneeds: [H100]\n")
    return suite


def test_a_dry_run_lists_downloads_and_makes_none(cli, remote):
    arguments = ("run", "--suite", remote, "--base-url", "http://127.0.0.1:9", "-a", "claude-code")
    row = cli(*arguments, "--dry-run", "--json").row
    assert (row["tasks"], row["planned"], row["hardware"]) == (3, 6, ["H100"])
    data, program = row["downloads"]
    assert ("origin@" in data, "claude-code@" in program) == (True, True)
    assert "evalkit fetch" in cli(*arguments, "--dry-run").out
    assert not (cli.folder / "cache").exists()


@docker_is_slow
def test_quick_downloads_and_runs_only_the_shortest_tasks(cli, remote, backend):
    row = cli.run(remote, None, "-a", "oracle", "--quick").row
    assert (row["score"], row["planned"]) == (100, 1)
    assert {"setting": "tasks", "expected": 3, "actual": 1} in row["deviations"]
    assert [file.parent.name for file in cli.folder.glob("cache/**/instruction.md")] == ["short"]
    row = cli.run(remote, None, "-a", "oracle", "--exclude-task", "gpu").row
    assert (row["graded"], row["reused"]) == (4, 1)


def test_a_sample_is_the_benchmark_and_no_deviation(cli, serve):
    def ids(folder, *arguments):
        cli("run", "--suite", "sums.yaml", "-a", "oracle", "-o", folder, *arguments)
        return [line["task"] for line in cli("export", folder, "--format", "jsonl").lines]

    cli.sums(30)
    limited = ids("limited", "--limit", 7)
    cli.sums(30, data={"path": "sums.jsonl", "id": "id", "tasks": 30, "sample": 7})
    assert ids("sampled") == limited
    assert cli.run("sums.yaml", serve(right)).row["deviations"] == []


def test_data_of_another_size_than_stated_is_refused(cli):
    suite = cli.sums(3, data={"path": "sums.jsonl", "tasks": 2})
    assert "should have 2 tasks" in cli.run(suite, None, "-a", "oracle", status=2).err


def test_a_rows_files_are_in_the_working_directory(cli, serve, backend):
    from tests.support.server import bash

    cli.write("papers/a.txt", "first")
    files = {"one.txt": "papers/a.txt", "all": "papers", "list/": "{{ ['papers/a.txt'] }}"}
    server = serve(lambda a: right(a) if a.turn else bash("cat one.txt all/a.txt list/a.txt"))
    cli.run(cli.sums(1, harness="tool-loop", files=files), server)
    assert server.requests[1].results == ["first" * 3]
    outside = cli.sums(1, harness="tool-loop", files={"key": "../key"})
    assert "outside the data's folder" in cli.run(outside, server, status=2).err


@pytest.mark.parametrize(("answer", "status", "requests"), [(b"n\n", 130, 0), (b"y\n", 0, 100)])
def test_a_terminal_is_asked_before_a_large_plan(cli, serve, answer, status, requests):
    server = serve(right)
    command = [sys.executable, "-m", "evalkit", "run", "--base-url", server.url, "--suite"]
    command.append(cli.sums(2000 if status else requests))
    master, terminal = pty.openpty()
    os.write(master, answer)
    with subprocess.Popen(
        command,
        cwd=cli.folder,
        env=cli.variables | {"PYTHONPATH": str(ROOT)},
        stdin=terminal,
        stdout=subprocess.DEVNULL,
        stderr=terminal,
    ) as process:
        os.close(terminal)
        shown = b""
        with pytest.raises(OSError, match="Input/output"):
            while True:
                shown += os.read(master, 4096)
    os.close(master)
    assert (process.returncode, len(server.requests)) == (status, requests)
    assert (b"Start it?" in shown) == bool(status)
