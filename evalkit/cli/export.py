"""`evalkit export`"""

import sys
from pathlib import Path
from typing import IO, TYPE_CHECKING

import click

from evalkit.cli import options
from evalkit.cli.console import say

if TYPE_CHECKING:
    from evalkit.store.folder import RunFolder


@click.command("export")
@click.argument("run", type=options.PATH)
@options.form("jsonl", "csv", "parquet", "atif", "eval-results", default="jsonl")
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    help="Write to this file, or for atif this folder.  [default: standard output]",
)
@options.values("--dataset", "ID=OWNER/NAME[:TASK]", "Name a row's data set, for eval-results.")
@options.reveal
def command(
    run: Path, form: str, output: Path | None, dataset: tuple[str, ...], reveal: bool
) -> None:
    """Write out a run's trials, trajectories or scores."""
    from evalkit.report.exports import hub, trials
    from evalkit.store.disk import replacing, writing
    from evalkit.store.folder import RunFolder, chosen_rows

    def write_text(file: IO[str]) -> None:
        if form == "eval-results":
            file.write(hub.eval_results(folder, names))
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
        return write_text(sys.stdout)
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
