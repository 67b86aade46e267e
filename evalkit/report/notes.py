"""What a reader must know about a measured score, in words."""

from evalkit.scoring.incidents import described
from evalkit.scoring.summary import RowSummary

_LIMITS_REACHED = {
    "no_answer": "with no answer",
    "truncated": "cut at the token cap",
    "overflow": "over the context window",
    "filtered": "stopped by a content filter",
    "gave_up": "ended by the agent program with an error",
    "timed_out": "out of time",
    "wrecked": "given the worst grade, as the agent's work broke the sandbox or the tests",
    "disqualified": "disqualified by a judge for breaking the rules",
    "fallback": "given the makers' fallback score, as nothing could be measured",
}


def remarks_on(row: RowSummary) -> list[str]:
    remarks = []
    if row.stand_in and row.score is not None:
        remarks.append(f"Not the card's number, and not comparable with it: from {row.stand_in}.")
    if row.status == "not_run":
        remarks.append(_sentence(f"Not run: {row.reason}"))
    elif row.status == "partial":
        remarks.append(
            _sentence(f"Partial, {row.graded:,} of {row.planned:,} trials graded: {row.reason}")
        )
        if row.bounds and not row.incident_bounds:
            low, high = row.bounds
            remarks.append(f"The full score lies between {low:.1f} and {high:.1f}.")
    elif row.reason:
        remarks.append(_sentence(row.reason))
    if row.status != "not_run" and row.deviations:
        remarks.append(f"Deviations: {'; '.join(map(str, row.deviations))}.")
    limits = [
        f"{n:,} {words}" for name, words in _LIMITS_REACHED.items() if (n := getattr(row, name))
    ]
    if limits:
        remarks.append(f"Of {row.graded:,} graded: {', '.join(limits)}.")
    remarks += _on_incidents(row)
    if row.figures:
        figures = (f"{name} {value:.1f}" for name, value in row.figures.items())
        remarks.append(f"Beside it: {', '.join(figures)}.")
    return remarks


def _on_incidents(row: RowSummary) -> list[str]:
    remarks = [f"{it}." for it in described(row.incidents)]
    if row.incident_bounds:
        low, high = row.incident_bounds
        which = "these trials" if row.status == "complete" else "these and the ungraded trials"
        span = f"between {low:.1f} and {high:.1f}"
        remarks.append(f"With {which} taken as worst and as best, the score lies {span}.")
    return remarks


def _sentence(text: str) -> str:
    return text if text.endswith((".", "?")) else f"{text}."
