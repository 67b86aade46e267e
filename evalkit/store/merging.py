"""Joins run folders that were made with the same settings."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from evalkit.core.errors import UsageError
from evalkit.store import transcripts
from evalkit.store.disk import read_lines_at, writing
from evalkit.store.fingerprints import attempt_changes, carry_on, differences, grade_changes
from evalkit.store.folder import RunFolder
from evalkit.store.manifest import Manifest, RowRecord
from evalkit.store.targets import LongTarget
from evalkit.store.transcripts import Entry, ImageReference
from evalkit.store.trials import FullRecord, Trial, TrialKey
from evalkit.store.writer import RunWriter, open_for_writing

# It belongs to no try, so it reads back as damaged.
_DAMAGED = Entry(try_id="", role="note")


def merge(runs: Sequence[RunFolder], target: Path) -> None:
    """The target appears whole or not at all, and the runs are left as they are."""
    manifest = _joined_manifest(runs)
    with writing(target):
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise UsageError(f"{target} is in use. Merge into a new folder.")
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=".merging-", dir=target.parent))
        try:
            with open_for_writing(scratch / "run", manifest) as merged:
                merged.save_manifest()
                _copy_trials(runs, merged)
            merged.path.replace(target)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def missing_shards(manifest: Manifest) -> list[str]:
    every = {(own, shards) for _, shards in manifest.shards for own in range(1, shards + 1)}
    return [f"{own}/{shards}" for own, shards in sorted(every - {*manifest.shards})]


def _joined_manifest(runs: Sequence[RunFolder]) -> Manifest:
    first, rows = runs[0], dict[str, tuple[RunFolder, RowRecord]]()
    for run in runs:
        _refuse(first, run, differences(_of_run(first.manifest), _of_run(run.manifest)))
        for row in run.manifest.rows:
            source, known = rows.get(row.id, (run, row))
            if known.tasks and row.tasks:
                known, row = replace(known), replace(row)
                carry_on(row, known)
                carry_on(known, row)
                _refuse(source, run, _conflicts(known, row, is_split=bool(run.manifest.shards)))
                rows[row.id] = source, _joined_row(known, row)
            else:
                rows[row.id] = (run, row) if row.tasks else (source, known)
    manifests = [run.manifest for run in runs]
    return replace(
        first.manifest,
        created=min(it.created for it in manifests),
        versions=list(dict.fromkeys(version for it in manifests for version in it.versions)),
        seconds=sum(it.seconds for it in manifests),
        shards=sorted({shard for it in manifests for shard in it.shards}),
        rows=[row for _, row in rows.values()],
    )


def _of_run(manifest: Manifest) -> dict[str, Any]:
    shards = sorted({shards for _, shards in manifest.shards})
    return {"label": manifest.label, "model": manifest.model, "shards": shards or None}


def _conflicts(known: RowRecord, row: RowRecord, is_split: bool) -> Iterator[str]:
    def settings(it: RowRecord) -> dict[str, Any]:
        return {
            "metrics": it.metrics,
            "lower_is_better": it.lower_is_better,
            "ungraded": it.ungraded,
            "regrades": it.regrades,
            "tasks in the data": it.available_tasks,
            "judges of tasks": {name: it.task_judges[name] for name in judges},
        }

    judges = known.task_judges.keys() & row.task_judges.keys()
    for change in (*attempt_changes(known, row), *grade_changes(known, row)):
        yield f"{row.id}.{change}"
    yield from differences(settings(known), settings(row), row.id)
    if any(it.digest != row.tasks.get(id, it).digest for id, it in known.tasks.items()):
        yield f"{row.id}: the content of its tasks"
    elif is_split and known.tasks != row.tasks:
        yield f"{row.id}: the choice of tasks or repeats"


def _refuse(first: RunFolder, second: RunFolder, conflicts: Iterator[str]) -> None:
    if found := "".join(f"\n  {conflict}" for conflict in conflicts):
        raise UsageError(f"{first.path} and {second.path} differ, so they cannot be merged:{found}")


def _joined_row(known: RowRecord, row: RowRecord) -> RowRecord:
    larger = {
        id: it for id, it in row.tasks.items() if it.repeats >= known.tasks.get(id, it).repeats
    }
    return replace(
        known,
        tasks=known.tasks | larger,
        source=known.source if known.source == row.source else "",
        unmet=known.unmet | row.unmet,
        settled=known.settled or row.settled,
        task_judges=known.task_judges | row.task_judges,
        deviations=list(dict.fromkeys([*known.deviations, *row.deviations])),
        attempt_options=row.attempt_options | known.attempt_options,
        grade_options=row.grade_options | known.grade_options,
    )


def _copy_trials(runs: Sequence[RunFolder], merged: RunWriter) -> None:
    """Where runs share a trial, it is the first's that has come furthest, whatever its grade."""
    owners: dict[TrialKey, RunFolder] = {}
    for run in runs:
        for key, trial in run.trials.items():
            if key not in owners or _progress(trial) > _progress(owners[key].trials[key]):
                owners[key] = run
    for key, run in owners.items():
        _copy_checkpoint(run.trials[key], run, merged)
    for run in runs:
        digests = dict(_joined_digests(run.manifest, merged.manifest))
        for record in run.records():
            if owners[record.key] is run:
                digest = digests.get((record.key.row, record.fingerprint), record.fingerprint)
                _copy_record(replace(record, fingerprint=digest), run, merged)


def _joined_digests(own: Manifest, joined: Manifest) -> Iterator[tuple[tuple[str, str], str]]:
    """A row's digests change where it is joined with one of an earlier definition."""
    rows = {row.id: row for row in joined.rows}
    for row in (row for row in own.rows if row.tasks):
        yield (row.id, row.attempt_digest), rows[row.id].attempt_digest
        yield (row.id, row.grade_digest), rows[row.id].grade_digest


def _progress(trial: Trial) -> tuple[bool, bool, bool]:
    return bool(trial.grades), trial.attempt_offset is not None, trial.holds_work


def _copy_checkpoint(trial: Trial, run: RunFolder, merged: RunWriter) -> None:
    source, target = (it.checkpoint_files.folder_of(trial.try_id) for it in (run, merged))
    if trial.checkpoint and source.is_dir():
        shutil.copytree(source, target, symlinks=True)


def _copy_record(record: FullRecord, run: RunFolder, merged: RunWriter) -> None:
    lines = read_lines_at(run.path / transcripts.FILE_NAME, record.transcript)
    entries = [transcripts.read_entry(line, record.try_id) or _DAMAGED for line in lines]
    images = (it.image for entry in entries for it in entry.parts if isinstance(it, ImageReference))
    target = [record.target.file] if isinstance(record.target, LongTarget) else []
    for path in filter(None, map(run.files.find, (*record.files.values(), *images, *target))):
        merged.files.add(path)
    merged.add_record(replace(record, transcript=list(map(merged.add_entry, entries))))
