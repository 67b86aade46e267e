"""Markdown, maths, code and terminal colours as HTML that can load nothing and run nothing."""

import html
import re
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any

import nh3
from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from math_core import LatexError, LatexToMathML
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_by_name, find_lexer_class_for_filename
from pygments.util import ClassNotFound
from rich.color import ColorSystem
from rich.style import Style
from rich.text import Text

_LONGEST_FORMULA, _LONGEST_CODE = 4000, 50_000
_WITHIN = rf"(?:\\.|[^\\]){{1,{_LONGEST_FORMULA}}}?"
_DISPLAYED = rf"\$\$(?P<dollars>{_WITHIN})\$\$|\\\[(?P<brackets>{_WITHIN})\\\]"
# Pandoc's rule for single dollars, which leaves "$5 and $6" alone.
_INLINE = (
    rf"\\\((?P<round>{_WITHIN})\\\)|\$(?P<dollar>(?!\s)(?:\\.|[^\\$\n`])+?)(?<!\s)\$(?![\w{{(])"
)
_FORMULA = re.compile(f"{_DISPLAYED}|{_INLINE}", re.DOTALL)
_FORMULA_BLOCK = re.compile(rf"(?:{_DISPLAYED})[ \t]*(?=\n|\Z)", re.DOTALL)
_OPERATOR = re.compile(r"_+|(?<=[\w)\]}])\*+(?=[\w(\[{\\]|[-.]\d)", re.ASCII)
_SIGN_OF_MARKUP = re.compile(r"[`*$\\|#~]|^\s*(?:[-+>]|\d+[.)])\s", re.MULTILINE)
_UNSEEN = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\u202a-\u202e]")

_LATEX = LatexToMathML(allow_unreliable_rendering=True, fancy_error=False)
_FORMATTER = HtmlFormatter(nowrap=True)
_TAGS = (
    "p br hr h1 h2 h3 h4 h5 h6 blockquote ul ol li em strong s code pre span "
    "table thead tbody tr th td "
    "math mi mn mo mtext mspace mrow mfrac msqrt mroot mstyle mpadded mphantom menclose "
    "msub msup msubsup munder mover munderover mmultiscripts mprescripts mtable mtr mtd"
)
_ATTRIBUTES = (
    "class start style display displaystyle scriptlevel mathvariant notation accent accentunder "
    "stretchy symmetric largeop movablelimits form lspace rspace minsize maxsize linethickness "
    "width height depth columnspan"
)
_CLEANER = nh3.Cleaner(
    tags=set(_TAGS.split()),
    attributes={"*": set(_ATTRIBUTES.split())},
    filter_style_properties={"text-align", "justify-items", "padding-left", "padding-right"},
)


def visible(text: str) -> str:
    """With a sign for each character that a browser would hide, or that reorders its neighbours."""
    return _UNSEEN.sub(lambda it: f"<U+{ord(it[0]):04X}>", text)


@lru_cache(maxsize=64)  # Many tasks share a prompt.
def markdown(text: str) -> str | None:
    """`None` for plain text. Tags, links and images stay as they were written."""
    return _CLEANER.clean(_parser().render(text)) if _SIGN_OF_MARKUP.search(text) else None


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


@cache
def _parser() -> MarkdownIt:
    options = {"breaks": True, "highlight": lambda text, language, _: code(text, language) or ""}
    # A line of `=` is more often part of a formula than the underline of a heading.
    left_as_text = ["link", "image", "autolink", "reference", "lheading", "entity"]
    parser = MarkdownIt("js-default", options).disable(left_as_text)
    parser.inline.ruler.before("escape", "formula", _inline_formula)
    parser.inline.ruler.before("emphasis", "operator", _operator)
    parser.block.ruler.before("fence", "formula", _formula_block, {"alt": ["paragraph"]})
    parser.add_render_rule("formula", _render_formula)
    return parser


def _operator(state: StateInline, silent: bool) -> bool:
    """Keep the signs in `2*3*4` and `__init__`, which as emphasis would read `234` and `init`."""
    if not (found := _OPERATOR.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.pending += found[0]
    state.pos = found.end()
    return True


def _inline_formula(state: StateInline, silent: bool) -> bool:
    if not (found := _FORMULA.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.push("formula", "math", 0).meta["found"] = found
    state.pos = found.end()
    return True


def _formula_block(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """A formula on lines of its own, any of which might pass for the start of a list."""
    start = state.bMarks[line] + state.tShift[line]
    found = _FORMULA_BLOCK.match(state.src, start, state.eMarks[end - 1])
    if not found or state.is_code_block(line) or "\n\n" in found[0] or "\n>" in found[0]:
        return False
    if found[0].count("$$") > 2 or found[0].count("\\]") > 1:  # Several, with words between.
        return False
    if not silent:
        state.push("formula", "math", 0).meta["found"] = found
        state.line = line + found[0].count("\n") + 1
    return True


def _render_formula(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
    found: re.Match[str] = tokens[index].meta["found"]
    kind = str(found.lastgroup)
    try:
        return _LATEX.convert_with_local_state(
            found[kind], displaystyle=kind in ("dollars", "brackets")
        )
    except LatexError:
        return f"<code>{html.escape(found[0])}</code>"
