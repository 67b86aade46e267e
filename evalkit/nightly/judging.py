"""Holds a night to its baseline: pins the rows that are due, compares the rest and names gaps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from evalkit.catalog.options import RunOptions
from evalkit.catalog.suites import select_rows
from evalkit.comparison.baseline import MeasuredRow, Results, read_results, write_baseline
from evalkit.comparison.runs import compare_results
from evalkit.comparison.verdicts import Comparison, Terms
from evalkit.core.errors import UsageError
from evalkit.store.folder import chosen_ids

Pin = Literal["first", "missing", "all"]
"""What a night pins: every row if there is no baseline, also those that it lacks, or all anew."""
GapKind = Literal["missing", "skipped", "partly skipped", "not pinned"]
_NEVER_PINNED = "The baseline lacks it. A night with --pin missing adds it."
_NOT_WHOLE = "Only a night that ends without errors is pinned."
_MISSING = "The baseline has it, but it was not selected. A night with --pin all unpins it."


@dataclass(frozen=True)
class Gap:
    """A row, or a part of one, in which a regression would go unseen."""

    id: str
    name: str
    kind: GapKind
    reason: str
    is_allowed: bool


@dataclass(frozen=True)
class Judgement:
    comparison: Comparison | None = None
    """Of the rows that both the baseline and the night have measured, if there are any."""
    gaps: list[Gap] = field(default_factory=list)
    pinned: dict[str, str] = field(default_factory=dict)
    """The names of the rows that the night has pinned, by id."""

    @property
    def has_failed(self) -> bool:
        return bool(self.comparison and self.comparison.failed)

    @property
    def open_rows(self) -> set[str]:
        """The ids of the rows that have neither passed nor failed."""
        undecided = self.comparison.undecided if self.comparison else []
        return {row.id for row in undecided} | {gap.id for gap in self.gaps if not gap.is_allowed}


class Baseline:
    """A baseline, and the terms on which nights are held to it or written to it."""

    def __init__(
        self,
        path: Path,
        pin: Pin,
        options: RunOptions,
        included: Sequence[str],
        excluded: Sequence[str],
    ) -> None:
        """Check all that can be checked before a night is paid for.

        `included` and `excluded` choose the rows to judge, among all that are measured.
        """
        if pin != "first" and path.is_dir() and not path.is_symlink():
            raise UsageError(
                f"--pin {pin} changes the baseline, but {path} is a run folder. Make a file of it "
                f"with `evalkit export {path} --format baseline -o FILE`, and name that instead."
            )
        self._path, self._terms = path, Terms.of_options(options)
        self._results = read_results(path) if path.exists() else None
        self._pin: Pin = pin if self._results else "all"
        self._rows = self._results.rows if self._results else {}
        self._keeps_unselected = bool(options.benchmark)
        selected = select_rows(options.suite, options.benchmark, options.exclude)
        known = [*(row.id for row in selected), *self._rows]
        self._terms.check_rows(known)
        self._judged = chosen_ids(known, included, excluded)

    @property
    def compares(self) -> bool:
        """Whether there is a baseline, which the night is not to replace."""
        return self._pin != "all"

    def judge(self, night: Results, has_ended: bool, allows_skips: bool) -> Judgement:
        """Judge a night, and write the baseline if rows are due and the night is fit to pin."""
        measured = {id: row for id, row in night.rows.items() if not _is_skipped(row)}
        due = {id: row for id, row in measured.items() if self._is_due(id)}
        is_whole = has_ended and not any(row.summary.errors for row in measured.values())
        pinned = {id: row for id, row in due.items() if is_whole and not row.summary.ended_early}
        compared = [id for id in self._judged if id in measured and self._holds(id)]
        comparison = None
        if self._results and compared:
            comparison = compare_results(self._results, night, compared, self._terms)
        if pinned:
            self._write(night, pinned)
        gaps = [
            *self._gaps(night, allows_skips),
            *(_gap(due[id], "not pinned", _NOT_WHOLE, False) for id in due if id not in pinned),
        ]
        return Judgement(comparison, gaps, {id: row.record.name for id, row in pinned.items()})

    def _holds(self, id: str) -> bool:
        return self.compares and id in self._rows and self._rows[id].summary.graded > 0

    def _is_due(self, id: str) -> bool:
        return self._pin != "first" and not self._holds(id)

    def _gaps(self, night: Results, allows_skips: bool) -> Iterator[Gap]:
        for id in self._judged:
            row = night.rows.get(id)
            if row is None:
                if self._holds(id):
                    yield _gap(self._rows[id], "missing", _MISSING, allows_skips)
            elif _is_skipped(row):
                reason = row.record.reason or row.summary.reason or ""
                # As for `run`, tasks that nobody can have fail nothing, unless they were pinned.
                is_expected = row.summary.unpublished and not self._holds(id)
                yield _gap(row, "skipped", reason, allows_skips or is_expected)
            else:
                if row.summary.unmet:
                    yield _gap(row, "partly skipped", row.summary.reason or "", allows_skips)
                if not (self._holds(id) or self._is_due(id)):
                    yield _gap(row, "not pinned", _NEVER_PINNED, allows_skips)

    def _write(self, night: Results, pinned: dict[str, MeasuredRow]) -> None:
        """A row that was skipped tonight keeps its pin, so that it is judged once it is back."""
        keeps_all = self.compares or self._keeps_unselected
        kept = {id: row for id, row in self._rows.items() if keeps_all or id in night.rows}
        builds = [night.build]
        if self._results and kept.keys() - pinned.keys():
            builds.insert(0, self._results.build)
        build = "; ".join(dict.fromkeys(filter(None, builds)))
        # A link to a run folder is itself replaced, and the run stays.
        path = self._path.resolve() if self._path.is_file() else self._path
        write_baseline(replace(night, rows=kept | pinned, build=build), path)


def _is_skipped(row: MeasuredRow) -> bool:
    return row.summary.unmet == row.summary.planned


def _gap(row: MeasuredRow, kind: GapKind, reason: str, is_allowed: bool) -> Gap:
    return Gap(row.record.id, row.record.name, kind, reason, is_allowed)
