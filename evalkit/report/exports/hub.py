"""Scores as the YAML that the Hugging Face hub reads from a model's `.eval_results/`."""

import logging
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import yaml

from evalkit.core.errors import UsageError
from evalkit.report.notes import as_prose, remarks_on
from evalkit.scoring.summary import Measurement
from evalkit.store.folder import RunFolder

_log = logging.getLogger("evalkit")


def eval_results(run: RunFolder, datasets: Mapping[str, str]) -> str:
    """`datasets` gives rows their id on the hub, as `OWNER/NAME` or `OWNER/NAME:TASK`."""
    entries = []
    for measured in Measurement.all_of(run):
        record, summary = measured.record, measured.summary
        if summary.status != "complete" or summary.score is None:
            _log.warning(f"Left out {record.id}: it has no complete score.")
        elif not (dataset := datasets.get(record.id) or record.origin.hub):
            _log.warning(f"Left out {record.id}: pass --dataset {record.id}=OWNER/NAME[:TASK].")
        elif record.stand_in and record.id not in datasets:
            _log.warning(f"Left out {record.id}: its score is from {record.stand_in}.")
        else:
            entries.append(_entry(measured, dataset))
    if not entries:
        raise UsageError("No row of the run can be exported to the hub.")
    return yaml.safe_dump(entries, sort_keys=False, allow_unicode=True)


def _entry(measured: Measurement, dataset: str) -> dict[str, Any]:
    record, (id, _, task) = measured.record, dataset.partition(":")
    revision = record.origin.revision if id == record.origin.hub else None
    return {
        "dataset": {"id": id, "task_id": task or record.id}
        | ({"revision": revision} if revision else {}),
        "value": round(measured.summary.score or 0, 2),
        "date": datetime.fromtimestamp(measured.tally.last_time, UTC).date().isoformat(),
        "notes": as_prose(["Measured with evalkit.", *remarks_on(measured)]),
    }
