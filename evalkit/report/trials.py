"""One trial as a reader sees it, in the viewer or the terminal."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from evalkit.core.messages import MODEL_ROLE
from evalkit.core.results import Grade
from evalkit.core.text import one_line
from evalkit.store.activity import RunningTrial
from evalkit.store.folder import RunFolder
from evalkit.store.manifest import RowRecord
from evalkit.store.transcripts import Entry
from evalkit.store.trials import WORK_FILE, Trial, TrialKey

_WITHHELD = "Its makers ask to keep this benchmark's text private. --reveal shows it."


@dataclass(frozen=True)
class FailingTest:
    name: str
    words: str
    """What the tests printed about it."""


@dataclass(frozen=True, slots=True)
class ShownTrial:
    """One try of a trial: its latest, unless it comes from `tries`."""

    run: RunFolder
    row: RowRecord
    key: TrialKey
    trial: Trial
    grade: Grade | None
    is_withheld: bool
    running: RunningTrial | None = None

    @property
    def outcome(self) -> str:
        if self.running:
            return "running"
        if self.grade is None:
            return "error" if self.trial.error else "ungraded"
        merit = 1 - self.grade.value if self.row.lower_is_better else self.grade.value
        return {0.0: "failed", 1.0: "passed"}.get(merit, "partial")

    @property
    def marks(self) -> list[str]:
        """How it was cut short or flagged, and its incidents."""
        flag = self.grade.flag if self.grade else None
        marks = dict.fromkeys((self.trial.stop, flag, *self.trial.incidents))
        return [mark.replace("_", " ") for mark in marks if mark and mark != "done"]

    @property
    def reason(self) -> str:
        if self.is_withheld:
            return ""
        if self.grade:
            return self.grade.reason
        return f"{error.source}: {error.message}" if (error := self.trial.error) else ""

    @property
    def reply(self) -> str:
        attempt = None if self.is_withheld else self.run.attempt(self.trial)
        return attempt.reply if attempt else ""

    @property
    def causes(self) -> Sequence[str]:
        """Each cause that it is counted under, the main one first. It reads no file."""
        return [] if self.outcome == "passed" else [self.outcome]

    @property
    def why(self) -> str:
        """The cause in a line, with its particulars."""
        return one_line(self.reason)

    @property
    def target(self) -> str | None:
        return None

    @property
    def answer(self) -> str | None:
        """What the grader took for the answer."""
        return None

    def failing_tests(self) -> list[FailingTest]:
        return []

    def tests_output(self) -> str:
        """The end of what its tests printed, for where `failing_tests` finds none."""
        return ""

    def files(self) -> dict[str, Path | None]:
        """Its kept files by name. `None` stands for one that is lost."""
        kept = {} if self.is_withheld else self.trial.files
        return {name: self.run.files.find(it) for name, it in kept.items() if name != WORK_FILE}

    def tries(self) -> list["ShownTrial"]:
        """Each try by itself, oldest first. The last is this one."""
        return [self]

    def entries(self) -> list[Entry]:
        if self.is_withheld:
            return [_note(_WITHHELD)]
        return [it or _note("This message is damaged.") for it in self.run.transcript(self.trial)]


def shown_trials(
    run: RunFolder, reveal: bool, running: Sequence[RunningTrial] = ()
) -> Iterator[ShownTrial]:
    """In the order of the plan, each trial that has been tried or is among the `running`."""
    for row in run.manifest.rows:
        grader, is_withheld = row.grade_digest, row.confidential and not reveal
        for key, trial in run.planned(row):
            if trial and (trial.error or trial.attempt_offset is not None):
                yield ShownTrial(run, row, key, trial, trial.grades.get(grader), is_withheld)


def _note(text: str) -> Entry:
    return Entry(try_id="", role="note", content=text)


def as_text(shown: ShownTrial) -> str:
    grade = f", grade {shown.grade.value:g}" if shown.grade else ""
    name = one_line(f"{shown.row.id}/{shown.key.task}")
    outcome = ", ".join([shown.outcome, *shown.marks])
    lines = [f"=== {name}, repeat {shown.key.repeat}: {outcome}{grade} ==="]
    for entry in shown.entries():
        who = (
            entry.role if entry.conversation == MODEL_ROLE else f"{entry.conversation} {entry.role}"
        )
        if entry.reasoning:
            lines += ["", f"[{who}, reasoning]", _indented(entry.reasoning)]
        lines += ["", f"[{who}]"]
        for part in filter(None, entry.parts):
            image = None if isinstance(part, str) else shown.run.files.find(part.image)
            lines.append(
                _indented(part if isinstance(part, str) else f"(image: {image or 'lost'})")
            )
        lines += [_indented(f"-> {call.name}({call.arguments})") for call in entry.tool_calls]
    if shown.reason:
        lines += ["", "[grade]" if shown.grade else "[error]", _indented(shown.reason)]
    return "\n".join([*lines, ""])


def _indented(text: str) -> str:
    """So that no line of a message can pass for a heading."""
    return "\n".join(f"  {line}" for line in text.splitlines())
