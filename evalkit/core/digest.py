"""Content digests. They are stored in run folders, so they must never change."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_LENGTH = 16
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


def sha256_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest_folder(folder: Path, *, with_modes: bool = False) -> str:
    entries: dict[str, str] = {}
    for path in folder.rglob("*"):
        relative = path.relative_to(folder)
        if {"__pycache__", ".git"} & set(relative.parts) and not with_modes:
            continue
        if path.is_file():
            mode = f" {path.stat().st_mode & 0o111:o}" if with_modes else ""
            entries[relative.as_posix()] = sha256_file(path) + mode
        elif path.is_symlink():
            entries[relative.as_posix()] = str(path.readlink())
    return digest_value(entries)
