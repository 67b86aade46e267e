"""A case's reference solid, as a picture for the model and as voxels for the grader."""

import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

import msgspec

from evalkit.benchmarks.benchcad import workshop
from evalkit.core.context import Context
from evalkit.core.digest import digest_folder, digest_value
from evalkit.core.environment import Environment
from evalkit.core.errors import GraderError
from evalkit.core.messages import Image, Message
from evalkit.core.paths import cache_dir, write_cache_file
from evalkit.core.plugins import Reader
from evalkit.core.task import Task


class Reference(msgspec.Struct):
    png: bytes
    voxels: bytes


async def reference_of(task: Task, context: Context) -> Reference:
    program = workshop.exporting(str(task.target))
    entry = cache_dir() / "benchcad" / digest_value([_image_digest(), program])
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.msgpack.decode(entry.read_bytes(), type=Reference)
    try:
        step = await workshop.ReferenceWorkshop.do("build", program, context)
        reference = Reference(
            png=await workshop.ReferenceWorkshop.do("draw", step, context),
            voxels=await workshop.ReferenceWorkshop.do("voxelise", step, context),
        )
    except workshop.JobFailed as failure:
        raise GraderError(
            f"the reference solid is broken: {failure.reason}. "
            f"`--exclude-task {task.id}` leaves it out"
        ) from None
    write_cache_file(entry, msgspec.msgpack.encode(reference))
    return reference


@cache
def _image_digest() -> str:
    return digest_folder(workshop.IMAGE)


class Views(Reader):
    """Shows the model its target, drawn as the official runner does: the data has only previews."""

    def environments(self, task: Task) -> Sequence[Environment]:
        return [workshop.ENVIRONMENT]

    async def prepare(self, task: Task, context: Context) -> Task:
        png = (await reference_of(task, context)).png
        *system, user = task.messages()
        messages = [*system, Message("user", (*user.parts, Image("image/png", png)))]
        return replace(
            task, messages=messages.copy, inputs=lambda: {**task.inputs(), **_files(png)}
        )


def _files(png: bytes) -> dict[str, bytes]:
    """The picture, and its quarters in reading order."""
    import PIL.Image

    sheet = PIL.Image.open(io.BytesIO(png))
    half = sheet.width // 2
    files = {"target.png": png}
    for number in range(4):
        top, left = (half * place for place in divmod(number, 2))
        sheet.crop((left, top, left + half, top + half)).save(view := io.BytesIO(), "PNG")
        files[f"view_{number}.png"] = view.getvalue()
    return files
