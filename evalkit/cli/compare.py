"""`evalkit compare`"""

from pathlib import Path

import click

from evalkit.cli import options
from evalkit.cli.console import Exit, emit


def _margins(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, float]:
    pairs = (each.rpartition("=") for each in given)
    return {row: options.Number(0, 100)(points) for row, _equals, points in pairs}


@click.command("compare")
@click.argument("baseline")
@click.argument("candidate", type=options.PATH)
@options.rows
@click.option(
    "--margin",
    multiple=True,
    metavar="N|ID=N",
    callback=_margins,
    help="Pass only if a loss above N points is ruled out.  [default: 3 for `published`]",
)
@click.option(
    "--min-coverage",
    type=options.Number(0, 100),
    default=95,
    metavar="PERCENT",
    help="Of a row's trials that must be paired.  [default: 95]",
)
@click.option("--allow-differences", is_flag=True, help="Compare despite other data or protocols.")
@click.option("--published", metavar="NAME|FILE", help="[default: the model card's]")
@click.option("--column", metavar="MODEL", help="Of the published scores.  [default: the first]")
@click.option(
    "--format", "form", type=click.Choice(["text", "markdown", "json", "junit"]), default="text"
)
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
def command(
    baseline: str,
    candidate: Path,
    benchmark: tuple[str, ...],
    exclude: tuple[str, ...],
    margin: dict[str, float],
    min_coverage: float,
    allow_differences: bool,
    published: str | None,
    column: str | None,
    form: str,
    as_json: bool,
) -> int:
    """Say whether a run is worse than a baseline, which is a run or the word `published`."""
    from evalkit.catalog.published import CARD, read_published
    from evalkit.comparison.cited import compare_with_cited
    from evalkit.comparison.runs import compare_runs
    from evalkit.comparison.verdicts import Terms
    from evalkit.report.comparison import FORMATS
    from evalkit.store.folder import RunFolder, chosen_rows

    is_cited = baseline == "published"
    if (published or column) and not is_cited:
        raise click.UsageError("--published and --column go with `compare published RUN`.")
    runs = [RunFolder(path) for path in ([candidate] if is_cited else [Path(baseline), candidate])]
    chosen_rows(runs, list(filter(None, margin)))
    rows, terms = chosen_rows(runs, benchmark, exclude), Terms(margin, min_coverage / 100)
    if is_cited:
        found = compare_with_cited(runs[0], read_published(published or CARD), column, rows, terms)
    else:
        found = compare_runs(runs[0], runs[1], rows, terms, allow_differences)
    emit(FORMATS["json" if as_json else form](found))
    return Exit.FAULT_FOUND if found.failed else Exit.INCOMPLETE if found.undecided else Exit.OK
