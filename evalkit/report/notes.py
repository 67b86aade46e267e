"""What the reader of a table must know about a measured score, in sentences.

Tables get published, so these hold no advice for the operator. `advice.py` has that.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from evalkit.core.results import Deviation
from evalkit.core.text import count, one_line, some_of
from evalkit.scoring.incidents import what_happened
from evalkit.scoring.metrics import stored_metric
from evalkit.scoring.summary import Measurement, RowSummary, departures
from evalkit.scoring.tally import Tally
from evalkit.store.manifest import RowRecord

Remark = str | Deviation
"""Sentences that belong together, or a deviation, which shares one sentence with the others."""

_NEEDS_SHOWN, _TASKS_NAMED, _LONGEST_VALUE = 2, 5, 300
_END = r"[.;:](?:\s|$)"
_ASIDE = re.compile(r" \((?:[^()]|\([^()]*\))*\)")
_CLAUSE = re.compile(rf"(?:`[^`]*`|(?<!\w)'[^']*'(?!\w)|(?!{_END}).)*", re.DOTALL)
_OUTCOMES = {
    "no_answer": "gave no answer",
    "truncated": "had a reply cut at the token cap",
    "overflow": "went over the context window",
    "filtered": "met a content filter",
    "gave_up": "ended with an error of the agent program",
    "timed_out": "ran out of time",
    "step_limit": "ran out of steps",
    "wrecked": "got the worst grade because the agent's work broke the sandbox or the tests",
    "disqualified": "broke the rules, as a judge found",
    "fallback": "got the makers' fallback score because nothing could be measured",
}
_DEPARTURES = {
    "tasks": "The run was limited to {actual:,} of the {expected:,} tasks.",
    "repeats": "The number of trials per task was {actual} instead of {expected}.",
    "redo": "The operator had these tasks attempted again: {actual}.",
    "builds": "The score mixes builds: {actual}.",
}


def remarks_on(measured: Measurement) -> list[Remark]:
    row, record, tally = measured.summary, measured.record, measured.tally
    remarks: list[Remark] = []
    if row.stand_in and row.score is not None:
        remarks.append(
            f"The score is from {row.stand_in}, so it is not the card's number and is not "
            "comparable with it."
        )
    remarks += on_gaps(measured)
    if row.status == "not_run":
        return remarks
    remarks += _on_missing_metrics(record)
    remarks += [_on_departure(it, tally) for it in departures(record, tally)]
    remarks += [*_on_outcomes(row), *on_incidents(row)]
    if row.figures:
        figures = [f"{name} {value:.1f}" for name, value in row.figures.items()]
        remarks.append(f"The run also measured {listed(figures)}.")
    return remarks + [it.without_kind() for it in record.deviations]


def as_prose(remarks: Sequence[Remark]) -> str:
    sentences = [it for it in remarks if isinstance(it, str)]
    if deviations := [_in_brief(it) for it in remarks if isinstance(it, Deviation)]:
        sentences.append(f"The run departs from the protocol in {listed(deviations)}.")
    return " ".join(sentences)


def listed(items: Sequence[str]) -> str:
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last


def on_gaps(measured: Measurement) -> list[str]:
    """A remark on the trials that have no grade, if there are any."""
    row, record = measured.summary, measured.record
    if row.status == "complete":
        return []
    if record.has_bad_data and not row.graded:
        return ["There is no score, because the row's data or definition is faulty."]
    if not row.planned:
        return [f"The row was not run: {_cause(record.reason) or 'it has no tasks'}."]
    share, fates = f"{row.graded:,} of {count(row.planned, 'trial')}", list(_fates(measured))
    if row.ended_early:
        said = (
            f"The row ended early once its verdict was settled, on {share}, and a score picked by "
            "such a stop leans towards the verdict."
        )
    elif row.graded:
        said = f"The score is partial, with {share} graded."
    else:
        said = "There is no score."
    if fates:
        ungraded = "the others" if row.graded else count(row.planned, "trial")
        said += f" Of {ungraded}, {listed(fates)}."
    if row.graded and row.bounds and not row.incident_bounds:
        said += " The full score lies between {:.1f} and {:.1f}.".format(*row.bounds)
    return [said]


def _fates(measured: Measurement) -> Iterator[str]:
    """What became of the ungraded trials."""
    row, record, tally = measured.summary, measured.record, measured.tally
    for source, trials in tally.errors.most_common():
        yield f"{trials:,} ended in an error of the {source}"
    causes: Counter[str] = Counter()
    for need, trials in tally.unmet.items():
        causes["the data is faulty" if record.has_bad_data else _cause(need)] += trials
    for cause, trials in causes.most_common(_NEEDS_SHOWN):
        yield f"{trials:,} could not run ({cause})"
    if others := sum(trials for _, trials in causes.most_common()[_NEEDS_SHOWN:]):
        yield f"{others:,} could not run for other reasons"
    if row.not_run > row.unmet and not row.ended_early:
        yield f"{row.not_run - row.unmet:,} did not run"


def _cause(need: str) -> str:
    """The first clause of an unmet need. Details and the fix come after it, or in an aside."""
    brief = _ASIDE.sub(lambda it: "" if re.search(f"{_END}|`", it[0]) else it[0], need)
    clause = _CLAUSE.match(brief)
    return one_line(clause[0] if clause else brief, _LONGEST_VALUE)


def _on_missing_metrics(record: RowRecord) -> Iterator[str]:
    repeats = min(task.repeats for task in record.tasks.values())
    for metric in map(stored_metric, record.metrics):
        if metric.is_rating:
            yield "A rating comes from matches in an arena, so one run alone has none."
        elif metric.fewest_repeats > repeats:
            yield f"There is no {metric.name}, which needs {metric.fewest_repeats} trials per task."


def _on_departure(it: Deviation, tally: Tally) -> str:
    actual = some_of(list(tally.redone), _TASKS_NAMED) if it.setting == "redo" else it.actual
    return _DEPARTURES[it.setting].format(actual=actual, expected=it.expected)


def _on_outcomes(row: RowSummary) -> Iterator[str]:
    counts = [f"{n:,} {words}" for name, words in _OUTCOMES.items() if (n := getattr(row, name))]
    if counts:
        yield f"Of {count(row.graded, 'graded trial')}, {listed(counts)}."


def on_incidents(row: RowSummary) -> Iterator[str]:
    sentences = [f"{what_happened(kind, trials)}." for kind, trials in row.incidents.items()]
    if row.incident_bounds:
        which = "these trials" if row.status == "complete" else "these and the ungraded trials"
        span = "between {:.1f} and {:.1f}".format(*row.incident_bounds)
        sentences.append(f"With {which} taken as worst and as best, the score lies {span}.")
    if sentences:
        yield " ".join(sentences)


def _in_brief(deviation: Deviation) -> str:
    values = str(deviation).removeprefix(f"{deviation.setting}: ")
    return f"{deviation.setting} ({one_line(values, _LONGEST_VALUE)})"
