"""Why a score is what it is, or has moved, in words."""

from collections.abc import Iterator, Mapping, Sequence
from math import floor

from evalkit.comparison.verdicts import RowVerdict
from evalkit.core.text import count, one_line
from evalkit.scoring import causes

_MOST_IN_A_LINE, _MOST_OVERLAPPING = 6, 8
_PLURALS = {
    causes.WRONG_ANSWER: "wrong answers",
    causes.NO_ANSWER: "replies with no answer",
    causes.CUT: "replies cut at the cap",
    causes.TIMEOUT: "timeouts",
    "step limit": "trials at the step limit",
    "gave up": "trials that gave up",
    "overflow": "context overflows",
    "filtered": "filtered replies",
    "wrecked": "wrecked sandboxes",
    "disqualified": "disqualified trials",
    "fallback": "fallback grades",
    "stopped": "stopped trials",
    "other": "other causes",
}


def in_a_line(counts: Mapping[str, int]) -> str:
    """The first of a row's causes, each with its number of trials."""
    said = [f"{one_line(cause, 80)} ({trials:,})" for cause, trials in counts.items()]
    more = f", and {len(said) - _MOST_IN_A_LINE:,} more" if said[_MOST_IN_A_LINE:] else ""
    return ", ".join(said[:_MOST_IN_A_LINE]) + more


def moved_by(row: RowVerdict) -> str:
    """A sentence that shares the difference out among its causes. Blank if none is known."""
    main = {it.cause: it.points for it in row.causes if it.points}
    if row.difference is None or not main:
        return ""
    total = int(f"{row.difference:.1f}".replace(".", ""))
    tenths = _in_tenths(main, total)
    way = 1 if total > 0 else -1
    along, against = (
        _listed([_share(cause, it) for cause, it in tenths.items() if sign * it > 0])
        for sign in (way, -way)
    )
    if not along:
        return ""
    change = f"{abs(total) / 10:.1f} points {'up' if total > 0 else 'down'}"
    offset = f", offset by {against}" if against else ""
    return f"{change if total else 'No net change'}: {along}{offset}."


def _in_tenths(points: Mapping[str, float], total: int) -> dict[str, int]:
    """Rounded by the largest remainder, so that a reader's own sum gives the printed total."""
    exact = {cause: round(10 * it, 6) for cause, it in points.items()}
    tenths = {cause: floor(it) for cause, it in exact.items()}
    by_remainder = sorted(exact, key=lambda cause: tenths[cause] - exact[cause])
    for cause in by_remainder[: max(total - sum(tenths.values()), 0)]:
        tenths[cause] += 1
    return tenths


def _share(cause: str, tenths: int) -> str:
    return f"{abs(tenths) / 10:.1f} from {_PLURALS.get(cause) or one_line(cause)}"


def _listed(phrases: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(phrases[:-1]), *phrases[-1:]]))


def changed_counts(row: RowVerdict) -> Iterator[str]:
    """A line for each cause whose number of trials has changed."""
    changed = [it for it in row.causes if it.baseline != it.candidate]
    main = [it for it in changed if it.points is not None]
    overlapping = [it for it in changed if it.points is None]
    for it in (*main, *overlapping[:_MOST_OVERLAPPING]):
        yield f"{one_line(it.cause)}: from {it.baseline:,} to {count(it.candidate, 'trial')}"
    if rest := overlapping[_MOST_OVERLAPPING:]:
        yield f"--format json has {count(len(rest), 'more cause')}"
