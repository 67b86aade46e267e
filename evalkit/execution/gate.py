"""Lets a row's trials start only while its verdict against a baseline is open."""

import asyncio
from typing import Protocol

from evalkit.core.results import Grade
from evalkit.execution.executor import Job
from evalkit.execution.recorder import Recorder
from evalkit.store.manifest import Settled


class Referee(Protocol):
    """Follows one row's grades until they settle its verdict."""

    @property
    def finding(self) -> str:
        """The verdict in words. It is blank until it is settled."""

    @property
    def method(self) -> Settled:
        """What the run keeps, so that `compare` can reach the verdict too."""

    def place_of(self, job: Job) -> int:
        """Trials should start in this order, as only an unbroken start of it counts."""

    def most_under_way(self, concurrency: int) -> float:
        """How many trials may be waiting for their grade, any of which may turn out needless."""

    def note(self, job: Job, grade: Grade | None) -> None:
        """Take in a trial that is over, for this command."""


class Gate:
    def __init__(self, row: str, referee: Referee, recorder: Recorder, concurrency: int) -> None:
        self._referee = referee
        self._row, self._recorder, self._concurrency = row, recorder, concurrency
        self._under_way, self._has_changed = 0, asyncio.Event()
        self._close_if_settled()

    async def admit(self) -> bool:
        """Wait for a trial's turn, and say whether it is still needed. If so, it must `leave`."""
        while not self._referee.finding:
            if self._under_way < self._referee.most_under_way(self._concurrency):
                self.enter()
                return True
            self._has_changed.clear()
            await self._has_changed.wait()
        return False

    def enter(self) -> None:
        self._under_way += 1

    def leave(self, job: Job) -> None:
        self._under_way -= 1
        if not self._referee.finding:
            self._referee.note(job, self._recorder.grade_of(job))
            self._close_if_settled()
        self._has_changed.set()

    def _close_if_settled(self) -> None:
        if self._referee.finding:
            self._recorder.note_settled(self._row, self._referee.finding, self._referee.method)
