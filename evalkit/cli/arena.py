"""`evalkit arena`"""

import math
from pathlib import Path
from typing import Any

import click

from evalkit.cli import options
from evalkit.cli.console import Exit, emit_json, emit_table

_FOLDER = "results/runs/arena"


def _anchor(given: str) -> tuple[str, float]:
    label, _, rating = given.rpartition("=")
    try:
        if label and math.isfinite(float(rating)):
            return label, float(rating)
    except ValueError:
        pass
    raise click.BadParameter(f"write it as LABEL=RATING, not '{given}'", param_hint="--anchor")


@click.command("arena")
@click.argument("runs", nargs=-1, required=True, type=options.PATH, metavar="RUN RUN...")
@options.values("-b --benchmark", "ID", "Take only this row.")
@options.value("--anchor", "LABEL=RATING", "Fix one run's rating.", "the first run at 1000")
@options.value("-o --output", "DIR", "Keep the matches here, to reuse them.", _FOLDER)
@options.judge
@options.value("-n --concurrency", "N", "Judge N matches at once.", "8")
@options.as_json
@options.config
def command(
    runs: tuple[Path, ...], anchor: str | None, output: str | None, as_json: bool, **given: Any
) -> int:
    """Rate runs by blind pairwise judging of their deliverables."""
    from evalkit.arena.standings import hold_arena
    from evalkit.catalog.options import RunOptions
    from evalkit.cli.signals import Interruption, run_interruptibly
    from evalkit.report.ratings import ratings_table
    from evalkit.scoring.summary import FORMAT
    from evalkit.store.folder import RunFolder

    async def rate(_: Interruption) -> int:
        folders = list(map(RunFolder, runs))
        labels = [folder.manifest.label for folder in folders]
        fixed = _anchor(anchor) if anchor else (labels[0], 1000.0)
        standings = await hold_arena(folders, Path(output or _FOLDER), fixed, RunOptions.of(given))
        if as_json:
            emit_json({"format": FORMAT, "benchmarks": standings})
        else:
            emit_table(ratings_table(standings, labels))
        return Exit.INCOMPLETE if any(each.missing for each in standings) else Exit.OK

    return run_interruptibly(rate)
