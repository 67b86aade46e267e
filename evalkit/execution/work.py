"""Keeps an agent's work until it is graded, so that only the grading is ever done again."""

import asyncio
import logging
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from evalkit.core.errors import GraderError, SandboxError, SandboxWrecked
from evalkit.execution.context import TrialContext
from evalkit.execution.executor import Job
from evalkit.sandbox import snapshot
from evalkit.store.disk import writing
from evalkit.store.trials import WORK_FILE

_MOST_SEC = 900


async def keep_work(context: TrialContext) -> bool:
    """Store the changes to the agent's sandbox. False if that cannot be done."""
    with tempfile.TemporaryDirectory() as scratch, writing(Path(scratch)):
        try:
            async with asyncio.timeout(_MOST_SEC):
                is_saved = await snapshot.save(context.sandbox, file := Path(scratch, "work"))
        except (SandboxError, SandboxWrecked, TimeoutError) as error:
            # If that matters, the grader will meet it too, and knows whom to blame.
            logging.getLogger("evalkit").debug("The work was not kept: %r", error)
            return False
        if is_saved:
            context.keep_for_trial(WORK_FILE, file)
        return is_saved


@asynccontextmanager
async def work_restored(job: Job, context: TrialContext) -> AsyncIterator[None]:
    """Make the agent's sandbox again for the block's length, from the work that was kept."""
    environment = job.row.agent_environment(job.task)
    if not (environment and (work := context.kept_for_trial(WORK_FILE))):
        raise GraderError(
            "its grading failed, and the agent's work could not be kept for another. "
            f"`--redo {job.row.id}/{job.task.id}` makes a new attempt"
        )
    async with context.reopened(environment):
        if await snapshot.restore(work, context.sandbox):
            context.note_incident("resumed")
        yield
