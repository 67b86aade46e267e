"""Notices that replies are cut at one duration or length, which is a limit and no accident."""

from collections import deque
from collections.abc import Callable, Sequence
from statistics import median
from typing import NamedTuple

from evalkit.endpoint.stream import CHARACTERS_A_TOKEN

_REMEMBERED, _FEWEST = 100, 3
_SHORTEST_SEC, _JITTER_SEC, _FEWEST_CHARACTERS = 0.4, 0.2, 200
_CLOSE = 0.03
HOW_TO_LIFT_CUTS = (
    "For a time limit, raise --request-timeout-secs of vllm-router, sglang-router or SMG, which "
    "has --grpc-request-timeout-secs too, or that of any other proxy. For a limit on a response's "
    "size, raise it in the proxy, or lower --max-tokens."
)


class Reply(NamedTuple):
    started: float
    seconds: float
    characters: int


class Cuts:
    def __init__(self) -> None:
        self.limit: str | None = None
        """In words."""
        self._cuts: deque[Reply] = deque(maxlen=_REMEMBERED)
        self._longest_whole = Reply(0, 0, 0)

    def note_whole(self, seconds: float, characters: int) -> None:
        _, most_seconds, most_characters = self._longest_whole
        self._longest_whole = Reply(0, max(seconds, most_seconds), max(characters, most_characters))

    def note_cut(self, cut: Reply) -> None:
        self._cuts.append(cut)
        self.limit = self.limit or self._find_limit()

    def _find_limit(self) -> str | None:
        timed = self._alike(lambda it: it.seconds, _SHORTEST_SEC, _JITTER_SEC)
        sized = self._alike(lambda it: it.characters, _FEWEST_CHARACTERS, 0)
        limits = []
        if timed and not _is_one_crash(timed):
            seconds = median(it.seconds for it in timed)
            shown = f"{seconds:,.0f}" if seconds >= 10 else f"{round(seconds * 2) / 2:g}"
            limits.append(f"after {shown} s")
        # At a steady speed, a time limit gives lengths that are alike too, but not the same.
        if sized and (len({it.characters for it in sized}) == 1 if timed else True):
            size = round(median(it.characters for it in sized))
            tokens = size // CHARACTERS_A_TOKEN
            limits.append(f"at {size:,} characters, or about {tokens:,} tokens")
        return f"replies are cut {' and '.join(limits)}" if limits else None

    def _alike(self, measure: Callable[[Reply], float], least: float, jitter: float) -> list[Reply]:
        """The most cuts that share a value, if few cuts and no whole reply have gone past it."""
        cuts = [it for it in self._cuts if measure(it) >= least]
        groups = (
            [it for it in cuts if abs(measure(it) - value) <= value * _CLOSE + jitter]
            for value in map(measure, cuts)
        )
        group = max(groups, key=len, default=[])
        if len(group) < _FEWEST:
            return []
        edge = max(map(measure, group)) * (1 + _CLOSE) + jitter
        beyond = sum(measure(it) > edge for it in cuts)
        return group if 2 * beyond < len(group) and measure(self._longest_whole) <= edge else []


def _is_one_crash(cuts: Sequence[Reply]) -> bool:
    """Replies that began together share a duration in a crash too, but seldom whole seconds."""
    ends, seconds = [it.started + it.seconds for it in cuts], median(it.seconds for it in cuts)
    is_round = (seconds + 0.05) % 1 < _JITTER_SEC
    return max(ends) - min(ends) < _JITTER_SEC + seconds * _CLOSE and not is_round
