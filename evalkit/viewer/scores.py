"""The page of scores: each metric beside the card's, with the verdict of `compare published`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from evalkit.catalog.published import Published
from evalkit.comparison.baseline import Results
from evalkit.comparison.cited import compare_with_cited
from evalkit.comparison.verdicts import RowVerdict, Terms
from evalkit.report.advice import advice_on
from evalkit.report.formats import as_html
from evalkit.report.table import Row, Table, build_table
from evalkit.report.tabulation import groups_of
from evalkit.scoring.incidents import described
from evalkit.scoring.summary import Measurement, MetricScore
from evalkit.store.folder import RunFolder
from evalkit.viewer.runs import ViewedRun

_Verdicts = Mapping[str, Sequence[RowVerdict]]
"""A column's, by row: one for each metric, or one for all that says why there is none."""


def scores_of(runs: Sequence[ViewedRun], cited: Sequence[Published]) -> dict[str, Any]:
    everything = [it for run in runs for it in run.now.measurements]
    table = build_table(everything, cited)
    if not any(_cited_in(table, row) for row in table.rows):
        table, cited = build_table(everything, []), []
    by_folder = {run.now.folder: run for run in runs}
    columns = [index for index, it in enumerate(table.columns) if it.kind == "measured"]
    verdicts = {index: _verdicts(table, index, by_folder, cited) for index in columns}
    return {
        "table": as_html(table),
        "advice": advice_on(table),
        "card": cited[0].models[0].name if cited else None,
        "columns": [table.columns[index].name for index in columns],
        "rows": [
            {
                "id": row.id,
                "name": row.label,
                "section": row.section,
                "lowerIsBetter": row.lower_is_better,
                "cited": [] if row.is_rating else _cited_in(table, row),
                "cells": [
                    _cell(index, measured, by_folder[measured.run].id, verdicts[index])
                    for index, cell in sorted(row.cells.items())
                    if (measured := cell.measurement)
                ],
            }
            for rows in table.sections.values()
            for row in rows
        ],
    }


def _cited_in(table: Table, row: Row) -> list[tuple[str, Sequence[float | None]]]:
    pairs = zip(table.columns, table.cells(row), strict=True)
    return [(it.name, cell.scores) for it, cell in pairs if it.kind == "cited" and cell.scores]


def _verdicts(
    table: Table, column: int, runs: Mapping[RunFolder, ViewedRun], cited: Sequence[Published]
) -> _Verdicts:
    if not cited:
        return {}
    shown = filter(
        None, (row.cells[column].measurement for row in table.rows if column in row.cells)
    )
    rows = {it.record.id: runs[it.run].now.results.rows[it.record.id] for it in shown}
    comparison = compare_with_cited(Results(Path(), "", None, rows), cited[0], None, rows, Terms())
    verdicts = defaultdict(list)
    for row in comparison.benchmarks:
        verdicts[row.id].append(row)
    return verdicts


def _cell(column: int, measured: Measurement, run: str, verdicts: _Verdicts) -> dict[str, Any]:
    row, given = measured.summary, verdicts.get(measured.record.id, ())
    groups = sorted(groups_of(measured), key=lambda it: (not it[0], it[0].casefold()))
    return {
        "column": column,
        "run": run,
        "status": row.status,
        "graded": row.graded,
        "planned": row.planned,
        "metrics": [
            _metric(it, given[min(index, len(given) - 1)] if given else None)
            for index, it in enumerate(row.metrics)
        ],
        "figures": list(row.figures.items()),
        "causes": list(row.causes.items()),
        "notes": [
            *filter(None, [row.reason]),
            *map(str, row.deviations),
            *described(row.incidents),
        ],
        "groups": [
            {"name": name, "tasks": len(it.record.tasks), "metrics": it.summary.metrics}
            for name, it in groups
            if groups[1:]
        ],
    }


def _metric(ours: MetricScore, verdict: RowVerdict | None) -> dict[str, Any]:
    judged = verdict and {
        "word": verdict.verdict,
        "card": verdict.baseline,
        "hasFailed": verdict.has_failed,
        "remarks": [*filter(None, [verdict.reason]), *verdict.warnings],
    }
    return {"name": ours.name, "score": ours.score, "ci95": ours.ci95, "verdict": judged}
