"""`evalkit doctor`"""

from typing import Any

import click

from evalkit.cli import options
from evalkit.cli.console import Exit, emit, emit_json, say, terminal_width


@click.command("doctor")
@options.endpoint
@options.judge
@options.sandbox
@options.value("-o --output", "DIR", "Check this folder, where runs will be kept.")
@click.option(
    "--time-limit", default=60, metavar="SECONDS", show_default=True, help="End all checks by then."
)
@options.as_json
@options.config
def command(time_limit: int, as_json: bool, **given: Any) -> int:
    """Check an endpoint, its judges and this machine.

    Probes are capped at 4,096 tokens unless --max-tokens says otherwise.
    """
    from evalkit.catalog.options import RunOptions
    from evalkit.cli.signals import Interruption, run_interruptibly
    from evalkit.diagnosis.examination import examine
    from evalkit.diagnosis.findings import has_fault
    from evalkit.report.findings import findings_as_data, findings_as_text

    async def check(_: Interruption) -> int:
        say(f"Checking, for up to {time_limit} s.")
        findings = await examine(RunOptions.of(given), time_limit)
        if as_json:
            emit_json(findings_as_data(findings))
        else:
            emit(findings_as_text(findings, terminal_width()))
        if has_fault(findings):
            return Exit.FAULT_FOUND
        is_cut_short = any(finding.is_cut_short for finding in findings.values())
        return Exit.INCOMPLETE if is_cut_short else Exit.OK

    return run_interruptibly(check)
