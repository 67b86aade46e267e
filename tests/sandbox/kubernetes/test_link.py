"""Faults on the way to the API server, made by a relay on the loopback."""

import asyncio
import json
import sys
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from evalkit.core.environment import Environment
from evalkit.core.errors import SandboxError, UnmetNeed
from evalkit.sandbox.base import finish
from evalkit.sandbox.kubernetes import helper, process
from evalkit.sandbox.kubernetes.client import connected
from evalkit.sandbox.kubernetes.options import KubernetesOptions
from tests.support.kubernetes import kubectl

pytestmark = pytest.mark.anyio
on_a_cluster = pytest.mark.kubernetes


class Relay:
    def __init__(self, host, port):
        self._address, self._gates, self._writers = (host, port), [], []
        self.is_down = False

    def stall(self):
        """Only the connections that are open, as a load balancer that forgets them does."""
        for gate in self._gates:
            gate.clear()

    def recover(self):
        for gate in self._gates:
            gate.set()

    def close(self):
        self.recover()
        for writer in self._writers:
            writer.close()

    async def serve(self, reader, writer):
        if self.is_down:
            writer.close()
            return
        far_reader, far_writer = await asyncio.open_connection(*self._address)
        self._writers += [writer, far_writer]
        self._gates.append(gate := asyncio.Event())
        gate.set()

        async def carry(source, sink):
            with suppress(OSError):
                while data := await source.read(1 << 16):
                    await gate.wait()
                    sink.write(data)
                    await sink.drain()
            sink.close()

        await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))


@pytest.fixture
async def relay(namespace, tmp_path):
    config = json.loads(kubectl("config", "view", "--flatten", "--minify", "-o", "json"))
    cluster = config["clusters"][0]["cluster"]
    address = urlsplit(cluster["server"])
    relay = Relay(address.hostname, address.port or 443)
    server = await asyncio.start_server(relay.serve, "127.0.0.1", 0)
    cluster["server"] = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}{address.path}"
    cluster.setdefault("tls-server-name", address.hostname)
    (tmp_path / "config").write_text(json.dumps(config))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", str(tmp_path / "config"))
        yield relay
    server.close()
    relay.close()


@on_a_cluster
async def test_a_limit_that_passes_during_a_stall_is_no_timeout(relay, sandbox):
    assert (await sandbox.run("sleep 60", timeout_sec=7)).timed_out
    shell = sandbox.shell()
    await shell.run("true", 60)
    relay.stall()
    asyncio.get_running_loop().call_later(9, relay.recover)
    with pytest.raises(SandboxError, match="stalled"):
        await shell.run("true", 7)


@on_a_cluster
async def test_a_stall_is_outlasted_only_if_it_ends(relay, sandbox, monkeypatch):
    monkeypatch.setattr(process, "_MOST_SILENT_SEC", 10)
    shell = sandbox.shell()
    assert (await shell.run("sleep 12", 60)).ok
    relay.stall()
    asyncio.get_running_loop().call_later(5, relay.recover)
    assert (await shell.run("true", 60)).ok
    relay.stall()
    asyncio.get_running_loop().call_later(15, relay.recover)
    with pytest.raises(SandboxError, match="stalled"):
        await shell.run("true", None)


@on_a_cluster
async def test_a_quiet_program_is_no_stall_whatever_its_input(sandbox, monkeypatch):
    monkeypatch.setattr(process, "_MOST_SILENT_SEC", 10)
    await sandbox.run("sleep 600 &")
    programs = [await sandbox.spawn(["sh", "-c", "sleep 16; echo up"]) for _ in range(2)]
    programs[0].close_input()
    await programs[1].write(b"unread\n" * 20_000)
    assert await asyncio.gather(*map(finish, programs)) == [(0, "up\n")] * 2
    await sandbox.settle()


@on_a_cluster
async def test_a_pod_is_made_once_the_api_server_is_back(relay, system, start_backend):
    backend = await start_backend(**system)
    relay.is_down = True
    relay.close()
    asyncio.get_running_loop().call_later(8, setattr, relay, "is_down", False)
    async with backend.open(Environment(), print) as sandbox:
        assert (await sandbox.run("true")).ok
    await backend.close()


@on_a_cluster
async def test_a_lease_that_ends_during_a_long_pull_starts_anew(open_sandbox, monkeypatch):
    hand_over = helper.Helper.hand_over

    async def late(self):
        with suppress(SandboxError):
            await self.failure_of("touch /state/ready; sleep 0.01; touch -d -1hour /state/lease")
        await hand_over(self)

    monkeypatch.setattr(helper.Helper, "hand_over", late)
    async with open_sandbox() as sandbox:
        assert not await sandbox._helper.failure_of("sleep 1; [ ! -e /state/expired ]")


PLUG_IN = """\
import json, sys, time
open(sys.argv[1], "a").write("x")
time.sleep(0.5)
status = {"token": f"made-up-{len(open(sys.argv[1]).read())}"}
status["expirationTimestamp"] = "2000-01-01T00:00:00Z"
kind = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
print(json.dumps(kind | {"status": status}))"""


def write_kubeconfig(folder, monkeypatch, port, *command):
    plug_in = {"apiVersion": "client.authentication.k8s.io/v1", "command": command[0]}
    config = {
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": f"http://127.0.0.1:{port}"}}],
        "users": [{"name": "it", "user": {"exec": plug_in | {"args": command[1:]}}}],
    }
    (folder / "config").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(folder / "config"))


async def test_a_login_that_is_refused_is_named(start_backend, tmp_path, monkeypatch):
    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.0 401 Unauthorized\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        write_kubeconfig(tmp_path, monkeypatch, port, str(tmp_path / "absent"))
        with pytest.raises(UnmetNeed, match="install the kubeconfig's login plug-in"):
            await start_backend(backend={"type": "kubernetes"})


async def test_a_token_that_is_near_its_end_is_renewed_once_for_many_calls(tmp_path, monkeypatch):
    """A plug-in may give the same token until it ends, and the library would ask at each call."""

    async def echo(reader, writer):
        body = json.dumps({"head": (await reader.readuntil(b"\r\n\r\n")).decode()})
        writer.write(f"HTTP/1.0 200 OK\r\n\r\n{body}".encode())
        writer.close()

    async with await asyncio.start_server(echo, "127.0.0.1", 0) as server:
        port, runs = server.sockets[0].getsockname()[1], tmp_path / "runs"
        write_kubeconfig(tmp_path, monkeypatch, port, sys.executable, "-c", PLUG_IN, str(runs))
        async with connected(KubernetesOptions()) as client:
            replies = await asyncio.gather(*(client.call("GET", "/version") for _ in range(5)))
    assert all("Bearer made-up-2\r\n" in it["head"] for it in replies)
    assert runs.read_text() == "xx"
