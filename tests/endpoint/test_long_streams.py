"""Chunks are left to gather in the kernel. These tests stretch that hold to a minute, so that
whatever waited for its end would time out."""

import asyncio
import gc
import socket
import ssl
import struct
import subprocess
import tracemalloc
import weakref
from contextlib import asynccontextmanager, closing, suppress
from types import SimpleNamespace

import pytest
from aiohttp import web

from evalkit.core.errors import EndpointError
from evalkit.endpoint import batching, stream
from evalkit.endpoint.address import Address
from evalkit.endpoint.apis import CODECS
from evalkit.endpoint.client import Caller
from evalkit.endpoint.request import Request
from tests.support.calls import HELLO, client_of
from tests.support.server import frame

pytestmark = pytest.mark.anyio
needs_holds = pytest.mark.skipif(not batching.IS_SUPPORTED, reason="streams are held only on Linux")
END = frame({"choices": [{"delta": {}, "finish_reason": "stop"}]})
PADDING = b": a comment that fills a batch\n" * 2000


def words(text):
    return frame({"choices": [{"delta": {"content": text}}]})


class Listener(Caller):
    def __init__(self):
        super().__init__()
        self.began = asyncio.Event()

    def on_output(self):
        self.began.set()

    def on_end(self, request, reply, discarded, *, is_cancelled):
        self.text, self.late = reply.message().text, reply.read_late_sec
        self.reply, self.finish_reason = weakref.ref(reply), reply.finish_reason


class Wire:
    """One call, whose server's side the test plays."""

    def __init__(self, client):
        self.client, self.requests = client, asyncio.Queue()

    async def begin(self):
        self.listener = Listener()
        self.call = asyncio.create_task(self.client.complete(Request(HELLO, (), {}), self.listener))
        self.request, self.response, self.ended = await self.requests.get()
        await asyncio.sleep(0.05)  # Lets the client take the headers by themselves.
        await self.response.write(words("one"))
        await self.listener.began.wait()

    async def end(self):
        await self.response.write_eof(END)
        self.ended.set()


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "both.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    made = subprocess.run(
        [*command.split(), *names, "-keyout", "-"], capture_output=True, check=True
    )
    path.write_bytes(made.stdout)
    return path


async def tunnel(reader, writer):
    """A proxy's side of CONNECT."""

    async def relay(source, target):
        with closing(target), suppress(ConnectionError):
            while data := await source.read(1 << 16):
                target.write(data)

    port = int((await reader.readuntil(b"\r\n\r\n")).split()[1].rpartition(b":")[2])
    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
    await asyncio.gather(relay(reader, far_writer), relay(far_reader, writer))


@pytest.fixture(params=["http", "https"])
def connect(request, monkeypatch):
    monkeypatch.setattr(batching, "_SHARE_OF_AGE", 1e6)
    monkeypatch.setattr(batching, "_LONGEST_SEC", 60)
    monkeypatch.setattr(stream, "_TRICKLE_SEC", -1)  # The first word starts a hold.
    context = None
    if request.param == "https":
        path = request.getfixturevalue("certificate")
        monkeypatch.setenv("SSL_CERT_FILE", str(path))
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(path)

    @asynccontextmanager
    async def connected(**settings):
        async def hand_over(asked):
            await asked.read()
            response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            await response.prepare(asked)
            wire.requests.put_nowait((asked, response, ended := asyncio.Event()))
            await ended.wait()
            return response

        runner = web.ServerRunner(web.Server(hand_over), shutdown_timeout=0.01)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
        server = SimpleNamespace(url=f"{request.param}://127.0.0.1:{runner.addresses[0][1]}/v1")
        try:
            async with asyncio.timeout(30), client_of(server, retries=0, **settings) as client:
                wire = Wire(client)
                await wire.begin()
                yield wire
        finally:
            await runner.cleanup()

    return connected


@needs_holds
@pytest.mark.parametrize("connect", ["https"], indirect=True)
async def test_a_stream_through_a_proxy_is_held_too(connect, monkeypatch):
    tunnels = []
    opened = await asyncio.start_server(
        lambda *ends: tunnels.append(asyncio.create_task(tunnel(*ends))), "127.0.0.1", 0
    )
    monkeypatch.setattr(Address, "is_local", False)
    monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{opened.sockets[0].getsockname()[1]}")
    monkeypatch.setenv("no_proxy", "")
    with closing(opened):
        async with connect() as wire:
            await wire.end()
            await asyncio.sleep(0.2)
            assert not wire.call.done()
            wire.call.cancel()
            await asyncio.wait([wire.call])
    await asyncio.wait_for(asyncio.gather(*tunnels), 30)
    assert (len(tunnels), wire.listener.finish_reason) == (1, "stop")


@needs_holds
async def test_held_chunks_wait_and_a_cancelled_reply_still_gets_them(connect, monkeypatch):
    fed, feed = [], CODECS["chat"].reply.feed
    monkeypatch.setattr(CODECS["chat"].reply, "feed", lambda *it: (fed.append(it[1]), feed(*it)))
    async with connect() as wire:
        await wire.response.write(words(" two"))
        await asyncio.sleep(0.1)
        assert fed == [words("one")]
        wire.call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await wire.call
        assert wire.listener.text == "one two"


async def test_a_reply_that_a_proxy_has_buffered_is_not_held(connect, monkeypatch):
    """Held, it would seem to have trickled, and the wait for it would pass for a stall."""
    monkeypatch.setattr(stream, "_TRICKLE_SEC", 20)
    async with connect() as wire:
        await wire.response.write(words(" two"))
        await wire.end()
        assert (await wire.call).message.text == "one two"


async def test_a_hold_ends_and_leaves_the_connection_fit_for_the_next_call(connect, monkeypatch):
    monkeypatch.setattr(batching, "_LONGEST_SEC", 0.1)
    async with connect() as wire:
        first = wire.request.transport
        await wire.response.write(words(" two"))
        await wire.end()
        assert (await wire.call).message.text == "one two"
        await wire.begin()
        assert wire.request.transport is first
        await wire.end()
        assert (await wire.call).message.text == "one"


async def test_a_reply_is_freed_without_a_collection(connect):
    async with connect() as wire:
        gc.disable()
        try:
            await wire.response.write_eof(END + PADDING)
            await wire.call
            assert wire.listener.reply() is None
        finally:
            gc.enable()


async def test_a_reply_that_ends_in_a_burst_leaves_no_hold_behind(connect):
    async with connect() as wire:
        first = wire.request.transport
        await wire.response.write_eof(END + PADDING)
        wire.ended.set()
        assert (await wire.call).message.text == "one"
        await wire.begin()
        assert wire.request.transport is first
        wire.call.cancel()


async def test_a_burst_of_megabytes_is_not_held(connect):
    async with connect() as wire:
        for _ in range(32):  # More than the kernel's buffers take.
            await wire.response.write(words("x" * 1000) * 1000)
        await wire.response.write_eof(END + PADDING)
        assert len((await wire.call).message.text) == 32_000_003


@pytest.mark.parametrize("is_reset", [False, True])
@pytest.mark.parametrize("is_whole", [False, True])
async def test_a_lost_connection_is_seen_at_once_with_what_it_brought(connect, is_reset, is_whole):
    async with connect() as wire:
        await wire.response.write(words("x" * 10_000) + (END if is_whole else b""))
        if is_reset:
            at_once = (socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            wire.request.get_extra_info("socket").setsockopt(*at_once)
        wire.request.transport.abort()
        with suppress(EndpointError):
            await wire.call
        assert (wire.call.exception() is None) == is_whole
        assert len(wire.listener.text) == 10_003


@needs_holds
async def test_a_cut_is_timed_by_when_it_came(connect, monkeypatch):
    """A proxy's time limit is known by its round number of seconds."""
    batchers, take = [], batching.Batcher._take
    monkeypatch.setattr(batching.Batcher, "_take", lambda *it: (batchers.append(it[0]), take(*it)))
    async with connect() as wire:
        await wire.response.write_eof()
        await asyncio.sleep(0.3)
        batchers[0]._release()
        with pytest.raises(EndpointError):
            await wire.call
        assert 0.25 < wire.listener.late < 20


@pytest.mark.parametrize("connect", ["http"], indirect=True)
@needs_holds
async def test_a_hold_is_no_silence_and_hides_none(connect):
    async with connect(timeout=1.2) as wire:
        for _ in range(30):
            await wire.response.write(words("x"))
            await asyncio.sleep(0.05)
        assert not wire.call.done()
        with pytest.raises(EndpointError, match=r"silent for 1\.2 s"):
            await wire.call
        assert wire.listener.text == "one" + "x" * 30


def chat(**delta):
    return {"choices": [{"delta": delta}]}


def anthropic(kind, key):
    start = {"type": "content_block_start", "content_block": {"type": kind}}
    return "anthropic", [start], lambda it: {"type": "content_block_delta", "delta": {key: it}}


STREAMS = {
    "text": ("chat", [], lambda it: chat(content=it)),
    "reasoning": ("chat", [], lambda it: chat(reasoning=it)),
    "call": ("chat", [], lambda it: chat(tool_calls=[{"function": {"arguments": it}}])),
    "details": (
        "chat",
        [],
        lambda it: chat(reasoning_details=[{"type": "reasoning.text", "text": it}]),
    ),
    "responses": ("responses", [], lambda it: {"type": "response.output_text.delta", "delta": it}),
    "thinking": anthropic("thinking", "thinking"),
    "tool_use": anthropic("tool_use", "partial_json"),
}


@pytest.mark.parametrize("kind", STREAMS)
def test_a_text_of_many_chunks_is_kept_whole_without_an_object_for_each(kind):
    api, opening, event = STREAMS[kind]
    pieces = [f"{number:04}" for number in range(3000)]
    data = b"".join(map(frame, [*opening, *map(event, pieces)]))
    reply = CODECS[api].reply()
    tracemalloc.start()
    for start in range(0, len(data), 999):
        reply.feed(data[start : start + 999])
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 60_000  # 3,000 strings would take 180,000 bytes.
    assert "".join(pieces) in repr(reply.message())
