"""A scripted model that routers take for an inference engine, and that can write slowly."""

import asyncio
import inspect
import time
from dataclasses import dataclass

from aiohttp import web

from tests.support.server import ScriptedServer, frame

LISTED = {"id": "kimi-k3.1-pro", "max_model_len": 1_048_576}
_TICK_SEC = 0.05


@dataclass
class Slow:
    """A thought that goes on for `seconds`, or until the client leaves, and then `content`."""

    seconds: float
    content: str = ""
    finish: str | None = "stop"
    """`None` drops the connection instead."""


class _Diverted(BaseException):
    """Carries a `Slow` reply past the scripted server, which does not know them."""


class Engine(ScriptedServer):
    """Its script may also give a `Slow` reply. `routes` maps more paths to the JSON they give."""

    def __init__(self, script, models=(LISTED,), routes=None):
        async def diverting(asked):
            answer = script(asked)
            answer = await answer if inspect.isawaitable(answer) else answer
            if isinstance(answer, Slow):
                raise _Diverted(answer)
            return answer

        self._routes = {"/health": {}, **(routes or {})}
        super().__init__(diverting, models)
        self.origin = self.url.removesuffix("/v1")

    async def _start(self, port):
        app = web.Application(client_max_size=1 << 30)
        app.router.add_post("/v1/chat/completions", self._complete)
        app.router.add_get("/v1/models", self._list_models)
        for path in self._routes:
            app.router.add_get(path, self._describe)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port, backlog=1024).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    async def _describe(self, request):
        return web.json_response(self._routes[request.path])

    async def _complete(self, request):
        try:
            return await super()._complete(request)
        except _Diverted as diverted:
            return await _drip(request, *diverted.args)


def engines():
    """For a fixture that starts them. An assertion that fails inside a script fails the test."""
    started = []

    def start(script, **details):
        started.append(Engine(script, **details))
        return started[-1]

    yield start
    for engine in started:
        engine.close()
    for engine in started:
        for fault in engine.faults:
            raise fault


async def _drip(request, slow):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    end, tokens = time.monotonic() + slow.seconds, 0
    while time.monotonic() < end:
        await response.write(frame({"choices": [{"delta": {"reasoning_content": "Hmm. "}}]}))
        await asyncio.sleep(_TICK_SEC)
        tokens += 1
    if slow.finish is None:
        request.transport.close()
        return response
    ending = {"delta": {"content": slow.content}, "finish_reason": slow.finish}
    usage = {"prompt_tokens": 10, "completion_tokens": tokens}
    await response.write(frame({"choices": [ending], "usage": usage}) + b"data: [DONE]\n\n")
    return response
