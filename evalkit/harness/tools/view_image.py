"""`view_image(path)`: shows the model a picture from its sandbox."""

import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, ClassVar

from evalkit.core.archives import ArchiveTooLarge, read_files
from evalkit.core.context import Context
from evalkit.core.errors import UsageError
from evalkit.core.images import image_of
from evalkit.core.messages import Content
from evalkit.core.plugins import Function, Tool
from evalkit.core.task import Task
from evalkit.harness.calls import spec_of

_MOST_BYTES = 50 << 20


class ViewImage(Tool):
    can_resume: ClassVar[bool] = True
    needs_sandbox: ClassVar[bool] = True

    @asynccontextmanager
    async def open(self, task: Task, context: Context) -> AsyncIterator[Sequence[Function]]:
        async def view(arguments: dict[str, Any]) -> Content:
            try:
                return (image_of(await _read(arguments["path"], context)),)
            except (UsageError, ArchiveTooLarge) as error:
                return f"Error: {error}."

        yield [Function(spec_of("view_image", "Look at an image.", path="The image's file."), view)]


async def _read(path: str, context: Context) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch, "image.tar")
        if Path(path).name and "\0" not in path and await context.sandbox.download(path, archive):
            if archive.stat().st_size > _MOST_BYTES:
                raise UsageError(f"the file is over {_MOST_BYTES >> 20} MB")
            for name, file in read_files(archive):
                if name == Path(path).name:
                    return file.read()
    raise UsageError("there is no such file")
