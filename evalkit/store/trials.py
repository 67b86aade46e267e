"""`trials.jsonl`: what happened to each trial, as records that are only ever added."""

from functools import cache
from typing import Literal, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from evalkit.core.errors import TrialError
from evalkit.core.messages import MODEL_ROLE, Usage
from evalkit.core.results import Grade, Stop
from evalkit.endpoint.builds import Build
from evalkit.store.checkpoints import Checkpoint
from evalkit.store.targets import StoredTarget

FILE_NAME = "trials.jsonl"
_OF_GRADING = ("judge_dropped", "doubtful_setup")
"""The incidents that belong to one grade, and go when a regrade replaces it."""

Kind = Literal[
    "began", "called", "saved", "resumed", "attempted", "graded", "failed", "abandoned", "redo"
]
_WITHOUT_RESULT = ("began", "called", "saved", "abandoned")


Place = tuple[str, str, int]
"""A row, a task and a repeat, which name a trial among those of one plan."""


class TrialKey(NamedTuple):
    row: str
    task: str
    digest: str
    repeat: int

    @property
    def place(self) -> Place:
        return self.row, self.task, self.repeat


class Failure(Struct, frozen=True, omit_defaults=True):
    source: str
    """Who failed: the endpoint, judge, grader, sandbox, set-up or harness."""
    message: str
    public: str = ""
    """In a confidential row, the start of the message, which quotes nothing of the task."""
    given_up_by: str = ""
    """The id of the command in which it was the last try. Blank if that command tries again."""

    @classmethod
    def of(cls, error: TrialError, is_confidential: bool, given_up_by: str = "") -> "Failure":
        public = error.text(reveal=False) if is_confidential else ""
        return cls(error.source, error.text(), public, given_up_by)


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
    target: StoredTarget | None = None
    """Given by a try's first record, and again if a regrade has changed it."""
    usage: dict[str, Usage] = {}
    files: dict[str, str] = {}
    incidents: tuple[str, ...] = ()
    builds: tuple[Build, ...] = ()
    """Those that the model's replies came from."""
    transcript: list[int] = []
    """Offsets into the file of transcripts."""
    checkpoint: Checkpoint | None = None
    entries_kept: int | None = None
    """On resuming, how much of the try's transcript stands. The rest came after the checkpoint."""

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
    """It stands until a later try has come to a result, so it may be an earlier try's."""
    target: StoredTarget | None = None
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
    has_failed: bool = False
    """Whether the error is the latest try's own."""
    earlier: tuple["Trial", ...] = ()
    """The tries before the latest, oldest first, each as it stood at its end."""
    checkpoint: Checkpoint | None = None
    """The latest. It goes when the trial is graded."""
    files_at_checkpoint: dict[str, str] | None = None
    has_saved_work: bool = False

    @property
    def work(self) -> Checkpoint | None:
        """The checkpoint, if it holds the sandbox as the stored attempt left it."""
        return self.checkpoint if self.has_saved_work else None

    @property
    def is_saved(self) -> bool:
        """Whether its attempt is under way, and would go on from a checkpoint."""
        return self.checkpoint is not None and self.attempt_offset is None

    @property
    def holds_work(self) -> bool:
        """Whether it has an attempt, or a part of one, that is not to be paid for again."""
        return self.checkpoint is not None or self.attempt_offset is not None

    @property
    def is_open(self) -> bool:
        """Whether the latest try has begun, and has come to neither an attempt nor an error."""
        return self.has_begun and self.attempt_offset is None and not self.has_failed

    def each_try(self) -> list["Trial"]:
        """Each try with its own error, oldest first. There is no latest one just after `--redo`."""
        if self.tries == len(self.earlier):
            return list(self.earlier)
        error = self.error if self.has_failed else None
        return [*self.earlier, replace(self, error=error, usage=dict(self.usage), earlier=())]

    def apply(self, record: Record, offset: int) -> None:
        if record.try_id != self.try_id:
            self._start(record)
        if record.entries_kept is not None:
            self._go_back(record.entries_kept)
        for role, usage in record.usage.items():
            self.usage[role] = self.usage[role] + usage if role in self.usage else usage
        self.time = max(self.time, record.time)
        if record.target is not None:
            self.target = record.target
        self.files.update(record.files)
        if record.grade and self.grades:
            self.incidents = tuple(it for it in self.incidents if it not in _OF_GRADING)
        self.incidents += record.incidents
        if record.builds:
            self.builds = _each_once(self.builds + record.builds)
        self.has_begun |= record.kind in ("began", "attempted") or MODEL_ROLE in record.usage
        self.transcript += record.transcript
        self.seconds += record.seconds
        if record.checkpoint:
            self.checkpoint, self.files_at_checkpoint = record.checkpoint, dict(self.files)
            self.attempt_fingerprint = record.fingerprint
        if record.kind == "attempted":
            self.attempt_offset, self.stop = offset, record.stop
            self.attempt_fingerprint = record.fingerprint
            self.has_saved_work = record.checkpoint is not None
        if record.grade:
            self.grades[record.fingerprint] = record.grade
            self.checkpoint = self.files_at_checkpoint = None
        if record.kind not in _WITHOUT_RESULT:
            self.error, self.has_failed = record.error, record.error is not None

    def _go_back(self, entries_kept: int) -> None:
        """Drop what came after the checkpoint. That may be an ending whose work was not saved."""
        self.transcript = self.transcript[:entries_kept]
        self.files = dict(self.files_at_checkpoint or {})
        if self.attempt_offset is not None:
            self.attempt_offset = self.stop = None
            self.incidents += ("reattempted",)

    def _start(self, record: Record) -> None:
        self.checkpoint, self.files_at_checkpoint, self.has_saved_work = None, None, False
        if self.tries:
            self.earlier = tuple(self.each_try())
        self.try_id = record.try_id
        self.redone |= record.kind == "redo"
        self.tries += record.kind != "redo"
        self.attempt_offset = self.stop = self.target = None
        # What led to this try has chosen which draw counts.
        draws = [kind for kind in ("redrawn", "reattempted") if kind in self.incidents]
        self.incidents = (*draws, "reattempted") if self.has_begun else tuple(draws)
        self.has_begun, self.has_failed, self.builds = False, False, ()
        self.grades, self.files, self.transcript, self.seconds = {}, {}, [], 0.0


@cache
def _each_once(builds: tuple[Build, ...]) -> tuple[Build, ...]:
    """Without repeats. The cache lets all the trials of a large run share one copy."""
    return tuple(dict.fromkeys(builds))
