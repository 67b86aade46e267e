"""One trial as a reader sees it, in the viewer or the terminal."""

from collections.abc import Iterator
from dataclasses import dataclass

from evalkit.core.messages import MODEL_ROLE
from evalkit.core.results import Grade
from evalkit.core.text import one_line
from evalkit.store.folder import RunFolder
from evalkit.store.manifest import RowRecord
from evalkit.store.transcripts import Entry
from evalkit.store.trials import Trial, TrialKey

_WITHHELD = "Its makers ask to keep this benchmark's text private. --reveal shows it."


@dataclass(frozen=True, slots=True)
class ShownTrial:
    run: RunFolder
    row: RowRecord
    key: TrialKey
    trial: Trial
    grade: Grade | None
    is_withheld: bool

    @property
    def outcome(self) -> str:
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

    def entries(self) -> list[Entry]:
        if self.is_withheld:
            return [_note(_WITHHELD)]
        return [it or _note("This message is damaged.") for it in self.run.transcript(self.trial)]


def shown_trials(run: RunFolder, reveal: bool) -> Iterator[ShownTrial]:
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
