"""The documents that an agent leaves in a folder, read in a sandbox of their own."""

import asyncio
import posixpath
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec
from pydantic import NonNegativeInt

from evalkit.catalog.judges import DEFAULT_JUDGE
from evalkit.core.archives import ArchiveTooLarge, read_files
from evalkit.core.bulk import in_bulk_thread, scratch_folder
from evalkit.core.context import Context
from evalkit.core.environment import Environment, Resources
from evalkit.core.errors import GraderError
from evalkit.core.paths import bundled
from evalkit.core.plugins import Grader
from evalkit.core.results import Attempt, Grade
from evalkit.core.task import Task
from evalkit.core.text import count, one_line

OFFICE = Environment(build=bundled("images/office"), resources=Resources(memory_mb=4096))
KEPT_FOLDER = "documents/"
INDEX, QUESTION = "documents.json", "question.txt"
_ARCHIVE, _READ = "deliverables.tar", "/tmp/read"


class Document(msgspec.Struct):
    name: str
    text: str
    redlined: str
    """With its tracked changes shown, and not accepted."""
    pages: list[str]


async def collect_folder(folder: str, context: Context) -> None:
    async with scratch_folder() as scratch:
        try:
            if await context.sandbox.download(folder, archive := Path(scratch, _ARCHIVE)):
                await context.keep_file(_ARCHIVE, archive)
        except ArchiveTooLarge as error:
            raise GraderError(f"{folder} is {error}; raise `sandbox.download_limit_mb`") from None


async def read_documents(folder: str, context: Context, pages: int = 0) -> list[Document]:
    """Their text and pictures are kept too."""
    if not (archive := context.kept(_ARCHIVE)) or not any(read_files(archive)):
        return []
    async with context.open_sandbox(OFFICE) as sandbox:
        with archive.open("rb") as file:
            await sandbox.upload(file, "/tmp/work")
        work = shlex.quote(f"/tmp/work/{posixpath.basename(folder.rstrip('/'))}")
        done = await sandbox.run(f"python3 /opt/read_documents.py {work} {_READ} {pages}")
        if not done.ok:
            said = one_line(done.output[-300:])
            raise GraderError("the deliverables could not be read", confidential=f": {said}")
        async with scratch_folder() as scratch:
            await sandbox.download(_READ, packed := Path(scratch, "read.tar"))
            for name, content in read_files(packed):
                context.keep(KEPT_FOLDER + name, content.read())
                await asyncio.sleep(0)  # Each is small, but there may be thousands of pages.
    index = context.kept(KEPT_FOLDER + INDEX)
    assert index
    return documents_in(index)


def documents_in(index: Path) -> list[Document]:
    return msgspec.json.decode(index.read_bytes(), type=list[Document])


class Delivered(Grader):
    """Only notes that there is work. `evalkit arena` compares it with other runs'."""

    folder: str = "/app/output"
    pages: NonNegativeInt = 20
    """Of each document."""
    judge: str = DEFAULT_JUDGE
    """For the arena."""

    def needs(self, task: Task) -> Literal["files"]:
        return "files"

    def environments(self, task: Task) -> Sequence[Environment]:
        return [OFFICE]

    async def collect(self, task: Task, context: Context) -> None:
        await collect_folder(self.folder, context)

    async def grade(self, task: Task, attempt: Attempt, context: Context) -> Grade:
        context.keep(QUESTION, task.prompt.encode())
        if documents := await read_documents(self.folder, context, self.pages):
            return Grade(1.0, f"{count(len(documents), 'file')} delivered")
        return Grade(0.0, f"{self.folder} holds no file", flag="no_answer")


async def keep_file(context: Context, path: str, name: str) -> None:
    """Keep one plain file of the agent's sandbox, if it is there. Raises `ArchiveTooLarge`."""
    async with scratch_folder() as scratch:
        archive, copy = scratch / "archive", scratch / "copy"
        is_there = await context.sandbox.download(path, archive)
        if is_there and await in_bulk_thread(_extract, archive, Path(path).name, copy):
            await context.keep_file(name, copy)


def _extract(archive: Path, name: str, target: Path) -> bool:
    for found, content in read_files(archive):
        if found == name:
            with target.open("wb") as file:
                shutil.copyfileobj(content, file)
            return True
    return False
