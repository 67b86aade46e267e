"""Allow-lists. Every destination is a server of the test's own, on the host's loopback."""

import asyncio
import base64
from contextlib import AsyncExitStack, suppress
from urllib.parse import urlsplit

import pytest

from evalkit.core.environment import Network
from evalkit.sandbox.allowlist import admits

pytestmark = pytest.mark.anyio
LOCAL = {"allow_host_loopback": True}
GET = "import sys, urllib.request as u; print(u.urlopen(sys.argv[1], b'body').read().decode())"


def only(*hosts):
    return Network("allowlist", hosts)


@pytest.fixture(
    params=["docker", "bubblewrap", pytest.param("kubernetes", marks=pytest.mark.kubernetes)]
)
def system(request):
    if request.param == "kubernetes":
        return request.getfixturevalue("namespace").settings()
    if request.param == "bubblewrap":
        return {"backend": "bubblewrap"}
    return {"backend": "docker", "default_image": request.getfixturevalue("base_image")}


@pytest.fixture
async def site():
    """Answers every request, and keeps what each connection sent."""

    class Site:
        def __init__(self):
            self.received = []

        async def answer(self, reader, writer):
            sent = bytearray()
            with suppress(EOFError):
                sent += await reader.readuntil(b"\r\n\r\n")
                self.received.append(sent)
            if sent.startswith(b"CONNECT"):
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                sent += await reader.readuntil(b"\r\n\r\n")
            with suppress(TimeoutError):
                sent += await asyncio.wait_for(reader.read(1000), 0.1)
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello")
            writer.close()

    site = Site()
    async with await asyncio.start_server(site.answer, "127.0.0.1", 0) as server:
        site.port = server.sockets[0].getsockname()[1]
        yield site


@pytest.fixture
async def dial():
    """Connects to a sandbox's proxy from inside."""
    async with AsyncExitStack() as stack:

        async def dial(sandbox, request):
            proxy = urlsplit((await sandbox.run("echo $https_proxy")).output.strip())
            connected = await sandbox.connect(proxy.hostname, proxy.port)
            reader, writer = await asyncio.open_connection(sock=connected)
            stack.callback(writer.close)
            writer.write(request.encode())
            return reader

        yield dial


def tunnel(host, port, then="GET / HTTP/1.1\r\n\r\n"):
    return f"CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}\r\n\r\n{then}"


@pytest.mark.parametrize(
    ("entry", "admitted", "refused"),
    [
        ("a.test", ["a.test", "A.TEST."], ["b.a.test", "ba.test", "a.test.b"]),
        ("*.a.test", ["b.a.test", "c.b.a.test"], ["a.test", "ba.test"]),
        ("127.0.0.0/31", ["127.0.0.1", "::ffff:127.0.0.1"], ["127.0.0.2", "::1", "localhost"]),
    ],
)
def test_what_an_entry_covers(entry, admitted, refused):
    assert [host for host in admitted + refused if admits(only(entry), host)] == admitted


async def test_only_listed_hosts_are_reached_and_only_in_their_phase(open_sandbox, site, dial):
    listed = only("localhost")
    async with open_sandbox(LOCAL, later_networks=(listed,)) as sandbox:
        assert (await sandbox.run("echo [$https_proxy]")).output == "[]\n"
        await sandbox.set_network(listed)
        assert "localhost,127.0.0.1" in (await sandbox.run("echo $NO_PROXY")).output
        assert (await sandbox.run("grep -c : /proc/net/dev")).output == "1\n"

        fetch = f'no_proxy= python3 -c "{GET}" http://%s:{site.port}/a?b'
        assert (await sandbox.run(fetch % "localhost")).output == "hello\n"
        assert site.received[0].startswith(b"POST /a?b ") and site.received[0].endswith(b"body")
        assert "403" in (await sandbox.run(fetch % "127.0.0.1")).output
        for request, ending in {
            tunnel("localhost", site.port): b"hello",
            tunnel("127.0.0.1", site.port, ""): b"is not on this task's allow-list\n",
            "nonsense\r\n\r\n": b"this is an HTTP proxy\n",
        }.items():
            assert (await (await dial(sandbox, request)).read()).endswith(ending)
        assert len(site.received) == 2

        port = (await sandbox.run("echo ${https_proxy##*:}")).output.strip()
        left_open = await dial(sandbox, tunnel("localhost", site.port, ""))
        await left_open.readuntil(b"\r\n\r\n")
        await sandbox.set_network(Network())
        assert await left_open.read() == b""
        remembered = f"http_proxy=http://127.0.0.1:{port} {fetch % 'localhost'}"
        assert "403" in (await sandbox.run(remembered)).output
        (await sandbox.listen()).close()


async def test_the_hosts_loopback_is_not_the_sandboxs(open_sandbox, site, dial):
    async with open_sandbox(network=only("localhost", "127.0.0.0/8")) as sandbox:
        for host in ("localhost", "127.0.0.1"):
            reply = await (await dial(sandbox, tunnel(host, site.port, ""))).read()
            assert b"403" in reply and b"local to the sandbox's host" in reply
    assert site.received == []


async def test_the_users_proxy_carries_one_request_and_stays_unseen(open_sandbox, site, dial):
    settings = {"proxy": f"http://me:open-sesame@127.0.0.1:{site.port}"}
    async with open_sandbox(settings, network=only("a.test")) as sandbox:
        assert "sesame" not in (await sandbox.run("env")).output
        plain = "GET http://%s/ HTTP/1.1\r\nHost: b.test\r\n\r\n"
        for request in (tunnel("a.test", 443), plain % "a.test" + plain % "b.test"):
            assert (await (await dial(sandbox, request)).read()).endswith(b"hello")
    assert [sent.split()[1] for sent in site.received] == [b"a.test:443", b"http://a.test/"]
    assert all(base64.b64encode(b"me:open-sesame") in sent for sent in site.received)
    assert b"b.test" not in site.received[1]
