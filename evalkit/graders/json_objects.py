"""Finds the JSON objects in a judge's reply, and mends the slips that leave their meaning plain."""

import json
import re
from typing import Any

_KEY = r"""(?:"[^"\n{]*+"|'[^'\n{]*+')\s*+:"""
_OPENING = re.compile(rf"\{{\s*+{_KEY}")
# A quotation mark ends a string only where JSON could go on after it, in an object or in a list.
_AFTER_COMMA = {"{": rf"{_KEY}|\}}", "[": r"""["'\]]"""}
_TOKENS = {
    bracket: re.compile(
        r"""(?P<quote>["'])(?P<text>(?:\\.|"""
        rf"(?!(?P=quote)\s*+(?:[:}}\]]|,\s*+(?:{goes_on})|\Z)).)*+)(?P=quote)?"
        r"|(?P<comma>,(?=\s*+[}\]]))|\w++|.",
        re.S,
    )
    for bracket, goes_on in _AFTER_COMMA.items()
}
_ESCAPE = re.compile(r"""(?P<valid>\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4}))|[\\"]""")
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_MOST_MENDED = 20


def _unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if any(found[key] is not value and found[key] != value for key, value in pairs):
        raise ValueError("a key has two values")
    return found


_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=_unambiguous)


def json_objects(text: str) -> tuple[list[dict[str, Any]], str]:
    """The outermost objects, and the rest of the text.

    What a broken object encloses is not the judge's own word, so it is passed over.
    """
    objects, rest = list[dict[str, Any]](), list[str]()
    position = last_end = mendings = 0
    while opening := _OPENING.search(text, position):
        start, is_json = opening.start(), opening[0].rstrip(":").rstrip().endswith('"')
        found, end = _decoded(text, start) if is_json else (None, 0)
        # Each failure counts the lines before it, and an unclosed object reads all that follows.
        if found is None and (mendings := mendings + 1) <= _MOST_MENDED:
            mended, end = _mended(text, start)
            found, _ = _decoded(mended, 0)
            mendings = mendings if end else _MOST_MENDED
        if found is not None:
            objects.append(found)
            rest.append(text[last_end:start])
            last_end = end
        elif is_json and not end:
            break
        position = end or opening.end()
    return objects, "".join([*rest, text[last_end:]])


def _decoded(text: str, start: int) -> tuple[dict[str, Any] | None, int]:
    try:
        return _DECODER.raw_decode(text, start)
    except (ValueError, RecursionError):
        return None, 0


def _mended(text: str, position: int) -> tuple[str, int]:
    """An object without bare backslashes and quotes, last commas or Python's spelling; its end.

    The end is 0 if it is never closed.
    """
    pieces, brackets = ["{"], ["{"]
    position += 1
    while brackets:
        if not (token := _TOKENS[brackets[-1]].match(text, position)):
            return "", 0
        position = token.end()
        if token["quote"]:
            escaped = _ESCAPE.sub(lambda it: it["valid"] or "\\" + it[0], token["text"])
            pieces.append(f'"{escaped}"')
        elif not token["comma"]:
            pieces.append(_PYTHON_WORDS.get(token[0], token[0]))
            if token[0] in _TOKENS:
                brackets.append(token[0])
            elif brackets[-1] + token[0] in ("{}", "[]"):
                brackets.pop()
    return "".join(pieces), position
