"""Follows one trial as it runs, through its retries, to its end or the run's."""

import time
from collections.abc import Iterator

from evalkit.report.page import Page
from evalkit.report.steps import conversations_of
from evalkit.report.transcript import Position, TryText, title_of
from evalkit.report.trials import ShownTrial, shown_trial
from evalkit.store.activity import Activity, RunningTrial, read_activity
from evalkit.store.folder import RunFolder
from evalkit.store.manifest import RowRecord
from evalkit.store.trials import TrialKey

_POLL_SEC = 0.25
# Reading a large folder again takes a while, so the pause after it is this many times as long.
_PAUSE_FACTOR = 4
_NO_RESULT = ("abandoned", "ungraded")


def is_to_come(key: TrialKey, shown: ShownTrial | None, activity: Activity | None) -> bool:
    """Whether the command that is running may still do something with this trial."""
    if activity is None or key.row not in (row.id for row in activity.rows):
        return False
    if key.place in activity.called_off:
        return False
    if shown is None or shown.running:
        return True
    error = shown.trial.error
    return not (shown.grade or (error and error.given_up_by == activity.command_id))


def _only_adds_to(earlier: RunningTrial, now: RunningTrial) -> bool:
    """Whether it is the same try, and has not gone back to a checkpoint."""
    start = now.transcript[: len(earlier.transcript)]
    return now.try_id == earlier.try_id and start == earlier.transcript


class Follower:
    """Gives each line once, as soon as the run folder holds it."""

    def __init__(
        self, run: RunFolder, row: RowRecord, key: TrialKey, reveal: bool, page: Page
    ) -> None:
        self._run, self._row, self._key, self._reveal, self._page = run, row, key, reveal, page
        self._given: dict[str, list[Position]] = {}
        """The passages that have been given, by the id of their try."""
        self._offsets: dict[str, list[int]] = {}
        """The messages that those came from."""
        self._ended: set[str] = set()
        self.has_result = False
        """Whether the trial has a grade or an error at the end."""

    def lines(self) -> Iterator[str]:
        now: RunningTrial | None = None
        while True:
            started = time.monotonic()
            # Read before the folder, which then holds the end of any try that has left it.
            activity = read_activity(self._run.path)
            earlier, now = now, self._running_in(activity)
            if not (earlier and now and _only_adds_to(earlier, now)):
                self._run = RunFolder(self._run.path, self._run.manifest, seen=self._run)
            if not (earlier and now and earlier.transcript == now.transcript):
                shown = shown_trial(self._run, self._row, self._key, self._reveal, now)
                is_over = not is_to_come(self._key, shown, activity)
                yield from self._news(shown, is_over) if shown else ()
                if is_over:
                    self.has_result = bool(shown and shown.tries()[-1].outcome not in _NO_RESULT)
                    return
            time.sleep(max(_POLL_SEC, _PAUSE_FACTOR * min(time.monotonic() - started, 1)))

    def _running_in(self, activity: Activity | None) -> RunningTrial | None:
        running = activity.running if activity else []
        return next((it for it in running if it.place == self._key.place), None)

    def _news(self, shown: ShownTrial, is_over: bool) -> Iterator[str]:
        tries = shown.tries()
        if not self._given:  # What ended before the following began is for plain `show`.
            self._ended = {it.trial.try_id for it in tries[:-1]}
        for it in (it for it in tries if it.trial.try_id not in self._ended):
            text = TryText(it, self._page)
            yield from self._passages(text)
            # A try that has failed may still go on from a checkpoint, or be graded.
            is_final = it.outcome == "error" and not it.trial.holds_work
            if is_over or is_final or it is not tries[-1]:
                self._ended.add(it.trial.try_id)
                yield from ("", *text.outcome(), *text.files(), "")

    def _passages(self, text: TryText) -> Iterator[str]:
        if (id := text.shown.trial.try_id) not in self._given:
            yield from self._page.line(f"=== {title_of(text.shown)} ===")
        given = self._given.setdefault(id, [])
        entries = text.shown.entries()
        earlier, self._offsets[id] = self._offsets.get(id, []), text.shown.offsets()
        standing = len({*earlier} & {*self._offsets[id]})
        if standing < len(earlier):  # It has gone back to a checkpoint, so later steps are new.
            kept = dict(text.passages(conversations_of(entries[:standing])))
            given[:] = [it for it in given if it in kept]
        known = set(given)
        passages = dict(text.passages(conversations_of(entries)))
        for position in (it for it in passages if it not in known):
            call = position._replace(is_output=False)
            if position.is_output and given[-1] != call:
                # Other lines have come between the call and its result.
                yield from passages[call]()
            yield from passages[position]()
            given.append(position)
