"""A run's trials as plain rows: JSON lines, CSV and Parquet."""

import csv
import json
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

from evalkit.core.messages import MODEL_ROLE, Usage
from evalkit.endpoint.builds import in_a_line
from evalkit.report.escaping import spreadsheet
from evalkit.scoring.causes import causes_of
from evalkit.scoring.incidents import fixes_for
from evalkit.store.folder import RunFolder
from evalkit.store.targets import read_target

Rows = Iterable[dict[str, Any]]
COLUMNS = {
    "benchmark": "string",
    "task": "string",
    "repeat": "int64",
    "status": "string",
    "grade": "double",
    "group": "string",
    "stop": "string",
    "flag": "string",
    "reason": "string",
    "extras": "string",
    "earlier_grades": "string",
    "error_source": "string",
    "error": "string",
    "reply": "string",
    "tries": "int64",
    "seconds": "double",
    "prompt_tokens": "int64",
    "completion_tokens": "int64",
    "cost": "double",
    "incidents": "string",
    "incident_fixes": "string",
    "build": "string",
    "target": "string",
    "answer": "string",
    "cause": "string",
    "failed_tests": "string",
}
_TEXTS = ("reply", "reason", "error", "target", "answer", "failed_tests")
_ROWS_A_GROUP = 2000


def trial_rows(run: RunFolder, reveal: bool = False) -> Iterator[dict[str, Any]]:
    """One for each planned trial that was graded or ended in an error."""
    for row in run.manifest.rows:
        grader = row.grade_digest
        withheld = dict.fromkeys(_TEXTS if row.confidential and not reveal else ())
        for key, trial in run.planned(row):
            if trial is None or not ((grade := trial.grades.get(grader)) or trial.error):
                continue
            error = None if grade else trial.error
            attempt, usage = run.attempt(trial), trial.usage.get(MODEL_ROLE, Usage())
            is_metered = usage.calls and not usage.unmetered_calls
            incidents = sorted(set(trial.incidents))
            failure = causes_of(row, trial, grade, reveal)
            yield {
                "benchmark": row.id,
                "task": key.task,
                "repeat": key.repeat,
                "status": "graded" if grade else "error",
                "grade": grade and grade.value,
                "group": row.tasks[key.task].group,
                "stop": trial.stop,
                "flag": grade and grade.flag,
                "reason": grade and grade.reason,
                "extras": grade.extras if grade else {},
                "earlier_grades": [it.value for by, it in trial.grades.items() if by != grader],
                "error_source": error and error.source,
                "error": error and error.message,
                "reply": attempt and attempt.reply,
                "tries": trial.tries,
                "seconds": round(trial.seconds, 3),
                "prompt_tokens": usage.prompt_tokens if is_metered else None,
                "completion_tokens": usage.completion_tokens if is_metered else None,
                "cost": sum(trial.usage.values(), Usage()).cost,
                "incidents": incidents,
                "incident_fixes": fixes_for(incidents),
                "build": in_a_line(trial.builds),
                "target": read_target(trial.target, run.files),
                "answer": grade and grade.answer,
                "cause": failure and failure.main,
                "failed_tests": list(grade.failed_tests) if grade else [],
            } | withheld


def write_jsonl(rows: Rows, file: IO[str]) -> None:
    file.writelines(json.dumps(row) + "\n" for row in rows)


def write_csv(rows: Rows, file: IO[str]) -> None:
    writer = csv.writer(file)
    writer.writerow(COLUMNS)
    for row in map(_flat, rows):
        writer.writerow(spreadsheet(it) if isinstance(it, str) else it for it in row.values())


def write_parquet(rows: Rows, path: Path) -> None:
    import pyarrow
    import pyarrow.parquet

    schema, rest = pyarrow.schema(COLUMNS.items()), map(_flat, rows)
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        while group := list(islice(rest, _ROWS_A_GROUP)):
            writer.write_table(pyarrow.Table.from_pylist(group, schema))


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    return {name: json.dumps(it) if isinstance(it, dict | list) else it for name, it in row.items()}
