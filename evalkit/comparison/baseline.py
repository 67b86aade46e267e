"""What a comparison needs of a run, from its folder or from a baseline file.

The file holds ids, digests, grades and counts, and no text of a benchmark, so it can be committed.
"""

import dataclasses
import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Self

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from evalkit.core.digest import digest_value, without_text
from evalkit.core.errors import UsageError
from evalkit.core.plugins import Metric
from evalkit.core.results import Deviation, Grade
from evalkit.core.text import read_text
from evalkit.endpoint.builds import in_a_line
from evalkit.scoring.causes import Causes, causes_of, count_causes
from evalkit.scoring.metrics import stored_metric
from evalkit.scoring.summary import RowSummary, filled_with, summarize_row
from evalkit.scoring.tally import Tally
from evalkit.store.disk import write_atomically, writing
from evalkit.store.fingerprints import Settings, revised_settings
from evalkit.store.folder import RunFolder
from evalkit.store.manifest import PlannedTask, RowRecord

_log = logging.getLogger("evalkit")
_FORMAT, _MOST_WORDS_IN_ID = 1, 4
Grades = Mapping[str, list[Grade | None]]
"""For each planned task, the grade of each repeat. `None` stands for one that has none."""


@dataclass(frozen=True)
class MeasuredRow:
    record: RowRecord
    summary: RowSummary
    grades: Grades
    has_text: bool = True
    """Whether its settings are as the run had them, or have digests in place of their texts."""
    causes: Mapping[str, list[Causes | None]] | None = None
    """In step with `grades`, for each task with a failure, and with digests for its tests' names.

    It is `None` in a file from before causes were recorded.
    """
    test_names: Mapping[str, str] = field(default_factory=dict)
    """By digest. A file holds none."""

    @classmethod
    def of(cls, run: RunFolder, record: RowRecord) -> Self:
        grader = record.grade_digest
        grades: dict[str, list[Grade | None]] = {task: [] for task in record.tasks}
        causes: dict[str, list[Causes | None]] = {}
        test_names, digest = dict[str, str](), cache(digest_value)
        for key, trial in run.planned(record):
            grades[key.task].append(grade := trial.grades.get(grader) if trial else None)
            if trial and (failure := causes_of(record, trial, grade, reveal=False)):
                names = {digest(name): name for name in failure.tests}
                test_names |= names
                repeats = causes.setdefault(key.task, [None] * record.tasks[key.task].repeats)
                repeats[key.repeat] = replace(failure, tests=tuple(names))
        return cls(record, summarize_row(run, record), grades, True, causes, test_names)

    @property
    def is_scored(self) -> bool:
        return self.summary.score is not None

    def filled(self, value: float, metric: Metric) -> dict[str, list[Grade]]:
        return filled_with(value, metric, self.record, self.tally)

    def without_text(self) -> "MeasuredRow":
        return dataclasses.replace(self, record=record_without_text(self.record), has_text=False)

    @cached_property
    def tally(self) -> Tally:
        """Its grades as scoring takes them: only those that there are."""
        tally = Tally(self.summary.planned, self.summary.graded)
        for task, grades in self.grades.items():
            if any(grades):
                tally.grades[task] = list(filter(None, grades))
        return tally


@dataclass(frozen=True)
class Results:
    path: Path
    label: str
    model: str | None
    rows: Mapping[str, MeasuredRow]
    build: str = ""
    """What was measured, in a line."""

    @classmethod
    def of(cls, run: RunFolder, records: Iterable[RowRecord]) -> Self:
        rows = {record.id: MeasuredRow.of(run, record) for record in records}
        return cls(run.path, run.manifest.label, run.manifest.model, rows, in_a_line(run.builds()))


class _Task(Struct, array_like=True, omit_defaults=True):
    digest: str
    grades: Annotated[list[float | Grade | None], Meta(min_length=1)]
    """A grade is a bare number, unless a metric weighs it."""
    weight: Annotated[float, Meta(ge=0)] = 1


class _Row(Struct, omit_defaults=True):
    record: RowRecord
    summary: RowSummary
    tasks: dict[str, _Task]
    causes: dict[str, list[Causes | None]] | None = None

    def __post_init__(self) -> None:
        for id, repeats in (self.causes or {}).items():
            if id in self.tasks and len(repeats) != len(self.tasks[id].grades):
                raise ValueError("a task's causes do not match its grades")


class _Header(Struct):
    evalkit_baseline: int
    """The format's version."""


class _File(_Header):
    label: str
    model: str | None
    build: str
    rows: list[_Row]


def read_results(path: Path) -> Results:
    """Read a run folder or a baseline file."""
    if not os.path.lexists(path):
        raise UsageError(f"{path} is not a run folder or a baseline file: it does not exist.")
    if path.is_dir():
        run = RunFolder(path)
        return Results.of(run, run.manifest.rows)
    text = read_text(path)
    try:
        if (found := msgspec.json.decode(text, type=_Header).evalkit_baseline) > _FORMAT:
            raise UsageError(
                f"{path} has format {found}, and this evalkit reads up to {_FORMAT}. Upgrade it."
            )
        file = msgspec.json.decode(text, type=_File)
        rows = {row.record.id: _from_file(row) for row in file.rows}
    except (msgspec.DecodeError, ValueError) as error:
        raise UsageError(
            f"{path} is not a baseline file, or is damaged ({error}). Restore it, or "
            f"write it with `evalkit export RUN --format baseline -o {path}`."
        ) from None
    return Results(path, file.label, file.model, rows, file.build)


def write_baseline(results: Results, path: Path) -> None:
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, baseline_as_text(results).encode())


def baseline_as_text(results: Results) -> str:
    """JSON with a line for each row, so that a commit shows which rows it changes."""
    empty = msgspec.json.encode(_File(_FORMAT, results.label, results.model, results.build, []))
    rows = b",\n".join(msgspec.json.encode(_for_file(row)) for row in results.rows.values())
    return (empty.removesuffix(b"]}") + b"\n" + rows + b"\n]}\n").decode()


def record_without_text(record: RowRecord) -> RowRecord:
    """The record with digests for the texts of its settings, and without this machine's paths."""
    return replace(
        record,
        attempt_fingerprint=_fingerprint_without_text(record.attempt_fingerprint),
        grade_fingerprint=_fingerprint_without_text(record.grade_fingerprint),
        attempt_options=without_text(record.attempt_options),
        grade_options=without_text(record.grade_options),
        task_judges=without_text(record.task_judges),
        deviations=_deviations_without_text(record.deviations),
        data="",
        columns=(),
        origin=replace(record.origin, file=None, data=None, harness=_name(record.origin.harness)),
        reason=record.reason and "it could not run",
        unmet=dict.fromkeys(record.unmet, "it could not run"),
        went_on_under={},
        regrades=[],
    )


def _fingerprint_without_text(fingerprint: Settings) -> Settings:
    masked: Settings = without_text(fingerprint)
    for part, key in revised_settings(fingerprint):
        masked[part][key] = fingerprint[part][key]
    return masked


def _deviations_without_text(deviations: Iterable[Deviation]) -> list[Deviation]:
    """Those of an earlier definition are in its makers' words. Others may quote a setting."""
    return [
        it if it.setting.startswith("earlier ") else replace(it, actual=without_text(it.actual))
        for it in deviations
    ]


def _name(harness: str) -> str:
    return Path(harness).name


def _for_file(row: MeasuredRow) -> _Row:
    weights = {stored_metric(spec).pooled_by for spec in row.record.metrics}

    def bare(grade: Grade) -> float | Grade:
        extras = {name: it for name, it in grade.extras.items() if name in weights}
        return Grade(grade.value, extras=extras) if extras else grade.value

    tasks = {
        id: _Task(task.digest, [it and bare(it) for it in row.grades[id]], task.weight)
        for id, task in row.record.tasks.items()
    }
    record = replace(row.without_text().record, tasks={})
    deviations = _deviations_without_text(row.summary.deviations)
    causes = None if row.causes is None else dict(row.causes)
    failures = (it for repeats in (causes or {}).values() for it in repeats if it)
    summary = replace(
        row.summary,
        reason=None,
        incident_fixes={},
        causes=count_causes(failures, most_tests=0),
        deviations=deviations,
    )
    if any(len(id.split()) > _MOST_WORDS_IN_ID for id in tasks):
        _log.warning(
            f"Warning: the baseline holds the task ids of {record.id}, which read as text."
        )
    return _Row(record, summary, tasks, causes)


def _from_file(row: _Row) -> MeasuredRow:
    tasks = {
        id: PlannedTask(it.digest, len(it.grades), "", it.weight) for id, it in row.tasks.items()
    }
    grades = {
        id: [Grade(it) if isinstance(it, float) else it for it in task.grades]
        for id, task in row.tasks.items()
    }
    record = replace(row.record, tasks=tasks)
    return MeasuredRow(record, row.summary, grades, has_text=False, causes=row.causes)
