"""Keeps a row's large values, such as images, on disk until they are asked for."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from evalkit.core.paths import cache_dir

_LARGE = 16 << 10


class Spool:
    """A nameless file, which goes when the last row that uses it does."""

    def lighten(self, fields: dict[str, Any]) -> Mapping[str, Any]:
        large = {name: self._put(value) for name, value in fields.items() if _size(value) > _LARGE}
        return _LazyFields(fields | large) if large else fields

    def read(self, offset: int, length: int) -> Any:
        return pickle.loads(os.pread(self._descriptor, length, offset))

    def _put(self, value: Any) -> "_Stored":
        with open(self._descriptor, "ab", closefd=False) as file:
            return _Stored(self, file.tell(), file.write(pickle.dumps(value)))

    @cached_property
    def _descriptor(self) -> int:
        # The temporary folder is often in memory, so the cache comes first.
        folder = cache_dir() if os.access(cache_dir(), os.W_OK) else None
        descriptor, name = tempfile.mkstemp(dir=folder)
        os.unlink(name)  # noqa: PTH108
        weakref.finalize(self, os.close, descriptor)
        return descriptor


@dataclass(frozen=True, slots=True)
class _Stored:
    spool: Spool
    offset: int
    length: int


class _LazyFields(Mapping[str, Any]):
    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values

    def __getitem__(self, name: str) -> Any:
        value = self._values[name]
        return value.spool.read(value.offset, value.length) if isinstance(value, _Stored) else value

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # Another process cannot read the spool.

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


def _size(value: Any) -> int:
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, dict | list):
        return sum(map(_size, value.values() if isinstance(value, dict) else value))
    return 8
