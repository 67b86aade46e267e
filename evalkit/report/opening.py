"""Finds a kept file, or a file inside a kept archive, by its name or the end of it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from evalkit.core.errors import UsageError, suggest
from evalkit.core.text import count, one_line, some_of
from evalkit.report.kept import DAMAGED, is_archive, members_of
from evalkit.report.trials import WITHHELD, ShownTrial


@dataclass(frozen=True)
class KeptFile:
    name: str
    path: Path
    member: str | None = None
    """Its name inside the archive that the other two stand for."""

    def __str__(self) -> str:
        return self.name if self.member is None else f"{self.name}/{self.member}"

    @contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        try:
            with ExitStack() as stack:
                if self.member is None:
                    yield stack.enter_context(self.path.open("rb"))
                    return
                members = stack.enter_context(members_of(self.name, self.path))
                file = {it.name: it for it in members}[self.member].open()
                assert file
                yield file
        except BrokenPipeError:
            raise
        except DAMAGED as error:
            raise UsageError(f"Cannot copy {self}: {one_line(str(error))}.") from None


def find_file(tries: Sequence[ShownTrial], given: str) -> KeptFile:
    """The one file of these tries that is meant. Archives are opened only if no kept file is."""
    if all(it.is_withheld for it in tries):
        raise UsageError(WITHHELD)
    named = [(name, path) for shown in tries for name, path in shown.files().items()]
    if any(name == given and path is None for name, path in named):
        raise UsageError(f"{given} is lost: it is no longer in the run's folder `files`.")
    kept = [KeptFile(name, path) for name, path in dict.fromkeys(named) if path]
    if not (found := _matching(kept, given)):
        kept += [member for it in kept if is_archive(it.name) for member in _inside(it)]
        found = _matching(kept, given)
    if not found:
        raise UsageError(f"The trial kept no file '{given}'. {suggest(given, {*map(str, kept)})}")
    if len(names := sorted({*map(str, found)})) > 1:
        fits = count(len(names), "file")
        raise UsageError(f"'{given}' fits {fits}: {some_of(names)}. Give more of the name.")
    if len(found) > 1:
        raise UsageError(f"Several trials kept {found[0]}. Choose one with --repeat, or ROW/TASK.")
    return found[0]


def _matching(files: Sequence[KeptFile], given: str) -> list[KeptFile]:
    exact = [it for it in files if str(it) == given]
    return exact or [it for it in files if str(it).endswith(f"/{given.lstrip('/')}")]


def _inside(archive: KeptFile) -> list[KeptFile]:
    with suppress(*DAMAGED), members_of(archive.name, archive.path) as members:
        names = dict.fromkeys(it.name for it in members)
        return [KeptFile(archive.name, archive.path, name) for name in names]
    return []
