"""`evalkit merge`"""

from pathlib import Path

import click

from evalkit.cli import options
from evalkit.cli.console import Exit, emit_json, emit_table, say


@click.command("merge")
@click.argument("runs", nargs=-1, required=True, type=options.PATH, metavar="RUN...")
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    required=True,
    metavar="DIR",
    help="Write to this new folder.",
)
@options.allow_skips
@options.as_json
def command(runs: tuple[Path, ...], output: Path, allow_skips: bool, as_json: bool) -> int:
    """Join shards, or runs of different rows, into one run."""
    from evalkit.cli.running import exit_status
    from evalkit.report.table import table_of
    from evalkit.scoring.summary import summarize
    from evalkit.store.folder import RunFolder, read_runs
    from evalkit.store.merging import merge, missing_shards

    merge(read_runs(runs), output)
    merged = RunFolder(output)
    summary = summarize(merged, merged.manifest.rows)
    if as_json:
        emit_json(summary)
    else:
        emit_table(table_of([output], []))
    if (status := exit_status(summary, allow_skips)) is Exit.INCOMPLETE:
        if missing := missing_shards(merged.manifest):
            say(f"Missing shards: {', '.join(missing)}.")
        say(f"Some trials have no grade. To fill them in, resume {output} without --shard.")
    return status
