"""The `web:` section of evalkit.yaml, and the blocking of sites that hold a benchmark's answers."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal, Self
from urllib.parse import unquote

from pydantic import AfterValidator, NonNegativeFloat, model_validator

from evalkit.core.definition import Definition


def _bare(entry: str) -> str:
    return re.sub(r"(?i)^(https?://)?(\*?\.|www\.)?|/?\*?$", "", entry.strip())


def _workable(entry: str) -> str:
    """An empty one would block every address, and a pattern or a run of several none."""
    if not re.search(r"\w", bare := _bare(entry)) or re.search(r"[*,;\s]", bare):
        raise ValueError(f"'{entry}' is not one host, path or word, such as example.org/answers")
    return entry


Blocked = tuple[Annotated[str, AfterValidator(_workable)], ...]


def is_blocked(url: str, entries: Sequence[str]) -> bool:
    """An entry counts anywhere in the address, so an archive's copy of the site is blocked too."""
    plain, bare = unquote(unquote(url)), (unquote(_bare(it)) for it in entries)
    return any(re.search(rf"(?i)(?<![a-z0-9]){re.escape(it)}(?![a-z0-9])", plain) for it in bare)


class WebSettings(Definition):
    search: Literal["searxng", "brave", "serper"] | None = None
    url: str | None = None
    """Of a SearXNG instance, or of a proxy in front of a hosted API."""
    api_key_env: str | None = None
    """By default BRAVE_API_KEY or SERPER_API_KEY."""
    main_engines: tuple[str, ...] = ("google", "bing", "brave", "duckduckgo", "startpage")
    """SearXNG's engines that search the whole web. Without any of them, it has an outage."""
    blocked: Blocked = ()
    """Beside each row's own."""
    cache_hours: NonNegativeFloat = 168

    @model_validator(mode="after")
    def _has_url(self) -> Self:
        if (self.search == "searxng" or self.url) and not str(self.url).startswith("http"):
            raise ValueError("give the search service's `url`, such as http://localhost:8888")
        return self
