"""`evalkit show`"""

from pathlib import Path

import click

from evalkit.cli import options
from evalkit.cli.console import emit, printable


@click.command("show")
@click.argument("run", type=options.PATH)
@click.argument("task")
@click.option("--repeat", type=click.IntRange(min=0), help="Show only this repeat, counted from 0.")
@options.reveal
def command(run: Path, task: str, repeat: int | None, reveal: bool) -> None:
    """Print the transcripts of a TASK or ROW/TASK."""
    from evalkit.core.errors import UsageError, suggest
    from evalkit.report.trials import as_text, shown_trials
    from evalkit.store.folder import RunFolder

    trials = [(f"{it.row.id}/{it.key.task}", it) for it in shown_trials(RunFolder(run), reveal)]
    if not (found := [it for name, it in trials if task in (name, it.key.task)]):
        names = {name if "/" in task else it.key.task for name, it in trials}
        raise UsageError(f"{run} has no trial of the task '{task}'. {suggest(task, names)}")
    if not (chosen := [it for it in found if repeat in (None, it.key.repeat)]):
        raise UsageError(f"The task has no repeat {repeat}. They are counted from 0.")
    emit(printable("\n".join(map(as_text, chosen))))
