"""One trial as a reader sees it, in the viewer or the terminal."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import msgspec

from evalkit.core.archives import read_files
from evalkit.core.results import Grade
from evalkit.core.text import one_line, without_colours
from evalkit.graders.failing_tests import (
    OUTPUT_FILE,
    PACKED_LOGS,
    FailingTest,
    failing_tests_in,
    is_report,
)
from evalkit.report.kept import DAMAGED
from evalkit.scoring.causes import Causes, causes_of
from evalkit.store.activity import Activity, RunningTrial
from evalkit.store.folder import RunFolder
from evalkit.store.manifest import RowRecord
from evalkit.store.naming import TaskName
from evalkit.store.targets import read_target
from evalkit.store.transcripts import Entry
from evalkit.store.trials import Trial, TrialKey

__all__ = ["WITHHELD", "FailingTest", "ShownTrial", "running_trials", "shown_trial", "shown_trials"]

WITHHELD = "Its makers ask to keep this benchmark's text private. --reveal shows it."
_LOG_OF_TESTS = re.compile(r"(?s)(?:steps/(?P<step>.+?)/)?verifier/(?P<name>.+)")
_OUTPUT_SHOWN, _TESTS_IN_A_LINE, _LONGEST_ANSWER_IN_A_LINE = 20_000, 3, 60


@dataclass(frozen=True, slots=True)
class ShownTrial:
    """One try of a trial: the one that decides its outcome, unless it comes from `tries`.

    That is the latest, except where the latest was abandoned and an earlier one's error stands.
    """

    run: RunFolder
    row: RowRecord
    key: TrialKey
    trial: Trial
    grade: Grade | None
    is_withheld: bool
    running: RunningTrial | None = None
    siblings: Sequence[Trial] = ()
    """Every try of the trial, if it has had several."""

    @property
    def name(self) -> TaskName:
        return TaskName(self.key.row, self.key.task)

    @property
    def outcome(self) -> str:
        if self.running:
            return "running"
        if self.grade:
            shortfall = abs(self.row.best_grade - self.grade.value)
            return {0.0: "passed", 1.0: "failed"}.get(shortfall, "partial")
        if self.trial.error:
            return "error"
        return "abandoned" if self.trial.attempt_offset is None else "ungraded"

    @property
    def marks(self) -> list[str]:
        """How it was cut short or flagged, its incidents, and whether it awaits a resume."""
        flag = self.grade.flag if self.grade else None
        saved = "saved" if self.trial.is_saved and not self.running else None
        marks = dict.fromkeys((self.trial.stop, flag, *self.trial.incidents, saved))
        return [mark.replace("_", " ") for mark in marks if mark and mark != "done"]

    @property
    def reason(self) -> str:
        """The grader's words, or the error. A withheld error has only its public part."""
        if self.grade:
            return "" if self.is_withheld else self.grade.reason
        if self.running or not (error := self.trial.error):
            return ""
        words = error.public if self.is_withheld else error.message
        return f"{error.source}: {words or 'its words may quote the task. --reveal shows them.'}"

    @property
    def reply(self) -> str:
        attempt = None if self.is_withheld else self.run.attempt(self.trial)
        return attempt.reply if attempt else ""

    @property
    def failure(self) -> Causes | None:
        if self.running:
            return None
        return causes_of(self.row, self.trial, self.grade, reveal=not self.is_withheld)

    @property
    def causes(self) -> Sequence[str]:
        """Each cause that it is counted under, the main one first. It reads no file."""
        return failure.labels if (failure := self.failure) else []

    @property
    def why(self) -> str:
        """The cause in a line, with its particulars. It reads no file."""
        if not (failure := self.failure):
            return ""
        incidents = f" ({', '.join(failure.incidents)})" if failure.incidents else ""
        return one_line(": ".join(filter(None, [failure.main + incidents, self._particulars()])))

    def _particulars(self) -> str:
        if error := None if self.grade else self.trial.error:
            return error.public if self.is_withheld else error.message
        if self.is_withheld or not self.grade:
            return ""
        if tests := self.grade.failed_tests:
            more = ", and more" if tests[_TESTS_IN_A_LINE:] else ""
            return ", ".join(tests[:_TESTS_IN_A_LINE]) + more
        if self.answer is not None and isinstance(self.trial.target, str) and not self.grade.flag:
            pair = (self.answer, self.trial.target)
            answer, target = (one_line(it, _LONGEST_ANSWER_IN_A_LINE) for it in pair)
            return f"answered {answer}, and the target is {target}"
        return self.grade.reason

    @property
    def target(self) -> str | None:
        """`None` if it is withheld, or the run stored none. A long one is read from a file."""
        return None if self.is_withheld else read_target(self.trial.target, self.run.files)

    @property
    def answer(self) -> str | None:
        """What the grader took for the answer."""
        return self.grade.answer if self.grade and not self.is_withheld else None

    def failing_tests(self) -> list[FailingTest]:
        """With their words, from the kept files. Where those disagree, the grade's names stand."""
        if self.is_withheld or self.outcome == "passed":
            return []
        found = [
            FailingTest(f"{step}: {it.name}" if step else it.name, it.words)
            for step, logs in self._logs_by_step().items()
            for it in failing_tests_in(_opened(logs))
        ]
        names = self.grade.failed_tests if self.grade else ()
        if {it.name for it in found}.issuperset(names):
            return found
        return [FailingTest(name, self.tests_output() if len(names) == 1 else "") for name in names]

    def tests_output(self) -> str:
        """The end of what its tests printed, for where `failing_tests` finds none."""
        ends = []
        for step, logs in self._logs_by_step().items():
            for name, file in _opened(logs):
                if name == OUTPUT_FILE:
                    ends.append(f"{step}:\n{_end_of(file)}" if step else _end_of(file))
        return "\n".join(ends).rstrip()

    def _logs_by_step(self) -> dict[str, dict[str, Path]]:
        """What the tests left, by its name among their logs. A task without steps has a blank."""
        steps: dict[str, dict[str, Path]] = {}
        for name, path in self.files().items():
            if path and (log := _LOG_OF_TESTS.fullmatch(name)):
                steps.setdefault(log["step"] or "", {})[log["name"]] = path
        return steps

    def files(self) -> dict[str, Path | None]:
        """Its kept files by name. `None` stands for one that is lost."""
        kept = {} if self.is_withheld else self.trial.files
        return {name: self.run.files.find(it) for name, it in kept.items()}

    def tries(self) -> list["ShownTrial"]:
        """Each try by itself, oldest first. This one is among them, and nearly always the last."""
        return [self._try(it) for it in self.siblings] or [self]

    def _try(self, trial: Trial) -> "ShownTrial":
        if trial.try_id == self.trial.try_id:
            return self
        last_grade = next(reversed(trial.grades.values()), None)
        return replace(self, trial=trial, grade=last_grade, running=None)

    def entries(self) -> list[Entry]:
        if self.is_withheld:
            return [_note(WITHHELD)]
        trial = msgspec.structs.replace(self.trial, transcript=self.offsets())
        return [it or _note("This message is damaged.") for it in self.run.transcript(trial)]

    def offsets(self) -> list[int]:
        """Where its messages are, with those that no record names, as it runs or was killed."""
        recorded = self.trial.transcript
        if self.running:
            return sorted({*recorded, *self.running.transcript})
        if self.outcome != "abandoned":
            return recorded
        later = self.siblings[self.trial.tries :]
        end = next((it.transcript[0] for it in later if it.transcript), None)
        return recorded + self.run.unrecorded_messages(self.trial, end)


def running_trials(run: RunFolder, activity: Activity | None) -> list[RunningTrial]:
    """Those of the activity, and those that have begun since, which would look abandoned."""
    if activity is None:
        return []
    listed = {it.try_id for it in activity.running}
    begun = [
        RunningTrial(
            benchmark=key.row,
            task=key.task,
            repeat=key.repeat,
            phase="working",
            steps=0,
            seconds=trial.seconds,
            try_id=trial.try_id,
        )
        for key, trial in run.trials.items()
        if trial.time >= activity.time and trial.try_id not in listed and trial.is_open
    ]
    return [*activity.running, *begun]


def shown_trials(
    run: RunFolder, reveal: bool, running: Sequence[RunningTrial] = ()
) -> Iterator[ShownTrial]:
    """In the order of the plan, each trial that has been tried or is among the `running`."""
    under_way = {it.place: it for it in running}
    for row in run.manifest.rows:
        grader = row.grade_digest
        for key, _ in run.planned(row):
            if shown := _shown(run, row, key, grader, reveal, under_way.get(key.place)):
                yield shown


def shown_trial(
    run: RunFolder, row: RowRecord, key: TrialKey, reveal: bool, running: RunningTrial | None
) -> ShownTrial | None:
    """`None` if it has not begun."""
    return _shown(run, row, key, row.grade_digest, reveal, running)


def _shown(
    run: RunFolder,
    row: RowRecord,
    key: TrialKey,
    grader: str,
    reveal: bool,
    running: RunningTrial | None,
) -> ShownTrial | None:
    trial, siblings = _deciding_try(run.trials.get(key), running)
    if trial is None:
        return None
    grade = trial.grades.get(grader)
    if grade or (trial.error and not trial.holds_work):
        running = None  # The record of its end is newer than the activity.
    is_withheld = row.confidential and not reveal
    return ShownTrial(run, row, key, trial, grade, is_withheld, running, siblings)


def _deciding_try(
    stored: Trial | None, running: RunningTrial | None
) -> tuple[Trial | None, Sequence[Trial]]:
    """The try to show for a trial, and all of its tries if there are several."""
    if stored and stored.tries == 1 and not stored.earlier and not running:
        return stored, ()
    tries = stored.each_try() if stored else []
    if running and running.try_id not in (it.try_id for it in tries):
        tries.append(Trial(try_id=running.try_id, tries=len(tries) + 1))
    elif not stored or stored.tries == len(stored.earlier):
        return None, ()  # It has not begun, or not since `--redo`.
    elif stored.error and not running:
        return next(it for it in reversed(tries) if it.error), tries
    return tries[-1], tries


def _opened(logs: dict[str, Path]) -> Iterator[tuple[str, IO[bytes]]]:
    """The reports among the tests' logs, whether those were kept singly or packed."""
    for name, path in logs.items():
        with suppress(*DAMAGED):
            if name == PACKED_LOGS:
                yield from read_files(path)
            elif is_report(name):
                with path.open("rb") as file:
                    yield name, file


def _end_of(file: IO[bytes]) -> str:
    file.seek(max(file.seek(0, 2) - _OUTPUT_SHOWN, 0))
    return without_colours(file.read().decode(errors="replace"))


def _note(text: str) -> Entry:
    return Entry(try_id="", role="note", content=text)
