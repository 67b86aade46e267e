"""Transcripts in the Agent Trajectory Interchange Format, which Harbor reads."""

import json
import re
import shutil
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from evalkit.core.digest import digest_value
from evalkit.core.messages import MODEL_ROLE
from evalkit.scoring.incidents import fixes_for
from evalkit.store import atif
from evalkit.store.folder import RunFolder
from evalkit.store.manifest import RowRecord
from evalkit.store.transcripts import Entry, ImageReference
from evalkit.store.trials import Trial, TrialKey

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def write_trajectories(run: RunFolder, rows: Iterable[RowRecord], folder: Path) -> int:
    """`ROW/TASK/REPEAT/trajectory.json`, with its images beside it. Gives how many."""
    written = 0
    for row in rows:
        for key, trial in run.planned(row):
            place = folder / _safe(row.id) / _safe(key.task) / str(key.repeat)
            content_of = partial(_content, run, place)
            if trial and (steps := atif.steps_of(_entries(run, trial), content_of)):
                place.mkdir(parents=True, exist_ok=True)
                document = _trajectory(run, row, key, trial) | {"steps": steps}
                (place / "trajectory.json").write_text(json.dumps(document, indent=1))
                written += 1
    return written


def _safe(name: str) -> str:
    safe = re.sub(r"[^\w.-]|^\.", "_", name, flags=re.ASCII)[:100]
    return name if safe == name else f"{safe}-{digest_value(name)[:8]}"


def _trajectory(run: RunFolder, row: RowRecord, key: TrialKey, trial: Trial) -> dict[str, Any]:
    grade, manifest = trial.grades.get(row.grade_digest), run.manifest
    totals = atif.metrics_of(trial.usage.get(MODEL_ROLE))
    return {
        "schema_version": atif.VERSION,
        "session_id": trial.try_id,
        "agent": {
            "name": f"evalkit/{row.origin.harness}",
            "version": "".join(manifest.versions[-1:]),
            "model_name": manifest.model,
        },
        "final_metrics": {f"total_{name}": value for name, value in totals.items()},
        "extra": {
            "benchmark": row.id,
            "task": key.task,
            "repeat": key.repeat,
            "stop": trial.stop,
            "grade": grade and grade.value,
            "incidents": sorted(set(trial.incidents)),
            "incident_fixes": fixes_for(sorted(trial.incidents)),
        },
    }


def _entries(run: RunFolder, trial: Trial) -> Iterator[Entry]:
    """The tested model's side of the transcript."""
    for entry in run.transcript(trial):
        if entry is None:
            yield Entry(try_id="", role="system", content="[a damaged message]")
        elif entry.conversation == MODEL_ROLE and entry.role != "note":
            yield entry


def _content(run: RunFolder, place: Path, entry: Entry) -> atif.Content:
    """Its images are copied to `place`."""

    def part_of(part: str | ImageReference) -> dict[str, Any]:
        if isinstance(part, str):
            return {"type": "text", "text": part}
        if part.media_type not in _IMAGE_TYPES or not (path := run.files.find(part.image)):
            return {"type": "text", "text": f"[an image of type {part.media_type}]"}
        place.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, place / part.file_name)
        return {"type": "image", "source": {"media_type": part.media_type, "path": part.file_name}}

    return entry.content if isinstance(entry.content, str) else list(map(part_of, entry.parts))
