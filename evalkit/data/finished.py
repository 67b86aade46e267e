"""The tasks that a run has finished, which a resume recognises by their digests and passes over."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol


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
    has_own_files: bool = False
    """Whether a record has named a file, which then is part of its task."""

    def passes_over(self, id: str, digest: str, group: str | None) -> bool:
        """Whether the task is finished and unchanged. A group of `None` is not checked."""
        stored = self.finished.get(id)
        if not (stored and stored.digest == digest and group in (None, stored.group)):
            return False
        self.digests[id] = digest
        return True
