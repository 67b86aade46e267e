"""The HTTP server. It listens on a sandbox's loopback, or on one address of the host."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import msgspec
from aiohttp import web

from evalkit.core.context import Model
from evalkit.core.messages import Completion
from evalkit.core.sandbox import Sandbox
from evalkit.gateway.dialects.anthropic import Anthropic
from evalkit.gateway.dialects.base import Call, Dialect, Problem, Refusal, server_tool
from evalkit.gateway.dialects.chat import Chat
from evalkit.gateway.dialects.responses import Compaction, Responses
from evalkit.gateway.guest import Guest

REQUEST_LIMIT = 256 << 20
HEARTBEAT_SEC = 10.0
_DIALECTS: dict[str, type[Dialect]] = {
    "/chat/completions": Chat,
    "/messages": Anthropic,
    "/responses": Responses,
    "/responses/compact": Compaction,
}
# For its newer models, Codex offers web search as a tool of its own, which calls this route.
_CODEX_SEARCH = "/alpha/search"
_NO_SEARCH = "Web search is not available here. Go on without it."


@asynccontextmanager
async def open_gateway(
    sandbox: Sandbox | None = None, host: str = "127.0.0.1"
) -> AsyncIterator["Gateway"]:
    """Its tokens end when it is left."""
    with await sandbox.listen() if sandbox else socket.create_server((host, 0)) as listener:
        gateway = Gateway(f"http://{host}:{listener.getsockname()[1]}")
        application = web.Application()
        application.router.add_route("*", "/{path:.*}", gateway.handle)
        runner = web.AppRunner(
            application, access_log=None, handler_cancellation=True, shutdown_timeout=0.01
        )
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            yield gateway
        finally:
            await runner.cleanup()
            gateway.dismiss_all()


class Gateway:
    def __init__(self, url: str) -> None:
        self.url = url
        """Without `/v1`."""
        self._guests: dict[str, Guest] = {}

    def admit(self, model: Model, *, drops_server_tools: bool = False) -> Guest:
        guest = Guest(model, drops_server_tools)
        self._guests[guest.token] = guest
        return guest

    def dismiss_all(self) -> None:
        """The server's objects form cycles, which would keep every history in memory."""
        self._guests.clear()

    async def handle(self, request: web.Request) -> web.StreamResponse:
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        guest = self._guests.get(bearer) or self._guests.get(request.headers.get("x-api-key", ""))
        route = request.path.rstrip("/").rpartition("/v1")[2]
        kind = _DIALECTS.get(route, Chat)
        if guest is None:
            return _refused(kind(""), Refusal(Problem.TOKEN, "The token is missing or has ended."))
        dialect = kind(guest.model.name, guest.readings)
        if route == "/models":
            model = {"id": dialect.model, "object": "model", "created": 0, "owned_by": "evalkit"}
            return web.json_response({"object": "list", "data": [model]})
        if request.headers.get("Upgrade", "").lower() == "websocket":
            # On this status Codex turns to HTTP at once. On any other it first tries for 6 s.
            return web.Response(status=426, text="WebSockets are not served: use HTTP.")
        if route == _CODEX_SEARCH and guest.drops_server_tools:
            return web.json_response({"output": _NO_SEARCH})
        if route not in _DIALECTS or request.method != "POST":
            # Token counts too: Claude Code does without them, and a low guess would mislead it.
            return _refused(dialect, Refusal(Problem.NOT_FOUND, "There is no such route."))
        try:
            call = dialect.read(await _body(request))
            if call.server_tools and not guest.drops_server_tools:
                raise server_tool(call.server_tools[0])
        except Refusal as refusal:
            return _refused(dialect, guest.refuse(refusal))
        answer = asyncio.create_task(guest.answer(call))
        try:
            return await _respond(request, dialect, call, answer)
        finally:
            # A program that hangs up stops the model's work too.
            answer.cancel()
            await asyncio.gather(answer, return_exceptions=True)


async def _body(request: web.Request) -> bytes:
    """As `request.read`, which makes two more copies and keeps one until the reply."""
    pieces: list[bytes] = []
    size = 0
    while max(size, request.content_length or 0) <= REQUEST_LIMIT:
        if not (piece := await request.content.readany()):
            return b"".join(pieces)
        pieces.append(piece)
        size += len(piece)
    raise Refusal(Problem.TOO_LARGE, f"The request is over the limit of {REQUEST_LIMIT >> 20} MB.")


async def _respond(
    request: web.Request, dialect: Dialect, call: Call, answer: asyncio.Task[Completion]
) -> web.StreamResponse:
    # The status is held back for one beat, since programs understand it better than an event.
    await asyncio.wait([answer], timeout=HEARTBEAT_SEC)
    if (refusal := _refusal_of(answer)) and not (
        call.is_streamed and dialect.refuses_in_stream(refusal)
    ):
        return _refused(dialect, refusal)
    response = web.StreamResponse()
    response.content_type = "text/event-stream" if call.is_streamed else "application/json"
    with suppress(ConnectionError):
        await response.prepare(request)
        if call.is_streamed:
            await response.write(dialect.opening())
        while not answer.done():
            # JSON may begin with any amount of white space.
            await response.write(dialect.heartbeat() if call.is_streamed else b" ")
            await asyncio.wait([answer], timeout=HEARTBEAT_SEC)
        refusal = _refusal_of(answer)
        if call.is_streamed:
            ending = (
                [dialect.refusal_event(refusal)] if refusal else dialect.events(answer.result())
            )
            await response.write_eof(b"".join(ending))
        elif not refusal:
            await response.write_eof(msgspec.json.encode(dialect.whole(answer.result())))
        elif request.transport:
            request.transport.abort()  # Too late for a status: the program's retry gets it.
    return response


def _refusal_of(answer: asyncio.Task[Completion]) -> Refusal | None:
    error = answer.exception() if answer.done() else None
    return error if isinstance(error, Refusal) else None


def _refused(dialect: Dialect, refusal: Refusal) -> web.Response:
    # The endpoint client has retried already.
    headers = {"x-should-retry": "false"}
    body = dialect.refusal_body(refusal)
    return web.json_response(body, status=refusal.problem.status, headers=headers)
