"""The search services. One that fails is an outage, since the model cannot work without it."""

import asyncio
import os
from dataclasses import dataclass
from typing import Any

import httpx2

from evalkit.core.errors import PageError, SearchError, StopRun, UnmetNeed
from evalkit.core.secrets import conceal
from evalkit.core.text import one_line
from evalkit.web.settings import WebSettings

Result = tuple[str, str, str]

_RESULTS = 20
_FREE_SERPER_RESULTS = 10
_SURE_QUERY = "weather"
_WAITS_SEC = (1, 2, 4, 8, 15, 30, 60)
_OF_ANOTHER_FORM = (ValueError, LookupError, TypeError, AttributeError)
_URLS = {"brave": "https://api.search.brave.com", "serper": "https://google.serper.dev"}


class _Unavailable(Exception):
    pass


class _Rejected(StopRun):
    """A status that services give for one odd query, and also for a bad key or spent credit."""


@dataclass(frozen=True)
class _Answer:
    results: list[Result]
    engines: frozenset[str] = frozenset()
    """Those of SearXNG's that gave a result."""
    down: frozenset[str] = frozenset()
    """Those that were suspended or failed, as a few nearly always are."""


class Search:
    def __init__(self, settings: WebSettings) -> None:
        """Raises `UnmetNeed`."""
        if settings.search is None:
            raise UnmetNeed(
                "it needs a search service. Add `web: {search: searxng, url: URL}` to "
                "evalkit.yaml, or `web: {search: brave}` or `serper` with a key."
            )
        self.name = settings.search
        self._url = (settings.url or _URLS[self.name]).rstrip("/").removesuffix("/search")
        self._variable = settings.api_key_env or f"{self.name.upper()}_API_KEY"
        self._key = os.environ.get(self._variable, "").strip()
        if self.name != "searxng" and not self._key:
            raise UnmetNeed(f"it needs the key of the search service in {self._variable}.")
        conceal(self._key)
        self._main_engines = frozenset(settings.main_engines)
        self.max_results = _RESULTS
        """It falls if the account turns out to allow fewer."""

    async def results(self, query: str, client: httpx2.AsyncClient) -> list[Result]:
        for wait in (*_WAITS_SEC, None):
            try:
                return await self._try(query, client)
            except (_Unavailable, httpx2.HTTPError, *_OF_ANOTHER_FORM) as error:
                problem = one_line(str(error)) or type(error).__name__
            await asyncio.sleep(wait or 0)
        raise SearchError(f"{self.name} failed {len(_WAITS_SEC) + 1} times: {problem}")

    async def _try(self, query: str, client: httpx2.AsyncClient) -> list[Result]:
        try:
            answer = await self._ask(query, client)
        except _Rejected:
            await self._ask(_SURE_QUERY, client)
            raise PageError("the search service does not take this query. Reword it") from None
        if self._may_be_degraded(answer):
            # If an engine that had nothing for the query answers this, the query is just rare.
            sure = await self._ask(_SURE_QUERY, client)
            sure = _Answer(sure.results, sure.engines - answer.down, sure.down | answer.down)
            if not (sure.results or sure.down):
                raise _Unavailable(f"it finds nothing, even for '{_SURE_QUERY}'")
            if self._may_be_degraded(sure):
                raise _Unavailable(
                    f"no main engine answers, and these are down: {', '.join(sorted(sure.down))}. "
                    "If you rely on others, name them in `web.main_engines`"
                )
        return answer.results

    def _may_be_degraded(self, answer: _Answer) -> bool:
        """Whether a fault may be why there is nothing, or only what minor engines found."""
        if answer.down & self._main_engines:
            return not answer.engines & self._main_engines
        return not answer.results

    async def _ask(self, query: str, client: httpx2.AsyncClient) -> _Answer:
        count = self.max_results
        try:
            return self._read(await client.send(self._request(query, count, client)))
        except _Rejected:
            if self.name != "serper" or count <= _FREE_SERPER_RESULTS:
                raise
        # Serper refuses a free account more results, with the words that it has for an odd query.
        answer = self._read(await client.send(self._request(query, _FREE_SERPER_RESULTS, client)))
        self.max_results = _FREE_SERPER_RESULTS
        return answer

    def _request(self, query: str, count: int, client: httpx2.AsyncClient) -> httpx2.Request:
        if self.name == "searxng":
            asked = {"q": query, "format": "json"}
            return client.build_request("GET", f"{self._url}/search", params=asked)
        if self.name == "serper":
            signed = {"X-API-KEY": self._key}
            return client.build_request(
                "POST", f"{self._url}/search", json={"q": query, "num": count}, headers=signed
            )
        return client.build_request(
            "GET",
            f"{self._url}/res/v1/web/search",
            params={"q": " ".join(query.split()[:50])[:400], "count": count},  # its limits
            headers={"X-Subscription-Token": self._key, "Accept": "application/json"},
        )

    def _read(self, response: httpx2.Response) -> _Answer:
        said = f"HTTP {response.status_code}: {one_line(response.text, 200)}"
        if response.is_client_error and response.status_code not in (408, 429):
            fix = f"Check the key in {self._variable}, and its credit."
            if self.name == "searxng":
                fix = "Check `web.url`, and that `search.formats` in its settings has `json`."
            kind = _Rejected if response.status_code in (400, 413, 414, 422) else StopRun
            raise kind(f"The search service refused a query ({said}). {fix}")
        if not response.is_success:
            raise _Unavailable(said)
        if not isinstance(body := response.json(), dict):
            raise _Unavailable(said)
        if self.name == "brave":
            return _Answer(_results(body.get("web", {}).get("results", ()), "url", "description"))
        if self.name == "serper":
            return _Answer(_results(body.get("organic", ()), "link", "snippet"))
        found = body["results"]
        return _Answer(
            _results(found, "url", "content"),
            frozenset(name for it in found for name in it.get("engines") or [it.get("engine", "")]),
            frozenset(name for name, *_ in body.get("unresponsive_engines") or ()),
        )


def _results(items: Any, url: str, excerpt: str) -> list[Result]:
    return [(str(it.get("title", "")), str(it[url]), str(it.get(excerpt) or "")) for it in items]
