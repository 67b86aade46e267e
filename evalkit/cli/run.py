"""`evalkit run`"""

from typing import Any

import click

from evalkit.cli import options
from evalkit.cli.options import flag, value, values


@click.command("run")
@options.selection
@value("-k --repeats", "N", "Run N trials of each task.", "the row's own number")
@options.endpoint
@options.judge
@value("-n --concurrency", "N", "Run N trials at once.", "32 at first, then as the endpoint allows")
@value("--ray", "ADDRESS", "Run the trials on this Ray cluster.")
@value("--retries", "N", "Retry a failed call N times.", "8, or 20 in an outage or after a turn")
@value("--trial-retries", "N", "Retry a trial N times if its sandbox or set-up fails.", "2")
@options.budgets
@value("--deadline", "5h30m", "End within this time, and start only trials that can finish.")
@value("--trial-timeout", "45m", "Cap each agent's time, as a deviation.")
@options.sandbox
@flag("--keep-sandbox", "Leave each sandbox behind, so that you can look into it.")
@value("-o --output", "DIR", "Keep the run here. The same command on the same folder resumes it.")
@value("--label", "TEXT", "Name the table's column.", "the model")
@values("--redo", "ROW/TASK", "Run a graded task again.")
@options.allow_skips
@flag("--dry-run", "Print the plan and what is missing, and call no model.")
@value("--estimate-from", "RUN", "Estimate cost and time from this run.", "-o, or the latest run")
@flag("-y --yes", "Do not ask before a large plan.")
@options.as_json
@options.published
@options.config
def command(
    allow_skips: bool,
    dry_run: bool,
    yes: bool,
    as_json: bool,
    published: tuple[str, ...],
    **given: Any,
) -> int:
    """Run benchmarks against an endpoint, and print the table."""
    from evalkit.catalog.options import RunOptions

    asked = RunOptions.of(given)  # The deadline counts from here.
    from evalkit.cli.running import RunCommand
    from evalkit.cli.signals import run_interruptibly

    running = RunCommand(asked, as_json, published, allow_skips, is_confirmed=yes)
    return run_interruptibly(running.dry_run if dry_run else running.run)
