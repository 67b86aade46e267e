"""A run's way to the web, with its cache."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from http.cookiejar import CookieJar, DefaultCookiePolicy
from pathlib import Path
from typing import Any

import httpx2
import msgspec

from evalkit.core.digest import digest_value
from evalkit.core.errors import StopRun
from evalkit.core.paths import cache_dir, write_cache_file
from evalkit.core.text import well_formed
from evalkit.web import pages
from evalkit.web.pages import text_of
from evalkit.web.search import Result, Search
from evalkit.web.settings import WebSettings, is_blocked

_MOST_UNREACHABLE = 50
_HEADERS = {"User-Agent": "Mozilla/5.0 (compatible; evalkit)"}


class WebService:
    def __init__(
        self,
        settings: WebSettings,
        resolve: pages.Resolve = pages.resolve_by_dns,
        transport: httpx2.AsyncBaseTransport | None = None,
    ) -> None:
        self._settings, self._resolve = settings, resolve
        self._unreachable_in_a_row = 0
        self._client = httpx2.AsyncClient(
            headers=_HEADERS,
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),  # Trials share nothing.
            timeout=httpx2.Timeout(30, pool=None),
            # Connections are pooled by address, and the next site there has another certificate.
            limits=httpx2.Limits(max_connections=256, max_keepalive_connections=0),
            transport=transport,
        )

    @cached_property
    def engine(self) -> Search:
        """Raises `UnmetNeed`."""
        return Search(self._settings)

    @property
    def max_results(self) -> int:
        return self.engine.max_results

    async def search(self, query: str, blocked: Sequence[str]) -> list[Result]:
        settings = self._settings
        # Which engines count decides whether SearXNG's answer was fit to be cached.
        engines = settings.main_engines if self.engine.name == "searxng" else ()
        entry = self._entry(self.engine.name, settings.url, query, *engines)
        if not (results := self._recalled(entry)):
            results = await self.engine.results(query, self._client)
            self._remember(entry, results)
        blocked = (*blocked, *self._settings.blocked)
        return [(title, url, text) for title, url, text in results if not is_blocked(url, blocked)]

    async def read(self, url: str, blocked: Sequence[str]) -> str:
        blocked, entry = (*blocked, *self._settings.blocked), self._entry(url)
        if not (page := self._recalled(entry)):
            download = await self._download(url, blocked)
            page = download.urls, well_formed(await asyncio.to_thread(text_of, download))
            self._remember(entry, page)
        pages.refuse_blocked(page[0], blocked)
        return str(page[1])

    async def close(self) -> None:
        await self._client.aclose()

    async def _download(self, url: str, blocked: Sequence[str]) -> pages.Download:
        """One dead site is the model's to work around. A host that reaches none is an outage."""
        try:
            download = await pages.download(url, blocked, self._client, self._resolve)
        except pages.Unreachable as error:
            self._unreachable_in_a_row += 1
            if self._unreachable_in_a_row >= _MOST_UNREACHABLE:
                raise StopRun(
                    f"The last {_MOST_UNREACHABLE} pages were all out of reach ({error}). "
                    "Check this machine's network, its DNS and HTTPS_PROXY."
                ) from None
            raise
        except pages.Declined:
            self._unreachable_in_a_row = 0
            raise
        self._unreachable_in_a_row = 0
        return download

    def _entry(self, *key: str | None) -> Path:
        name = digest_value(key)
        return cache_dir() / "web" / name[:2] / name

    def _recalled(self, entry: Path) -> Any:
        with suppress(OSError, msgspec.DecodeError):
            if time.time() - entry.stat().st_mtime < self._settings.cache_hours * 3600:
                return msgspec.msgpack.decode(entry.read_bytes())
        return None

    def _remember(self, entry: Path, value: object) -> None:
        if self._settings.cache_hours:
            with suppress(UnicodeError):
                write_cache_file(entry, msgspec.msgpack.encode(value))
