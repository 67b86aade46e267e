"""A request that brought no usable reply."""

import re
from dataclasses import dataclass
from enum import Enum, auto

from evalkit.core.messages import Usage


class Kind(Enum):
    UNREACHABLE = auto()
    TRANSIENT = auto()
    BROKEN_STREAM = auto()
    DOWN = auto()
    """A proxy says that the server behind it is."""
    SILENT = auto()
    BUSY = auto()
    """Every call should wait, not only this one."""
    KEY = auto()
    NOT_FOUND = auto()
    BLOCKED = auto()
    """It reads as one of those two, but the server takes other requests."""
    QUOTA = auto()
    DAILY_LIMIT = auto()
    OTHER_API = auto()
    """The model takes such a request only on the Responses API."""
    OVERFLOW = auto()
    FILTERED = auto()
    BAD_REQUEST = auto()


@dataclass
class Failure(Exception):
    kind: Kind
    message: str
    retry_after: float | None = None
    status: int | None = None
    words: str = ""
    """All that the server said, however it was wrapped. `message` is the part to show."""
    quote: str = ""
    """The end of `message` that is in the server's words, which may repeat the request."""
    withheld: str = ""
    """That end, once it has been taken out of `message`."""
    stated_window: int | None = None
    stated_output_limit: int | None = None
    discarded: Usage | None = None
    """What the reply had consumed, if its output had begun."""

    def withhold_quote(self) -> None:
        self.message, self.withheld = self.message.removesuffix(self.quote), self.quote

    @property
    def is_timeout(self) -> bool:
        """Whether the server or a proxy says that a time limit of its own has ended the request."""
        if self.kind is Kind.SILENT:
            return self.status is not None
        says_so = bool(re.search(r"(?i)timed? ?out|deadline", self.words))
        return says_so and self.kind in (Kind.TRANSIENT, Kind.DOWN)

    @property
    def is_cut(self) -> bool:
        """Whether the server or a proxy ended a request that was under way."""
        is_broken = self.kind in (Kind.TRANSIENT, Kind.DOWN) and self.discarded is not None
        return self.is_timeout or is_broken or self.kind is Kind.BROKEN_STREAM
