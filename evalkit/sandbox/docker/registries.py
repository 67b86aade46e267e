"""Backs off from a registry that refuses, for all pulls from it together."""

import asyncio
import logging
import re
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable

from evalkit.core.errors import SetupError
from evalkit.sandbox.docker.command import Outcome
from evalkit.sandbox.docker.dockerfile import registry_of

_log = logging.getLogger("evalkit")
_FIRST_WAIT_SEC, _LONGEST_WAIT_SEC = 1.0, 600.0
# How long to go on asking after each kind of refusal. Docker Hub counts pulls over six hours.
_PATIENCE_SEC = {
    re.compile(r"toomanyrequests|too many requests|rate ?(limit|exceeded)|\b429,? ", re.I): 23_400,
    re.compile(r"\b50[0234] [A-Z]|connection reset|unexpected EOF|TLS handshake timeout"): 300,
}
# One that has served nothing yet may never do so, and the user should hear that early.
_FIRST_PATIENCE_SEC = 30


class PullRefused(SetupError):
    """The registry may well have the image, but would not serve it now."""


class Registries:
    def __init__(self) -> None:
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._refused_since: dict[str, float] = {}
        self._have_served: set[str] = set()

    async def pull(
        self, image: str, pull: Callable[[], Awaitable[Outcome]], report: Callable[[str], None]
    ) -> Outcome:
        """Once a registry has refused, one pull at a time asks again, after longer waits."""
        registry = registry_of(image)
        outcome = await self._take_turn(registry, pull, report)
        if not outcome.failure:
            self._have_served.add(registry)
        return outcome

    async def _take_turn(
        self, registry: str, pull: Callable[[], Awaitable[Outcome]], report: Callable[[str], None]
    ) -> Outcome:
        outcome = None
        if registry not in self._refused_since:
            outcome = await pull()
            if not _patience_sec(outcome):
                return outcome
        self._refused_since.setdefault(registry, time.monotonic())
        report(f"waiting for {registry}, which has refused")
        async with self._turns[registry]:
            if registry in self._refused_since:
                return await self._insist(registry, outcome or await pull(), pull, report)
        return await self._take_turn(registry, pull, report)

    async def _insist(
        self,
        registry: str,
        outcome: Outcome,
        pull: Callable[[], Awaitable[Outcome]],
        report: Callable[[str], None],
    ) -> Outcome:
        wait_sec = _FIRST_WAIT_SEC
        while patience_sec := _patience_sec(outcome):
            if registry not in self._have_served:
                patience_sec = _FIRST_PATIENCE_SEC
            if time.monotonic() > self._refused_since[registry] + patience_sec:
                return outcome
            if wait_sec == _FIRST_WAIT_SEC:
                _log.warning(
                    f"{registry} refuses pulls, so they wait: {outcome.failure}. `docker login` "
                    "or `sandbox.mirror` may lift a rate limit."
                )
            report(f"{registry} has refused; asking again after {wait_sec:g} s")
            await asyncio.sleep(wait_sec)
            wait_sec = min(2 * wait_sec, _LONGEST_WAIT_SEC)
            outcome = await pull()
        del self._refused_since[registry]
        return outcome


def is_refusal(outcome: Outcome) -> bool:
    return _patience_sec(outcome) > 0


def _patience_sec(outcome: Outcome) -> float:
    """Zero for a success, and for a failure that waiting will not mend."""
    return next((sec for sign, sec in _PATIENCE_SEC.items() if sign.search(outcome.failure)), 0)
