"""The servers behind one endpoint. A conversation stays on one, for its prefix cache."""

import asyncio
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from evalkit.core.concurrency import Limit
from evalkit.core.memo import Memo
from evalkit.core.messages import Signed
from evalkit.core.standstill import awake_time
from evalkit.endpoint.address import Address
from evalkit.endpoint.apis import CODECS
from evalkit.endpoint.builds import Build, read_build
from evalkit.endpoint.failures import Failure, Kind
from evalkit.endpoint.images import Fittings, ImageLimits
from evalkit.endpoint.wire import Encodings

if TYPE_CHECKING:
    from evalkit.endpoint.transport import Transport

_AVOIDED_SEC = 10.0
_WAIT_FOR_CACHE_SEC = 10.0
"""About what another server would take to read a long conversation anew."""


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
    _held_until: float = 0.0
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

    def hold_back(self, seconds: float) -> None:
        """Send it nothing for that long, as it has asked."""
        self._held_until = max(self._held_until, time.monotonic() + seconds)

    @property
    def held_sec(self) -> float:
        return max(self._held_until - time.monotonic(), 0.0)

    @property
    def ready_in_sec(self) -> float:
        """How long it is until it is neither held back nor avoided."""
        return max(self.held_sec, self.avoided_until - awake_time())

    async def close(self) -> None:
        if self._build:
            self._build.cancel()
        if "transport" in vars(self):
            await self.transport.close()


def has_spare(others: Sequence[Replica], failure: Failure) -> bool:
    """Whether another server has room. A busy or absent one then costs no retry."""
    is_refused = failure.kind in (Kind.BUSY, Kind.UNREACHABLE)
    return is_refused and any(not it.ready_in_sec for it in others)


def wait_for_spare(others: Sequence[Replica], failure: Failure) -> float:
    """How long to wait, at no cost in retries, if a server is down and the rest are held back.

    Else the retries would all go to the one that is down. Zero if that is not the case.
    """
    is_down = failure.kind in (Kind.UNREACHABLE, Kind.DOWN)
    if not is_down or failure.is_cut:
        return 0.0
    holds = (it.held_sec for it in others if it.avoided_until <= awake_time())
    return min(min(holds, default=0.0), _AVOIDED_SEC)


@dataclass
class Route:
    """Shared by the calls of one conversation."""

    replica: Replica | None = None
    image_limits: ImageLimits | None = None
    """Those that a refusal has stated. They may hold only for a conversation with many images."""
    void: dict[int, set[Signed]] = field(default_factory=dict)
    """The reasoning whose signatures no longer hold, by the opening of the requests."""
    fittings: Fittings = field(default_factory=Fittings)
    encodings: Encodings = field(default_factory=Memo)
    _left: Replica | None = None

    def leave(self) -> None:
        """Choose a server anew, and the present one only if no other is as ready."""
        self._left, self.replica = self.replica, None

    async def take_turn(
        self, replicas: Sequence[Replica], calls: Limit, *, has_turns: bool
    ) -> Replica:
        """Wait for a server that is not held back, and for a place in `calls`, which is kept.

        No place is held while a server is waited for, since calls to the others can use it.
        """
        patient_until = time.monotonic() + (_WAIT_FOR_CACHE_SEC if has_turns else 0)
        while True:
            await calls.acquire()
            replica = self._choose(replicas, max(patient_until - time.monotonic(), 0))
            if not (wait := replica.held_sec):
                return replica
            calls.release()
            await asyncio.sleep(wait + random.uniform(0, min(wait / 4, 1)))

    def _choose(self, replicas: Sequence[Replica], patience_sec: float) -> Replica:
        """Stay, unless another server is ready more than `patience_sec` sooner."""
        if self.replica and self.replica in replicas and not self.replica.held_sec:
            return self.replica
        best = min(replicas, key=self._load)
        if (
            self.replica is None
            or self.replica not in replicas
            or self.replica.held_sec > best.ready_in_sec + patience_sec
        ):
            self.replica = best
            best.conversations += 1
        return self.replica

    def _load(self, replica: Replica) -> tuple[float, bool, int, int]:
        return replica.ready_in_sec, replica is self._left, replica.in_flight, replica.conversations
