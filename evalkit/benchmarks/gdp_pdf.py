"""GDP.pdf: criteria in wide columns, and each document as page images alternating with text."""

import asyncio
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from evalkit.core.context import Context
from evalkit.core.digest import sha256_file
from evalkit.core.environment import Mount
from evalkit.core.messages import Image, Message
from evalkit.core.plugins import Reader
from evalkit.core.results import Deviation
from evalkit.core.task import Task
from evalkit.core.text import count
from evalkit.data.cache import entry_for
from evalkit.data.rendering import render_each
from evalkit.documents.pdf import Extractor, draw_pages, page_texts

_CRITERION = re.compile(r"rubric - (\d+)\. criterion")
_LONG_EDGE = 1152
_digest_of = cache(sha256_file)


class Documents(Reader):
    pages: Literal["none", "auto", "docling", "pdfium"] = "none"
    """Puts the pages in the prompt, with text from this extractor. `auto` prefers Docling."""

    @cached_property
    def _extractor(self) -> Extractor:
        is_docling = self.pages == "docling" or (self.pages == "auto" and find_spec("docling"))
        return "docling" if is_docling else "pdfium"

    def fingerprint(self) -> dict[str, Any]:
        return super().fingerprint() | ({} if self.pages == "none" else {"pages": self._extractor})

    def derive(self, fields: Mapping[str, Any]) -> Mapping[str, Any]:
        columns = {int(it[1]): fields[it[0]] for it in map(_CRITERION.fullmatch, fields) if it}
        return {"criteria": [text for _, text in sorted(columns.items()) if (text or "").strip()]}

    def deviations(self, data: Path) -> Sequence[Deviation]:
        if self.pages == "none" or self._extractor == "docling":
            return ()
        return [Deviation("page text", "Docling's, which the extra `docling` installs", "PDFium's")]

    def downloads(self, tasks: Sequence[Task], data: Path) -> Sequence[str]:
        lacking = sum(not entry.is_dir() for entry in self._entries(tasks))
        return [f"nothing, but {count(lacking, 'PDF')} to render"] if lacking else []

    def fetch(self, tasks: Sequence[Task], data: Path) -> Sequence[Mount]:
        render_each(self._entries(tasks), self._render)
        return ()

    async def prepare(self, task: Task, context: Context) -> Task:
        if self.pages == "none":
            return task
        *system, user = task.messages()
        pages = await asyncio.to_thread(lambda: list(_pages(*self._entries([task]))))
        return replace(task, messages=[*system, Message("user", (*user.parts, *pages))].copy)

    def _entries(self, tasks: Sequence[Task]) -> dict[Path, Path]:
        if self.pages == "none":
            return {}
        pdfs = (file for task in tasks for file in task.inputs().values() if isinstance(file, Path))
        return {entry_for("pages", _digest_of(pdf), self._extractor): pdf for pdf in pdfs}

    def _render(self, pdf: Path, folder: Path) -> None:
        draw_pages(pdf, folder, _LONG_EDGE, "px")
        for number, text in enumerate(page_texts(pdf, self._extractor), 1):
            (folder / f"page-{number:04}.txt").write_text(f"[Page {number}]\n{text}", "utf-8")


def _pages(*folders: Path) -> Iterator[str | Image]:
    for picture in (path for folder in folders for path in sorted(folder.glob("*.jpg"))):
        yield Image("image/jpeg", picture.read_bytes())
        yield picture.with_suffix(".txt").read_text("utf-8")
