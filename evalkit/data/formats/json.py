"""JSON and JSONL, told apart by their content and not by their names."""

import json
import re
from collections.abc import Collection, Iterator
from io import StringIO
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

from evalkit.core.errors import UsageError
from evalkit.core.text import slip_in
from evalkit.data.formats import ROW_LIMIT, Records, plain_name, row_too_large
from evalkit.data.formats.lines import read_lines

_SEPARATORS = re.compile(r"[\s,]*")
_PIECE = 1 << 16


class _WrittenFloat(float):
    """Prints as it was written, so that `1.10` stays `1.10`."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __repr__(self) -> str:
        return self.text


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    seen: dict[str, Any] = {}
    for key, value in pairs:
        if key in seen:
            raise ValueError(f"the key '{key}' is there twice")
        seen[key] = value
    return seen


_DECODER = json.JSONDecoder(
    object_pairs_hook=_without_repeats,
    parse_float=_WrittenFloat,
    parse_constant=lambda name: None if name == "NaN" else name,
    strict=False,
)


def read_json(path: Path, encoding: str | None, wanted: Collection[str]) -> Records:
    values = _values(path, read_lines(path, encoding))
    first = list(islice(values, 2))
    wrapped = _unwrapped(first[0][1], wanted) if len(first) == 1 else None
    for place, value in wrapped or ((f"line {line}", row) for line, row in chain(first, values)):
        if not isinstance(value, dict):
            raise UsageError(f'{path}, {place}: a row should be an object, as in {{"id": "a"}}.')
        yield place, value


def _values(path: Path, lines: Iterator[str]) -> Iterator[tuple[int, Any]]:
    """Each row with its first line, whether rows are in an array or follow one another.

    Streaming parsers such as ijson give no line numbers, and refuse NaN or respell `1e5`.
    """
    text, line, counted, at, in_array = "", 1, 0, 0, False
    while gap := _SEPARATORS.match(text, at):
        at = gap.end()
        line, counted = line + text.count("\n", counted, at), at
        if at == len(text):
            text, counted, at = next(lines, ""), 0, 0
            if not text:
                break
        elif text[at] == ("]" if in_array else "["):
            in_array, at = not in_array, at + 1
        else:
            value, text, counted, at = _decode(path, line, text, at, lines)
            yield line, value
    if in_array:
        raise UsageError(f"{path} ends before its closing ']'. It may have been cut short.")


def _decode(
    path: Path, line: int, text: str, start: int, lines: Iterator[str]
) -> tuple[Any, str, int, int]:
    """The value at `start`, the text with the lines that it took, and its start and end in that."""
    while True:
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            is_unfinished = error.pos == len(text) or error.msg.startswith("Unterminated")
            size = len(text) - start
            if is_unfinished and size > ROW_LIMIT:
                raise row_too_large(path, f"line {line}", "Put one row on each line.") from None
            more = _take(lines, min(size + _PIECE, ROW_LIMIT - size)) if is_unfinished else ""
            if not more:
                last = line + text.count("\n", start, error.pos)
                place = f"line {line}" if last == line else f"lines {line} to {last}"
                raise UsageError(f"{path}, {place}: not valid JSON: {_cause(error)}") from None
        except ValueError as error:
            raise UsageError(f"{path}, line {line}: {error}.") from None
        except RecursionError:
            raise UsageError(f"{path}, line {line}: nested too deeply.") from None
        else:
            if end - start > ROW_LIMIT:
                raise row_too_large(path, f"line {line}")
            return value, text, start, end
        text, start = text[start:] + more, 0


def _cause(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos : error.pos + 3]
    if before.endswith(",") and after.startswith(("}", "]")):
        return f"remove the comma before '{after[0]}'."
    return f"{error.msg}.{slip_in(after)}"


def _take(lines: Iterator[str], size: int) -> str:
    """Whole lines, until they come to more than `size`."""
    taken = StringIO()
    for line in lines:
        taken.write(line)
        if taken.tell() > size:
            break
    return taken.getvalue()


def _unwrapped(only: Any, wanted: Collection[str]) -> list[tuple[str, Any]] | None:
    """The rows of `{"data": [ROW, ...]}` or `{"ID": ROW, ...}`, unless that is itself a row."""
    names = set(map(plain_name, wanted))

    def fields_in(row: dict[str, Any]) -> int:
        return len(names.intersection(map(plain_name, row)))

    if not isinstance(only, dict) or fields_in(only) == len(names):
        return None
    lists = [
        rows
        for rows in only.values()
        if isinstance(rows, list) and rows and isinstance(rows[0], dict)
    ]
    if len(lists) == 1:
        if fields_in(only) > fields_in(lists[0][0]):  # A grader's templates name more than fields.
            return None
        return [(f"item {number}", row) for number, row in enumerate(lists[0], 1)]
    if all(isinstance(row, dict) for row in only.values()):
        return [(f"key '{key}'", {"key": key} | row) for key, row in only.items()]
    return None
