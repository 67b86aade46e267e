"""The official voxel IoU between the model's solid and the reference."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from pydantic import PositiveFloat

from evalkit.benchmarks.benchcad import workshop
from evalkit.benchmarks.benchcad.references import reference_of
from evalkit.core.archives import ArchiveTooLarge
from evalkit.core.context import Context
from evalkit.core.environment import Environment
from evalkit.core.errors import UsageError
from evalkit.core.plugins import Grader
from evalkit.core.results import Attempt, Grade
from evalkit.core.task import Task
from evalkit.graders.deliverables import keep_file

_KEPT = "program.py"
_MOST_BYTES = 16 << 20


class VoxelIou(Grader):
    file: str | None = None
    """Where an agent leaves its program. If that is absent, the program is taken from the reply."""
    timeout: PositiveFloat = 300

    def needs(self, task: Task) -> Literal["reply", "files"]:
        return "files" if self.file else "reply"

    def environments(self, task: Task) -> Sequence[Environment]:
        return [workshop.ENVIRONMENT]

    def check(self, task: Task) -> None:
        if not isinstance(task.target, str):
            raise UsageError("the target must be the reference's CadQuery program.")

    async def collect(self, task: Task, context: Context) -> None:
        if self.file:
            with suppress(ArchiveTooLarge):
                await keep_file(context, self.file, _KEPT)

    async def grade(self, task: Task, attempt: Attempt, context: Context) -> Grade:
        reference = await reference_of(task, context)
        if (kept := context.kept(_KEPT)) and kept.stat().st_size > _MOST_BYTES:
            return Grade(0.0, f"the program is over {_MOST_BYTES >> 20} MB", {"built": 0})
        program = (
            kept.read_text("utf-8-sig", "replace") if kept else workshop.program_in(attempt.reply)
        )
        if not program.strip():
            return Grade(0.0, "there is no program", flag="no_answer")
        try:
            step = await workshop.AnswerWorkshop.do(
                "build", workshop.exporting(program), context, self.timeout
            )
            voxels = await workshop.AnswerWorkshop.do("voxelise", step, context)
        except workshop.JobFailed as failure:
            flag: Literal["timed_out"] | None = "timed_out" if failure.timed_out else None
            return Grade(0.0, f"the program made no solid: {failure.reason}", {"built": 0}, flag)
        ours, theirs = int.from_bytes(voxels), int.from_bytes(reference.voxels)
        both, either = (ours & theirs).bit_count(), (ours | theirs).bit_count()
        return Grade(both / either, f"{both:,} of {either:,} voxels are shared", {"built": 1})
