"""`evalkit compare`"""

from pathlib import Path

import click

from evalkit.cli import options
from evalkit.cli.console import Exit, emit
from evalkit.cli.options import flag, value, values


@click.command("compare")
@click.argument("baseline")
@click.argument("candidate", type=options.PATH)
@options.rows
@values(
    "--margin",
    "N|ID=N",
    "Pass only if a loss above N points is ruled out.  [default: 3 for `published`]",
)
@value("--min-coverage", "PERCENT", "Require this share of a row's trials to be paired.", "95")
@flag("--allow-differences", "Compare even if the data or the protocols differ.")
@value("--published", "NAME|FILE", "Use these cited scores.", "the model card's")
@value("--column", "MODEL", "Use this model's cited scores.", "the first")
@options.form("text", "markdown", "json", "junit", default="text")
@options.as_json
def command(
    baseline: str,
    candidate: Path,
    benchmark: tuple[str, ...],
    exclude: tuple[str, ...],
    margin: tuple[str, ...],
    min_coverage: str | None,
    allow_differences: bool,
    published: str | None,
    column: str | None,
    form: str,
    as_json: bool,
) -> int:
    """Say whether a run is worse than a baseline.

    BASELINE is a run, or the word `published`.
    """
    from evalkit.comparison.runs import compare_with
    from evalkit.comparison.verdicts import Terms
    from evalkit.report.comparison import FORMATS

    terms = Terms.of(margin, min_coverage or 95, allow_differences)
    found = compare_with(baseline, candidate, terms, benchmark, exclude, published, column)
    emit(FORMATS["json" if as_json else form](found))
    return Exit.FAULT_FOUND if found.failed else Exit.INCOMPLETE if found.undecided else Exit.OK
