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
    basis = f"{standing.matches:,} matches judged by {', '.join(standing.judges) or 'nobody'}"
    if standing.missing:
        basis += f"; {standing.missing:,} more lack a trial or a verdict"
    basis += "".join(f"; {it}" for it in standing.deviations)
    if (rating := standing.ratings.get(label)) is None:
        why = f"No finite rating: it or {standing.anchor} won or lost every match that links them"
        return Cell(note=f"{why}. From {basis}.")
    place = "95%: {:.0f} to {:.0f}".format(*rating.ci95) if rating.ci95 else "the anchor"
    note = f"A local Elo ({place}), not the card's number or on its scale. From {basis}."
    return Cell(f"{rating.elo:.0f}", [rating.elo], rating.ci95, note=note)
