"""Cuts a pod off from the network before any of its task's programs start, and proves it.

Where the cluster lets it, the helper takes the pod's interface away. Elsewhere a NetworkPolicy has
to do it. Many clusters accept such a policy and ignore it, so each pod tries to reach another.
"""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress

from evalkit.core.environment import Environment, Network
from evalkit.core.errors import SandboxError, UnmetNeed
from evalkit.sandbox import limits
from evalkit.sandbox.kubernetes.helper import Helper, python

Opener = Callable[[Environment], AbstractAsyncContextManager[Helper]]
"""Gives the helper of a pod that has no container of a task, and has not been cut off."""
_PORT = 7311
_POLICY_LAG_SEC = 20
_LISTEN = f"""\
import select, socket, sys
server = socket.create_server((sys.argv[1], {_PORT}), family=10 if ":" in sys.argv[1] else 2)
print(flush=True)
while server in select.select([server, sys.stdin], [], [])[0]:
    server.accept()[0].close()"""
# A policy may take a moment to apply to a new pod, and a new pod to be let into the network.
_REACH = f"""\
import socket, sys, time
address, wanted, given_up = sys.argv[1], sys.argv[2], time.monotonic() + float(sys.argv[3])
while time.monotonic() < given_up:
    try:
        socket.create_connection((address, {_PORT}), timeout=1).close()
        found = "reached"
    except OSError:
        found = "unreached"
    if found == wanted:
        sys.exit()
    time.sleep(0.2)
sys.exit(found)"""
_CLOSED, _PUBLIC = "a closed network", Environment(network=Network("public"))


class Isolation:
    """By the helper's power over the pod's interface."""

    def lacks(self, environment: Environment) -> list[str]:
        return []

    async def start(self, helper: Helper, environment: Environment) -> None:
        """Bring about a pod's first policy. Raises `UnmetNeed` if that fails."""
        if environment.network.mode == "public":
            return
        verb = "cut" if "public" in limits.network_modes(environment) else "remove"
        if failure := await helper.change_links(verb):
            raise UnmetNeed(
                f"it needs {_CLOSED}, and its pod's interface cannot be taken away ({failure}): "
                "use a NetworkPolicy, with `sandbox.backend.isolation: policy`"
            )

    async def switch(self, helper: Helper, *, is_public: bool) -> None:
        if failure := await helper.change_links("restore" if is_public else "cut"):
            raise SandboxError(f"cannot change the pod's network: {failure}")


class NoIsolation(Isolation):
    def __init__(self, reason: str) -> None:
        self._reason = reason

    def lacks(self, environment: Environment) -> list[str]:
        is_public = limits.network_modes(environment) == {"public"}
        return (
            [] if is_public else [f"{_CLOSED}, which this cluster cannot enforce: {self._reason}"]
        )


class ByPolicy(Isolation):
    """By the cluster's NetworkPolicy, which is tried against a public pod that listens."""

    def __init__(self, open_bare: Opener) -> None:
        self._open_bare = open_bare
        self._witness: Helper | None = None
        self._held, self._replacing = AsyncExitStack(), asyncio.Lock()

    def lacks(self, environment: Environment) -> list[str]:
        """Open connections outlive a change of policy."""
        if limits.network_modes(environment) > {"public"}:
            return ["a network that opens or closes between phases, as no NetworkPolicy can"]
        return []

    async def start(self, helper: Helper, environment: Environment) -> None:
        if environment.network.mode != "public" and not await self._finds(helper, "unreached"):
            raise UnmetNeed(f"it needs {_CLOSED}, but the NetworkPolicy does not hold on its node")

    async def fault(self) -> str:
        """Why it cannot be relied on, or blank."""
        async with self._open_bare(_PUBLIC) as control, self._open_bare(Environment()) as closed:
            if not await self._finds(control, "reached"):
                return "public pods cannot reach each other, so no NetworkPolicy can be proved"
            if not await self._finds(closed, "unreached"):
                return "a closed pod reached another, so no NetworkPolicy holds it"
        return ""

    async def close(self) -> None:
        await self._held.aclose()

    async def _finds(self, helper: Helper, wanted: str) -> bool:
        address = await self._address_of_witness()
        return not await helper.failure_of(python(_REACH, address, wanted, str(_POLICY_LAG_SEC)))

    async def _address_of_witness(self) -> str:
        """A new one takes the place of one that is lost, since nothing would reach that either."""
        async with self._replacing:
            if witness := self._witness:
                with suppress(SandboxError):
                    if not await witness.failure_of(
                        python(_REACH, witness.pod.address, "reached", "1")
                    ):
                        return witness.pod.address
            await self._held.aclose()
            witness = self._witness = await self._held.enter_async_context(self._open_bare(_PUBLIC))
            await (await witness.start(python(_LISTEN, witness.pod.address))).read()
            return witness.pod.address
