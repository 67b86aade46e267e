"""The commands that call models or open sandboxes."""

import math
from pathlib import Path
from typing import Any

import click

from evalkit.cli import options
from evalkit.cli.console import Exit, emit, emit_json, emit_table, say, terminal_width
from evalkit.cli.options import flag, section, value, values
from evalkit.cli.parsing import SectionedCommand
from evalkit.cli.signals import interruptible

_FOLDER = "results/runs/arena"
commands = click.Group()


@commands.command("run", cls=SectionedCommand)
@options.measurement
@section(
    "A verdict against a baseline",
    value("--against", "BASELINE", "Compare with this run or file; end each row at its verdict."),
    options.terms,
)
@section(
    "Results",
    value("-o --output", "DIR", "Keep the run here. The same command on this folder resumes it."),
    options.label,
    options.published,
    options.as_json,
    options.allow_skips,
)
@options.config
@interruptible
async def run_command(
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

    running = RunCommand(asked, as_json, published, allow_skips, is_confirmed=yes)
    return await (running.dry_run() if dry_run else running.run())


@commands.command("fetch")
@options.selection
@options.sandbox
@options.allow_skips
@options.config
@interruptible
async def fetch_command(allow_skips: bool, **given: Any) -> int:
    """Fill the cache, so that a run works offline.

    It brings data, prompts, images and agent programs.
    """
    from evalkit.catalog.config import read_config
    from evalkit.catalog.options import RunOptions
    from evalkit.execution.local import LocalExecutor
    from evalkit.planning.planner import plan_run
    from evalkit.planning.prefetch import fetch_images
    from evalkit.report.live import showing
    from evalkit.report.plan import plan_as_text
    from evalkit.report.status import Status

    asked = RunOptions.of(given)
    config = read_config(asked.config)
    async with LocalExecutor(asked, config) as executor:
        plan = await plan_run(asked, config, executor.find_host, calls_models=False)
        async with showing(lambda: Status(transfers=executor.transfers())):
            failures = await fetch_images(plan, executor.sandboxes.prepare)
    emit(plan_as_text(plan) + "\n")
    for it in failures:
        say(f"{it.trial}: {it.message}" + (f" (see {it.log})" if it.log else ""))
    if failures:
        say("Run the same command again to go on from here.")
        return Exit.INCOMPLETE
    may_skip = allow_skips and not plan.has_bad_data
    return Exit.UNMET_NEEDS if plan.has_gaps and not may_skip else Exit.OK


@commands.command("regrade")
@click.argument("run", type=options.PATH)
@options.rows
@options.judge
@flag("--again", "Ask the judges again, even if they are the same.")
@values("-s --suite", "PATH", "Find the rows' files here, if they have moved.")
@options.data
@options.allow_env
@value("-n --concurrency", "N", "Grade N attempts at once.", "32")
@value("--retries", "N", "Retry a failed call N times.", "8")
@options.budgets
@options.sandbox
@options.as_json
@options.config
@interruptible
async def regrade_command(run: Path, again: bool, as_json: bool, **given: Any) -> int:
    """Grade a run's stored attempts again.

    Use it for another judge or a corrected grader.
    """
    from evalkit.catalog.options import RunOptions
    from evalkit.execution.regrade import regrade
    from evalkit.report.details import agreement_as_text
    from evalkit.scoring.agreement import agreement_of
    from evalkit.scoring.summary import FORMAT
    from evalkit.store.manifest import read_manifest
    from evalkit.store.writer import open_for_writing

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


def _anchor(given: str) -> tuple[str, float]:
    label, _, rating = given.rpartition("=")
    try:
        if label and math.isfinite(float(rating)):
            return label, float(rating)
    except ValueError:
        pass
    raise click.BadParameter(f"write it as LABEL=RATING, not '{given}'", param_hint="--anchor")


@commands.command("arena")
@click.argument("runs", nargs=-1, required=True, type=options.PATH, metavar="RUN RUN...")
@values("-b --benchmark", "ID", "Take only this row.")
@value("--anchor", "LABEL=RATING", "Fix one run's rating.", "the first run at 1000")
@value("-o --output", "DIR", "Keep the matches here, to reuse them.", _FOLDER)
@options.judge
@value("-n --concurrency", "N", "Judge N matches at once.", "8")
@options.as_json
@options.config
@interruptible
async def arena_command(
    runs: tuple[Path, ...], anchor: str | None, output: str | None, as_json: bool, **given: Any
) -> int:
    """Rate runs by blind pairwise judging of their deliverables."""
    from evalkit.arena.standings import hold_arena
    from evalkit.catalog.options import RunOptions
    from evalkit.report.ratings import ratings_table
    from evalkit.scoring.summary import FORMAT
    from evalkit.store.folder import RunFolder

    folders = list(map(RunFolder, runs))
    labels = [folder.manifest.label for folder in folders]
    fixed = _anchor(anchor) if anchor else (labels[0], 1000.0)
    standings = await hold_arena(folders, Path(output or _FOLDER), fixed, RunOptions.of(given))
    if as_json:
        emit_json({"format": FORMAT, "benchmarks": standings})
    else:
        emit_table(ratings_table(standings, labels))
    return Exit.INCOMPLETE if any(each.missing for each in standings) else Exit.OK


@commands.command("doctor")
@values("-s --suite", "NAME|PATH", "Check the judges that this suite needs.")
@options.rows
@options.endpoint
@options.judge
@options.sandbox
@value("-o --output", "DIR", "Check this folder, where runs will be kept.")
@flag("--thorough", "Also count bad tool calls, fill the window and hold a long stream open.")
@values("--skip", "NAME", "Leave this check out.")
@values("--expect", "NAME=VALUE", "Hold a check to this size, rate, time or worst verdict.")
@flag("--dry-run", "Print what the checks would cost, and call nothing.")
@click.option(
    "--time-limit",
    type=int,
    metavar="SECONDS",
    help="End all checks by then.  [default: 60; if thorough, 1200 more than the long stream]",
)
@options.as_json
@options.config
@interruptible
async def doctor_command(
    thorough: bool,
    skip: tuple[str, ...],
    expect: tuple[str, ...],
    dry_run: bool,
    time_limit: int | None,
    as_json: bool,
    **given: Any,
) -> int:
    """Check an endpoint, its judges and this machine.

    Probes are capped at 4,096 tokens unless --max-tokens says otherwise.
    """
    from evalkit.catalog.options import RunOptions
    from evalkit.diagnosis.examination import Examination
    from evalkit.diagnosis.findings import has_fault, is_unfinished
    from evalkit.report import findings as report

    examination = Examination(RunOptions.of(given), time_limit, thorough, skip, expect)
    if dry_run:
        if as_json:
            emit_json(report.cost_as_data(examination.expenses()))
        else:
            emit(report.cost_as_text(examination.expenses()) + "\n")
        return Exit.OK
    if thorough:
        say(report.cost_as_text(examination.expenses()))
    say(f"Checking, for up to {examination.time_limit_sec:.0f} s.")
    findings = await examination.carry_out()
    if as_json:
        emit_json(report.findings_as_data(findings))
    else:
        emit(report.findings_as_text(findings, terminal_width()))
    if has_fault(findings):
        return Exit.FAULT_FOUND
    return Exit.INCOMPLETE if is_unfinished(findings) else Exit.OK


@commands.command("clean")
@flag("--kept", "Also remove the sandboxes that --keep-sandbox left.")
@value("--sandbox", "NAME", "Also ask this backend.", "that of evalkit.yaml, or else kubernetes")
@options.config
@interruptible
async def clean_command(kept: bool, **given: Any) -> int:
    """Remove the containers, networks and pods of killed runs."""
    from evalkit.catalog.config import read_config
    from evalkit.catalog.options import RunOptions
    from evalkit.core.errors import UsageError
    from evalkit.core.text import count
    from evalkit.sandbox.backend import clean_elsewhere
    from evalkit.sandbox.owner import remove_orphans

    asked, removed = RunOptions.of(given), remove_orphans(kept_too=kept)
    try:
        settings = asked.sandbox_settings(read_config(asked.config))
        removed += await clean_elsewhere(settings, kept_too=kept)
    except UsageError as error:
        if asked.config or asked.sandbox:
            raise
        say(f"Only this machine was cleaned. {error}")  # A job's last step must not fail over it.
    finally:
        emit("".join(f"{name}\n" for name in removed))
        say(f"Removed {count(len(removed), 'leftover')}.")
    return Exit.OK
