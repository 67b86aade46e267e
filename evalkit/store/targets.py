"""A task's target as a run folder holds it: as text, for a reader to set beside the answer."""

import json
from collections.abc import Mapping, Set
from typing import Any

from msgspec import Struct

from evalkit.core.text import count, well_formed
from evalkit.store.disk import Files

_LONGEST_INLINE = 500


class LongTarget(Struct, frozen=True, gc=False):
    """It lies in `files/`, so that its repeats share one copy and the run still loads quickly."""

    file: str


StoredTarget = str | LongTarget


def target_as_text(target: Any) -> str | None:
    """Lists and mappings become JSON, and anything else what `str` makes of it."""
    if target is None:
        return None
    plain = _plain(target)
    is_nested = isinstance(plain, list | dict)
    return well_formed(json.dumps(plain, ensure_ascii=False) if is_nested else str(plain))


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Set):
        return sorted(map(str, value))
    if isinstance(value, bytes):
        return f"({count(len(value), 'byte')})"
    return value if isinstance(value, int | float | None) else str(value)


def store_target(text: str, files: Files) -> StoredTarget:
    return text if len(text) <= _LONGEST_INLINE else LongTarget(files.add(text.encode()))


def read_target(stored: StoredTarget | None, files: Files) -> str | None:
    """`None` if the trial has none, or its file is lost."""
    if not isinstance(stored, LongTarget):
        return stored
    path = files.find(stored.file)
    return path.read_bytes().decode(errors="replace") if path else None
