"""Numbers as people write them, read exactly."""

import math
import re
from fractions import Fraction

from evalkit.graders.extraction import Form, NoAnswer, Statement
from evalkit.graders.surroundings import FUNCTIONS, follows_words, is_complete

_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d{1,3}(?:[ \u202f]\d{3})+(?![\d/])|\d++)(?:\.\d++)?|\.\d++"
_NUMBER = re.compile(
    rf"(?P<sign>[-+]?) ?[$€£¥₹]? ?(?P<inner_sign>-?)"
    rf"(?:(?P<whole>\d++) (?=\d++/\d))?(?P<digits>{_DIGITS})"
    r"(?:[eE](?P<exponent>[-+]?\d{1,3})(?!\d)| ?(?:[×x*·]|\\times|\\cdot) ?10\^[{(]?"
    r"(?P<power>[-+]?\d{1,3})(?!\d)[})]?)?"
    rf"(?: ?/ ?(?P<divisor>{_DIGITS}))?"
    r"(?: (?P<scale>(?i:thousand|million|billion|trillion))\b)?"
)
_SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_FRACTION = re.compile(
    r"(\d?) ?\\[dt]?frac ?(?:\{ ?(-?[\d.,]++) ?\}|(\d)) ?(?:\{ ?([\d.,]++) ?\}|(\d))"
)
_RAISED = re.compile("[⁺⁻⁰¹²³⁴-⁹]+")
_LOWERED = str.maketrans("⁺⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "+-0123456789")
_ALTERNATIVE = re.compile(r"[^.;\d]{0,25}?\b(?:or|maybe|possibly|perhaps)\b\D{0,15}(?=\d)", re.I)
_EXPLANATION = re.compile(
    r"[.;] | \((?=[^\d(]*+\d[^()=]*+=)|\b(?:because|since|where|when)\b|, (?:as|which|with|given)\b"
)
_APPROXIMATELY = re.compile(r"≈|\\approx")
_FILLER = re.compile(
    r"(?:(?:about|approximately|roughly|exactly|therefore|simply|just|indeed|then)\b|[\s≈~(\[$]"
    r"|(?:\b[a-z] ?)?(?:≈|\\approx)|\\[(\[]"
    r"|(?-i:(?:[Oo]ption [A-J][,:]|[A-J][).]) |[A-Z]{1,2}\$(?=\d)|#(?=\d)))*+",
    re.I,
)
_DOUBT = re.compile(r"\b(?:not|either|between|than|least|most)\b|[<>≤≥√]|\\[a-z]{2,}", re.I)
_EXPRESSION = re.compile(rf"[-( ]*+(?:[√π]|\\[a-z]|(?:{FUNCTIONS})\b|[a-z] ?[-+^/] ?\d)")
_MONEY_SCALE = re.compile(r"[$€£¥₹] ?[\d,.]++ ?(?i:[kmbt]|mm|mn|mil)\b(?!.*\$(?!\d))")
_UNIT_POWER = re.compile(r"(?<=[A-Za-z])\^\{?-?\d\b")
_WORKING = re.compile(r"(\$|\\\))? \((?:i\.e\.,? )?(\d[-+×x*/.,\d ]{0,60}+)\)(?![\w(^])")
_EXCLAMATION = re.compile(r"\A!++(?=\Z| [A-Z\U0001f300-\U0001faff])")


def parse_number(text: str) -> Fraction | None:
    """A text that is one number and nothing else, but for a currency or per cent sign."""
    found = _NUMBER.fullmatch(_plain(text).strip().removesuffix("%").strip())
    return _value(found) if found else None


def read_number(statement: Statement) -> Fraction | None:
    """`None` if it states no number. Raises `NoAnswer` for a hedge or an expression."""
    text = _result_of(_plain(statement.text))
    try:
        return _read(text, statement)
    except NoAnswer:
        exact, *rounded = _APPROXIMATELY.split(text)
        if len(rounded) != 1 or re.search(r"\bor\b|,", exact):
            raise
        return _read(rounded[0], statement)


def _read(text: str, statement: Statement) -> Fraction | None:
    filler = _FILLER.match(text)
    found = _NUMBER.match(text, filler.end() if filler else 0)
    if found is None and statement.form is Form.LABELLED:
        found = _only_number(text)
    if found is None or (value := _value(found)) is None:
        if _EXPRESSION.match(text):
            raise NoAnswer
        return None
    rest = text[found.end() :]
    working = _WORKING.match(rest)
    if working and (working[1] or not statement.is_formula) and _comes_to(working[2], value):
        rest = rest[working.end() :]
    alternative = _ALTERNATIVE.match(rest)
    other = alternative and _NUMBER.match(rest, alternative.end())
    if (other and _value(other) != value) or not _stands_alone(rest, statement):
        raise NoAnswer
    if _MONEY_SCALE.match(text, len(text[: found.start("digits")].rstrip()) - 1):
        raise NoAnswer
    if statement.form is Form.BARE and (len(rest.split()) > 3 or re.search(r"\n|(?<!\^)\d", rest)):
        return None
    return value


def _comes_to(working: str, value: Fraction) -> bool:
    """Whether a bracket restates a value, perhaps rounded. If not, it may be a factor."""
    terms = [
        [parse_number(factor) for factor in re.split("[×x*]", term)]
        for term in re.split(r"\+|(?=-)", working)
    ]
    total = sum(math.prod(factor or 0 for factor in term) for term in terms)
    return abs(total - value) <= abs(value) / 20


def _result_of(text: str) -> str:
    """What follows the last `=` of one chain of equations, or all of a text that has none."""
    if "=" not in (sentence := _EXPLANATION.split(text, maxsplit=1)[0]):
        return text
    sides = sentence.split("=")
    is_list = any(re.search(r", |,[a-z]|\band\b", side) for side in sides[1:-1])
    if is_list or re.search(r"\bor\b|[<>!]=|\\not ?=", sentence):
        raise NoAnswer
    return text[sentence.rindex("=") + 1 :]


def _stands_alone(rest: str, statement: Statement) -> bool:
    if statement.form is Form.PROSE and not statement.is_formula:
        rest = _EXCLAMATION.sub("", rest)
    has_text = re.search(r"\\(?:text|mathrm|mbox)", statement.written)
    return is_complete(rest, is_formula=statement.is_formula and not has_text)


def _only_number(text: str) -> re.Match[str] | None:
    """For a labelled sentence, such as "She earns $18 a day"."""
    numbers = list(_NUMBER.finditer(_UNIT_POWER.sub(lambda it: "^" * len(it[0]), text)))
    if len(numbers) != 1 or _DOUBT.search(text):
        return None
    return numbers[0] if follows_words(text[: numbers[0].start("digits")]) else None


def _plain(text: str) -> str:
    text = re.sub(r"[^\S\n\u202f]++", " ", text).replace("−", "-").replace("–", "-")
    text = _RAISED.sub(lambda found: "^" + found[0].translate(_LOWERED), text)
    return _FRACTION.sub(lambda it: f"{it[1]} {it[2] or it[3]}/{it[4] or it[5]}", text).strip()


def _value(found: re.Match[str]) -> Fraction | None:
    try:
        if found[0].isdecimal():  # as most are, and this is ten times as fast
            return Fraction(int(found[0]))
        value = _exactly(found["digits"]) / _exactly(found["divisor"] or "1")
        value += int(found["whole"] or 0)
    except (ValueError, ZeroDivisionError):
        return None
    scale = _SCALES.get((found["scale"] or "").lower(), 0)
    power = int(found["exponent"] or found["power"] or 0) + scale
    return value * Fraction(10) ** power * (-1 if "-" in found["sign"] + found["inner_sign"] else 1)


def _exactly(digits: str) -> Fraction:
    return Fraction(re.sub(r"[, \u202f]", "", digits))
