"""Code and a program's output as coloured HTML, with no character hidden."""

import html
import re
from functools import lru_cache
from itertools import pairwise

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_by_name, find_lexer_class_for_filename
from pygments.util import ClassNotFound
from rich.color import ColorSystem
from rich.style import Style
from rich.text import Text

_LONGEST_CODE = 50_000
_UNSEEN = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\u200b\u202a-\u202e\u2060-\u2069\ufeff]")
_FORMATTER = HtmlFormatter(nowrap=True)


def visible(text: str) -> str:
    """With a sign for each character that a browser would hide, or that reorders its neighbours."""
    return _UNSEEN.sub(lambda it: f"<U+{ord(it[0]):04X}>", text)


def code(text: str, language: str) -> str | None:
    """Coloured, if the language is known by this name or by this name of a file."""
    lexer = _lexer(language) if len(text) <= _LONGEST_CODE else None
    return highlight(text, lexer, _FORMATTER).removesuffix("\n") if lexer else None


def terminal(text: str) -> str | None:
    """A program's output in its own colours, or `None` if it has none."""
    if "\x1b[" not in text:
        return None
    # A terminal would overwrite what stands before a carriage return.
    styled = Text.from_ansi(text.replace("\r\n", "\n").replace("\r", "\n"))
    starts = {span.start: span for span in styled.spans}
    edges = sorted({0, len(styled), *starts, *(span.end for span in styled.spans)})
    runs = []
    for start, end in pairwise(edges):
        words = html.escape(visible(styled.plain[start:end]))
        names = _classes(starts[start].style) if start in starts else ""
        runs.append(f'<span class="{names}">{words}</span>' if names else words)
    return "".join(runs)


def _classes(style: Style | str) -> str:
    """Only the eight named colours, which the style sheet keeps readable on either ground."""
    style = Style.parse(style) if isinstance(style, str) else style
    number = style.color.downgrade(ColorSystem.STANDARD).number if style.color else None
    names = [] if number is None else [f"ansi{number % 8}"]
    return " ".join([*names, "bold"] if style.bold else names)


@lru_cache(maxsize=256)
def _lexer(language: str) -> Lexer | None:
    try:
        kind = find_lexer_class_by_name(language)
    except ClassNotFound:
        kind = find_lexer_class_for_filename(language) if "." in language else None  # type: ignore[assignment]
    return kind(stripnl=False) if kind else None
