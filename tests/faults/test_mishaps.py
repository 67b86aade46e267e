"""Each ends in the right result or a clear message, and the same command then finishes the run."""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

from tests.support.cli import number_in, right, wait_until
from tests.support.server import Reply, bash
from tests.support.tasks import write_task


@pytest.fixture
def small_disk(cli):
    (folder := cli.folder / "run").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128k", "none", folder]).returncode:
        pytest.skip("a file system cannot be mounted here")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_full_disk_stops_the_run_and_loses_nothing(cli, serve, small_disk):
    """Reported elsewhere: a full disk makes earlier results unreadable.

    https://github.com/UKGovernmentBEIS/inspect_ai/issues/2949
    """
    cli.sums(200)
    server = serve(lambda asked: Reply(right(asked), reasoning="Hm. " * 200))
    stopped = cli.run("sums.yaml", server, "-n", 4, status=3)
    assert "No space left on device. Make room" in stopped.err and stopped.row["errors"] == 0
    kept = {trial["task"] for trial in cli("export", "run").lines}
    assert 0 < len(kept) < 200
    assert "No space left" in cli.run("sums.yaml", server, status=3).err
    subprocess.run(["mount", "-o", "remount,size=9m", small_disk], check=True)
    assert cli.run("sums.yaml", again := serve(right)).row["score"] == 100
    assert not kept & {f"t{number_in(asked)}" for asked in again.requests}


@pytest.mark.parametrize("damage", ["garbled", "cut", "deleted"])
def test_a_damaged_transcript_costs_no_grade_and_is_shown_as_such(cli, serve, damage):
    cli.sums(4)
    cli.run("sums.yaml", server := serve(right), "-n", 1)
    path = cli.folder / "run/transcripts.jsonl"
    content = path.read_bytes()
    path.write_bytes(content[:-150] + (b"\0\xff" * 75 if damage == "garbled" else b""))
    if damage == "deleted":
        path.unlink()
    row = cli.run("sums.yaml", server, "-k", 2).row
    assert (row["score"], row["reused"], len(server.requests)) == (100, 4, 8)
    assert "damaged" in cli("show", "run", "t3", "--repeat", 0).out
    assert "Answer: 4" in cli("show", "run", "t3", "--repeat", 1).out
    cli("view", "run", "-o", "site"), cli("export", "run", "--format", "atif", "-o", "atif")
    assert cli("merge", "run", "-o", "copy", "--json").row["graded"] == 8


@pytest.mark.parametrize("seconds", [3, pytest.param(600, marks=pytest.mark.soak)])
def test_an_endpoint_that_is_down_for_a_while_is_waited_for(cli, serve, seconds):
    cli.sums(40)
    first = serve(lambda asked: Reply(right(asked), silence=600 * (asked.number >= 10)))
    process = cli.start("run", "-s", "sums.yaml", "--base-url", first.url, "-n", 4, "--json")
    wait_until(lambda: len(first.requests) == 14)
    first.close()
    time.sleep(seconds)
    second = serve(right, port=urlsplit(first.url).port)
    row = cli.finish(process).row
    assert (row["score"], row["graded"], len(second.requests)) == (100, 40, 30)


@contextmanager
def engine_in(folder):
    """An engine of the test's own, so that no other's containers are touched."""
    options = (
        f"--host unix://{folder}/socket --data-root {folder}/data --exec-root {folder}/run "
        f"--pidfile {folder}/pid --containerd-namespace evalkit-restart --iptables=false "
        "--containerd-plugins-namespace evalkit-restart-plugins --ip-forward=false "
        "--ip-masq=false --bridge=none --shutdown-timeout 1"
    )
    docker = ["docker", "--host", f"unix://{folder}/socket"]
    with subprocess.Popen(["dockerd", *options.split()], stderr=subprocess.DEVNULL) as engine:
        try:
            wait_until(
                lambda: not subprocess.run([*docker, "info"], capture_output=True).returncode
            )
            yield docker
        finally:
            engine.terminate()


@pytest.mark.soak
def test_a_restart_of_docker_is_never_scored_as_the_agent_s_failure(cli, serve, base_image):
    if os.geteuid() or not shutil.which("dockerd"):
        pytest.skip("starting an engine needs dockerd and root")
    for number in range(4):
        toml = f'[environment]\ndocker_image = "{base_image}"\nallow_internet = false\n'
        write_task(cli, f"task{number}", toml=toml)
    slow = serve(lambda asked: "Done." if asked.turn else bash("sleep 300; touch /tmp/done"))
    quick = serve(lambda asked: "Done." if asked.turn else bash("touch /tmp/done"))
    with tempfile.TemporaryDirectory() as folder:
        cli.variables["DOCKER_HOST"] = f"unix://{folder}/socket"
        with engine_in(folder) as docker:
            subprocess.run(["docker", "save", "-o", f"{folder}/image", base_image], check=True)
            subprocess.run([*docker, "load", "-qi", f"{folder}/image"], check=True)
            options = ("--base-url", slow.url, "-n", 2, "-o", "run", "--json")
            process = cli.start("run", "--suite", "terminal.yaml", *options)
            wait_until(lambda: len(slow.requests) == 2)
            time.sleep(2)
            slow.script = quick.script
        with engine_in(folder) as docker:
            row = cli.finish(process, status=None).row
            assert row["score"] in (None, 100) and row["graded"] + row["errors"] == 4
            row = cli.run("terminal.yaml", quick).row
            assert (row["score"], row["graded"], row["wrecked"]) == (100, 4, 0)
            assert not subprocess.check_output([*docker, "ps", "-aq"])
