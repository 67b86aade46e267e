"""The servers behind one endpoint. A conversation stays on one, for its prefix cache."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from evalkit.core.messages import Signed
from evalkit.core.standstill import awake_time
from evalkit.endpoint.address import Address
from evalkit.endpoint.apis import CODECS
from evalkit.endpoint.builds import Build, read_build
from evalkit.endpoint.failures import Failure, Kind
from evalkit.endpoint.images import ImageLimits

if TYPE_CHECKING:
    from evalkit.endpoint.transport import Transport

_AVOIDED_SEC = 10.0


@dataclass(eq=False)
class Replica:
    address: Address
    silence_sec: float
    in_flight: int = 0
    conversations: int = 0
    avoided_until: float = 0.0
    last_accepted: float = 0.0
    """When the latest request that it has taken was sent."""
    _last_refused: float = 0.0
    _asking: asyncio.Lock = field(default_factory=asyncio.Lock)
    _build: asyncio.Task[Build] | None = None

    @cached_property
    def transport(self) -> "Transport":
        from evalkit.endpoint.transport import Transport  # `openai` takes a second to import

        return Transport(self.address, self.silence_sec)

    async def cause_of(self, refusal: Failure, control: dict[str, Any], when: float) -> Kind:
        """Whether a refusal of the key or the model holds for all requests, or for that one alone.

        A firewall's refusal of one prompt reads the same. Unless a request sent since has shown
        which it is, the harmless `control` does.
        """
        if refusal.status == 401 and not self.last_accepted:
            return refusal.kind
        async with self._asking:
            if max(self.last_accepted, self._last_refused) < when:
                reply = CODECS[self.address.api].reply()
                try:
                    await self.transport.send(control, reply)
                except Failure as failure:
                    if failure.kind in (Kind.KEY, Kind.NOT_FOUND, Kind.QUOTA, Kind.DAILY_LIMIT):
                        self._last_refused = awake_time()
                        return refusal.kind
                    if failure.kind not in (Kind.BAD_REQUEST, Kind.FILTERED):
                        return Kind.BLOCKED  # It shows nothing, and the retry asks again.
                self.last_accepted = reply.started
        return Kind.BLOCKED if self.last_accepted >= when else refusal.kind

    async def build(self, model: str) -> Build:
        """What it says that it serves. It is asked once, and again after `forget_build`."""
        self._build = self._build or asyncio.create_task(read_build(self.transport.get, model))
        return await asyncio.shield(self._build)

    def forget_build(self) -> None:
        """A server that has been away may come back with other weights."""
        self._build = None

    def avoid(self) -> None:
        """A server that fails at once is the least busy, and would draw every new conversation."""
        self.avoided_until = awake_time() + _AVOIDED_SEC

    @property
    def is_avoided(self) -> bool:
        return awake_time() < self.avoided_until

    async def close(self) -> None:
        if self._build:
            self._build.cancel()
        if "transport" in vars(self):
            await self.transport.close()


@dataclass
class Route:
    """Shared by the calls of one conversation."""

    replica: Replica | None = None
    image_limits: ImageLimits | None = None
    """Those that a refusal has stated. They may hold only for a conversation with many images."""
    void: dict[int, set[Signed]] = field(default_factory=dict)
    """The reasoning whose signatures no longer hold, by the opening of the requests."""

    def through(self, replicas: Sequence[Replica]) -> Replica:
        if self.replica not in replicas:
            self.replica = min(replicas, key=_load)
            self.replica.conversations += 1
        assert self.replica
        return self.replica


def _load(replica: Replica) -> tuple[float, int, int]:
    avoided = replica.avoided_until if replica.is_avoided else 0
    return avoided, replica.in_flight, replica.conversations
