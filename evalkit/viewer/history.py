"""Each row's scores over time. Only runs that measured the same thing are joined by a line."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from evalkit.comparison.pairing import Pairing
from evalkit.comparison.verdicts import Terms
from evalkit.report.columns import joins_deployments
from evalkit.scoring.metrics import is_rated
from evalkit.scoring.summary import Measurement
from evalkit.store.merging import missing_shards
from evalkit.viewer.runs import ViewedRun


@dataclass(eq=False)
class Point:
    """One row of one run."""

    run: ViewedRun
    measured: Measurement
    series: str
    kind: int = 0
    """Points of one kind measured the same thing. Most are of kind 0."""
    unlike: Sequence[str] = ()
    """How it differs from those."""
    before: "Point | None" = None
    """The earlier one to compare it with: of its own kind and series, where there is one."""

    @property
    def has_score(self) -> bool:
        return self.measured.summary.score is not None

    @property
    def is_joined(self) -> bool:
        before = self.before
        return bool(before and (before.kind, before.series) == (self.kind, self.series))


def timelines(runs: Sequence[ViewedRun]) -> dict[str, list[Point]]:
    """The points of each row, in the order of the runs."""
    rows: defaultdict[str, list[Point]] = defaultdict(list)
    for run, series in zip(runs, _series_names(runs), strict=True):
        for it in run.now.measurements:
            if it.record.tasks:
                rows[it.record.id].append(Point(run, it, series))
    for points in rows.values():
        _sort_into_kinds(points)
        for index, point in enumerate(points):
            earlier = [it for it in reversed(points[:index]) if it.has_score]
            point.before = max(
                earlier,
                key=lambda it: (it.kind == point.kind, it.series == point.series),
                default=None,
            )
    return rows


def history_of(runs: Sequence[ViewedRun]) -> list[tuple[str, list[dict[str, Any]]]]:
    """A rated row is left out, since no run by itself has a rating."""
    rows = timelines(runs).items()
    return [(id, list(map(_night, it))) for id, it in rows if not is_rated(it[-1].measured.record)]


def _night(point: Point) -> dict[str, Any]:
    summary, before = point.measured.summary, point.before
    return {
        "run": point.run.id,
        "series": point.series,
        "metrics": summary.metrics,
        "status": summary.status,
        "reason": summary.reason,
        "unlike": point.unlike,
        "before": before and before.run.id,
        "isJoined": point.is_joined,
        "isNewBuild": bool(before and joins_deployments([before.measured, point.measured])),
    }


def _series_names(runs: Sequence[ViewedRun]) -> list[str]:
    """A label that the user chose names a series. Other runs have one for each endpoint."""
    keys = []
    for folder in (run.now.folder for run in runs):
        places = (
            set() if folder.has_own_label else {it.endpoint or it.address for it in folder.builds()}
        )
        keys.append((folder.label, " and ".join(sorted(places))))
    labels = Counter(label for label, place in set(keys) if place)
    return [f"{label} @ {place}" if place and labels[label] > 1 else label for label, place in keys]


def _sort_into_kinds(points: Sequence[Point]) -> None:
    kinds: list[list[Point]] = []
    for point in points:
        if alike := next((it for it in kinds if not _differences(it[-1], point)), None):
            alike.append(point)
        else:
            kinds.append([point])
    kinds.sort(key=_standing, reverse=True)
    for number, kind in enumerate(kinds[1:], 1):
        for point in kind:
            unlike = _differences(kinds[0][-1], point) or ["its settings or its tasks"]
            point.kind, point.unlike = number, unlike


def _standing(kind: Sequence[Point]) -> tuple[int, int, float]:
    """The main kind is the one with most scores, then the fullest, then the newest."""
    fullest = max(len(it.measured.tally.grades) for it in kind)
    return sum(it.has_score for it in kind), fullest, kind[-1].measured.run.manifest.created


def _differences(one: Point, other: Point) -> list[str]:
    """What would keep `compare` from a verdict."""
    if _part(one) != _part(other):
        return [f"shards: {_part(one)} -> {_part(other)}"]
    usual, own = one.measured.record, other.measured.record
    pairing = Pairing.of(usual, own, Terms())
    if not pairing.obstacle:
        return []
    if len(usual.tasks) != len(own.tasks):
        return [*pairing.changes, f"tasks: {len(usual.tasks):,} -> {len(own.tasks):,}"]
    return pairing.changes or [f"only {len(pairing.tasks):,} of its tasks are the same"]


def _part(point: Point) -> str:
    """The shards that its run holds. Each plans every task, and runs only its own."""
    manifest = point.measured.run.manifest
    if point.measured.summary.status == "complete" or not missing_shards(manifest):
        return "all"
    return ", ".join(f"{own}/{shards}" for own, shards in manifest.shards)
