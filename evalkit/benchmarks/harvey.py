"""Harvey's Legal Agent Benchmark: a folder of documents for each task, and named deliverables."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from evalkit.core.context import Context
from evalkit.core.environment import Environment
from evalkit.core.errors import UsageError
from evalkit.core.plugins import Reader
from evalkit.core.results import Attempt
from evalkit.core.task import Task
from evalkit.core.text import read_text
from evalkit.graders.deliverables import OFFICE, Document, collect_folder, read_documents
from evalkit.graders.rubric import Rubric

_OUTPUT = "/app/output"


class Matters(Reader):
    without: tuple[str, ...] = ()
    """Practice areas to leave out."""

    def rows(self, data: Path) -> Iterator[dict[str, Any]]:
        for file in sorted(data.rglob("task.json")):
            place = file.parent.relative_to(data)
            if "documents" in place.parts or set(place.parts[:1]) & set(self.without):
                continue
            try:
                task = json.loads(read_text(file))
                names = [name for it in task["criteria"] for name in it.get("deliverables") or ()]
                fields = {key: task[key] for key in ("title", "instructions", "criteria")}
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                raise UsageError(f"{file} is not a task of this benchmark: {error!r}.") from None
            yield fields | {
                "id": place.as_posix(),
                "area": (*place.parts, "")[0] or "none",
                "documents": f"{place}/documents" if (file.parent / "documents").is_dir() else "",
                "deliverables": list(dict.fromkeys(names)),
            }


class DeliverableRubric(Rubric):
    def needs(self, task: Task) -> Literal["files"]:
        return "files"

    def environments(self, task: Task) -> Sequence[Environment]:
        return [OFFICE]

    async def collect(self, task: Task, context: Context) -> None:
        await collect_folder(_OUTPUT, context)

    def criteria_of(self, task: Task) -> list[str]:
        """With their titles, which the makers' judge sees too."""
        pairs = zip(task.fields["criteria"], super().criteria_of(task), strict=True)
        return [f"{it['title']}: {text}" if it.get("title") else text for it, text in pairs]

    async def work_for_each(
        self, criteria: int, task: Task, attempt: Attempt, context: Context
    ) -> list[str]:
        # Artificial Analysis gives nothing to an agent that runs out of turns.
        if attempt.stop == "step_limit" or not (found := await read_documents(_OUTPUT, context)):
            return []
        named = match_deliverables(task.fields["deliverables"], found)
        return [_shown(criterion, named, found) for criterion in task.fields["criteria"]]


def _shown(criterion: dict[str, Any], named: dict[str, Document], documents: list[Document]) -> str:
    is_redlined = (criterion.get("evaluation_options") or {}).get("include_docx_redlines")
    wanted = {name: named.get(name) for name in criterion.get("deliverables") or ()}
    parts = []
    for name, found in (wanted or {it.name: it for it in documents}).items():
        text = (found.redlined if is_redlined else found.text) if found else "[Not delivered.]"
        parts.append(f"# File: {name}\n\n{text}")
    return "\n\n".join(parts)


def match_deliverables(names: Sequence[str], documents: list[Document]) -> dict[str, Document]:
    """Each file stands for one deliverable at most, and the surest matches are made first."""
    named, left = dict[str, Document](), list(documents)
    for find in (_at_its_path, _in_any_folder, _most_alike):
        for name in names:
            if name not in named and (found := find(name, left)):
                named[name] = found
                left.remove(found)
    return named


def _at_its_path(name: str, documents: list[Document]) -> Document | None:
    return next((it for it in documents if it.name == name), None)


def _in_any_folder(name: str, documents: list[Document]) -> Document | None:
    return next((it for it in documents if PurePosixPath(it.name).name == name), None)


def _most_alike(name: str, documents: list[Document]) -> Document | None:
    """The only file of its kind, else the one whose name shares the most words."""
    suffix = PurePosixPath(name).suffix.lower()
    # To the makers, a file named `output` is an export of the conversation.
    named = (it for it in documents if PurePosixPath(it.name).stem.lower() != "output")
    alike = [it for it in named if PurePosixPath(it.name).suffix.lower() == suffix]
    if len(alike) > 1:
        alike = [it for it in alike if _words(name) & _words(it.name)]
    return max(alike, key=lambda it: len(_words(name) & _words(it.name)), default=None)


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", PurePosixPath(name).stem.lower()))
