"""`evalkit fetch`"""

from typing import Any

import click

from evalkit.cli import options
from evalkit.cli.console import Exit, emit, say


@click.command("fetch")
@options.selection
@options.sandbox
@options.allow_skips
@options.config
def command(allow_skips: bool, **given: Any) -> int:
    """Fill the cache, so that a run works offline.

    It brings data, prompts, images and agent programs.
    """
    from evalkit.catalog.config import read_config
    from evalkit.catalog.options import RunOptions
    from evalkit.cli.signals import Interruption, run_interruptibly
    from evalkit.execution.local import LocalExecutor
    from evalkit.planning.planner import plan_run
    from evalkit.planning.prefetch import fetch_images
    from evalkit.report.live import showing_progress
    from evalkit.report.plan import plan_as_text

    async def fetch(_: Interruption) -> int:
        asked = RunOptions.of(given)
        config = read_config(asked.config)
        async with LocalExecutor(asked, config) as executor:
            plan = await plan_run(asked, config, executor.find_host, calls_models=False)
            async with showing_progress(list, executor.transfers):
                failures = await fetch_images(plan, executor.sandboxes.prepare)
        emit(plan_as_text(plan) + "\n")
        for it in failures:
            say(f"{it.trial}: {it.message}" + (f" (see {it.log})" if it.log else ""))
        if failures:
            say("Run the same command again to go on from here.")
            return Exit.INCOMPLETE
        may_skip = allow_skips and not plan.has_bad_data
        return Exit.UNMET_NEEDS if plan.has_gaps and not may_skip else Exit.OK

    return run_interruptibly(fetch)
