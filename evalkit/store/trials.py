"""`trials.jsonl`: what happened to each trial, as records that are only ever added."""

from functools import cache
from typing import Literal, NamedTuple

from msgspec import Struct, field

from evalkit.core.messages import MODEL_ROLE, Usage
from evalkit.core.results import Grade, Stop
from evalkit.endpoint.builds import Build

FILE_NAME = "trials.jsonl"
WORK_FILE = "work-to-grade"
"""The kept file with the changes to the agent's sandbox. It goes once the trial has a grade."""
_OF_GRADING = ("judge_dropped", "doubtful_setup")
"""The incidents that belong to one grade, and go when a regrade replaces it."""

Kind = Literal["began", "attempted", "graded", "failed", "abandoned", "redo"]


class TrialKey(NamedTuple):
    row: str
    task: str
    digest: str
    repeat: int


class Failure(Struct, frozen=True):
    source: str
    """Who failed: the endpoint, judge, grader, sandbox, set-up or harness."""
    message: str


class Record(Struct, omit_defaults=True, kw_only=True, gc=False):
    """Its usage, files and transcript are those since the try's previous record."""

    kind: Kind
    row: str
    task: str
    digest: str
    repeat: int
    try_id: str = field(name="try")
    time: float
    seconds: float = 0.0
    stop: Stop | None = None
    grade: Grade | None = None
    fingerprint: str = ""
    """The digest of the row's fingerprint under which the attempt or the grade was made."""
    error: Failure | None = None
    usage: dict[str, Usage] = {}
    files: dict[str, str] = {}
    incidents: tuple[str, ...] = ()
    builds: tuple[Build, ...] = ()
    """Those that the model's replies came from."""
    transcript: list[int] = []
    """Offsets into the file of transcripts."""

    @property
    def key(self) -> TrialKey:
        return TrialKey(self.row, self.task, self.digest, self.repeat)


class FullRecord(Record, omit_defaults=True, kw_only=True, gc=False):
    """Replies are left on disk until they are wanted."""

    reply: str = ""


class Trial(Struct, gc=False):
    """The state that a trial's records add up to."""

    try_id: str = ""
    """The latest try at the task. Grading a stored attempt continues its try."""
    tries: int = 0
    attempt_offset: int | None = None
    attempt_fingerprint: str = ""
    stop: Stop | None = None
    grades: dict[str, Grade] = {}
    """By the digest of the grade fingerprint."""
    error: Failure | None = None
    files: dict[str, str] = {}
    transcript: list[int] = []
    usage: dict[str, Usage] = {}
    """By role, over every try."""
    seconds: float = 0.0
    time: float = 0.0
    redone: bool = False
    incidents: tuple[str, ...] = ()
    builds: tuple[Build, ...] = ()
    """Those of the latest try."""
    has_begun: bool = False
    """Whether the latest try has had any output of the model's, or has made an attempt."""

    def apply(self, record: Record, offset: int) -> None:
        for role, usage in record.usage.items():
            self.usage[role] = self.usage[role] + usage if role in self.usage else usage
        self.time = max(self.time, record.time)
        if record.try_id != self.try_id:
            self._start(record)
        self.files.update(record.files)
        if record.grade and self.grades:
            self.incidents = tuple(it for it in self.incidents if it not in _OF_GRADING)
        self.incidents += record.incidents
        if record.builds:
            self.builds = _each_once(self.builds + record.builds)
        self.has_begun |= record.kind in ("began", "attempted") or MODEL_ROLE in record.usage
        self.transcript += record.transcript
        self.seconds += record.seconds
        if record.kind == "attempted":
            self.attempt_offset, self.stop = offset, record.stop
            self.attempt_fingerprint = record.fingerprint
        if record.grade:
            self.grades[record.fingerprint] = record.grade
            self.files.pop(WORK_FILE, None)
        if record.kind not in ("began", "abandoned"):
            self.error = record.error

    def _start(self, record: Record) -> None:
        self.try_id = record.try_id
        self.redone |= record.kind == "redo"
        self.tries += record.kind != "redo"
        self.attempt_offset = self.stop = None
        # What led to this try has chosen which draw counts.
        draws = [kind for kind in ("redrawn", "reattempted") if kind in self.incidents]
        self.incidents = (*draws, "reattempted") if self.has_begun else tuple(draws)
        self.has_begun, self.builds = False, ()
        self.grades, self.files, self.transcript, self.seconds = {}, {}, [], 0.0


@cache
def _each_once(builds: tuple[Build, ...]) -> tuple[Build, ...]:
    """Without repeats. The cache lets all the trials of a large run share one copy."""
    return tuple(dict.fromkeys(builds))
