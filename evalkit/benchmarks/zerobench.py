"""ZeroBench's official rule, by which nested braces and padding fail."""

import re

from evalkit.core.context import Context
from evalkit.core.plugins import Grader
from evalkit.core.results import NO_ANSWER, Attempt, Grade
from evalkit.core.task import Task
from evalkit.graders.extraction import grade_answer


class LastBraces(Grader):
    async def grade(self, task: Task, attempt: Attempt, context: Context) -> Grade:
        lines = (line[: line.rfind("}") + 1] for line in attempt.reply.lower().split("\n"))
        if not (found := re.findall(r"\{(.*?)\}", "\n".join(lines))):
            return NO_ANSWER
        is_right = found[-1] == str(task.target).strip().lower()
        return grade_answer(found[-1], is_right)
