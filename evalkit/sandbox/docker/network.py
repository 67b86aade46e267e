"""A run's networks, made so that Docker's address pools, of about thirty, never run out.

Public sandboxes share one network if the engine can keep them apart on it. Other networks take
small subnets of evalkit's own range.
"""

import asyncio
import random
import secrets
from collections.abc import Mapping
from ipaddress import IPv4Network
from typing import Any

from evalkit.core.concurrency import shielded
from evalkit.core.environment import Environment, Network
from evalkit.core.errors import SetupError
from evalkit.core.results import Deviation
from evalkit.sandbox.docker.engine import Engine, EngineRefusal
from evalkit.sandbox.limits import network_modes
from evalkit.sandbox.owner import ownership

_MTU = "com.docker.network.driver.mtu"
_BETWEEN_CONTAINERS = "com.docker.network.bridge.enable_icc"
_NO_HOST_ADDRESS = "com.docker.network.bridge.inhibit_ipv4"
_HOST_IN_REACH = Deviation("network of compose services", "closed", "open to the engine's machine")
_TAKEN = ("overlap", "is already used")
_PREFIX_LENGTH = 26
_MOST_TRIES = 64


class Networks:
    def __init__(self, engine: Engine, subnets: IPv4Network) -> None:
        self._engine = engine
        self._subnets = subnets
        self._public: str | None = None
        self._can_share = not engine.is_podman  # It ignores the option that keeps them apart.
        self._own: set[str] = set()
        self._making = asyncio.Lock()

    async def name(self, network: Network, container: str = "evalkit") -> str:
        """The Docker network of a lone container. An allow-list's proxy needs none."""
        if network.mode != "public":
            return "none"
        async with self._making:
            if self._can_share and not self._public:
                await shielded(self._make_public())
        return self._public or await shielded(self._make_own(f"{container}-public"))

    def deviations(self, environment: Environment) -> list[Deviation]:
        """Podman cannot make a bridge without an address. Without root, that is not the host's."""
        is_closed = environment.compose and network_modes(environment) != {"public"}
        has_address = self._engine.is_podman and not self._engine.info.get("Rootless")
        return [_HOST_IN_REACH] if is_closed and has_address else []

    async def release(self, container: str) -> None:
        """Remove a container's own network, once the container has gone."""
        if (name := f"{container}-public") in self._own:
            self._own.remove(name)
            await self._engine.find(self._engine.api.remove_network, name)

    async def make_private(
        self, name: str, stated: Mapping[str, Any], labels: Mapping[str, str]
    ) -> None:
        """`stated` is the network's entry in a compose file."""
        is_internal = bool(stated.get("internal"))
        # On an internal network, the host's own servers would still answer at the bridge's address.
        options = await self._options() | ({_NO_HOST_ADDRESS: "true"} if is_internal else {})
        fixed = [
            {
                "Subnet": pool["subnet"],
                "Gateway": pool.get("gateway"),
                "IPRange": pool.get("ip_range"),
            }
            for pool in stated.get("ipam", {}).get("config", ())
        ]
        # Other runs may be choosing too, so the engine says which are taken.
        for pools in [fixed] if fixed else ([{"Subnet": str(s)}] for s in self._candidates()):
            try:
                await self._engine.call(
                    self._engine.api.create_network,
                    name,
                    options=options,
                    ipam={"Driver": "default", "Config": pools},
                    internal=is_internal,
                    enable_ipv6=bool(fixed and stated.get("enable_ipv6")),
                    labels=dict(labels),
                )
                return
            except EngineRefusal as refusal:
                if fixed or not any(sign in str(refusal) for sign in _TAKEN):
                    raise SetupError(f"cannot make the network {name}. {refusal}") from refusal
        raise SetupError(f"no subnet of {self._subnets} is free: set `sandbox.subnets` to others")

    async def close(self) -> None:
        if self._public:
            await self._engine.find(self._engine.api.remove_network, self._public)
            self._public = None

    def _candidates(self) -> list[IPv4Network]:
        subnets = list(self._subnets.subnets(max(0, _PREFIX_LENGTH - self._subnets.prefixlen)))
        return random.sample(subnets, min(len(subnets), _MOST_TRIES))

    async def _options(self) -> dict[str, str]:
        bridge = await self._engine.find(self._engine.api.inspect_network, "bridge") or {}
        mtu = (bridge.get("Options") or {}).get(_MTU)
        return {_MTU: mtu} if mtu else {}

    async def _make_public(self) -> None:
        # Not the default bridge: an engine may have none, and on it trials could reach each other.
        options = await self._options() | {_BETWEEN_CONTAINERS: "false"}
        name = f"evalkit-public-{secrets.token_hex(6)}"
        create = self._engine.api.create_network
        try:
            await self._engine.call(create, name, options=options, labels=ownership())
        except EngineRefusal as refusal:
            if "inter-container" not in str(refusal):
                raise
            self._can_share = False  # The kernel lacks br_netfilter, which only root can load.
        else:
            self._public = name

    async def _make_own(self, name: str) -> str:
        if name not in self._own:
            await self.make_private(name, {}, ownership())
            self._own.add(name)
        return name
