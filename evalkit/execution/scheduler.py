"""Decides when each trial starts. Rows share the endpoint's slots, and grading holds none."""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, nullcontext
from dataclasses import dataclass
from functools import cache
from itertools import count

from evalkit.catalog.options import DEFAULT_CONCURRENCY, RunOptions
from evalkit.core.concurrency import Limit, Slot
from evalkit.core.open_files import OF_A_TRIAL, fitting
from evalkit.execution.executor import Executor, Job
from evalkit.execution.gate import Gate, Referee
from evalkit.execution.pace import Pace, Paced
from evalkit.execution.recorder import Recorder, Tries

_FEWEST_GRADERS, _STAGGER_SEC, _TASKS_AHEAD = 64, 0.002, 4


@dataclass(frozen=True)
class _Lease:
    """What a trial with sandboxes holds in its lane."""

    images: AsyncExitStack
    place: Limit
    make_way: Callable[[], None]
    """Lets the images of a further task be brought in."""


class Scheduler:
    def __init__(
        self, executor: Executor, recorder: Recorder, options: RunOptions, paced: Paced | None
    ) -> None:
        """With `paced`, the concurrency is only where it starts, and adapts to that endpoint."""
        self._executor, self._recorder, self._paced = executor, recorder, paced
        self._concurrency = options.concurrency or DEFAULT_CONCURRENCY
        if not options.ray:
            self._concurrency = fitting(self._concurrency, OF_A_TRIAL, "trials")
        # A cluster's workers pull only once a trial is theirs, and some may wait for a rare node.
        self._tasks_ahead = 2 * self._concurrency if options.ray else _TASKS_AHEAD
        self._slots, self._timed = Limit(self._concurrency), 0
        self._places: dict[str, Limit] = {}
        """By the kind of job, for those with sandboxes that have been started."""
        self._is_on_cluster = bool(options.ray)
        self._group = asyncio.TaskGroup()
        self._to_grade: defaultdict[str, deque[Job]] = defaultdict(deque)
        self._graders: Counter[str] = Counter()
        self._gates: dict[str, Gate] = {}
        self._started, self._stagger = count(), asyncio.Lock()

    async def run(self, jobs: Sequence[Job], referees: Mapping[str, Referee]) -> None:
        """See every job to its end, or to the verdict of its row's referee.

        Raises `StopRun` if the run cannot go on, or was postponed.
        """
        for row, referee in referees.items():
            self._gates[row] = Gate(row, referee, self._recorder, self._concurrency)
        # By the kind of job and its row. Rows with sandboxes share a lane, unless one may be held.
        lanes: defaultdict[tuple[str, str], list[Job]] = defaultdict(list)
        try:
            async with self._group:
                for job in jobs:
                    gate, kind = self._gates.get(job.row.id), _kind_of(job)
                    if not self._recorder.awaits_grade(job):
                        self._timed += job.row.is_timed(job.task)
                        lanes[kind, job.row.id if gate or not kind else ""].append(job)
                        continue
                    if gate:
                        gate.enter()
                    self._queue_for_grading(job)
                self._adapt_if_untimed()
                for (kind, row), lane in lanes.items():
                    if row in referees:
                        lane.sort(key=referees[row].place_of)
                    if not kind:
                        self._group.create_task(self._start_plain(lane))
                        continue
                    most = lane[0].row.harness.most_at_once or 2 * self._concurrency
                    shared = self._places.setdefault(kind, Limit(most))
                    groups = [[job] for job in lane] if row else _by_images(lane)
                    self._group.create_task(self._start_sandboxed(groups, shared))
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        if self._recorder.refusal:
            raise self._recorder.refusal

    def _adapt_if_untimed(self) -> None:
        """Let the concurrency adapt once no timed trial is left: more streams slow every stream."""
        if self._paced and not self._timed:
            calls = [] if self._paced.settings.concurrency else [self._paced.calls]
            pace = Pace([self._slots, *calls], on_change=self._fit_places)
            self._paced.observer, self._paced = pace, None

    def _fit_places(self, concurrency: int) -> None:
        """A cluster has no limit of its own on sandboxes, so more start as the slots grow."""
        if self._is_on_cluster and (places := self._places.get("sandboxed")):
            places.resize(2 * max(concurrency, self._concurrency))

    async def _is_needed(self, job: Job) -> bool:
        """Wait while the job's row is held back, and say whether the job is still to be run."""
        gate = self._gates.get(job.row.id)
        if not gate or await gate.admit():
            return True
        self._note_no_longer_timed(job)
        return False

    def _note_no_longer_timed(self, job: Job) -> None:
        if self._timed and job.row.is_timed(job.task):
            self._timed -= 1
            self._adapt_if_untimed()

    def _note_over(self, job: Job) -> None:
        if gate := self._gates.get(job.row.id):
            gate.leave(job)

    async def _start_plain(self, jobs: list[Job]) -> None:
        """Start a row's jobs without sandboxes. Rows take turns, so that each has a score early."""
        for job in jobs:
            if not await self._is_needed(job):
                continue
            if next(self._started) < self._concurrency:
                # Trials that start together end together, and then wait for each other's turn.
                async with self._stagger:
                    await asyncio.sleep(_STAGGER_SEC)
            slot = Slot(self._slots)
            await slot.take()
            self._group.create_task(self._run_job(job, slot))

    async def _start_sandboxed(self, groups: Iterable[list[Job]], places: Limit) -> None:
        """Start more jobs than can run, so that a few tasks' images are brought in ahead."""
        ahead = asyncio.Semaphore(self._tasks_ahead)
        for sharers in groups:
            await ahead.acquire()
            make_way = cache(ahead.release)  # Only the first of them to begin does so.
            for job in sharers:
                if not await self._is_needed(job):
                    make_way()
                    continue
                # Before the wait, or the repeat that ends it would give the images up.
                lease = _Lease(AsyncExitStack(), places, make_way)
                wanted = list(job.row.environments(job.task))
                await lease.images.enter_async_context(self._executor.hold_images(wanted))
                await places.acquire()
                self._group.create_task(self._run_job(job, Slot(self._slots), lease))

    async def _run_job(self, job: Job, slot: Slot, lease: _Lease | None = None) -> None:
        """Try a job until its attempt is stored or it has failed for good, and have it graded."""
        recorder = self._recorder
        tries = Tries(recorder, job, slot, lease.make_way) if lease else Tries(recorder, job, slot)
        async with lease.images if lease else nullcontext():
            async with recorder.budget.reserve(job.key):
                while await tries.another():
                    async with tries.recording():
                        recorder.check_time_for(job)
                        await self._executor.attempt(job, tries)
                        recorder.note_duration(job)
            self._note_no_longer_timed(job)
            is_to_grade = recorder.awaits_grade(job) and not tries.has_given_up
            if lease:
                lease.make_way()
                lease.place.release()
            if not is_to_grade:
                self._note_over(job)
            elif lease:
                # Not in the queue, where it could wait behind those who wait for its images' room.
                await self._grade(job)
            else:
                self._queue_for_grading(job)

    def _queue_for_grading(self, job: Job) -> None:
        """Hand a job to its row's own graders, so that one slow judge holds up no other row."""
        self._to_grade[job.row.id].append(job)
        if self._graders[job.row.id] < max(self._slots.size, _FEWEST_GRADERS):
            self._graders[job.row.id] += 1
            self._group.create_task(self._grade_queue(job.row.id))

    async def _grade_queue(self, row: str) -> None:
        while self._to_grade[row]:
            job = self._to_grade[row].popleft()
            work = self._recorder.run.trials[job.key].work
            async with self._executor.hold_images(job.environments_to_grade(work)):
                await self._grade(job)
            # A grader that never waits would keep the streams from being read.
            await asyncio.sleep(0)
        self._graders[row] -= 1

    async def _grade(self, job: Job) -> None:
        run, tries = self._recorder.run, Tries(self._recorder, job)
        while await tries.another():
            async with tries.recording():
                attempt = run.attempt(run.trials[job.key])
                assert attempt is not None
                await self._executor.grade(job, attempt, tries)
        self._note_over(job)


def _kind_of(job: Job) -> str:
    """Jobs of one kind share a number of places. A plain one, which needs only a slot, has none."""
    if job.row.harness.most_at_once:
        return f"harness {job.row.benchmark.harness.name}"
    if job.row.agent_environment(job.task):
        return "sandboxed"
    # Not plain: it must hold no slot while it waits for a sandbox's room.
    return "prepared" if job.row.benchmark.reader.environments(job.task) else ""


def _by_images(jobs: Sequence[Job]) -> Iterable[list[Job]]:
    """Group the jobs that share their images, with the longest first."""
    sharers: defaultdict[object, list[Job]] = defaultdict(list)
    for job in sorted(jobs, key=lambda it: it.row.longest_time(it.task), reverse=True):
        sharers[frozenset(it.image_source for it in job.row.environments(job.task))].append(job)
    return sharers.values()
