"""Results go to standard output, and everything else to standard error."""

import logging
import os
import sys
from enum import IntEnum
from typing import TYPE_CHECKING

from evalkit.core.secrets import redact
from evalkit.core.text import UNPRINTABLE, printable

if TYPE_CHECKING:
    from evalkit.report.table import Table

COLUMNS_OF_A_LOG = 160


class Exit(IntEnum):
    OK = 0
    FAULT_FOUND = 1
    USAGE = 2
    INCOMPLETE = 3
    UNMET_NEEDS = 4
    INTERRUPTED = 130


def say(message: str) -> None:
    print(printable(redact(message)), file=sys.stderr, flush=True)


def emit(result: str) -> None:
    """To the real standard output, even while what libraries print is kept from it."""
    print(result, end="", file=sys.__stdout__, flush=True)


def emit_json(value: object, *, as_one_line: bool = False) -> None:
    """JSON lets some control characters stand, so those are escaped here."""
    import msgspec

    encoded = msgspec.json.encode(value)
    text = (encoded if as_one_line else msgspec.json.format(encoded)).decode()
    emit(UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text) + "\n")


def emit_table(table: "Table") -> None:
    """Drawn to fit on a terminal, and else as markdown."""
    if width := terminal_width():
        from evalkit.report.terminal import draw

        emit(printable(draw(table, width)))
    else:
        from evalkit.report.formats import as_markdown

        emit(as_markdown(table))


def terminal_width(descriptor: int = 1) -> int:
    """Zero if standard output, or that other stream, is not a terminal."""
    return (os.get_terminal_size(descriptor).columns or 80) if os.isatty(descriptor) else 0


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record))


def log_to_stderr() -> None:
    logger = logging.getLogger("evalkit")
    logger.handlers, logger.propagate = [_Handler()], False
    logger.setLevel(logging.DEBUG if os.environ.get("EVALKIT_DEBUG") else logging.INFO)
