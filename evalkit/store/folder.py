"""Reads a run folder. It needs no lock, so a run can be looked at while it goes on."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec

from evalkit.core.errors import UsageError, suggest
from evalkit.core.results import Attempt
from evalkit.core.text import count
from evalkit.endpoint.builds import Build
from evalkit.store import manifest as manifests
from evalkit.store import transcripts, trials
from evalkit.store.checkpoints import CheckpointFiles
from evalkit.store.disk import Files, find_lines, read_lines, read_lines_at, stamp_of
from evalkit.store.manifest import Manifest, RowRecord, read_manifest
from evalkit.store.transcripts import Entry
from evalkit.store.trials import FullRecord, Record, Trial, TrialKey

_log = logging.getLogger("evalkit")
_Record = TypeVar("_Record", bound=Record)
_decode = msgspec.json.Decoder(Record).decode
_decode_full = msgspec.json.Decoder(FullRecord).decode


class RunFolder:
    def __init__(
        self, path: Path, manifest: Manifest | None = None, seen: "RunFolder | None" = None
    ) -> None:
        """`seen` is an earlier reading, whose trials are taken over if none has been added."""
        self.path = path
        self.manifest = manifest or read_manifest(path)
        self.files, self.checkpoint_files = Files(path), CheckpointFiles(path)
        self.given_label: str | None = None
        """A label for this reading alone, in place of the stored one."""
        self._damaged, self.stamp = 0, stamp_of(path / trials.FILE_NAME)
        if seen and seen.stamp == self.stamp:
            self.trials: dict[TrialKey, Trial] = seen.trials
            return
        self.trials = {}
        for offset, record in self._read(_decode):
            self._apply(record, offset)
        if self._damaged:
            _log.warning(
                f"{path / trials.FILE_NAME} has {count(self._damaged, 'damaged record')}. "
                "What they held counts as not run."
            )

    @property
    def name(self) -> str:
        return self.path.resolve().name

    @property
    def label(self) -> str:
        return self.given_label or self.manifest.label

    @property
    def has_own_label(self) -> bool:
        """Whether the user chose its label, which otherwise is the model's name."""
        return bool(self.given_label) or self.manifest.label != self.manifest.model

    def records(self) -> Iterator[FullRecord]:
        return (it for _, it in self._read(_decode_full) if it.key in self.trials)

    def _read(self, decode: Callable[[bytes], _Record]) -> Iterator[tuple[int, _Record]]:
        seen = set()
        for offset, line in read_lines(self.path / trials.FILE_NAME):
            if (line_hash := hash(line)) in seen:
                continue  # A network file system can repeat a write.
            seen.add(line_hash)
            try:
                yield offset, decode(line)
            except (msgspec.DecodeError, UnicodeDecodeError):
                self._damaged += bool(line.strip())

    def planned(self, row: RowRecord) -> Iterator[tuple[TrialKey, Trial | None]]:
        for task, plan in row.tasks.items():
            for repeat in range(plan.repeats):
                key = TrialKey(row.id, task, plan.digest, repeat)
                yield key, self.trials.get(key)

    def attempted_rows(self) -> set[str]:
        """The ids of the rows of which it holds an attempt."""
        return {key.row for key, trial in self.trials.items() if trial.attempt_offset is not None}

    def builds(self) -> set[Build]:
        """The builds that made its attempts, whole or in part."""
        return {build for it in self.trials.values() if it.holds_work for build in it.builds}

    def attempt(self, trial: Trial) -> Attempt | None:
        if trial.attempt_offset is None:
            return None
        [line] = read_lines_at(self.path / trials.FILE_NAME, [trial.attempt_offset])
        record = _decode_full(line)
        return Attempt(record.reply, record.stop or "done", dict(trial.files))

    def transcript(self, trial: Trial) -> list[Entry | None]:
        """`None` stands for each message that is damaged."""
        lines = read_lines_at(self.path / transcripts.FILE_NAME, trial.transcript)
        return [transcripts.read_entry(line, trial.try_id) for line in lines]

    def unrecorded_messages(self, trial: Trial, end: int | None) -> list[int]:
        """The offsets, short of `end`, of what a try said after its last record, until killed."""
        path, prefix = self.path / transcripts.FILE_NAME, transcripts.start_of_entries(trial.try_id)
        return list(find_lines(path, prefix, max(trial.transcript, default=-1) + 1, end))

    def refuse_to_overwrite(self, path: Path) -> None:
        own = (manifests.FILE_NAME, trials.FILE_NAME, transcripts.FILE_NAME)
        if path.resolve() in (self.path.resolve() / name for name in own):
            raise UsageError(f"{path} is part of the run. Choose another name.")

    def _apply(self, record: Record, offset: int) -> None:
        if (trial := self.trials.get(key := record.key)) is None:
            trial = self.trials[key] = Trial()
        trial.apply(record, offset)


def read_runs(paths: Iterable[Path]) -> list[RunFolder]:
    """Each once, by whatever names it is given."""
    return [RunFolder(path) for path in {path.resolve(): path for path in paths}.values()]


def chosen_rows(
    runs: Iterable[RunFolder], included: Sequence[str], excluded: Sequence[str] = ()
) -> list[str]:
    """The ids that `-b` and `-x` leave."""
    return chosen_ids((row.id for run in runs for row in run.manifest.rows), included, excluded)


def chosen_ids(
    ids: Iterable[str], included: Sequence[str], excluded: Sequence[str] = ()
) -> list[str]:
    known = list(dict.fromkeys(ids))
    for name in (*included, *excluded):
        if name not in known:
            raise UsageError(f"The run has no benchmark '{name}'. {suggest(name, known)}")
    if not (chosen := [id for id in known if id in (included or known) and id not in excluded]):
        raise UsageError("Every benchmark has been excluded.")
    return chosen
