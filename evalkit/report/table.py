"""The card's table: a column for each label that was measured, then one for each cited model."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from evalkit.catalog.published import CitedRow, Published
from evalkit.core.errors import UsageError
from evalkit.report.notes import remarks_on
from evalkit.scoring.metrics import is_rated
from evalkit.scoring.summary import Measurement, Range
from evalkit.store.folder import read_runs
from evalkit.store.manifest import RowRecord

DASH = "—"
_LOWER_IS_BETTER = "lower is better"


@dataclass(frozen=True)
class Column:
    name: str
    kind: Literal["measured", "cited"]
    effort: str = ""

    @property
    def heading(self) -> str:
        return f"{self.name} ({self.effort})" if self.effort and self.kind == "cited" else self.name


@dataclass(frozen=True)
class Cell:
    text: str = DASH
    scores: Sequence[float | None] = ()
    ci95: Range | None = None
    status: str | None = None
    note: str = ""
    source: str = ""


@dataclass
class Row:
    id: str | None
    name: str
    section: str
    lower_is_better: bool
    cells: dict[int, Cell] = field(default_factory=dict)
    """By the column's position."""
    is_rating: bool = False

    @property
    def label(self) -> str:
        return labelled(self.name, self.lower_is_better)


def labelled(name: str, lower_is_better: bool) -> str:
    if not lower_is_better or _LOWER_IS_BETTER in name.lower():
        return name
    if name.endswith(")"):
        return f"{name[:-1]}, {_LOWER_IS_BETTER})"
    return f"{name} ({_LOWER_IS_BETTER})"


@dataclass(frozen=True)
class Table:
    columns: list[Column]
    rows: list[Row]

    @property
    def sections(self) -> dict[str, list[Row]]:
        """Rows with no section come first, so that they do not seem to be in another's."""
        sections: dict[str, list[Row]] = {"": []}
        for row in self.rows:
            sections.setdefault(row.section, []).append(row)
        return {title: rows for title, rows in sections.items() if rows}

    @property
    def footnotes(self) -> dict[str, int]:
        cells = (
            cell for rows in self.sections.values() for row in rows for cell in self.cells(row)
        )
        notes = dict.fromkeys(cell.note for cell in cells if cell.note)
        return {note: number for number, note in enumerate(notes, 1)}

    def cells(self, row: Row) -> list[Cell]:
        return [row.cells.get(index, Cell()) for index in range(len(self.columns))]


def build_table(measurements: Sequence[Measurement], cited: Sequence[Published]) -> Table:
    """With measurements, it has only the rows that they cover."""
    by_label: defaultdict[str, list[Measurement]] = defaultdict(list)
    for measurement in measurements:
        by_label[measurement.run.manifest.label].append(measurement)
    columns = [Column(label, "measured", _effort(each)) for label, each in by_label.items()]
    rows: list[Row] = []
    for published in cited:
        _add_cited(published, columns, rows)
    for index, each in enumerate(by_label.values()):
        _add_measured(each, index, rows)
    if measurements:
        rows = [row for row in rows if any(index < len(by_label) for index in row.cells)]
    return Table(columns, rows)


def _add_cited(published: Published, columns: list[Column], rows: list[Row]) -> None:
    positions = {model.name: len(columns) + index for index, model in enumerate(published.models)}
    columns += [Column(model.name, "cited", model.effort) for model in published.models]
    for section in published.sections:
        for cited in section.rows:
            row = _find_or_add(rows, cited, section.title)
            row.is_rating |= cited.unit == "elo"
            for model, given in cited.scores.items():
                row.cells[positions[model]] = Cell(
                    given.score or DASH, given.numbers, source=given.source
                )


def _add_measured(measurements: Sequence[Measurement], index: int, rows: list[Row]) -> None:
    by_row: defaultdict[str, list[Measurement]] = defaultdict(list)
    for measurement in measurements:
        by_row[measurement.record.id].append(measurement)
    for candidates in by_row.values():
        chosen = max(candidates, key=_preference) if candidates[1:] else candidates[0]
        summary, remarks = chosen.summary, remarks_on(chosen.summary)
        if candidates[1:]:
            kind = "complete run" if summary.status == "complete" else "run with the most grades"
            name = chosen.run.path.resolve().name
            remarks.append(
                f"From {name}, the newest {kind} of the {len(candidates)} with this label."
            )
        scores = [metric.score for metric in summary.metrics]
        is_absent = all(score is None for score in scores)
        star = "*" if chosen.record.text_only else ""
        text = DASH if is_absent else " / ".join(map(format_score, scores)) + star
        row = _find_or_add(rows, chosen.record, chosen.record.section)
        row.is_rating |= is_rated(chosen.record)
        row.cells[index] = Cell(text, scores, summary.ci95, summary.status, " ".join(remarks))


def _preference(measurement: Measurement) -> tuple[bool, int, float]:
    summary = measurement.summary
    is_complete = summary.status == "complete"
    when = measurement.tally.last_time
    return is_complete, 0 if is_complete else summary.graded, when


def _find_or_add(rows: list[Row], given: CitedRow | RowRecord, section: str) -> Row:
    """By id, or by name where either has none."""
    for row in rows:
        if row.id == given.id if row.id and given.id else row.name == given.name:
            row.id = row.id or given.id
            row.lower_is_better |= given.lower_is_better
            return row
    rows.append(Row(given.id, given.name, section, given.lower_is_better))
    return rows[-1]


def _effort(measurements: Sequence[Measurement]) -> str:
    efforts = {each.record.attempt_fingerprint.get("reasoning_effort") for each in measurements}
    deviations = (it for m in measurements for it in m.record.deviations if it.kind == "endpoint")
    efforts |= {found.actual for found in deviations if found.setting == "reasoning_effort"}
    return str(efforts.pop() or "") if len(efforts) == 1 else ""


def format_score(score: float | None) -> str:
    return DASH if score is None else f"{score:.1f}"


def table_of(paths: Sequence[Path], cited: Sequence[Published]) -> Table:
    if not (paths or cited):
        raise UsageError("There is nothing to show. Name a run, or drop `--published none`.")
    return build_table([it for run in read_runs(paths) for it in Measurement.all_of(run)], cited)
