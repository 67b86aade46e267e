"""What `evalkit nightly` does: check, measure, judge, and report however the night ends."""

import asyncio
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import click

from evalkit.catalog.options import RunOptions
from evalkit.catalog.published import read_all_published
from evalkit.cli.console import Exit, emit, emit_json, say
from evalkit.cli.measuring import doctor_command
from evalkit.cli.running import Ending, RunCommand
from evalkit.comparison.baseline import Results
from evalkit.comparison.power import Reach, reaches_of
from evalkit.comparison.signoff import SignOff
from evalkit.core.errors import EvalkitError, StopRun, UsageError, blaming_plugins
from evalkit.core.text import count, printable
from evalkit.diagnosis.examination import Examination
from evalkit.endpoint.address import without_keys
from evalkit.execution.resume import current_builds
from evalkit.execution.run import Run
from evalkit.nightly.judging import Baseline, Pin
from evalkit.nightly.nights import Night, Nights, change_of_build
from evalkit.nightly.outcome import Outcome, as_data, as_markdown, write_reports
from evalkit.planning.plan import Plan
from evalkit.report import formats
from evalkit.report.findings import findings_as_text
from evalkit.store.disk import writing
from evalkit.store.folder import RunFolder, read_runs
from evalkit.viewer.publishing import write_site
from evalkit.viewer.site import Site

_NIGHTS_SHOWN = 14
# Rendering these takes minutes. Much more would outlast a job that has reached its deadline.
_GIGABYTES_SHOWN = 1
_STATUSES = {"pass": Exit.OK, "regression": Exit.FAULT_FOUND, "undecided": Exit.INCOMPLETE}
_KILLED = "It is still going, or it was killed and the next command will resume it."


@dataclass(frozen=True)
class NightFlags:
    """The options of `evalkit nightly` that are no part of `RunOptions`."""

    baseline: Path
    pin: Pin
    compare: Sequence[str]
    no_compare: Sequence[str]
    allow_skips: bool
    stop_early: bool
    fresh: bool
    keep: int | None
    doctor: bool
    doctor_options: str | None
    published: Sequence[str]
    as_json: bool
    dry_run: bool
    yes: bool


class _NightRun(RunCommand):
    """`evalkit run` on a night's folder, with the checks that a night makes before it pays."""

    def __init__(
        self, options: RunOptions, night: Night | None, flags: NightFlags, baseline: Baseline
    ) -> None:
        options = options.model_copy(update={"output": night and night.path})
        super().__init__(
            options, flags.as_json and flags.dry_run, flags.published, flags.allow_skips, flags.yes
        )
        self._baseline, self._flags = baseline, flags

    async def _preview(self) -> tuple[Plan, dict[str, Reach]]:
        plan, reaches = await super()._preview()
        self._baseline.check(plan)
        if self._baseline.compares:  # Its repeats bound the margins that a night can clear.
            options = plan.options.model_copy(update={"against": self._flags.baseline})
            reaches = reaches_of(replace(plan, options=options))
        return plan, reaches

    async def _execute(self, run: Run, sign_off: SignOff | None) -> Ending:
        if run.plan.model and (earlier := run.folder.builds()):
            current = await current_builds(run.plan.model, run.executor.clients)
            if change := change_of_build(earlier, current):
                raise UsageError(change)
        self._baseline.check(run.plan)
        sign_off = self._baseline.sign_off() if self._flags.stop_early else None
        return await super()._execute(run, sign_off)


class NightCommand:
    """One call of `evalkit nightly`. `given` holds its options, as click has parsed them."""

    def __init__(self, nights: Path, report: Path, given: Mapping[str, Any]) -> None:
        self._of_run = {**given, "output": nights}
        self._flags = NightFlags(*(self._of_run.pop(it.name) for it in fields(NightFlags)))
        self._nights, self._report = Nights(nights, self._flags.baseline), report
        self._outcome = Outcome(self._flags.baseline)

    async def run(self) -> int:
        if self._flags.dry_run:
            options, baseline = self._checked()
            return await _NightRun(
                options, self._night_to_resume(), self._flags, baseline
            ).dry_run()
        # Or a job that is killed would show the night before as its own.
        write_reports(Outcome(self._flags.baseline, _KILLED), self._report)
        outcome, status = self._outcome, None
        try:
            with self._nights.locked(), blaming_plugins():
                await self._carry_out()
        except EvalkitError as error:
            say(f"Error: {error}")
            outcome.problem = str(error)
            status = Exit.INCOMPLETE if isinstance(error, StopRun) else Exit.USAGE
        except (asyncio.CancelledError, click.Abort):
            outcome.problem, status = "It was interrupted.", Exit.INTERRUPTED
        self._publish()
        return status or _STATUSES[outcome.result]

    def _checked(self) -> tuple[RunOptions, Baseline]:
        flags, options = self._flags, RunOptions.of(self._of_run)
        baseline = Baseline(flags.baseline, flags.pin, options, flags.compare, flags.no_compare)
        if flags.stop_early and options.shard:
            raise UsageError("--stop-early needs a row's trials in one run. Drop it, or --shard.")
        return options, baseline

    async def _carry_out(self) -> None:
        options, baseline = self._checked()
        if self._flags.doctor or self._flags.doctor_options:
            self._outcome.findings = await self._findings()
        if baseline.is_absent and self._nights.has_finished_any():
            self._note(
                f"Warning: there were earlier nights, but there is no {self._flags.baseline}. If "
                "it was lost, restore it: a new pin hides every loss since the old one."
            )
        try:
            resumed = await self._resumed(options, baseline)
            night, ending = resumed or await self._new(options, baseline)
            if any(row.graded for row in ending.summary.benchmarks):
                table = _NightRun(options, night, self._flags, baseline).table(ending)
                self._outcome.table = formats.as_markdown(table)
            self._judge(night, ending, baseline)
        finally:
            self._nights.prune(self._flags.keep)

    def _night_to_resume(self) -> Night | None:
        night = None if self._flags.fresh else self._nights.cut_off()
        if night and night.is_stalled:
            self._note(f"The night {night.path.name} is given up, as it has stopped advancing.")
            return None
        return night

    async def _resumed(
        self, options: RunOptions, baseline: Baseline
    ) -> tuple[Night, Ending] | None:
        """Go on with the night that was cut off. Gives nothing if none can speak for tonight.

        Such a night is not given up here: if the fault is tonight's, a new one does no better.
        """
        if not (night := self._night_to_resume()):
            return None
        work, builds, name = night.work(), night.builds(), night.path.name
        try:
            ending = await self._measure(options, night, baseline)
        except UsageError as refusal:
            self._note(f"The night {name} cannot be resumed. {refusal}")
            return None
        # Old trials alone may be pinned, but they cannot pass tonight's model.
        is_ready_to_pin = not (baseline.compares or ending.stopped or _rows_with_errors(ending))
        objection = ""
        if change := change_of_build(builds, night.builds() - builds):  # Only replies showed it.
            night.finish()
            objection = f"cannot be resumed. {change}"
        elif night.work() == work and not is_ready_to_pin:
            objection = f"got no further, so a new one began. {ending.stopped}"
        if objection and not ending.is_by_user:
            self._note(f"The night {name} {objection}")
            return None
        self._note(_what_was_reused(name, ending))
        return night, ending

    async def _new(self, options: RunOptions, baseline: Baseline) -> tuple[Night, Ending]:
        night = self._nights.begin()
        try:
            return night, await self._measure(options, night, baseline)
        except UsageError:
            if not night.work():
                night.remove()
            raise

    async def _measure(self, options: RunOptions, night: Night, baseline: Baseline) -> Ending:
        with night.taken_up():
            return await _NightRun(options, night, self._flags, baseline).measure()

    def _judge(self, night: Night, ending: Ending, baseline: Baseline) -> None:
        """Judge the night, and finish it unless going on could give the verdict that it lacks."""
        outcome, measurements = self._outcome, ending.measurements
        outcome.problem, outcome.summary = ending.stopped, ending.summary
        results = Results.of(RunFolder(night.path), [it.record for it in measurements])
        try:
            judgement = baseline.judge(results, not ending.stopped, ending.may_skip)
        except UsageError:
            if not ending.stopped:  # No further trial would make it comparable.
                night.finish()
            raise
        outcome.judgement = judgement
        lacks_verdict = _rows_with_errors(ending) & judgement.open_rows and not judgement.has_failed
        if not (ending.stopped or lacks_verdict):
            night.finish()
        elif night.is_unfinished and night.work():
            self._note(f"The next command resumes the night {night.path.name}.")

    async def _findings(self) -> str:
        """What `doctor` finds. A fault may explain a regression, but the scores decide."""
        try:
            words = shlex.split(self._flags.doctor_options or "")
            own = doctor_command.make_context("doctor", words, help_option_names=[]).params
            shared = {
                name: own[name] or self._of_run.get(name)
                for name in own.keys() & RunOptions.model_fields.keys()
            }
            examination = Examination(
                RunOptions.of(shared),
                own["time_limit"],
                own["thorough"],
                own["skip"],
                own["expect"],
            )
            say(f"Checking, for up to {examination.time_limit_sec:.0f} s.")
            return findings_as_text(await examination.carry_out(), width=0)
        except (EvalkitError, click.ClickException, ValueError) as error:
            self._note(f"The doctor could not run: {without_keys(str(error))}")
            return ""

    def _note(self, note: str) -> None:
        say(note)
        self._outcome.notes.append(note)

    def _publish(self) -> None:
        summary = as_markdown(self._outcome)
        if self._flags.as_json:
            emit_json(as_data(self._outcome))
        else:
            emit(printable(summary))
        write_reports(self._outcome, self._report)
        if page := os.environ.get("GITHUB_STEP_SUMMARY"):
            with writing(Path(page)), Path(page).open("a", encoding="utf-8") as file:
                file.write(summary)
        self._write_viewer()
        say(f"\nThe reports are in {self._report}.")

    def _write_viewer(self) -> None:
        """It takes the longest, so it comes last, and its failure changes no verdict."""
        try:
            if runs := read_runs(self._nights.history(_NIGHTS_SHOWN)):
                for run in runs:  # Nights share a column, though their builds differ.
                    run.given_label = run.label
                site = Site(runs, read_all_published(self._flags.published), reveal=False)
                if brief := site.limit_to(_GIGABYTES_SHOWN * 10**9):
                    say(
                        f"To stay under {_GIGABYTES_SHOWN} GB of text, the viewer leaves out the "
                        f"transcripts and kept files of {count(brief, 'night')}."
                    )
                write_site(site, self._report / "viewer")
        except EvalkitError as error:
            say(f"Warning: the viewer could not be written. {error}")


def _what_was_reused(night: str, ending: Ending) -> str:
    rows = ending.summary.benchmarks
    reused = count(sum(row.reused for row in rows), "trial")
    said = f"The night {night} was resumed, with {reused} from before it was cut off."
    if old := [row.name for row in rows if 0 < row.graded <= row.reused]:
        said += f" Every trial of these rows dates from then: {', '.join(old)}."
    return said


def _rows_with_errors(ending: Ending) -> set[str]:
    return {row.id for row in ending.summary.benchmarks if row.errors}
