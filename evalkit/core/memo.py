"""Spares the work on the part of a conversation that each request repeats."""

from collections.abc import Callable, Hashable, Sequence
from itertools import compress, count
from operator import ne
from typing import Generic, NamedTuple, TypeVar

_Item = TypeVar("_Item")
_Value = TypeVar("_Value")
# A program's side calls and subagents come between the requests of its main conversation.
MOST_CONVERSATIONS = 6


class _Round(NamedTuple, Generic[_Item, _Value]):
    how: Hashable
    items: list[_Item]
    values: list[_Value]


class Memo(Generic[_Item, _Value]):
    """Maps a pure function over lists, of which each mostly repeats an earlier one.

    A result is reused only for an equal item at the same place, so none can be stale. Comparing
    costs a fraction of hashing. It keeps the latest list of each of a few conversations.
    """

    def __init__(self) -> None:
        self._rounds: list[_Round[_Item, _Value]] = []
        """The latest is first."""

    def map(
        self, function: Callable[[_Item], _Value], items: Sequence[_Item], how: Hashable
    ) -> list[_Value]:
        """The function's result for each item. They are kept, so the caller must not change them.

        `how` stands for the function, with all that it depends on.
        """
        earlier, changed = self._closest(items, how)
        values = earlier.values[: len(items)]
        for place in changed:
            values[place] = function(items[place])
        is_continued = 2 * (len(values) - len(changed)) > len(earlier.items)
        values += map(function, items[len(values) :])
        others = [it for it in self._rounds if not (is_continued and it is earlier)]
        self._rounds = [_Round(how, list(items), values), *others][:MOST_CONVERSATIONS]
        return values

    def _closest(
        self, items: Sequence[_Item], how: Hashable
    ) -> tuple[_Round[_Item, _Value], list[int]]:
        """The round that shares most with these items, and the places at which it differs."""
        best: tuple[_Round[_Item, _Value], list[int]] = _Round(how, [], []), []
        most = 0
        for earlier in self._rounds:
            if earlier.how != how or (size := min(len(items), len(earlier.items))) <= most:
                continue
            changed = []
            if items[:size] != earlier.items[:size]:  # This passes identical items unread.
                changed = list(compress(count(), map(ne, items, earlier.items)))
            if size - len(changed) > most:
                best, most = (earlier, changed), size - len(changed)
        return best
