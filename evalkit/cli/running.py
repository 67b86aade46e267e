"""What `evalkit run` shows: the plan, the progress, the table, and what to type next."""

import asyncio
import shlex
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import click
import msgspec

from evalkit.api import drive, preview
from evalkit.catalog.options import RunOptions
from evalkit.catalog.published import read_all_published
from evalkit.cli.comparing import status_of
from evalkit.cli.console import (
    COLUMNS_OF_A_LOG,
    Exit,
    emit,
    emit_json,
    emit_table,
    say,
    terminal_width,
)
from evalkit.cli.signals import has_work_to_keep
from evalkit.comparison.power import Reach
from evalkit.comparison.signoff import SignOff, refuse_idle_terms
from evalkit.comparison.verdicts import Comparison
from evalkit.core.errors import StoppedByUser, StopRun
from evalkit.core.text import count, one_line
from evalkit.endpoint.address import without_keys
from evalkit.execution.run import Run
from evalkit.planning.plan import Plan
from evalkit.report import comparison as comparisons
from evalkit.report.details import details_of
from evalkit.report.live import Throttled, showing
from evalkit.report.plan import dry_run_as_text, plan_as_data, plan_in_brief
from evalkit.report.status import Status, live_status, summaries_of
from evalkit.report.table import Table, build_table
from evalkit.scoring.summary import Measurement, RunSummary
from evalkit.store.activity import Spending

_MANY_TRIALS, _MANY_AGENT_TRIALS = 2000, 100
_SHARE_FOR_SCORES = 0.02
_OF_A_SIGN_OFF = (
    "--against",
    "--margin",
    "--min-coverage",
    "--allow-differences",
    "--tasks-as-sample",
)
_BUDGETS = ("--budget-tokens", "--budget-cost", "--budget-hours")
_WITH_VALUE = ("--redo", "--against", "--margin", "--min-coverage", *_BUDGETS)
_ROUNDING_SEC = 0.05


@dataclass(frozen=True)
class Ending:
    """How a run ended. Its folder is no longer locked."""

    summary: RunSummary
    measurements: list[Measurement]
    stopped: str
    """Why it could not go on, as a sentence. Blank if nothing stopped it."""
    may_skip: bool
    comparison: Comparison | None
    """With `--against`."""
    is_by_user: bool
    """Whether a signal or `evalkit stop` ended it."""
    spent_budgets: Sequence[str] = ()
    """Their options, with which the same command would stop again at once."""

    @property
    def status(self) -> Exit:
        verdicts = status_of(self.comparison) if self.comparison else Exit.OK
        if self.stopped:
            return verdicts or Exit.INCOMPLETE
        return verdicts or exit_status(_unsettled(self.summary), self.may_skip)


class RunCommand:
    """One call of `evalkit run`. A subclass may add checks to `_preview` and `_execute`."""

    def __init__(
        self,
        options: RunOptions,
        as_json: bool,
        published: Sequence[str],
        allow_skips: bool,
        is_confirmed: bool,
    ) -> None:
        self._options, self._as_json, self._allow_skips = options, as_json, allow_skips
        self._asks = not is_confirmed and sys.stdin.isatty() and sys.stderr.isatty()
        # Read now, since a fault in these files must show before the run.
        self._published, self._cited = published, [] if as_json else read_all_published(published)
        self._shown: Plan | None = None

    async def dry_run(self) -> int:
        plan, reaches = await self._preview()
        if self._as_json:
            emit_json(plan_as_data(plan, reaches))
        else:
            emit(dry_run_as_text(plan, reaches))
        return Exit.UNMET_NEEDS if plan.has_gaps and not self._may_skip(plan) else Exit.OK

    async def run(self) -> int:
        refuse_idle_terms(self._options)
        ending = await self.measure()
        summary, comparison = ending.summary, ending.comparison
        if self._as_json:
            compared = {"comparison": comparisons.as_data(comparison)} if comparison else {}
            emit_json(msgspec.structs.asdict(summary) | compared)
        elif not ending.stopped or any(row.graded for row in summary.benchmarks):
            self._show_table(ending)
            if comparison:
                emit(f"\n{comparisons.as_text(comparison)}")
        cited = {row.id for it in self._cited for section in it.sections for row in section.rows}
        is_on_card = any(row.id in cited and not row.stand_in for row in summary.benchmarks)
        say(f"\n{_ending(ending, self._options, is_on_card)}")
        return ending.status

    async def measure(self) -> Ending:
        """Run, with the plan and the progress on standard error and nothing on standard output."""
        return await drive(self._options, self._execute, self._confirm if self._asks else None)

    async def _preview(self) -> tuple[Plan, dict[str, Reach]]:
        return await preview(self._options)

    def _may_skip(self, plan: Plan) -> bool:
        return self._allow_skips and not plan.has_bad_data

    def _show(self, plan: Plan) -> None:
        if plan is not self._shown:
            self._shown = plan
            say(plan_in_brief(plan, terminal_width(2) or COLUMNS_OF_A_LOG))

    def _confirm(self, plan: Plan) -> None:
        if _is_large(plan) and not plan.is_resumed:
            self._show(plan)
            say("This is a large plan. `--quick` gives a first look; `--yes` skips this question.")
            click.confirm("Start it?", err=True, abort=True)

    async def _execute(self, run: Run, sign_off: SignOff | None) -> Ending:
        has_work_to_keep.set(True)
        self._show(run.plan)
        say(f"Run folder: {run.folder.path}")
        if run.reused.total():
            say(f"Reused {count(run.reused.total(), 'trial')} from it.")
        if saved := run.count_saved():
            say(f"Going on with {count(saved, 'trial')} from checkpoints.")
        if not (self._options.output or run.reused.total()):
            say(f"To resume: {_resume_command(self._options, str(run.folder.path))}")
        stopped, is_by_user = "", False
        try:
            async with showing(_live_view(run)):
                await run.execute(sign_off.referees(run) if sign_off else {})
        except StopRun as error:
            stopped, is_by_user = f"Stopped: {error}", isinstance(error, StoppedByUser)
        except asyncio.CancelledError:
            stopped, is_by_user = "Interrupted. Finished work is kept.", True
        if saved := run.count_saved():
            say(f"Saved {count(saved, 'unfinished trial')}, to go on when the run is resumed.")
        comparison = sign_off.comparison(run) if sign_off else None
        return Ending(
            run.summary(),
            run.measurements,
            stopped,
            self._may_skip(run.plan),
            comparison,
            is_by_user,
            _spent_budgets(run.progress.snapshot().spending),
        )

    def table(self, ending: Ending) -> Table:
        """The scores, beside the cited ones if these have any of its rows or were asked for."""
        measurements = ending.measurements
        table = build_table(measurements, self._cited)
        if not self._published and all(len(row.cells) == 1 for row in table.rows):
            return build_table(measurements, [])
        return table

    def _show_table(self, ending: Ending) -> None:
        if details := details_of(ending.summary):
            say(f"\n{details}\n")
        emit_table(self.table(ending))


def _live_view(run: Run) -> Callable[[], Status]:
    summaries = Throttled(lambda: summaries_of(run.folder, run.records), _SHARE_FOR_SCORES)
    return lambda: live_status(run.folder, summaries(), run.progress.snapshot())


def exit_status(summary: RunSummary, allow_skips: bool) -> Exit:
    if summary.complete:
        return Exit.OK
    if _is_resumable(summary):
        return Exit.INCOMPLETE
    return Exit.OK if allow_skips else Exit.UNMET_NEEDS


def _unsettled(summary: RunSummary) -> RunSummary:
    """Without the rows that ended early, which lack nothing that was asked for."""
    rows = [row for row in summary.benchmarks if not row.ended_early]
    is_complete = all(row.status == "complete" or row.unpublished for row in rows)
    return msgspec.structs.replace(summary, benchmarks=rows, complete=is_complete)


def _is_large(plan: Plan) -> bool:
    paid = [row for row in plan.rows if row.model]
    by_agents = sum(row.trials for row in paid if row.harness.needs_sandbox(None))
    return sum(row.trials for row in paid) >= _MANY_TRIALS or by_agents >= _MANY_AGENT_TRIALS


def _spent_budgets(used: Spending) -> list[str]:
    budgets = {
        "--budget-tokens": (used.tokens, used.budget_tokens),
        "--budget-cost": (used.cost or 0, used.budget_cost),
        "--budget-hours": ((used.seconds + _ROUNDING_SEC) / 3600, used.budget_hours),
    }
    return [name for name, (spent, most) in budgets.items() if most is not None and spent >= most]


def _ending(ending: Ending, options: RunOptions, is_on_card: bool) -> str:
    """What is missing, and the command to type next."""
    summary, stopped = ending.summary, ending.stopped
    missing, folder = list(_missing(_unsettled(summary))), shlex.quote(summary.run)
    lines = ["Missing:", *missing] if missing else []
    # Not simply left out, or a pasted command would spend without a limit.
    to_raise = "".join(f" {name} MORE" for name in ending.spent_budgets)
    command = _resume_command(options, summary.run, without=ending.spent_budgets) + to_raise
    if stopped or _is_resumable(_unsettled(summary)):
        lines += [stopped or "Some trials have no grade.", f"To resume: {command}"]
    elif any(row.ended_early for row in summary.benchmarks):
        to_end = _resume_command(options, summary.run, without=_OF_A_SIGN_OFF)
        lines.append(f"To run the rows that ended early to their end: {to_end}")
    elif options.quick and "--quick" in sys.argv:
        longer = _resume_command(options, summary.run, without=["--quick"])
        lines.append(f"Next, without --quick, and reusing these trials: {longer}")
    elif missing:
        lines.append(f"Once that is supplied, this adds them: {command}")
    elif options.shard:
        lines.append(f"Next, once every shard is done: evalkit merge {folder} OTHER... -o RUN")
    else:
        lines.append(f"Next: evalkit {'compare published' if is_on_card else 'view'} {folder}")
    return "\n".join(lines)


def _is_resumable(summary: RunSummary) -> bool:
    """Whether running the same command again could fill a gap."""
    return any(row.errors or row.not_run > row.unmet for row in summary.benchmarks)


def _resume_command(options: RunOptions, folder: str, without: Sequence[str] = ()) -> str:
    """The command as it was given, with its folder, and without keys, `--redo` or these options."""
    words, given = ["evalkit"], iter(sys.argv[1:])
    for word in given:
        if word.partition("=")[0] not in ("--redo", *without):
            words.append(without_keys(word))
        elif word in _WITH_VALUE:
            next(given)
    return shlex.join(words if options.output else [*words, "-o", folder])


def _missing(summary: RunSummary) -> Iterator[str]:
    wrapper = textwrap.TextWrapper(
        terminal_width(2) or sys.maxsize,
        subsequent_indent="    ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    for row in summary.benchmarks:
        if row.status != "complete" and row.reason and not row.unpublished:
            line = f"  {row.id}: {one_line(row.reason, 2000)}"
            yield wrapper.fill(line)
