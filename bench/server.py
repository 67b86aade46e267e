"""A model that costs almost no CPU, on loopback. Its name says how it behaves.

instant, wait-SECONDS, loop-STEPS, essay-KILOBYTES, essays-STEPS

paced-STEPS is a loop with replies of half a second. hoard-STEPS also writes 1 GB in its first step.
agent-SECONDS takes that long for each of four replies, and runs work.sh between them.
drip-SECONDS writes each chunk by itself, 40 a second.
On any API, long-KIND writes 100,000 chunks of text, reasoning or a call, and `steps` always calls.
"""

import asyncio
import json
import random
import re
import string
import time
from functools import cache
from itertools import count, cycle
from typing import Any, cast

import msgspec

from bench.events import BY_ROUTE, ENVELOPE, USAGE, Block, chunk, framed

_LENGTH = re.compile(rb"(?i)content-length: *(\d+)")
CHUNKS_A_SECOND, LONG_CHUNKS, AGENT_REPLIES = 40, 100_000, 4
_STEP_KB, _PHASES = 34, 12


def _opening(kind: str) -> bytes:
    return f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nTransfer-Encoding: chunked\r\n\r\n".encode()


class Drips:
    """One timer for all streams, since one each would cost a core. They take turns in phases."""

    def __init__(self) -> None:
        self._phases: list[dict[asyncio.Transport, int]] = [{} for _ in range(_PHASES)]
        self._ends: dict[asyncio.Transport, asyncio.Event] = {}
        self._next_phase = cycle(self._phases)
        self._ticking: asyncio.Task[None] | None = None

    async def write(self, transport: asyncio.Transport, chunks: int) -> None:
        next(self._next_phase)[transport] = chunks
        self._ends[transport] = end = asyncio.Event()
        if not self._ticking or self._ticking.done():
            self._ticking = asyncio.create_task(self._tick())
        await end.wait()

    async def _tick(self) -> None:
        word, due = chunk({"reasoning_content": " word"}), time.monotonic()
        for phase in cycle(self._phases):
            for transport, left in list(phase.items()):
                if left and not transport.is_closing():
                    transport.write(word)
                    phase[transport] -= 1
                else:
                    del phase[transport]
                    self._ends.pop(transport).set()
            if not self._ends:
                return
            # It never catches up by a whole round, which would send two chunks together.
            due = max(due + 1 / CHUNKS_A_SECOND / _PHASES, time.monotonic() - 0.5 / CHUNKS_A_SECOND)
            await asyncio.sleep(due - time.monotonic())


_DRIPS, _IDS = Drips(), count()


class Exchange(asyncio.Protocol):
    spans: list[tuple[float, float]] = []  # noqa: RUF012 - shared by all connections

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport, self._received = cast(asyncio.Transport, transport), bytearray()

    def data_received(self, data: bytes) -> None:
        self._received += data
        if (start := self._received.find(b"\r\n\r\n") + 4) < 4:
            return
        length = _LENGTH.search(self._received, 0, start)
        if len(self._received) >= start + int(length[1] if length else 0):
            head, body = self._received[:start], self._received[start:]
            self._received = bytearray()
            if body:
                route = head.split()[1].rpartition(b"/")[2].decode()
                self._work = asyncio.create_task(self._answer(route, msgspec.json.decode(body)))
            elif head.startswith(b"GET /v1/spans "):
                self._send_json(self.spans)
                self.spans.clear()
            else:  # It says nothing of its models or its build.
                self._send_json({})

    async def _answer(self, route: str, request: dict[str, Any]) -> None:
        started, (kind, _, amount) = time.monotonic(), request["model"].partition("-")
        if kind in ("long", "steps"):
            events = b"".join(BY_ROUTE[route](_blocks(amount)))
            self._transport.write(_opening("text/event-stream") + events + framed(b""))
            return
        if kind in ("wait", "agent"):
            await asyncio.sleep(float(amount))
        if kind in ("paced", "hoard"):
            await asyncio.sleep(0.5)
        steps = int(amount) if kind in ("loop", "essays", "paced", "hoard") else 0
        message = _message(request, AGENT_REPLIES if kind == "agent" else steps, kind)
        if kind in ("essay", "essays"):
            message["reasoning_content"] = _essay(int(amount) if kind == "essay" else _STEP_KB)
        finish = "tool_calls" if "tool_calls" in message else "stop"
        if request.get("stream"):
            self._transport.write(_opening("text/event-stream"))
            if kind == "drip":
                await _DRIPS.write(self._transport, round(float(amount) * CHUNKS_A_SECOND))
            self._transport.write(
                chunk(message, finish) + framed(b"data: [DONE]\n\n") + framed(b"")
            )
        else:
            choice = {"index": 0, "message": message, "finish_reason": finish}
            self._send_json(
                ENVELOPE | {"object": "chat.completion", "choices": [choice], "usage": USAGE}
            )
        self.spans.append((started, time.monotonic()))

    def _send_json(self, value: object) -> None:
        body = framed(json.dumps(value).encode()) + framed(b"")
        self._transport.write(_opening("application/json") + body)


def _blocks(long_kind: str) -> list[Block]:
    id = f"call_{next(_IDS)}"
    if long_kind == "reasoning":
        return [Block(long_kind, " the", LONG_CHUNKS, id), Block("text", "Answer: 42")]
    if long_kind:
        return [Block(long_kind, " the", LONG_CHUNKS, id)]
    arguments = json.dumps({"command": f"grep -rn {id} src | head -50", "timeout": 60})
    return [
        Block("reasoning", f"I need {id}. " * 25, id=id),
        Block("text", f"Next is {id}."),
        Block("call", arguments, id=id),
    ]


def _message(request: dict[str, Any], steps: int, kind: str) -> dict[str, Any]:
    step = sum(message["role"] == "assistant" for message in request["messages"])
    names = [tool["function"]["name"] for tool in request.get("tools", [])]
    if step + 1 >= steps or not (shell := [name for name in names if name.lower() == "bash"]):
        return {"role": "assistant", "content": "Answer: 42"}
    command = f"seq {1000 + step} 2000 | head -50 | tee /tmp/step-{step}"
    if kind == "agent":
        command = "sh work.sh"
    if kind == "hoard" and not step:
        command = "head -c 1000000000 /dev/urandom > /tmp/work"
    function = {"name": shell[0], "arguments": json.dumps({"command": command})}
    call = {"index": 0, "id": f"call_{step}", "type": "function", "function": function}
    return {"role": "assistant", "reasoning_content": f"Step {step}. " * 40, "tool_calls": [call]}


def _essay(kilobytes: int) -> str:
    return "\n\n".join(random.choices(_paragraphs(), k=2 * kilobytes))


@cache
def _paragraphs() -> list[str]:
    """Of about 500 bytes each, with some markdown and maths. Their words follow Zipf's law."""
    chance = random.Random(0)
    words = ["the", "of", "and", "then", "therefore", "value"]
    words += ["".join(chance.choices(string.ascii_lowercase, k=3 + n % 7)) for n in range(30_000)]
    drawn = chance.choices(words, [1 / rank for rank in range(1, len(words) + 1)], k=400_000)
    return [
        f"**Step {n}.** {' '.join(drawn[n : n + 76])} so $x^2 = \\frac{{{n}}}{{2}}$."
        for n in range(0, len(drawn), 76)
    ]


async def main() -> None:
    server = await asyncio.get_running_loop().create_server(Exchange, "127.0.0.1", 0, backlog=4096)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
