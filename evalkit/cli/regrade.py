"""`evalkit regrade`"""

from pathlib import Path
from typing import Any

import click

from evalkit.cli import options
from evalkit.cli.console import Exit, emit, emit_json, say


@click.command("regrade")
@click.argument("run", type=options.PATH)
@options.rows
@options.judge
@options.flag("--again", "Ask the judges again, even if they are the same.")
@options.values("-s --suite", "PATH", "Find the rows' files here, if they have moved.")
@options.data
@options.allow_env
@options.value("-n --concurrency", "N", "Grade N attempts at once.", "32")
@options.value("--retries", "N", "Retry a failed call N times.", "8")
@options.budgets
@options.sandbox
@options.as_json
@options.config
def command(run: Path, again: bool, as_json: bool, **given: Any) -> int:
    """Grade a run's stored attempts again.

    Use it for another judge or a corrected grader.
    """
    from evalkit.catalog.options import RunOptions
    from evalkit.cli.signals import Interruption, run_interruptibly
    from evalkit.execution.regrade import regrade
    from evalkit.report.details import agreement_as_text
    from evalkit.scoring.agreement import agreement_of
    from evalkit.scoring.summary import FORMAT
    from evalkit.store.manifest import read_manifest
    from evalkit.store.writer import open_for_writing

    async def grade(_: Interruption) -> int:
        with open_for_writing(run, read_manifest(run)) as folder:
            records = await regrade(folder, RunOptions.of(given), again)
            rows = [agreement_of(folder, record) for record in records]
        if as_json:
            emit_json({"format": FORMAT, "benchmarks": rows})
        else:
            emit("".join(map(agreement_as_text, rows)))
        if any(row.ungraded for row in rows):
            say("Some attempts have no new grade. The same command, without --again, tries them.")
            return Exit.INCOMPLETE
        return Exit.OK

    return run_interruptibly(grade)
