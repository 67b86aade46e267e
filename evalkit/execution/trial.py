"""One try of a trial, from top to bottom: prepare, open, attempt, store, grade, store."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from dataclasses import replace
from math import inf, isfinite
from typing import get_args

import msgspec

from evalkit.core import errors
from evalkit.core.archives import pack_inputs
from evalkit.core.bulk import in_bulk_thread
from evalkit.core.concurrency import in_background
from evalkit.core.results import Attempt, Flag, Grade, Stop
from evalkit.core.standstill import awake_time
from evalkit.core.task import Task
from evalkit.core.text import one_line
from evalkit.execution.context import TrialContext
from evalkit.execution.executor import Attempted, Graded, Job, ModelReleased, WorkBegan
from evalkit.execution.steps import StepSequence
from evalkit.execution.trajectory import write_trajectory
from evalkit.graders.audit import audited
from evalkit.graders.isolation.plugins import grade_apart
from evalkit.planning.plan import PlannedRow
from evalkit.sandbox.load import PROCESS_LIMIT, LoadMeter
from evalkit.sandbox.memory import checking_host
from evalkit.store.checkpoints import Checkpoint

UNAUDITED_GRADE, _UNCOLLECTED = "grade-before-audit.json", "files-not-collected"
_log = logging.getLogger("evalkit")
_STOPS: dict[type[errors.EvalkitError], Stop] = {
    errors.ContextOverflow: "overflow",
    errors.ContentFiltered: "filtered",
    errors.SandboxWrecked: "wrecked",
    errors.TrialStopped: "stopped",
}
_Watch = Callable[[Awaitable[Attempt]], Awaitable[Attempt]]


async def run_trial(job: Job, context: TrialContext) -> None:
    """Attempt a job and store the attempt. Grade it too, if that needs the live sandbox.

    Any other attempt is graded later by `grade_stored`, when it holds no sandbox and no slot.
    """
    row, task, checkpoints = job.row, await _prepare(job, context), context.checkpoints
    async with context.admitted(row.agent_environment(task)):
        await checkpoints.set_up(context.agent_sandbox)
        context.send(WorkBegan())
        if task.steps:
            await _run_steps(row, task, context)
            return
        attempt = await _attempt(row, task, context)
        context.send(ModelReleased())
        try:
            attempt = await _collect(row, task, attempt, context)
        except errors.GraderError:
            # Grading starts with this again, on a copy, and reports the failure if it stays.
            if not (work := await checkpoints.of_work(attempt)):
                raise
            context.keep(_UNCOLLECTED, b"")
            context.send(Attempted(attempt, work))
            return
        is_needed = row.is_graded_live(task) and attempt.stop != "wrecked"
        context.send(Attempted(attempt, await checkpoints.of_work(attempt) if is_needed else None))
        checkpoints.note_stored()
        if row.is_graded_live(task):
            context.send(Graded(await _grade(row, task, attempt, context)))


async def _run_steps(row: PlannedRow, task: Task, context: TrialContext) -> None:
    """Attempt and grade each step. The attempt is stored before the last step's grading."""
    steps, checkpoints, is_stored = StepSequence(task, context), context.checkpoints, False
    start = checkpoints.start
    part = steps.go_back_to(start.steps) if start else await steps.set_up_next()
    if part and start and start.ending:
        steps.finish(start.ending, await _grade(row, part, start.ending, context))
        part = await steps.set_up_next()
    while part:
        attempt = await _collect(row, part, await _attempt(row, part, context), context)
        if is_stored := steps.is_at_last:
            context.send(ModelReleased())
            context.send(Attempted(steps.ending_with(attempt), await checkpoints.of_work(attempt)))
            checkpoints.note_stored()
        else:
            await checkpoints.save_step(attempt)
        steps.finish(attempt, await _grade(row, part, attempt, context))
        part = await steps.set_up_next()
    if not is_stored:
        context.send(Attempted(steps.attempt))
    context.send(Graded(steps.grade))


async def grade_stored(job: Job, attempt: Attempt, context: TrialContext) -> None:
    """Grade an attempt from what the run folder holds of it, and store the grade."""
    row, task = job.row, job.task
    if UNAUDITED_GRADE in attempt.files and (kept := context.kept(UNAUDITED_GRADE)):
        given = msgspec.json.decode(kept.read_bytes(), type=Grade)
        grade = await _grade(row, task, attempt, context, given)
    elif task.steps:
        async with _work_restored(job, context) as work:
            steps = StepSequence(task, context)
            part, last = steps.go_back_to(work.steps), work.ending or attempt
            steps.finish(last, await _grade(row, part, last, context))
        grade = steps.grade
    elif row.is_graded_live(task) or context.checkpoints.start:
        async with _work_restored(job, context):
            if _UNCOLLECTED in attempt.files:
                attempt = await _collect(row, task, attempt, context)
            grade = await _grade(row, task, attempt, context)
    else:
        grade = await _grade(row, task, attempt, context)
    context.send(Graded(grade))


@asynccontextmanager
async def _work_restored(job: Job, context: TrialContext) -> AsyncIterator[Checkpoint]:
    """Make the agent's sandbox again for the block's length, from the work that was saved."""
    environment, work = job.row.agent_environment(job.task), context.checkpoints.start
    fix = f"`--redo {job.row.id}/{job.task.id}` makes a new attempt"
    if not (environment and work):
        problem = "its grading failed, and the agent's work could not be kept for another"
        raise errors.GraderError(f"{problem}. {fix}")
    async with context.reopened(environment):
        try:
            await context.checkpoints.restore_files(context.sandbox)
        except errors.CannotResume as error:
            problem = f"the agent's work could not be put back ({error})"
            raise errors.GraderError(f"{problem}. {fix}", confidential=error.confidential) from None
        if work.has_lost_state:
            context.note_incident("resumed")
        yield work


async def _prepare(job: Job, context: TrialContext) -> Task:
    """Bring in every image, and give the task with the inputs that its reader makes.

    The grader's images come now too: an attempt that cannot be graded is not worth paying for.
    """
    context.begin_phase("preparing")
    if job.row.model:
        await context.model.client.read_listing()  # Agent programs are told the window.
    for environment in job.row.environments(job.task):
        await context.prepare(environment)
        if environment.user_namespaces:
            async with context.open_sandbox(environment):
                pass  # Only an open sandbox shows whether the kernel allows them.
    return await job.row.benchmark.reader.prepare(job.task, context)


async def _attempt(row: PlannedRow, task: Task, context: TrialContext) -> Attempt:
    """Run the harness until it ends, runs out of time or is stopped, and note what the host did.

    A stop holds for a task's later steps too. Their tests still run, since leaving them out of the
    mean would reward the stop.
    """
    meter = await _furnish(row, task, context) if context.agent_sandbox else None
    context.begin_phase("working")
    started = awake_time() - context.checkpoints.earlier_seconds
    async with (
        checking_host(context.agent_sandbox),
        # Void work should not be paid for, so the attempt ends as soon as the host fails it.
        in_background(context.sandbox.watch_host()) if meter else nullcontext(),
        context.lending_cpus(meter) if meter else nullcontext(),
        context.checkpoints.agents_turn(),
    ):
        with blaming(errors.TrialError):
            try:
                async with (
                    context.stop.ending_with(errors.TrialStopped, "The user stopped it."),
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
    context.begin_phase("grading")
    is_sound = isinstance(attempt, Attempt) and isinstance(attempt.reply, str)
    if not (is_sound and attempt.stop in get_args(Stop)):
        rule = f"the harness must return an Attempt with a text and a stop of {get_args(Stop)}"
        raise errors.TrialError(rule, confidential=f", not {attempt!r:.200}")
    if attempt.stop == "stopped":
        context.note_incident("stopped")
    elif row.model:
        used = min(awake_time() - started, row.time_limit(task) or inf)
        context.model.check_not_hung(used, is_out_of_time=attempt.stop == "timed_out")
        if context.model.has_undelivered:
            context.note_incident("starved")
    if meter and attempt.stop != "wrecked":
        try:
            await _settle(task, attempt, meter, context)
        except errors.SandboxWrecked:
            return Attempt(attempt.reply, "wrecked")
    return attempt


async def _furnish(row: PlannedRow, task: Task, context: TrialContext) -> LoadMeter:
    """Give the sandbox the task's inputs and the agent's network, and start to meter it."""
    sandbox = context.sandbox
    if not context.checkpoints.restored:
        if inputs := task.inputs():
            with await in_bulk_thread(pack_inputs, inputs) as archive:
                await sandbox.upload(archive, sandbox.workdir)
        await row.grader.before_attempt(task, context)
    if task.agent.network:
        await sandbox.set_network(task.agent.network)
    return await LoadMeter.start(sandbox)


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


async def _settle(task: Task, attempt: Attempt, meter: LoadMeter, context: TrialContext) -> None:
    """End what the agent was running, and give the sandbox its own network back."""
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


async def _collect(row: PlannedRow, task: Task, attempt: Attempt, context: TrialContext) -> Attempt:
    """Let the grader keep the files that it will need. That may show the sandbox to be wrecked."""
    if context.agent_sandbox and attempt.stop != "wrecked":
        with blaming(errors.GraderError):
            try:
                if task.verifier:
                    await write_trajectory(row, task, attempt, context)
                async with checking_host(context.agent_sandbox):
                    await row.grader.collect(task, context)
            except errors.SandboxWrecked:
                return Attempt(attempt.reply, "wrecked")
    return attempt


async def _grade(
    row: PlannedRow, task: Task, attempt: Attempt, context: TrialContext, given: Grade | None = None
) -> Grade:
    """Run the grader, unless it has `given` its grade already, and then any audit of the row's."""
    file = row.benchmark.file
    worst = 1.0 if file.lower_is_better else row.grader.floor(task)
    wrecked = Grade(worst, "the agent wrecked its sandbox", flag="wrecked")
    if attempt.stop == "wrecked":
        return wrecked
    with blaming(errors.GraderError):
        try:
            async with checking_host(context.agent_sandbox):
                grade = given or _storable(await grade_apart(row.grader, task, attempt, context))
        except errors.SandboxWrecked:
            return wrecked
        if file.audit and grade.value != worst and not grade.flag:
            if row.is_graded_live(task):
                context.keep(UNAUDITED_GRADE, msgspec.json.encode(grade))
            grade = await audited(grade, task, context, file.audit.judge, file.audit.rule)
    # Graders flag work that they could not examine. Silence must not earn the best score.
    if grade.flag and worst:
        grade = msgspec.structs.replace(grade, value=worst)
    if attempt.stop == "stopped" and grade.flag == "no_answer":  # That was not the model's choice.
        grade = msgspec.structs.replace(grade, flag=None)
    return grade


def _storable(grade: object) -> Grade:
    """Check the types in a user's Grade, since one with other types would not read back."""
    if not isinstance(grade, Grade):
        raise TypeError(f"the grader must return a Grade, not {grade!r}")
    if grade.flag not in (None, *get_args(Flag)):
        raise ValueError(f"a grade's flag must be one of {get_args(Flag)}, not {grade.flag!r}")
    plain = grade.plain()
    if not all(map(isfinite, plain.extras.values())):
        raise ValueError(f"a grade's extras must be finite numbers, not {plain.extras}")
    return plain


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
