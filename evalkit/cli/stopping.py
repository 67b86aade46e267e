"""What `evalkit stop` does: ask the running command, wait for its answer, and say what happened."""

import os
import shlex
import time
from collections.abc import Callable
from pathlib import Path

from evalkit.cli.console import Exit, emit, say
from evalkit.core.errors import StopRun, UsageError
from evalkit.core.text import one_line, some_of
from evalkit.store.activity import (
    Activity,
    Answer,
    RunningTrial,
    is_in_use,
    last_activity,
    read_activity,
)
from evalkit.store.manifest import read_manifest
from evalkit.store.naming import TaskName, find_task
from evalkit.store.stops import StopRequest, requesting
from evalkit.store.trials import Place

_LOOK_EVERY_SEC, _PATIENCE_SEC = 0.1, 30
_OUTCOMES: dict[Answer | None, tuple[Exit, str]] = {
    "stopped": (
        Exit.OK,
        "Stopped {trial}. It is graded on what exists, and its row's score gets a footnote.",
    ),
    "called_off": (
        Exit.OK,
        "Stopped {trial} with nothing to grade, as it held no output of the model's. "
        "It counts as not run, and resuming the run makes it.",
    ),
    "too_late": (
        Exit.OK,
        "The attempt at {trial} had already ended. It is graded as usual.",
    ),
    "failed": (
        Exit.INCOMPLETE,
        "{trial} has ended, but its work could not be stored, so it has no grade. Resuming the "
        "run makes it again.",
    ),
    "not_running": (Exit.USAGE, "{trial} is no longer running, so nothing was stopped."),
}
_UNANSWERED = (Exit.INCOMPLETE, "The run ended before {trial} was stopped.")


def stop_run(folder: Path) -> Exit:
    """Return once the command has removed its sandboxes and let go of the folder."""
    command = _Command(folder)
    command.ask(None)
    say("Stopping the run, and removing its sandboxes.")
    while is_in_use(folder) and command.latest():
        time.sleep(_LOOK_EVERY_SEC)
    last = command.latest()
    if last and last.ending is None:
        say("The run was killed before it had stopped. `evalkit clean` removes its sandboxes.")
        return Exit.INCOMPLETE
    if last and last.ending == "finished":
        emit("The run finished before it could be stopped.\n")
    else:
        emit("The run has stopped. Finished work is kept, and its own command resumes it.\n")
    return Exit.OK


def stop_trial(folder: Path, given: str, repeat: int | None) -> Exit:
    """Return once the trial's attempt is stored, or it is known that there will be none."""
    command = _Command(folder)
    # Among all tasks, or the id of one that has finished could pass for the start of another's.
    tasks = find_task(given, read_manifest(folder).rows, folder)
    trial = _the_one_running(folder, tasks, repeat, command.fresh_running())
    request = command.ask(trial.place)
    if command.answer(request) == "received":
        say("Stopping the trial, and storing its work.")
        command.wait_until(lambda it: it.answers.get(request) != "received")
    status, outcome = _OUTCOMES.get(command.answer(request), _UNANSWERED)
    sentence = outcome.format(trial=_name(trial))
    if status is Exit.OK:
        emit(f"{sentence}\n")
    else:
        say(sentence)
    return status


class _Command:
    """The command that is running trials in a folder. No later one is taken for it."""

    def __init__(self, folder: Path) -> None:
        read_manifest(folder)
        if (owner := folder.stat().st_uid) != os.geteuid():
            raise UsageError(
                f"Only the owner of {folder} can stop its run or its trials. Run this as the user "
                f"with the id {owner}."
            )
        activity = read_activity(folder)
        if activity is None and is_in_use(folder):
            raise UsageError(
                f"The command that holds {folder} takes no requests now. It is starting or "
                "cleaning up, or it is an earlier evalkit, which only Ctrl-C or SIGTERM stops."
            )
        if activity is None:
            raise UsageError(f"Nothing is running in {folder}. {_see_status(folder)} how it ended.")
        self._folder, self._seen = folder, activity

    def latest(self) -> Activity | None:
        """What it wrote last, unless another command has written since."""
        activity, _ = last_activity(self._folder)
        if not activity or activity.command_id != self._seen.command_id:
            return None
        self._seen = activity
        return activity

    def fresh_running(self) -> list[RunningTrial]:
        """Wait for its next report, so that a trial which has only just begun is among them."""
        earlier = self._seen.time
        self.wait_until(lambda it: it.time != earlier, _PATIENCE_SEC)
        return self._seen.running

    def ask(self, trial: Place | None) -> str:
        """Make a request, wait until it is acknowledged, and give its name."""
        with requesting(self._folder, StopRequest(self._seen.command_id, trial)) as request:
            self.wait_until(lambda it: request in it.answers, _PATIENCE_SEC)
        return request

    def answer(self, request: str) -> Answer | None:
        return self._seen.answers.get(request)

    def wait_until(self, holds: Callable[[Activity], bool], seconds: float | None = None) -> None:
        """Wait until that holds of its activity, or until it has ended."""
        started = time.monotonic()
        while True:
            is_live = read_activity(self._folder) is not None
            activity = self.latest()
            if not (activity and is_live) or holds(activity):
                return
            if seconds and time.monotonic() > started + seconds:
                raise StopRun(
                    f"The run has not answered in {seconds} s. It is suspended or stuck, or cannot "
                    f"use its folder. `kill {activity.pid}` on {one_line(activity.host)} stops all "
                    "of it, and keeps its finished work."
                )
            time.sleep(_LOOK_EVERY_SEC)


def _the_one_running(
    folder: Path, tasks: list[TaskName], repeat: int | None, running: list[RunningTrial]
) -> RunningTrial:
    of_tasks = [it for it in running if TaskName(it.benchmark, it.task) in tasks]
    found = [it for it in of_tasks if repeat in (None, it.repeat)]
    if len(found) > 1:
        has_rows = len({it.benchmark for it in found}) > 1
        raise UsageError(
            f"{len(found)} such trials are running: {some_of(sorted(map(_name, found)))}. "
            f"Choose one {'as ROW/TASK' if has_rows else 'with --repeat'}."
        )
    if not found:
        which = "trial" if repeat is None else f"repeat {repeat}"
        raise UsageError(
            f"No {which} of {some_of(list(map(str, tasks)))} is running: it is over, or has not "
            f"begun. {_see_status(folder)} those that are."
        )
    return found[0]


def _name(trial: RunningTrial) -> str:
    return f"{one_line(f'{trial.benchmark}/{trial.task}')} (repeat {trial.repeat})"


def _see_status(folder: Path) -> str:
    return f"`evalkit status {shlex.quote(str(folder))}` shows"
