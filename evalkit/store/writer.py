"""Writes a run folder, one process at a time."""

import json
import logging
import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from evalkit.core.errors import CannotResume, GraderError, StopRun, UsageError
from evalkit.core.messages import MODEL_ROLE, Message, Usage, total_of
from evalkit.core.results import Attempt, Grade
from evalkit.core.secrets import redact_bytes
from evalkit.core.stopwatch import Stopwatch
from evalkit.core.text import count, well_formed
from evalkit.endpoint.builds import Build
from evalkit.store import manifest as manifests
from evalkit.store import transcripts, trials
from evalkit.store.checkpoints import Checkpoint
from evalkit.store.disk import LOCK_FILE, LineLog, locked, writing
from evalkit.store.folder import RunFolder
from evalkit.store.manifest import Manifest, write_manifest
from evalkit.store.targets import StoredTarget, store_target
from evalkit.store.transcripts import Entry
from evalkit.store.trials import Failure, FullRecord, Kind, Trial, TrialKey

_log = logging.getLogger("evalkit")


@contextmanager
def open_for_writing(
    path: Path, if_new: Manifest, seen: RunFolder | None = None
) -> Iterator["RunWriter"]:
    with ExitStack() as stack:
        try:
            path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(path / LOCK_FILE))
            records = stack.enter_context(closing(LineLog(path / trials.FILE_NAME)))
            messages = stack.enter_context(closing(LineLog(path / transcripts.FILE_NAME)))
        except OSError as error:
            raise UsageError(f"Cannot use {path} as a run folder: {error.strerror}.") from None
        except StopRun as error:
            raise UsageError(str(error)) from None
        is_new = not (path / manifests.FILE_NAME).exists()
        run = RunWriter(path, if_new if is_new else None, records, messages, seen)
        yield stack.enter_context(closing(run))


class RunWriter(RunFolder):
    def __init__(
        self,
        path: Path,
        manifest: Manifest | None,
        records: LineLog,
        messages: LineLog,
        seen: RunFolder | None,
    ) -> None:
        super().__init__(path, manifest, seen)
        self._records, self._messages = records, messages
        self.tokens: Counter[str] = Counter()
        """By row. Like `by_role`, it covers every try, those in flight included."""
        self.by_role: defaultdict[str, Usage] = defaultdict(Usage)
        earlier = defaultdict[tuple[str, str], list[Usage]](list)
        for key, trial in self.trials.items():
            for role, usage in trial.usage.items():
                earlier[key.row, role].append(usage)
        for (row, role), usages in earlier.items():
            self.meter(row, role, total_of(usages))
        self._builds = self.builds()
        self.has_changed_build = False
        self._note_leftovers()

    def _note_leftovers(self) -> None:
        saved = {it.try_id: it.checkpoint for it in self.trials.values() if it.checkpoint}
        self.checkpoint_files.note_leftovers(saved)

    def close(self) -> None:
        self._note_leftovers()
        with suppress(StopRun):  # The logs report a full disk as they close.
            self.sync()
        self.checkpoint_files.remove_if_empty()

    def note_build(self, build: Build) -> None:
        """Warn, once, if the build that now answers is not the one that has answered so far."""
        others = {f"{it} at {it.address}" for it in self._builds if it.differs_from(build)}
        self._builds.add(build)
        if others and not self.has_changed_build:
            self.has_changed_build = True
            _log.warning(
                f"Warning: the build has changed in {self.path}.\n"
                f"  Before: {' and '.join(sorted(others))}\n  Now: {build} at {build.address}\n"
                "Finished trials are kept, and a score that mixes builds gets a footnote. To "
                "measure one build alone, choose another folder with -o."
            )

    def meter(self, row: str, role: str, usage: Usage) -> None:
        self.tokens[row] += usage.tokens
        self.by_role[role] += usage

    def save_manifest(self) -> None:
        write_manifest(self.path, self.manifest)

    def sync(self) -> None:
        """Raises `StopRun` if the folder is gone, since open files take writes all the same."""
        with writing(path := self.path / trials.FILE_NAME):
            path.stat()
        obsolete = self.checkpoint_files.take_obsolete()
        self._messages.sync()
        self._records.sync()
        self.checkpoint_files.remove(obsolete)

    def new_try(self, key: TrialKey) -> "TryLog":
        return TryLog(self, key, Trial(try_id=os.urandom(6).hex()))

    def continue_try(self, key: TrialKey) -> "TryLog":
        """For the grading of its stored attempt."""
        trial = self.trials[key]
        return TryLog(self, key, replace(trial, checkpoint=trial.work))

    def resume_try(self, key: TrialKey) -> "TryLog":
        """For going on from its checkpoint."""
        trial = self.trials[key]
        return TryLog(self, key, replace(trial, files=trial.files_at_checkpoint or {}))

    def add_record(self, record: FullRecord) -> None:
        trial = self.trials.get(key := record.key)
        try_id, saved = (trial.try_id, trial.checkpoint) if trial else ("", None)
        self._apply(record, self._records.append(_encode(record)))
        if saved and saved is not (now := self.trials[key].checkpoint):
            self.checkpoint_files.note_change(try_id, saved, now)

    def add_entry(self, entry: Entry) -> int:
        return self._messages.append(_encode(entry))


class TryLog:
    """Records one try of one trial."""

    def __init__(self, run: RunWriter, key: TrialKey, earlier: Trial) -> None:
        self._run, self.key = run, key
        self._id = earlier.try_id
        self._files = dict(earlier.files)
        self._transcript = list(earlier.transcript)
        self.checkpoint = earlier.checkpoint
        """The one that this try starts from."""
        self.has_begun = earlier.holds_work
        self.target: str | None = None
        """The task's target, to be stored with the next record."""
        self._stored_target, self._known_builds = earlier.target, set(earlier.builds)
        self.stopwatch = Stopwatch()
        """The time since the try's last record."""
        self._start_record()

    @property
    def try_id(self) -> str:
        return self._id

    @property
    def transcript(self) -> tuple[int, ...]:
        """The offsets of the try's messages so far."""
        return tuple(self._transcript)

    def add_message(self, conversation: str, message: Message, usage: Usage | None = None) -> None:
        if usage:
            self.add_usage(conversation, usage)
        self._add(transcripts.entry_of(self._id, conversation, message, usage, self._run.files))

    def add_usage(self, conversation: str, usage: Usage) -> None:
        self._usage[conversation] = self._usage.get(conversation, Usage()) + usage
        self._run.meter(self.key.row, conversation, usage)

    def add_note(self, conversation: str, text: str) -> None:
        self._add(Entry(try_id=self._id, conversation=conversation, role="note", content=text))

    def add_incident(self, kind: str) -> None:
        self._incidents.add(kind)

    def add_build(self, build: Build) -> None:
        if build not in self._known_builds:
            self._known_builds.add(build)
            self._run.note_build(build)
            self._builds.append(build)

    def messages(self) -> list[Message]:
        """The tested model's side of the transcript."""
        entries = self._run.transcript(Trial(try_id=self._id, transcript=self._transcript))
        if None in entries:
            raise GraderError("the stored transcript is damaged; run the task again with --redo")
        return [
            transcripts.message_of(entry, self._run.files)
            for entry in entries
            if entry and _is_of_model(entry)
        ]

    def keep(self, name: str, content: bytes | Path) -> None:
        self.add_file(name, self._run.files.add(content))

    def add_file(self, name: str, digest: str) -> None:
        self._files[name] = self._new_files[name] = digest

    def kept_names(self) -> list[str]:
        return list(self._files)

    def kept(self, name: str) -> Path | None:
        if name not in self._files:
            return None
        if (path := self._run.files.find(self._files[name])) is None:
            raise GraderError(f"the kept file {name} is lost; run the task again with --redo")
        return path

    def restart_timer(self) -> None:
        """Time spent waiting for a turn is not the trial's."""
        self.stopwatch.restart()

    def began(self) -> None:
        """Leave a trace, once, so that a try which is killed is still known to have been made."""
        if not self.has_begun:
            self.has_begun = True
            self._write("began")

    def called(self) -> None:
        """Record the usage that no record holds yet, so that a kill cannot lose it."""
        if self._usage:
            self.has_begun |= MODEL_ROLE in self._usage
            self._write("called")

    def saved(self, checkpoint: Checkpoint, fingerprint: str) -> None:
        self._write("saved", checkpoint=checkpoint, fingerprint=fingerprint)

    def resumed(self) -> int:
        """Take the transcript back to the checkpoint, and give the number of its replies."""
        assert self.checkpoint
        entries = self._run.transcript(Trial(try_id=self._id, transcript=self._transcript))
        kept = messages = 0
        while messages < self.checkpoint.messages:
            if kept == len(entries) or (entry := entries[kept]) is None:
                raise CannotResume("its stored transcript is damaged")
            kept, messages = kept + 1, messages + _is_of_model(entry)
        replies = [bool(it and _is_of_model(it) and it.role == "assistant") for it in entries]
        del self._transcript[kept:]
        self._recorded_entries = kept
        lost = sum(replies[kept:])
        without = f", without the {count(lost, 'step')} after it" if lost else ""
        self.add_note(MODEL_ROLE, f"it goes on from a checkpoint{without}")
        self.add_incident("resumed")
        self.restart_timer()
        self._write("resumed", entries_kept=kept)
        return sum(replies[:kept])

    def attempted(self, attempt: Attempt, fingerprint: str, work: Checkpoint | None = None) -> None:
        self.has_begun = True
        outcome = {"reply": attempt.reply, "stop": attempt.stop, "checkpoint": work}
        self._write("attempted", fingerprint=fingerprint, **outcome)

    def graded(self, grade: Grade, fingerprint: str) -> None:
        self._write("graded", grade=grade, fingerprint=fingerprint)

    def failed(self, failure: Failure) -> None:
        self._write("failed", error=failure)

    def abandoned(self) -> None:
        """An interrupted try is no result, but its calls have been paid for."""
        if self._usage or (self.has_begun and self._has_news):
            self._write("abandoned")

    @property
    def _has_news(self) -> bool:
        return bool(self._new_files) or len(self._transcript) > self._recorded_entries

    def redo(self) -> None:
        self._write("redo")

    def _add(self, entry: Entry) -> None:
        self._transcript.append(self._run.add_entry(entry))

    def _start_record(self) -> None:
        self.stopwatch.restart()
        self._usage: dict[str, Usage] = {}
        self._new_files: dict[str, str] = {}
        self._incidents: set[str] = set()
        self._builds: list[Build] = []
        self._recorded_entries = len(self._transcript)

    def _new_target(self) -> StoredTarget | None:
        """The target, unless a record of this try holds it already."""
        text, self.target = self.target, None
        stored = None if text is None else store_target(text, self._run.files)
        return None if stored == self._stored_target else stored

    def _write(self, kind: Kind, **outcome: Any) -> None:
        record = FullRecord(
            kind=kind,
            **self.key._asdict(),
            try_id=self._id,
            time=round(time.time(), 3),
            seconds=round(self.stopwatch.seconds, 3),
            target=self._new_target(),
            usage=self._usage,
            files=self._new_files,
            incidents=tuple(sorted(self._incidents)),
            builds=tuple(self._builds),
            transcript=self._transcript[self._recorded_entries :],
            **outcome,
        )
        self._run.add_record(record)
        self._start_record()


def _is_of_model(entry: Entry) -> bool:
    return entry.conversation == MODEL_ROLE and entry.role != "note"


def _encode(value: FullRecord | Entry) -> bytes:
    try:
        return redact_bytes(msgspec.json.encode(value))
    except UnicodeEncodeError:
        text = json.dumps(msgspec.to_builtins(value), ensure_ascii=False, separators=(",", ":"))
        return redact_bytes(well_formed(text).encode())
