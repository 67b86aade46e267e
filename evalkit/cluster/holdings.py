"""What a run has reserved through Ray on one node, and the trials that share it.

A trial comes with a reservation of its own, or else joins those that are there. The node's own
ledger hands the reserved CPUs from trial to trial, so Ray takes no part in a loan.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import ray

from evalkit.core.environment import Resources

Amounts = Counter[str]
"""By Ray's names. They are whole numbers, so that sums are exact."""
_PARTS_OF_A_CPU = 10_000
_ANSWER_SEC, _ASK_AGAIN_SEC = 5.0, 2.0
_FEWEST_QUEUED, _QUEUED_SHARE = 2, 0.25


def amounts_of(resources: Resources) -> Amounts:
    cpus = round(resources.cpus * _PARTS_OF_A_CPU)
    return +Counter(CPU=cpus, memory=resources.memory_mb << 20, GPU=resources.gpus)


class Reservation:
    """A placement group on one of some nodes. Ray keeps it in its queue until one has room."""

    def __init__(self, amounts: Amounts, nodes: Sequence[str]) -> None:
        self.amounts = amounts
        bundle = {name: n / _PARTS_OF_A_CPU if name == "CPU" else n for name, n in amounts.items()}
        self._group: Any = ray.util.placement_group(
            [bundle], bundle_label_selector=[{"ray.io/node-id": f"in({','.join(nodes)})"}]
        )
        self.node: str | None = None
        """Where it has been granted, when Ray was last asked."""
        self.has_found_no_room = False

    def refresh(self) -> None:
        state = ray.util.placement_group_table(self._group)
        if state["state"] == "CREATED":
            self.node = state["bundles_to_node_id"][0]
        elif state["stats"]["scheduling_state"] in ("NO_RESOURCES", "INFEASIBLE"):
            self.has_found_no_room = True

    def release(self) -> None:
        ray.util.remove_placement_group(self._group)


@dataclass(eq=False)
class Place:
    """One try's part of a node."""

    needs: Amounts
    purpose: Literal["attempt", "grade"]
    is_queued: bool = False
    """Whether it counts on borrowed CPUs, and is not known to have had them yet."""

    def note_work(self) -> None:
        self.is_queued = False


class Holdings:
    def __init__(self, node: str) -> None:
        self._node = node
        self._reservations: list[Reservation] = []
        self.places: list[Place] = []
        self._reserved, self._declared = Amounts(), Amounts()
        self._next_request = 0.0

    @property
    def cpus(self) -> float:
        return self._reserved["CPU"] / _PARTS_OF_A_CPU

    @property
    def crowding(self) -> float:
        """The CPUs that its trials declare, for each that is reserved."""
        return self._declared["CPU"] / max(self._reserved["CPU"], 1)

    def enter(self, place: Place, reservation: Reservation | None) -> None:
        self.places.append(place)
        self._declared += place.needs
        if reservation:
            self._keep(reservation)

    def _keep(self, reservation: Reservation) -> None:
        self._reservations.append(reservation)
        self._reserved += reservation.amounts

    async def join(self, place: Place, capacity: Resources) -> bool:
        """Take in a try that may borrow CPUs, if Ray grants whatever else it needs here."""
        if not self.cpus or time.monotonic() < self._next_request:
            return False
        reserved, declared = self._reserved, self._declared + place.needs
        is_queued = bool(place.needs["CPU"]) and declared["CPU"] > reserved["CPU"]
        declared["CPU"] = place.needs["CPU"]  # Only one trial's need be there at a time.
        if declared - amounts_of(capacity) or (is_queued and self._has_long_queue(place)):
            return False
        place.is_queued, has_joined = is_queued, False
        self.enter(place, None)
        try:
            has_joined = await self._reserve(declared - reserved)
        finally:
            if not has_joined:
                place.is_queued = False
                self.leave(place)
        return has_joined

    def _has_long_queue(self, place: Place) -> bool:
        """A trial never moves, so one that waits here could have run on a node that falls free."""
        queued = sum(it.is_queued and it.purpose == place.purpose for it in self.places)
        at_once = self._reserved["CPU"] / place.needs["CPU"]
        return queued >= max(_FEWEST_QUEUED, _QUEUED_SHARE * at_once)

    async def _reserve(self, amounts: Amounts) -> bool:
        """Ask for more of this node. No other try joins until Ray has answered."""
        if not amounts:
            return True
        asked, wait = Reservation(amounts, [self._node]), 0.005
        self._next_request = given_up = time.monotonic() + _ANSWER_SEC
        try:
            while not (asked.node or asked.has_found_no_room) and time.monotonic() < given_up:
                await asyncio.sleep(wait := min(2 * wait, 0.5))
                asked.refresh()
        finally:
            self._next_request = 0.0 if asked.node else time.monotonic() + _ASK_AGAIN_SEC
            if asked.node:
                self._keep(asked)
            else:
                asked.release()
        return bool(asked.node)

    def leave(self, place: Place) -> None:
        """Give back each reservation without which the others would still borrow nothing."""
        self.places.remove(place)
        self._declared -= place.needs
        for reservation in sorted(self._reservations, key=lambda it: it.amounts != place.needs):
            if reservation.amounts <= self._reserved - self._declared:
                self._reserved -= reservation.amounts
                self._reservations.remove(reservation)
                reservation.release()
