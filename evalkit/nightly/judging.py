"""Holds a night to its baseline: pins the rows that are due, compares the rest and names gaps."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import msgspec

from evalkit.catalog.options import RunOptions
from evalkit.catalog.suites import select_rows
from evalkit.comparison.baseline import MeasuredRow, Results, read_results, write_baseline
from evalkit.comparison.runs import compare_results
from evalkit.comparison.signoff import SignOff
from evalkit.comparison.verdicts import Comparison, Terms
from evalkit.core.errors import UsageError
from evalkit.planning.plan import Plan
from evalkit.scoring.summary import SCALE
from evalkit.store.folder import chosen_ids

Pin = Literal["first", "missing", "all"]
"""What a night pins: every row if there is no baseline, also those that it lacks, or all anew."""
GapKind = Literal["missing", "skipped", "partly skipped", "errors", "not pinned"]
_NEVER_PINNED = "The baseline lacks it. A night with --pin missing adds it."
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
    open_rows: set[str] = field(default_factory=set)
    """The ids of the rows that await their verdict or their pin."""
    cannot_fail: dict[str, str] = field(default_factory=dict)
    """The names of the rows that would pass even if every trial failed, by id."""

    @property
    def has_failed(self) -> bool:
        return bool(self.comparison and self.comparison.failed)

    @property
    def is_undecided(self) -> bool:
        return bool(self.open_rows) or not all(gap.is_allowed for gap in self.gaps)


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
        """Check all that can be checked without a plan.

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
        self._seed = options.seed

    @property
    def compares(self) -> bool:
        """Whether there is a baseline, which the night is not to replace."""
        return self._pin != "all"

    @property
    def is_absent(self) -> bool:
        return self._results is None

    def sign_off(self) -> SignOff | None:
        """What holds a run to the rows that are judged, unless the night compares nothing."""
        if not (self._results and self.compares):
            return None
        rows = {id: row for id, row in self._rows.items() if id in self._judged}
        margins = {id: it for id, it in self._terms.margins.items() if id in ("", *rows)}
        terms = replace(self._terms, margins=margins)
        return SignOff(replace(self._results, rows=rows), terms, self._seed)

    def check(self, plan: Plan) -> None:
        """Refuse a night that could get no verdict, before it is paid for."""
        # A shard's plan lists the other shards' tasks too, so it would not match its own pin.
        if not (sign_off := self.sign_off()) or plan.options.shard:
            return
        rows = tuple(it for it in plan.rows if it.id in self._judged and not self._is_due(it.id))
        try:
            sign_off.check(replace(plan, rows=rows))
        except UsageError as refusal:
            advice = "If tonight's rows and settings are meant to stay, pin them with --pin all."
            raise UsageError(f"{refusal}\n{advice}") from None

    def judge(self, night: Results, has_ended: bool, allows_skips: bool) -> Judgement:
        """Judge a night, and write the baseline if rows are due and the night is fit to pin."""
        measured = {id: row for id, row in night.rows.items() if not _is_skipped(row)}
        compared = {id: self._rows[id] for id in self._judged if id in measured and self._holds(id)}
        comparison, open_rows = None, set[str]()
        if self._results and compared:
            comparison = compare_results(self._results, night, compared, self._terms)
            open_rows = {row.id for row in comparison.undecided}
        gaps = list(self._gaps(night, allows_skips))
        due = {id: row for id, row in measured.items() if self._is_due(id)}
        pinned = {}
        if unfit := _why_unfit(measured, has_ended, bool(comparison and comparison.failed)):
            gaps += [_gap(row, "not pinned", unfit, False) for row in due.values()]
            open_rows |= due.keys()
        elif due:
            pinned = due
            self._write(night, pinned)
        names = {id: row.record.name for id, row in pinned.items()}
        held = compared | {id: row for id, row in pinned.items() if id in self._judged}
        return Judgement(comparison, gaps, names, open_rows, self._unable_to_fail(held, night))

    def _unable_to_fail(self, pins: Mapping[str, MeasuredRow], night: Results) -> dict[str, str]:
        """Judge the worst night that there could be. A row passes it if it is too small or low."""
        if not pins:
            return {}
        worst = replace(night, rows={id: _at_its_worst(night.rows[id]) for id in pins})
        terms = replace(self._terms, allows_differences=True)
        comparison = compare_results(replace(night, rows=pins), worst, pins, terms)
        caught = {row.id for row in (*comparison.failed, *comparison.undecided)}
        return {id: row.record.name for id, row in pins.items() if id not in caught}

    def _holds(self, id: str) -> bool:
        return self.compares and id in self._rows and self._rows[id].summary.graded > 0

    def _is_due(self, id: str) -> bool:
        return self._pin != "first" and not self._holds(id)

    def _gaps(self, night: Results, allows_skips: bool) -> Iterator[Gap]:
        for it in night.rows.values():
            if it.summary.errors:  # A row that is not compared has nothing else to fail it.
                coverage = round(1 - it.summary.errors / it.summary.planned, 9)
                is_allowed = coverage >= self._terms.min_coverage
                yield _gap(it, "errors", it.summary.reason or "", is_allowed)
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


def _why_unfit(measured: Mapping[str, MeasuredRow], has_ended: bool, has_failed: bool) -> str:
    """Why later nights must not be held to this one. Blank if they may."""
    if not has_ended or any(row.summary.errors for row in measured.values()):
        return "Only a night that ends without errors is pinned."
    if has_failed:
        return "A night that is worse than the baseline adds nothing to it."
    scored = [row for row in measured.values() if row.is_scored]
    if scored and all(row.summary.score == SCALE * _worst_value(row) for row in scored):
        return "Every row has the worst possible score. Check the endpoint with `evalkit doctor`."
    return ""


def _worst_value(row: MeasuredRow) -> float:
    return float(row.record.lower_is_better)


def _at_its_worst(row: MeasuredRow) -> MeasuredRow:
    grades = {
        task: [it and msgspec.structs.replace(it, value=_worst_value(row)) for it in given]
        for task, given in row.grades.items()
    }
    return replace(row, grades=grades, causes=None)


def _is_skipped(row: MeasuredRow) -> bool:
    return row.summary.unmet == row.summary.planned


def _gap(row: MeasuredRow, kind: GapKind, reason: str, is_allowed: bool) -> Gap:
    return Gap(row.record.id, row.record.name, kind, reason, is_allowed)
