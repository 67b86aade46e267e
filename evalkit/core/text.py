"""Text as people's editors and spreadsheets save it."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from evalkit.core.errors import UsageError
from evalkit.core.secrets import redact

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]+")
UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_COLOURS = re.compile(r"\x1b\[[0-?]{0,40}[@-~]")
_SLIPS = {
    r"(?m)^```": "Remove the ``` lines around it.",
    r"(?m)^ *\u00a0|[:=-]\u00a0": "It has a no-break space; type a plain one.",
    r"(?m)^ *//": "Remove the // comment.",
}


def read_text(path: Path, encoding: str | None = None, *, size_limit: int | None = None) -> str:
    """A file's text with plain line ends. A code page is never guessed: it changes answers."""
    try:
        if size_limit and path.stat().st_size > size_limit:
            raise UsageError(f"{path} is over the limit of {size_limit:,} bytes for such a file.")
        raw = path.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    try:
        text = raw.decode(encoding or json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(
            f"{path}, line {line}: this is not {encoding or 'UTF-8'} text. Save the file as UTF-8, "
            "or for a data file name its code page, as in `data: {encoding: cp1252}`."
        ) from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def slip_in(text: str) -> str:
    """A sentence, after a space, on what pasting may have left in text that does not parse."""
    return next((f" {fix}" for sign, fix in _SLIPS.items() if re.search(sign, text)), "")


def well_formed(text: str) -> str:
    """Join surrogate pairs and replace lone halves, which cannot be written as UTF-8."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def one_line(text: str, limit: int = 300) -> str:
    """Short enough for a message, and without control characters that a terminal would obey."""
    # Keys go first: one that has been cut in two is no longer found.
    line = " ".join(_CONTROL.sub(" ", redact(text[: limit * 20])).split())
    return line if len(line) <= limit else line[: limit - 3] + "..."


def printable(text: str) -> str:
    """Without the control characters that a terminal would obey. Tabs and line feeds stay."""
    return UNPRINTABLE.sub("\ufffd", text)


def without_colours(text: str) -> str:
    """A program's output without the codes that colour it or move the cursor."""
    return _COLOURS.sub("", text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some_of(names: Sequence[str], shown: int = 10) -> str:
    """The first of them, and how many more there are."""
    more = f", and {len(names) - shown:,} more" if names[shown:] else ""
    return ", ".join(map(one_line, names[:shown])) + more


def quoted(text: str) -> str:
    """As a JSON string, from which a graded text cannot break out into a judge's prompt."""
    return json.dumps(text, ensure_ascii=False)


def model_key(model: str) -> str:
    """A model's name without the provider's prefix, case or punctuation."""
    return re.sub(r"[^a-z0-9]", "", model.rpartition("/")[2].lower())
