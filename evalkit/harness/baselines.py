"""Harnesses that call no model. On a sound task set the oracle scores 100, and nop 0."""

from typing import ClassVar

from evalkit.core.archives import pack_folders
from evalkit.core.bulk import in_bulk_thread
from evalkit.core.context import Context
from evalkit.core.errors import UnmetNeed
from evalkit.core.messages import Message
from evalkit.core.plugins import Harness
from evalkit.core.results import Attempt
from evalkit.core.task import Task

_SCRIPT = "/solution/solve.sh"


class Oracle(Harness):
    """Runs the task's reference solution, or else replies with its target."""

    calls_model: ClassVar[bool] = False

    def needs_sandbox(self, task: Task | None) -> bool:
        return task is not None and any(part.solution for part in task.parts)

    def check(self, task: Task) -> None:
        for part in task.parts:
            if part.solution is None and part.target is None:
                raise UnmetNeed("it has no reference solution for the oracle to run")
            if part.solution and part.solution.unmet:
                raise UnmetNeed(part.solution.unmet)

    async def run(self, task: Task, context: Context) -> Attempt:
        if task.solution is None:
            reply = str(task.target[0] if isinstance(task.target, list) else task.target)
            context.record(*task.messages(), Message("assistant", reply))
            return Attempt(reply)
        sandbox = context.sandbox
        context.record(*task.messages())
        with await in_bulk_thread(pack_folders, task.solution.folder) as archive:
            await sandbox.upload(archive, "/solution")
        await sandbox.administer(f"chmod +x {_SCRIPT}")
        variables = {
            "DEBIAN_FRONTEND": "noninteractive",
            **task.agent.variables,
            **task.solution.variables,
        }
        result = await sandbox.run(_SCRIPT, user=task.agent.user, variables=variables)
        context.keep("agent/oracle.txt", result.output.encode())
        reply = f"The reference solution exited with status {result.exit_code}."
        context.record(Message("assistant", reply))
        return Attempt(reply)


class Nop(Harness):
    """Does nothing."""

    calls_model: ClassVar[bool] = False

    async def run(self, task: Task, context: Context) -> Attempt:
        context.record(*task.messages())
        return Attempt()
