"""An arena's ratings, as a table. It has no cited column, since the scales differ."""

from collections.abc import Sequence

from evalkit.arena.standings import Standing
from evalkit.report.table import Cell, Column, Row, Table


def ratings_table(standings: Sequence[Standing], labels: Sequence[str]) -> Table:
    rows = []
    for it in standings:
        cells = {column: _cell(it, label) for column, label in enumerate(labels)}
        rows.append(Row(it.id, it.name, it.section, False, cells, is_rating=True))
    return Table([Column(label, "measured") for label in labels], rows)


def _cell(standing: Standing, label: str) -> Cell:
    if not standing.matches:
        why = "no match has both its trials and a verdict"
        return Cell(remarks=[f"It has no rating, because {why}."])
    judges = ", ".join(standing.judges)
    basis = f"The ratings are from {standing.matches:,} matches judged by {judges}"
    if standing.missing:
        basis += f"; {standing.missing:,} more lack a trial or a verdict"
    remarks = [f"{basis}.", *(f"The judging departs in {it}." for it in standing.deviations)]
    if (rating := standing.ratings.get(label)) is None:
        why = f"no match links it to {standing.anchor}, or one of them won every match that does"
        return Cell(remarks=[f"It has no finite rating, because {why}.", *remarks])
    place = "It is the anchor."
    if rating.ci95:
        place = "Its 95% interval is {:.0f} to {:.0f}.".format(*rating.ci95)
    remarks.insert(0, "This is a local Elo, and not the card's number or on its scale.")
    return Cell(f"{rating.elo:.0f}", [rating.elo], rating.ci95, [place, *remarks])
