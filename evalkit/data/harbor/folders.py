"""Finds task folders at any depth, or the shortest of them, for a look that downloads no others."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

from evalkit.catalog.source import DataSource, public_url
from evalkit.core.digest import digest_folder, rank
from evalkit.core.errors import UsageError
from evalkit.core.task import Task
from evalkit.core.text import count
from evalkit.data.cache import entry_for, filled
from evalkit.data.fetch import git
from evalkit.data.finished import Reading
from evalkit.data.harbor.config import read_task_file
from evalkit.data.harbor.task import TASK_FILE, TaskFolder

_SIGNS_OF_A_TASK = ("instruction.md", "task.yaml")


def load_tasks(
    folder: Path, allowed_variables: Collection[str], reading: Reading | None = None
) -> list[Task]:
    tasks, top, reading = [], folder.resolve(), reading or Reading()
    with _naming_unreadable_files():
        for id, path in folders_by_id(folder).items():
            if id in reading.finished and reading.passes_over(id, digest_folder(path), None):
                continue
            above = path.relative_to(top).parts[:-1]
            tasks.append(TaskFolder(path, allowed_variables).task(id, above[0] if above else ""))
            reading.digests[id] = tasks[-1].digest
    return tasks


def layout_of(folder: Path) -> list[tuple[str, ...]]:
    """Where each task lies in the folder."""
    depth = len(folder.resolve().parts)
    return [path.parts[depth:] for path in folders_by_id(folder).values()]


def folders_by_id(folder: Path) -> dict[str, Path]:
    """A task's id is its folder's name, or its path where two share a name."""
    if not folder.is_dir():
        raise UsageError(f"{folder} should be a folder that holds task folders.")
    with _naming_unreadable_files():
        found = list(_task_folders(top := folder.resolve(), top, set()))
    names = Counter(path.name for path in found)
    return {p.name if names[p.name] == 1 else p.relative_to(top).as_posix(): p for p in found}


def folder_of(task_id: str, data: Path) -> Path:
    return _remembered(data)[task_id]


_remembered = lru_cache(maxsize=1)(folders_by_id)


@contextmanager
def _naming_unreadable_files() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename}: {error.strerror}.") from None


def _task_folders(folder: Path, real: Path, seen: set[Path]) -> Iterator[Path]:
    """`real` is the folder without links. Resolving each folder anew would double the time."""
    if real in seen:
        return
    seen.add(real)
    if (folder / TASK_FILE).is_file():
        yield folder
    elif (folder / "tests").is_dir() and any((folder / name).exists() for name in _SIGNS_OF_A_TASK):
        # To pass over it would shrink the benchmark without a word.
        raise UsageError(f"{folder} looks like a task, but has no {TASK_FILE}. Add one.")
    else:
        for child in sorted(folder.iterdir()):
            if child.is_dir() and not child.name.startswith("."):
                inside = child.resolve() if child.is_symlink() else real / child.name
                yield from _task_folders(child, inside, seen)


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
