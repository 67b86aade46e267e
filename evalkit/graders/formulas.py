"""Turns a stated answer into one LaTeX formula, without its words and units."""

import re
from collections.abc import Callable
from itertools import pairwise

from evalkit.graders.markup import strip_delimiters
from evalkit.graders.surroundings import is_operand

_SPAN = re.compile(r"(?<!\\)\$++((?:[^$\\]|\\.)++)\$++|\\[(\[]((?:[^\\]|\\[^()\[\]])++)\\[)\]]")
_TEXT = r"\\(?:text(?:rm|normal)?|mbox|mathrm) ?\{"
_FUNCTIONS = r"sqrt|ln|log|exp|(?:arc)?(?:sin|cos|tan|cot)h?|sec|csc|pi|theta|alpha|beta|gamma"


def _recurring(decimal: re.Match[str]) -> str:
    whole, fixed, repeated = decimal.groups()
    divisor = "9" * len(repeated) + "0" * len(fixed)
    return rf"({whole or 0}.{fixed}0 + \frac{{{repeated}}}{{{divisor}}})"


def _in_radians(call: re.Match[str]) -> str:
    angle = call[2].replace("°", r" \cdot \frac{\pi}{180}")
    return f"{call[1]}({angle})" if "°" in call[2] else call[0]


_REMARK = re.compile(
    r" \((?![^()]*\b(?:or|not|maybe|perhaps|possibly)\b)(?:[a-z]{2,3} )*+"
    rf"(?:(?!{_FUNCTIONS})[a-z]{{4,}}+(?! ?[-+^/*])|≈)[^()]*+\)\Z"
)
_SPELLINGS: tuple[tuple[str, str | Callable[[re.Match[str]], str]], ...] = (
    (r"\\\\(?![a-z]{2})", r" \\cr "),
    (r"\s+|\\[ ;:]|\\q?quad|~", " "),
    (r"\\[,!]|\\displaystyle|\\(?:left|right|[bB]igg?[lr]?)\b\.?|\\?\$", ""),
    (r"\{,\}", ","),
    (r"(?<![\w.})])\.(?=\d)", "0."),
    (r"\\[dtc]frac", r"\\frac"),
    (r"\\[dt]binom", r"\\binom"),
    (r"\^ ?(?:\\circ|\{ ?\\circ ?\})|\\degree", "°"),
    (r"((?:sin|cos|tan|cot|sec|csc)(?:\^\{?\d\}?)?) ?([({][^(){}]*+[)}]|[\d.]++ ?°)", _in_radians),
    (r"°", ""),
    (r"\\varnothing|∅|\\\{ ?\\\}", r"\\emptyset "),
    (r"\^\{((?: ?\\prime)++) ?\}|\^\\prime", lambda it: "'" * it[0].count("prime")),
    (rf"{_TEXT} ?(or|and) ?\}}", r" \1 "),
    (r"\\(?:mathbf|boldsymbol|textbf|bm) ?(?=\{)", ""),
    (r"\\mathrm ?\{ ?([ei]) ?\}", r" \1"),
    # An upright letter is a variable, unless it is a unit's symbol.
    (rf"(?<=[\d}}]) ?{_TEXT}( ?i|(?![mgslhdtLJNVAWCFKMTH])[A-Za-z]) ?\}}", r" \1"),
    (r"\*\*", "^"),
    (r"√ ?(\d+|[a-z])", r"\\sqrt{\1}"),
    (r"√", r"\\sqrt"),
    (rf"(?<![\\A-Za-z])({_FUNCTIONS})(?![A-Za-z])", r"\\\1"),
    (r"(?<![\\A-Za-z])(?:infinity|inf|oo)(?![A-Za-z])", r"\\infty"),
    (r"\^(-?\d+|-[a-z])", r"^{\1}"),
    (r"(?<![\d.])(\d++(?:\.\d++)?)e([-+]?\d++)(?![\w.])", r"(\1 \\cdot 10^{\2})"),
    (r"\\cr ", r"\\\\ "),
    (r"(?<=\d) (?=\d{3}(?![\d/]))", ""),
    (r"(?<![\w.^])(\d++) ?\\frac ?(\{\d++\}|\d) ?(\{\d++\}|\d)", r"(\1 + \\frac\2\3)"),
    (r"(?<![\w.^])(\d++) (\d++/\d++)", r"(\1 + \2)"),
    (r"(?<!\d)(\d*+)\.(\d*+)\\overline ?\{(\d++)\}", _recurring),
    (r"<=", r"\\le "),
    (r">=", r"\\ge "),
    (r"(?<![\d,(\[{])(?<!, )(\d{1,3}(?:,\d{3})++)(?![\d,])", lambda it: it[1].replace(",", "")),
    # A rounded value counts only if there is no exact one beside it.
    (r"\A ?\\approx", ""),
    (r"((?:\A|,| or| and) *+[A-Za-z] *+)\\approx", r"\1="),
    (r"\\approx(?:, (?!or |and )[a-z]{2}.*|\([^()]*+\)|(?!,| or | and ).)*+", ""),
)
_SIGNS = str.maketrans(
    {"−": "-", "–": "-", "×": r"\times ", "·": r"\cdot ", "÷": "/", "π": r"\pi ", "θ": r"\theta "}
    | {"∞": r"\infty ", "∪": r"\cup ", "≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "±": r"\pm "}
    | {"∈": r"\in ", "≈": r"\approx ", "½": r"\frac{1}{2}", "′": "'", "″": "''"}
)
_RAISED = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789")
_UNIT = re.compile(
    rf"(?<=[\w}})\]%]) ?(?:{_TEXT}[A-Za-z /.]++\}}"
    r"|(?<= )(?<!(?<!\\)[A-Za-z]{2} )(?:[a-z]{4,}+|[ck]m|kg)(?: [a-z]{2,}+)*+)(?:\^\{[23]\})?\Z"
)
_PROSE = re.compile(r"[A-Za-z]{4}|[A-Za-z]{2} [A-Za-z]{2}|\b(?:not|the|is)\b|[^\x00-\x7fͰ-Ͽ]")
_CHANGES_VALUE = re.compile(
    r"(?i)\b(?:squared|cubed|factorial|hundred|thousand|[mb]illion|trillion|or|not|half|thirds?)\b"
)


def formula_in(written: str) -> str:
    """The formula of a text that is one, or of a sentence that sets its mathematics apart."""
    text = strip_delimiters(_REMARK.sub("", strip_delimiters(written)))
    if _SPAN.search(text):
        text = _joined_spans(text)
    text = re.sub("[⁻⁰¹²³⁴-⁹]+", lambda it: "^" + it[0].translate(_RAISED), text.translate(_SIGNS))
    for pattern, replacement in _SPELLINGS:
        text = re.sub(pattern, replacement, text)
    text = _braced(" ".join(text.split())).strip().rstrip(" .")
    if (unit := _UNIT.search(text)) and not _CHANGES_VALUE.search(unit[0]):
        text = text[: unit.start()]
    return text


def has_words(formula: str) -> bool:
    """Whether it holds prose, which a parser would take for a product of variables."""
    bare = re.sub(
        r"\\(?:begin|end|text\w*|operatorname|mathrm) ?\{[^{}]*\}|\\[A-Za-z]+", "", formula
    )
    return bool(_PROSE.search(re.sub(r"\b(?:and|or)\b", ",", bare)))


def _joined_spans(text: str) -> str:
    """Of a sentence, its one formula or its list of them. Other sentences stay as they are."""
    spans = list(_SPAN.finditer(text))
    before, after = text[: spans[0].start()], text[spans[-1].end() :]
    around = before + " " + re.split(r"\. (?![Oo]r\b)", after)[0]
    if _CHANGES_VALUE.search(around) or re.search(r"[-+^=<>\d\\]|\b(?:than|least|most)\b", around):
        return _SPAN.sub(lambda it: it[1] or it[2], text)
    pieces = [strip_delimiters(spans[0][1] or spans[0][2])]
    for earlier, span in pairwise(spans):
        between, formula = text[earlier.end() : span.start()], strip_delimiters(span[1] or span[2])
        if re.search(r"\b(?:is|are|equals?)[ :]*\Z", between) and "or" not in between.split():
            before, pieces = "", [formula]  # What came before names the quantity.
        else:
            pieces += [between, formula]
    return before + "".join(pieces) + after if is_operand(before, after) else "".join(pieces)


def _braced(text: str) -> str:
    """Write `sqrt(x)` and `2^(x)` as LaTeX does."""
    marks, opened = list(text), list[tuple[int, bool]]()
    for place, mark in enumerate(text):
        if mark == "(":
            opened.append((place, text.endswith(("\\sqrt", "^"), 0, place)))
        elif mark == ")" and opened:
            start, is_argument = opened.pop()
            if is_argument:
                marks[start], marks[place] = "{", "}"
    return "".join(marks)
