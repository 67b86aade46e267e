"""MCP tools as the model sees them: their names, and their results."""

import base64
import json
import re
from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any

from mcp import types

from evalkit.core.digest import digest_value
from evalkit.core.errors import UsageError
from evalkit.core.images import image_of
from evalkit.core.messages import Content, Image, ToolSpec
from evalkit.core.plugins import Function
from evalkit.core.sandbox import Sandbox
from evalkit.core.task import Phase
from evalkit.core.text import count, well_formed
from evalkit.harness.tools.mcp.connection import CallFailed, Connection
from evalkit.harness.tools.mcp.transports import Link
from evalkit.sandbox.output import BoundedOutput

_LONGEST_NAME = 64


@asynccontextmanager
async def open_functions(
    sandbox: Sandbox,
    agent: Phase,
    taken: Collection[str],
    timeout: float,
    output_limit: int,
    output_lines: int | None = None,
) -> AsyncIterator[Sequence[Function]]:
    """A tool keeps its name, which the task may mention, unless another has it too."""

    async def call(connection: Connection, name: str, arguments: dict[str, Any]) -> Content:
        try:
            result = await connection.call(name, arguments, timeout)
        except CallFailed as failure:
            return f"Error: {failure}"
        return _content(result, output_limit, output_lines)

    async with AsyncExitStack() as stack:
        offered = []
        for server in sandbox.environment.mcp_servers:
            connection = Connection(Link(server, sandbox, agent))
            stack.push_async_callback(connection.close)
            offered += [(server.name, connection, tool) for tool in await connection.tools()]
        uses = Counter([*taken, *(tool.name for _, _, tool in offered)])
        functions = []
        for owner, connection, tool in offered:
            name = _plain(tool.name if uses[tool.name] == 1 else f"{owner}__{tool.name}")
            spec = ToolSpec(name, tool.description or "", tool.input_schema)
            functions.append(Function(spec, partial(call, connection, tool.name)))
        yield functions


def _plain(name: str) -> str:
    """Endpoints take fewer names than MCP does."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:_LONGEST_NAME]
    return plain if plain == name else f"{plain[: _LONGEST_NAME - 5]}_{digest_value(name)[:4]}"


def _content(result: types.CallToolResult, limit: int, lines: int | None) -> Content:
    parts = list(_parts(result))
    texts = [part for part in parts if isinstance(part, str)]
    if lines:
        text = "\n".join(_head(well_formed(it), lines, limit) for it in texts)
    else:
        output = BoundedOutput(limit)
        output.add("\n".join(texts).encode(errors="replace"))
        text = output.text()
    text = ("Error: " if result.is_error else "") + text
    if images := [part for part in parts if isinstance(part, Image)]:
        return (text, *images) if text else tuple(images)
    return text or "[No output.]"


def _head(text: str, lines: int, characters: int) -> str:
    kept = "\n".join(text[:characters].split("\n")[:lines])
    if kept == text:
        return text
    lines_cut = text.count("\n") - kept.count("\n")
    cut = count(lines_cut, "line") if lines_cut else count(len(text) - len(kept), "character")
    return f"{kept}\n[... {cut} cut ...]"


def _parts(result: types.CallToolResult) -> Iterator[str | Image]:
    for block in result.content:
        match block:
            case types.TextContent(text=text):
                yield text
            case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
                yield text
            case types.ResourceLink(uri=uri):
                yield str(uri)
            case types.ImageContent(data=data):
                try:
                    yield image_of(base64.b64decode(data))
                except (ValueError, UsageError):
                    yield "[An image that cannot be shown.]"
            case _:
                yield f"[Content of type {block.type}, which cannot be shown.]"
    if not result.content and result.structured_content is not None:
        yield json.dumps(result.structured_content, ensure_ascii=False)
