"""Keeps names and model output as text, in formats that would read them as something else."""

import re

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")
# An underscore inside a word and an ampersand that starts no entity are plain already.
_MARKUP = re.compile(
    r"[\\`*|<>\[\]~$]|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;)"
    r"|:(?=//)|(?<=www)\."  # GitHub makes links of bare addresses.
)
# GitHub makes a link of what looks like a mail address, even if it is escaped.
_MAIL = re.compile(r"(?<=\S)@(?=[\w\\-]*\.[\w\\.-]*[A-Za-z])")
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]|\r(?!\n)")
_FORMULA = re.compile(r"\s*[=+@]|\s*-(?!\d+(\.\d+)?$)|[\t\r]")


def markdown(text: str) -> str:
    escaped = _MARKUP.sub(lambda found: "\\" + found[0], _CONTROL.sub(" ", text).strip())
    return _MAIL.sub("@<!-- -->", escaped)


def spreadsheet(text: str) -> str:
    """Escape codes are spelt out, as in `\\x1b`, since a terminal would obey them."""
    text = _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)
    return f"'{text}" if _FORMULA.match(text) else text
