"""`evalkit table`"""

from pathlib import Path

import click

from evalkit.cli import options
from evalkit.cli.console import emit, emit_table


@click.command("table")
@click.argument("runs", nargs=-1, type=options.PATH, metavar="[RUN]...")
@options.form(
    "markdown", "html", "csv", "json", help="By default it fits the terminal, or else is markdown."
)
@options.published
@click.option(
    "--update",
    type=options.PATH,
    metavar="FILE",
    help="Write it into this file, between <!-- evalkit:start --> and <!-- evalkit:end -->.",
)
def command(
    runs: tuple[Path, ...], form: str | None, published: tuple[str, ...], update: Path | None
) -> None:
    """Print the card's table, with a column for each label."""
    from evalkit.catalog.published import read_all_published
    from evalkit.report.formats import FORMATS
    from evalkit.report.markers import update_between_markers
    from evalkit.report.table import table_of

    table = table_of(runs, read_all_published(published))
    if update:
        update_between_markers(update, FORMATS[form or "markdown"](table))
    elif form:
        emit(FORMATS[form](table))
    else:
        emit_table(table)
