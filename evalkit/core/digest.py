"""Content digests. They are stored in run folders, so they must never change."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

_LENGTH, _PIECE = 16, 1 << 16
_LITTER = ("__pycache__", ".git")
_NAME = re.compile(r"(\w[\w.:/@+-]{0,79})?", re.ASCII)


def digest_value(value: Any) -> str:
    return hashlib.sha256(_as_json(value).encode()).hexdigest()[:_LENGTH]


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    return dict(value) if isinstance(value, Mapping) else str(value)


_as_json = json.JSONEncoder(sort_keys=True, default=_plain).encode


def without_text(value: Any) -> Any:
    """A JSON value with a digest in place of each string that is more than a name."""
    if isinstance(value, dict):
        return {without_text(key): without_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(without_text, value))
    is_text = isinstance(value, str) and not _NAME.fullmatch(value)
    return f"text:{digest_value(value)}" if is_text else value


def rank(seed: int, task_id: str) -> bytes:
    """The order in which samples take tasks. Users' baselines depend on it."""
    return hashlib.sha256(f"{seed}:{task_id}".encode()).digest()


def sha256_file(path: Path | str) -> str:
    """Without a file object or `hashlib.file_digest`, whose set-up outweighs a small file."""
    digest, descriptor = hashlib.sha256(), os.open(path, os.O_RDONLY)
    try:
        while piece := os.read(descriptor, _PIECE):
            digest.update(piece)
    except OSError as error:
        error.filename = os.fspath(path)
        raise
    finally:
        os.close(descriptor)
    return digest.hexdigest()


def digest_folder(folder: Path, *, with_modes: bool = False) -> str:
    entries: dict[str, str] = {}
    for name, entry in _entries(str(folder), "", () if with_modes else _LITTER):
        # Unlike the entry's own test, this one takes a loop of links for no file.
        if Path(entry).is_file() if entry.is_symlink() else entry.is_file():
            mode = f" {entry.stat().st_mode & 0o111:o}" if with_modes else ""
            entries[name] = sha256_file(entry.path) + mode
        elif entry.is_symlink():
            entries[name] = str(Path(entry).readlink())
    return digest_value(entries)


def _entries(
    folder: str, prefix: str, left_out: tuple[str, ...]
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """What `Path.rglob` finds, less folders, at a fraction of its cost."""
    listed = []
    with suppress(PermissionError, FileNotFoundError, NotADirectoryError):
        listed = [it for it in os.scandir(folder) if it.name not in left_out]
    for entry in listed:
        if entry.is_dir(follow_symlinks=False):
            yield from _entries(entry.path, f"{prefix}{entry.name}/", left_out)
        else:
            yield prefix + entry.name, entry
