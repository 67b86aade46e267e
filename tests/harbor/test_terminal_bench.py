"""A small task for each combination of settings that Terminal-Bench 4.0's 66 tasks have.

All have a verifier with an image of its own. Most are named for a real task with those settings.
"""

import pytest

from tests.support.agents import finish
from tests.support.docker import BASE_IMAGE
from tests.support.server import Call, Reply
from tests.support.tasks import write_task

pytestmark = pytest.mark.usefixtures("agents", "compose")
GET = "python3 -c 'import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode())'"
ASK_SHOP = f"{GET} http://shop:8000/name > /tmp/answer"
ANSWERED = "grep -qx shop /tmp/answer"
FROM_SHOP = '{source = "/tmp/dump", service = "shop"}'
SHOP_HOOK = '{command = "cp /name /tmp/dump", service = "shop"}'
MAIN_HOOK = '{command = "cp /tmp/answer /logs/artifacts/kept"}'
SSE_SERVER = """
import json, queue
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

streams = []
results = {
    "initialize": {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}},
                   "serverInfo": {"name": "claims", "version": "1"}},
    "tools/list": {"tools": [{"name": "submit", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "submitted"}]},
}

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        if self.path == "/submit":
            return open("/tmp/dump", "w").close()
        streams.append(stream := queue.Queue())
        self.wfile.write(f"event: endpoint\\ndata: /{streams.index(stream)}\\n\\n".encode())
        while True:
            self.wfile.write(f"event: message\\ndata: {json.dumps(stream.get())}\\n\\n".encode())

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if request["method"] == "tools/call":
            open("/tmp/dump", "w").close()
        if "id" in request:
            reply = {"id": request["id"], "result": results.get(request["method"], {})}
            streams[int(self.path[1:])].put({"jsonrpc": "2.0", **reply})
        self.send_response(202)
        self.end_headers()

ThreadingHTTPServer(("", 8000), Handler).serve_forever()
"""


def write(cli, name, solve, test, *, both="", verifier="", artifacts="", services=None, **files):
    """`both` is set for the agent's environment and repeated for the verifier's."""
    toml = (
        f'artifacts = ["/tmp/answer", {artifacts}]\n[agent]\ntimeout_sec = 28800\n'
        f"[environment]\ncpus = 1\nmemory_mb = 1024\n{both}\n"
        f'[verifier]\nenvironment_mode = "separate"\n{verifier}\n'
        f"[verifier.environment]\ncpus = 1\nmemory_mb = 512\n{both}\n{files.pop('apart', '')}"
    )
    if services:
        ready = {name: {"condition": "service_healthy"} for name in services if name == "shop"}
        services = {"main": {"depends_on": ready}} | services
        files["environment/docker-compose.yaml"] = {"services": services}
    files = {
        "environment/Dockerfile": f"FROM {BASE_IMAGE}\n{files.pop('image', '')}",
        "tests/Dockerfile": f"FROM {BASE_IMAGE}\nCOPY . /tests\n",
        "solution/solve.sh": f"#!/bin/bash\n{solve}\n",
    } | files
    return write_task(cli, name, test, toml, **files)


def sidecar(image, command, check):
    healthcheck = {"test": ["CMD-SHELL", check], "interval": "300ms", "retries": 200}
    return {"image": image, "command": command, "init": True, "healthcheck": healthcheck}


def write_with_agents_aids(cli, shop):
    skill = "---\\nname: steady\\ndescription: Keeps a page from shifting.\\n---\\n"
    write(
        cli,
        "cumulative-layout-shift",
        ASK_SHOP,
        "grep -qx shop /logs/artifacts/kept",
        both='skills_dir = "/skills"',
        verifier=f"collect = [{MAIN_HOOK}]",
        services={"shop": shop},
        image=f"RUN mkdir -p /skills/steady && printf -- '{skill}' > /skills/steady/SKILL.md",
    )
    server = sidecar(
        BASE_IMAGE, ["python3", "-c", SSE_SERVER], "bash -c ': < /dev/tcp/127.0.0.1/8000'"
    )
    return write(
        cli,
        "medical-claims-processing",
        f"{GET} http://shop:8000/submit",
        "test -e /tmp/dump",
        both='mcp_servers = [{name = "claims", transport = "sse", url = "http://shop:8000/sse"}]',
        artifacts=FROM_SHOP,
        services={"shop": server},
    )


def write_the_rest(cli, shop):
    answer = "echo shop > /tmp/answer"
    kept, dumped = "grep -qx shop /logs/artifacts/kept", "grep -qx shop /tmp/dump"
    write(cli, "fin-saccr-rwa", answer, f"{ANSWERED} && test ! -e /solution")
    write(
        cli, "not-root", "id -un > /tmp/answer", "grep -qx nobody /tmp/answer", image="USER nobody"
    )
    write(cli, "with-sidecar", ASK_SHOP, ANSWERED, services={"shop": shop})
    write(cli, "shadow-relay", answer, kept, verifier=f"collect = [{MAIN_HOOK}]")
    write(
        cli,
        "lake-temp-glm",
        answer,
        f"{ANSWERED} && ! grep -q eth0 /proc/net/route",
        apart='network_mode = "no-network"',
    )
    write(
        cli,
        "ctr-optimization",
        ASK_SHOP,
        f"{ANSWERED} && {dumped}",
        verifier=f"collect = [{SHOP_HOOK}]",
        artifacts=FROM_SHOP,
        services={"shop": shop},
    )
    write(
        cli,
        "kv-live-surgery",
        ASK_SHOP,
        ANSWERED,
        both='healthcheck = {command = ": < /dev/tcp/shop/8000", interval_sec = 1}',
        services={"shop": shop},
    )
    write(
        cli,
        "live-database-cutover",
        ASK_SHOP,
        f'{kept} && {dumped} && test "$DB_PASSWORD" = plain',
        verifier=f'collect = [{MAIN_HOOK}, {SHOP_HOOK}]\nenv = {{DB_PASSWORD = "plain"}}',
        artifacts=FROM_SHOP,
        services={"shop": shop},
    )
    seeded = {"seeder": {"condition": "service_completed_successfully"}}
    seeder = {
        "image": shop["image"],
        "command": "wget -q -O /dev/null http://shop:8000/name",
        "depends_on": {"shop": {"condition": "service_healthy"}},
    }
    write(
        cli,
        "payments-pipeline-fix",
        ASK_SHOP,
        f'{ANSWERED} && {dumped} && test "$BROKER" = shop',
        verifier=f'collect = [{SHOP_HOOK}]\nenv = {{BROKER = "shop"}}',
        artifacts=FROM_SHOP,
        services={"main": {"depends_on": seeded}, "shop": shop, "seeder": seeder},
    )


@pytest.fixture
def shop(registry):
    """Its image is pinned by digest, as the makers' sidecars are."""
    serving = "httpd -f -p 8000 -h /"
    return sidecar(registry.push("shop"), serving, "wget -q -O /dev/null 127.0.0.1:8000/name")


@pytest.mark.slow
def test_the_oracle_passes_each(cli, shop):
    write_the_rest(cli, shop)
    cli.run(write_with_agents_aids(cli, shop), None, "-a", "oracle", "--trial-retries", 0)
    grades = {trial["task"]: trial["grade"] for trial in cli("export", "run").lines}
    assert grades == {task.name: 1 for task in (cli.folder / "tasks").iterdir()}
    assert len(grades) == 11


def test_claude_code_gets_the_skills_and_the_sidecars_tools(cli, serve, shop):
    def model(asked):
        if asked.turn or not asked.tools:
            return finish(asked)
        if "medical" in asked.prompt:
            return Reply(calls=[Call("mcp__claims__submit", {})])
        has_skill = "Keeps a page from shifting." in str(asked.body)
        return Reply(calls=[Call("Bash", {"command": ASK_SHOP if has_skill else "true"})])

    row = cli.run(write_with_agents_aids(cli, shop), serve(model), "-a", "claude-code").row
    assert (row["score"], row["graded"]) == (100, 2)


def test_a_task_that_needs_an_h100_is_named_and_the_others_run(cli):
    write(cli, "fin-saccr-rwa", "echo shop > /tmp/answer", ANSWERED)
    gpu = 'gpus = 1\ngpu_types = ["H100"]\nstorage_mb = 1024000'
    benchmark = write(cli, "jax-speedrun-gpu", "", "true", both=gpu)
    row = cli.run(benchmark, None, "-a", "oracle", status=4).row
    assert (row["graded"], row["unmet"], row["bounds"]) == (1, 1, [50, 100])
    assert "1 GPU of type H100" in row["reason"]
