"""Works out from the options and evalkit.yaml who the model is, and who the judges are."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from evalkit.catalog.benchmark import BenchmarkFile
from evalkit.catalog.config import Config
from evalkit.catalog.judges import DEFAULT_JUDGE, members_of
from evalkit.catalog.options import RunOptions
from evalkit.core.errors import UnmetNeed, UsageError, suggest
from evalkit.core.messages import MODEL_ROLE
from evalkit.endpoint.address import resolve_addresses
from evalkit.endpoint.model import Role
from evalkit.endpoint.request import Limits
from evalkit.endpoint.settings import CARD_MODEL, EndpointSettings, Sampling

_KEY_VARIABLE, _JUDGE_KEY_VARIABLE = "EVALKIT_API_KEY", "EVALKIT_JUDGE_API_KEY"
_JUDGE_CONCURRENCY = 64
_ADDRESS_FIELDS = {"base_url", "api", "api_key_env", "provider", "headers", "timeout"}


class Roles:
    """Each method raises `UsageError` for an address or a key that cannot be used."""

    def __init__(self, options: RunOptions, config: Config) -> None:
        self._options, self._config = options, config
        of_judge = options.judge_base_url or options.judge_api or options.judge_api_key_env
        if of_judge and not options.judge_model:
            raise UsageError("Name the judge too, with --judge-model.")

    def model(self, protocol: Mapping[str, Any]) -> Role:
        """The model under test. The endpoint's own sampling values outrank the row's `protocol`."""
        settings = checked = self._settings
        if not settings.base_url:
            raise UsageError(
                "Say where the model is served: pass --base-url http://HOST:PORT/v1, set "
                "EVALKIT_BASE_URL, or pass --endpoint with a name from evalkit.yaml."
            )
        if self._options.ray and not os.environ.get(settings.api_key_env or ""):
            checked = settings.model_copy(update={"api_key_env": None})  # Workers hold the key.
        role = _role(MODEL_ROLE, settings.model or CARD_MODEL, checked, _KEY_VARIABLE, protocol)
        return replace(role, settings=settings, endpoint=self._endpoint_name())

    def judges(self, name: str, row: BenchmarkFile | None = None) -> tuple[Role, ...]:
        """The judge of that name, or its panel. Raises `UnmetNeed` if none is set up."""
        if self._options.judge_model:
            return (self._judge(self._options.judge_model, self._judge_from_flags()),)
        endpoints = self._config.judges.get(name) or [
            endpoint for member in members_of(name) for endpoint in self._playing(member, row)
        ]
        return tuple(self._judge(it, self._config.endpoints[it]) for it in endpoints)

    def _playing(self, judge: str, row: BenchmarkFile | None) -> list[str]:
        """The endpoints that evalkit.yaml names for one judge, or else for its stand-in."""
        end = row.retired_judges.get(judge) if row else None
        default = DEFAULT_JUDGE if row and row.takes_default_judge else None
        for name in (judge, end and end.successor, default):
            if name in self._config.judges:
                return self._config.judges[name]
        if end and end.is_past:
            raise UnmetNeed(
                f"its judge '{judge}' {end}. '{end.successor}' can take its place, as a deviation: "
                f"pass --judge-model {end.successor} and --judge-base-url, or name an endpoint "
                f"under `judges.{end.successor}` in evalkit.yaml."
            )
        raise UnmetNeed(
            f"it needs the judge '{judge}'{f', which {end}' if end else ''}. Pass --judge-model "
            f"and --judge-base-url, or name an endpoint under `judges.{judge}` in evalkit.yaml."
        )

    @cached_property
    def _settings(self) -> EndpointSettings:
        names = {"model", "base_url", "api", "api_key_env", *Sampling.model_fields}
        flags = self._options.model_dump(include=names, exclude_none=True)
        return self._configured().model_copy(update=flags)

    def _configured(self) -> EndpointSettings:
        endpoints, chosen = self._config.endpoints, self._options.endpoint
        if chosen:
            if chosen not in endpoints:
                hint = suggest(chosen, endpoints)
                raise UsageError(f"evalkit.yaml has no endpoint '{chosen}'. {hint}")
            return endpoints[chosen]
        if "default" in endpoints:
            return self._for_its_own_url(endpoints["default"])
        judges = {member for panel in self._config.judges.values() for member in panel}
        others = endpoints.keys() - judges
        if len(others) == 1 and not self._options.base_url:
            return endpoints[others.pop()]
        return EndpointSettings()

    def _endpoint_name(self) -> str | None:
        """The name of the model's endpoint, unless it is `default`, which names no build."""
        chosen, endpoints = self._configured(), self._config.endpoints.items()
        return next((name for name, it in endpoints if it is chosen and name != "default"), None)

    def _for_its_own_url(self, default: EndpointSettings) -> EndpointSettings:
        """The default endpoint's key and headers do not follow `--base-url` to another server."""
        if default.base_url and self._options.base_url not in (None, default.base_url):
            kept = default.model_dump(exclude_unset=True, exclude=_ADDRESS_FIELDS)
            return EndpointSettings.model_validate(kept)
        return default

    def _judge_from_flags(self) -> EndpointSettings:
        options, values = self._options, {}
        if not options.judge_base_url:
            values = self._settings.model_dump(include=_ADDRESS_FIELDS)
        flags = {
            "base_url": options.judge_base_url,
            "api": options.judge_api,
            "api_key_env": options.judge_api_key_env,
        }
        return EndpointSettings.model_validate(
            values | {key: it for key, it in flags.items() if it}
        )

    def _judge(self, name: str, settings: EndpointSettings) -> Role:
        if not settings.base_url:
            raise UsageError(
                f"The judge '{name}' has no URL. Pass --judge-base-url, or set its `base_url`."
            )
        shares_server = self._options.judge_model and not self._options.judge_base_url
        variable = _KEY_VARIABLE if shares_server else _JUDGE_KEY_VARIABLE
        own = self._options.judge_concurrency or settings.concurrency
        at_once = own or self._options.concurrency or _JUDGE_CONCURRENCY
        settings = settings.model_copy(update={"concurrency": at_once})
        return _role(f"judge:{name}", settings.model or name, settings, variable, {})


def _role(
    name: str, model: str, settings: EndpointSettings, variable: str, protocol: Mapping[str, Any]
) -> Role:
    addresses = resolve_addresses(settings, variable)
    return Role(
        name=name,
        model=model,
        settings=settings,
        key_variable=variable,
        sampling={**protocol, **settings.values()},
        protocol=protocol,
        address=", ".join(map(str, addresses)),
        limits=Limits.before_any_call(model, settings),
    )
