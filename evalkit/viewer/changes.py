"""What changed between two runs: the verdicts of `compare`, their causes, the flipped tasks."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from evalkit.comparison.runs import Pair, compare_results, pairs_of
from evalkit.comparison.verdicts import RowVerdict, Terms, Verdict
from evalkit.report.causes import moved_by
from evalkit.report.trials import ShownTrial
from evalkit.viewer.runs import Reading


def changes_between(before: Reading, after: Reading) -> list[dict[str, Any]]:
    """For each row that either run has."""
    old, new = before.results, after.results
    pairs = pairs_of(old, new, new.rows, Terms())
    rows = [_judged(pair, len(pairs)) for pair in pairs.values()]
    unpaired = {*old.rows, *new.rows} - pairs.keys()
    rows += compare_results(old, new, unpaired, Terms()).benchmarks
    return [_row(row, before, after) for row in rows]


def _judged(pair: Pair, rows: int) -> RowVerdict:
    """Runs that are not comparable get no verdict, but their flipped tasks are still shown."""
    record = pair.after.record
    row = RowVerdict(id=record.id, name=record.name, lower_is_better=record.lower_is_better)
    if pair.pairing.is_comparable:
        pair.judge(row, rows)
        return row
    replace(pair, terms=Terms(allows_differences=True)).judge(row, rows)
    row.verdict, row.ci95 = Verdict.NOT_COMPARABLE, None
    row.reason = "the runs did not measure the same thing"
    return row


def _row(row: RowVerdict, before: Reading, after: Reading) -> dict[str, Any]:
    def flips(tasks: Sequence[str], way: int) -> list[tuple[Any, ...]]:
        """Each leads to the two repeats that show its change best."""
        lines = []
        for task in tasks:
            old, new = (_graded(it.repeats(row.id, task), way * row.sign) for it in (before, after))
            causes = (new[-1] if way < 0 else old[0]).causes
            repeats = old[0].key.repeat, new[-1].key.repeat
            lines.append((task, _mean(old), _mean(new), *repeats, causes[0] if causes else ""))
        return lines

    return {
        "id": row.id,
        "lowerIsBetter": row.lower_is_better,
        "verdict": row.verdict,
        "hasFailed": row.has_failed,
        "baseline": row.baseline,
        "candidate": row.candidate,
        "difference": row.difference,
        "ci95": row.ci95,
        "movedBy": moved_by(row),
        "causes": row.causes,
        "remarks": [*filter(None, [row.reason]), *row.warnings, *row.deviations],
        "worse": flips(row.worse, -1),
        "better": flips(row.better, 1),
    }


def _graded(repeats: Sequence[ShownTrial], order: int) -> list[ShownTrial]:
    graded = [it for it in repeats if it.grade]
    return sorted(graded, key=lambda it: order * it.grade.value if it.grade else 0)


def _mean(repeats: Sequence[ShownTrial]) -> float:
    return round(fmean(it.grade.value for it in repeats if it.grade), 3)
