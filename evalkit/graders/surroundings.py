"""Whether a number stands alone, or is only a part of an expression.

It stands alone if what surrounds it is known to be units, words or punctuation. Listing those, and
not the ways to write an expression, keeps a notation that nobody foresaw from earning marks.
"""

import re

FUNCTIONS = r"sqrt|cbrt|ln|lg|log|exp|(?:arc)?(?:sin|cos|tan|cot)h?|csc|pi|factorial"
_OPERAND = rf"[-$€£(]*+\d|\\|[b-z]\b|(?:the )?(?:square |cube )?(?:{FUNCTIONS}|root)\b"
_SCALE = r"hundred|thousand|[mb]illion|trillion|lakh|crore"
_PART = r"(?:third|(?:four|fif|six|seven|eigh|nin|ten|twelf|hundred|thousand|million)th)"
_ARITHMETIC = (
    rf"(?i:{FUNCTIONS}|squared|cubed|plus|minus|divided|multiplied|choose|raised|root|theta"
    rf"|(?:{_SCALE})s?|[bm]n|halves|{_PART}s|to the (?:\S+ )?power|to the \d"
    rf"|and (?:a|one|two|three)[ -](?:half|quarter|{_PART})s?"
    r"|or (?:more|less|fewer|greater|higher|lower))(?![a-z])"
    rf"|(?i:times|over|to|and|point|mod|modulo|remainder) (?:{_OPERAND})"
)
_PRODUCT = r"(?=[a-z]{2})(?!by)a?b?c?x?y?z?(?![a-z])"
_LETTER = r"[^\W\d_Ͱ-Ͽ]"  # Greek ones are variables.
_WORD = rf"(?!{_ARITHMETIC}|{_PRODUCT}){_LETTER}{{2,}}+"
_LONG_WORD = rf"(?={_LETTER}{{3}}){_WORD}"
_IDEOGRAPH = r"(?![万亿千百만억천백])[\u3040-\u9fff가-힣]"
_SYMBOL = (
    r"(?:[kcmnpµμMGT]?(?:m|g|s|[lL]|Hz|Pa|eV|Wh?|[JNVAΩCFK]|mol|cal)|(?:[mnµμ]|(?<= ))[MTH]"
    r"|[KMGT]i?B|h|hrs?|min|sec|ft|in|yd|mi|mph|kph|lbs?|oz|deg|rad|st|nd|rd|th|am|[AP]M"
    r"|[Å\u212bа-я])(?![^\W\d_])"
)
_DEGREE = r"(?:[°º]|\^ ?\{? ?(?:\\circ|o\b) ?\}?|\\degree)(?: ?[CF]\b)?"
_SIGN = rf"{_DEGREE}|[%‰$€£¥₹¢℃℉]|[kM]?\\Omega|\\AA|\\mu ?{_SYMBOL}"
_POWER = r"(?:\.?\^\{?-?\d\}?)?"
# A few letters that touch the number are a product, unless they are a unit's symbol.
_UNIT = (
    rf"[ ~]?(?:{_SIGN})|(?: [A-Za-z]-{_LONG_WORD}|[ ~]?{_SYMBOL}| {_WORD}|-{_LONG_WORD}"
    rf"|(?=[a-z]{{4}}){_WORD}| ?(?:{_IDEOGRAPH})++){_POWER}"
)
_NEXT_UNIT = (
    rf"(?: ?(?:[/·⋅]|\\cdot) ?\(?(?:{_SYMBOL}|{_LONG_WORD})|/{_WORD}"
    rf"| (?!in\b){_SYMBOL}(?!-)){_POWER}"
)
_CLOSINGS = r"(?: ?(?:[$)\]*_`\"'”]|\\[)\]])(?![\w(\\]| ?\d))*+"
_QUANTITY = re.compile(rf"{_CLOSINGS}(?P<unit>(?:{_UNIT})?+(?:{_NEXT_UNIT})*+){_CLOSINGS}")
_END = re.compile(
    r" ?(?:(?:[,;:|}]|\\\\)?(?:\Z|\n)|[.?](?![\w\\(.])|<[/|]|(?:≈|\\approx)(?!.*\bor\b)"
    r"|[。，；！（…✓✔✅∎□■⭐\U0001f300-\U0001faff]|\$?\\(?:checkmark|(?:black)?square|qed))"
)
_PHRASE = re.compile(
    rf"(?: ?[,;:—→] ?| )(?:{_WORD}|(?:a|I) {_WORD}|(?:[A-Za-z]\.){{2}}|[ap]\.m|U\.S)"
    rf"| --? (?:{_LONG_WORD}|it\b)"
)
_REMARK = re.compile(
    rf" [(\[](?:[^()]*?(?:[=%≈]|(?<![\w\\]){_LONG_WORD})"
    rf"|(?:in )?(?:(?:{_SIGN}|{_SYMBOL}{_POWER})(?:{_NEXT_UNIT})*+|[A-J])\))"
)
_ALGEBRA = re.compile(r"[^()]*?(?:\b[a-z] ?[-+]|[-+] ?[a-z]\b|sqrt|√)")
_LINK = re.compile(
    r" (?:for|in|on|at|after|per|of|out|with|from|as|because|since|when|if|is|by|each|every) "
)
# With no noun to count, two numbers make one value, as in "1 in 6". A year is not one of them.
_PROPORTION = re.compile(
    r"\$?(?: ?%| percent)? (?:(?:out )?of|in(?! (?:19|20)\d\d\b)|by|through|(?:less|more) than)"
    r" \$?\d[\d,]*+(?:\.\d++)?\$?(?:\Z|\. )"
)
# In a formula, two letters are variables unless they are known. So are m and g in 2mg.
_VARIABLES = re.compile(
    rf"[A-Za-z](?![A-Za-z])|mg\b| (?!{_SYMBOL}|sq|cu|cc|yr|[ai][nst]|o[fnr]|[st]o)[a-z]{{2}}\b"
)
_WORD_BEFORE = re.compile(
    rf"(?:(?<![\w\\])(?:{_WORD}(?:['’]s)?|a)(?:[,:.]? |\.| ?[—→] ?)|{_IDEOGRAPH} ?|：)"
    r"(?:[A-Z]{1,2}\$|[$€£¥₹(*_~≈# ]|\\\()*+-?[$€£¥₹]?\Z"
)
_OPERATION_BEFORE = re.compile(
    rf"(?i)(?:\b(?:{FUNCTIONS}|root|square|cube|half|twice|negative|times|over|plus|minus|under"
    rf"|above|below|except|up to|to the|(?:power|reciprocal|inverse|multiple|quarter|{_PART})s? of)"
    r"|n['’]t)(?: of)?[^\w:]*+\Z"
)


def is_complete(after: str, *, is_formula: bool) -> bool:
    """Whether the text after a number leaves its value as it is.

    In a formula, a letter that touches the number is a variable, and not a unit.
    """
    if _PROPORTION.match(after):
        return False
    if _LINK.match(after):
        return True
    if is_formula and _VARIABLES.match(after):
        return False
    quantity = _QUANTITY.match(after)
    assert quantity
    rest = after[quantity.end() :]
    if quantity["unit"][-1:].isalpha() and re.match(r"!|['’]\w|-[a-z]{3}|\(s\)", rest):
        return True
    if quantity["unit"] and rest.startswith(" (") and not _ALGEBRA.match(rest, 2):
        return True
    if re.fullmatch(r"(?:\$|\\\))!++(?: [A-Z].*)?", after):  # Outside the formula, so no factorial.
        return True
    return any(pattern.match(rest) for pattern in (_END, _PHRASE, _REMARK))


def follows_words(before: str) -> bool:
    """Whether the text before a number is a sentence that leaves its value as it is."""
    return bool(_WORD_BEFORE.search(before[-60:])) and not is_operand(before, "")


def is_operand(before: str, after: str) -> bool:
    """Whether the words on either side of a value make another of it, as "twice" does."""
    return bool(_OPERATION_BEFORE.search(before[-60:]) or re.match(f" (?:{_ARITHMETIC})", after))
