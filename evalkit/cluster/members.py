"""The driver's view of each node, and the finding of room on them."""

import asyncio
import logging
import secrets
import tarfile
import tempfile
import threading
import time
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from evalkit.cluster.events import PIECE
from evalkit.cluster.holdings import Holdings, Place, Reservation
from evalkit.cluster.node import Node, Offer
from evalkit.core.environment import Environment
from evalkit.core.errors import StopRun, UnmetNeed, WorkerLost
from evalkit.core.text import one_line
from evalkit.sandbox.backend import BACKENDS
from evalkit.sandbox.limits import check_needs

_log = logging.getLogger("evalkit")
_LOOK_EVERY_SEC, _PATIENCE_SEC = 5.0, 120.0
_IN_TOUCH_EVERY_SEC = 2.0
# Ray may blank CUDA_VISIBLE_DEVICES for an actor that asks for no GPU, as ours does.
_NODE_VARIABLES = {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}


@dataclass(eq=False)
class Member:
    id: str
    host: str
    actor: Any
    holdings: Holdings
    offer: Offer = field(default_factory=Offer)
    is_lost: bool = False
    unfitness: str = ""
    """Why it gets no more trials, if it has met what would stop a local run."""
    transfers: Sequence[str] = ()
    _copies: dict[Path, asyncio.Task[str]] = field(default_factory=dict)

    async def call(self, method: str, *arguments: Any) -> Any:
        try:
            return await getattr(self.actor, method).remote(*arguments)
        except RayActorError:
            self._note_loss()
            raise WorkerLost(f"the worker on {self.host} was lost") from None
        except RayError as error:
            cause = one_line(repr(getattr(error, "cause", error)))
            raise WorkerLost(f"the worker on {self.host} failed: {cause}") from None

    def keep_in_touch(self, is_over: threading.Event, loop: asyncio.AbstractEventLoop) -> None:
        """Tell the node that its driver is there, and learn what it is pulling and building.

        It has a thread, or a driver that is only busy would cost the node its work. An answer that
        is late, as behind large files, holds up no further word.
        """
        while not (self.is_lost or is_over.wait(_IN_TOUCH_EVERY_SEC)):
            with suppress(RayError):
                try:
                    answer = self.actor.keep_in_touch.remote()
                    self.transfers = ray.get(answer, timeout=_IN_TOUCH_EVERY_SEC)
                except RayActorError:
                    loop.call_soon_threadsafe(self._note_loss)

    def _note_loss(self) -> None:
        if not self.is_lost:
            _log.warning(f"The worker on {self.host} is lost. Its trials will run elsewhere.")
        self.is_lost = True

    def lack(self, environments: Sequence[Environment]) -> str:
        """Why it cannot run them, if it cannot."""
        try:
            for environment in environments:
                if self.offer.lack:
                    return self.offer.lack
                lacks = BACKENDS[self.offer.backend].lacks(environment, self.offer.settings)
                check_needs(environment, self.offer.capacity, *lacks)
        except UnmetNeed as need:
            return str(need)
        return ""

    async def copy_of(self, path: Path) -> str:
        """The name of the worker's copy. It is sent once, for all the trials that need it."""
        sending = self._copies.get(path)
        if sending is None or (sending.done() and sending.exception()):
            sending = self._copies[path] = asyncio.create_task(self.send(path))
        return await asyncio.shield(sending)

    async def send(self, path: Path, only: Collection[str] | None = None) -> str:
        """Copy a file, a folder or `only` those files of a folder, and give the copy's name."""
        name = secrets.token_hex(8)
        with tempfile.TemporaryFile() as file:
            with tarfile.open(fileobj=file, mode="w") as archive:
                await asyncio.to_thread(_add, archive, path, only)
            file.seek(0)
            while piece := file.read(PIECE):
                await self.call("receive", name, piece)
        await self.call("receive", name, b"")
        return name


def _add(archive: tarfile.TarFile, path: Path, only: Collection[str] | None) -> None:
    archive.add(path.resolve(), path.name, recursive=only is None)
    if only:
        for file in (it for it in path.iterdir() if it.name in only):
            archive.add(file, f"{path.name}/{file.name}")


class Members:
    """Every node that has CPUs. One that joins later, or whose process has died, is taken on."""

    def __init__(self, *opening: Any) -> None:
        self._opening = opening
        self._members: dict[str, Member] = {}
        self._looking, self._next_look = asyncio.Lock(), 0.0
        self._next_notice = 0.0
        self._is_over = threading.Event()
        self._in_touch: list[threading.Thread] = []
        """One for each, so that a node which is cut off holds up no other."""

    async def close(self) -> None:
        self._is_over.set()
        await self.call_all("close")
        for thread in self._in_touch:  # A call after Ray has been left would start it anew.
            await asyncio.to_thread(thread.join)

    async def call_all(self, method: str, *arguments: object) -> None:
        calls = (member.call(method, *arguments) for member in self.live)
        await asyncio.gather(*calls, return_exceptions=True)

    def set_aside(self, member: Member, cause: str) -> None:
        """Give it no more trials. Those that it has may go on."""
        is_news, member.unfitness = not member.unfitness, member.unfitness or cause
        if is_news and not all(it.unfitness for it in self.live):
            _log.warning(f"The worker on {member.host} gets no more trials. {cause}")

    @property
    def live(self) -> list[Member]:
        return [member for member in self._members.values() if not member.is_lost]

    async def look(self) -> None:
        async with self._looking:
            if time.monotonic() < self._next_look:
                return
            nodes = await asyncio.to_thread(ray.nodes)
            alive = {it["NodeID"]: it for it in nodes if it["Alive"] and it["Resources"].get("CPU")}
            self._members = {it.id: it for it in self.live if it.id in alive}
            await asyncio.gather(*(self._take_on(alive[id]) for id in alive.keys() - self._members))
            self._next_look = time.monotonic() + _LOOK_EVERY_SEC

    async def _take_on(self, node: dict[str, Any]) -> None:
        place = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        kind = ray.remote(Node).options(
            num_cpus=0,
            max_concurrency=100_000,
            scheduling_strategy=place,
            runtime_env={"env_vars": _NODE_VARIABLES},
        )
        id = node["NodeID"]
        member = Member(id, node["NodeManagerHostname"], kind.remote(), Holdings(id))
        try:
            found, offer = await member.call("open", *self._opening)
        except WorkerLost as error:
            _log.warning(f"Cannot start evalkit on a node: {error}")
            return
        if found != version("evalkit"):
            raise StopRun(f"{member.host} has evalkit {found}. Install {version('evalkit')} there.")
        given, own = node["Resources"], offer.capacity
        capacity = replace(
            own,
            cpus=min(own.cpus, given["CPU"]),
            memory_mb=min(own.memory_mb, int(given.get("memory", 0)) >> 20),
            gpu_types=own.gpu_types[: int(given.get("GPU", 0))],
        )
        member.offer, self._members[member.id] = replace(offer, capacity=capacity), member
        arguments = (self._is_over, asyncio.get_running_loop())
        thread = threading.Thread(target=member.keep_in_touch, args=arguments, daemon=True)
        self._in_touch.append(thread)
        thread.start()

    @asynccontextmanager
    async def place(
        self, environments: Sequence[Environment], place: Place, *, may_borrow: bool
    ) -> AsyncIterator[Member]:
        """Find room on a node that fits. Ray reserves it, so that other work is respected."""
        member = None
        while member is None:
            fit = await self._fit_for(environments)
            if place.needs:
                member = await self._wait_for_room(place, fit, environments, may_borrow=may_borrow)
            else:
                member = min(fit, key=lambda it: len(it.holdings.places))
                member.holdings.enter(place, None)
        try:
            yield member
        finally:
            member.holdings.leave(place)

    async def _fit_for(self, environments: Sequence[Environment]) -> list[Member]:
        given_up = time.monotonic() + _PATIENCE_SEC
        while time.monotonic() < given_up:
            await self.look()
            able = [member for member in self.live if not member.lack(environments)]
            if fit := [member for member in able if not member.unfitness]:
                return fit
            if able:
                last = able[-1]
                raise StopRun(f"No worker is left that can go on. On {last.host}: {last.unfitness}")
            if time.monotonic() >= self._next_notice:
                self._next_notice = given_up
                _log.warning(
                    f"Waiting up to {_PATIENCE_SEC:g} s for a worker that can run a trial."
                )
            await asyncio.sleep(1)
        if self.live:
            lack = self.live[0].lack(environments)
            raise UnmetNeed(f"no worker that is left can run it, and on one of them {lack}")
        raise StopRun("The Ray cluster has no worker left. Start one.")

    async def _wait_for_room(
        self,
        place: Place,
        fit: list[Member],
        environments: Sequence[Environment],
        *,
        may_borrow: bool,
    ) -> Member | None:
        """Free CPUs come before borrowed ones. Gives `None` if the nodes that fit have changed."""
        asked, wait = Reservation(place.needs, [it.id for it in fit]), 0.01
        try:
            while fit == await self._fit_for(environments):
                asked.refresh()
                if asked.node:
                    member = next(it for it in fit if it.id == asked.node)
                    member.holdings.enter(place, asked)
                    return member
                if may_borrow and asked.has_found_no_room:
                    for member in sorted(fit, key=lambda it: it.holdings.crowding):
                        if await member.holdings.join(place, member.offer.capacity):
                            return member
                await asyncio.sleep(wait := min(2 * wait, 1))
            return None
        finally:
            if not asked.node:
                asked.release()
