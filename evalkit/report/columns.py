"""Sorts measurements into columns, so that two deployments never share one unseen."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, product
from pathlib import Path

from evalkit.core.text import well_formed
from evalkit.endpoint.builds import Build
from evalkit.scoring.summary import Measurement
from evalkit.store.folder import RunFolder
from evalkit.store.manifest import Manifest


@dataclass(frozen=True, eq=False)
class _Run:
    folder: RunFolder
    measurements: list[Measurement]

    @cached_property
    def builds(self) -> set[Build]:
        return builds_of(self.measurements)

    def is_apart_from(self, other: "_Run") -> bool:
        """Whether it measured another model or build, or an address that may serve one."""
        ours, theirs = self.folder.manifest, other.folder.manifest
        if ours.model and theirs.model and ours.model != theirs.model:
            return True
        if not (self.builds and other.builds):  # Older folders know only the host.
            return bool(ours.host and theirs.host) and ours.host != theirs.host
        pairs = list(product(self.builds, other.builds))
        if self.builds != other.builds and any(a.differs_from(b) for a, b in pairs):
            return True
        if _are_shards_of_one_run(ours, theirs):  # They are often spread over several servers.
            return False
        return not any(a.address == b.address or (a.endpoint and b.endpoint) for a, b in pairs)


def by_column(measurements: Sequence[Measurement]) -> dict[str, list[Measurement]]:
    """The measurements by the name of their column, in the order of their runs.

    Runs that the user gave one label share a column. Those that have only their model's name for
    a label get a column for each deployment.
    """
    by_run: defaultdict[RunFolder, list[Measurement]] = defaultdict(list)
    for it in measurements:
        by_run[it.run].append(it)
    groups: list[list[_Run]] = []
    for run in (_Run(*pair) for pair in by_run.items()):
        if home := next((group for group in groups if _belongs(run, group)), None):
            home.append(run)
        else:
            groups.append([run])
    return {
        name: [it for run in group for it in run.measurements]
        for name, group in zip(_names(groups), groups, strict=True)
    }


def builds_of(measurements: Iterable[Measurement]) -> set[Build]:
    return {build for it in measurements for build in it.tally.builds}


def joins_deployments(measurements: Sequence[Measurement]) -> bool:
    """Whether the runs of a column would each have had their own, but for their label."""
    folders = dict.fromkeys(it.run for it in measurements)
    runs = [_Run(run, [it for it in measurements if it.run is run]) for run in folders]
    return any(one.is_apart_from(other) for one, other in product(runs, runs))


def short_name(run: RunFolder, among: Iterable[RunFolder]) -> str:
    """Its folder's name, with as many of its parents as tell it from the others."""
    own = run.path.resolve().parts
    others = {it.path.resolve().parts for it in among} - {own}
    depth = next(n for n in count(1) if all(it[-n:] != own[-n:] for it in others))
    return well_formed(str(Path(*own[-depth:])))


def _are_shards_of_one_run(ours: Manifest, theirs: Manifest) -> bool:
    """Folders that hold the same shard, as two merged ones do, are two runs."""
    pairs = list(product(ours.shards, theirs.shards))
    return bool(pairs) and all(i != j and n == m for (i, n), (j, m) in pairs)


def _belongs(run: _Run, group: Sequence[_Run]) -> bool:
    if run.folder.label != group[0].folder.label:
        return False
    unlabelled = (it for it in group if not (run.folder.has_own_label and it.folder.has_own_label))
    return not any(map(run.is_apart_from, unlabelled))


def _names(groups: Sequence[Sequence[_Run]]) -> list[str]:
    """Each group's label, with what tells it apart where several have the same."""
    labels = Counter(group[0].folder.label for group in groups)
    endpoints = Counter((group[0].folder.label, _endpoint(group)) for group in groups)
    firsts = [group[0].folder for group in groups]
    names: list[str] = []
    for group in groups:
        name, endpoint = group[0].folder.label, _endpoint(group)
        if labels[name] > 1:
            is_telling = endpoint and endpoints[name, endpoint] == 1
            name += f" @ {endpoint if is_telling else short_name(group[0].folder, firsts)}"
        numbered = (name if number == 1 else f"{name} {number}" for number in count(1))
        names.append(next(it for it in numbered if it not in names))
    return names


def _endpoint(group: Sequence[_Run]) -> str | None:
    names = {build.endpoint for run in group for build in run.builds}
    return names.pop() if len(names) == 1 else None
