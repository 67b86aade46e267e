"""Grades a run's stored attempts again, without the model."""

import logging
from collections.abc import Sequence
from copy import deepcopy

from evalkit.catalog.config import read_config
from evalkit.catalog.options import RunOptions
from evalkit.core.errors import StopRun, UsageError
from evalkit.core.text import count
from evalkit.execution.budget import Budget
from evalkit.execution.control import under_control
from evalkit.execution.executor import Executor, Job
from evalkit.execution.local import LocalExecutor
from evalkit.execution.progress import Progress, RowCount
from evalkit.execution.recorder import Recorder
from evalkit.execution.scheduler import Scheduler
from evalkit.planning.plan import Plan, PlannedRow
from evalkit.planning.planner import plan_regrade
from evalkit.planning.record import record_of
from evalkit.store.corrections import lifted_by_regrade
from evalkit.store.fingerprints import grade_changes, tolerated_changes
from evalkit.store.folder import chosen_rows
from evalkit.store.manifest import RowRecord
from evalkit.store.writer import RunWriter


async def regrade(run: RunWriter, options: RunOptions, again: bool) -> list[RowRecord]:
    """Regrade the chosen rows, and give their records. All are checked before any is changed."""
    ids = run.attempted_rows() & set(chosen_rows([run], options.benchmark, options.exclude))
    records = [record for record in run.manifest.rows if record.id in ids]
    if not records:
        raise UsageError(f"{run.path} holds no attempt to grade.")
    config = read_config(options.config)
    async with LocalExecutor(options, config) as executor:
        plan = await plan_regrade(records, options, config, executor.find_host)
        jobs = [_jobs(run, *pair) for pair in zip(records, plan.rows, strict=True)]
        _refuse_live([job for each in jobs for job in each])
        budget = Budget(plan.options, run, plan.prices)
        progress = Progress("regrade", run, budget, executor.transfers)
        progress.rows = {it.id: RowCount(len(each)) for it, each in zip(records, jobs, strict=True)}
        async with under_control(progress):
            for record, row, each in zip(records, plan.rows, jobs, strict=True):
                earlier = deepcopy(record)
                _adopt(record, record_of(row, plan), asks_again=again or not row.all_judges)
                recorder = Recorder(progress, [record], budget, plan.options)
                await _grade_row(recorder, record, earlier, each, plan, executor)
    return records


async def _grade_row(
    recorder: Recorder,
    record: RowRecord,
    earlier: RowRecord,
    jobs: Sequence[Job],
    plan: Plan,
    executor: Executor,
) -> None:
    """Grade a row's jobs. If none gets a grade, as with a mistyped key, the row stays as it was."""
    run = recorder.run
    run.save_manifest()
    recorder.progress.rows[record.id].graded_before = sum(map(recorder.is_graded, jobs))
    try:
        waiting = list(filter(recorder.awaits_grade, jobs))
        await Scheduler(executor, recorder, plan.options, paced=None).run(waiting, {})
    finally:
        for task, need in record.unmet.items() - earlier.unmet.items():
            logging.getLogger("evalkit").warning(f"{record.id}/{task}: {need}")
        record.unmet = earlier.unmet
        is_fruitless = jobs and not any(map(recorder.is_graded, jobs))
        if is_fruitless:
            run.manifest.rows = [earlier if it is record else it for it in run.manifest.rows]
        run.save_manifest()
    if is_fruitless:
        raise StopRun(f"No attempt of {record.id} could be graded, so its earlier grades stand.")


def _jobs(run: RunWriter, record: RowRecord, row: PlannedRow) -> list[Job]:
    if row.reason:
        raise UsageError(f"Cannot regrade {row.id}: {row.reason}")
    tasks, jobs = {task.id: task for task in row.tasks}, []
    for key, trial in run.planned(record):
        if trial and trial.attempt_offset is not None:
            if key.task not in tasks or tasks[key.task].digest != key.digest:
                raise UsageError(
                    f"The task {row.id}/{key.task} has changed or gone since it was attempted. "
                    "Restore the data, or run the task again with the run's own command."
                )
            if key.task in row.unmet:
                raise UsageError(f"Cannot regrade {row.id}/{key.task}: {row.unmet[key.task]}")
            jobs.append(Job.of(row, tasks[key.task], key.repeat))
    return jobs


def _refuse_live(jobs: Sequence[Job]) -> None:
    if live := sorted({job.row.id for job in jobs if job.row.is_graded_live(job.task)}):
        raise UsageError(
            f"Cannot regrade {', '.join(live)}: grading needs the agent's live sandbox, which is "
            f"gone. Leave {count(len(live), 'such row')} out with -x {' -x '.join(live)}."
        )


def _adopt(record: RowRecord, new: RowRecord, *, asks_again: bool) -> None:
    """Give a stored row the grading of the new record.

    The same judges are not paid twice unasked, so repeating the command resumes it.
    """
    # Corrections excuse a change only from the earlier record to the later.
    changes = grade_changes(record, new) or grade_changes(new, record)
    is_same = not changes and record.task_judges == new.task_judges
    is_corrected = any(it.kind == "earlier_grader" for it in tolerated_changes(record, new))
    if asks_again or is_corrected or not is_same:
        lifted = lifted_by_regrade(record, new)
        record.deviations = [
            it
            for it in record.deviations
            if it.kind != "judge_settings" and it.setting not in lifted
        ]
        record.regrades = [*record.regrades, record.grade_fingerprint]
        record.grade_fingerprint, record.corrections = new.grade_fingerprint, new.corrections
        record.went_on_under.pop("grades", None)
    record.grade_options, record.task_judges = new.grade_options, new.task_judges
    record.metrics, record.beside = new.metrics, new.beside
    stale, valid = ("judge", "earlier_grader"), new.deviations
    kept = [it for it in record.deviations if it.kind not in stale or it.without_kind() in valid]
    record.deviations = kept + [it for it in new.deviations if it.kind == "judge"]
    record.add_deviations([it for it in tolerated_changes(record, new) if it.kind == "plugin"])
    record.plugins = record.plugins | new.plugins
