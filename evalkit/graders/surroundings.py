"""Whether a number stands alone, or is only a part of an expression.

It stands alone if what surrounds it is known to be units, words or punctuation. Listing those, and
not the ways to write an expression, keeps a notation that nobody foresaw from earning marks.
"""

import re

FUNCTIONS = r"sqrt|cbrt|ln|lg|log|exp|(?:arc)?(?:sin|cos|tan|cot)h?|csc|pi|factorial"
_OPERAND = r"[-$€£(]*+\d|\\|[b-z]\b|pi\b|sqrt"
_ARITHMETIC = (
    rf"(?i:{FUNCTIONS}|squared|cubed|plus|minus|divided|multiplied|choose|raised|root|hundred"
    r"|dozen|thousand|[mb]illion|trillion|bn|halves|(?:third|fourth|fifth|sixth|eighth|tenth)s"
    rf"|(?:times|over|to|and|point|mod) (?:{_OPERAND})|to the (?:\S+ )?power|to the \d"
    r"|and (?:a|one|two|three)[ -](?:half|third|quarter)s?"
    r"|or (?:more|less|fewer|greater|higher|lower))(?![a-z])"
)
_LETTER = r"[^\W\d_Ͱ-Ͽ]"  # Greek ones are variables.
_WORD = rf"(?!{_ARITHMETIC}){_LETTER}{{2,}}+"
_LONG_WORD = rf"(?={_LETTER}{{3}}){_WORD}"
_IDEOGRAPH = r"(?![万亿千百])[\u3040-\u9fff]"
_SYMBOL = (
    r"(?:[kcmnµμMGT]?(?:m|g|s|[lL]|Hz|Pa|eV|Wh?|J|N|V|A|Ω|mol|cal)|[KMGT]i?B|h|hrs?|min|sec|ft|in"
    r"|yd|mi|mph|kph|lbs?|oz|deg|rad|st|nd|rd|th|[ap]m|[AP]M|[CFK])(?![^\W\d_])"
)
_DEGREE = r"(?:[°º]|\^ ?\{? ?(?:\\circ|o\b) ?\}?|\\degree)(?: ?[CF]\b)?"
_SIGN = rf"{_DEGREE}|[%‰$€£¥₹¢℃℉]|\\Omega|\\mu ?{_SYMBOL}"
_POWER = r"(?:\^\{?-?\d\}?)?"
# A few letters that touch the number are a product, unless they are a unit's symbol.
_UNIT = (
    rf"[ ~]?(?:{_SIGN})|(?:[ ~]?{_SYMBOL}| {_WORD}|-{_LONG_WORD}|(?=[a-z]{{4}}){_WORD}"
    rf"| ?(?:{_IDEOGRAPH})++){_POWER}"
)
_PER = rf" ?(?:[/·]|\\cdot) ?(?:{_SYMBOL}|{_LONG_WORD}){_POWER}|/{_WORD}"
_CLOSINGS = r"(?: ?(?:[$)\]*_`\"”]|\\[)\]])(?![\w(\\]| ?[\d(]))*+"
_QUANTITY = re.compile(rf"{_CLOSINGS}(?P<unit>(?:{_UNIT})?+(?:{_PER})*+){_CLOSINGS}")
_END = re.compile(
    r" ?(?:[,;:]?(?:\Z|\n)|[.?]\s|[。，；（✓✔✅∎□■\U0001f300-\U0001faff]|</|≈|\\approx|\\checkmark)"
)
_PHRASE = re.compile(
    rf"(?: ?[,;:—] ?| )(?:{_WORD}|(?:a|I) {_WORD}|i\.e\.|e\.g\.|[ap]\.m)| - (?:{_LONG_WORD}|it\b)"
)
_REMARK = re.compile(
    rf" \((?:[^()]*?(?:[=%≈]|(?<![\w\\]){_LONG_WORD})|(?:{_SYMBOL}|[A-J]|\d*[./]\d+)\))"
)
_LINK = re.compile(
    r" (?:for|in|on|at|after|per|of|out|with|from|as|because|since|when|if|is|by|each|every) "
)
_WORD_BEFORE = re.compile(
    rf"(?:(?<![\w\\])(?:{_WORD}|a)[,:.]? |{_IDEOGRAPH} ?|：)(?:[$€£¥₹(*_~≈ ]|\\\()*+-?[$€£¥₹]?\Z"
)
_OPERATION_BEFORE = re.compile(
    rf"(?i)\b(?:{FUNCTIONS}|root|square|cube|half|twice|negative|times|over|plus|minus)"
    r"(?: of)?\W*\Z"
)


def is_complete(after: str, *, is_formula: bool) -> bool:
    """Whether the text after a number leaves its value as it is.

    In a formula, a letter that touches the number is a variable, and not a unit.
    """
    if _LINK.match(after):
        return True
    if is_formula and re.match(r"[A-Za-z](?![A-Za-z])", after):
        return False
    quantity = _QUANTITY.match(after)
    assert quantity
    rest = after[quantity.end() :]
    if quantity["unit"][-1:].isalpha() and re.match(r"!|['’]\w|-[a-z]{3}|\(s\)", rest):
        return True
    return any(pattern.match(rest) for pattern in (_END, _PHRASE, _REMARK))


def follows_words(before: str) -> bool:
    """Whether the text before a number is a sentence that leaves its value as it is."""
    near = before[-60:]
    return bool(_WORD_BEFORE.search(near)) and not _OPERATION_BEFORE.search(near)
