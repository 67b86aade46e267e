"""Who answers a run's calls, and the one adapter through which each of them is called."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from evalkit.core.digest import digest_value
from evalkit.core.messages import Completion, Message, ToolSpec, Usage
from evalkit.core.results import Deviation
from evalkit.core.secrets import redact
from evalkit.endpoint.address import resolve_addresses, without_keys
from evalkit.endpoint.apis import CODECS
from evalkit.endpoint.builds import Build
from evalkit.endpoint.client import Caller, Client
from evalkit.endpoint.cuts import HOW_TO_LIFT_CUTS
from evalkit.endpoint.providers import SERVERS_DEFAULT, UNKNOWN
from evalkit.endpoint.replicas import Replica, Route
from evalkit.endpoint.request import Limits, Request
from evalkit.endpoint.settings import CARD_CONTEXT_WINDOW, EndpointSettings

_SHAPING = {"context_window", "max_image_px", "max_image_mb"}
HOW_TO_LIFT = {
    "context_window": "Raise --max-model-len of vLLM or TokenSpeed, or --context-length of SGLang, "
    "whose cache must hold as much.",
    "max_tokens": "Raise the limit on output of the server or its proxy. vLLM takes it from "
    "max_new_tokens in --override-generation-config or the model's generation_config.json.",
    "server's limit": HOW_TO_LIFT_CUTS,
}
"""By the setting of a deviation that a server imposes."""


@dataclass(frozen=True, kw_only=True)
class Role:
    """The model under test, or a judge. It holds no connection, and no key of the environment."""

    name: str
    model: str
    settings: EndpointSettings = field(repr=False)
    key_variable: str
    """Where its key is, unless the settings name another variable."""
    sampling: Mapping[str, Any]
    protocol: Mapping[str, Any]
    """The sampling that the row asks for."""
    address: str
    limits: Limits
    """Those that are known before any call."""
    endpoint: str | None = None
    """Its name in evalkit.yaml, if it has one of its own."""

    async def build_at(self, replica: Replica) -> Build:
        """The build that one of its servers has. Hosted providers have no pages that say."""
        is_hosted = self.settings.known_provider is not UNKNOWN
        said = Build() if is_hosted else await replica.build(self.model)
        return replace(said, endpoint=self.endpoint, address=without_keys(str(replica.address)))

    def fingerprint(self) -> dict[str, Any]:
        api = self.settings.chosen_api
        optional = {
            "api": api != "chat" and api,
            "extra_body": self.settings.extra_body and digest_value(self.settings.extra_body),
            "omit": sorted(self.settings.omit),
            **self.settings.model_dump(include=_SHAPING, exclude_defaults=True),
        }
        given = {name: value for name, value in optional.items() if value}
        return {"model": self.model, **self.sampling, **given}

    def deviations(self, limits: Limits) -> list[Deviation]:
        """How its calls differ from the protocol, at a server with these limits."""
        omitted = CODECS[self.settings.chosen_api].omitted(self.settings.omit)
        defaults = dict.fromkeys(omitted, SERVERS_DEFAULT)
        actual = {**self.sampling, **limits.ignored, **defaults, **limits.fixed}
        if limits.max_tokens and "max_tokens" in self.sampling:
            actual["max_tokens"] = min(self.sampling["max_tokens"], limits.max_tokens)
        found = [(key, it, actual[key]) for key, it in self.protocol.items() if actual[key] != it]
        if self.settings.extra_body:
            # It can override any setting, under names that differ from server to server.
            found.append(("extra_body", None, redact(json.dumps(self.settings.extra_body))))
        if limits.context_window and limits.context_window < CARD_CONTEXT_WINDOW:
            found.append(("context_window", CARD_CONTEXT_WINDOW, limits.context_window))
        if limits.cut:
            found.append(("server's limit", None, limits.cut))
        return [Deviation(*each, "endpoint") for each in found]


class Clients:
    """Opens one client for each role when it is first wanted, with this machine's keys."""

    def __init__(self, retries: int | None) -> None:
        self._retries, self._open = retries, dict[str, Client]()

    def of(self, role: Role) -> Client:
        """Raises `UsageError` if the role's key is missing."""
        if role.name not in self._open:
            addresses = resolve_addresses(role.settings, role.key_variable)
            self._open[role.name] = Client(role.model, role.settings, addresses, self._retries)
        return self._open[role.name]

    async def close(self) -> None:
        for client in self._open.values():
            await client.close()


class ModelAdapter(Caller):
    """A role's client as the `Model` that harnesses, graders, checks and matches call."""

    def __init__(self, role: Role, client: Client) -> None:
        super().__init__()
        self.role, self.client, self.name, self.sampling = role, client, role.model, role.sampling
        self.route, self.usage = Route(), Usage()

    @property
    def context_window(self) -> int:
        return self.client.writer.limits.context_window or CARD_CONTEXT_WINDOW

    async def complete(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolSpec] = (),
        options: Mapping[str, Any] | None = None,
    ) -> Completion:
        request = Request(messages, tools, self.sampling, options or {}, self.route)
        completion = await self.send(request)
        self.usage += completion.usage
        return completion

    async def send(self, request: Request) -> Completion:
        return await self.client.complete(request, self)
