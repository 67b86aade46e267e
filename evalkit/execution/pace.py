"""Finds how many trials in flight get the most out of an endpoint."""

import logging
from collections.abc import Callable, Sequence
from typing import Protocol

from evalkit.core import open_files
from evalkit.core.concurrency import Limit
from evalkit.core.messages import Usage
from evalkit.core.standstill import awake_time
from evalkit.endpoint.client import Observer
from evalkit.endpoint.settings import EndpointSettings

_log = logging.getLogger("evalkit")
MOST = 1024
_FEWEST_CALLS, _FEWEST_REFUSALS, _REFUSED_SHARE = 16, 3, 1 / 8
_FIRST_GROWTH, _LATER_GROWTH, _SHRINKING = 2.0, 1.25, 0.7
_SHARE_OF_GROWTH = 0.3
"""Throughput must rise by this much of what the concurrency did."""
_ROUNDS_OF_REST = 4


class Paced(Protocol):
    """The calls to the model under test: one client's, or those of a cluster's workers."""

    settings: EndpointSettings
    calls: Limit
    observer: Observer | None


class Pace:
    """Works in rounds, each of as many calls as are in flight, all begun since the last change."""

    def __init__(
        self,
        limits: Sequence[Limit],
        clock: Callable[[], float] = awake_time,
        on_change: Callable[[int], None] = lambda _: None,
    ) -> None:
        """The first limit is that on trials. The others follow it."""
        self._limits, self._clock, self._on_change = limits, clock, on_change
        self._most = min(MOST, open_files.room_for(open_files.OF_A_TRIAL))
        self._growth, self._rest = _FIRST_GROWTH, 0
        self._before: tuple[int, float] | None = None
        """The size and throughput that a rise is on trial against."""
        self._was_full = False
        """Whether this round has used all its slots, without which more would not help."""
        self._begin(int(limits[0].size))

    def answered(self, started: float, usage: Usage) -> None:
        if started >= self._since:
            self._round += usage
            # At any answer, not the last: a batch of replies frees slots before they are refilled.
            self._was_full |= self._limits[0].held >= self._size - 1
            if self._round.calls >= self._calls_a_round:
                self._judge_round()

    def overloaded(self, started: float) -> None:
        """Count a 429 or a timeout. A stray one says nothing about the load."""
        if started >= self._since:
            self._refusals += 1
            if self._refusals >= max(_FEWEST_REFUSALS, self._calls_a_round * _REFUSED_SHARE):
                self._settle(self._before[0] if self._before else int(self._size * _SHRINKING))

    @property
    def _calls_a_round(self) -> int:
        return max(self._size, _FEWEST_CALLS)

    def _judge_round(self) -> None:
        # Little's law. Counting what ends in a span of time would go by the replies' lengths.
        work = self._round.calls if self._round.unmetered_calls else self._round.completion_tokens
        throughput = self._size * work / max(self._round.seconds, 1e-6)
        if self._before:
            size, before = self._before
            if throughput < before * (1 + _SHARE_OF_GROWTH * (self._size / size - 1)):
                self._settle(size)
                return
        if self._rest or not self._was_full or self._size >= self._most:
            self._rest, self._before = max(self._rest - 1, 0), None
            self._begin(self._size)
        else:
            self._before = self._size, throughput
            self._begin(min(max(int(self._size * self._growth), self._size + 1), self._most))

    def _settle(self, size: int) -> None:
        self._growth, self._rest, self._before = _LATER_GROWTH, _ROUNDS_OF_REST, None
        self._begin(max(size, 1))

    def _begin(self, size: int) -> None:
        _log.debug("Concurrency: %d", size)
        self._size, self._since, self._round, self._refusals = size, self._clock(), Usage(), 0
        self._was_full = False
        for limit in self._limits:
            limit.resize(size)
        self._on_change(size)
