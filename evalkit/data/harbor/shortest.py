"""The shortest task folders of a set, for a first look that downloads no others."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from evalkit.catalog.source import DataSource, public_url
from evalkit.core.digest import rank
from evalkit.core.text import count
from evalkit.data.cache import entry_for, filled
from evalkit.data.fetch import git
from evalkit.data.harbor.config import read_task_file
from evalkit.data.harbor.folders import folders_by_id
from evalkit.data.harbor.task import TASK_FILE


@dataclass(frozen=True)
class Shortest:
    source: DataSource
    number: int

    @classmethod
    def of(cls, source: DataSource, number: int) -> "Shortest | None":
        """`None` for data whose tasks do not say how long they take."""
        return cls(source, number) if source.is_task_folders and not source.hub else None

    def among(self, data: Path) -> list[str]:
        folders = folders_by_id(data)
        return sorted(folders, key=lambda id: (*_cost(folders[id]), rank(0, id)))[: self.number]

    @property
    def is_cached(self) -> bool:
        return self._entry("index").is_dir() and self._entry(str(self.number)).is_dir()

    def fetch(self) -> tuple[Path, list[str]]:
        """A folder with those tasks alone, and the ids of all."""
        index = self._check_out("index", f"every {TASK_FILE}", [f"**/{TASK_FILE}"])
        folders = folders_by_id(index)
        # With their namesakes, on which a task's id depends.
        names = {folders[id].name for id in self.among(index)}
        chosen = [path.relative_to(index) for path in folders.values() if path.name in names]
        patterns = [git.literally(path.as_posix()) for path in chosen]
        title = count(len(chosen), "task")
        return self._check_out(str(self.number), title, patterns), list(folders)

    def _check_out(self, part: str, title: str, patterns: list[str]) -> Path:
        repo, inside = self.source.git or "", self.source.path or ""
        check_out = partial(
            git.check_out,
            repo,
            self.source.revision or "",
            inside,
            only=patterns,
            beside=self.source.beside,
        )
        tree = filled(self._entry(part), f"{title} of {public_url(repo)}", check_out)
        return (tree / inside).resolve()

    def _entry(self, part: str) -> Path:
        source = self.source
        return entry_for("git", public_url(source.git or ""), source.revision, source.path, part)


def _cost(folder: Path) -> tuple[float, ...]:
    """Those that any machine can run come first."""
    file = read_task_file(folder / TASK_FILE)
    needs = file.environment
    is_large = needs.cpus > 2 or needs.memory_mb > 8192
    estimates = [value for key, value in file.metadata.items() if key.startswith("expert_time")]
    estimate = next((value for value in estimates if isinstance(value, int | float)), 0)
    return needs.gpus, bool(file.verifier.env), is_large, file.agent.timeout_sec or 0, estimate
