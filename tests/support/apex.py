"""A made-up task and world with the settings of APEX-Agents' real ones."""

from tests.support.docker import BASE_IMAGE, SANDBOX
from tests.support.prompts import cache_official
from tests.support.server import Call, Reply

KEYS = ("OPENAI_API_KEY", "GOOGLE_API_KEY", "LITELLM_PROXY_API_KEY", "LITELLM_PROXY_API_BASE")
OPTIONAL = "\n".join(f'{name} = "${{{name}:-}}"' for name in KEYS)
TOML = f"""
artifacts = ["/logs/agent/trajectory.json"]
metadata.world_id = "world_1"
agent.timeout_sec = 11700
[verifier]
environment_mode = "separate"
[verifier.environment]
network_mode = "no-network"
[verifier.environment.env]
GRADING_MODEL = "${{GRADING_MODEL:-}}"
{OPTIONAL}
[environment]
docker_image = "{BASE_IMAGE}"
network_mode = "no-network"
mcp_servers = [{{name = "world", transport = "streamable-http", url = "http://world:8000/mcp"}}]
[environment.env]
{OPTIONAL}
"""
GATEWAY = """
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Gateway(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        reply = {"error": {"code": -32601, "message": "no such method"}}
        if request["method"] == "initialize":
            reply = {"result": {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}},
                                "serverInfo": {"name": "world", "version": "1"}}}
        if request["method"] == "tools/list":
            reply = {"result": {"tools": [{"name": "read", "inputSchema": {"type": "object"}}]}}
        if request["method"] == "tools/call":
            text = open("/world/" + request["params"]["arguments"]["name"], encoding="utf-8").read()
            reply = {"result": {"content": [{"type": "text", "text": text}]}}
        body = json.dumps({"jsonrpc": "2.0", "id": request.get("id"), **reply}) * ("id" in request)
        self.send_response(200 if body else 202)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", len(body))
        self.end_headers()
        self.wfile.write(body.encode())

ThreadingHTTPServer(("", 8000), Gateway).serve_forever()
"""


def lay_out(cli, tests, mode="ro", verifier_image=BASE_IMAGE):
    """Gives the world's folder. `tests` are the files of the task's verifier."""
    world = "worlds/law-world--(world_1)"
    services = {
        "world": {
            "image": BASE_IMAGE,
            "command": "python3 /world/gateway.py",
            "volumes": [f"../../../{world}:/world:{mode}"],
        },
        "main": {"environment": {name: f"${{{name}:-}}" for name in ("GEMINI_API_KEY", *KEYS)}},
    }
    files = {
        "instruction.md": "What is it?",
        "task.toml": TOML,
        "environment/docker-compose.yaml": {"services": services},
        "tests/Dockerfile": f"FROM {verifier_image}\nCOPY . /tests/\n",
        **{f"tests/{name}": content for name, content in tests.items()},
    }
    for name, content in files.items():
        cli.write(f"apex/tasks/one/{name}", content)
    cli.write(f"apex/{world}/lines", "\n".join(map(str, range(250))))
    cli.write(f"apex/{world}/letters", "é" * 40_000)
    cli.write("evalkit.yaml", {"sandbox": SANDBOX})
    prompts = '_AGENT_SYSTEM_PROMPTS = {"loop_truncated_tools_agent": "Work alone."}'
    cache_official(cli, "agentic/apex-agents", systems=prompts)
    return cli.write(f"apex/{world}/gateway.py", GATEWAY).parent


def working(asked):
    calls = [Call("read", {"name": name}) for name in ("lines", "letters")]
    return "It is 17." if asked.turn else Reply(calls=calls)


def run(cli, model, judge, *options, **details):
    roles = ("--base-url", model.url, "--judge-model", "j", "--judge-base-url", judge.url)
    chosen = ("-b", "apex-agents", "--data", "apex-agents=apex/tasks", "-o", "run", "--json")
    return cli("run", *chosen, *roles, *options, **details)
