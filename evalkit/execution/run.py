"""Carries a plan out in a run folder."""

import asyncio
import re
import time
from collections import Counter
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from importlib.metadata import version
from itertools import count, product
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from evalkit.catalog.options import RUNS_FOLDER
from evalkit.core.concurrency import shielded
from evalkit.core.errors import StopRun, UsageError
from evalkit.execution.budget import Budget
from evalkit.execution.control import under_control
from evalkit.execution.executor import Executor, Job
from evalkit.execution.gate import Referee
from evalkit.execution.progress import Progress, RowCount
from evalkit.execution.recorder import Recorder
from evalkit.execution.resume import check_build, reconcile, trials_to_redo
from evalkit.execution.scheduler import Scheduler
from evalkit.planning.plan import Plan, PlannedRow
from evalkit.planning.record import record_of
from evalkit.scoring.summary import Measurement, RunSummary, summarize
from evalkit.store.folder import RunFolder
from evalkit.store.manifest import Manifest, RowRecord
from evalkit.store.writer import RunWriter, open_for_writing

_SYNC_EVERY_SEC, _SAVE_EVERY_SEC = 2.0, 60.0


@contextmanager
def open_run(plan: Plan, executor: Executor, earlier: RunFolder | None) -> Iterator["Run"]:
    """Lock the plan's folder, or a new one. `earlier` is the reading that it was planned with."""
    new = Manifest(label=plan.label, model=None, created=time.time())
    with open_for_writing(plan.options.output or _new_folder(plan.label), new, earlier) as folder:
        manifest = folder.manifest
        if plan.model:
            manifest.host = urlsplit(plan.model.address.partition(", ")[0]).hostname
        manifest.shards = sorted({*manifest.shards, *filter(None, [plan.options.shard])})
        manifest.versions = list(dict.fromkeys([*manifest.versions, version("evalkit")]))
        yield Run(plan, executor, folder)


class Run:
    """A plan that has been fitted to its folder, with the jobs that are left to do."""

    def __init__(self, plan: Plan, executor: Executor, folder: RunWriter) -> None:
        self.plan, self.executor, self.folder = plan, executor, folder
        records = [record_of(row, plan) for row in plan.rows]
        reconcile(folder, plan, records)
        redone = trials_to_redo(folder, plan.rows, plan.options.redo)
        folder.save_manifest()
        for key in redone:
            folder.new_try(key).redo()
        self.records = list(filter(None, map(_own_part, plan.rows, records)))
        """The rows as this command selects them. The folder's may cover more."""
        budget = Budget(plan.options, folder, plan.prices)
        self.progress = Progress("run", folder, budget, executor.transfers)
        self._recorder = Recorder(self.progress, self.records, budget, plan.options)
        self.jobs: list[Job] = []
        graded = Counter({row.id: len(row.finished) * row.repeats for row in plan.rows})
        for row in plan.rows:
            # Every task once, before any is repeated.
            for repeat, task in product(range(row.repeats), row.runnable):
                job = Job.of(row, task, repeat)
                if self._recorder.is_graded(job):
                    graded[row.id] += 1
                else:
                    self.jobs.append(job)
        self._reopen({job.row.id for job in self.jobs})
        stored = filter(self._recorder.awaits_grade, self.jobs)
        self.reused = graded + Counter(job.row.id for job in stored)
        left = Counter(job.row.id for job in self.jobs)
        for id in (record.id for record in self.records):
            self.progress.rows[id] = RowCount(graded[id] + left[id], graded[id])

    def _reopen(self, rows: Container[str]) -> None:
        """These rows go on. In the folder, one that this command takes only part of stays ended."""
        stored = {record.id: record for record in self.folder.manifest.rows}
        for record in self.records:
            if record.id in rows:
                record.settled = None
                if record.tasks == stored[record.id].tasks:
                    stored[record.id].settled = None

    def count_saved(self) -> int:
        """How many of its trials would go on from a checkpoint."""
        return sum(map(self._recorder.resumes, self.jobs))

    async def execute(self, referees: Mapping[str, Referee]) -> None:
        """Run the jobs. Raises `StopRun` if it cannot go on; finished work is always kept.

        A row that has a referee ends once its verdict is settled.
        """
        async with under_control(self.progress):
            await self._run_jobs(referees)

    async def _run_jobs(self, referees: Mapping[str, Referee]) -> None:
        options, model, budget = self.plan.options, self.plan.model, self._recorder.budget
        await check_build(self.folder, model, self.executor.clients)
        paced = self.executor.calls_to(model) if model and not options.concurrency else None
        scheduler = Scheduler(self.executor, self._recorder, options, paced)
        work = asyncio.create_task(scheduler.run(self.jobs, referees))
        self._saved = time.monotonic()
        try:
            while True:
                await asyncio.wait([work], timeout=min(_SYNC_EVERY_SEC, budget.seconds_left))
                if work.done():
                    break
                if budget.seconds_left <= 0:
                    budget.check()
                await asyncio.to_thread(self.folder.sync)
                if time.monotonic() > self._saved + _SAVE_EVERY_SEC:
                    self._save()
            work.result()
        finally:
            work.cancel()
            await shielded(asyncio.wait([work]))
            with suppress(StopRun):  # A full disk has been reported already, or will be on closing.
                self._save()

    def _save(self) -> None:
        before, self._saved = self._saved, time.monotonic()
        self.folder.manifest.seconds = round(self.folder.manifest.seconds + self._saved - before, 3)
        self.folder.save_manifest()

    @cached_property
    def measurements(self) -> list[Measurement]:
        """For use once the run is over, since each counts its trials only once."""
        return [Measurement(self.folder, record) for record in self.records]

    def summary(self) -> RunSummary:
        summary = summarize(self.folder, self.measurements)
        for row in summary.benchmarks:
            row.reused = self.reused[row.id]
        return summary


def _own_part(row: PlannedRow, record: RowRecord) -> RowRecord | None:
    """This shard's part of a row. The folder keeps the whole, so it never passes for complete."""
    if not row.elsewhere:
        return record
    tasks = {id: task for id, task in record.tasks.items() if id not in row.elsewhere}
    return replace(record, tasks=tasks) if tasks else None


def _new_folder(label: str) -> Path:
    name = time.strftime("%Y%m%d-%H%M%S-") + re.sub(r"[^\w.]+", "-", label).strip("-")[:60]
    path, numbers = RUNS_FOLDER / name, count(2)
    while True:
        try:
            path.mkdir(parents=True)
            return path
        except FileExistsError:
            path = RUNS_FOLDER / f"{name}-{next(numbers)}"
        except OSError as error:
            problem = f"Cannot make {path}: {error.strerror}. Name a folder with -o."
            raise UsageError(problem) from None
