import asyncio
import itertools
import json
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from tests.support.cli import right, wait_until
from tests.support.cluster import KEY, VARIABLES, RayCluster
from tests.support.long_task import counting, only_trial, steps_done, write_long_task
from tests.support.nights import night, wrong_on
from tests.support.server import Refusal, bash
from tests.support.tasks import write_task
from tests.support.watching import never, start_run


def two_workers(hidden):
    cluster = RayCluster(hidden)
    try:
        cluster.add_worker(), cluster.add_worker()
        yield cluster
    finally:
        cluster.close()


@pytest.fixture
def own_cluster(cli):
    """For a test that kills a worker."""
    cli.variables |= VARIABLES
    yield from two_workers(cli.folder)


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    yield from two_workers(tmp_path_factory.getbasetemp())


@pytest.fixture
def cluster(cli, shared_cluster):
    cli.variables |= VARIABLES
    return shared_cluster


def solving(asked):
    """It solves two tasks in three, and has its top-p fixed."""
    if "top_p" in asked.body:
        return Refusal(400, "invalid top_p: only 0.9 is allowed")
    if " + 1" in asked.prompt:
        return right(asked)
    is_solved = int(re.search(r"task(\d+)", asked.prompt)[1]) % 3
    return "Done." if asked.turn else bash("touch /tmp/done" if is_solved else "true")


def outcome(cli, run):
    keys = ("benchmark", "task", "repeat", "status", "grade", "reply")
    return [[trial[key] for key in keys] for trial in cli("export", run).lines]


@pytest.mark.slow
def test_with_a_node_killed_halfway_the_result_is_that_of_a_local_run(
    cli, serve, base_image, own_cluster
):
    sized = f'[environment]\ndocker_image = "{base_image}"\ncpus = 1\nallow_internet = false\n'
    apart = 'artifacts = ["/tmp/done"]\n[verifier]\nenvironment_mode = "separate"\n'
    for number in range(12):
        write_task(cli, f"task{number}", toml=(apart if number % 4 == 0 else "") + sized)
    write_task(cli, "task99", toml=sized.replace("cpus = 1", "cpus = 999"))
    cli.write("check.py", "def grade(task, attempt):\n    return task.target in attempt.reply\n")
    cli.sums(grader={"type": "python", "path": "check.py"})
    local = cli.run(".", serve(solving), "-o", "local", status=4).rows
    held, begun = [], set()

    async def stalling(asked):
        """From halfway on, the second worker's calls hang until it is killed."""
        if "task" in asked.prompt:
            begun.add(asked.prompt)
            if len(begun) >= 6 and asked.headers["Authorization"].endswith("-2"):
                held.append(asked.prompt)
                await asyncio.sleep(600)
        return solving(asked)

    server = serve(stalling)
    cli.write("evalkit.yaml", {"sandbox": {"lend_cpus": False}})
    options = (
        "--base-url",
        server.url,
        "--ray",
        own_cluster.address,
        "--trial-retries",
        0,
        "--json",
    )
    running = cli.start("run", "--suite", ".", *options, "-o", "run")
    wait_until(lambda: len(held) == 2 or "Error" in running.err)
    own_cluster.kill(2)
    result = cli.finish(running, status=4)
    assert "is lost" in result.err and len(held) == 2, "two CPUs take two trials"
    assert outcome(cli, "run") == outcome(cli, "local")
    for key in ("score", "graded", "unmet", "deviations"):
        assert [row[key] for row in result.rows.values()] == [row[key] for row in local.values()]
    assert local["terminal"]["score"] == pytest.approx(200 / 3) and local["sums"]["deviations"]
    keys = {asked.headers["Authorization"] for asked in server.requests}
    assert keys == {f"Bearer {KEY}-1", f"Bearer {KEY}-2"} and KEY.encode() not in cli.stored_bytes()
    assert sum(trial["tries"] == 2 for trial in cli("export", "run").lines) >= 2

    budget = ("--budget-tokens", 45, "-n", 1, "-o", "poor")
    assert cli("run", "--suite", "sums.yaml", *options, *budget, status=3).row["graded"] == 3
    cli("clean")


def test_an_agent_goes_on_after_a_stop_and_after_its_worker_is_lost(
    cli, serve, base_image, own_cluster
):
    hangs_at = {3, 6}

    def script(asked):
        if (done := steps_done(asked)) in hangs_at:
            hangs_at.remove(done)
            return never()
        return counting(asked, 8)

    benchmark, server = write_long_task(cli, 8), serve(script)
    # The tests need a file that /tests held from the start, which only a kept list tells of.
    cli.write(
        "tasks/count/environment/Dockerfile", f"FROM {base_image}\nRUN mkdir /tests; >/tests/own"
    )
    tests = cli.folder / "tasks/count/tests/test.sh"
    tests.write_text(tests.read_text().replace("if ", "if [ -e /tests/own ] && "))
    running = start_run(cli, benchmark, server, "--ray", own_cluster.address)
    wait_until(lambda: 3 not in hangs_at)
    running.send_signal(signal.SIGTERM)
    assert "Saved 1 unfinished trial" in cli.finish(running, 143).err
    running = start_run(
        cli, benchmark, server, "--ray", own_cluster.address, "--checkpoint-every", 1
    )
    wait_until(lambda: only_trial(cli).checkpoint.messages == 1 + 2 * 6)
    own_cluster.kill(int(server.requests[-1].headers["Authorization"][-1]))
    row = cli.finish(running).row
    assert (row["score"], row["incidents"]) == (100, {"resumed": 1})
    assert list(map(steps_done, server.requests)) == sorted([*range(9), 3, 6])
    assert not (cli.folder / "run/checkpoints").exists()
    cli("clean")


def test_a_worker_is_asked_for_no_more_than_the_attempt_needs(cli, serve, agents, cluster):
    """Neither room for a grader's sandbox, nor the key of a judge that the driver calls."""

    async def all_at_once(asked):
        for _ in range(600):
            if server.most_in_flight < 8:
                await asyncio.sleep(0.05)
        return right(asked)

    cli.sums(6, "coded", grader={"type": "code", "tests": "pass"})
    cli.sums(2, "judged", grader="judge")
    server, judge = serve(all_at_once), serve(lambda _: json.dumps({"correct": True}))
    options = ["--ray", cluster.address, "--judge-model", "j", "--judge-base-url", judge.url]
    options += ["--judge-api-key-env", "JUDGE_KEY"]
    rows = cli.run(".", server, *options, JUDGE_KEY="sk-only-on-the-driver").rows
    assert (server.most_in_flight, rows["judged"]["score"]) == (8, 100), "on four CPUs"


@pytest.mark.slow
def test_a_build_holds_no_slot(cli, serve, base_image, cluster):
    endless = f"FROM {base_image}\nRUN sleep 300 # {secrets.token_hex(8)}\n"
    first = "agent.timeout_sec = 999"
    write_task(cli, "unbuilt", toml=first, **{"environment/Dockerfile": endless})
    for name in "ab":
        suite = write_task(cli, name, toml=f'[environment]\ndocker_image = "{base_image}"')

    async def briefly(_):
        await asyncio.sleep(0.3)
        return "Done."

    running = start_run(cli, suite, server := serve(briefly), "--ray", cluster.address, "-n", 1)
    wait_until(lambda: len(server.requests) == 2)
    running.send_signal(signal.SIGTERM)
    cli.finish(running, 143)
    assert server.most_in_flight == 1


@pytest.mark.parametrize("keys", [{}, pytest.param({"timeout": 999}, marks=pytest.mark.slow)])
def test_the_concurrency_rises_unless_the_trials_are_timed(cli, serve, cluster, keys):
    async def slowly(asked):
        """The first calls end together, so that the slots are seen to be full."""
        while len(server.requests) < 32:
            await asyncio.sleep(0.01)
        await asyncio.sleep(1 if server.most_in_flight <= 32 else 0)
        return right(asked)

    server = serve(slowly)
    assert cli.run(cli.sums(160, **keys), server, "--ray", cluster.address).row["score"] == 100
    assert (server.most_in_flight > 32) == (not keys)


@contextmanager
def other_work(cli, cluster):
    """Another program of Ray's holds a CPU of each worker. It tells what all have reserved."""
    program = f"""import ray, sys
ray.init({cluster.address!r})
group = ray.util.placement_group([{{"CPU": 1}}] * 2, "STRICT_SPREAD")
ray.get(group.ready())
for _ in sys.stdin:
    groups = [it for it in ray.util.placement_group_table().values() if it["state"] == "CREATED"]
    held = [it for group in groups for it in group["bundles"].values()]
    print(sum(it.get("CPU", 0) for it in held), sum(it.get("memory", 0) for it in held), flush=True)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], env=cli.variables, **pipes) as other:

        def reserved():
            print(file=other.stdin, flush=True)
            cpus, memory = map(float, other.stdout.readline().split())
            return cpus, memory / 2**20

        reserved()
        yield reserved


@pytest.mark.parametrize(
    ("memory", "reserved_mb"),
    [("reserved", 600), pytest.param("measured", 0, marks=pytest.mark.slow)],
)
def test_agents_that_wait_share_the_cpus_that_other_work_leaves(
    cli, serve, base_image, cluster, memory, reserved_mb
):
    """Six agents wait together on two free CPUs, and each node runs one command at a time."""
    toml = f'[environment]\ndocker_image = "{base_image}"\ncpus = 1\nmemory_mb = 100\n'
    for number in range(6):
        suite = write_task(cli, f"task{number}", toml=toml + "allow_internet = false")
    cli.write("evalkit.yaml", {"sandbox": {"memory": memory}})
    spans, seen = {}, []

    async def together(asked):
        if asked.turn:
            times = tuple(map(float, re.findall(r"\d{10}\.\d+", asked.results[0])))
            spans.setdefault(asked.headers["Authorization"], []).append(times)
            return "Done."
        while server.most_in_flight < 6:
            await asyncio.sleep(0.05)
        seen[:] = seen or [reserved()]
        return bash("date +%s.%N; sleep 0.3; date +%s.%N; touch /tmp/done")

    server = serve(together)
    with other_work(cli, cluster) as reserved:
        assert cli.run(suite, server, "--ray", cluster.address).row["score"] == 100
    assert seen == [(4, reserved_mb)]
    assert len(spans) == 2 and sum(map(len, spans.values())) == 6
    for on_a_node in map(sorted, spans.values()):
        assert all(end <= start for (_, end), (start, _) in itertools.pairwise(on_a_node))


def test_the_plan_knows_what_the_workers_hold_and_permit(cli, base_image, cluster):
    toml = f'agent.timeout_sec = 3600\n[environment]\ndocker_image = "{base_image}"\ncpus = 999'
    benchmark = write_task(cli, "a", toml=toml)
    plan = ("run", "--suite", benchmark, "-a", "oracle", "--ray", cluster.address, "--dry-run")
    plan += ("--fit-to-host", "-k", 8)
    assert " 2 at a time" in cli(*plan).out, "one on each worker"
    write_task(cli, "a", "unshare --user true", toml)
    assert "sandbox.user_namespaces" in cli(*plan, status=4).out


def test_a_run_ends_as_a_local_one_does_and_leaves_no_copies(cli, serve, agents, cluster):
    suite, ray = cli.sums(3), ("--ray", cluster.address)
    for number, status in ((signal.SIGKILL, -signal.SIGKILL), (signal.SIGTERM, 143)):
        server = serve(lambda _: asyncio.sleep(600))
        running = cli.start("run", "--suite", suite, "--base-url", server.url, *ray)
        wait_until(lambda server=server: server.in_flight == 3)
        running.send_signal(number)
        assert "SIGTERM" not in cli.finish(running, status).err
        wait_until(lambda server=server: not server.in_flight)
    see_and_stop_a_trial_and_then_its_run(cli, serve, cluster)
    assert cli.run(suite, serve(right), *ray, "--budget-tokens", 45, "-n", 1).json["complete"]
    assert not cluster.copies()


def test_a_row_ends_at_the_verdict_that_a_local_run_reaches(cli, serve, cluster):
    cli.sums(400)
    night(cli, serve(right), "old")
    rows = {}
    for name, options in (("local", ()), ("ray", ("--ray", cluster.address))):
        server = serve(wrong_on(range(0, 400, 2)))
        ended = night(cli, server, name, "--against", "old", "-n", 4, *options, status=1)
        assert len(server.requests) == ended.row["graded"] <= 100
        [rows[name]] = ended.json["comparison"]["benchmarks"]
    assert rows["ray"]["verdict"] == "regression"
    for key in ("settled_after", "ci95", "worse"):
        assert rows["ray"][key] == rows["local"][key]


def see_and_stop_a_trial_and_then_its_run(cli, serve, cluster):
    write_task(cli, "early")
    suite, ray = write_task(cli, "late"), ("--ray", cluster.address)
    server = serve(lambda asked: asyncio.sleep(600) if asked.turn else bash("touch /tmp/done"))
    running = cli.start("run", "--suite", suite, "--base-url", server.url, "-o", "run", *ray)
    wait_until(lambda: server.in_flight == 2 and len(server.requests) == 4)
    assert "graded on what exists" in cli("stop", "run", "early").out
    wait_until(lambda: cli("status", "run", "--json").row["graded"])
    wait_until(lambda: len(cli("status", "run", "--json").json["running"]) == 1)
    [late] = cli("status", "run", "--json").json["running"]
    assert (late["task"], late["phase"], late["steps"]) == ("late", "working", 1)
    cli("stop", "run")
    assert not cluster.copies()
    cli.finish(running, 3)
    row = cli("status", "run", "--json").row
    assert (row["score"], row["not_run"], row["incidents"]) == (100, 1, {"stopped": 1})
    shutil.rmtree(cli.folder / "run")


def test_a_wrong_address_is_refused_at_once(cli, serve):
    cli.sums()
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert (
            "Cannot join Ray" in cli.run("sums.yaml", serve(right), "--ray", address, status=2).err
        )


@pytest.mark.slow
def test_a_driver_that_is_only_busy_costs_no_work(cli, serve, cluster):
    """Its event loop stands still for longer than a worker waits for word from it."""
    stalling = "signal.signal(signal.SIGUSR2, lambda *_: (time.sleep(35), open('woke', 'w')))"
    program = f"import signal, time, evalkit.cli\n{stalling}\nevalkit.cli.main()"

    async def late(asked):
        while not (cli.folder / "woke").exists():
            await asyncio.sleep(0.1)
        return right(asked)

    server = serve(late)
    options = ["--suite", cli.sums(1), "--base-url", server.url, "--ray", cluster.address, "--json"]
    argv = [sys.executable, "-c", program, "run", *options]
    with subprocess.Popen(argv, cwd=cli.folder, env=cli.variables, stdout=subprocess.PIPE) as run:
        try:
            wait_until(lambda: server.in_flight == 1)
            run.send_signal(signal.SIGUSR2)
            [row] = json.loads(run.communicate(timeout=300)[0])["benchmarks"]
        finally:
            run.kill()
    assert (row["score"], row["incidents"], len(server.requests)) == (100, {}, 1)


@pytest.mark.slow
def test_a_worker_offers_the_gpus_that_it_was_started_with(cli, tiny_image):
    """Older versions of Ray blank CUDA_VISIBLE_DEVICES unasked, and newer ones if they are told."""
    cli.variables |= VARIABLES
    cli.write("bin/nvidia-smi", "#!/bin/sh\nprintf 'GPU-a, A100\\nGPU-b, H100\\nGPU-c, H100\\n'")
    (cli.folder / "bin/nvidia-smi").chmod(0o755)
    toml = f'[environment]\ndocker_image = "{tiny_image}"\ngpus = 3\ngpu_types = ["H100"]\n'
    suite = write_task(cli, "large", toml=toml)
    with closing(RayCluster(cli.folder / "tasks")) as cluster:
        cluster.add_worker(
            options=["--num-gpus=2"],
            PATH=f"{cli.folder / 'bin'}{os.pathsep}{os.environ['PATH']}",
            CUDA_VISIBLE_DEVICES="1,2",
            RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO="1",
        )
        row = cli.run(suite, None, "-a", "nop", "--ray", cluster.address, status=4).row
    assert row["reason"].endswith("3 GPUs of type H100 (sandboxes here have 2)")
