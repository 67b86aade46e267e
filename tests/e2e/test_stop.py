"""`evalkit stop`: of one trial in each of its phases, of a whole run, and by whom."""

import json
import os
import re

import pytest

from evalkit.core.environment import Environment
from evalkit.sandbox.names import trial_labels, unique_name
from evalkit.store.activity import read_activity
from evalkit.store.stops import StopRequest, requesting
from tests.support.agents import shell
from tests.support.cli import number_in, right, wait_until
from tests.support.server import Reply, bash
from tests.support.tasks import write_task
from tests.support.watching import (
    NOBODY,
    as_nobody,
    needs_root,
    never,
    start_run,
    wait_for_running,
    words,
)


def test_one_turn_trials_are_graded_on_what_the_model_has_written(cli, serve):
    def script(asked):
        answers = {
            2: Reply("Answer: 3", lingers=600),
            3: Reply(reasoning="Answer: 4, or", lingers=600, rambles=True),
        }
        if number_in(asked) == 10:  # Its only output is lost to an outage.
            return never() if len(calls_of_t10()) > 1 else Reply("Answer: 11", is_cut=True)
        return answers.get(number_in(asked), right(asked))

    def calls_of_t10():
        return [it for it in server.requests if number_in(it) == 10]

    suite, server = cli.sums(11), serve(script)
    running = start_run(cli, suite, server, "--trial-timeout", 600)
    wait_for_running(cli.folder / "run", *((it, 0, "working", 0) for it in ("t2", "t3", "t10")))
    stops = {name: cli.start("stop", "run", name) for name in ("t1", "t", "sums/t99")}
    errors = {name: cli.finish(command, 2).err for name, command in stops.items()}
    assert "No trial of sums/t1 is running" in errors["t1"], "and t10 is not taken for it"
    assert "fits 11 tasks" in errors["t"] and "has no trial of" in errors["sums/t99"]

    following = cli.start("show", "run", "t10", "--follow")
    wait_until(lambda: following.out and len(calls_of_t10()) > 1)
    stops = [cli.start("stop", "run", name) for name in ("sums/t2", "t10")]
    written, lost = (cli.finish(command).out for command in stops)
    assert "graded on what exists" in written and "nothing to grade" in lost
    assert "without a result" in cli.finish(following, 3).err, "though the run goes on"
    assert "graded on what exists" in cli("stop", "run", "t3").out
    row = cli.finish(running, 3).row
    assert (row["graded"], row["not_run"], row["errors"], row["score"]) == (10, 1, 0, 90)
    assert (row["incidents"], row["timed_out"], row["no_answer"]) == ({"stopped": 2}, 0, 0)

    server.requests.clear()
    server.script = right
    row = cli.run(suite, server, "--trial-timeout", 600).row
    assert [number_in(asked) for asked in server.requests] == [10]
    assert row["score"] == pytest.approx(1000 / 11)
    assert (row["incidents"]["stopped"], row["incidents"]["reattempted"]) == (2, 1)
    assert row["incident_bounds"] == pytest.approx([800 / 11, 100])
    assert "2 trials had an attempt that the user stopped" in words(cli("table", "run").out)
    assert b"Answer: 4, or" in cli.stored_bytes(), "the thought that it was stopped in"


def test_an_agent_is_stopped_and_then_its_run_which_leaves_no_container(
    cli, serve, agents, docker_engine
):
    def containers():
        found = docker_engine.containers(all=True, filters={"label": "evalkit.task=Fix_the.Build"})
        return {it["Labels"]["evalkit.repeat"]: it["Names"][0] for it in found}

    def script(asked):
        return never() if asked.turn else shell(asked, "touch /tmp/done")

    toml = "agent.timeout_sec = 600\nenvironment.cpus = 0.5"
    suite, server = write_task(cli, "Fix_the.Build", toml=toml), serve(script)
    options = ("-k", 3, "-n", 2, "-a", "claude-code")
    running = start_run(cli, suite, server, *options)
    wait_until(lambda: server.in_flight == 2 and len(server.requests) == 4)
    wait_until(lambda: len(cli("status", "run", "--json").json["running"]) == 2)
    first, second = sorted(
        str(it["repeat"]) for it in cli("status", "run", "--json").json["running"]
    )
    [waiting] = {"0", "1", "2"} - {first, second}
    assert re.fullmatch(r"/evalkit-fix_the-build-[0-9a-f]{8}", containers()[first])

    stops = [cli.start("stop", "run", "Fix", *it) for it in ([], ["--repeat", waiting])]
    several, not_begun = (cli.finish(command, 2).err for command in stops)
    assert "Choose one with --repeat" in several and "or has not begun" in not_begun
    stopped = cli("stop", "run", "Fix", "--repeat", second).out
    assert f"Stopped terminal/Fix_the.Build (repeat {second})." in stopped
    wait_until(lambda: second not in containers())

    assert "The run has stopped" in cli("stop", "run").out
    assert not containers()
    assert "`evalkit stop` asked for it" in cli("status", "run").out
    assert cli("status", "run", "--json").json["state"] == "stopped"
    ending = cli.finish(running, 3)
    assert "To resume: evalkit run" in ending.err
    row = ending.row
    assert (row["graded"], row["score"], row["errors"], row["timed_out"]) == (1, 100, 0, 0)
    assert row["incidents"] == {"stopped": 1}
    assert "Nothing is running" in cli("stop", "run", status=2).err


def test_a_trial_that_is_stopped_again_while_it_is_judged_is_still_called_stopped(cli, serve):
    judge, server = serve(never), serve(lambda _: Reply("It is 1", "Hm.", lingers=600))
    judging = ("--judge-model", "j", "--judge-base-url", judge.url)
    start_run(cli, cli.sums(1, grader="judge"), server, *judging)
    wait_until(lambda: b'"began"' in cli.stored_bytes())
    for _ in range(2):
        assert "gets a footnote" in cli("stop", "run", "t0").out


def test_the_steps_that_a_stop_leaves_undone_still_count(cli, serve, agents):
    files = {}
    for step in ("one", "two", "three", "four"):
        verdict = f"if [ -e /tmp/{step} ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt"
        files[f"steps/{step}/instruction.md"] = step
        files[f"steps/{step}/tests/test.sh"] = f"#!/bin/sh\n{verdict}\n"
    toml = "".join(f'[[steps]]\nname = "{step}"\n' for step in ("one", "two", "three", "four"))

    def script(asked):
        if asked.turn:
            return never() if asked.prompt == "two" else "Done."
        return bash(f"touch /tmp/{asked.prompt}")

    server = serve(script)
    running = start_run(cli, write_task(cli, "a", toml=toml, **files), server)
    wait_until(lambda: len(server.requests) == 4)
    assert "graded on what exists" in cli("stop", "run", "a").out
    row = cli.finish(running).row
    assert (row["score"], row["incidents"], len(server.requests)) == (50, {"stopped": 1}, 4)


def test_a_projects_services_and_a_separate_verifier_carry_the_tasks_name(
    cli, serve, base_image, docker_engine, compose
):
    def names():
        found = docker_engine.containers(filters={"label": f"evalkit.task={task}"})
        return sorted(re.sub("[0-9a-f]{8}", "*", it["Names"][0]) for it in found)

    task = "Été $HOME ${x} " + "long-" * 20 + "end"
    image = f'docker_image = "{base_image}"'
    toml = f"[environment]\n{image}\n[verifier.environment]"
    services = {"services": {"database": {"image": base_image, "command": "sleep 600"}}}
    files = {
        "environment/docker-compose.yaml": services,
        "tests/Dockerfile": f"FROM {base_image}\nCOPY test.sh /tests/",
    }
    seen = []
    server = serve(lambda _: seen.extend(names()) or "Done.")
    running = start_run(cli, write_task(cli, task, "sleep 600", toml, **files), server)
    verifier = "/evalkit-ete-home-x-long-long-long-long-long-long-end-*"
    wait_until(lambda: verifier in names())
    project = "/evalkit-ete-home-x-long-long-lo-g-long-end-*"
    assert seen == [f"{project}-database-1", f"{project}-main-1"]
    assert "had already ended" in cli("stop", "run", "Été").out
    cli("stop", "run")
    assert not names()
    assert not cli.finish(running, 3).row["incidents"]


@pytest.mark.parametrize("task", ["", "_", "数学", "-.-", "a___b", "\ud800\0", "x" * 5000])
@pytest.mark.parametrize("reserved", [0, 44, 45, 46, 100])
def test_any_id_gives_a_name_that_docker_and_compose_take(task, reserved):
    labels = trial_labels("row", task, 0)
    name = unique_name(Environment(labels=labels), reserved)
    assert re.fullmatch(r"evalkit(-[a-z0-9]+(__?[a-z0-9]+)*)+", name)
    assert len(name) <= max(63 - reserved, 16) and json.dumps(labels, ensure_ascii=False).encode()


def test_a_resumed_night_that_is_stopped_begins_no_other(cli, serve):
    server = serve(lambda asked: never() if number_in(asked) == 2 else right(asked))
    night = ("nightly", "--suite", cli.sums(3), "--base-url", server.url, "-n", 1)
    night += ("--baseline", "baseline.json", "-o", "nights", "--report", "report")
    for calls in (3, 4):
        running = cli.start(*night)
        wait_until(lambda calls=calls: len(server.requests) == calls)
        assert cli("status", "nights").out.startswith("Going")
        assert "The run is going" in cli("show", "nights").out
        cli("stop", "nights")
        cli.finish(running, 3)
    assert len(list((cli.folder / "nights").glob("2*"))) == 1
    assert not (cli.folder / "baseline.json").exists()


@needs_root
def test_only_the_owner_is_obeyed_and_only_by_the_command_that_was_asked(cli, serve):
    folder, server = cli.folder / "run", serve(never)
    running = start_run(cli, cli.sums(1), server)
    wait_for_running(folder, ("t0", 0, "working", 0))
    assert "sums/t0" in as_nobody(cli, "status", "run").out, "in a folder that it may only read"

    folder.chmod(0o777)
    refused = as_nobody(cli, "stop", "run")
    assert refused.status == 2 and "Only the owner of run" in refused.err
    # The same request as the command makes, without the command's own check.
    request = json.dumps({"command_id": read_activity(folder).command_id})
    as_nobody(cli, code=f"open('run/.stop-by-nobody', 'w').write({request!r})")
    shared = cli.write("shared", request)
    shared.chmod(0o666)
    shared.rename(folder / ".stop-that-anyone-could-write")
    with requesting(folder, StopRequest("an earlier command")):
        wait_until(lambda: not list(folder.glob(".stop-*")))
    seen = read_activity(folder).time
    wait_until(lambda: read_activity(folder).time != seen)
    assert read_activity(folder).answers == {}

    os.chown(folder, NOBODY, NOBODY)
    assert "The run has stopped" in as_nobody(cli, "stop", "run").out
    cli.finish(running, 3)
