"""One try of one request, over the `openai` package's raw responses."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import httpx2
import msgspec
import openai

from evalkit.core import open_files
from evalkit.core.secrets import redact
from evalkit.core.standstill import awake_time
from evalkit.core.text import one_line
from evalkit.endpoint.address import Address
from evalkit.endpoint.batching import Batcher
from evalkit.endpoint.failures import Failure, Kind
from evalkit.endpoint.meanings import read_refusal
from evalkit.endpoint.providers import ROUTES
from evalkit.endpoint.stream import LINE_LIMIT, BrokenStream, ErrorFrame, ReplyBuilder

_CONNECT_TIMEOUT_SEC, _GET_SEC = 10, 10
# The aiohttp transport takes "no limit" to mean 100. Concurrency is limited elsewhere.
_MOST_CONNECTIONS = 65_536
_NETWORK_ERRORS = (openai.APIConnectionError, httpx2.HTTPError, aiohttp.ClientError, OSError)


class Transport:
    def __init__(self, address: Address, silence_sec: float) -> None:
        self._url = address.base_url + ROUTES[address.api]
        self._base_url = address.base_url
        self._silence_sec = silence_sec
        is_plain = address.base_url.startswith("http:") and not address.is_behind_proxy
        self._openai = openai.AsyncOpenAI(
            api_key="unused",
            base_url=address.base_url,
            default_query=address.query,
            max_retries=0,
            timeout=httpx2.Timeout(None, connect=_CONNECT_TIMEOUT_SEC),
            http_client=openai.DefaultAioHttpClient(
                # Servers drop idle connections after five seconds; reusing one then is a failure.
                limits=httpx2.Limits(max_connections=_MOST_CONNECTIONS, keepalive_expiry=4),
                follow_redirects=False,
                # Certificates take a while to load. This context trusts nobody.
                verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if is_plain else True,
                # A proxy cannot reach this machine's loopback, and must not be shown the key.
                mounts={"http://": None, "https://": None} if address.is_local else None,
                event_hooks={"response": [_bound_unless_a_reply]},
            ),
        )
        # Those that the package would fill from OPENAI_* variables, and its statistics, which cost
        # a tenth of a request's CPU.
        unwanted = ["Authorization", "OpenAI-Organization", "OpenAI-Project"]
        unwanted += [
            name for name in self._openai.default_headers if name.startswith("X-Stainless")
        ]
        unwanted += ["x-stainless-retry-count", "x-stainless-read-timeout"]
        self._headers: dict[str, Any] = {
            **dict.fromkeys(unwanted, openai.Omit()),
            "Content-Type": "application/json",
            **address.headers,
        }

    async def close(self) -> None:
        await self._openai.close()

    async def send(self, body: dict[str, Any], reply: ReplyBuilder) -> None:
        """Read the response into `reply` up to its finish reason, or raise a `Failure`."""
        try:
            async with _until_silent(reply, self._silence_sec):
                response = await self._openai.post(
                    self._url,
                    cast_to=httpx2.Response,
                    content=msgspec.json.encode(body),
                    options={"headers": self._headers},
                    stream=True,
                )
                try:
                    await _read(response, reply, self._silence_sec)
                finally:
                    await response.aclose()
        except openai.APIStatusError as error:
            refusal = error.response
            raise read_refusal(refusal.status_code, refusal.content, refusal.headers) from None
        except ErrorFrame as frame:
            raise read_refusal(None, frame.body, {}, frame.status) from None
        except BrokenStream as broken:
            raise Failure(Kind.BROKEN_STREAM, str(broken)) from None
        except _NETWORK_ERRORS as error:
            # A connection lost after the finish reason costs only the usage report.
            if reply.finish_reason is None:
                raise self._network_failure(error) from None

    async def get(self, path: str) -> dict[str, Any]:
        """The object at a path that starts from the base URL. Empty if the server gives none."""
        url = str(httpx2.URL(f"{self._base_url}/").join(path))
        try:
            async with asyncio.timeout(_GET_SEC):
                options: Any = {"headers": self._headers}
                response = await self._openai.get(url, cast_to=httpx2.Response, options=options)
            found = response.json()
        except (openai.APIStatusError, *_NETWORK_ERRORS, ValueError, RecursionError):
            return {}
        return found if isinstance(found, dict) else {}

    def _network_failure(self, error: BaseException) -> Failure:
        causes = [error]
        while cause := causes[-1].__cause__:
            causes.append(cause)
        if shortage := open_files.shortage(causes):
            return Failure(Kind.TRANSIENT, shortage)
        detail = one_line(redact(str(causes[-1]) or type(causes[-1]).__name__))
        not_connected = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
        if any(isinstance(cause, (*not_connected, httpx2.ProxyError)) for cause in causes):
            if any(isinstance(cause, ConnectionRefusedError) for cause in causes):
                detail = "connection refused"
            return Failure(Kind.UNREACHABLE, f"cannot connect: {detail}")
        if any(isinstance(cause, asyncio.TimeoutError) for cause in causes):
            return Failure(Kind.SILENT, f"the server was silent for {self._silence_sec:g} s")
        return Failure(Kind.BROKEN_STREAM, f"the connection broke: {detail}")


@asynccontextmanager
async def _until_silent(reply: ReplyBuilder, seconds: float) -> AsyncIterator[None]:
    """Time out when no token has come for that long. Other bytes do not count."""
    async with asyncio.timeout(None) as timeout:
        watch = _SilenceWatch(reply, seconds, timeout)
        try:
            yield
        finally:
            watch.timer.cancel()


class _SilenceWatch:
    """Not a closure: one that names itself is a cycle, which would keep the reply in memory."""

    def __init__(self, reply: ReplyBuilder, seconds: float, timeout: asyncio.Timeout) -> None:
        self._reply, self._seconds, self._timeout = reply, seconds, timeout
        self.timer = asyncio.get_running_loop().call_later(seconds, self._check)

    def _check(self) -> None:
        if (left := self._reply.last_output + self._seconds - awake_time()) > 0:
            self.timer = asyncio.get_running_loop().call_later(left, self._check)
        else:
            self._timeout.reschedule(0)


class _Beginning(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for data in self._stream:
            if (size := size + len(data)) > LINE_LIMIT:
                return
            yield data

    async def aclose(self) -> None:
        await self._stream.aclose()


async def _bound_unless_a_reply(response: httpx2.Response) -> None:
    """The `openai` package reads an error's body, or a list of models, however long it is."""
    is_reply = response.is_success and response.request.method == "POST"
    if not is_reply and isinstance(response.stream, httpx2.AsyncByteStream):
        response.stream = _Beginning(response.stream)


def _connection_of(response: httpx2.Response) -> asyncio.BaseTransport | None:
    """None if the body has come whole. httpx2 has no public way to it, so a test guards this."""
    theirs = getattr(getattr(response.stream, "_stream", None), "_aiohttp_response", None)
    if isinstance(theirs, aiohttp.ClientResponse) and theirs.connection:
        return theirs.connection.transport
    return None


async def _read(response: httpx2.Response, reply: ReplyBuilder, silence_sec: float) -> None:
    if "application/json" not in response.headers.get("content-type", ""):
        await Batcher(reply, _connection_of(response), silence_sec).feed(response.aiter_bytes())
        if reply.finish_reason is None:
            reply.feed(b"\n")
        return
    body = bytearray()
    async for data in response.aiter_bytes():
        body += data
        if len(body) > LINE_LIMIT:
            raise BrokenStream("the reply is over the size limit")
    if body.lstrip().startswith((b"data:", b"event:")):
        reply.feed(bytes(body) + b"\n")
    else:
        reply.take_whole(bytes(body))
