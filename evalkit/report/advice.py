"""What the operator can do about a table's footnotes. It is never part of the table."""

from collections import defaultdict
from collections.abc import Iterator

from evalkit.core.text import one_line
from evalkit.endpoint.model import HOW_TO_LIFT
from evalkit.report.table import Table
from evalkit.scoring.metrics import NEEDS_MATCHES, is_rated
from evalkit.scoring.summary import Measurement, RowSummary

_LONGEST = 2000


def advice_on(table: Table) -> list[str]:
    """A line for each piece of advice, with the rows that it is for."""
    rows: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for row in table.rows:
        for measured in filter(None, (cell.measurement for cell in row.cells.values())):
            for advice in _for_score(measured):
                rows[advice][measured.record.id] = None
    return [one_line(f"{', '.join(ids)}: {advice}", _LONGEST) for advice, ids in rows.items()]


def fixes_of_incidents(row: RowSummary) -> list[str]:
    return [f"For the incident {kind}, {fix}." for kind, fix in row.incident_fixes.items()]


def _for_score(measured: Measurement) -> Iterator[str]:
    row, record = measured.summary, measured.record
    if row.reason and (row.unmet or not row.planned):
        yield row.reason
    elif is_rated(record):
        yield f"{NEEDS_MATCHES}."
    yield from fixes_of_incidents(row)
    for it in record.deviations:
        was_chosen = record.attempt_fingerprint.get(it.setting) == it.actual
        if it.kind == "endpoint" and it.setting in HOW_TO_LIFT and not was_chosen:
            yield f"{it}. {HOW_TO_LIFT[it.setting]}"
