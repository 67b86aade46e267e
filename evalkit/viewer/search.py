"""An index of the words in a run's trials, so that a search loads little. `search.js` reads it.

A word leads to the pieces that hold it. Words are spread over files by their first three bytes,
so one file has all that begin as a longer one does.
"""

import re
from array import array
from collections import defaultdict
from typing import Any
from zlib import crc32

import numpy as np

from evalkit.viewer.trial import Piece

_BUCKETS, _ENTRIES_PER_FILE = 4096, 20_000
# Chinese and Japanese have no spaces, so each pair of their characters counts as a word.
_UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W_{_UNSPACED}]{{1,16}}")
_ASCII_WORD = re.compile(r"[a-z0-9]{1,16}")
_PAIR = re.compile(rf"(?=([{_UNSPACED}]{{1,2}}))")


def words_in(text: str) -> set[str]:
    text = text.lower()
    if text.isascii():
        return set(_ASCII_WORD.findall(text))
    return {*_WORD.findall(text), *_PAIR.findall(text)}


class Index:
    def __init__(self) -> None:
        self._pieces: list[tuple[int, str] | None] = []
        """Each one's trial and name. `None` stands for one that has been replaced."""
        self._places: defaultdict[int, list[int]] = defaultdict(list)
        """Where each trial's pieces are among them."""
        self._holders: dict[str, array[int]] = {}
        self._buckets: list[list[str]] = [[] for _ in range(_BUCKETS)]
        self._entries = 0

    def add(self, trial: int, piece: Piece) -> None:
        place, words = len(self._pieces), words_in("\n".join(piece.words))
        self._pieces.append((trial, piece.name))
        self._places[trial].append(place)
        self._entries += len(words)
        for word in words:
            if (holders := self._holders.get(word)) is None:
                holders = self._holders[word] = array("I")
                self._buckets[crc32(word.encode()[:3]) % _BUCKETS].append(word)
            holders.append(place)

    def forget(self, trial: int) -> None:
        for place in self._places.pop(trial, ()):
            self._pieces[place] = None

    @property
    def files(self) -> int:
        """A power of two, so that it divides the buckets."""
        return min(1 << (self._entries // _ENTRIES_PER_FILE).bit_length(), _BUCKETS)

    def head(self) -> dict[str, Any]:
        return {"pieces": self._pieces, "files": self.files}

    def file(self, number: int, files: int) -> list[tuple[str, list[int]]]:
        """Its words, each with the steps from one piece that holds it to the next."""
        words = (word for bucket in self._buckets[number::files] for word in bucket)
        return [(word, _steps(self._holders[word])) for word in words]


def _steps(numbers: "array[int]") -> list[int]:
    if len(numbers) == 1:
        return numbers.tolist()
    steps: list[int] = np.diff(numbers, prepend=0).tolist()
    return steps
