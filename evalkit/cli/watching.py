"""The commands that look at a run from another terminal, and that stop it."""

from pathlib import Path

import click

from evalkit.cli import options
from evalkit.cli.options import flag

commands = click.Group()


@commands.command("status")
@click.argument("run", type=options.PATH)
@flag("--watch", "Keep it up to date until the run ends.")
@options.as_json
def status_command(run: Path, watch: bool, as_json: bool) -> None:
    """Show how far a run is, and what it is doing.

    RUN may also be the folder of a nightly job, for its latest night.
    """
    from evalkit.cli.status import show_status
    from evalkit.nightly.nights import run_or_latest_night

    show_status(run_or_latest_night(run), watch=watch, as_json=as_json)


@commands.command("stop")
@click.argument("run", type=options.PATH)
@click.argument("task", required=False, metavar="[ROW/TASK]")
@click.option(
    "--repeat", type=click.IntRange(min=0), metavar="N", help="Stop this repeat of the task."
)
def stop_command(run: Path, task: str | None, repeat: int | None) -> int:
    """Stop a run, or one of its trials.

    A run can be resumed. A trial is graded on what exists, and the score gets a footnote. The task
    may be named by its id alone, or by the start of that.
    """
    from evalkit.cli.stopping import stop_run, stop_trial
    from evalkit.nightly.nights import run_or_latest_night

    if task is not None:
        return stop_trial(run_or_latest_night(run), task, repeat)
    if repeat is not None:
        raise click.UsageError("--repeat needs a task. Without both, the whole run is stopped.")
    return stop_run(run_or_latest_night(run))
