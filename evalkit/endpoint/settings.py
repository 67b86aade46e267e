"""What describes an endpoint, as `evalkit.yaml` and the flags give it."""

import re
from contextlib import suppress
from typing import Any, Literal
from urllib.parse import SplitResult, urlsplit

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator

from evalkit.core.definition import Definition
from evalkit.core.messages import Usage
from evalkit.endpoint.providers import PROVIDERS, ROUTES, UNKNOWN, Api, Provider, provider_at

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


class Sampling(Definition):
    """`None` leaves a value to whatever ranks lower, and in the end to the server."""

    reasoning_effort: Effort | None = None
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, gt=0, le=1)
    max_tokens: PositiveInt | None = None

    def values(self) -> dict[str, Any]:
        given = {name: getattr(self, name) for name in Sampling.model_fields}
        return {name: value for name, value in given.items() if value is not None}


CARD_MODEL = "kimi-k3.1-pro"
CARD_CONTEXT_WINDOW = 1_048_576
# The card states no cap; this one is the default of Moonshot's API.
CARD_SAMPLING = {"reasoning_effort": "max", "temperature": 1.0, "top_p": 0.95, "max_tokens": 131072}


class Prices(Definition):
    """Money for a million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached_input: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None

    def cost_of(self, usage: Usage) -> float:
        cached, written = usage.cached_tokens or 0, usage.cache_write_tokens
        prompt = (usage.prompt_tokens - cached - written) * self.input
        prompt += cached * (self.input if self.cached_input is None else self.cached_input)
        prompt += written * (self.input if self.cache_write is None else self.cache_write)
        return (prompt + usage.completion_tokens * self.output) / 1e6


class EndpointSettings(Sampling):
    model: str | None = None
    base_url: str | None = None
    """Or several, apart by spaces or commas, that serve the same model."""
    api_key_env: str | None = None
    api: Api | None = None
    provider: str | None = None
    """For a proxy in front of that provider; its own hosts are recognised."""
    headers: dict[str, str] = Field(default_factory=dict)
    extra_body: dict[str, Any] = Field(default_factory=dict)
    omit: tuple[str, ...] = ()
    context_window: PositiveInt | None = None
    timeout: PositiveFloat = 3600
    """The most seconds without a token, before a call is given up and retried."""
    concurrency: PositiveInt | None = None
    tool_images: Literal["inline", "user"] = "inline"
    """`user` moves a tool's images to a user message, for servers that refuse them in place."""
    max_image_px: PositiveInt = 8192
    max_image_mb: PositiveFloat = 10
    prices: Prices | None = None

    @field_validator("base_url", mode="before")
    @classmethod
    def _from_list(cls, given: Any) -> Any:
        return " ".join(map(str, given)) if isinstance(given, list) else given

    @field_validator("provider")
    @classmethod
    def _is_known(cls, name: str | None) -> str | None:
        if name is not None and name not in PROVIDERS:
            raise ValueError(f"it should be one of {', '.join(PROVIDERS)}")
        return name

    @property
    def urls(self) -> list[str]:
        return list(dict.fromkeys(re.split(r"[\s,]+(?=https?://)", (self.base_url or "").strip())))

    @property
    def known_provider(self) -> Provider:
        """The one that is named, or else the one whose host this is."""
        if self.provider:
            return PROVIDERS[self.provider]
        hosted = (provider_at(url.hostname) for url in self._split_urls())
        return next((it for it in hosted if it is not UNKNOWN), UNKNOWN)

    @property
    def chosen_api(self) -> Api:
        """The one that is named, the one whose route ends the URL, or a named provider's own.

        A host alone never chooses it: a stored run would go on with other requests than before.
        """
        paths = [url.path.rstrip("/") for url in self._split_urls()]
        routed = (api for api, route in ROUTES.items() for path in paths if path.endswith(route))
        return self.api or next(routed, PROVIDERS.get(self.provider or "", UNKNOWN).api)

    def _split_urls(self) -> list[SplitResult]:
        with suppress(ValueError):  # `resolve_addresses` says what is wrong.
            return list(map(urlsplit, self.urls))
        return []
