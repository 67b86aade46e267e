"""The tasks that a run has finished, which a resume recognises by their digests and passes over."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from evalkit.core.digest import digest_folder, sha256_file


class StoredTask(Protocol):
    @property
    def digest(self) -> str: ...

    @property
    def group(self) -> str: ...


@dataclass
class Reading:
    """What one reading of the data may pass over, and what it has found."""

    finished: Mapping[str, StoredTask] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    """Of every task that was read or passed over, in the data's order."""
    files: dict[str, str] = field(default_factory=dict)
    """The digest of each file or folder that a record has named."""

    def digest_of_file(self, path: str) -> str:
        """Each is read once, however many tasks share it."""
        if path not in self.files:
            try:
                self.files[path] = sha256_file(path)
            except IsADirectoryError:
                self.files[path] = digest_folder(Path(path))
        return self.files[path]

    def passes_over(self, id: str, digest: str, group: str | None) -> bool:
        """Whether the task is finished and unchanged. A group of `None` is not checked."""
        stored = self.finished.get(id)
        if not (stored and stored.digest == digest and group in (None, stored.group)):
            return False
        self.digests[id] = digest
        return True
