"""From runs to ratings."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from evalkit.arena.matches import open_matches
from evalkit.arena.pairings import check_tasks, pairings_of, rated_rows
from evalkit.catalog.config import read_config
from evalkit.catalog.judges import DEFAULT_JUDGE
from evalkit.catalog.options import RunOptions
from evalkit.catalog.roles import Roles
from evalkit.core.concurrency import all_of
from evalkit.core.errors import UsageError, suggest
from evalkit.endpoint.model import Clients
from evalkit.scoring.elo import Outcome, Rating, fit_ratings
from evalkit.store.folder import RunFolder


@dataclass(frozen=True)
class Standing:
    id: str
    name: str
    section: str
    anchor: str
    ratings: dict[str, Rating]
    judges: list[str]
    matches: int
    missing: int
    """Matches that lack a trial or a verdict."""
    deviations: list[str]


async def hold_arena(
    runs: Sequence[RunFolder], folder: Path, anchor: tuple[str, float], options: RunOptions
) -> list[Standing]:
    rows = rated_rows(runs, options.benchmark)
    labels = [run.manifest.label for run in runs]
    if anchor[0] not in labels:
        raise UsageError(f"No run has the label '{anchor[0]}'. {suggest(anchor[0], labels)}")
    for row in rows:
        check_tasks(runs, row.id, anchor[0])
    roles, clients = Roles(options, read_config(options.config)), Clients(options.retries)
    names = (row.grade_fingerprint["grader"].get("judge", DEFAULT_JUDGE) for row in rows)
    panels, standings = list(map(roles.judges, names)), []
    try:
        with open_matches(folder, clients) as matches:
            for row, panel in zip(rows, panels, strict=True):
                pairings, lacking = pairings_of(runs, row.id)
                plays = (partial(matches.play, it, panel, not row.confidential) for it in pairings)
                played = list(filter(None, await all_of(plays, options.concurrency or 8)))
                outcomes = [Outcome(it.task, it.first, it.second, it.share) for it in played]
                standing = Standing(
                    id=row.id,
                    name=row.name,
                    section=row.section,
                    anchor=anchor[0],
                    ratings=fit_ratings(outcomes, *anchor),
                    judges=sorted({match.judge for match in played}),
                    matches=len(played),
                    missing=lacking + len(pairings) - len(played),
                    deviations=sorted({it for match in played for it in match.deviations}),
                )
                standings.append(standing)
    finally:
        await clients.close()
    return standings
