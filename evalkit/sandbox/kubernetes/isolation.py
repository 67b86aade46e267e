"""Cuts a pod off from the network before any of its task's programs start, and proves it.

Where the cluster lets it, the helper takes the pod's interface away. Elsewhere a NetworkPolicy has
to do it. Many clusters accept such a policy and ignore it, so each pod tries to reach another.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing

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
_CLOSED = "a closed network"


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
    def __init__(self, witness: str) -> None:
        self._witness = witness

    def lacks(self, environment: Environment) -> list[str]:
        """Open connections outlive a change of policy."""
        if limits.network_modes(environment) > {"public"}:
            return [
                "a network that opens or closes between phases, which a NetworkPolicy cannot do"
            ]
        return []

    async def start(self, helper: Helper, environment: Environment) -> None:
        if environment.network.mode != "public" and not await self.finds(helper, "unreached"):
            raise UnmetNeed(f"it needs {_CLOSED}, but the NetworkPolicy does not hold on its node")

    async def finds(self, helper: Helper, wanted: str) -> bool:
        script = python(_REACH, self._witness, wanted, str(_POLICY_LAG_SEC))
        return not await helper.failure_of(script)


@asynccontextmanager
async def try_policy(open_bare: Opener, why_no_links: str) -> AsyncIterator[Isolation]:
    """See whether a public pod reaches a witness that a closed one does not. The witness stays."""
    public = Environment(network=Network("public"))
    async with open_bare(public) as witness:
        with closing(await witness.start(python(_LISTEN, witness.pod.address))) as listening:
            await listening.read()
            policy = ByPolicy(witness.pod.address)
            async with open_bare(public) as control, open_bare(Environment()) as closed:
                if not await policy.finds(control, "reached"):
                    fault = "public pods cannot reach each other, so no NetworkPolicy can be proved"
                elif not await policy.finds(closed, "unreached"):
                    fault = "a closed pod reached another, so no NetworkPolicy holds it"
                else:
                    fault = ""
            if not fault:
                yield policy
                return
    yield NoIsolation(f"{why_no_links}, and {fault} (see docs/kubernetes.md)")
