"""What `evalkit nightly` does: check, measure, judge, and report however the night ends."""

import asyncio
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import click

from evalkit.catalog.options import RunOptions
from evalkit.catalog.published import read_all_published
from evalkit.cli.console import Exit, emit, emit_json, printable, say
from evalkit.cli.measuring import doctor_command
from evalkit.cli.running import Ending, RunCommand
from evalkit.comparison.baseline import Results
from evalkit.core.errors import EvalkitError, StopRun, UsageError, blaming_plugins
from evalkit.core.text import count
from evalkit.diagnosis.examination import Examination
from evalkit.endpoint.address import without_keys
from evalkit.nightly.judging import Baseline, Pin
from evalkit.nightly.nights import Night, Nights
from evalkit.nightly.outcome import Outcome, as_data, as_markdown, write_reports
from evalkit.report import formats
from evalkit.report.findings import findings_as_text
from evalkit.store.disk import writing
from evalkit.store.folder import RunFolder, read_runs
from evalkit.viewer.publishing import write_site
from evalkit.viewer.site import Site

_NIGHTS_SHOWN = 14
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


class NightCommand:
    """One call of `evalkit nightly`. `given` holds its options, as click has parsed them."""

    def __init__(self, nights: Path, report: Path, given: Mapping[str, Any]) -> None:
        self._of_run = {**given, "output": nights}
        self._flags = NightFlags(*(self._of_run.pop(it.name) for it in fields(NightFlags)))
        self._nights, self._report = Nights(nights, self._flags.baseline), report
        self._outcome = Outcome(self._flags.baseline)

    async def run(self) -> int:
        if self._flags.dry_run:
            options, _ = self._checked()
            night = self._night_to_resume()
            return await self._run_command(options, night, self._flags.as_json).dry_run()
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
        if flags.stop_early and baseline.compares:
            options = options.model_copy(update={"against": flags.baseline})
        return options, baseline

    async def _carry_out(self) -> None:
        options, baseline = self._checked()
        if self._flags.doctor or self._flags.doctor_options:
            self._outcome.findings = await self._findings()
        try:
            night, ending = await self._resumed(options) or await self._new(options)
            if any(row.graded for row in ending.summary.benchmarks):
                table = self._run_command(options, night).table(ending)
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

    async def _resumed(self, options: RunOptions) -> tuple[Night, Ending] | None:
        """Go on with the night that was cut off. Gives nothing if there is none that gets further.

        Such a night is not given up here: if the fault is tonight's, a new one does no better.
        """
        if not (night := self._night_to_resume()):
            return None
        work, name = night.work(), night.path.name
        try:
            ending = await self._measure(options, night)
        except UsageError as refusal:
            self._note(f"The night {name} could not be resumed, so a new one began. {refusal}")
            return None
        is_stuck = night.work() == work and (ending.stopped or _rows_with_errors(ending))
        if is_stuck and not _is_interrupted():
            self._note(f"The night {name} got no further, so a new one began. {ending.stopped}")
            return None
        reused = count(sum(row.reused for row in ending.summary.benchmarks), "trial")
        self._note(f"The night {name} was resumed, with {reused} from before it was cut off.")
        return night, ending

    async def _new(self, options: RunOptions) -> tuple[Night, Ending]:
        night = self._nights.begin()
        return night, await self._measure(options, night)

    async def _measure(self, options: RunOptions, night: Night) -> Ending:
        with night.taken_up():
            return await self._run_command(options, night).measure()

    def _run_command(
        self, options: RunOptions, night: Night | None, as_json: bool = False
    ) -> RunCommand:
        flags, options = self._flags, options.model_copy(update={"output": night and night.path})
        return RunCommand(options, as_json, flags.published, flags.allow_skips, flags.yes)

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
        elif night.work():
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
                site = Site(runs, read_all_published(self._flags.published), reveal=False)
                write_site(site, self._report / "viewer")
        except EvalkitError as error:
            say(f"Warning: the viewer could not be written. {error}")


def _rows_with_errors(ending: Ending) -> set[str]:
    return {row.id for row in ending.summary.benchmarks if row.errors}


def _is_interrupted() -> bool:
    task = asyncio.current_task()
    return bool(task and task.cancelling())
