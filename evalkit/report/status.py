"""What there is to say about a run at this moment, whether it is going or over."""

import shlex
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

from msgspec.structs import asdict, replace

from evalkit.core.messages import MODEL_ROLE, Usage, total_of
from evalkit.core.text import count, one_line
from evalkit.planning.tasks import shard_places
from evalkit.scoring.incidents import described
from evalkit.scoring.summary import Measurement, RowSummary, summarize, summarize_row
from evalkit.store.activity import Activity, RowProgress, RunningTrial, Sighting, Speed, Spending
from evalkit.store.folder import RunFolder
from evalkit.store.manifest import Manifest, RowRecord

_RUNNING_FIELDS = ("benchmark", "task", "repeat", "phase", "steps", "seconds")
_SILENT_AFTER_SEC = 10

State = Literal["going", "finished", "stopped", "killed"]


@dataclass(frozen=True)
class RowStatus:
    name: str
    done: int
    total: int
    errors: int
    score: float | None
    tokens: int
    seconds_left: float | None
    is_final: bool = False
    """Whether its score is of all its trials."""


@dataclass(frozen=True)
class Status:
    """What a display shows. It holds no text of any task's."""

    heading: str = ""
    rows: Sequence[RowStatus] = ()
    notes: Sequence[str] = ()
    """Where room is short, the last ones are left out."""
    transfers: Sequence[str] = ()
    running: Sequence[RunningTrial] = ()
    is_going: bool = True


def status_as_data(run: RunFolder, sighting: Sighting) -> dict[str, Any]:
    measured = Measurement.all_of(run)
    running = sighting.live.running if sighting.live else []
    return asdict(summarize(run, measured)) | {
        "state": _state(sighting, _stored_rows(run, measured)),
        "running": [{name: getattr(it, name) for name in _RUNNING_FIELDS} for it in running],
    }


def summaries_of(run: RunFolder, rows: Sequence[RowRecord]) -> dict[str, RowSummary]:
    """By id. This is the part of a live status that takes long in a large run."""
    return {row.id: summarize_row(run, row) for row in rows}


def live_status(run: RunFolder, summaries: Mapping[str, RowSummary], activity: Activity) -> Status:
    """Of a run whose command is running trials. The counts are that command's own."""
    taken = [it for it in activity.rows if it.id in summaries and it.total]
    rows = [_live_row(summaries[it.id], it) for it in taken]
    doing = "a regrade" if activity.command == "regrade" else "a run"
    heading = f"Going: {doing} of {_name(run)}"
    if seconds_left := time_left(rows):
        heading += f", with about {duration(seconds_left)} left"
    notes = [
        *_silence(activity),
        *_errors(run, Counter(activity.errors)),
        _spent(activity.spending),
        *_speed(activity.speed),
        *_incidents(summaries[it.id] for it in taken),
    ]
    return Status(f"{heading}.", rows, notes, activity.transfers, activity.running)


def stored_status(run: RunFolder, sighting: Sighting) -> Status:
    """Of a run that reports no trial as running."""
    measured, last = Measurement.all_of(run), sighting.last
    rows = _stored_rows(run, measured)
    used = total_of([usage for it in measured for usage in it.tally.usage.values()])
    model = total_of([it.tally.usage.get(MODEL_ROLE, Usage()) for it in measured])
    is_metered = model.seconds and not model.unmetered_calls
    spending = last.spending if last else Spending()
    if spending.tokens <= used.tokens:  # It knows more only of calls that no record here holds.
        seconds = max(spending.seconds, run.manifest.seconds)
        spending = replace(spending, tokens=used.tokens, cost=used.cost, seconds=seconds)
    notes = [
        *_errors(run, sum((it.tally.errors for it in measured), Counter[str]())),
        _spent(spending),
        *_speed(Speed(per_stream=model.completion_tokens / model.seconds) if is_metered else None),
        *_incidents(it.summary for it in measured),
    ]
    if saved := sum(it.is_saved for row in run.manifest.rows for _, it in run.planned(row) if it):
        notes.append(f"Saved: {count(saved, 'unfinished trial')}, to go on from checkpoints.")
    if unmet := sum(it.summary.unmet for it in measured):
        notes.append(f"Left out: {count(unmet, 'trial')} with needs that were not met.")
    heading = _heading(run, _state(sighting, rows), last, rows)
    return Status(heading, rows, notes, is_going=sighting.is_going)


def _state(sighting: Sighting, rows: Sequence[RowStatus]) -> State:
    if sighting.is_going:
        return "going"
    if sighting.last:
        return sighting.last.ending or "killed"
    return "stopped" if any(row.done < row.total for row in rows) else "finished"


def _heading(run: RunFolder, state: State, last: Activity | None, rows: Sequence[RowStatus]) -> str:
    if state == "going":
        return (
            f"Going: a command holds the run of {_name(run)}, but reports no trials. It is "
            "starting or cleaning up, or it is an earlier evalkit."
        )
    subject = f"the {last.command if last else 'run'} of {_name(run)}"
    lacks_grades = any(row.done < row.total or row.errors for row in rows)
    when = f" at {time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(last.time))}" if last else ""
    if state == "killed":
        said = f"Killed, or copied while it ran: {subject} was last heard from{when}."
    elif state == "stopped" and last:
        said = f"Stopped: {subject} ended{when}. {one_line(last.reason, 600)}"
    elif state == "stopped":
        said = f"Stopped or killed: {subject} has trials left, and no record of how it ended."
    else:
        said = f"Finished: {subject} ended{when}."
        said += " Some trials have no grade." if lacks_grades else ""
    return f"{said} Its own command resumes it." if lacks_grades else said


def _name(run: RunFolder) -> str:
    shards = ", ".join(f"{own}/{of}" for own, of in run.manifest.shards)
    return one_line(run.label, 80) + (f" (shard {shards})" if shards else "")


def _live_row(summary: RowSummary, progress: RowProgress) -> RowStatus:
    return RowStatus(
        name=summary.name,
        done=progress.done,
        total=progress.total,
        errors=progress.errors,
        # Until a regrade reaches a row, the folder has its earlier grades.
        score=summary.score if progress.done else None,
        tokens=progress.tokens,
        seconds_left=progress.seconds_left,
    )


def _stored_rows(run: RunFolder, measured: Iterable[Measurement]) -> list[RowStatus]:
    return [row for it in measured if (row := _stored_row(it, run.manifest)).total]


def _stored_row(measurement: Measurement, manifest: Manifest) -> RowStatus:
    summary, record = measurement.summary, measurement.record
    done, planned = summary.graded + summary.errors, summary.planned
    if manifest.shards and record.tasks:  # The folder lists the other shards' tasks too.
        own = sum(len(shard_places(record.id, len(record.tasks), it)) for it in manifest.shards)
        planned = min(planned, planned * own // len(record.tasks))
    return RowStatus(
        name=summary.name,
        done=done,
        total=done if summary.ended_early else max(planned - summary.unmet, done),
        errors=summary.errors,
        score=summary.score,
        tokens=sum(usage.tokens for usage in measurement.tally.usage.values()),
        seconds_left=None,
        is_final=summary.status == "complete",
    )


def time_left(rows: Sequence[RowStatus]) -> float | None:
    """That of the slowest, since rows run side by side. `None` while any row's is unknown."""
    times = [row.seconds_left for row in rows]
    return None if None in times else max((left or 0.0 for left in times), default=None)


def duration(seconds: float) -> str:
    span = timedelta(seconds=round(seconds))
    return f"{span.days}d {span.seconds // 3600}h" if span.days else str(span)


def _silence(activity: Activity) -> Iterator[str]:
    if (age := time.time() - activity.time) > _SILENT_AFTER_SEC:
        yield (
            f"Warning: this is {duration(age)} old. Process {activity.pid} on "
            f"{one_line(activity.host)} is suspended or stuck, or cannot write to the folder."
        )


def _errors(run: RunFolder, errors: Counter[str]) -> Iterator[str]:
    if errors:
        kinds = ", ".join(f"{n:,} {one_line(source)}" for source, n in errors.most_common())
        command = f"evalkit show {shlex.quote(one_line(str(run.path)))}"
        yield f"Errors: {kinds}. `{command}` gives their causes."


def _spent(spent: Spending) -> str:
    def of(budget: float | None, form: str) -> str:
        return "" if budget is None else f" of {budget:{form}}"

    parts = [f"{spent.tokens:,}{of(spent.budget_tokens, ',')} tokens"]
    if spent.cost is not None:
        parts.append(f"a cost of {spent.cost:,.2f}{of(spent.budget_cost, ',.2f')}")
    hours = "" if spent.budget_hours is None else f" of {duration(spent.budget_hours * 3600)}"
    return f"Spent: {', '.join(parts)}, in {duration(spent.seconds)}{hours}."


def _speed(speed: Speed | None) -> Iterator[str]:
    if speed:
        in_all = "" if speed.in_all is None else f", and {speed.in_all:,.0f} in all"
        yield f"Endpoint: {speed.per_stream:,.0f} output tokens a second for each stream{in_all}."


def _incidents(rows: Iterable[RowSummary]) -> list[str]:
    incidents = sum((Counter(row.incidents) for row in rows), Counter[str]())
    return [f"Incident: {one_line(it, 600)}." for it in described(dict(incidents.most_common()))]
