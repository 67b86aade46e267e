"""A scripted model, served over real HTTP on loopback."""

import asyncio
import inspect
import json
import socket
import struct
import threading
import time
from dataclasses import dataclass, field

from aiohttp import web


@dataclass
class Asked:
    body: dict
    headers: dict
    number: int
    """Counted from 0."""
    path: str = "/v1/chat/completions"

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def prompt(self):
        return "\n".join(text_of(m) for m in self.messages if m["role"] == "user")

    @property
    def turn(self):
        return sum(message["role"] == "assistant" for message in self.messages)

    @property
    def results(self):
        return [text_of(message) for message in self.messages if message["role"] == "tool"]

    @property
    def tools(self):
        return {t["function"]["name"]: t["function"] for t in self.body.get("tools", [])}


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(p.get("text", "") for p in content)


@dataclass
class Call:
    name: str
    arguments: dict | str
    id: str | None = None


@dataclass
class Reply:
    content: str | None = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)
    finish: str | None = ""
    """By default, what fits. `None` ends the stream without one."""
    reasoning_field: str = "reasoning_content"
    usage: dict | None = field(
        default_factory=lambda: {"prompt_tokens": 10, "completion_tokens": 5}
    )
    silence: float = 0
    is_cut: bool = False
    """Drop the connection before the finish reason."""
    lingers: float = 0
    """The seconds between its output and its end, in which it sends only comments."""
    rambles: bool = False
    """It lingers with more of its thought instead."""
    is_reset: bool = False
    """Reset it before any response."""

    def deltas(self, number):
        yield {"role": "assistant", "content": None}
        yield from ({self.reasoning_field: piece} for piece in _halves(self.reasoning))
        yield from ({"content": piece} for piece in _halves(self.content or ""))
        for index, call in enumerate(self.calls):
            arguments = (
                call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
            )
            opening = {"id": call.id or f"call_{number}_{index}", "type": "function"}
            yield {"tool_calls": [{"index": index, **opening, "function": {"name": call.name}}]}
            for piece in _halves(arguments):
                yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


def _halves(text):
    return [piece for piece in (text[: len(text) // 2], text[len(text) // 2 :]) if piece]


def bash(command, **details):
    return Reply(calls=[Call("bash", {"command": command})], **details)


@dataclass
class Refusal:
    status: int
    message: str = "failed"
    headers: dict = field(default_factory=dict)
    type: str = "error"


@dataclass
class Raw:
    body: bytes
    status: int = 200
    content_type: str = "text/event-stream"
    then: bytes = b""
    """Sent again and again after the body, until the client hangs up."""


def frame(value):
    return f"data: {json.dumps(value)}\n\n".encode()


class ScriptedServer:
    """`script` takes an `Asked`, and gives text, a `Reply`, a `Refusal` or a `Raw` response."""

    def __init__(self, script, models=("kimi-k3.1-pro",), port=0, pages=(), host="127.0.0.1"):
        self._pages, self._host = dict(pages), host
        self.script, self.requests, self.faults = script, [], []
        self.models = [{"id": model} if isinstance(model, str) else model for model in models]
        self.in_flight = self.most_in_flight = 0
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.url = self._call(self._start(port))

    def drain(self):
        """Until it has read all that a killed client had sent."""

        async def emptied():
            while self._runner.server.connections:
                await asyncio.sleep(0.01)

        self._call(asyncio.wait_for(emptied(), 60))

    def close(self):
        if self._loop.is_closed():
            return
        self._call(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self, port):
        app = web.Application(client_max_size=1 << 30)
        app.router.add_post("/v1/chat/completions", self._complete)
        app.router.add_post("/v1/responses", self._complete)
        app.router.add_post("/v1/messages", self._complete)
        app.router.add_get("/v1/models", self._list_models)
        app.router.add_get("/{page}", self._show_page)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, self._host, port, backlog=1024).start()
        return f"http://{self._host}:{self._runner.addresses[0][1]}/v1"

    async def _list_models(self, request):
        return web.json_response({"object": "list", "data": self.models})

    async def _show_page(self, request):
        page = self._pages.get(request.match_info["page"])
        return web.json_response(page, status=200 if page else 404)

    async def _complete(self, request):
        body = await request.json()
        asked = Asked(body, dict(request.headers), len(self.requests), request.path)
        self.requests.append(asked)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            answer = self.script(asked)
            answer = await answer if inspect.isawaitable(answer) else answer
        except Exception as fault:
            self.faults.append(fault)
            answer = Refusal(400, "the script failed")
        finally:
            self.in_flight -= 1
        if isinstance(answer, Refusal):
            error = {"error": {"message": answer.message, "type": answer.type}}
            return web.json_response(error, status=answer.status, headers=answer.headers)
        if isinstance(answer, Raw) and answer.then:
            return await _endless(request, answer)
        if isinstance(answer, Raw):
            return web.Response(
                body=answer.body, status=answer.status, content_type=answer.content_type
            )
        return await _stream(
            request, Reply(answer) if isinstance(answer, str) else answer, asked.number
        )


async def _endless(request, raw):
    response = web.StreamResponse(headers={"Content-Type": raw.content_type})
    await response.prepare(request)
    await response.write(raw.body)
    while True:
        await response.write(raw.then)
        await asyncio.sleep(0.02)


async def _stream(request, reply, number):
    await asyncio.sleep(reply.silence)
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    if reply.is_reset:
        at_once = struct.pack("ii", 1, 0)
        request.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, at_once)
        request.transport.abort()
        return response
    await response.prepare(request)
    await response.write(b"".join(frame({"choices": [{"delta": d}]}) for d in reply.deltas(number)))
    until = time.monotonic() + reply.lingers
    while (left := until - time.monotonic()) > 0:
        delta = {reply.reasoning_field: "so "} if reply.rambles else {}
        await response.write(b": keep-alive\n\n" + frame({"choices": [{"delta": delta}]}))
        await asyncio.sleep(min(left, 0.1))
    if reply.is_cut:
        request.transport.close()
        return response
    finish = reply.finish if reply.finish != "" else "tool_calls" if reply.calls else "stop"
    ending = frame({"choices": [{"delta": {}, "finish_reason": finish}]})
    await response.write(
        ending + frame({"choices": [], "usage": reply.usage}) + b"data: [DONE]\n\n"
    )
    return response
