"""A text file a line at a time, so that its size does not matter."""

import json
from collections.abc import Iterator
from pathlib import Path

from evalkit.core.errors import UsageError
from evalkit.core.text import read_text
from evalkit.data.formats import ROW_LIMIT, row_too_large

_NOT_TEXT = {b"PK\x03\x04": "an xlsx or zip", b"PAR1": "a Parquet", b"\x1f\x8b": "a gzip"}


def read_lines(path: Path, encoding: str | None) -> Iterator[str]:
    with path.open("rb") as raw:
        start = raw.read(4)
    for signature, kind in _NOT_TEXT.items():
        if start.startswith(signature):
            raise UsageError(f"{path} is {kind} file, not text. Unpack it, or set `data.format`.")
    # A byte-order mark outranks the definition, which may describe another copy of the data.
    if json.detect_encoding(start) in ("utf-8-sig", "utf-16", "utf-32"):
        encoding = None
    try:
        with path.open(encoding=encoding or json.detect_encoding(start)) as file:
            for number, line in enumerate(iter(lambda: file.readline(ROW_LIMIT + 1), ""), 1):
                if len(line) > ROW_LIMIT:
                    raise row_too_large(path, f"line {number}", "Put one row on each line.")
                yield line.lstrip("\ufeff")
    except UnicodeError:
        read_text(path, encoding)  # raises, naming the line
        raise UsageError(f"{path} is not {encoding} text. Save it as UTF-8.") from None
