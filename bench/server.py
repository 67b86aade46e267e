"""A model that costs almost no CPU, on loopback. Its name says how it behaves.

instant, wait-SECONDS, reason-CHUNKS, loop-STEPS, essay-KILOBYTES, essays-STEPS

paced-STEPS is a loop with replies of half a second. hoard-STEPS also writes 1 GB in its first step.
"""

import asyncio
import json
import random
import re
import string
import time
from functools import cache
from typing import Any, cast

_LENGTH = re.compile(rb"(?i)content-length: *(\d+)")
_USAGE = {"prompt_tokens": 20, "completion_tokens": 5, "total_tokens": 25}
_ENVELOPE = {"id": "chatcmpl-0123456789abcdef", "created": 1700000000, "model": "kimi-k3.1-pro"}
_CHUNKS_A_WRITE, _STEP_KB = 50, 34


def _event(delta: dict[str, Any], finish: str | None = None) -> bytes:
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
    chunk = _ENVELOPE | {"object": "chat.completion.chunk", "choices": [choice]}
    return _framed(
        f"data: {json.dumps(chunk | ({'usage': _USAGE} if finish else {}))}\n\n".encode()
    )


def _framed(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def _opening(kind: str) -> bytes:
    return f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nTransfer-Encoding: chunked\r\n\r\n".encode()


_REASONING = _event({"reasoning_content": " word"}) * _CHUNKS_A_WRITE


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
                self._work = asyncio.create_task(self._answer(json.loads(body)))
            elif head.startswith(b"GET /v1/spans "):
                self._send_json(self.spans)
                self.spans.clear()
            else:  # It says nothing of its models or its build.
                self._send_json({})

    async def _answer(self, request: dict[str, Any]) -> None:
        started, (kind, _, amount) = time.monotonic(), request["model"].partition("-")
        if kind == "wait":
            await asyncio.sleep(float(amount))
        if kind in ("paced", "hoard"):
            await asyncio.sleep(0.5)
        steps = int(amount) if kind in ("loop", "essays", "paced", "hoard") else 0
        message = _message(request, steps, hoards=kind == "hoard")
        if kind in ("essay", "essays"):
            message["reasoning_content"] = _essay(int(amount) if kind == "essay" else _STEP_KB)
        finish = "tool_calls" if "tool_calls" in message else "stop"
        if request.get("stream"):
            self._transport.write(_opening("text/event-stream"))
            for _write in range(int(amount) // _CHUNKS_A_WRITE if kind == "reason" else 0):
                self._transport.write(_REASONING)
                await asyncio.sleep(0.005)
            self._transport.write(
                _event(message, finish) + _framed(b"data: [DONE]\n\n") + _framed(b"")
            )
        else:
            choice = {"index": 0, "message": message, "finish_reason": finish}
            self._send_json(
                _ENVELOPE | {"object": "chat.completion", "choices": [choice], "usage": _USAGE}
            )
        self.spans.append((started, time.monotonic()))

    def _send_json(self, value: object) -> None:
        body = _framed(json.dumps(value).encode()) + _framed(b"")
        self._transport.write(_opening("application/json") + body)


def _message(request: dict[str, Any], steps: int, hoards: bool) -> dict[str, Any]:
    step = sum(message["role"] == "assistant" for message in request["messages"])
    names = [tool["function"]["name"] for tool in request.get("tools", [])]
    if step + 1 >= steps or not (shell := [name for name in names if name.lower() == "bash"]):
        return {"role": "assistant", "content": "Answer: 42"}
    command = f"seq {1000 + step} 2000 | head -50 | tee /tmp/step-{step}"
    if hoards and not step:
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
