"""A queue for hardware, of which each that waits needs a different amount."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Generic, TypeVar

_Need = TypeVar("_Need")


@dataclass(eq=False)
class _Request(Generic[_Need]):
    need: _Need
    is_urgent: bool
    granted: asyncio.Event = field(default_factory=asyncio.Event)


class Admission(Generic[_Need]):
    """Admits urgent requests first, and else in order, so that small ones starve no large one."""

    def __init__(self, fit_together: Callable[[Sequence[_Need]], bool]) -> None:
        self._fit_together = fit_together
        self._admitted: list[_Request[_Need]] = []
        self._waiting: list[_Request[_Need]] = []

    @asynccontextmanager
    async def holding(self, need: _Need, *, urgent: bool = False) -> AsyncIterator[None]:
        request = _Request(need, urgent)
        self._waiting.append(request)
        self._waiting.sort(key=lambda it: not it.is_urgent)
        try:
            self.admit()
            await request.granted.wait()
            yield
        finally:
            (self._admitted if request.granted.is_set() else self._waiting).remove(request)
            self.admit()

    def admit(self) -> None:
        """Let in those that fit now. One always does, however large it is."""
        while self._waiting:
            together = [it.need for it in (*self._admitted, self._waiting[0])]
            if self._admitted and not self._fit_together(together):
                return
            self._admitted.append(self._waiting.pop(0))
            self._admitted[-1].granted.set()
