"""The commands that only read definitions and run folders."""

import sys
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import click

from evalkit.cli import options
from evalkit.cli.console import Exit, emit, emit_json, emit_table, say, standard_output
from evalkit.cli.options import flag, path, value, values
from evalkit.cli.showing import show_command

if TYPE_CHECKING:
    from evalkit.store.folder import RunFolder

commands = click.Group(commands=[show_command])
_LABELLED_RUN = click.Path(readable=False)


@commands.command("list")
@values("-s --suite", "NAME|PATH", "List only this suite.")
@options.as_json
def list_command(suite: tuple[str, ...], as_json: bool) -> None:
    """List every row: what it needs, and how it runs."""
    from evalkit.catalog.suites import bundled_rows, select_rows
    from evalkit.report.listing import describe_row, rows_as_text

    rows = [describe_row(row) for row in (select_rows(suite, (), ()) if suite else bundled_rows())]
    if as_json:
        emit_json(rows)
    else:
        emit(rows_as_text(rows))


@commands.command("table")
@click.argument("runs", nargs=-1, type=_LABELLED_RUN, metavar="[[LABEL=]RUN]...")
@options.form(
    *("markdown", "html", "svg", "csv", "json"),
    help="By default it fits the terminal, or else is markdown.",
)
@options.published
@values("--column", "MODEL", "Show only this cited column. Repeat it for several.")
@flag("--intervals", "Give each measured score its 95% interval.")
@value("--difference-from", "COLUMN", "Add each measured column's difference from this one.")
@flag("--by-group", "Add a line for each group of a row's tasks.")
@path("--update", "FILE", "Write it here, between <!-- evalkit:start --> and <!-- evalkit:end -->.")
def table_command(
    runs: tuple[str, ...],
    form: str | None,
    published: tuple[str, ...],
    column: tuple[str, ...],
    update: Path | None,
    **additions: Any,
) -> None:
    """Print the card's table, with a column for each label."""
    from evalkit.catalog.published import read_all_published
    from evalkit.report.formats import FORMATS, update_between_markers
    from evalkit.report.tabulation import table_of

    table = table_of(runs, read_all_published(published), columns=column, **additions)
    if update:
        update_between_markers(update, table, form or "markdown")
    elif form:
        emit(FORMATS[form](table))
    else:
        emit_table(table)


@commands.command("view")
@click.argument("runs", nargs=-1, required=True, type=_LABELLED_RUN, metavar="[LABEL=]RUN...")
@path("-o --output", "DIR", "Write it as static files.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="By default, any is used.")
@options.published
@options.reveal
def view_command(
    runs: tuple[str, ...], output: Path | None, port: int, published: tuple[str, ...], reveal: bool
) -> None:
    """Look at runs' scores and transcripts in a browser."""
    import os
    import webbrowser

    from evalkit.catalog.published import read_all_published
    from evalkit.report.tabulation import read_labelled_runs
    from evalkit.viewer.publishing import open_server, write_site
    from evalkit.viewer.site import Site

    site = Site(read_labelled_runs(runs), read_all_published(published), reveal)
    if output:
        write_site(site, output)
        return emit(f"{output / 'index.html'}\n")
    server, url = open_server(site, port)
    with server:
        emit(f"{url}\n")
        say("Serving on this machine only. Ctrl-C ends it.")
        # Without a display, a text browser would take the terminal.
        if sys.stdout.isatty() and {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
            webbrowser.open(url)
        return server.serve_forever()


@commands.command("export")
@click.argument("run", type=options.PATH)
@options.form("jsonl", "csv", "parquet", "atif", "eval-results", "baseline", default="jsonl")
@path("-o --output", "PATH", "Write to this file, or for atif this folder, not to standard output.")
@values("--dataset", "ID=OWNER/NAME[:TASK]", "Name a row's data set, for eval-results.")
@options.reveal
def export_command(
    run: Path, form: str, output: Path | None, dataset: tuple[str, ...], reveal: bool
) -> None:
    """Write out a run's trials, trajectories, scores or baseline."""
    from evalkit.comparison.baseline import Results, baseline_as_text
    from evalkit.report.exports import hub, trials
    from evalkit.store.disk import replacing, writing
    from evalkit.store.folder import RunFolder, chosen_rows

    def write_text(file: IO[str]) -> None:
        if form == "eval-results":
            file.write(hub.eval_results(folder, names))
        elif form == "baseline":
            results = Results.of(folder, folder.manifest.rows)
            file.write(baseline_as_text(results))
            if gaps := [id for id, it in results.rows.items() if it.summary.status != "complete"]:
                say(f"Warning: some trials have no grade, which weakens it for {', '.join(gaps)}.")
        else:
            (trials.write_csv if form == "csv" else trials.write_jsonl)(rows, file)

    names = dict(pair.partition("=")[::2] for pair in dataset)
    if not all([*names, *names.values()]):
        raise click.BadParameter("write it as ID=OWNER/NAME[:TASK]", param_hint="'--dataset'")
    folder = RunFolder(run)
    chosen_rows([folder], list(names))
    rows = trials.trial_rows(folder, reveal)
    if output is None:
        if form in ("parquet", "atif"):
            raise click.UsageError(f"Say where the {form} export goes, with -o.")
        with standard_output() as stream:
            write_text(stream)
        return None
    folder.refuse_to_overwrite(output)
    with writing(output):
        output.parent.mkdir(parents=True, exist_ok=True)
        if form == "atif":
            return _write_trajectories(folder, output, reveal)
    with replacing(output) as draft:
        if form == "parquet":
            return trials.write_parquet(rows, draft)
        with draft.open("w", encoding="utf-8", newline="") as file:
            return write_text(file)


def _write_trajectories(run: "RunFolder", output: Path, reveal: bool) -> None:
    from evalkit.report.exports.atif import write_trajectories

    rows = [row for row in run.manifest.rows if reveal or not row.confidential]
    for row in (row for row in run.manifest.rows if row not in rows):
        say(f"Left out {row.id}: its makers ask to keep its text private. --reveal includes it.")
    say(f"Trajectories written to {output}: {write_trajectories(run, rows, output):,}.")


@commands.command("merge")
@click.argument("runs", nargs=-1, required=True, type=options.PATH, metavar="RUN...")
@path("-o --output", "DIR", "Write to this new folder.", required=True)
@options.allow_skips
@options.as_json
def merge_command(runs: tuple[Path, ...], output: Path, allow_skips: bool, as_json: bool) -> int:
    """Join shards, or runs of different rows, into one run."""
    from evalkit.cli.running import exit_status
    from evalkit.report.columns import joins_deployments
    from evalkit.report.tabulation import table_of
    from evalkit.scoring.summary import Measurement, summarize
    from evalkit.store.folder import RunFolder, read_runs
    from evalkit.store.merging import merge, missing_shards

    folders = read_runs(runs)
    merge(folders, output)
    if joins_deployments([it for run in folders for it in Measurement.all_of(run)]):
        say(f"Warning: these runs are of different endpoints or builds, and {output} joins them.")
    merged = RunFolder(output)
    summary = summarize(merged, Measurement.all_of(merged))
    if as_json:
        emit_json(summary)
    else:
        emit_table(table_of([output], []))
    if (status := exit_status(summary, allow_skips)) is Exit.INCOMPLETE:
        if missing := missing_shards(merged.manifest):
            say(f"Missing shards: {', '.join(missing)}.")
        say(f"Some trials have no grade. To fill them in, resume {output} without --shard.")
    return status
