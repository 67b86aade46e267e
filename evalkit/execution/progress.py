"""How far a run has come, for whatever displays it."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from evalkit.scoring.metrics import stored_metric
from evalkit.scoring.summary import score_metric
from evalkit.scoring.tally import tally_row
from evalkit.store.manifest import RowRecord
from evalkit.store.writer import RunWriter


@dataclass(frozen=True)
class RowProgress:
    name: str
    done: int
    total: int
    errors: int
    score: float | None
    tokens: int
    seconds_left: float | None


class Progress:
    def __init__(
        self, run: RunWriter, rows: Sequence[RowRecord], graded: Counter[str], errors: Counter[str]
    ) -> None:
        """Both count by row: the trials graded before this command, and its own errors so far."""
        self._run, self._rows = run, [row for row in rows if len(row.tasks) > len(row.unmet)]
        self._started, self._graded_before, self._errors = time.monotonic(), graded, errors

    def rows(self) -> list[RowProgress]:
        return [self._of(row) for row in self._rows]

    def _of(self, row: RowRecord) -> RowProgress:
        tally = tally_row(self._run, row)
        done, total = tally.graded + self._errors[row.id], tally.planned - tally.unmet.total()
        newly_done = done - self._graded_before[row.id]
        elapsed = time.monotonic() - self._started
        return RowProgress(
            name=row.name,
            done=done,
            total=total,
            errors=self._errors[row.id],
            score=score_metric(stored_metric(row.metrics[0]), row, tally).score,
            tokens=self._run.tokens[row.id],
            seconds_left=(total - done) * elapsed / newly_done if newly_done else None,
        )
