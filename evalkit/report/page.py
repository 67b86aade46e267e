"""Lays out text of a model, a tool or a task so that it cannot pass for evalkit's own.

Only evalkit's headings start in the first column. Everything else is indented, and is wrapped here,
since a terminal would go on with a long line in the first column.
"""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from evalkit.core.text import count, printable, without_colours

INDENT = "  "
_FIRST_LINES, _LAST_LINES, _LONGEST_LINE, _FEWEST_COLUMNS = 12, 18, 2_000, 20
# A fold takes a line itself, and is not worth it for a few.
_FEWEST_FOLDED = 10


def fold(what: str) -> str:
    """The line that stands for what is left out."""
    return f"... {what} (--all unfolds)"


@dataclass(frozen=True)
class Page:
    width: int = 0
    """Zero where the text does not go to a terminal."""
    is_unfolded: bool = False

    def block(self, text: str, first: str = INDENT, rest: str = INDENT) -> Iterator[str]:
        """The text's lines, each after a prefix. A long text keeps its start and its end."""
        lines = without_colours(text).strip("\n").rstrip().splitlines()
        folded = len(lines) - _FIRST_LINES - _LAST_LINES
        if self.is_unfolded or folded < _FEWEST_FOLDED:
            yield from self._wrapped(lines, first, rest)
            return
        yield from self._wrapped(lines[:_FIRST_LINES], first, rest)
        yield fold(count(folded, "line"))
        yield from self._wrapped(lines[-_LAST_LINES:], rest, rest)

    def labelled(self, label: str, text: str) -> Iterator[str]:
        """One line of text goes beside its label, and more go below it."""
        if len(text.splitlines()) == 1:
            yield from self.block(text, f"{label}: ", " " * (len(label) + 2))
        else:
            yield f"{label}:"
            yield from self.block(text)

    def line(self, text: str) -> Iterator[str]:
        """A line of evalkit's own, which may hold a name."""
        return self._wrapped([text], "", INDENT)

    def fitted(self, line: str) -> str:
        """Cut short at the terminal's edge."""
        if not self.width or self.is_unfolded or cell_len(line) <= self.width:
            return line
        return set_cell_size(line, max(self.width - 3, 0)) + "..."

    def _wrapped(self, lines: list[str], first: str, rest: str) -> Iterator[str]:
        prefix, room = first, max(self.width - max(len(first), len(rest)), _FEWEST_COLUMNS)
        for whole in lines:
            # What stands for a control character takes a column, so it is put in first.
            line = printable(self._shortened(whole)).expandtabs()
            fits = not self.width or cell_len(line) <= room
            for piece in [line] if fits else Text(line).wrap(_console(), room):
                yield f"{prefix}{piece}".rstrip()
                prefix = rest

    def _shortened(self, line: str) -> str:
        if self.is_unfolded or len(line) <= _LONGEST_LINE:
            return line
        half, folded = _LONGEST_LINE // 4, count(len(line) - _LONGEST_LINE // 2, "character")
        return f"{line[:half]} [... {folded} folded] {line[-half:]}"


@cache
def _console() -> Console:
    return Console(file=io.StringIO())
