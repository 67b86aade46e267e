"""Results go to standard output, and everything else to standard error."""

import errno
import io
import logging
import os
import signal
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from math import inf
from typing import TYPE_CHECKING, Any, TextIO, cast

import click

from evalkit.core.errors import StopRun
from evalkit.core.outlet import Outlet, outlet_of
from evalkit.core.secrets import redact
from evalkit.core.text import UNPRINTABLE, printable

if TYPE_CHECKING:
    from evalkit.report.table import Table

COLUMNS_OF_A_LOG = 160
_PATIENCE_SEC, _PATIENCE_IF_INTERRUPTED_SEC = 10, 1
_SIGNALLED = 128


class Exit(IntEnum):
    OK = 0
    FAULT_FOUND = 1
    USAGE = 2
    INCOMPLETE = 3
    UNMET_NEEDS = 4
    INTERRUPTED = 130


def say(message: str) -> None:
    print(printable(redact(message)), file=sys.stderr, flush=True)


def emit(result: str, *, needs_reader: bool = False) -> None:
    with standard_output(needs_reader=needs_reader) as output:
        output.write(result)


@contextmanager
def standard_output(*, needs_reader: bool = False) -> Iterator[TextIO]:
    """The real standard output, even while what libraries print is kept from it.

    A reader that has left does not change the exit status, which may be a verdict. A command that
    could print for ever `needs_reader`, and ends with it.
    """
    if (outlet := outlet_of(sys.stderr)) and _is_one_stream():
        outlet.drain(inf)
    try:
        yield (output := cast(TextIO, sys.__stdout__))
        output.flush()
    except OSError as error:
        is_closed_terminal = error.errno == errno.EIO and stat.S_ISCHR(os.fstat(1).st_mode)
        _lead_nowhere(1)  # Or the exit would try again.
        if not (is_closed_terminal or error.errno == errno.EPIPE):
            raise StopRun(f"Cannot write to standard output: {error.strerror}.") from None
        if needs_reader:
            raise click.exceptions.Exit(Exit.OK) from None


def emit_json(value: object, *, as_one_line: bool = False, needs_reader: bool = False) -> None:
    """JSON lets some control characters stand, so those are escaped here."""
    import msgspec

    encoded = msgspec.json.encode(value)
    text = (encoded if as_one_line else msgspec.json.format(encoded)).decode()
    escaped = UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
    emit(f"{escaped}\n", needs_reader=needs_reader)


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


def prepare_streams() -> None:
    """Write UTF-8, and lead a standard stream that evalkit was started without to /dev/null.

    The next file to be opened would take its number, and get all that is printed.
    """
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            _lead_nowhere(descriptor)
            stream = os.fdopen(descriptor, "w" if descriptor else "r", closefd=False)
            setattr(sys, name, stream)
            setattr(sys, f"__{name}__", stream)
    for output in (sys.stdout, sys.stderr):
        cast(io.TextIOWrapper, output).reconfigure(encoding="utf-8", errors="backslashreplace")


def _lead_nowhere(descriptor: int) -> None:
    os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    os.set_inheritable(descriptor, True)


def with_outlet(command: Callable[[], int]) -> int:
    """Run a command with a standard error that never blocks or fails, and then flush that.

    A terminal or a pager is waited for. A pipe of its own may have no reader until evalkit exits.
    """
    real, outlet, status = sys.stderr, Outlet(2), 0
    sys.stderr = stream = io.TextIOWrapper(
        cast(Any, outlet), "utf-8", "backslashreplace", line_buffering=True
    )
    try:
        status = command()
    finally:
        stream.flush()
        sys.stderr = real
        if status > _SIGNALLED:
            outlet.drain(_PATIENCE_IF_INTERRUPTED_SEC)
        elif outlet.is_behind:
            for number in (signal.SIGINT, signal.SIGTERM):  # Nothing is left to clean up.
                signal.signal(number, signal.SIG_DFL)
            outlet.drain(inf if outlet.isatty() or _is_one_stream() else _PATIENCE_SEC)
    return status


def _is_one_stream() -> bool:
    return os.path.sameopenfile(1, 2)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record))


def log_to_stderr() -> None:
    logger = logging.getLogger("evalkit")
    logger.handlers, logger.propagate = [_Handler()], False
    logger.setLevel(logging.DEBUG if os.environ.get("EVALKIT_DEBUG") else logging.INFO)
