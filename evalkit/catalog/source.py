"""Where a benchmark's data is, and how it is laid out."""

import re
from pathlib import PurePosixPath
from typing import Literal, Self

from pydantic import PositiveInt, field_validator, model_validator

from evalkit.core.definition import Definition

Format = Literal["jsonl", "json", "csv", "tsv", "parquet", "xlsx", "lines", "harbor"]

_COMMIT = "[0-9a-f]{40}"
UNPINNED = "unpinned"
"""The `revision` of gated data whose commits cannot be seen. It is a deviation."""
ARCHIVES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")
_PINS = {
    "hub": ("revision", f"{_COMMIT}|{UNPINNED}", "a commit's 40 hex digits"),
    "git": (
        "revision",
        rf"{_COMMIT}|refs/tags/[\w./+-]+",
        "a commit's 40 hex digits or refs/tags/NAME",
    ),
    "url": ("sha256", "[0-9a-f]{64}", "the file's SHA-256, in 64 hex digits"),
    "pip": ("pip", r"\w[\w.-]*==[\w.]+", "NAME==VERSION"),
}
_BELONGS_TO = {
    "config": ("hub",),
    "split": ("hub",),
    "beside": ("hub", "git"),
    "revision": ("hub", "git"),
    "sha256": ("url",),
}


class DataSource(Definition):
    path: str | None = None
    """Beside the benchmark file, or else inside the repository, package or archive."""
    hub: str | None = None
    config: str | None = None
    split: str | None = None
    beside: tuple[str, ...] = ()
    """Patterns for further files of the repository, such as the documents that rows name."""
    git: str | None = None
    revision: str | None = None
    url: str | None = None
    sha256: str | None = None
    pip: str | None = None
    listed_by: str | None = None
    """A command that prints one id a line, in the folder of the row's official runner."""
    format: Format | None = None
    """By default, the file's suffix says."""
    id: str | None = None
    """The field that names a task. By default, a digest of the row does."""
    group: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    tasks: PositiveInt | None = None
    """How many tasks the data must hold."""
    digest: str | None = None
    """Of its tasks, to check a copy by in any file format. `--dry-run --json` prints it."""
    sample: PositiveInt | None = None
    """How many of its rows make up the benchmark: those that `--limit` would take."""
    size: str = ""
    """Of the download, for the plan."""
    unpublished: str = ""
    """Why the tasks cannot be had, if they cannot."""
    access: str = ""
    """What a user must do to be given gated data."""

    @field_validator("unpublished")
    @classmethod
    def _as_reason(cls, given: str) -> str:
        return {"true": "its tasks are not published", "false": ""}.get(given.lower(), given)

    @field_validator("revision", "sha256")
    @classmethod
    def _lower_hex(cls, pin: str | None) -> str | None:
        return pin.lower() if pin and pin.isalnum() else pin

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except LookupError:
            raise ValueError(f"there is no encoding '{name}'; try utf-8 or cp1252") from None
        return name

    @model_validator(mode="after")
    def _one_pinned_origin(self) -> Self:
        remotes = [name for name in _PINS if getattr(self, name)]
        if len(remotes) > 1:
            raise ValueError("give only one of `hub`, `git`, `url`, `pip` and a local `path`")
        if not (remotes or self.path or self.unpublished or self.access or self.listed_by):
            raise ValueError("say where the data is, with `path`, `hub`, `git` or `url`")
        for key, origins in _BELONGS_TO.items():
            if getattr(self, key) and not set(origins) & set(remotes):
                raise ValueError(f"`{key}` goes with `{'` or `'.join(origins)}`")
        if self.sample and (not self.id or self.is_task_folders):
            raise ValueError("`sample` is for rows of data that have an `id`")
        for origin in remotes:
            self._check_remote(origin)
        return self

    def _check_remote(self, origin: str) -> None:
        key, pattern, form = _PINS[origin]
        if not re.fullmatch(pattern, getattr(self, key) or ""):
            raise ValueError(f"`{origin}` must be pinned: set `{key}` to {form}")
        inside = PurePosixPath(self.path or "")
        if inside.is_absolute() or ".." in inside.parts:
            raise ValueError("`path` must stay inside the repository")
        if self.hub and not (self.split or self.path):
            raise ValueError("`hub` needs a `split`, such as test, or the `path` of a file")
        if self.beside and self.split:
            raise ValueError("`beside` goes with a `path`, not with a `split`")
        if self.url and self.path and not public_url(self.url).endswith(ARCHIVES):
            raise ValueError("give only one of `url` and `path`, unless the URL is an archive's")
        if self.is_task_folders and (self.split or (self.url and not self.is_archive)):
            raise ValueError(
                "task folders need a `path`, on this machine, in a repository or in an archive"
            )

    @property
    def is_task_folders(self) -> bool:
        """Whether each task is a folder in Harbor's format, and not a record."""
        return self.format == "harbor"

    @property
    def is_remote(self) -> bool:
        return bool(self.hub or self.git or self.url or self.pip)

    @property
    def is_archive(self) -> bool:
        """Whether the download is unpacked. Otherwise a reader gets the file as it is."""
        is_folder = bool(self.path) or self.is_task_folders
        return is_folder and public_url(self.url or "").endswith(ARCHIVES)

    @property
    def expected_tasks(self) -> int | None:
        return self.sample or self.tasks

    def describe(self) -> str:
        """The origin and its pin, without credentials."""
        if self.url:
            return f"{public_url(self.url)} (sha256 {self.sha256})"
        if repository := self.hub or self.git:
            parts = ", ".join(filter(None, (self.config, self.split, self.path)))
            return f"{public_url(repository)}@{self.revision}" + (f" ({parts})" if parts else "")
        return self.pip or self.path or f"the {'runner' if self.listed_by else 'user'}'s copy"


def public_url(url: str) -> str:
    """Without the user, password and query, which may hold a key."""
    return re.sub(r"(?<=://)[^/]*@", "", url).partition("?")[0]
