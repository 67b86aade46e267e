"""`bash(command)`: a shell in the task's sandbox."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing
from typing import Any, ClassVar

from pydantic import PositiveFloat, PositiveInt

from evalkit.core.context import Context
from evalkit.core.plugins import Function, Tool
from evalkit.core.sandbox import CommandResult
from evalkit.core.task import Task
from evalkit.harness.calls import spec_of


class Bash(Tool):
    can_resume: ClassVar[bool] = True
    needs_sandbox: ClassVar[bool] = True

    timeout: PositiveFloat = 600
    output_limit: PositiveInt = 30_000

    @asynccontextmanager
    async def open(self, task: Task, context: Context) -> AsyncIterator[Sequence[Function]]:
        shell = context.sandbox.shell(user=task.agent.user, variables=task.agent.variables)

        async def run(arguments: dict[str, Any]) -> str:
            return self._report(
                await shell.run(arguments["command"], self.timeout, self.output_limit)
            )

        description = (
            "Run a command in a shell that keeps its directory and variables between calls. "
            f"It gets no input, and is stopped after {self.timeout:g} seconds: "
            "start longer work in the background."
        )
        with closing(shell):
            yield [Function(spec_of("bash", description, command="The command line to run."), run)]

    def _report(self, result: CommandResult) -> str:
        remarks = [result.note] if result.note else []
        if result.timed_out:
            remarks.insert(0, f"The command timed out after {self.timeout:g} seconds.")
        elif not result.ok:
            remarks.insert(0, f"Exit status {result.exit_code}.")
        if not remarks:
            return result.output or "[No output.]"
        return f"{result.output.rstrip()}\n[{' '.join(remarks)}]".lstrip()
