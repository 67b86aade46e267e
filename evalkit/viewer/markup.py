"""Markdown and its maths as HTML that can load nothing and run nothing."""

import html
import re
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import takewhile
from typing import Any

import nh3
from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, table
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from math_core import LatexError, LatexToMathML

from evalkit.viewer.colours import code

_LONGEST_FORMULA = 4000
# A formula holds none of its own delimiters, which keeps a search for its end short.
_LENGTH = f"{{1,{_LONGEST_FORMULA}}}"
_DISPLAYED = (
    rf"\$\$(?P<dollars>(?:\\.|[^\\$]|\$(?!\$)){_LENGTH})\$\$"
    rf"|\\\[(?P<brackets>(?:\\[^\[\]]|[^\\]){_LENGTH})\\\]"
)
_INLINE = (
    rf"\\\((?P<round>(?:\\[^()]|[^\\]){_LENGTH})\\\)"
    # Pandoc's rule for single dollars, which leaves "$5 and $6" alone.
    rf"|\$(?P<dollar>(?!\s)(?:\\.|[^\\$\n`]){_LENGTH})(?<!\s)\$(?![\w{{(])"
)
_FORMULA = re.compile(f"{_DISPLAYED}|{_INLINE}", re.DOTALL)
_FORMULA_BLOCK = re.compile(rf"(?:{_DISPLAYED})[ \t]*(?=\n|\Z)", re.DOTALL)
_WIDE = r"\u2e80-\uffef"  # These scripts put no spaces around emphasis.
_SIGNS = re.compile(
    r"\\[!-~]|_+"  # an escape, or part of a name
    r"|\*+(?=/|\.\w)"  # a glob
    rf"|(?<=[^\s(\[\"'“—{_WIDE}])\*+(?![{_WIDE}])(?=[\w(\[{{\\|]|[-+\"']\w)"  # a product or a power
)
_INDENT = re.compile(r"\n([ \t]+)")
_BETWEEN_CELLS, _PERCENT = re.compile(r"(?<!\\)\|"), re.compile(r"(?<!\\)%")
_SIGN_OF_MARKUP = re.compile(r"[`*$\\|#~]|^[ \t]*(?:[-+]|\d+[.)])\s", re.MULTILINE)

_LATEX = LatexToMathML(allow_unreliable_rendering=True, fancy_error=False)
_TAGS = (
    "p div br hr h1 h2 h3 h4 h5 h6 ul ol li em strong s code pre span "
    "table thead tbody tr th td "
    "math mi mn mo mtext mspace mrow mfrac msqrt mroot mstyle mpadded mphantom menclose "
    "msub msup msubsup munder mover munderover mmultiscripts mprescripts mtable mtr mtd"
)
_ATTRIBUTES = (
    "class dir style display displaystyle scriptlevel mathvariant notation accent accentunder "
    "stretchy symmetric largeop movablelimits form lspace rspace minsize maxsize linethickness "
    "width height depth columnspan"
)
_STYLES = (
    "text-align justify-items padding-left padding-right "
    "border-left border-right border-top border-bottom"
)
_CLEANER = nh3.Cleaner(
    tags=set(_TAGS.split()),
    attributes={"*": set(_ATTRIBUTES.split())},
    filter_style_properties=set(_STYLES.split()),
)


@lru_cache(maxsize=64)  # Many tasks share a prompt.
def markdown(text: str) -> str | None:
    """`None` for plain text. Whatever rendering could make say something else stays as written."""
    if not _SIGN_OF_MARKUP.search(text):
        return None
    parser = _parser()
    tokens = parser.parse(text)
    # The parser drops all that follows lists this deep, which a reply that loops on "1. " makes.
    if any(it.level + 1 >= parser.options["maxNesting"] for it in tokens):
        return None
    return _CLEANER.clean(parser.renderer.render(tokens, parser.options, {}))


@cache
def _parser() -> MarkdownIt:
    # A line of `=` may be part of a formula, and a leading `>` may be a comparison or a prompt.
    left_as_text = "link image autolink reference lheading blockquote entity escape"
    parser = MarkdownIt("js-default", {"breaks": True}).disable(left_as_text.split())
    parser.inline.ruler.before("newline", "indent", _indent)
    parser.inline.ruler.before("escape", "formula", _inline_formula)
    parser.inline.ruler.before("escape", "signs", _signs)
    parser.block.ruler.before("fence", "formula", _formula_block, {"alt": ["paragraph"]})
    parser.block.ruler.at("table", _whole_table, {"alt": ["paragraph"]})
    parser.add_render_rule("formula", _render_formula)
    parser.add_render_rule("fence", _render_fence)
    parser.add_render_rule("indent", _render_indent)
    parser.add_render_rule("list_item_open", _render_marker)
    parser.add_render_rule("list_item_close", lambda *_: "</div></li>")
    return parser


def _signs(state: StateInline, silent: bool) -> bool:
    r"""Keep those in `2*3*4`, `__init__` and `a\.b`, which would read `234`, `init` and `a.b`."""
    if not (found := _SIGNS.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.pending += found[0]
    state.pos = found.end()
    return True


def _indent(state: StateInline, silent: bool) -> bool:
    """Keep the spaces that start a line, since code does not always come in a fence."""
    if not (found := _INDENT.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.push("indent", "span", 0).content = found[1]
    state.pos = found.end()
    return True


def _whole_table(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """A table, unless a line has more cells than its head, as with `|x|`. Those would be lost."""
    if not table(state, line, end, True):
        return False
    lines = (state.src[state.bMarks[it] : state.eMarks[it]].strip() for it in range(line, end))
    head, *others = (
        len(_BETWEEN_CELLS.split(it.removeprefix("|").removesuffix("|")))
        for it in takewhile(bool, lines)
    )
    return max(others) <= head and table(state, line, end, silent)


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
    if not found or state.is_code_block(line) or "\n\n" in found[0]:
        return False
    if not silent:
        state.push("formula", "math", 0).meta["found"] = found
        state.line = line + found[0].count("\n") + 1
    return True


def _render_formula(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
    found: re.Match[str] = tokens[index].meta["found"]
    kind = str(found.lastgroup)
    # A model means "per cent", where LaTeX would drop the rest of the line as a comment.
    source = _PERCENT.sub(r"\\%", found[kind])
    try:
        return _LATEX.convert_with_local_state(source, displaystyle=kind in ("dollars", "brackets"))
    except LatexError:
        return f"<code>{html.escape(found[0])}</code>"


def _render_fence(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
    """With the words on its first line, which are not always the name of a language."""
    title, text = tokens[index].info.strip(), tokens[index].content
    body = code(text, title.partition(" ")[0]) or html.escape(text)
    heading = f'<span class="title">{html.escape(title)}</span>' if title else ""
    return f"<pre>{heading}<code>{body}</code></pre>"


def _render_indent(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
    return f'<br>\n<span class="indent">{tokens[index].content}</span>'


def _render_marker(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
    """As it was written. A browser would count on by itself, and make a bullet of a minus."""
    return f'<li dir="auto"><span>{tokens[index].info}{tokens[index].markup} </span><div>'
