"""Rewrites the part of a file that lies between two markers."""

import json
import re
import shutil
from pathlib import Path

from evalkit.core.errors import UsageError
from evalkit.store.disk import replacing

START, END = "<!-- evalkit:start -->", "<!-- evalkit:end -->"


def update_between_markers(path: Path, content: str) -> None:
    """The rest keeps its bytes, and the new part takes the file's line ends."""
    try:
        raw = path.read_bytes()
        encoding = json.detect_encoding(raw)
        text = raw.decode(encoding, "surrogateescape")
    except (OSError, UnicodeError) as error:
        raise UsageError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None
    starts, ends = (list(re.finditer(_on_a_line(it), text)) for it in (START, END))
    if not (len(starts) == len(ends) == 1 and starts[0].end() <= ends[0].start()):
        raise UsageError(f"{path} needs the line {START} once, and after it the line {END} once.")
    between = f"\n\n{content}\n".replace("\n", "\r\n" if "\r\n" in text else "\n")
    updated = text[: starts[0].end()] + between + text[ends[0].start() :]
    with replacing(path.resolve()) as draft:
        draft.write_bytes(updated.encode(encoding, "surrogateescape"))
        shutil.copymode(path, draft)


def _on_a_line(marker: str) -> str:
    return rf"(?m)^[\ufeff \t]*{marker.replace(' ', ' *')}(?=[ \t]*\r?$)"
