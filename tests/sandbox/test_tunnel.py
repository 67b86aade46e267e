"""The tunnel, with its far end as a real process on this machine."""

import asyncio
import errno
import hashlib
import io
import os
import random
import socket
import sys
import tarfile
from contextlib import asynccontextmanager

import pytest

from evalkit.core.errors import SandboxError
from evalkit.sandbox.pipes import PipedProcess
from evalkit.sandbox.shipping import folder_archive, folder_key
from evalkit.sandbox.tunnel import Tunnel

pytestmark = pytest.mark.anyio


@asynccontextmanager
async def open_tunnel(*wrapper):
    argv = [*wrapper, sys.executable, *Tunnel.COMMAND[1:]]
    process = await PipedProcess.start(argv, dict(os.environ), ())
    tunnel = Tunnel(process)
    try:
        yield tunnel, process
    finally:
        await tunnel.close()
        await process.exited


@pytest.fixture
async def tunnel():
    async with open_tunnel() as (opened, _):
        yield opened


@asynccontextmanager
async def serving(answer):
    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        yield server.sockets[0].getsockname()[1]


async def streams_to(tunnel, port):
    return await asyncio.open_connection(sock=await tunnel.connect("127.0.0.1", port))


async def test_many_connections_arrive_whole_and_may_close_one_way(tunnel):
    async def digest(reader, writer):
        writer.write(hashlib.sha256(await reader.read()).digest())
        writer.close()

    async def ask(port, content):
        reader, writer = await streams_to(tunnel, port)
        writer.write(content)
        writer.write_eof()
        assert await reader.read() == hashlib.sha256(content).digest()
        writer.close()

    chance = random.Random(0)
    contents = [chance.randbytes(size) for size in (0, 1, 65_536, 65_537, 5_000_000) * 4]
    async with serving(digest) as port:
        await asyncio.gather(*(ask(port, content) for content in contents))


async def test_a_stalled_reader_holds_up_only_its_own_connection(tunnel):
    sent, stalled, ended = [0], asyncio.Event(), asyncio.Event()

    async def answer(reader, writer):
        if await reader.readline() == b"flood\n":
            try:
                while sent[0] < 200:
                    writer.write(bytes(1 << 20))
                    sent[0] += 1
                    draining = asyncio.ensure_future(writer.drain())
                    if not (await asyncio.wait([draining], timeout=0.5))[0]:
                        stalled.set()
                    await draining
            except ConnectionError:
                ended.set()
        writer.write(b"served")
        writer.close()

    async with asyncio.timeout(60), serving(answer) as port:
        _, deaf = await streams_to(tunnel, port)
        deaf.write(b"flood\n")
        await stalled.wait()
        reader, writer = await streams_to(tunnel, port)
        writer.write(b"little\n")
        assert await reader.read() == b"served"
        assert sent[0] < 50
        writer.close()
        deaf.transport.abort()
        await ended.wait()


async def test_a_refused_connection_is_no_outage(tunnel):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(OSError) as refusal:
            await tunnel.connect(*unheard.getsockname())
    assert refusal.value.errno == errno.ECONNREFUSED
    tunnel.check()


async def test_a_broken_stream_is_an_outage():
    async with open_tunnel() as (tunnel, process):
        process.close_input()
        with pytest.raises(SandboxError, match="tunnel into the sandbox broke"):
            await asyncio.wait_for(tunnel.until_broken(), 60)
        with pytest.raises(SandboxError, match="broke"):
            await tunnel.listen()


async def test_a_folder_is_keyed_by_all_that_is_sent(tmp_path):
    def make(name):
        folder = tmp_path / name
        (folder / "empty").mkdir(parents=True)
        (folder / "file").write_bytes(b"x" * 700)
        (folder / "link").symlink_to("file")
        return folder

    first = make("first")
    keys = [await folder_key(first)]
    assert await folder_key(make("second")) == keys[0]
    with tarfile.open(fileobj=io.BytesIO(b"".join(folder_archive(first)))) as archive:
        assert archive.getnames() == [".", "./empty", "./file", "./link"]
        assert archive.extractfile("./link").read() == b"x" * 700
    for change in (
        lambda: (first / "file").write_bytes(b"y" * 700),
        lambda: (first / "file").chmod(0o755),
        lambda: (first / "empty").rmdir(),
    ):
        await asyncio.sleep(0.02)  # The kernel's clock for files has ticks.
        change()
        keys.append(await folder_key(first))
    assert len(set(keys)) == 4
