"""Removes the Markdown and LaTeX that surround an answer."""

import re

_WRAPPER = r"\\(?:boxed|fbox|text\w{0,2}|math(?:rm|bf|it|sf)|mbox|operatorname|bm|boldsymbol)\s*+\{"
_BOX = r"\\(?:boxed|fbox)\s*+\{"
_BRACE = r"\\[\\{}]|[{}]"
_WRAPPERS, _BOXES = (re.compile(f"(?P<wrapper>{it})|{_BRACE}") for it in (_WRAPPER, _BOX))
_PAIRS = (("\\(", "\\)"), ("\\[", "\\]"), ("“", "”"), *((m, m) for m in ("$$", *"$\"'`*_")))
_MOST_LAYERS = 20


def strip_markup(text: str) -> str:
    """Without Markdown emphasis, LaTeX wrappers, quotes and a closing full stop."""
    text = _without(_WRAPPERS, text)
    text = re.sub(r"\\([$%&#_])", r"\1", text.replace("{,}", ","))
    text = re.sub(r"\\[,!]|\\(?:left|right|displaystyle|rm)\b", "", text)
    return _bare(re.sub(r"\\[ ;:]|\\q?quad", " ", text))


def strip_delimiters(text: str) -> str:
    """The same for a formula, in which the other wrappers tell words from variables."""
    return _bare(_without(_BOXES, text))


def ends_in_markup(text: str) -> bool:
    """Whether a LaTeX command or formula is still open at the end of a text."""
    opened: list[str] = []
    for mark in re.findall(r"\\[A-Za-z]++ ?\{|\\.|[{}]", text):
        if mark in ("}", "\\]", "\\)"):
            del opened[-1:]
        elif mark in ("{", "\\[", "\\(") or (mark.endswith("{") and mark != "\\{"):
            opened.append(mark)
    delimiters = re.findall(r"\$++", re.split(r"\n|\. ", text)[-1])
    return any(mark != "{" for mark in opened) or len(delimiters) % 2 == 1


def without_stray_closings(text: str) -> str:
    r"""For what follows a label that is itself inside markup, as in `\[ \text{Answer: } B \]`."""
    depths = {"}": 0, "\\]": 0, "\\)": 0}
    closings = {"{": "}", "\\[": "\\]", "\\(": "\\)"}

    def kept(found: re.Match[str]) -> str:
        if (mark := found[0]) in closings:
            depths[closings[mark]] += 1
        elif mark in depths:
            if not depths[mark]:
                return ""
            depths[mark] -= 1
        return mark

    text = re.sub(r"\\.|[{}]", kept, text).rstrip()
    body = text.removesuffix(".").rstrip("$")
    return text if "$" in body or body.endswith("\\") else body + "." * text.endswith(".")


def _without(wrappers: re.Pattern[str], text: str) -> str:
    """Keep what each wrapper holds. One that is never closed stays."""
    opened: list[re.Match[str]] = []
    cuts = []
    for mark in wrappers.finditer(text):
        if mark["wrapper"] or mark[0] == "{":
            opened.append(mark)
        elif mark[0] == "}" and opened and (opening := opened.pop())["wrapper"]:
            cuts += [opening.span(), mark.span()]
    pieces, position = [], 0
    for start, end in sorted(cuts):
        pieces.append(text[position:start])
        position = end
    return "".join(pieces) + text[position:]


def _bare(text: str) -> str:
    text = re.sub(r"\A\s*+\*\*(?!\s)([^*]++)\*\*(?=[A-Za-z(][^*]*+\Z)", r"\1", text)
    # Between two operands, two stars are a power.
    text = re.sub(r"(?<![\w)])\*\*|\*\*(?![\d(]|-\d|[a-z]\b)", "", text)
    for _ in range(_MOST_LAYERS):
        if (shorter := _unwrapped(text)) == text:
            break
        text = shorter
    return text


def _unwrapped(text: str) -> str:
    text = text.strip().removesuffix(".").removesuffix("。")
    for opening, closing in _PAIRS:
        if text.startswith(opening) and text.endswith(closing):
            inner = text[len(opening) : -len(closing)]
            is_whole = len(opening) == 1 or closing not in inner
            if inner and is_whole and not re.search(r"(?<!\\)[$\"]", inner):
                return inner
    return text
