"""A session with one MCP server. It is opened again after a break, but no call is repeated."""

import asyncio
import logging
import time
from typing import Any

from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.types import CallToolResult, Tool

from evalkit.core.concurrency import shielded
from evalkit.core.errors import EvalkitError, SetupError
from evalkit.core.text import one_line
from evalkit.harness.tools.mcp.transports import Link

START_SEC = 120.0
_PAUSE_SEC = 0.5
_MOST_PAGES = 100

# Its failures reach the model or the trial's record, so it need not print their tracebacks.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class CallFailed(Exception):
    pass


class Connection:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._client: Client | None = None
        self._holder: asyncio.Task[None] | None = None
        self._leaving = asyncio.Event()

    async def tools(self) -> list[Tool]:
        """Waits for a server that is still starting. Raises `SetupError`."""
        server, deadline = self._link.server, time.monotonic() + START_SEC
        while True:
            try:
                async with asyncio.timeout(START_SEC):
                    return await _list_tools(await self._connected())
            except Exception as error:
                await self.close()
                reason = self._explain(error)
                if server.transport == "stdio" or time.monotonic() > deadline:
                    raise SetupError(f"the MCP server {server.name} failed: {reason}") from None
            await asyncio.sleep(_PAUSE_SEC)

    async def call(self, name: str, arguments: dict[str, Any], timeout: float) -> CallToolResult:
        """Raises `CallFailed`, in words for the model."""
        try:
            async with asyncio.timeout(timeout):
                return await (await self._connected()).call_tool(name, arguments)
        except TimeoutError:
            raise CallFailed(f"the call timed out after {timeout:g} seconds") from None
        except Exception as error:
            is_broken = isinstance(error, ConnectionClosedError | SessionNotFoundError)
            if isinstance(error, MCPError) and not is_broken:
                raise CallFailed(one_line(str(error), 2000)) from None
            await self.close()
            raise CallFailed(f"the server failed: {self._explain(error)}") from None

    async def close(self) -> None:
        if holder := self._holder:
            self._leaving.set()
            await shielded(_finish(holder, patience_sec=5 if self._client else 0))
        self._holder = self._client = None

    async def _connected(self) -> Client:
        if self._client and self._holder and not self._holder.done():
            return self._client
        await self.close()
        self._leaving.clear()
        opened: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._holder = asyncio.create_task(self._hold(opened))
        either: list[asyncio.Future[Any]] = [opened, self._holder]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not opened.done():
            await self._holder
        self._client = opened.result()
        return self._client

    async def _hold(self, opened: asyncio.Future[Client]) -> None:
        """In a task of its own, as the SDK cancels the task that holds a broken connection."""
        async with Client(self._link.open()) as client:
            opened.set_result(client)
            await self._leaving.wait()

    def _explain(self, error: BaseException) -> str:
        """Raises instead, if the sandbox is what failed."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(cause := self._link.outage or error, EvalkitError):
            raise cause
        return one_line(f"{str(error) or type(error).__name__} {self._link.printed.text()}", 2000)


async def _finish(holder: asyncio.Task[None], patience_sec: float) -> None:
    await asyncio.wait([holder], timeout=patience_sec)
    holder.cancel()
    await asyncio.gather(holder, return_exceptions=True)


async def _list_tools(client: Client) -> list[Tool]:
    tools, cursor = [], None
    for _ in range(_MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools
    raise ValueError(f"its list of tools has more than {_MOST_PAGES} pages")
