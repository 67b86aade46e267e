"""Runs the reply's Python code and the row's tests, in a sandbox of their own."""

import re
import secrets
from collections.abc import Sequence
from typing import Any

from pydantic import PositiveFloat

from evalkit.core.archives import pack_files
from evalkit.core.context import Context
from evalkit.core.environment import Environment, Resources
from evalkit.core.errors import SandboxWrecked, SetupError, UsageError
from evalkit.core.plugins import Grader
from evalkit.core.results import NO_ANSWER, Attempt, Grade
from evalkit.core.task import Task
from evalkit.core.templates import Template, render_text
from evalkit.core.text import one_line
from evalkit.graders.code_blocks import extract_code
from evalkit.graders.extraction import READING
from evalkit.graders.failing_tests import OUTPUT_FILE, in_output, names_of

_FOLDER = "/tmp/graded"
_RUNNER = re.compile(r"\b(?:unittest|pytest)\b")
_FRAME_OF_TESTS = re.compile(r'(?m)^  File "tests\.py", line (\d{1,9}), in ')
# The tests and the token are gone from the disk before the reply's code runs. Only reaching the
# end prints the token, so code that exits early with status 0 does not pass.
_DRIVER = """\
import os

def take(name):
    with open(name, encoding="utf-8") as file:
        text = file.read()
    os.remove(name)
    return text

def main(tests, token, solution):
    names = {"__name__": "solution"}
    exec(compile(solution, "solution.py", "exec"), names)
    exec(compile(tests, "tests.py", "exec"), names)
    os.write(1, token.encode())
    os._exit(0)

main(take("tests.py"), take("token"), take("solution.py"))
"""


class Code(Grader):
    tests: Template
    """Python that raises if the code is wrong. It sees the names that the code defines."""
    image: str | None = None
    timeout: PositiveFloat = 30

    def fingerprint(self) -> dict[str, Any]:
        return super().fingerprint() | READING

    def templates(self) -> Sequence[str]:
        return [self.tests]

    def environments(self, task: Task) -> Sequence[Environment]:
        return [Environment(image=self.image, resources=Resources(cpus=1, memory_mb=1024))]

    def check(self, task: Task) -> None:
        tests = render_text(self.tests, task.fields)
        try:
            compile(tests, "tests", "exec")
        except SyntaxError as error:
            raise UsageError(f"the tests are not valid Python: {error.msg}.") from None
        if not tests.strip():
            raise UsageError("the tests are empty.")

    def shown_target(self, task: Task) -> str:
        return render_text(self.tests, task.fields)

    async def grade(self, task: Task, attempt: Attempt, context: Context) -> Grade:
        tests = render_text(self.tests, task.fields)
        if not (code := extract_code(attempt.reply, tests)):
            return NO_ANSWER
        token = secrets.token_hex(16)
        files = {"driver.py": _DRIVER, "solution.py": code, "tests.py": tests, "token": token}
        async with context.open_sandbox(self.environments(task)[0]) as sandbox:
            if not (await sandbox.run("command -v python3")).ok:
                raise SetupError("the sandbox has no python3 to run the reply's code with")
            await sandbox.upload(
                pack_files({n: text.encode() for n, text in files.items()}), _FOLDER
            )
            await sandbox.administer(f"chmod 777 {_FOLDER}")
            try:
                result = await sandbox.run(
                    f"cd {_FOLDER} && python3 driver.py", timeout_sec=self.timeout
                )
            except SandboxWrecked:
                return Grade(0.0, "the code wrecked its sandbox", flag="wrecked")
        if token in result.output:
            return Grade(1.0, "the tests passed")
        if result.output:
            context.keep(f"verifier/{OUTPUT_FILE}", result.output.encode(errors="replace"))
        if result.timed_out:
            return Grade(0.0, f"the code ran for more than {self.timeout:g} s", flag="timed_out")
        last_line = result.output.strip().rpartition("\n")[2]
        reason = one_line(last_line) or "the code exited before the tests had ended"
        # Unless the tests call a runner, whatever looks like one's report is the reply's own.
        named = names_of(in_output(result.output)) if _RUNNER.search(tests) else ()
        return Grade(0.0, reason, failed_tests=named or _failed_line(tests, result.output))


def _failed_line(tests: str, traceback: str) -> tuple[str, ...]:
    """The line of the tests at which they stopped, since a bare assertion has no other name."""
    lines = dict(enumerate(tests.split("\n"), 1))
    reached = _FRAME_OF_TESTS.findall(traceback)
    line = lines.get(int(reached[-1])) if reached else None
    return (one_line(line, 200),) if line else ()
