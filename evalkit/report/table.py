"""The card's table: a column for each deployment that was measured, then one per cited model."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from evalkit.catalog.published import CitedRow, Published
from evalkit.endpoint.builds import are_mixed, in_a_line
from evalkit.report.columns import builds_of, by_column, joins_deployments, short_name
from evalkit.report.notes import Remark, remarks_on
from evalkit.scoring.metrics import is_rated
from evalkit.scoring.summary import Measurement, Range
from evalkit.store.manifest import RowRecord

DASH = "—"
_LOWER_IS_BETTER = "lower is better"


@dataclass(frozen=True)
class Column:
    name: str
    kind: Literal["measured", "difference", "cited"]
    effort: str = ""
    dates: tuple[str, ...] = ()
    """The day on which it was measured, or the first and the last."""
    versions: tuple[str, ...] = ()
    """Of evalkit."""
    build: str = ""
    joins_deployments: bool = False

    @property
    def qualifier(self) -> str:
        return "measured" if self.kind == "measured" else self.effort

    @property
    def heading(self) -> str:
        return f"{self.name} ({self.qualifier})" if self.qualifier else self.name


@dataclass(frozen=True)
class Cell:
    text: str = DASH
    scores: Sequence[float | None] = ()
    ci95: Range | None = None
    remarks: Sequence[Remark] = ()
    source: str = ""
    aside: str = ""
    """What follows the score in parentheses, such as its interval."""
    measurement: Measurement | None = None

    @property
    def shown(self) -> str:
        return f"{self.text} ({self.aside})" if self.aside else self.text

    @property
    def status(self) -> str | None:
        return self.measurement.summary.status if self.measurement else None


@dataclass(eq=False)
class Row:
    id: str | None
    name: str
    section: str
    lower_is_better: bool
    cells: dict[int, Cell] = field(default_factory=dict)
    """By the column's position."""
    is_rating: bool = False
    group: str | None = None
    """Set if it covers only one group of its benchmark's tasks."""

    @property
    def title(self) -> str:
        return f"{self.name}: {self.group}" if self.group else self.name

    @property
    def label(self) -> str:
        return labelled(self.title, self.lower_is_better)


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

    def cells(self, row: Row) -> list[Cell]:
        return [row.cells.get(index, Cell()) for index in range(len(self.columns))]


def labelled(name: str, lower_is_better: bool) -> str:
    if not lower_is_better or _LOWER_IS_BETTER in name.lower():
        return name
    if name.endswith(")"):
        return f"{name[:-1]}, {_LOWER_IS_BETTER})"
    return f"{name} ({_LOWER_IS_BETTER})"


def format_score(score: float | None) -> str:
    return DASH if score is None else f"{score:.1f}"


def build_table(measurements: Sequence[Measurement], cited: Sequence[Published]) -> Table:
    """With measurements, it has only the rows that they cover."""
    measured = by_column(measurements)
    columns: list[Column] = []
    rows: list[Row] = []
    cited_columns = _add_cited(cited, len(measured), rows)
    for index, (name, each) in enumerate(measured.items()):
        shown = _add_measured(each, index, rows)
        columns.append(_measured_column(name, shown, joins_deployments(each)))
    if measurements:
        rows = [row for row in rows if any(index < len(measured) for index in row.cells)]
    return Table(columns + cited_columns, rows)


def measured_cell(measured: Measurement, remarks: Sequence[Remark]) -> Cell:
    scores = [metric.score for metric in measured.summary.metrics]
    star = "*" if measured.record.text_only else ""
    is_absent = all(score is None for score in scores)
    text = DASH if is_absent else " / ".join(map(format_score, scores)) + star
    return Cell(text, scores, measured.summary.ci95, remarks, measurement=measured)


def _add_cited(cited: Sequence[Published], first: int, rows: list[Row]) -> list[Column]:
    """Fill in the cells from the column `first` on, and give those columns."""
    columns: list[Column] = []
    for published in cited:
        positions = {it.name: n for n, it in enumerate(published.models, first + len(columns))}
        columns += [Column(model.name, "cited", model.effort) for model in published.models]
        for section in published.sections:
            for given in section.rows:
                row = _find_or_add(rows, given, section.title)
                row.is_rating |= given.unit == "elo"
                for model, it in given.scores.items():
                    if model in positions:
                        cell = Cell(it.score or DASH, it.numbers, source=it.source)
                        row.cells[positions[model]] = cell
    return columns


def _add_measured(
    measurements: Sequence[Measurement], index: int, rows: list[Row]
) -> list[Measurement]:
    """Fill in a column's cells, and give the measurements that they show."""
    by_row: defaultdict[str, list[Measurement]] = defaultdict(list)
    for measurement in measurements:
        by_row[measurement.record.id].append(measurement)
    has_several_builds, shown = are_mixed(builds_of(measurements)), []
    for candidates in by_row.values():
        chosen, on_choice = _choose(candidates)
        remarks = remarks_on(chosen) + on_choice
        if has_several_builds and chosen.tally.builds and not are_mixed(chosen.tally.builds):
            build = in_a_line(chosen.tally.builds) or "an unnamed endpoint"
            remarks.append(f"The column has several builds, and the score is from {build}.")
        row = _find_or_add(rows, chosen.record, chosen.record.section)
        row.is_rating |= is_rated(chosen.record)
        row.cells[index] = measured_cell(chosen, remarks)
        shown.append(chosen)
    return shown


def _choose(candidates: Sequence[Measurement]) -> tuple[Measurement, list[Remark]]:
    """The newest of the fullest runs of a row, and a remark that names it if there are others."""
    most_tasks = max(it.record.available_tasks for it in candidates)
    best = max(_fullness(it, most_tasks) for it in candidates)
    fullest = [it for it in candidates if _fullness(it, most_tasks) == best]
    chosen = max(fullest, key=lambda it: it.tally.last_time)
    if len(candidates) == 1:
        return chosen, []
    if len(fullest) == 1:
        rank = "fullest run"
    elif len(fullest) == len(candidates):
        rank = "newest run"
    else:
        rank = f"newest of the {len(fullest)} fullest runs"
    name = short_name(chosen.run, (it.run for it in candidates))
    return chosen, [f"The score is from {name}, the {rank} of {len(candidates)}."]


def _fullness(measured: Measurement, most_tasks: int) -> tuple[bool, float, bool, float]:
    """Having a score comes first, then more tasks, then a finished run, then more repeats.

    They count as shares of the run's own data, so that a run from before tasks were removed is no
    fuller. A copy given with `--data` may be a sample, so it is measured against `most_tasks`.
    """
    row, record = measured.summary, measured.record
    size = (most_tasks if record.origin.data else record.available_tasks) or 1
    has_score = any(metric.score is not None for metric in row.metrics)
    return has_score, len(measured.tally.grades) / size, row.status == "complete", row.graded / size


def _find_or_add(rows: list[Row], given: CitedRow | RowRecord, section: str) -> Row:
    """By id, or by name where either has none."""
    for row in rows:
        if row.id == given.id if row.id and given.id else row.name == given.name:
            row.id = row.id or given.id
            row.lower_is_better |= given.lower_is_better
            return row
    rows.append(Row(given.id, given.name, section, given.lower_is_better))
    return rows[-1]


def _measured_column(name: str, shown: Sequence[Measurement], is_joined: bool) -> Column:
    tallies = [it.tally for it in shown if it.tally.last_time]
    times = [time for it in tallies for time in (it.first_time, it.last_time)]
    days = sorted({datetime.fromtimestamp(time, UTC).date().isoformat() for time in times})
    return Column(
        name,
        "measured",
        _effort(shown),
        dates=(*days[:1], *days[1:][-1:]),
        versions=tuple(dict.fromkeys(each for it in shown for each in it.run.manifest.versions)),
        build=in_a_line(builds_of(shown)),
        joins_deployments=is_joined,
    )


def _effort(measurements: Sequence[Measurement]) -> str:
    efforts = {each.record.attempt_fingerprint.get("reasoning_effort") for each in measurements}
    deviations = (it for m in measurements for it in m.record.deviations if it.kind == "endpoint")
    efforts |= {found.actual for found in deviations if found.setting == "reasoning_effort"}
    return str(efforts.pop() or "") if len(efforts) == 1 else ""
