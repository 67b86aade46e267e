"""MCP servers, made with the SDK and run inside the sandbox."""

import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from evalkit.core.environment import Environment, McpServer, Mount
from evalkit.core.errors import SetupError
from evalkit.core.messages import Image
from evalkit.core.task import Phase
from evalkit.harness.tools.mcp import connection
from evalkit.harness.tools.mcp.functions import open_functions
from evalkit.sandbox.backend import choose_backend
from evalkit.sandbox.settings import SandboxSettings

pytestmark = pytest.mark.anyio
SERVER = """
import asyncio, os, sys
from mcp.server.mcpserver import Context, Image, MCPServer

server = MCPServer("test")

@server.tool()
def repeat(word: str, times: int) -> str:
    "Says it again."
    return word * times

@server.tool()
def bash(context: Context) -> str:
    request = context.request_context.request
    return request.headers["x-token"] if request else os.environ["TOKEN"]

@server.tool(name="draw.it")
def draw() -> Image:
    return Image(data=b"GIF89a", format="gif")

@server.tool()
async def hang() -> None:
    await asyncio.sleep(99)

@server.tool()
def crash() -> None:
    print("crashed", file=open("/tmp/crashes", "a"), flush=True)
    os._exit(1)

server.run(sys.argv[1], **({} if sys.argv[1] == "stdio" else {"port": 8000}))
"""


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def open_sandbox(base_image):
    """It sees the Python that runs the tests, and so the SDK."""

    @asynccontextmanager
    async def open(server):
        folders = {sys.prefix, sys.base_prefix}
        mounts = tuple(Mount(Path(folder), folder) for folder in folders)
        backend = await choose_backend(SandboxSettings(backend="docker"), [])
        try:
            environment = Environment(base_image, mounts=mounts, mcp_servers=(server,))
            async with backend.open(environment, print) as sandbox:
                yield sandbox
        finally:
            await backend.close()

    return open


@pytest.mark.parametrize("transport", ["stdio", "sse", "streamable-http"])
async def test_tools_are_offered_and_called(open_sandbox, transport):
    command = (sys.executable, "-c", SERVER, transport)
    url = f"http://localhost:8000/{'sse' if transport == 'sse' else 'mcp'}"
    async with open_sandbox(
        McpServer("ours", transport, url, command, {"X-Token": "t"})
    ) as sandbox:
        if transport != "stdio":
            await sandbox.spawn(command)
        agent = Phase(variables={"TOKEN": "t"})
        async with open_functions(sandbox, agent, ["bash"], 60, 100) as functions:
            repeat, bash, draw, _, crash = functions
            assert (repeat.spec.name, repeat.spec.description) == ("repeat", "Says it again.")
            assert (bash.spec.name, draw.spec.name[:8]) == ("ours__bash", "draw_it_")
            assert await repeat.call({"word": "é", "times": 2}) == "éé"
            assert "199,900 bytes cut" in await repeat.call({"word": "a", "times": 200_000})
            assert (await repeat.call({"word": "a", "times": "x"})).startswith("Error: ")
            assert await bash.call({}) == "t"
            assert await draw.call({}) == (Image("image/gif", b"GIF89a"),)

            assert (await crash.call({})).startswith("Error: ")
            assert (await sandbox.run("cat /tmp/crashes")).output == "crashed\n"
            again = await repeat.call({"word": "a", "times": 1})
            assert again == "a" if transport == "stdio" else "Connection refused" in again


async def test_a_slow_call_times_out(open_sandbox):
    server = McpServer("ours", "stdio", command=(sys.executable, "-c", SERVER, "stdio"))
    async with (
        open_sandbox(server) as sandbox,
        open_functions(sandbox, Phase(), [], 1, 100) as (repeat, _, _, hang, _),
    ):
        assert await hang.call({}) == "Error: the call timed out after 1 seconds"
        assert await repeat.call({"word": "a", "times": 1}) == "a"


@pytest.mark.parametrize(
    ("server", "reason"),
    [
        (McpServer("ours", "stdio", command=("sh", "-c", "echo no module >&2")), "no module"),
        (McpServer("ours", "sse", "http://localhost:8000/sse"), "Connection refused"),
    ],
)
async def test_a_server_that_never_starts_is_no_score(open_sandbox, server, reason, monkeypatch):
    if server.url:
        monkeypatch.setattr(connection, "START_SEC", 4)
    async with open_sandbox(server) as sandbox:
        with pytest.raises(SetupError, match=f"MCP server ours .*{reason}"):
            async with open_functions(sandbox, Phase(), [], 1, 100):
                pass
