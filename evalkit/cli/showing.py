"""`show`: what failed in a run, and why one task did."""

import io
import shlex
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click

from evalkit.cli import options
from evalkit.cli.console import Exit, emit, emit_json, say, standard_output, terminal_width
from evalkit.cli.options import flag, value, values
from evalkit.core.errors import UsageError
from evalkit.core.text import printable, without_colours

if TYPE_CHECKING:
    from evalkit.report.page import Page
    from evalkit.report.trials import ShownTrial
    from evalkit.store.activity import Activity
    from evalkit.store.folder import RunFolder
    from evalkit.store.manifest import RowRecord
    from evalkit.store.trials import TrialKey

_BLOCK = 1 << 16


@click.command("show")
@click.argument("run", type=options.PATH)
@click.argument("task", required=False)
@values("-b --benchmark rows", "ID", "Show only this row. Repeat it for several.")
@value("--cause", "WORDS", "List only the failures with this cause.")
@click.option("--repeat", type=click.IntRange(min=0), help="Show only this repeat, counted from 0.")
@click.option("--try", "tried", type=click.IntRange(1), help="Show only this try, counted from 1.")
@value("--file", "NAME", "Print this kept file, or this file of a kept archive.")
@flag("-f --follow", "Print a running trial's steps as they come, until it ends.")
@flag("--all is_unfolded", "List every failure, and fold nothing.")
@options.reveal
@options.as_json
def show_command(
    run: Path,
    task: str | None,
    rows: tuple[str, ...],
    cause: str | None,
    repeat: int | None,
    tried: int | None,
    file: str | None,
    follow: bool,
    is_unfolded: bool,
    reveal: bool,
    as_json: bool,
) -> int:
    """List what failed in a run, or show why one TASK did.

    TASK is a task's id or ROW/TASK, and may be cut short. RUN may also be the folder of a nightly
    job, for its latest night.
    """
    from evalkit.nightly.nights import run_or_latest_night
    from evalkit.report.page import Page
    from evalkit.store.activity import read_activity
    from evalkit.store.folder import RunFolder, chosen_rows

    if task is None:
        _refuse("needs a TASK", {"--repeat": repeat, "--try": tried, "--file": file})
        _refuse("needs a TASK", {"--follow": follow or None})
    else:
        _refuse("is for the list: leave TASK out", {"--cause": cause, "--json": as_json or None})
    if follow:
        _refuse("does not go with --follow", {"--try": tried, "--file": file})
    run = run_or_latest_night(run)
    activity = read_activity(run)  # First, so that the folder holds the end of what has left it.
    folder = RunFolder(run)
    ids = chosen_rows([folder], rows) if rows else None
    records = [row for row in folder.manifest.rows if ids is None or row.id in ids]
    showing = _Showing(folder, records, activity, reveal, Page(terminal_width(), is_unfolded))
    if task is None:
        showing.list_failures(cause, as_json)
    elif follow:
        return showing.follow(task, repeat)
    elif file is not None:
        _print_file(showing.tries(task, repeat, tried), file)
    else:
        showing.print_task(task, repeat, tried)
    return Exit.OK


def _refuse(problem: str, given: dict[str, object]) -> None:
    for name, setting in given.items():
        if setting is not None:
            raise click.UsageError(f"{name} {problem}.")


@dataclass(frozen=True)
class _Showing:
    run: "RunFolder"
    rows: list["RowRecord"]
    activity: "Activity | None"
    reveal: bool
    page: "Page"

    def list_failures(self, cause: str | None, as_json: bool) -> None:
        from evalkit.report import failures
        from evalkit.report.trials import running_trials, shown_trials
        from evalkit.scoring.summary import FORMAT

        trials = shown_trials(self.run, self.reveal, running_trials(self.run, self.activity))
        rows = failures.failures_by_row(self.rows, trials)
        rows = rows if cause is None else failures.with_cause(rows, cause)
        if as_json:
            head = {"format": FORMAT, "run": str(self.run.path), "is_running": bool(self.activity)}
            emit_json(head | {"benchmarks": failures.failures_as_data(rows)})
            return
        _print(failures.failures_as_lines(rows, self.page))
        notes = ["The run is going, so this is what has failed so far."] if self.activity else []
        if any(row.failures for row in rows):
            notes.append(f"`evalkit show {shlex.quote(str(self.run.path))} TASK` shows one task.")
        if not self.reveal and (ids := [it.row.id for it in rows if it.row.confidential]):
            notes.append(f"The text of {', '.join(ids)} is private. --reveal shows it.")
        _print(line for note in notes for line in self.page.line(note))

    def print_task(self, task: str, repeat: int | None, tried: int | None) -> None:
        from evalkit.report.transcript import trials_as_lines, tries_as_lines

        as_lines = tries_as_lines if tried else trials_as_lines
        _print(as_lines(self.tries(task, repeat, tried), self.page))

    def tries(self, task: str, repeat: int | None, tried: int | None) -> list["ShownTrial"]:
        """Of each chosen trial, the try of that number, or else the one that decides it."""
        planned = self._planned(task, repeat)
        if not (trials := [shown for _, _, shown in planned if shown]):
            fix = "--follow waits for it." if self.activity else "Resume the run to get one."
            raise UsageError(f"{self.run.path} has no trial of that task yet. {fix}")
        if tried is None:
            return trials
        if not (tries := [it for shown in trials for it in shown.tries()[tried - 1 : tried]]):
            most = max(len(shown.tries()) for shown in trials)
            raise UsageError(f"The task has no try {tried}. Its last is {most}.")
        return tries

    def follow(self, task: str, repeat: int | None) -> int:
        from evalkit.report.following import Follower, is_to_come

        planned = self._planned(task, repeat)
        to_come = [it for it in planned if is_to_come(it[1], it[2], self.activity)]
        if not to_come:
            self.print_task(task, repeat, None)
            say("It is not running, so there is nothing to follow.")
            return Exit.OK
        row, key, shown = min(to_come, key=lambda it: not (it[2] and it[2].running))
        if to_come[1:]:
            say(f"Following repeat {key.repeat} in {row.id}. --repeat and -b choose another.")
        if not (shown and shown.running):
            say("Waiting for the run to get to it.")
        follower = Follower(self.run, row, key, self.reveal, self.page)
        _print(follower.lines())
        if follower.has_result:
            return Exit.OK
        say("The run has left this trial without a result. Repeat its command to resume it.")
        return Exit.INCOMPLETE

    def _planned(
        self, task: str, repeat: int | None
    ) -> list[tuple["RowRecord", "TrialKey", "ShownTrial | None"]]:
        """The task's chosen trials, whether or not they have been tried."""
        from evalkit.report.trials import running_trials, shown_trial
        from evalkit.store.naming import find_task

        names = find_task(task, self.rows, self.run.path)
        running = running_trials(self.run, self.activity)
        under_way = {it.place: it for it in running}
        planned = [
            (row, key, shown_trial(self.run, row, key, self.reveal, under_way.get(key.place)))
            for row in self.rows
            for key, _ in self.run.planned(row)
            if (key.row, key.task) in names and repeat in (None, key.repeat)
        ]
        if not planned:
            raise UsageError(f"The task has no repeat {repeat}. They are counted from 0.")
        return planned


def _print(lines: Iterable[str]) -> None:
    for line in lines:
        emit(printable(line) + "\n", needs_reader=True)


def _print_file(tries: list["ShownTrial"], name: str) -> None:
    """Its exact bytes, unless they would go to a terminal."""
    from evalkit.report.kept import is_archive, is_text
    from evalkit.report.opening import find_file
    from evalkit.report.page import Page
    from evalkit.report.transcript import TryText

    found = find_file(tries, name)
    if (width := terminal_width()) and found.member is None and is_archive(found.name):
        _print(TryText(tries[0], Page(width, is_unfolded=True)).members(found.name, found.path))
        return
    with found.opened() as file:
        if not width:
            with standard_output() as stream:
                shutil.copyfileobj(file, stream.buffer)
            return
        if not is_text(file.read(_BLOCK)):
            raise UsageError(f"{found} is not text. Send it to a file, with `> FILE`.")
        file.seek(0)
        lines = io.TextIOWrapper(file, encoding="utf-8", errors="replace")
        _print(without_colours(line.removesuffix("\n")) for line in lines)
