"""`web_search(query)` and `web_fetch(url)`, which the host runs."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, ClassVar

from pydantic import PositiveInt

from evalkit.core.context import Context
from evalkit.core.errors import PageError
from evalkit.core.plugins import Function, Tool
from evalkit.core.results import Deviation
from evalkit.core.task import Task
from evalkit.core.text import one_line
from evalkit.harness.calls import spec_of
from evalkit.web.settings import Blocked


class WebSearch(Tool):
    can_resume: ClassVar[bool] = True
    needs_search: ClassVar[bool] = True

    results: PositiveInt = 10
    blocked: Blocked = ()

    @asynccontextmanager
    async def open(self, task: Task, context: Context) -> AsyncIterator[Sequence[Function]]:
        async def search(arguments: dict[str, Any]) -> str:
            if not (query := one_line(arguments["query"], 1000)):
                return "Error: the query is empty."
            try:
                found = (await context.web.search(query, self.blocked))[: self.results]
            except PageError as error:
                return f"Error: {error}."
            if (most := context.web.max_results) < self.results:
                context.note_deviation(Deviation("search results", self.results, most))
            listed = (
                f"{one_line(title)}\n{url}\n{one_line(text, 600)}" for title, url, text in found
            )
            return "\n\n".join(listed) or "[No results.]"

        description = "Search the web. Gives each result's title, address and an excerpt."
        yield [Function(spec_of("web_search", description, query="What to search for."), search)]


class WebFetch(Tool):
    can_resume: ClassVar[bool] = True

    part_size: PositiveInt = 30_000
    """In characters."""
    blocked: Blocked = ()

    @asynccontextmanager
    async def open(self, task: Task, context: Context) -> AsyncIterator[Sequence[Function]]:
        async def fetch(arguments: dict[str, Any]) -> str:
            try:
                text = await context.web.read(arguments["url"].strip(), self.blocked)
            except PageError as error:
                return f"Error: {error}."
            return self._part(text, arguments.get("part", 1))

        spec = spec_of("web_fetch", "Read a web page or a PDF as text.", url="Its address.")
        part = {"type": "integer", "description": "Which part of a long page to read, from 1."}
        spec.parameters["properties"]["part"] = part
        yield [Function(spec, fetch)]

    def _part(self, text: str, number: int) -> str:
        parts = max(1, -(-len(text) // self.part_size))
        if not 1 <= number <= parts:
            return f"Error: `part` must be from 1 to {parts}."
        shown = text[(number - 1) * self.part_size :][: self.part_size] or "[The page has no text.]"
        return f"{shown}\n[Part {number} of {parts}.]" if parts > 1 else shown
