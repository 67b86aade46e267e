"""Assembles a completion from the raw bytes of a response. Each API reads its own events.

A reply can be tens of thousands of events, so they are decoded with msgspec rather than into the
`openai` package's typed objects, which cost about twenty times as much.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple, TypeVar

import msgspec

from evalkit.core.messages import Message, Usage
from evalkit.core.secrets import redact
from evalkit.core.standstill import awake_time
from evalkit.core.text import well_formed

RESPONSE_LIMIT = 512 << 20
LINE_LIMIT = 32 << 20
CHARACTERS_A_TOKEN = 4
_TRICKLE_SEC = 0.5
_PIECES_A_RUN = 256
_Event = TypeVar("_Event")
Frame = bytes | bytearray


class BrokenStream(Exception):
    """What arrived is not a whole reply. It is retried, never graded."""


class ErrorFrame(Exception):
    """The server reported a failure inside a response that began with status 200."""

    def __init__(self, body: Frame, status: int | None = None) -> None:
        """`status` is the one that an error of its type has outside a stream."""
        self.body, self.status = bytes(body), status


class Tokens(NamedTuple):
    """The server's counts. `prompt` includes the cache's, and `completion` the reasoning."""

    prompt: int | None = None
    completion: int | None = None
    cached: int | None = None
    reasoning: int | None = None
    cache_write: int | None = None


class Text:
    """A text that comes in pieces. They are joined in runs, since each is mostly overhead."""

    __slots__ = ("_recent", "_runs", "last_piece")

    def __init__(self) -> None:
        self._runs: list[str] = []
        self._recent: list[str] = []
        self.last_piece = ""

    def append(self, piece: str) -> None:
        self._recent.append(piece)
        self.last_piece = piece
        if len(self._recent) == _PIECES_A_RUN:
            self._runs.append("".join(self._recent))
            self._recent.clear()

    def share(self, whole: str) -> None:
        """Keep the server's copy of the text in place of this one, if they are the same."""
        pieces = self._runs + self._recent
        starts = accumulate(map(len, pieces), initial=0)
        if len(whole) == len(self) and all(map(whole.startswith, pieces, starts)):
            self._runs, self._recent = [whole], []

    def __len__(self) -> int:
        return sum(map(len, self._runs)) + sum(map(len, self._recent))

    def __str__(self) -> str:
        self._runs, self._recent = ["".join(self._runs + self._recent)], []
        return self._runs[0]


class ReplyBuilder(ABC):
    """One request's reply, as far as it has come."""

    def __init__(self, on_first_output: Callable[[], None] = lambda: None) -> None:
        self.started = self.last_output = awake_time()
        self.longest_silence = 0.0
        self.read_late_sec = 0.0
        """How long its last bytes had waited to be read."""
        self._first_output: float | None = None
        self.pieces = 0
        """How many events held output. Comments and empty deltas only keep a stream warm."""
        self._on_first_output = on_first_output
        self.reasoning_field: str | None = None
        self.finish_reason: str | None = None
        self.fingerprint: object = None
        """Its `system_fingerprint`, as the server sent it."""
        self.is_streamed = False
        self._unfinished_line = bytearray()
        self._size = 0

    @abstractmethod
    def _take(self, frame: Frame) -> None:
        """Take one event, or a whole body. May raise `ErrorFrame` or `BrokenStream`."""

    @abstractmethod
    def message(self) -> Message: ...

    @abstractmethod
    def tokens(self) -> Tokens: ...

    @property
    @abstractmethod
    def characters(self) -> int:
        """The size of its output so far."""

    def feed(self, data: bytes) -> None:
        """Take the next bytes of an event stream, cut anywhere."""
        self.is_streamed = True
        self._size += len(data)
        *lines, rest = data.split(b"\n")
        finished = None
        if lines and self._unfinished_line:
            finished, self._unfinished_line = self._unfinished_line, bytearray()
            finished += lines.pop(0)
        self._unfinished_line += rest
        if self._size > RESPONSE_LIMIT or len(self._unfinished_line) > LINE_LIMIT:
            raise BrokenStream("the reply is over the size limit")
        before = self.pieces
        if finished and _is_event(finished):
            del finished[:5]  # In place, since such a line may hold the whole reply.
            self._take(finished)
        for line in lines:
            if _is_event(line):
                self._take(line[5:])
        if self.pieces > before:
            self._note_output(is_first=not before)

    def take_whole(self, body: bytes) -> None:
        """Take the body from a server that does not stream."""
        self._take(body)
        if self.pieces:
            self._note_output(is_first=True)

    def _note_output(self, *, is_first: bool) -> None:
        before, self.last_output = self.last_output, awake_time()
        if self.last_output - before > self.longest_silence:
            self.longest_silence = self.last_output - before
        if is_first:
            self._first_output = self.last_output
            self._on_first_output()

    @property
    def has_trickled(self) -> bool:
        """Whether its output came over some time, as it does if nothing buffers it."""
        return self.last_output - (self._first_output or self.last_output) > _TRICKLE_SEC

    def discarded(self, estimated_prompt: int) -> Usage:
        """What it has consumed if it is thrown away. A cut stream seldom reports that."""
        given, characters = self.tokens(), self.characters
        tokens = given.completion or max(self.pieces, characters // CHARACTERS_A_TOKEN)
        thinking = min(len(self.message().reasoning) / max(characters, 1), 1)
        return Usage(
            calls=1,
            prompt_tokens=given.prompt or estimated_prompt,
            completion_tokens=tokens,
            cached_tokens=given.cached or 0,
            reasoning_tokens=given.reasoning or round(tokens * thinking),
            seconds=self.usage().seconds,
            discarded_calls=1,
            discarded_tokens=tokens,
            cache_write_tokens=given.cache_write or 0,
        )

    def usage(self) -> Usage:
        given, seconds = self.tokens(), round(awake_time() - self.started, 4)
        if given.completion is None:
            return Usage(calls=1, unmetered_calls=1, seconds=seconds)
        return Usage(
            calls=1,
            prompt_tokens=given.prompt or 0,
            completion_tokens=given.completion,
            cached_tokens=given.cached,
            reasoning_tokens=given.reasoning,
            seconds=seconds,
            cache_write_tokens=given.cache_write or 0,
        )


def _is_event(line: Frame) -> bool:
    return line.startswith(b"data:") and len(line) > 7 and b"[DONE]" not in line[:13]


def decode(frame: Frame, decoder: msgspec.json.Decoder[_Event]) -> _Event:
    try:
        return decoder.decode(frame)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        pass
    # Unlike msgspec, the standard decoder accepts half of a surrogate pair at a chunk's edge.
    try:
        event: _Event = msgspec.convert(json.loads(frame.decode(errors="replace")), decoder.type)
    except (ValueError, RecursionError, msgspec.ValidationError):
        shown = redact(frame[:4000].decode(errors="replace"))[:80]
        raise BrokenStream(f"the server sent something that is not a chunk: {shown!r}") from None
    return event


def cleaned(text: Text | str) -> str:
    return redact(well_formed(str(text)))
