"""A test that may be looked at after every trial, so that a row can end once its verdict is known.

It bets on each pair of draws. If the hypothesis that it bets against is true, the chance that the
stake ever grows n-fold is at most 1/n (Ville's inequality), however often it is looked at.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import exp, fsum, log
from statistics import fmean
from typing import NamedTuple, Self

from evalkit.comparison.baseline import Grades, MeasuredRow
from evalkit.comparison.intervals import draw_size, edge
from evalkit.comparison.pairing import Pairing
from evalkit.comparison.verdicts import Verdict, error_rate
from evalkit.core.digest import rank
from evalkit.core.plugins import Metric
from evalkit.core.results import Grade
from evalkit.scoring.metrics import stored_metric, value_of
from evalkit.scoring.summary import SCALE, Range
from evalkit.store.manifest import RowRecord

# The stake is split among these, since the best depends on the noise and the loss.
_FRACTIONS = (0.05, 0.1, 0.18, 0.28, 0.4, 0.55, 0.72, 0.9)
_TO_SHOW_EXCESS = 10


class Gain(NamedTuple):
    """By how much a draw is better than the baseline's. It is a range if a grade is missing."""

    least: float
    most: float
    weight: float = 1
    """At most 1."""

    def mirrored(self) -> "Gain":
        return Gain(-self.most, -self.least, self.weight)


class _Bet:
    """A bet that the mean gain is above a supposed one. A missing grade counts against it."""

    def __init__(self, supposed: float, gains: Iterable[Gain] = ()) -> None:
        self._supposed, self._logs = supposed, [0.0] * len(_FRACTIONS)
        for gain in gains:
            self.add(gain)

    def add(self, gain: Gain) -> None:
        # Scaled so that the worst outcome loses no more than was staked.
        outcome = gain.weight * (gain.least - self._supposed) / max(1 + self._supposed, 1e-9)
        if outcome:
            pairs = zip(self._logs, _FRACTIONS, strict=True)
            self._logs = [held + log(1 + fraction * outcome) for held, fraction in pairs]

    def has_grown(self, times: float) -> bool:
        top, needed = max(self._logs), log(times)
        return top >= needed and top + log(fmean([exp(it - top) for it in self._logs])) >= needed


class Evidence:
    """What the gains so far show. The first verdict that it gives is the one that counts."""

    def __init__(self, margin: float | None, rows: int) -> None:
        """The margin is in points, and the error rate is shared among that many rows."""
        self._has_margin, self._needed = margin is not None, 1 / error_rate(rows)
        allowed = (margin or 0) / SCALE
        self._on_clearing, self._on_loss, self._on_excess = _Bet(-allowed), _Bet(0), _Bet(allowed)
        self.gains: list[Gain] = []

    def add(self, gain: Gain) -> None:
        self.gains.append(gain)
        self._on_loss.add(gain.mirrored())
        if self._has_margin:
            self._on_clearing.add(gain)
            self._on_excess.add(gain.mirrored())

    @property
    def verdict(self) -> Verdict | None:
        if self._on_clearing.has_grown(self._needed):
            return Verdict.WITHIN_MARGIN
        # A loss that is real but small may yet be cleared.
        if self._has_margin and not self._on_excess.has_grown(_TO_SHOW_EXCESS):
            return None
        return Verdict.REGRESSION if self._on_loss.has_grown(self._needed) else None

    def interval(self) -> Range:
        """The mean gains against which no bet has been won."""
        return self._lowest(self.gains), -self._lowest([it.mirrored() for it in self.gains])

    def _lowest(self, gains: Sequence[Gain]) -> float:
        mean = fsum(it.least * it.weight for it in gains) / fsum(it.weight for it in gains)
        return edge(lambda supposed: _Bet(supposed, gains).has_grown(self._needed), -1, mean)


class Turn(NamedTuple):
    """The trials of one draw of a task."""

    task: str
    repeats: range
    baseline: Range
    """The value that it is held against: the lowest and the highest, as grades may be missing."""
    weight: float


@dataclass(frozen=True)
class Order:
    """The order in which a row's draws count: every task once, by the seed, before any repeat."""

    turns: list[Turn]
    metric: Metric
    lower_is_better: bool

    @classmethod
    def of(cls, baseline: MeasuredRow, after: RowRecord, pairing: Pairing, seed: int) -> Self:
        """It has no turns if the row can get no verdict, or if its score is no mean of draws."""
        before, grades = baseline.record, baseline.grades
        metric, tasks = stored_metric(before.metrics[0]), pairing.tasks
        heaviest = max((before.tasks[id].weight for id in tasks), default=0)
        if pairing.obstacle or metric.pooled_by or not heaviest:
            return cls([], metric, before.lower_is_better)
        repeats = min(min(before.tasks[id].repeats, after.tasks[id].repeats) for id in tasks)
        size = draw_size(metric, repeats)
        # A baseline's draw is used once, or its luck would count as evidence. And the repeats of
        # a sample of the tasks say nothing more about the other tasks.
        passes = repeats // size if pairing.share == 1 else min(repeats // size, 1)
        ranked, turns = sorted(tasks, key=lambda id: rank(seed, id)), []
        for number in range(passes):
            for id in ranked:
                # The baseline's further draws are dealt out among the passes.
                starts = range(number * size, len(grades[id]) - size + 1, passes * size)
                lows, highs = zip(
                    *(_bounds(metric, grades[id][at : at + size]) for at in starts), strict=True
                )
                own, weight = range(number * size, (number + 1) * size), before.tasks[id].weight
                turns.append(Turn(id, own, (fmean(lows), fmean(highs)), weight / heaviest))
        return cls(turns, metric, before.lower_is_better)

    def settled_by(self, grades: Grades, margin: float | None, rows: int) -> Evidence | None:
        """The shortest start of it that gives a verdict, whatever its missing grades would be."""
        evidence = Evidence(margin, rows)
        for place in range(len(self.turns)):
            evidence.add(self.gain(place, grades))
            if evidence.verdict:
                return evidence
        return None

    def gain(self, place: int, grades: Grades) -> Gain:
        """What the candidate, which has these grades, gains in the turn at that place."""
        turn = self.turns[place]
        low, high = _bounds(self.metric, [grades[turn.task][repeat] for repeat in turn.repeats])
        gain = Gain(low - turn.baseline[1], high - turn.baseline[0], turn.weight)
        return gain.mirrored() if self.lower_is_better else gain


def _bounds(metric: Metric, grades: Sequence[Grade | None]) -> Range:
    low, high = ([it.value if it else missing for it in grades] for missing in (0.0, 1.0))
    return value_of(metric, low), value_of(metric, high)
