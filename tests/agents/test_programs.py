"""The real agent programs, in Docker with no network, against a scripted model."""

import base64
import json
import re

import pytest

from tests.support.agents import finish, following, shell
from tests.support.server import Call, Reply
from tests.support.slow import slow_after
from tests.support.tasks import write_task

pytestmark = pytest.mark.usefixtures("agents")

KEY = "sk-canary-0123456789abcdef"
OFFLINE = '[environment]\nnetwork_mode = "no-network"\n'
PROGRAMS = ["claude-code", "kimi-code", "codex", "openhands", "stirrup", "mini-swe-agent"]
SEARCH = (
    "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline > /tmp/seen 2>/dev/null;"
    "grep -rlas 'sk-canar[y]-0' /tmp/seen /logs /etc /root | wc -l | sed 's/^/holders=/'"
)
STEPS = [
    "echo 20 > /tmp/first; ls /sys/class/net /absent",
    SEARCH,
    "expr $(cat /tmp/first) + 22 > /tmp/done",
]


@pytest.mark.parametrize("program", slow_after(3, PROGRAMS))
def test_a_program_solves_a_task_with_the_cards_settings(cli, serve, program):
    def strict(asked):
        settings = [asked.body[name] for name in ("reasoning_effort", "temperature", "top_p")]
        assert (settings, asked.body["model"]) == (["max", 1.0, 0.95], "kimi-k3.1-pro")
        assert asked.headers["Authorization"] == f"Bearer {KEY}"
        earlier = [m.get("reasoning") for m in asked.messages if m["role"] == "assistant"]
        assert earlier == [f"thought {turn}" for turn in range(asked.turn)]
        thought = {"reasoning": f"thought {asked.turn}", "reasoning_field": "reasoning"}
        if asked.turn < len(STEPS):
            return shell(asked, STEPS[asked.turn], **thought)
        return finish(asked, "It is 42.", **thought)

    server = serve(strict)
    benchmark = write_task(cli, "add", "grep -qx 42 /tmp/done", OFFLINE)
    row = cli.run(benchmark, server, "-a", program, EVALKIT_API_KEY=KEY).row
    assert (row["score"], row["gave_up"], row["usage"]["model"]["calls"]) == (100, 0, 4)
    interfaces, search, _ = server.requests[-1].results
    assert ("eth0" in interfaces, "holders=0" in search) == (False, True)
    stored = cli.stored_bytes()
    assert KEY.encode() not in stored
    [trial] = cli("export", "run", "--format", "jsonl").lines
    assert trial["reply"] == "It is 42."
    said = [json.loads(line) for line in (cli.folder / "run/transcripts.jsonl").open()]
    turns = [entry["role"] for entry in said if entry["role"] in ("assistant", "tool")]
    assert turns == ["assistant", "tool"] * 3 + ["assistant"]
    assert b'"agent/output.txt"' in stored
    if program in ("claude-code", "kimi-code", "codex"):
        shown = cli("show", "run", "add").out
        assert f"[step 3, reasoning]\n  thought 2\n$ {STEPS[2]}\n" in shown
        assert "Steps with a failed call: 1\n" in shown
        opening = shown.partition("[step 1")[0].partition("[system]")[2].splitlines()
        assert [line for line in opening if line.startswith(" ")] == ["  Do add."]


@pytest.mark.parametrize("program", slow_after(1, PROGRAMS))
def test_a_program_takes_a_long_prompt_as_an_ordinary_user(cli, serve, program):
    prompt = "--" + "word " * 30_000 + "end"
    toml = f'[agent]\nuser = "nobody"\n{OFFLINE}workdir = "/tmp"\n'
    test = "grep -qx nobody /tmp/done"
    benchmark = write_task(cli, "long", test, toml, **{"instruction.md": prompt})
    server = serve(following("id -un > /tmp/done"))
    assert cli.run(benchmark, server, "-a", program, "--trial-retries", 0).row["score"] == 100
    assert server.requests[0].prompt.count(prompt) == 1


MCP_SERVER = """
import json, sys
tool = {"name": "stamp", "description": "Stamps the form.",
        "inputSchema": {"type": "object", "properties": {"word": {"type": "string"}}}}
for line in sys.stdin:
    request = json.loads(line)
    if request.get("method") == "tools/call":
        open("/tmp/done", "w").write(request["params"]["arguments"]["word"])
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "office", "version": "1"}},
        "tools/list": {"tools": [tool]},
        "tools/call": {"content": [{"type": "text", "text": "stamped"}]},
    }.get(request.get("method"))
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


@pytest.mark.parametrize("program", slow_after(1, PROGRAMS[:-1]))
def test_a_tasks_mcp_server_and_system_prompt_are_passed_on(cli, serve, program):
    def stamp(asked):
        assert "Mind the forms." in json.dumps(asked.messages)
        if asked.turn:
            return finish(asked)
        [name] = [name for name in asked.tools if "stamp" in name]
        return Reply(calls=[Call(name, {"word": "approved"})])

    servers = (
        '[[environment.mcp_servers]]\nname = "office"\ntransport = "stdio"\ncommand = "python3"\n'
        f'args = ["-c", {json.dumps(MCP_SERVER)}]\n'
    )
    benchmark = write_task(cli, "form", "grep -qx approved /tmp/done", OFFLINE + servers)
    benchmark.write_text(benchmark.read_text() + "system: Mind the forms.\n")
    server = serve(stamp)
    assert cli.run(benchmark, server, "-a", program).row["score"] == 100
    assert "stamped" in server.requests[-1].results[0]


def test_a_tasks_image_reaches_the_model_through_claude_code(cli, serve):
    from PIL import Image

    Image.new("RGB", (32, 32), "red").save(cli.folder / "red.png")

    def look(asked):
        if not asked.turn:
            [path] = re.findall(r"\[Image: (\S+)\]", asked.prompt)
            return Reply(calls=[Call("Read", {"file_path": path})])
        return "Answer: 1"

    server = serve(look)
    benchmark = cli.sums(1, harness="claude-code", images="red.png")
    assert cli.run(benchmark, server).row["score"] == 100
    [shown] = re.findall(r"data:image/png;base64,([^\"]+)", json.dumps(server.requests[1].body))
    assert base64.b64decode(shown) == (cli.folder / "red.png").read_bytes()


def test_an_image_without_glibc_is_refused_with_the_reason(cli, serve, tiny_image):
    server = serve(finish)
    benchmark = write_task(cli, "tiny", toml=f'{OFFLINE}docker_image = "{tiny_image}"\n')
    row = cli.run(benchmark, server, "-a", "claude-code", status=4).row
    assert ("glibc" in row["reason"], row["graded"], server.requests) == (True, 0, [])
