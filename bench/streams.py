"""What long replies and long conversations cost, with chunks sent as real servers send them."""

import asyncio
import json
import shutil
import sys
import time
import tracemalloc
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from statistics import fmean

from bench import peers
from bench.bench import Bench
from bench.server import CHUNKS_A_SECOND, LONG_CHUNKS
from evalkit.core.messages import Message
from evalkit.endpoint.address import resolve_addresses
from evalkit.endpoint.client import Caller, Client
from evalkit.endpoint.providers import Api
from evalkit.endpoint.request import Request
from evalkit.endpoint.settings import EndpointSettings

_STREAMS, _SECONDS = 512, 60
# One core cannot keep up with more in Inspect.
_INSPECT_STREAMS, _INSPECT_SECONDS = 32, 15
_APIS: tuple[Api, ...] = ("chat", "responses", "anthropic")
_STEPS, _AT_ONCE = 400, 4


def chunks(bench: Bench) -> None:
    """The CPU time that a minute of chunks adds to a run whose replies have none."""
    costs = []
    for way in ("directly", "through the gateway"):
        if way == "directly":
            bench.questions(_STREAMS)
        else:
            _use_guest(bench, "streams", _STREAMS)
        options = ("-n", _STREAMS, "--config", "streams.yaml")
        _configure(bench, "chat")
        none = bench.run("drip-0", *options).cpu_seconds
        bench.requests()
        added = bench.run(f"drip-{_SECONDS}", *options).cpu_seconds - none
        costs.append(1e6 * added / _chunks_sent(bench, _STREAMS, _SECONDS))
        bench.report(f"CPU time per chunk, {way}, with {_STREAMS} streams", costs[-1], 20, "µs")
    bench.questions(_INSPECT_STREAMS)
    none = peers.inspect_streaming(bench, "drip-0", _INSPECT_STREAMS).cpu_seconds
    bench.requests()
    cost = peers.inspect_streaming(bench, f"drip-{_INSPECT_SECONDS}", _INSPECT_STREAMS)
    theirs = 1e6 * (cost.cpu_seconds - none)
    theirs /= _chunks_sent(bench, _INSPECT_STREAMS, _INSPECT_SECONDS)
    what = f"The direct time, relative to Inspect's ({theirs:.0f} µs, {_INSPECT_STREAMS} streams)"
    bench.report(what, costs[0] / theirs, 1)


def _chunks_sent(bench: Bench, streams: int, seconds: int) -> int:
    """Also reports whether the server kept its rate, on all streams together."""
    starts, ends = zip(*bench.requests(), strict=True)
    if len(starts) != streams or max(starts) > min(ends):
        sys.exit(f"{len(starts)} requests were made, not {streams} at once.")
    slower = 100 * ((fmean(ends) - fmean(starts)) / seconds - 1)
    bench.report(f"The server's lag behind {CHUNKS_A_SECOND} chunks a second", slower, 5, "%")
    return streams * seconds * CHUNKS_A_SECOND


def delay(bench: Bench) -> None:
    """From the server's last write to the finished call, for replies of 0.5 s to 15 s."""

    async def end_of(model: str) -> float:
        async with _client(bench, model, "chat") as client:
            await _call(client)
            return time.monotonic()

    async def ends() -> list[float]:
        await end_of("drip-0")
        bench.requests()
        return await asyncio.gather(*(end_of(f"drip-{n / 2}") for n in range(1, 31)))

    received = asyncio.run(ends())
    sent = sorted(bench.requests(), key=lambda span: span[1] - span[0])
    shares = [(at - end) / (end - start) for at, (start, end) in zip(received, sent, strict=True)]
    what = f"Longest delay of a reply, as a share of its time (the mean is {fmean(shares):.1%})"
    bench.report(what, 100 * max(shares), 2, "%")


def memory(bench: Bench) -> None:
    """The peak of Python's allocations, buffers included, for each of a few streams at once."""

    async def peak(api: Api, kind: str) -> float:
        async with _client(bench, f"long-{kind}", api) as client:
            await client.read_listing()  # Leaves the imports out.
            tracemalloc.start()
            sizes = await asyncio.gather(*(_call(client) for _ in range(_AT_ONCE)))
            _, most = tracemalloc.get_traced_memory()
            tracemalloc.stop()
        if min(sizes) < 4 * LONG_CHUNKS:
            sys.exit(f"A reply's {kind} was cut short on the {api} API.")
        return most / _AT_ONCE / 1e6

    for api in _APIS:
        for kind in ("text", "reasoning", "call"):
            what = f"Memory for a stream of {LONG_CHUNKS:,} chunks ({api}, {kind})"
            bench.report(what, asyncio.run(peak(api, kind)), 1, "MB")


def history(bench: Bench) -> None:
    """How much more an agent's last steps cost than its first, for what they hold more."""
    pairs = [(api, "chat") for api in _APIS] + [(api, api) for api in _APIS[1:]]
    for programs, servers in pairs:
        _use_guest(bench, programs, _STEPS)
        _configure(bench, servers)
        bench.run("steps", "--config", "streams.yaml", "--endpoint", "bench")
        sizes, used = zip(*json.loads((bench.folder / "costs.json").read_text()), strict=True)
        part = _STEPS // 3
        seconds = (used[-1] - used[-1 - part]) - (used[part] - used[0])
        megabytes = sum(sizes[-part:]) - sum(sizes[1 : part + 1])
        what = (
            f"CPU time of a step through the gateway, per MB of history ({programs} to {servers})"
        )
        bench.report(what, 1000 * seconds / megabytes, 6, "ms")


def _use_guest(bench: Bench, work: str, amount: int) -> None:
    shutil.copy(Path(__file__).with_name("guest.py"), bench.folder)
    runner = {
        "type": "runner",
        "source": "bench",
        "version_command": "true",
        "command": f"{sys.executable} -I guest.py {{{{ settings_file }}}} {work} {amount}",
    }
    (bench.folder / "guest.yaml").write_text(json.dumps(runner))
    bench.questions(1, harness="guest.yaml")


def _configure(bench: Bench, api: str) -> None:
    endpoint = {"base_url": bench.url, "model": "steps", "api": api}
    config = {"runners": {"guest": "."}, "endpoints": {"bench": endpoint}}
    (bench.folder / "streams.yaml").write_text(json.dumps(config))


@asynccontextmanager
async def _client(bench: Bench, model: str, api: Api) -> AsyncIterator[Client]:
    settings = EndpointSettings(base_url=bench.url, api=api)
    client = Client(model, settings, resolve_addresses(settings, "NO_KEY"), retries=0)
    try:
        yield client
    finally:
        await client.close()


async def _call(client: Client) -> int:
    """The size of the reply."""
    reply = (await client.complete(Request([Message("user", "Go.")], (), {}), Caller())).message
    return len(reply.text + reply.reasoning + "".join(it.arguments for it in reply.tool_calls))
