"""APEX-Agents: tasks that mount a shared world, and a grader that writes 0 when it fails."""

import json
from dataclasses import replace
from pathlib import Path

from evalkit.core.context import Context
from evalkit.core.errors import GraderError
from evalkit.core.plugins import Reader
from evalkit.core.results import Attempt, Grade
from evalkit.core.task import Task
from evalkit.core.text import one_line
from evalkit.graders.verifier.grader import VerifierGrader

# The makers' agent stops itself then. The tasks allow more, for its set-up.
_AGENT_SEC = 10_800
_DETAILS = "verifier/grade_details.json"


class Worlds(Reader):
    def finish(self, task: Task, data: Path) -> Task:
        limit = min(task.agent.timeout_sec or _AGENT_SEC, _AGENT_SEC)
        task = replace(task, agent=replace(task.agent, timeout_sec=limit))
        if not (task.environment and (compose := task.environment.compose)):
            return task
        worlds = compose.parents[3] / "worlds"
        # Docker would mount an empty folder in its place, and the agent would find nothing.
        if b"../../../worlds/" in compose.read_bytes() and not _has_world(task, worlds):
            return replace(task, unmet=f"its world is missing: download it into {worlds}")
        return replace(task, environment=replace(task.environment, shared_folders=(worlds,)))


def _has_world(task: Task, worlds: Path) -> bool:
    """A world's folder has its id in its name."""
    wanted = str(task.fields.get("world_id", ""))
    return worlds.is_dir() and any(wanted in world.name for world in worlds.iterdir())


class CompletedGrading(VerifierGrader):
    async def grade(self, task: Task, attempt: Attempt, context: Context) -> Grade:
        grade = await super().grade(task, attempt, context)
        if not grade.value and not grade.flag and (path := context.kept(_DETAILS)):
            details = json.loads(path.read_bytes())
            if (status := details["grading_run_status"]) != "completed":
                cause = details["scoring_results"]["scoring_method_result_values"].get("error")
                raise GraderError(
                    f"the makers' grading ended with the status '{status}', and wrote 0",
                    confidential=f": {one_line(str(cause), 300)}",
                )
        return grade
