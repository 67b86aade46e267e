"""The model's calls on all workers, seen as one client's, so that the concurrency can adapt."""

import asyncio
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from math import ceil, inf

from evalkit.core.concurrency import Limit
from evalkit.core.messages import Usage
from evalkit.core.standstill import awake_time
from evalkit.endpoint.client import Client, Observer
from evalkit.endpoint.settings import EndpointSettings

_SHORTEST_WAIT_SEC, _LONGEST_WAIT_SEC = 0.1, 2.0
_MOST_KEPT = 4096


@dataclass(frozen=True)
class CallReport:
    """What has become of a node's calls since its last report."""

    ended: list[tuple[float, Usage | None]]
    """How long ago each began, as nodes' clocks differ, and its usage. An overload has none."""
    wanted: int
    """How many are in flight, or wait for the node's limit."""


class NodeCalls:
    """The `Observer` of the model's client on a node."""

    def __init__(self) -> None:
        self._ended: deque[tuple[float, Usage | None]] = deque(maxlen=_MOST_KEPT)
        self._has_news = asyncio.Event()
        self._client: Client | None = None

    def follow(self, client: Client) -> None:
        self._client, client.observer = client, self

    def answered(self, started: float, usage: Usage) -> None:
        self._ended.append((started, usage))
        self._has_news.set()

    def overloaded(self, started: float) -> None:
        self._ended.append((started, None))
        self._has_news.set()

    async def report(self, most: float) -> CallReport:
        """Keep to `most` calls at once, unless the user set a limit, and wait a while for news."""
        if self._client and not self._client.settings.concurrency:
            self._client.calls.resize(most)
        await asyncio.sleep(_SHORTEST_WAIT_SEC)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._has_news.wait(), _LONGEST_WAIT_SEC)
        now = awake_time()
        ended = [(now - started, usage) for started, usage in self._ended]
        self._ended.clear()
        self._has_news.clear()
        return CallReport(ended, self._client.calls.wanted if self._client else 0)


class ClusterCalls:
    """The driver's `Paced`. Its limit on calls is shared out among the nodes."""

    def __init__(self, settings: EndpointSettings) -> None:
        self.settings, self.calls = settings, Limit(inf)
        self.observer: Observer | None = None
        self._wanted: dict[str, int] = {}

    def take(self, node: str, report: CallReport) -> None:
        self._wanted[node] = report.wanted
        if self.observer is None:
            return
        now = awake_time()
        for age, usage in report.ended:
            if usage is None:
                self.observer.overloaded(now - age)
            else:
                self.observer.answered(now - age, usage)

    def forget(self, node: str) -> None:
        self._wanted.pop(node, None)

    def share_of(self, node: str) -> float:
        """Slots alone do not slow down the agents that held theirs before the concurrency fell."""
        wanted, most = sum(self._wanted.values()), self.calls.size
        if wanted <= most:
            return most
        return max(ceil(most * self._wanted.get(node, 0) / wanted), 1)
