"""`evalkit list`"""

import click

from evalkit.cli import options
from evalkit.cli.console import emit, emit_json


@click.command("list")
@options.values("-s --suite", "NAME|PATH", "List only this suite.")
@options.as_json
def command(suite: tuple[str, ...], as_json: bool) -> None:
    """List every row: what it needs, and how it runs."""
    from evalkit.catalog.suites import bundled_rows, select_rows
    from evalkit.report.listing import describe_row, rows_as_text

    rows = [describe_row(row) for row in (select_rows(suite, (), ()) if suite else bundled_rows())]
    if as_json:
        emit_json(rows)
    else:
        emit(rows_as_text(rows))
