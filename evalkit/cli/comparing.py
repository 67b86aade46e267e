"""The command that judges a run against a baseline."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from evalkit.cli import options
from evalkit.cli.console import Exit, emit
from evalkit.cli.options import value

if TYPE_CHECKING:
    from evalkit.comparison.verdicts import Comparison

commands = click.Group()


@commands.command("compare")
@click.argument("baseline")
@click.argument("candidate", type=options.PATH)
@options.rows
@options.terms
@value("--published", "NAME|FILE", "Use these cited scores.", "the model card's")
@value("--column", "MODEL", "Use this model's cited scores.", "the first")
@options.form("text", "markdown", "json", "junit", default="text")
@options.as_json
def compare_command(
    baseline: str,
    candidate: Path,
    benchmark: tuple[str, ...],
    exclude: tuple[str, ...],
    margin: tuple[str, ...],
    min_coverage: str | None,
    allow_differences: bool,
    tasks_as_sample: bool,
    published: str | None,
    column: str | None,
    form: str,
    as_json: bool,
) -> int:
    """Say whether a run is worse than a baseline.

    BASELINE is a run, a baseline file, or the word `published`, whose margin is 3 by default.
    """
    from evalkit.comparison.runs import compare_with
    from evalkit.comparison.verdicts import Terms
    from evalkit.report.comparison import FORMATS

    terms = Terms.of(margin, min_coverage, allow_differences, tasks_as_sample)
    found = compare_with(baseline, candidate, terms, benchmark, exclude, published, column)
    emit(FORMATS["json" if as_json else form](found))
    return status_of(found)


def status_of(found: "Comparison") -> Exit:
    return Exit.FAULT_FOUND if found.failed else Exit.INCOMPLETE if found.undecided else Exit.OK
