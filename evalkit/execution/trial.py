"""One try of a trial, from top to bottom: prepare, open, attempt, store, grade, store."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from dataclasses import replace
from math import isfinite
from typing import get_args

from evalkit.core import errors
from evalkit.core.archives import pack_inputs
from evalkit.core.results import Attempt, Flag, Grade, Stop
from evalkit.core.sandbox import Sandbox
from evalkit.core.task import Task
from evalkit.core.text import one_line
from evalkit.execution.context import TrialContext
from evalkit.execution.executor import Attempted, Graded, Job, ModelReleased, WorkBegan
from evalkit.execution.steps import StepSequence
from evalkit.graders.audit import audited
from evalkit.planning.plan import PlannedRow
from evalkit.sandbox.load import PROCESS_LIMIT, LoadMeter

_log = logging.getLogger("evalkit")
_STOPS: dict[type[errors.EvalkitError], Stop] = {
    errors.ContextOverflow: "overflow",
    errors.ContentFiltered: "filtered",
    errors.SandboxWrecked: "wrecked",
}
_Watch = Callable[[Awaitable[Attempt]], Awaitable[Attempt]]


async def run_trial(job: Job, context: TrialContext) -> None:
    """Attempt a job and store the attempt. Grade it too, if that needs the live sandbox.

    Any other attempt is graded later by `grade_stored`, when it holds no sandbox and no slot.
    """
    row, task = job.row, await _prepare(job, context)
    async with context.admitted(row.agent_environment(task)):
        context.send(WorkBegan())
        if task.steps:
            steps = StepSequence(task, context)
            while part := await steps.set_up_next():
                attempt = await _attempt(row, part, context)
                if steps.is_at_last:
                    context.send(ModelReleased())
                steps.finish(attempt, await _grade(row, part, attempt, context))
            context.send(Attempted(steps.attempt))
            context.send(Graded(steps.grade))
            return
        attempt = await _attempt(row, task, context)
        context.send(Attempted(attempt))
        if row.is_graded_live(task):
            context.send(Graded(await _grade(row, task, attempt, context)))


async def grade_stored(job: Job, attempt: Attempt, context: TrialContext) -> None:
    """Grade an attempt from what the run folder holds of it, and store the grade."""
    context.send(Graded(await _grade(job.row, job.task, attempt, context)))


async def _prepare(job: Job, context: TrialContext) -> Task:
    """Bring in every image, and give the task with the inputs that its reader makes.

    The grader's images come now too: an attempt that cannot be graded is not worth paying for.
    """
    for environment in job.row.environments(job.task):
        await context.prepare(environment)
        if environment.user_namespaces:
            async with context.open_sandbox(environment):
                pass  # Only an open sandbox shows whether the kernel allows them.
    return await job.row.benchmark.reader.prepare(job.task, context)


async def _attempt(row: PlannedRow, task: Task, context: TrialContext) -> Attempt:
    """Run the harness within the task's time limit, and keep the files that grading will need."""
    meter = await _furnish(row, task, context) if context.agent_sandbox else None
    async with _watching_host(context.sandbox) if meter else nullcontext():
        with blaming(errors.TrialError):
            try:
                async with (
                    context.clock.limit(row.time_limit(task)) as limit,
                    _judge_for_agent(row, task, context) as (given, watch),
                ):
                    attempt = await watch(row.harness.run(given, context))
            except TimeoutError:
                if not limit.expired():
                    raise
                attempt = _cut_short(row, "timed_out", context)
            except tuple(_STOPS) as outcome:
                stop = next(it for kind, it in _STOPS.items() if isinstance(outcome, kind))
                attempt = _cut_short(row, stop, context)
    is_sound = isinstance(attempt, Attempt) and isinstance(attempt.reply, str)
    if not (is_sound and attempt.stop in get_args(Stop)):
        rule = f"the harness must return an Attempt with a text and a stop of {get_args(Stop)}"
        raise errors.TrialError(rule, confidential=f", not {attempt!r:.200}")
    if meter and attempt.stop != "wrecked":
        try:
            await _collect(row, task, attempt, meter, context)
        except errors.SandboxWrecked:
            return Attempt(attempt.reply, "wrecked")
    return attempt


async def _furnish(row: PlannedRow, task: Task, context: TrialContext) -> LoadMeter:
    """Give the sandbox the task's inputs and the agent's network, and start to meter it."""
    sandbox = context.sandbox
    if inputs := task.inputs():
        with await asyncio.to_thread(pack_inputs, inputs) as archive:
            await sandbox.upload(archive, sandbox.workdir)
    await row.grader.before_attempt(task, context)
    if task.agent.network:
        await sandbox.set_network(task.agent.network)
    return await LoadMeter.start(sandbox)


@asynccontextmanager
async def _watching_host(sandbox: Sandbox) -> AsyncIterator[None]:
    """End the block if the host fails the sandbox, since void work should not be paid for."""
    try:
        async with asyncio.TaskGroup() as group:
            watching = group.create_task(sandbox.watch_host())
            yield
            watching.cancel()
    except BaseExceptionGroup as failures:
        raise failures.exceptions[0] from None


@asynccontextmanager
async def _judge_for_agent(
    row: PlannedRow, task: Task, context: TrialContext
) -> AsyncIterator[tuple[Task, _Watch]]:
    """Serve a judge to an agent that expects one. The watch ends the work if that judge fails."""
    if not task.agent.judge_keys:
        yield task, lambda work: work
        return
    from evalkit.gateway.judges import lend_judge

    [judge, *_] = context.judges(row.grader.task_judge_names(task)[0])
    async with lend_judge(judge, context.sandbox, task.agent.judge_keys) as (guest, variables):
        agent = replace(task.agent, variables={**task.agent.variables, **variables})
        yield replace(task, agent=agent), guest.watch


def _cut_short(row: PlannedRow, stop: Stop, context: TrialContext) -> Attempt:
    if stop == "timed_out" and row.model and not context.conversation.has_begun:
        raise errors.SetupError("the agent ran out of time before it called the model") from None
    return Attempt(context.conversation.last_reply if row.harness.replies_when_cut else "", stop)


async def _collect(
    row: PlannedRow, task: Task, attempt: Attempt, meter: LoadMeter, context: TrialContext
) -> None:
    """Note what the host did to the attempt, and let the grader take its files."""
    sandbox = context.sandbox
    with blaming(errors.GraderError, unless=errors.SandboxWrecked):
        await sandbox.settle()
        load = await meter.read()
        if attempt.stop == "timed_out" and load.was_starved:
            context.note_incident("starved")
        if task.verifier and load.reached_process_limit:
            context.note_deviation(PROCESS_LIMIT)
        if task.agent.network:
            await sandbox.set_network(sandbox.environment.network)
        await row.grader.collect(task, context)


async def _grade(row: PlannedRow, task: Task, attempt: Attempt, context: TrialContext) -> Grade:
    """Run the grader, and then the row's audit if it has one."""
    file = row.benchmark.file
    worst = 1.0 if file.lower_is_better else row.grader.floor(task)
    wrecked = Grade(worst, "the agent wrecked its sandbox", flag="wrecked")
    if attempt.stop == "wrecked":
        return wrecked
    with blaming(errors.GraderError):
        try:
            grade = _storable(await row.grader.grade(task, attempt, context))
        except errors.SandboxWrecked:
            return wrecked
        if file.audit and grade.value != worst and not grade.flag:
            grade = await audited(grade, task, context, file.audit.judge, file.audit.rule)
    # Graders flag work that they could not examine. Silence must not earn the best score.
    return Grade(worst, grade.reason, grade.extras, grade.flag) if grade.flag and worst else grade


def _storable(grade: object) -> Grade:
    """Check the types in a user's Grade, since one with other types would not read back."""
    if not isinstance(grade, Grade):
        raise TypeError(f"the grader must return a Grade, not {grade!r}")
    if grade.flag not in (None, *get_args(Flag)):
        raise ValueError(f"a grade's flag must be one of {get_args(Flag)}, not {grade.flag!r}")
    extras = {str(name): float(value) for name, value in grade.extras.items()}
    if not all(map(isfinite, extras.values())):
        raise ValueError(f"a grade's extras must be finite numbers, not {extras}")
    return Grade(float(grade.value), str(grade.reason or ""), extras, grade.flag)


@contextmanager
def blaming(
    culprit: type[errors.TrialError], unless: type[Exception] = errors.TrialError
) -> Iterator[None]:
    """Turn any other exception into the culprit's, so that a bug costs its trial, not the run."""
    try:
        yield
    except (errors.TrialError, errors.StopRun, errors.UnmetNeed, unless):
        raise
    except errors.EvalkitError as error:
        raise culprit("", confidential=one_line(error.text(), 1000)) from None
    except Exception as error:
        _log.debug("A trial failed.", exc_info=True)
        said = one_line(str(error), 1000)
        raise culprit(type(error).__name__, confidential=f": {said}") from None
