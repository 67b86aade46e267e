"""The rules of a task that is worked and graded in steps, as Harbor's format has them."""

from math import fsum

from evalkit.core.archives import pack_folders
from evalkit.core.bulk import in_bulk_thread
from evalkit.core.errors import SandboxWrecked, SetupError
from evalkit.core.results import Attempt, Grade
from evalkit.core.task import Step, Task
from evalkit.core.text import one_line
from evalkit.execution.context import TrialContext
from evalkit.sandbox.health import wait_until_healthy
from evalkit.sandbox.memory import checking_host
from evalkit.store.checkpoints import Steps


class StepSequence:
    """Sets each step up in turn, decides whether to go on, and joins the steps' results."""

    def __init__(self, task: Task, context: TrialContext) -> None:
        self._task, self._context = task, context
        self._left, self._grades = list(task.steps), dict[str, Grade]()
        self.attempt = Attempt()
        """The last step's reply, with the first way in which a step was cut short."""

    @property
    def is_at_last(self) -> bool:
        return len(self._left) == 1

    async def set_up_next(self) -> Task | None:
        """Make the sandbox ready for the next step and give its task, or `None` at the end."""
        if not self._left:
            return None
        step = self._left[0]
        self._context.begin_step(step.name)
        so_far = Steps(dict(self._grades), self.attempt, self._context.step_start)
        self._context.checkpoints.steps = so_far
        try:
            async with checking_host(self._context.sandbox):
                await _set_up(step, self._context, is_first=not self._grades)
        except (SetupError, SandboxWrecked) as error:
            if not self._grades:
                raise
            # Set-up may depend on the agent's work. Harbor's mean leaves such a step out.
            self._context.keep("not-run.txt", error.text().encode())
            if isinstance(error, SandboxWrecked):
                self._grades[step.name] = Grade(0.0, error.text(), flag="wrecked")
            elif self._task.step_score == "final":
                self._grades[step.name] = Grade(0.0, error.text())
            return None
        return step.task

    def ending_with(self, attempt: Attempt) -> Attempt:
        """The whole task's attempt, if this is that of its last step."""
        stop = self.attempt.stop
        return Attempt(attempt.reply, attempt.stop if stop == "done" else stop)

    def go_back_to(self, so_far: Steps | None) -> Task:
        """Go on from a checkpoint, and give the task of its step, which is set up already."""
        assert so_far
        self._grades, self.attempt = dict(so_far.grades), so_far.attempt
        self._left = self._left[len(self._grades) :]
        self._context.folder = f"steps/{self._left[0].name}/"
        self._context.step_start, self._context.checkpoints.steps = so_far.start, so_far
        return self._left[0].task

    def finish(self, attempt: Attempt, grade: Grade) -> None:
        """Take the current step's results. A grade below its minimums ends the sequence."""
        step, self.attempt = self._left.pop(0), self.ending_with(attempt)
        self._grades[step.name] = grade
        rewards = {"reward": grade.value} | grade.extras
        is_short = any(rewards.get(name, -1) < least for name, least in step.minimums.items())
        if is_short or grade.flag == "wrecked":
            self._left.clear()

    @property
    def grade(self) -> Grade:
        grades = list(self._grades.values())
        counted = grades[-1:] if self._task.step_score == "final" else grades
        names = {name: None for grade in counted for name in grade.extras}
        steps = list(self._grades.items())[-len(counted) :]
        return Grade(
            fsum(grade.value for grade in counted) / len(counted),
            "\n".join(f"{name}: {it.value:g}, {it.reason}" for name, it in self._grades.items()),
            {name: fsum(g.extras.get(name, 0) for g in counted) / len(counted) for name in names},
            next((grade.flag for grade in grades if grade.flag), None),
            failed_tests=tuple(f"{name}: {test}" for name, it in steps for test in it.failed_tests),
        )


async def _set_up(step: Step, context: TrialContext, *, is_first: bool) -> None:
    from evalkit.graders.verifier.run import emptying

    sandbox = context.sandbox
    if not is_first:
        await sandbox.administer(f"{emptying('/logs/agent')}; {emptying('/logs/artifacts')}")
    if step.files:
        with await in_bulk_thread(pack_folders, step.files) as archive:
            await sandbox.upload(archive, sandbox.workdir)
    if step.files and (step.files / "setup.sh").is_file():
        timeout_sec = sandbox.environment.build_timeout_sec
        result = await sandbox.run(
            "bash setup.sh", user=step.task.agent.user, timeout_sec=timeout_sec
        )
        context.keep("setup.txt", result.output.encode())
        if not result.ok:
            said = one_line(result.output[-300:])
            raise SetupError(f"setup.sh of step {step.name} failed", confidential=f": {said}")
        if await sandbox.has_background_work():
            context.checkpoints.turn_off("its set-up may have started a service")
    if step.healthcheck:
        await wait_until_healthy(sandbox, step.healthcheck)
