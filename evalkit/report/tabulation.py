"""The table that a user asks for: which runs and cited columns, and what is added to them."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from os import PathLike
from os.path import expanduser
from pathlib import Path

from msgspec import structs

from evalkit.catalog.published import Published
from evalkit.core.errors import UsageError, suggest
from evalkit.core.text import well_formed
from evalkit.report.advice import advice_on
from evalkit.report.differences import with_differences
from evalkit.report.notes import on_gaps, on_incidents
from evalkit.report.table import DASH, Cell, Row, Table, build_table, measured_cell
from evalkit.scoring.summary import Measurement
from evalkit.store.folder import RunFolder
from evalkit.store.manifest import PlannedTask, is_run

_log = logging.getLogger("evalkit")
_NO_GROUP = "(no group)"


def table_of(
    runs: Sequence[str | PathLike[str]],
    cited: Sequence[Published],
    *,
    columns: Sequence[str] = (),
    intervals: bool = False,
    difference_from: str | None = None,
    by_group: bool = False,
) -> Table:
    """Make the table, and log the advice for the operator that its notes leave out.

    A run that is given as text may be `LABEL=RUN`.
    """
    if not (runs or cited):
        raise UsageError("There is nothing to show. Name a run, or drop `--published none`.")
    folders = read_labelled_runs(runs)
    measurements = [it for run in folders for it in Measurement.all_of(run)]
    table = build_table(measurements, _only(columns, cited) if columns else cited)
    for line in (*advice_on(table), *_on_labels(folders, table)):
        _log.warning(line)
    if by_group:
        table = _with_groups(table)
    if intervals:
        table = _with_intervals(table)
    return table if difference_from is None else with_differences(table, difference_from)


def read_labelled_runs(runs: Sequence[str | PathLike[str]]) -> list[RunFolder]:
    """Read each `RUN` or `LABEL=RUN`, once under a label by whatever names it is given."""
    given = {(label, path.resolve()): (label, path) for label, path in map(_label_and_path, runs)}
    folders = []
    for label, path in given.values():
        folders.append(RunFolder(path))
        folders[-1].given_label = label
    return folders


def _label_and_path(run: str | PathLike[str]) -> tuple[str | None, Path]:
    """Split at the first `=` that leaves a run folder, since labels and paths may have others."""
    if not isinstance(run, str) or "=" not in run or is_run(Path(run)):
        return None, Path(run)
    for at in (at for at, character in enumerate(run) if character == "="):
        label, path = run[:at].strip(), Path(expanduser(run[at + 1 :]))  # noqa: PTH111
        if run[at + 1 :] and is_run(path):
            if not label:
                raise UsageError(f"'{run}' has no label. Write it as LABEL=RUN.")
            return well_formed(label), path
    raise UsageError(
        f"Neither '{run}' nor '{run.partition('=')[2]}' is a run folder. Give RUN or LABEL=RUN."
    )


def _only(names: Sequence[str], cited: Sequence[Published]) -> list[Published]:
    """The cited scores of these models alone, in this order."""
    known = [model.name for published in cited for model in published.models]
    for name in names:
        if name not in known:
            hint = suggest(name, known) if known else "Drop `--published none`."
            raise UsageError(f"There is no cited column '{name}'. {hint}")
    return [
        published.model_copy(update={"models": (model,)})
        for name in dict.fromkeys(names)
        for published in cited
        for model in published.models
        if model.name == name
    ]


def _on_labels(folders: Sequence[RunFolder], table: Table) -> Iterator[str]:
    if sum(it.kind == "measured" for it in table.columns) > len({it.label for it in folders}):
        yield (
            "Runs of different endpoints or builds have a column each. To name the columns, or to "
            "join them, give each run as LABEL=RUN."
        )


def _with_groups(table: Table) -> Table:
    rows = [each for row in table.rows for each in (row, *_group_rows(row))]
    if len(rows) == len(table.rows):
        _log.warning("No row has groups. A benchmark names their field in `data.group`.")
    return Table(table.columns, rows)


def _group_rows(row: Row) -> list[Row]:
    cells: defaultdict[str, dict[int, Cell]] = defaultdict(dict)
    for index, cell in row.cells.items():
        for group, part in groups_of(cell.measurement) if cell.measurement else ():
            cells[group][index] = measured_cell(part, [*on_gaps(part), *on_incidents(part.summary)])
    if not any(cells):
        return []
    in_order = sorted(cells, key=lambda group: (not group, group.casefold()))
    return [replace(row, cells=cells[group], group=group or _NO_GROUP) for group in in_order]


def groups_of(whole: Measurement) -> Iterator[tuple[str, Measurement]]:
    groups: defaultdict[str, dict[str, PlannedTask]] = defaultdict(dict)
    for id, task in whole.record.tasks.items():
        groups[task.group][id] = task
    for group, tasks in groups.items():
        yield group, Measurement(whole.run, structs.replace(whole.record, tasks=tasks))


def _with_intervals(table: Table) -> Table:
    rows = [
        replace(row, cells={index: _with_interval(cell) for index, cell in row.cells.items()})
        for row in table.rows
    ]
    return Table(table.columns, rows)


def _with_interval(cell: Cell) -> Cell:
    if not cell.measurement or cell.text == DASH:
        return cell
    ranges = (metric.ci95 for metric in cell.measurement.summary.metrics)
    texts = ("{:.1f}–{:.1f}".format(*it) if it else DASH for it in ranges)
    return replace(cell, aside=" / ".join(texts))
