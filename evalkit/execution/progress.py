"""Follows one command as it goes: its rows' counts, its open tries, its spending and its speed."""

import os
import secrets
import socket
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from evalkit.core.concurrency import Switch
from evalkit.core.messages import MODEL_ROLE, Usage
from evalkit.core.stopwatch import Stopwatch
from evalkit.execution.budget import Budget
from evalkit.store.activity import Activity, Answer, Phase, RowProgress, RunningTrial, Speed
from evalkit.store.trials import Place, TrialKey
from evalkit.store.writer import RunWriter, TryLog

_SPEED_OVER_SEC = 300.0


@dataclass
class RowCount:
    """A row's trials, as this command selects them."""

    total: int
    graded_before: int = 0
    graded: int = 0
    errors: int = 0
    is_settled: bool = False


@dataclass(eq=False)
class OpenTry:
    """A try that is under way, with the means to stop it."""

    log: TryLog
    phase: Phase
    calls_model: bool
    is_attempted: bool
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    steps: int = 0
    is_graded: bool = False
    outputs: int = 0
    """The model's replies that have begun and have not been thrown away."""
    has_started_work: bool = False
    call_off: Switch = field(default_factory=Switch)
    """Ends the whole try, with no result."""
    stop: Switch = field(default_factory=Switch)
    """Ends the harness's work, which is then graded."""
    requests: list[str] = field(default_factory=list)
    """The requests to stop it that await their last answer."""

    @property
    def is_to_stop(self) -> bool:
        return self.stop.is_flipped or self.call_off.is_flipped

    @property
    def has_work(self) -> bool:
        """Whether there is anything to grade: the model's output, or a start without a model."""
        if not self.calls_model:
            return self.has_started_work
        return bool(self.steps or self.outputs or self.log.checkpoint)

    def enter(self, phase: Phase) -> None:
        if self.phase == "waiting":  # Time in a queue is not the trial's.
            self.stopwatch.restart()
        self.phase = phase
        self.has_started_work |= phase == "working"


class Progress:
    """A snapshot takes time by the rows and the open tries, however many trials the run has."""

    def __init__(
        self, command: str, run: RunWriter, budget: Budget, transfers: Callable[[], Sequence[str]]
    ) -> None:
        self.run, self._budget, self._transfers = run, budget, transfers
        self._command, self.command_id = command, secrets.token_hex(8)
        self.rows: dict[str, RowCount] = {}
        self.errors: Counter[str] = Counter()
        """By who failed."""
        self._tries: dict[TrialKey, OpenTry] = {}
        self._steps_to_grade: dict[TrialKey, int] = {}
        """The steps of each attempt that this command has stored and not yet graded."""
        self.answers: dict[str, Answer] = {}
        self._called_off: list[Place] = []
        self._started = time.monotonic()
        self._samples = deque([(self._started, self._model_usage())])

    def begin(self, log: TryLog, *, calls_model: bool, is_grading: bool) -> OpenTry:
        """Follow a try at an attempt, or at the grading of a stored one, until its `end`."""
        running = OpenTry(log, "waiting", calls_model, is_attempted=is_grading)
        if is_grading:
            running.phase, running.steps = "grading", self._steps_to_grade.pop(log.key, 0)
            running.stopwatch.restart(self.run.trials[log.key].seconds)
        self._tries[log.key] = running
        return running

    def end(self, running: OpenTry) -> None:
        del self._tries[running.log.key]
        self._answer(running, "failed")
        if running.is_attempted and not running.is_graded:
            self._steps_to_grade[running.log.key] = running.steps

    def note_resumed(self, running: OpenTry, steps: int) -> None:
        """It has its earlier steps and time, and a stop that it was given then still holds."""
        trial = self.run.trials[running.log.key]
        running.steps = steps
        running.stopwatch.restart(trial.seconds)
        if "stopped" in trial.incidents:
            running.stop.flip()

    def note_attempted(self, running: OpenTry) -> None:
        running.phase, running.is_attempted = "grading", True
        self._answer(running, self._fate_of_attempt(running))

    def note_called_off(self, running: OpenTry) -> None:
        if running.call_off.is_flipped:
            self._called_off.append(running.log.key.place)
        self._answer(running, "called_off")

    def stop_trial(self, request: str, trial: Place) -> None:
        """Act on a request. If the trial can be stopped, its last answer comes once it has been."""
        running = next((it for key, it in self._tries.items() if key.place == trial), None)
        if running is None or running.phase == "waiting":
            self.answers[request] = "not_running"
        elif running.is_attempted:
            self.answers[request] = self._fate_of_attempt(running)
        else:
            self.answers[request] = "received"
            running.requests.append(request)
            (running.stop if running.has_work else running.call_off).flip()

    def _fate_of_attempt(self, running: OpenTry) -> Answer:
        """A stop has no effect on an attempt that ends first."""
        return "stopped" if "stopped" in self.run.trials[running.log.key].incidents else "too_late"

    def _answer(self, running: OpenTry, answer: Answer) -> None:
        """Tell those who have asked to stop a try what became of it."""
        while running.requests:
            self.answers[running.requests.pop()] = answer

    def snapshot(self) -> Activity:
        now = time.monotonic()
        running = [
            RunningTrial(
                benchmark=key.row,
                task=key.task,
                repeat=key.repeat,
                phase="paused" if it.stopwatch.is_paused else it.phase,
                steps=it.steps,
                seconds=round(it.stopwatch.seconds, 1),
                try_id=it.log.try_id,
                transcript=list(it.log.transcript),
            )
            for key, it in self._tries.items()
            if it.phase != "waiting"
        ]
        return Activity(
            command=self._command,
            command_id=self.command_id,
            host=socket.gethostname(),
            pid=os.getpid(),
            time=round(time.time(), 3),
            rows=[self._row(id, row, now) for id, row in self.rows.items()],
            errors=dict(self.errors),
            running=sorted(running, key=lambda it: -it.seconds),
            transfers=list(self._transfers()),
            spending=self._budget.spending(),
            speed=self._speed(now),
            answers=dict(self.answers),
            called_off=list(self._called_off),
        )

    def _row(self, id: str, row: RowCount, now: float) -> RowProgress:
        newly_done = row.graded + row.errors
        done = row.graded_before + newly_done
        total = done if row.is_settled else row.total
        seconds_each = (now - self._started) / newly_done if newly_done else None
        return RowProgress(
            id=id,
            total=total,
            done=done,
            errors=row.errors,
            tokens=self.run.tokens[id],
            seconds_left=0.0 if done >= total else seconds_each and (total - done) * seconds_each,
        )

    def _model_usage(self) -> Usage:
        return self.run.by_role.get(MODEL_ROLE, Usage())

    def _speed(self, now: float) -> Speed | None:
        """Over the last few minutes, or since the last reply if that is longer ago."""
        samples, usage = self._samples, self._model_usage()
        if usage.calls != samples[-1][1].calls:
            samples.append((now, usage))
        while len(samples) > 2 and samples[1][0] < now - _SPEED_OVER_SEC:
            samples.popleft()
        since, earlier = samples[0]
        tokens = usage.completion_tokens - earlier.completion_tokens
        seconds = usage.seconds - earlier.seconds
        if not (tokens and seconds) or usage.unmetered_calls > earlier.unmetered_calls:
            return None
        return Speed(per_stream=tokens / seconds, in_all=tokens / (now - since))
