"""Stores the events of trials in the run folder, and decides what follows a try that fails."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from math import inf
from pathlib import Path
from typing import assert_never

from evalkit.catalog.options import RunOptions
from evalkit.core.bulk import in_bulk_thread
from evalkit.core.concurrency import Slot, Switch
from evalkit.core.errors import (
    CalledOff,
    CannotResume,
    EndpointHung,
    Postponed,
    SandboxError,
    StopRun,
    TrialError,
    UnmetNeed,
    WorkerLost,
    WorkerUnfit,
)
from evalkit.core.messages import MODEL_ROLE, Message
from evalkit.core.results import Deviation, Grade
from evalkit.core.text import one_line
from evalkit.endpoint.model import HOW_TO_LIFT
from evalkit.execution import executor as events
from evalkit.execution.budget import Budget
from evalkit.execution.executor import Checkpointing, Event, Job
from evalkit.execution.progress import Progress
from evalkit.execution.trial import UNAUDITED_GRADE, blaming
from evalkit.store.manifest import RowRecord, Settled
from evalkit.store.targets import target_as_text
from evalkit.store.trials import Failure
from evalkit.store.writer import TryLog

_log = logging.getLogger("evalkit")
_RETRY_WAIT_SEC, _ERRORS_SHOWN_PER_ROW = 1.0, 3
# Beyond these, the trial itself may be what brings workers down.
_MAX_LOST_WORKERS = 3
# A try that is over sooner is spared a record of its beginning.
_BEGUN_AFTER_SEC = 0.5


class Recorder:
    """What one command knows of all its trials. It alone changes their rows' records."""

    def __init__(
        self, progress: Progress, records: Sequence[RowRecord], budget: Budget, options: RunOptions
    ) -> None:
        self.progress, self.run, self._records = progress, progress.run, records
        self.budget, self.options = budget, options
        self.digests = {record.id: record.digests for record in records}
        self.refusal: Postponed | None = None
        """Set once any trial has been postponed."""
        self._announced: set[str] = set()
        self._longest: defaultdict[str, float] = defaultdict(float)

    def grade_of(self, job: Job) -> Grade | None:
        trial = self.run.trials.get(job.key)
        return trial.grades.get(self.digests[job.row.id].grade) if trial else None

    def is_graded(self, job: Job) -> bool:
        return self.grade_of(job) is not None

    def awaits_grade(self, job: Job) -> bool:
        """Whether an attempt is stored that is to be graded, and not made again."""
        trial = self.run.trials.get(job.key)
        if trial is None or trial.attempt_offset is None or self.is_graded(job):
            return False
        if not job.row.is_graded_live(job.task) or trial.work or UNAUDITED_GRADE in trial.files:
            return True
        # Its work is lost. Where that work may be why grading failed, only `--redo` draws again.
        return trial.error is not None and trial.error.source in ("grader", "judge")

    def resumes(self, job: Job) -> bool:
        """Whether its agent is to go on from a checkpoint."""
        trial = self.run.trials.get(job.key)
        return bool(trial and trial.checkpoint and job.can_resume) and not self.awaits_grade(job)

    def check_time_for(self, job: Job, *, must_finish: bool = False) -> None:
        """Raise `Postponed` if it could neither be saved in time nor finish.

        It needs its time limit to finish, or else as long as its row's longest trial yet.
        """
        if self.progress.rows[job.row.id].is_settled:
            raise CalledOff("Its verdict is settled.")
        needed = job.row.longest_time(job.task) or self._longest[job.row.id]
        if self.options.deadline and self.options.checkpoint_every and not must_finish:
            needed = 2 * self.budget.resting_sec if job.can_resume else needed
        self.budget.check(needed)

    def note_duration(self, job: Job) -> None:
        seconds = self.run.trials[job.key].seconds
        self._longest[job.row.id] = max(self._longest[job.row.id], seconds)

    def note_error(self, job: Job, error: TrialError) -> None:
        counted = self.progress.rows[job.row.id]
        counted.errors += 1
        self.progress.errors[error.source] += 1
        if counted.errors <= _ERRORS_SHOWN_PER_ROW:
            # Logs get published.
            words = one_line(error.text(reveal=not job.row.benchmark.file.confidential), 600)
            _warn(job, f"{error.source} error: {words or 'see `evalkit show --reveal`'}")

    def note_unmet(self, job: Job, need: UnmetNeed) -> None:
        """Leave a task out for a need that shows only inside its sandbox, such as glibc."""
        self.progress.rows[job.row.id].total -= 1
        for record in self._records_of(job.row.id):
            record.unmet[job.task.id] = str(need)

    def note_settled(self, row: str, verdict: str, how: Settled) -> None:
        """End a row early."""
        self.progress.rows[row].is_settled = True
        for record in self._records_of(row):
            record.settled = how
        self.run.save_manifest()
        _log.warning(f"{row}: the verdict is settled ({verdict}), so no more of its trials start.")

    def note_deviations(self, job: Job, found: Sequence[Deviation]) -> None:
        """Add them to the manifest at once, so that no kill leaves a grade without its footnote."""
        changed = [it for it in self._records_of(job.row.id) if not {*found} <= {*it.deviations}]
        for record in changed:
            record.add_deviations(found)
        if changed:
            self.run.save_manifest()
        planned = job.row.model.deviations(job.row.model.limits) if job.row.model else []
        for it in found:
            if it.kind == "endpoint" and it not in planned and it.setting not in self._announced:
                self._announced.add(it.setting)
                fix = HOW_TO_LIFT.get(it.setting, "")
                _log.warning(f"Warning: the endpoint imposes a deviation: {it}. {fix}".rstrip())

    def _records_of(self, row: str) -> list[RowRecord]:
        """The row as this command selects it, and as the folder holds it."""
        return [it for it in (*self._records, *self.run.manifest.rows) if it.id == row]


def _warn(job: Job, words: str) -> None:
    _log.warning(f"{one_line(f'{job.row.id}/{job.task.id}')}: {words}")


class Tries:
    """The tries of one job's attempt, or of its grading. It is the `Channel` of each in turn."""

    def __init__(
        self,
        recorder: Recorder,
        job: Job,
        slot: Slot | None = None,
        on_slot: Callable[[], None] = lambda: None,
    ) -> None:
        """An attempt has a `slot` to take, and the grading of a stored one has none."""
        self._recorder, self._job, self._slot, self._on_slot = recorder, job, slot, on_slot
        # The client has retried a failed call already, and retries must not multiply.
        self._retries = {
            (WorkerUnfit,): inf,  # Each takes a worker out of the run.
            (WorkerLost,): _MAX_LOST_WORKERS,
            (SandboxError, EndpointHung): recorder.options.trial_retries,
        }
        self._wait_sec: float | None = 0
        self._beginning: asyncio.TimerHandle | None = None
        self._metering: asyncio.Handle | None = None
        self._starts_anew = self._has_warned = self._has_asked = False
        self._obstacle = ""
        """Why the open try has no checkpoints, though its harness could go on from them."""
        self.has_given_up = False
        """Whether what is left of the job is for a later command."""

    async def another(self) -> bool:
        """Whether a try is to be made: the first, or one after a failure that is worth retrying."""
        wait_sec, self._wait_sec = self._wait_sec, None
        if wait_sec:
            await asyncio.sleep(wait_sec)
        return wait_sec is not None

    @asynccontextmanager
    async def recording(self) -> AsyncIterator[None]:
        """Store the block's events and its ending. Only what stops the whole run is raised."""
        self._log = log = self._open_log()
        progress = self._recorder.progress
        with suppress(Exception):  # A target that cannot be shown must not cost its trial.
            log.target = target_as_text(self._job.row.grader.shown_target(self._job.task))
        self._open = progress.begin(
            log, calls_model=bool(self._job.row.model), is_grading=not self._slot
        )
        try:
            with blaming(TrialError):
                async with self._open.call_off.ending_with(CalledOff, "The user stopped it."):
                    yield
        except TrialError as error:
            self._fail(error)
        except UnmetNeed as need:
            self.has_given_up = True
            log.abandoned()
            self._recorder.note_unmet(self._job, need)
        except CalledOff:
            self.has_given_up = True
            progress.note_called_off(self._open)
            log.abandoned()
        except Postponed as refusal:
            self._recorder.refusal, self.has_given_up = refusal, True
            self._abandon()
        except (asyncio.CancelledError, StopRun):
            with suppress(StopRun):
                self._abandon()
            raise
        finally:
            progress.end(self._open)
            for pending in filter(None, (self._beginning, self._metering)):
                pending.cancel()
            self._beginning = self._metering = None
            self._release_slot()

    def _open_log(self) -> TryLog:
        """Grading goes on with the attempt's try, and so does an attempt with a checkpoint."""
        recorder, job = self._recorder, self._job
        starts_anew, self._starts_anew, self._obstacle = self._starts_anew, False, ""
        self._has_asked = False
        if not self._slot:
            return recorder.run.continue_try(job.key)
        if recorder.resumes(job) and not starts_anew:
            return recorder.run.resume_try(job.key)
        return recorder.run.new_try(job.key)

    def _abandon(self) -> None:
        if self._obstacle and self._open.steps and not self._open.is_attempted:
            _warn(self._job, f"its agent cannot be saved, since {self._obstacle}.")
        self._log.abandoned()

    def _fail(self, error: TrialError) -> None:
        recorder, job = self._recorder, self._job
        is_stored = self._slot and recorder.awaits_grade(job)
        if recorder.is_graded(job) or (is_stored and not job.row.is_graded_live(job.task)):
            _log.warning(f"Cleaning up after {job.row.id}/{job.task.id}: {error}")
            return
        is_confidential = job.row.benchmark.file.confidential
        may_retry = is_stored or not self._open.is_to_stop
        if type(error) is WorkerLost and self._has_asked:
            self._log.began()  # A worker that is cut off may have had output that it never told of.
        if isinstance(error, CannotResume) and self._log.checkpoint and may_retry:
            self._log.failed(Failure.of(error, is_confidential))
            cause = one_line(error.text(reveal=not is_confidential), 600)
            _warn(job, f"it starts again, since it cannot go on from its checkpoint: {cause}")
            self._starts_anew, self._wait_sec = True, 0
            return
        for kinds, left in self._retries.items():
            if may_retry and left and isinstance(error, kinds):
                self._log.failed(Failure.of(error, is_confidential))
                # With the work stored, it is the grading that is tried again.
                self._retries[kinds] = left - 1
                self._wait_sec = None if is_stored else _RETRY_WAIT_SEC
                return
        self._log.failed(Failure.of(error, is_confidential, recorder.progress.command_id))
        self.has_given_up = True
        recorder.note_error(job, error)

    @property
    def stop(self) -> Switch:
        return self._open.stop

    @property
    def checkpointing(self) -> Checkpointing:
        recorder = self._recorder
        return Checkpointing(
            self._log.checkpoint,
            recorder.run.checkpoint_files.folder_of(self._log.try_id),
            recorder.options.checkpoint_every,
            recorder.budget.rest_at,
        )

    def send(self, event: Event) -> None:
        log = self._log
        match event:
            case events.MessageAdded(role, message, usage):
                log.add_message(role, message, usage)
                self._has_asked |= role == MODEL_ROLE
                if usage:
                    self._open.steps += role == MODEL_ROLE
                    self._meter_soon()
            case events.ReplyDiscarded(role, usage):
                log.add_usage(role, usage)
                self._meter_soon()
                if role == MODEL_ROLE and self._open.outputs:
                    self._open.outputs -= 1
            case events.NoteAdded(role, text):
                log.add_note(role, text)
            case events.FileKept(name, content):
                log.keep(name, content)
            case events.IncidentNoted(kind):
                log.add_incident(kind)
            case events.BuildNoted(build):
                log.add_build(build)
            case events.DeviationsNoted(deviations):
                self._recorder.note_deviations(self._job, deviations)
            case _ if isinstance(event, events.OfCheckpoints):
                self._note_of_checkpoints(event)
            case _:
                self._advance(event)

    def _meter_soon(self) -> None:
        """Record a call's usage, unless the attempt or the grade that follows at once has it."""
        self._metering = self._metering or asyncio.get_running_loop().call_soon(self._meter)

    def _meter(self) -> None:
        self._metering = None
        with suppress(StopRun):  # The try's next write reports a full disk.
            self._log.called()

    def _note_of_checkpoints(self, event: events.OfCheckpoints) -> None:
        match event:
            case events.Saved(checkpoint):
                self._log.saved(checkpoint, self._recorder.digests[self._job.row.id].attempt)
            case events.SaveFailed(cause):
                if not self._has_warned:
                    _warn(self._job, f"a checkpoint could not be taken: {one_line(cause, 300)}")
                self._has_warned = True
            case events.CheckpointsEnded(cause):
                self._obstacle = cause
                if not self._open.steps:
                    self._recorder.check_time_for(self._job, must_finish=True)
            case events.Resumed():
                self._recorder.progress.note_resumed(self._open, self._log.resumed())
            case _:
                assert_never(event)

    def _advance(self, event: events.Milestone) -> None:
        log, digests = self._log, self._recorder.digests[self._job.row.id]
        progress, running = self._recorder.progress, self._open
        match event:
            case events.PhaseBegan(phase):
                running.enter(phase)
            case events.WorkBegan():
                log.restart_timer()
            case events.Paused(is_paused):
                log.stopwatch.set_paused(is_paused)
                running.stopwatch.set_paused(is_paused)
            case events.OutputBegan():
                running.outputs += 1
                if not self._beginning:
                    loop = asyncio.get_running_loop()
                    self._beginning = loop.call_later(_BEGUN_AFTER_SEC, self._note_beginning)
            case events.ModelReleased():
                self._release_slot()
            case events.Attempted(attempt, work):
                log.attempted(attempt, digests.attempt, work)
                progress.note_attempted(running)
                self._release_slot()
            case events.Graded(grade):
                log.graded(grade, digests.grade)
                progress.rows[self._job.row.id].graded += 1
                running.is_graded = True
            case _:
                assert_never(event)

    def _note_beginning(self) -> None:
        with suppress(StopRun):  # The try's next write reports a full disk.
            self._log.began()

    def messages(self) -> list[Message]:
        return self._log.messages()

    async def keep_file(self, name: str, file: Path) -> None:
        log = self._log
        log.add_file(name, await in_bulk_thread(self._recorder.run.files.add, file))

    def kept_names(self) -> list[str]:
        return self._log.kept_names()

    def kept(self, name: str) -> Path | None:
        return self._log.kept(name)

    async def take_slot(self) -> None:
        assert self._slot
        await self._slot.take()
        self._on_slot()
        self._recorder.check_time_for(self._job)

    def check_budget(self) -> None:
        self._recorder.budget.check()

    def _release_slot(self) -> None:
        if self._slot:
            self._slot.release()
