"""HANDBOOK.md: what its makers' agent does beyond the task folder, and its all-pass flag."""

import re
from dataclasses import replace
from pathlib import Path

from evalkit.core.context import Context
from evalkit.core.environment import HealthCheck
from evalkit.core.errors import GraderError
from evalkit.core.messages import Message
from evalkit.core.plugins import Reader
from evalkit.core.results import Attempt, Grade
from evalkit.core.task import Task
from evalkit.core.text import read_text
from evalkit.data.harbor.folders import folder_of
from evalkit.graders.verifier.grader import VerifierGrader

# As a health check, so that the services are there for any harness, and before the agent's clock.
_START_SERVICES = (
    "[ -e /tmp/services.log ] || { setsid /app/scripts/start.sh --method http --port 8000 "
    ">/tmp/services.log 2>&1 & }; curl -sf http://localhost:8000/health || "
    "{ tail -n 3 /tmp/services.log; false; }"
)
_COUNT = re.compile(r"(?m)^\[sop-verifier\] (\d+)/(\d+) rubrics passed")
_ALL_BUT = 0.9999


class Offices(Reader):
    def finish(self, task: Task, data: Path) -> Task:
        assert task.environment
        system = read_text(folder_of(task.id, data) / "system_prompt.md")
        base = data.resolve().parent / "docker"
        environment = replace(
            task.environment,
            bases={"handbook_base": base} if base.is_dir() else {},
            healthcheck=HealthCheck(_START_SERVICES, 2, 30, 180, 1, 1),
        )
        messages = [Message("system", system), *task.messages()]
        return replace(task, messages=messages.copy, environment=environment)


class AllRubrics(VerifierGrader):
    """The reward is a rounded mean of scores. Only the printed count says whether all passed."""

    async def grade(self, task: Task, attempt: Attempt, context: Context) -> Grade:
        if (grade := await super().grade(task, attempt, context)).flag:
            return grade
        log = context.kept("verifier/test-stdout.txt")
        if not (counts := _COUNT.findall(log.read_text(errors="replace") if log else "")):
            raise GraderError("the verifier did not print how many rubrics passed")
        passed, rubrics = map(int, counts[-1])
        value = 1.0 if passed == rubrics else min(grade.value, _ALL_BUT)
        reason = f"{passed} of {rubrics} rubrics passed"
        return Grade(value, reason, grade.extras, failed_tests=grade.failed_tests)
