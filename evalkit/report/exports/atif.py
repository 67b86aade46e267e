"""Transcripts in the Agent Trajectory Interchange Format, which Harbor reads."""

import json
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from evalkit.core.digest import digest_value
from evalkit.core.messages import MODEL_ROLE, ToolCall, Usage
from evalkit.endpoint.wire import as_json_object
from evalkit.scoring.incidents import fixes_for
from evalkit.store.folder import RunFolder
from evalkit.store.manifest import RowRecord
from evalkit.store.transcripts import Entry, ImageReference
from evalkit.store.trials import Trial, TrialKey

_SOURCES = {"system": "system", "user": "user", "assistant": "agent", "tool": "system"}
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def write_trajectories(run: RunFolder, rows: Iterable[RowRecord], folder: Path) -> int:
    """`ROW/TASK/REPEAT/trajectory.json`, with its images beside it. Gives how many."""
    written = 0
    for row in rows:
        for key, trial in run.planned(row):
            place = folder / _safe(row.id) / _safe(key.task) / str(key.repeat)
            if trial and (steps := _Steps(run, place).of(run.transcript(trial))):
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
    totals = _metrics(trial.usage.get(MODEL_ROLE))
    return {
        "schema_version": "ATIF-v1.8",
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


def _metrics(usage: Usage | None) -> dict[str, int | None]:
    """Without cost: the format's is in dollars, and prices are in any currency."""
    names = ("prompt_tokens", "completion_tokens", "cached_tokens")
    return {it: getattr(usage, it) for it in names} if usage and not usage.unmetered_calls else {}


class _Steps:
    def __init__(self, run: RunFolder, place: Path) -> None:
        self._run, self._place = run, place

    def of(self, entries: Iterable[Entry | None]) -> list[dict[str, Any]]:
        steps: list[dict[str, Any]] = []
        callers: dict[str, dict[str, Any]] = {}
        for given in entries:
            entry = given or Entry(try_id="", role="system", content="[a damaged message]")
            if entry.conversation != MODEL_ROLE or entry.role == "note":
                continue
            content = self._content(entry)
            if entry.role == "tool" and (caller := callers.get(entry.tool_call_id)):
                result = {"source_call_id": entry.tool_call_id, "content": content}
                caller.setdefault("observation", {"results": []})["results"].append(result)
                continue
            step = {"step_id": len(steps) + 1, "source": _SOURCES[entry.role], "message": content}
            details = {
                "reasoning_content": entry.reasoning,
                "tool_calls": list(map(_call, entry.tool_calls)),
                "metrics": _metrics(entry.usage),
            }
            steps.append(step | {name: value for name, value in details.items() if value})
            callers |= {call.id: steps[-1] for call in entry.tool_calls}
        return steps

    def _content(self, entry: Entry) -> str | list[dict[str, Any]]:
        return (
            entry.content if isinstance(entry.content, str) else list(map(self._part, entry.parts))
        )

    def _part(self, part: str | ImageReference) -> dict[str, Any]:
        if isinstance(part, str):
            return {"type": "text", "text": part}
        if part.media_type not in _IMAGE_TYPES or not (path := self._run.files.find(part.image)):
            return {"type": "text", "text": f"[an image of type {part.media_type}]"}
        self._place.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, self._place / part.file_name)
        return {"type": "image", "source": {"media_type": part.media_type, "path": part.file_name}}


def _call(call: ToolCall) -> dict[str, Any]:
    arguments = json.loads(as_json_object(call.arguments))
    return {"tool_call_id": call.id, "function_name": call.name, "arguments": arguments}
