"""Whatever stops a run, its agents go on where they were, and all that they used is counted."""

import asyncio
import json
import os
import signal
from contextlib import suppress

import psutil
import pytest

from evalkit.execution.sandboxes import SandboxPool
from evalkit.nightly.nights import Night
from evalkit.sandbox.settings import SandboxSettings
from evalkit.store.activity import read_activity
from tests.support.cli import wait_until
from tests.support.long_task import containers_of, counting, only_trial, steps_done
from tests.support.server import Call, Refusal, Reply, bash
from tests.support.tasks import write_task
from tests.support.watching import never, start_run, wait_for_running

RESUMED = {"resumed": 1}
TOO_MUCH = "head -c 3000000 /dev/urandom > /tmp/big"


@pytest.fixture
def bubblewrap(cli):
    cli.write("evalkit.yaml", {"sandbox": {"backend": "bubblewrap"}})


def following(*commands, hangs_at=None):
    """Runs the commands in turn. Its first call at that turn gets no answer."""
    hung = []

    def script(asked):
        if asked.turn == hangs_at and not hung:
            hung.append(asked)
            return never()
        return bash(commands[asked.turn]) if asked.turn < len(commands) else "Done."

    return script


def stop(cli, benchmark, server, *options, calls, number=signal.SIGTERM):
    running = start_run(cli, benchmark, server, *options)
    wait_until(lambda: len(server.requests) >= calls or "Error" in running.err, 30)
    assert "Error" not in running.err
    running.send_signal(number)
    return cli.finish(running, -number if number == signal.SIGKILL else 128 + number)


def save_after_one_step(cli, benchmark, server, *options):
    cli.run(benchmark, server, "--budget-tokens", 15, *options, status=3)


def browsing(cli, **options):
    harness = {"name": "tool-loop", "tools": ["web_fetch"], **options}
    return cli.sums(1, harness=harness)


def fetch(asked, **details):
    return Reply(calls=[Call("web_fetch", {"url": f"ftp://{asked.turn}"})], **details)


def test_the_model_sees_the_same_request_and_finds_its_shell_as_it_was(cli, serve, backend):
    benchmark = write_task(cli, "a", "grep -qx kept /opt/deep/done")
    commands = ("mkdir -p /opt/deep; cd /opt/deep; word=kept", "echo $word > done")
    server = serve(following(*commands, hangs_at=1))
    stop(cli, benchmark, server, calls=2)
    result = cli.run(benchmark, server)
    assert (result.row["score"], result.row["incidents"]) == (100, RESUMED)
    assert server.requests[2].body == server.requests[1].body and len(server.requests) == 4
    assert "Going on with 1 trial from checkpoints" in result.err


def test_a_command_that_outlasts_the_stop_is_not_run_again(cli, serve, bubblewrap):
    benchmark = write_task(cli, "a", '[ "$(cat /tmp/log)" = "$(seq 2)" ]')
    calls = [Call("bash", {"command": it}) for it in ("echo 1 >> /tmp/log; sleep 600", "pwd")]
    later = following("", "echo 2 >> /tmp/log")
    server = serve(lambda asked: later(asked) if asked.turn else Reply(calls=calls))
    running = start_run(cli, benchmark, server)
    wait_until(lambda: is_sleeping(running, 600))
    running.send_signal(signal.SIGTERM)
    cli.finish(running, 143)
    assert cli.run(benchmark, server).row["score"] == 100 and len(server.requests) == 3
    cut, other = server.requests[1].results
    assert "was cut short" in cut and other == "/app\n"
    assert "every process that was running has ended" in server.requests[1].messages[-1]["content"]


def is_sleeping(command, seconds):
    """Whether its agent has begun that `sleep`, which is some time after the reply."""
    with suppress(psutil.Error):
        below = psutil.Process(command.pid).children(recursive=True)
        return any(it.cmdline() == ["sleep", str(seconds)] for it in below)


@pytest.mark.parametrize(
    ("failure", "options"),
    [
        (Refusal(401, "Invalid API key"), ()),
        (Refusal(503), ("--retries", 0)),
        (None, ("--budget-tokens", 45)),
    ],
    ids=["key", "outage", "budget"],
)
def test_what_stops_the_calls_costs_no_step(cli, serve, bubblewrap, failure, options):
    benchmark = write_task(cli, "a", '[ "$(cat /tmp/log)" = "$(seq 5)" ]')
    script = following(*(f"echo {n + 1} >> /tmp/log" for n in range(5)))
    cli.run(benchmark, serve(lambda a: script(a) if a.number < 3 else failure), *options, status=3)
    assert cli("show", "run", "a", status=None).out.count("$ echo") == 3
    server = serve(script)
    row = cli.run(benchmark, server).row
    assert (row["score"], row["errors"], row["incidents"]) == (100, 0, RESUMED)
    assert [asked.turn for asked in server.requests] == [3, 4, 5]


def test_one_trials_stopping_error_saves_the_others(cli, serve, bubblewrap):
    for name in "ab":
        benchmark = write_task(cli, name, toml="[environment]\ncpus = 1\n")

    async def script(asked):
        if asked.tools and not asked.turn:
            return bash("touch /tmp/done")
        while len(server.requests) < 4 or "Do b" in asked.prompt:
            await asyncio.sleep(0.02)
        return Refusal(401, "Invalid API key")

    server = serve(script)
    assert "Saved 2 unfinished trials" in cli.run(benchmark, server, status=3).err
    server = serve(lambda _: "Done.")
    assert cli.run(benchmark, server).row["score"] == 100 and len(server.requests) == 2


def test_the_agents_clock_goes_on_from_the_checkpoint(cli, serve, bubblewrap):
    benchmark = write_task(cli, "a", toml="agent.timeout_sec = 4\n")
    server = serve(following("sleep 2.5", "sleep 2.5; touch /tmp/done", hangs_at=1))
    stop(cli, benchmark, server, calls=2)
    row = cli.run(benchmark, server).row
    assert (row["score"], row["timed_out"], row["incidents"]) == (0, 1, RESUMED)


def test_a_kill_loses_only_what_came_after_the_last_checkpoint(cli, serve, bubblewrap):
    benchmark = write_task(cli, "a", '[ "$(cat /tmp/log)" = "$(seq 5)" ]')
    commands = [f"echo {n + 1} >> /tmp/log" for n in range(5)]
    stop(cli, benchmark, serve(following(*commands, hangs_at=2)), calls=3)
    stop(cli, benchmark, serve(following(*commands, hangs_at=4)), calls=3, number=signal.SIGKILL)
    server = serve(following(*commands))
    row = cli.run(benchmark, server).row
    assert (row["score"], [it.turn for it in server.requests]) == (100, [2, 3, 4, 5])
    assert row["usage"]["model"]["calls"] == 2 + 2 + 4
    shown = cli("show", "run", "a").out
    assert shown.count("$ echo") == 5 and "without the 2 steps after it" in shown


def test_without_a_sandbox_kills_lose_only_the_calls_in_flight_and_budgets_hold(cli, serve):
    def script(asked):
        if asked.number in (4, 9, 14):
            return never()
        if asked.body.get("tool_choice") == "none":
            return f"Notes of call {asked.number}"
        return fetch(asked, usage={"prompt_tokens": 100 * asked.turn, "completion_tokens": 100})

    benchmark, server = browsing(cli, compact_at=500), serve(script)
    for calls in (5, 10, 15):
        stop(cli, benchmark, server, calls=calls, number=signal.SIGKILL)
    result = cli.run(benchmark, server, "--budget-tokens", 6000, status=3)
    for number in (4, 9, 14):
        assert server.requests[number + 1].body == server.requests[number].body
    answered = [it for it in server.requests if it.number not in (4, 9, 14)]
    each = [15 if "tool_choice" in it.body else 100 * it.turn + 100 for it in answered]
    assert sum(each[:-1]) < 6000 <= sum(each) and "Notes of" in answered[-1].prompt
    assert f"{sum(each):,} of 6,000 tokens" in result.err


def test_earlier_thoughts_go_back_under_the_key_that_the_server_writes(cli, serve):
    def script(asked):
        if asked.turn:
            return never() if asked.number == 1 else "Answer: 1"
        return fetch(asked, reasoning="So.", reasoning_field="reasoning")

    benchmark, server = browsing(cli), serve(script)
    stop(cli, benchmark, server, calls=2)
    cli.run(benchmark, server)
    assert server.requests[2].body == server.requests[1].body
    assert server.requests[2].messages[1]["reasoning"] == "So."


def test_the_limit_on_steps_counts_those_of_earlier_commands(cli, serve):
    benchmark = browsing(cli, max_steps=5)
    server = serve(lambda asked: never() if asked.number == 3 else fetch(asked))
    stop(cli, benchmark, server, calls=4)
    assert cli.run(benchmark, server).row["step_limit"] == 1 and len(server.requests) == 5 + 1


def test_a_checkpoint_is_never_continued_under_other_settings(cli, serve):
    benchmark = browsing(cli)
    server = serve(lambda asked: never() if asked.turn else fetch(asked))
    stop(cli, benchmark, server, calls=2)
    assert "temperature" in cli.run(benchmark, server, "--temperature", 0.5, status=2).err
    assert "another model" in cli.run(benchmark, server, "-m", "other", status=2).err
    cli("merge", "run", "-o", "merged", status=3)
    server = serve(lambda _: "Answer: 1")
    assert cli.run(benchmark, server, "-o", "merged").row["incidents"] == RESUMED
    row = cli.run(benchmark, server, "--redo", "sums/t0").row
    assert row["incidents"] == {"reattempted": 1}
    assert [asked.turn for asked in server.requests] == [1, 0]


@pytest.mark.parametrize("damage", ["layer", "folder", "transcript", "off"])
def test_without_a_sound_checkpoint_the_attempt_starts_again(cli, serve, bubblewrap, damage):
    benchmark = write_task(cli, "a", '[ "$(cat /tmp/log)" = "$(seq 2)" ]')
    server = serve(following("echo 1 >> /tmp/log", "echo 2 >> /tmp/log", hangs_at=1))
    stop(cli, benchmark, server, *(("--checkpoint-every", "off") * (damage == "off")), calls=2)
    files = list((cli.folder / "run").glob("checkpoints/*/*"))
    assert bool(files) == (damage != "off")
    if damage == "transcript":
        files = [cli.folder / "run/transcripts.jsonl"]
    for file in files:
        if damage == "folder":
            file.unlink()
        else:
            file.write_bytes(file.read_bytes().replace(b"log", b'lo"'))
    result = cli.run(benchmark, server, "--trial-retries", 0)
    assert (result.row["score"], result.row["incidents"]) == (100, {"reattempted": 1})
    assert ("it starts again" in result.err) == (damage != "off")
    assert not (cli.folder / "run/checkpoints").exists()


def test_work_that_is_too_large_to_save_is_told_of_and_goes_on(cli, serve):
    cli.write("evalkit.yaml", {"sandbox": {"backend": "bubblewrap", "download_limit_mb": 1}})
    script = following("head -c 3000000 /dev/urandom > /tmp/done")

    async def slow(asked):
        await asyncio.sleep(asked.turn)
        return script(asked)

    result = cli.run(write_task(cli, "a"), serve(slow), "--checkpoint-every", "0.2s")
    assert result.row["score"] == 100 and result.err.count("could not be taken") == 1


def test_a_task_with_steps_goes_on_in_its_step_or_with_that_steps_tests(cli, serve, bubblewrap):
    toml = "".join(f'[[steps]]\nname = "{name}"\n' for name in "abc")
    files = {}
    for number, name in enumerate("abc", 1):
        check = f'[ "$(cat /tmp/log)" = "$(seq {number})" ] && echo 1 || echo 0'
        files[f"steps/{name}/instruction.md"] = f"Add {number}"
        files[f"steps/{name}/tests/test.sh"] = (
            f"#!/bin/sh\n{'sleep 2' * (name == 'b')}\n({check}) > /logs/verifier/reward.txt\n"
        )
    benchmark = write_task(cli, "a", toml=toml, **files)

    def script(asked):
        if asked.number == 3:
            return never()
        return "Done." if asked.turn else bash(f"echo {asked.prompt[-1]} >> /tmp/log")

    server = serve(script)
    stop(cli, benchmark, server, calls=4)
    running = start_run(cli, benchmark, server)
    wait_until(lambda: len(server.requests) == 5 and only_trial(cli).checkpoint.ending)
    running.send_signal(signal.SIGKILL)
    cli.finish(running, -signal.SIGKILL)
    row = cli.run(benchmark, server).row
    assert (row["score"], row["incidents"]) == (100, RESUMED)
    asked = [(it.prompt[-1], it.turn) for it in server.requests]
    assert asked == [("1", 0), ("1", 1), ("2", 0), ("2", 1), ("2", 1), ("3", 0), ("3", 1)]


def test_a_task_with_a_sidecar_is_not_saved_and_needs_its_whole_time(
    cli, serve, agents, compose, tiny_image
):
    services = {"main": {}, "db": {"image": tiny_image, "command": "sleep 600"}}
    files = {
        "environment/docker-compose.yaml": json.dumps({"services": services}),
        "environment/Dockerfile": f"FROM {tiny_image}\n",
    }
    benchmark = write_task(cli, "a", toml="agent.timeout_sec = 36000\n", **files)
    server = serve(following("touch /tmp/done", hangs_at=1))
    late = cli.run(benchmark, server, "--deadline", "1h", status=3)
    assert "could not finish" in late.err and not server.requests
    assert "cannot be saved" in stop(cli, benchmark, server, calls=2).err
    row = cli.run(benchmark, server).row
    assert (row["score"], row["incidents"]) == (100, {"reattempted": 1})


def test_nights_that_only_advance_one_long_trial_are_resumed(cli, serve, bubblewrap):
    benchmark = write_task(
        cli, "a", '[ "$(cat /app/log)" = "$(seq 4)" ]', "agent.timeout_sec = 9999"
    )
    ends_at = 0

    def script(asked):
        return never() if steps_done(asked) == ends_at else counting(asked, 4)

    server = serve(script)
    night = ("nightly", "--suite", benchmark, "--base-url", server.url, "--baseline", "pin.json")
    for ends_at in (1, 2, 3):
        running = cli.start(*night, "--deadline", "1h")
        wait_until(lambda n=ends_at: server.requests and steps_done(server.requests[-1]) == n)
        running.send_signal(signal.SIGTERM)
        cli.finish(running, 143)
    ends_at = None
    cli(*night, "--deadline", "1h")
    assert [steps_done(it) for it in server.requests] == [0, 1, 1, 2, 2, 3, 3, 4]
    assert (cli.folder / "pin.json").exists()


def test_a_night_whose_checkpoint_stands_still_is_stalled_though_it_pays_for_calls(cli, serve):
    cli.write("evalkit.yaml", {"sandbox": {"backend": "bubblewrap", "download_limit_mb": 1}})
    benchmark, script = write_task(cli, "a"), following("true", TOO_MUCH)
    save_after_one_step(cli, benchmark, serve(script))
    before = Night(cli.folder / "run").work()
    cli.run(benchmark, serve(script), "--budget-tokens", 30, status=3)
    assert Night(cli.folder / "run").work() == before > 0


def test_finished_work_that_could_not_be_saved_falls_back_on_the_last_checkpoint(cli, serve):
    cli.write("evalkit.yaml", {"sandbox": {"backend": "bubblewrap", "download_limit_mb": 1}})
    toml = 'artifacts = ["/tmp/late"]\n'
    benchmark = write_task(cli, "a", "[ ! -e /tmp/big ] || sleep 600; test -e /tmp/done", toml)
    script = following("touch /tmp/done", f"touch /tmp/late; {TOO_MUCH}")
    save_after_one_step(cli, benchmark, serve(script))
    running = start_run(cli, benchmark, serve(script))
    wait_until(lambda: only_trial(cli).stop, 30)
    running.send_signal(signal.SIGTERM)
    cli.finish(running, 143)
    assert any("late" in name for name in only_trial(cli).files)
    server = serve(lambda _: "Done.")
    row = cli.run(benchmark, server).row
    assert (row["score"], row["incidents"]) == (100, {"resumed": 1, "reattempted": 1})
    assert [asked.turn for asked in server.requests] == [1]
    assert not any("late" in name for name in only_trial(cli).files)
    assert not (cli.folder / "run/checkpoints").exists()


def test_a_stop_between_a_replys_commands_cuts_none_and_refunds_none(cli, serve, bubblewrap):
    benchmark = write_task(cli, "a", toml="agent.timeout_sec = 3\n")
    commands = ("sleep 2", "sleep 2", "touch /tmp/done")
    calls = [Call("bash", {"command": it}) for it in commands]
    server = serve(lambda asked: "Done." if asked.turn else Reply(calls=calls))
    running = start_run(cli, benchmark, server)
    wait_until(lambda: is_sleeping(running, 2))
    running.send_signal(signal.SIGTERM)
    cli.finish(running, 143)
    assert "saved" in cli("show", "run", "a").out and "Saved: 1" in cli("status", "run").out
    row = cli.run(benchmark, server).row
    assert (row["score"], row["timed_out"]) == (0, 1)
    assert "cut short" not in cli("show", "run", "a").out


def test_after_a_failure_of_docker_a_follower_sees_the_steps_that_replace_lost_ones(
    cli, serve, docker_engine, tiny_image
):
    name = f"a{os.getpid()}"
    benchmark = write_task(cli, name, toml=f'[environment]\ndocker_image = "{tiny_image}"\n')
    script = following("true", "echo lost; sleep 600")
    save_after_one_step(cli, benchmark, serve(script))
    again = following("", "touch /tmp/done")
    running = start_run(cli, benchmark, serve(lambda a: (again if a.number else script)(a)))
    wait_for_running(cli.folder / "run", (name, 0, "working", 2))
    follower = cli.start("show", "run", name, "--follow")
    wait_until(lambda: "echo lost" in follower.out, 30)
    [container] = containers_of(docker_engine, name)
    docker_engine.remove_container(container, force=True)
    assert cli.finish(running).row["score"] == 100
    assert "without the 1 step after it" in cli.finish(follower).out
    assert "$ touch /tmp/done" in follower.out


def test_a_trial_that_is_stopped_while_it_is_restored_is_graded(cli, serve, bubblewrap):
    check = '[environment.healthcheck]\ncommand = "sleep ${SLOW:-0}"\n'
    toml = check + '[environment.env]\nSLOW = "${SLOW}"\n'
    benchmark, script = write_task(cli, "a", toml=toml), following("touch /tmp/done")
    cli.variables["SLOW"] = "0"
    save_after_one_step(cli, benchmark, serve(script), "--allow-env", "SLOW")
    cli.variables["SLOW"] = "2.5"
    running = start_run(cli, benchmark, serve(never), "--allow-env", "SLOW")
    wait_until(lambda: (it := read_activity(cli.folder / "run")) and it.running, 30)
    assert "graded on what exists" in cli("stop", "run", "terminal/a").out
    row = cli.finish(running).row
    assert (row["score"], row["incidents"]) == (100, {"resumed": 1, "stopped": 1})


def test_a_checkpoint_outlives_a_fault_of_the_host_in_reading_it(cli, serve, bubblewrap):
    benchmark, server = write_task(cli, "a"), serve(following("touch /tmp/done"))
    save_after_one_step(cli, benchmark, server)
    [index] = (cli.folder / "run").glob("checkpoints/*/*.index")
    index.rename(cli.folder / "index")
    index.symlink_to(index)  # Unlike a lack of rights, this stops root too.
    assert "sandbox error" in cli.run(benchmark, server, "--trial-retries", 0, status=3).err
    (cli.folder / "index").replace(index)
    assert cli.run(benchmark, server).row["incidents"] == RESUMED and len(server.requests) == 2


def test_the_next_step_is_told_of_lost_processes_and_has_the_same_grader(cli, serve, bubblewrap):
    toml = "".join(f'[[steps]]\nname = "{name}"\n' for name in "ab")
    files = {f"steps/{name}/instruction.md": name for name in "ab"}
    files["steps/b/workdir/setup.sh"] = "! grep -qa 98765[4] /proc/*/cmdline || sleep 600"
    benchmark = write_task(cli, "a", toml=toml, **files)
    server = serve(following("touch /tmp/done; sleep 987654 > /dev/null 2>&1 &"))
    running = start_run(cli, benchmark, server)
    wait_for_running(cli.folder / "run", ("a", 0, "preparing", 2))
    running.send_signal(signal.SIGTERM)
    cli.finish(running, 143)
    cli.run(benchmark, server, "--budget-tokens", 45, status=3)
    assert "every process that was running has ended" in server.requests[2].prompt
    other = benchmark.read_text().replace("verifier", "{type: verifier, reward: other}")
    benchmark.write_text(other)
    assert "made with other settings" in cli.run(benchmark, server, status=2).err


IMPATIENT = """import asyncio, evalkit

class Impatient(evalkit.Harness):
    def can_resume(self, task):
        return True

    async def run(self, task, context):
        restored = context.checkpoints.restored
        messages = list(restored.conversations[0]) if restored else task.messages()
        context.checkpoints.follow(lambda: evalkit.AgentState([messages]))
        while len(messages) < 3:
            try:
                async with asyncio.timeout(0.3), context.checkpoints.waiting():
                    messages.append((await context.model.complete(messages)).message)
            except TimeoutError:
                pass
        await asyncio.sleep(0.5)
        return evalkit.Attempt(messages[-1].text)
"""


def test_calls_that_were_given_up_in_a_hang_cost_the_next_try_no_time(cli, serve):
    cli.write("impatient-1.dist-info/METADATA", "Name: impatient\nVersion: 1\n")
    cli.write("impatient-1.dist-info/entry_points.txt", "[evalkit.harnesses]\nhasty = it:Impatient")
    cli.write("it.py", IMPATIENT)

    def script(asked):
        is_hung = asked.turn and "resumed" not in only_trial(cli).incidents
        return never() if is_hung else "Answer: 1"

    benchmark = cli.sums(1, harness="hasty")
    row = cli.run(benchmark, serve(script), "--trial-timeout", "2s", PYTHONPATH=".").row
    assert (row["score"], row["timed_out"], row["incidents"]) == (100, 0, RESUMED)


@pytest.mark.anyio
async def test_last_saves_take_turns_and_a_long_one_gives_way():
    pool = SandboxPool(99, SandboxSettings(), fits_all=False)
    places, begun = 2 * os.cpu_count(), []

    async def save():
        async with pool.turn_to_save():
            begun.append(True)
            await never()

    saves = [asyncio.create_task(save()) for _ in range(places + 1)]
    await asyncio.sleep(0)
    assert len(begun) == places
    async with asyncio.timeout(30):
        while len(begun) == places:
            await asyncio.sleep(0.05)
    for each in saves:
        each.cancel()
    await asyncio.wait(saves)


def test_a_bad_interval_is_refused_with_its_forms(cli):
    result = cli.run(cli.sums(), None, "--checkpoint-every", "often", status=2)
    assert "--checkpoint-every" in result.err and "45m" in result.err and "off" in result.err
