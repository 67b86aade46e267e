"""Whole runs of the real command, with their sandboxes on a real cluster."""

import asyncio
import json
import os
import shutil
import time
from pathlib import Path

import pytest

from evalkit.core.environment import Environment
from evalkit.sandbox.backend import choose_backend
from evalkit.sandbox.docker.images import Build, Names
from evalkit.sandbox.settings import SandboxSettings
from evalkit.store.activity import read_activity
from tests.agents.test_programs import KEY, SEARCH
from tests.real.material import checkout
from tests.support.agents import following
from tests.support.cli import wait_until
from tests.support.long_task import counting, only_trial, steps_done, write_long_task
from tests.support.server import Call, Reply
from tests.support.tasks import terminal_benchmark, write_task
from tests.support.watching import never, start_run

pytestmark = pytest.mark.kubernetes
CA_BUNDLE = os.environ.get("SSL_CERT_FILE")
MCP_OVER_HTTP = """
import json
from http.server import BaseHTTPRequestHandler, HTTPServer
class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        result = {
            "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                           "serverInfo": {"name": "office", "version": "1"}},
            "tools/list": {"tools": [{"name": "stamp", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": "stamped"}]},
        }.get(request["method"])
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
        self.send_response(200 if "id" in request else 202)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        if "id" in request:
            self.wfile.write(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}).encode())
HTTPServer(("", 80), Handler).serve_forever()
"""


@pytest.fixture(autouse=True)
def _on_the_cluster(cli, namespace):
    """With a cache that outlives the test, so that each agent program is fetched once."""
    cli.variables["EVALKIT_CACHE_DIR"] = str(Path.home() / ".cache/evalkit-tests")
    cli.write("evalkit.yaml", {"sandbox": namespace.settings()})


async def build(folder, settings):
    """With the Docker engine here. Gives the image's name."""
    backend = await choose_backend(
        SandboxSettings(backend="docker", **settings), [Environment("x")]
    )
    try:
        await backend.prepare(Environment(build=folder), lambda name, content: None)
    finally:
        await backend.close()
    return await Names(backend.settings).of(Build(folder))


def running_trials(namespace):
    pods = json.loads(namespace("get", "pods", "-l", "evalkit.task", "-o", "json"))["items"]
    return [it for it in pods if it["status"]["phase"] == "Running"]


@pytest.mark.parametrize(("harness", "score"), [("oracle", 100), ("nop", 0)])
def test_the_smoke_suites_terminal_tasks(cli, harness, score):
    row = cli.run("smoke", None, "-b", "terminal", "-a", harness).row
    assert (row["score"], row["graded"]) == (score, 6)


def test_a_compose_task_with_a_separate_verifier(cli, serve, namespace, registry, base_image):
    image = namespace.image()
    compose = {
        "services": {
            "web": {
                "image": image,
                "command": "sh -c 'echo served > /srv/page; python3 -m http.server -d /srv 80'",
                "healthcheck": {"test": "test -e /srv/page"},
            }
        }
    }
    toml = (
        'artifacts = ["/tmp/got", {source = "/srv/page", service = "web"}]\n'
        '[verifier]\nenvironment_mode = "separate"\n'
        f'[environment]\ndocker_image = "{image}"\nnetwork_mode = "no-network"\n'
    )
    files = {
        "environment/docker-compose.yaml": compose,
        "tests/Dockerfile": f"FROM {base_image}\nCOPY . /tests\n",
    }
    cli.write("evalkit.yaml", {"sandbox": namespace.settings(registry=registry)})
    suite = write_task(cli, "site", "cmp /tmp/got /srv/page && [ ! -e /tmp/own ]", toml, **files)
    get = "from urllib.request import *; urlretrieve('http://web/page', '/tmp/got')"
    fetch = f'touch /tmp/own; until python3 -c "{get}"; do sleep 1; done'
    row = cli.run(suite, serve(following(fetch))).row
    assert row["score"] == 100
    assert "compose services" in [it["setting"] for it in row["deviations"]]


def test_an_mcp_server_on_the_pods_loopback_is_reached(cli, serve, namespace):
    image = namespace.image()
    office = {"image": image, "command": ["python3", "-c", MCP_OVER_HTTP]}
    toml = (
        f'[environment]\ndocker_image = "{image}"\nnetwork_mode = "no-network"\n'
        'mcp_servers = [{name = "o", transport = "streamable-http", url = "http://office/mcp"}]\n'
    )
    files = {"environment/docker-compose.yaml": {"services": {"office": office}}}
    server = serve(lambda asked: "Done." if asked.turn else Reply(calls=[Call("stamp", {})]))
    assert cli.run(write_task(cli, "form", "true", toml, **files), server).row["graded"] == 1
    assert server.requests[1].results == ["stamped"]


def test_claude_code_has_no_key_and_no_way_out(cli, serve):
    toml = '[environment]\nnetwork_mode = "no-network"\n'
    server = serve(following("ls /sys/class/net", SEARCH, "touch /tmp/done"))
    suite = write_task(cli, "add", toml=toml)
    row = cli.run(suite, server, "-a", "claude-code", EVALKIT_API_KEY=KEY).row
    assert (row["score"], row["incidents"]) == (100, {})
    interfaces, search, _ = server.requests[-1].results
    assert (interfaces.split(), search.strip()) == (["lo"], "holders=0")
    assert server.requests[-1].headers["Authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize("harness", ["tool-loop", "claude-code"])
def test_a_deleted_pod_goes_on_from_its_checkpoint(cli, serve, namespace, harness):
    held = []

    def script(asked):
        if steps_done(asked) == 3 and not held:
            held.append(asked)
            return never()
        return counting(asked, 5, also="sleep 1; ")

    server, suite = serve(script), write_long_task(cli, 5)
    run = start_run(cli, suite, server, "-a", harness, "--checkpoint-every", "1s")
    wait_until(lambda: held or run.out, 300)
    [pod] = running_trials(namespace)
    namespace("delete", "pod", pod["metadata"]["name"])
    row = cli.finish(run).row
    assert (row["score"], row["incidents"].get("resumed")) == (100, 1)
    assert "reattempted" not in row["incidents"]
    assert [steps_done(it) for it in server.requests if it.tools].count(0) == 1


def test_time_spent_pending_is_not_the_agents(cli, serve, namespace):
    """A quota admits evalkit's small pods, and holds the trial's for more than the agent's time."""
    quota = {"kind": "ResourceQuota", "apiVersion": "v1", "metadata": {"name": "few"}}
    amounts = {"hard": {"requests.memory": "900Mi"}}
    namespace("apply", "-f", "-", given=quota | {"spec": amounts})
    status = json.dumps({"status": amounts | {"used": {"requests.memory": "0"}}})
    namespace("patch", "quota", "few", "--subresource=status", "--type=merge", "-p", status)
    toml = "[agent]\ntimeout_sec = 20\n[environment]\nmemory_mb = 1024\n"
    server = serve(following("touch /tmp/done"))
    run = start_run(cli, write_task(cli, "wait", toml=toml), server)
    wait_until(lambda: "quota" in str(read_activity(cli.folder / "run")), 300)
    time.sleep(20)
    assert server.requests == []
    namespace("delete", "quota", "few")
    row = cli.finish(run).row
    assert (row["score"], row["timed_out"], row["incidents"]) == (100, 0, {})
    assert only_trial(cli).seconds < 20


@pytest.mark.parametrize(("harness", "score"), [("oracle", 100), ("nop", 0)])
def test_a_real_terminal_bench_task(cli, namespace, registry, base_image, harness, score):
    """Its own Dockerfiles and separate verifier, on a stand-in for their base images."""
    tasks = checkout("shojin-lab/shogym") / "src/shogym/envs/frontier_bench/tasks"
    task = shutil.copytree(tasks / "fin-saccr-rwa", cli.folder / "tasks/fin-saccr-rwa")
    recipe = f"FROM {base_image}\nRUN rm -f /usr/lib/python3*/EXTERNALLY-MANAGED\n"
    recipe += "RUN command -v python || ln -s python3 /usr/bin/python\n"
    recipe += "RUN pip install openpyxl==3.1.5\n"  # Or its solution would need a way out.
    cli.write("base/Dockerfile", recipe)
    building = {"build_network": "host", "ca_bundle": CA_BUNDLE}
    stand_in = asyncio.run(build(cli.folder / "base", building))
    lines = (line for it in task.rglob("Dockerfile") for line in it.read_text().splitlines())
    images = {line.split()[1]: stand_in for line in lines if line.startswith("FROM ")}
    settings = namespace.settings(registry=registry) | building | {"images": images}
    cli.write("evalkit.yaml", {"sandbox": settings})
    row = cli.run(terminal_benchmark(cli, path="tasks"), None, "-a", harness).row
    assert (row["score"], row["graded"]) == (score, 1)
