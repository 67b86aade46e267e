"""Whole runs of the task folders beside this file, whose rewards under Harbor are known."""

import signal
from pathlib import Path

import pytest

from evalkit.sandbox.owner import OWNER_LABEL
from tests.support.cli import wait_until
from tests.support.server import Call, Reply, bash
from tests.support.tasks import terminal_benchmark, write_task

pytestmark = pytest.mark.usefixtures("base_image", "compose")
TASKS = Path(__file__).with_name("tasks")
MCP_SERVER = """
import json, sys
tool = {"name": "finish", "inputSchema": {"type": "object"}}
results = {
    "initialize": {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}},
                   "serverInfo": {"name": "old", "version": "1"}},
    "tools/list": {"tools": [tool]},
    "tools/call": {"content": [{"type": "text", "text": "finished"}]},
}
for request in map(json.loads, sys.stdin):
    if request["method"] == "tools/call":
        open("/tmp/done", "w")
    reply = {"error": {"code": -32601, "message": "no such method"}}
    if request["method"] in results:
        reply = {"result": results[request["method"]]}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


@pytest.fixture
def suite(cli):
    return terminal_benchmark(cli, path=str(TASKS))


@pytest.fixture
def owned_by(docker_engine):
    def find(command):
        filters = {"label": OWNER_LABEL}
        found = docker_engine.containers(all=True, filters=filters)
        found += docker_engine.networks(filters=filters)
        found += docker_engine.volumes(filters=filters)["Volumes"] or ()
        owners = [each["Labels"][OWNER_LABEL].split("/") for each in found]
        return sum(owner[3] == str(command.pid) for owner in owners)

    return find


@pytest.fixture
def start_busy_run(cli, serve, tiny_image, owned_by):
    """Its agent is at work in two containers, with a network and a volume."""
    services = {"db": {"image": tiny_image, "command": "sleep 99", "volumes": ["data:/data"]}}
    suite = write_task(
        cli,
        "busy",
        toml=f'[environment]\ndocker_image = "{tiny_image}"\n',
        **{"environment/docker-compose.yaml": {"services": services, "volumes": {"data": None}}},
    )

    def start(folder):
        server = serve(lambda _: bash("sleep 99"))
        command = cli.start("run", "--suite", suite, "--base-url", server.url, "-o", folder)
        wait_until(lambda: server.requests)
        assert owned_by(command) == 4
        return command

    return start


@pytest.mark.parametrize(
    ("harness", "grades"),
    [
        ("oracle", {"compose": 1, "separate": 1, "steps": 0.75}),
        pytest.param("nop", {"compose": 0, "separate": 0, "steps": 0}, marks=pytest.mark.slow),
    ],
)
def test_rewards_are_harbors(cli, suite, harness, grades):
    cli.run(suite, None, "-a", harness)
    trials = cli("export", "run", "--format", "jsonl").lines
    assert {trial["task"]: trial["grade"] for trial in trials} == grades


@pytest.mark.parametrize(("strategy", "score"), [("mean", 50), ("final", 0)])
def test_a_step_finds_the_work_of_the_last_but_not_its_tests(cli, serve, backend, strategy, score):
    passing = "#!/bin/sh\necho verdict; echo %d > /logs/verifier/reward.txt\n"
    files = {"steps/c/workdir/setup.sh": "echo no-foundation; false"}
    for name, reward in {"a": 0, "b": 1, "c": 1}.items():
        files[f"steps/{name}/instruction.md"] = f"Do {name}."
        files[f"steps/{name}/tests/test.sh"] = passing % reward
    steps = 'steps = [{name = "a"}, {name = "b"}, {name = "c"}]'
    suite = write_task(
        cli, "t", toml=f'multi_step_reward_strategy = "{strategy}"\n{steps}', **files
    )
    look = "find /app /logs /tests -type f 2>&-; touch work /logs/artifacts/published"
    server = serve(lambda asked: "Done." if asked.turn else bash(look))
    assert cli.run(suite, server).row["score"] == score
    seen = [asked.results[0] for asked in server.requests if asked.turn]
    assert seen == ["[No output.]", "/app/work\n"]
    assert b"no-foundation" in cli.stored_bytes()


def test_a_sidecar_that_the_agent_brought_down_is_graded(cli, serve, tiny_image):
    toml = f"""
        artifacts = [{{source = "/bin/busybox", service = "db"}}]
        environment.docker_image = "{tiny_image}"
        verifier.collect = [{{service = "db", command = "true"}}]
    """
    compose = {"services": {"db": {"image": tiny_image, "command": "nc -l -p 80"}}}
    suite = write_task(cli, "t", toml=toml, **{"environment/docker-compose.yaml": compose})
    server = serve(
        lambda asked: "Done." if asked.turn else bash("nc db 80; touch /tmp/done; sleep 1")
    )
    assert cli.run(suite, server).row["score"] == 100


def test_trials_of_a_task_that_fixes_its_subnet_take_turns(cli, tiny_image):
    compose = {
        "services": {"main": {"networks": {"lan": {"ipv4_address": "10.214.7.7"}}}},
        "networks": {"lan": {"ipam": {"config": [{"subnet": "10.214.7.0/24"}]}}},
    }
    suite = write_task(
        cli,
        "t",
        test="ip address | grep -qF 10.214.7.7",
        toml=f'environment.docker_image = "{tiny_image}"',
        **{"environment/docker-compose.yaml": compose},
    )
    row = cli.run(suite, None, "-a", "nop", "-k", 2, "-n", 2, "--trial-retries", 0).row
    assert (row["score"], row["graded"]) == (100, 2)


def test_a_tasks_mcp_server_is_offered(cli, serve, base_image):
    toml = f"""
        [environment]
        docker_image = "{base_image}"
        workdir = "/srv"
        mcp_servers = [{{name = "old", transport = "stdio", command = "python3", args = ["s.py"]}}]
    """
    suite = write_task(cli, "one", toml=toml, **{"environment/s.py": MCP_SERVER})
    server = serve(lambda asked: "Done." if asked.turn else Reply(calls=[Call("finish", {})]))
    assert cli.run(suite, server).row["score"] == 100
    assert server.requests[1].results == ["finished"]


def test_ctrl_c_leaves_nothing_and_a_kill_leaves_it_to_others(cli, start_busy_run, owned_by):
    live, first = start_busy_run("live"), start_busy_run("first")
    first.send_signal(signal.SIGKILL)
    first.wait()
    second = start_busy_run("second")
    assert (owned_by(first), owned_by(live)) == (0, 4)

    second.send_signal(signal.SIGKILL)
    second.wait()
    cli("clean")
    assert (owned_by(second), owned_by(live)) == (0, 4)

    live.send_signal(signal.SIGINT)
    cli.finish(live, status=130)
    assert owned_by(live) == 0
