"""An agent that is stopped again and again ends as one that never was."""

import asyncio
import secrets
import shutil
import signal
import time

import pytest

from tests.support.cli import wait_until
from tests.support.long_task import (
    OFFLINE,
    containers_of,
    counting,
    only_trial,
    steps_done,
    write_long_task,
)
from tests.support.watching import never

pytestmark = pytest.mark.usefixtures("agents")

STEPS = 40
PROGRAMS = [
    pytest.param(it, marks=pytest.mark.slow) for it in ("claude-code", "kimi-code", "codex")
]


@pytest.mark.parametrize("harness", ["tool-loop", *PROGRAMS])
def test_five_stops_change_no_file_and_no_grade(cli, serve, docker_engine, harness):
    task, folder, hangs_at, slow_at = f"count-{secrets.token_hex(4)}", "run", None, None
    benchmark = write_long_task(cli, STEPS, task)

    def script(asked):
        if asked.tools and steps_done(asked) == hangs_at:
            return never()
        return counting(asked, STEPS, "sleep 1; " if steps_done(asked) == slow_at else "")

    def calls():
        return [steps_done(it) for it in server.requests if it.tools]

    def start(*options):
        where = ("--base-url", server.url, "-o", folder, "--json")
        return cli.start("run", "--suite", benchmark, "-a", harness, *where, *options)

    def stop_at(step, number, status, *options):
        running = start(*options)
        wait_until(lambda: step in calls())
        if slow_at == step:
            time.sleep(0.4)
        if number:
            running.send_signal(number)
        said = cli.finish(running, status).err
        if number != signal.SIGKILL:
            assert "Saved 1 unfinished trial" in said and not containers_of(docker_engine, task)

    server = serve(script)
    stop_at(hangs_at := 5, signal.SIGTERM, 143)
    hangs_at = None
    stop_at(slow_at := 12, signal.SIGINT, 130)
    stop_at(hangs_at := 20, None, 3, "--deadline", 6 if harness == "tool-loop" else 25)
    stop_at(hangs_at := 27, signal.SIGHUP, 129)
    assert calls() == sorted([*range(28), 5, 20]), "a call that a stop cuts short is made again"

    hangs_at, saved = 33, only_trial(cli).checkpoint.messages
    running = start("--checkpoint-every", 1)
    wait_until(lambda: 33 in calls())
    wait_until(lambda: only_trial(cli).checkpoint.messages >= saved + 12)
    running.send_signal(signal.SIGKILL)
    cli.finish(running, -signal.SIGKILL)
    for container in containers_of(docker_engine, task):
        docker_engine.remove_container(container, force=True)
    hangs_at, folder = None, shutil.move(cli.folder / "run", cli.folder / "moved")

    row = cli.finish(start()).row
    assert (row["score"], row["incidents"]) == (100, {"resumed": 1})
    assert calls() == sorted([*range(STEPS + 1), 5, 20, 27, 33])
    assert row["usage"]["model"]["calls"] == len(server.requests) - 4, "four had no output"
    last = [it for it in server.requests if it.tools][-1].messages
    thoughts = [it["reasoning_content"] for it in last if it["role"] == "assistant"]
    assert thoughts == [f"Thought {n + 1}." for n in range(STEPS)]
    assert last[: len(server.requests[0].messages)] == server.requests[0].messages
    assert [it["role"] for it in last[-2 * STEPS :]] == ["assistant", "tool"] * STEPS
    [trial] = cli("export", folder).lines
    assert trial["tries"] == 1 and not (folder / "checkpoints").exists()


@pytest.mark.slow
def test_a_task_of_three_deadlines_finishes_in_four_commands(cli, serve):
    deadline, steps = 30, 60

    async def script(asked):
        await asyncio.sleep(3 * deadline / steps)
        return counting(asked, steps)

    benchmark = write_long_task(cli, steps, toml=f"agent.timeout_sec = 36000\n{OFFLINE}")
    server = serve(script)
    for _ in range(3):
        assert cli.run(benchmark, server, "--deadline", deadline, status=3).row["not_run"] == 1
    row = cli.run(benchmark, server, "--deadline", deadline).row
    assert (row["score"], row["incidents"]) == (100, {"resumed": 1})
    assert len(server.requests) <= steps + 1 + 3
