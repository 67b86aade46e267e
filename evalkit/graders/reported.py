"""Takes the score that a benchmark's own runner gave."""

from evalkit.core.context import Context
from evalkit.core.errors import GraderError
from evalkit.core.plugins import Grader
from evalkit.core.results import Attempt, Grade
from evalkit.core.task import Task

SCORE_FILE = "runner/score"


class Reported(Grader):
    async def grade(self, task: Task, attempt: Attempt, context: Context) -> Grade:
        if kept := context.kept(SCORE_FILE):
            return Grade(score := float(kept.read_text()), f"the runner gave {score:g}")
        if attempt.stop == "timed_out":
            return Grade(0.0, "the runner was stopped at the time limit", flag="timed_out")
        if attempt.stop == "stopped":
            return Grade(0.0, "the runner was stopped before it gave a score", flag="no_answer")
        raise GraderError("the grader 'reported' needs an official runner as the row's harness")
