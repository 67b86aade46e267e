"""What a sandbox can reach. Every connection goes to a loopback server of these checks' own."""

import asyncio
import secrets
import shlex
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from evalkit.core.sandbox import Sandbox
from evalkit.core.text import one_line
from evalkit.diagnosis.findings import Finding, fault, ok, unknown, warning
from evalkit.sandbox.relay import Connections, Streams

LISTED_HOST, _LOOPBACK = "localhost", "127.0.0.1"
GATEWAY_FIX = (
    "Agent programs, allow-lists and MCP servers need this. Check that the backend may start its "
    "helper beside a sandbox, and that no security policy forbids that."
)
ISOLATION_FIX = (
    "Use a backend that gives such a sandbox a network of its own, with no route out, or agents "
    "can look their answers up."
)
ALLOWLIST_FIX = (
    "An allow-list is a proxy in evalkit, which the sandbox reaches as it does the gateway. Check "
    "sandbox:gateway, and that the backend passes the task's list and the proxy's variables on."
)
PUBLIC_FIX = (
    "Tasks with a public network need this. Let the backend make a network with a route out: an "
    "engine needs a free address pool, and the host a default route."
)
_ANSWER_SEC = 20
_NO_CLIENT = 127
_PYTHON_CLIENT = (
    "import socket, sys; link = socket.create_connection((sys.argv[1], int(sys.argv[2]))); "
    "link.sendall(sys.stdin.buffer.read()); sys.stdout.buffer.write(link.makefile('rb').read())"
)
# Sends its input to a host and port, and prints the answer, with whatever the image has.
_CLIENT = f"""\
has() {{ command -v "$1" >/dev/null; }}
client() {{
  if has bash; then bash -c 'exec 3<>"/dev/tcp/$1/$2" && cat >&3 && cat <&3' bash "$@"
  elif has python3; then python3 -c {shlex.quote(_PYTHON_CLIENT)} "$@"
  elif has nc; then nc "$@"
  else return {_NO_CLIENT}; fi
}}"""


@dataclass(frozen=True)
class _Server:
    port: int
    word: str
    """What it answers to every request, and nothing else could."""


@asynccontextmanager
async def _serving(listener: socket.socket | None = None) -> AsyncIterator[_Server]:
    """On that socket, or else on this machine's loopback."""
    listener, word = listener or socket.create_server((_LOOPBACK, 0)), secrets.token_hex(8)

    async def answer(client: Streams) -> None:
        while (await client[0].readline()).strip():
            pass
        client[1].write(f"HTTP/1.0 200 OK\r\n\r\n{word}\n".encode())

    connections = Connections(answer)
    with closing(await asyncio.start_server(connections, sock=listener)):
        try:
            yield _Server(listener.getsockname()[1], word)
        finally:
            await connections.end()


def _request(url: str) -> str:
    return f"GET {url} HTTP/1.0\r\n\r\n"


async def _ask_by_program(sandbox: Sandbox, port: int, url: str = "/") -> str | None:
    """The answer from the sandbox's loopback, or why there is none. `None` without a client."""
    command = f"{_CLIENT}\nprintf %s {shlex.quote(_request(url))} | client {_LOOPBACK} {port}"
    result = await sandbox.run(command, timeout_sec=_ANSWER_SEC)
    return None if result.exit_code == _NO_CLIENT else result.output or "no answer"


async def _ask_by_backend(sandbox: Sandbox, port: int, url: str = "/") -> str:
    try:
        reader, writer = await asyncio.open_connection(sock=await sandbox.connect(_LOOPBACK, port))
        with closing(writer), suppress(TimeoutError):
            writer.write(_request(url).encode())
            answer = await asyncio.wait_for(reader.read(), _ANSWER_SEC)
            return answer.decode(errors="replace") or "no answer"
    except OSError as error:
        return str(error)
    return "no answer"


async def _ask(sandbox: Sandbox, port: int, url: str = "/") -> str:
    return await _ask_by_program(sandbox, port, url) or await _ask_by_backend(sandbox, port, url)


async def _routes(sandbox: Sandbox) -> set[str] | None:
    """Where each route that leaves it leads, with zeros for the default. `None` if hidden."""
    listed = await sandbox.run("cat /proc/net/route && { cat /proc/net/ipv6_route || :; } 2>&-")
    if not listed.ok:
        return None
    found = set()
    for words in map(str.split, listed.output.splitlines()[1:]):
        if words:
            is_v6 = len(words[0]) == 32
            device, destination = (words[-1], words[0]) if is_v6 else words[:2]
            if device != "lo":
                found.add(destination)
    return found


_HIDDEN_ROUTES = unknown("the sandbox's /proc/net/route cannot be read")


async def check_gateway(sandbox: Sandbox) -> Finding:
    async with _serving(await sandbox.listen()) as server:
        inside = await _ask_by_program(sandbox, server.port)
        if inside and server.word not in inside:
            return fault(f"a program inside cannot reach evalkit: {one_line(inside)}", GATEWAY_FIX)
        if server.word not in (outside := await _ask_by_backend(sandbox, server.port)):
            return fault(f"evalkit cannot reach a port inside: {one_line(outside)}", GATEWAY_FIX)
    if inside:
        return ok("a program inside reaches evalkit, and evalkit a port inside")
    return ok("evalkit reaches its own port inside; the image has no bash, python3 or nc to try")


async def check_no_network(sandbox: Sandbox, *, is_filtered: bool) -> Finding:
    """A route is a fault unless the backend vouches for a filter, which loopback cannot test."""
    async with _serving() as server:
        if server.word in await _ask(sandbox, server.port):
            return fault("a program inside reaches this machine's own servers", ISOLATION_FIX)
    if is_filtered:
        return ok("it cannot reach this machine's loopback, and the backend has proved its filter")
    if (routes := await _routes(sandbox)) is None:
        return _HIDDEN_ROUTES
    if routes:
        return fault("a sandbox that should have no route out has one", ISOLATION_FIX)
    return ok("it has no route out, and cannot reach this machine's loopback")


async def check_allowlist(sandbox: Sandbox, *, is_filtered: bool) -> Finding:
    """Its list must hold only `LISTED_HOST`. The other host is the same server by its address."""
    around = await check_no_network(sandbox, is_filtered=is_filtered)
    if around.fails:
        return around.after("the list can be gone around")
    if not (port := urlsplit((await sandbox.run('echo "$http_proxy"')).output.strip()).port):
        return unknown("the sandbox is given no proxy, so a loopback server cannot test its list")
    async with _serving() as server:
        listed = await _ask(sandbox, port, f"http://{LISTED_HOST}:{server.port}/")
        other = await _ask(sandbox, port, f"http://{_LOOPBACK}:{server.port}/")
    if server.word not in listed:
        return fault(f"a listed host is not reached: {one_line(listed)}", ALLOWLIST_FIX)
    if server.word in other:
        return fault("a host that is not listed is reached", ALLOWLIST_FIX)
    return ok("a listed host is reached, and another is refused")


async def check_public(sandbox: Sandbox) -> Finding:
    if (routes := await _routes(sandbox)) is None:
        return _HIDDEN_ROUTES
    if all(destination.strip("0") for destination in routes):
        return warning("it starts, but has no default route", PUBLIC_FIX)
    return ok("it starts and has a default route; no outside host is tried")
