"""Finds the JSON objects in a judge's reply, and mends the slips that leave their meaning plain."""

import json
import re
from typing import Any

_OPENING = re.compile(r"""\{\s*+(?:"[^"\n{]*+"|'[^'\n{]*+')\s*+:""")
# A quotation mark ends a string only where JSON could go on after it.
_GOES_ON = r"""\s*+(?:[:}\]]|,\s*+["'}\]]|\Z)"""
_TOKEN = re.compile(
    rf"""(?P<quote>["'])(?P<text>(?:\\.|(?!(?P=quote){_GOES_ON}).)*+)(?P=quote)?"""
    r"|(?P<comma>,(?=\s*+[}\]]))|\w++|.",
    re.S,
)
_ESCAPE = re.compile(r"""(?P<valid>\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4}))|[\\"]""")
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_DECODER = json.JSONDecoder(strict=False)
_MOST_MENDED = 20


def json_objects(text: str) -> tuple[list[dict[str, Any]], str]:
    """The outermost objects, whatever surrounds them, and the text from the first broken one on.

    What a broken object encloses is not the judge's own word, so the search ends there.
    """
    objects, end, mendings = list[dict[str, Any]](), 0, 0
    while opening := _OPENING.search(text, end):
        try:
            try:
                found, end = _DECODER.raw_decode(text, opening.start())
            except ValueError:
                # Each failure counts the lines before it, so their number is bounded.
                if (mendings := mendings + 1) > _MOST_MENDED:
                    raise
                mended, end = _mended(text, opening.start())
                found = _DECODER.decode(mended)
        except (ValueError, RecursionError):
            return objects, text[opening.start() :]
        objects.append(found)
    return objects, ""


def _mended(text: str, start: int) -> tuple[str, int]:
    """An object without bare backslashes and quotes, last commas or Python's spelling; its end."""
    pieces, depth = [], 0
    for token in _TOKEN.finditer(text, start):
        if token["quote"]:
            escaped = _ESCAPE.sub(lambda it: it["valid"] or "\\" + it[0], token["text"])
            pieces.append(f'"{escaped}"')
        elif not token["comma"]:
            pieces.append(_PYTHON_WORDS.get(token[0], token[0]))
            depth += {"{": 1, "}": -1}.get(token[0], 0)
            if depth == 0:
                return "".join(pieces), token.end()
    raise ValueError("the object is never closed")
