"""The page of scores: each metric beside the card's, with the verdict of `compare published`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from evalkit.catalog.published import Published
from evalkit.comparison.cited import compare_with_cited
from evalkit.comparison.verdicts import RowVerdict, Terms
from evalkit.report.advice import advice_on
from evalkit.report.formats import as_html
from evalkit.report.table import Cell, Row, Table, build_table, format_score
from evalkit.report.tabulation import groups_of
from evalkit.scoring.summary import Measurement, MetricScore
from evalkit.viewer.runs import ViewedRun

_Verdicts = Mapping[str, Sequence[RowVerdict]]
"""A run's, by row: one for each metric, or one for all that says why there is none."""


def scores_of(runs: Sequence[ViewedRun], cited: Sequence[Published]) -> dict[str, Any]:
    everything = [it for run in runs for it in run.now.measurements]
    table = build_table(everything, cited)
    if not any(cell.scores for row in table.rows for _, cell in _cited_in(table, row)):
        table, cited = build_table(everything, []), []
    shown = {
        it.measurement.run for row in table.rows for it in row.cells.values() if it.measurement
    }
    judged = {it.now.folder: (it.id, _verdicts(it, cited)) for it in runs if it.now.folder in shown}
    return {
        "table": as_html(table),
        "columns": [it.name for it in table.columns if it.kind == "measured"],
        "advice": advice_on(table),
        "card": cited[0].models[0].name if cited else None,
        "rows": [
            {
                "id": row.id,
                "name": row.label,
                "section": row.section,
                "lowerIsBetter": row.lower_is_better,
                "cells": [
                    {
                        "column": column,
                        "cited": _comparable(_cited_in(table, row), measured),
                        "notes": list(map(str, cell.remarks)),
                        **_measured(measured, *judged[measured.run]),
                    }
                    for column, cell in sorted(row.cells.items())
                    if (measured := cell.measurement)
                ],
            }
            for rows in table.sections.values()
            for row in rows
        ],
    }


def _cited_in(table: Table, row: Row) -> list[tuple[str, Cell]]:
    pairs = zip(table.columns, table.cells(row), strict=True)
    return [(column.name, cell) for column, cell in pairs if column.kind == "cited"]


def _comparable(
    cited: Sequence[tuple[str, Cell]], measured: Measurement
) -> list[tuple[str, Sequence[float | None]]]:
    """The cited scores that are of the same tasks and metrics, and so may share its plot."""
    record = measured.record
    if record.stand_in or record.unpublished:
        return []
    return [
        (model, cell.scores)
        for model, cell in cited
        if len(cell.scores) == len(record.metrics) and ("*" in cell.text) == record.text_only
    ]


def _verdicts(run: ViewedRun, cited: Sequence[Published]) -> _Verdicts:
    """All its rows are judged, as by the command, since they share one error rate."""
    verdicts = defaultdict(list)
    if cited:
        results = run.now.results
        for row in compare_with_cited(results, cited[0], None, results.rows, Terms()).benchmarks:
            verdicts[row.id].append(row)
    return verdicts


def _measured(measured: Measurement, run: str, verdicts: _Verdicts) -> dict[str, Any]:
    row, given = measured.summary, verdicts.get(measured.record.id, ())
    groups = sorted(groups_of(measured), key=lambda it: (not it[0], it[0].casefold()))
    return {
        "run": run,
        "status": row.status,
        "graded": row.graded,
        "planned": row.planned,
        "caveats": list(_caveats(measured)),
        "metrics": [
            _metric(it, given[min(index, len(given) - 1)] if given else None)
            for index, it in enumerate(row.metrics)
        ],
        "figures": list(row.figures.items()),
        "causes": list(row.causes.items()),
        "groups": [
            {"name": name, "tasks": len(it.record.tasks), "metrics": it.summary.metrics}
            for name, it in groups
            if groups[1:]
        ],
    }


def _caveats(measured: Measurement) -> Iterator[str]:
    """What makes it the score of other tasks than the row's name says. No fold hides these."""
    record = measured.record
    if not record.tasks:
        return
    if record.stand_in:
        yield "a stand-in"
    if record.text_only:
        yield "text only"
    if len(record.tasks) < record.available_tasks:
        yield f"{len(record.tasks):,} of {record.available_tasks:,} tasks"


def _metric(ours: MetricScore, verdict: RowVerdict | None) -> dict[str, Any]:
    judged = verdict and {
        "word": verdict.verdict,
        "card": verdict.baseline,
        "difference": verdict.difference,
        "hasFailed": verdict.has_failed,
        "remarks": [*filter(None, [verdict.reason]), *verdict.warnings],
        "basis": _basis(ours, verdict),
    }
    return {"name": ours.name, "score": ours.score, "ci95": ours.ci95, "verdict": judged}


def _basis(ours: MetricScore, verdict: RowVerdict) -> str | None:
    """The score that the difference is from, if the rule for ungraded trials makes it another."""
    judged = format_score(verdict.candidate)
    return None if verdict.difference is None or judged == format_score(ours.score) else judged
