"""Signs that a deployment has changed, whatever its score did."""

from evalkit.scoring.measurement import Measurement
from evalkit.scoring.summary import RowSummary
from evalkit.store.differences import differences
from evalkit.store.transcripts import MODEL_ROLE

_RATES = {
    "truncated": "truncated replies",
    "timed_out": "timeouts",
    "errors": "errors",
    "no_answer": "replies with no answer",
    "overflow": "context overflows",
}
_RATE_FACTOR, _RATE_POINTS, _AMOUNT_FACTOR = 1.5, 0.02, 1.3
_IMPOSED = ("temperature", "top_p", "max_tokens", "context_window", "extra_body", "resources")


def symptoms(before: Measurement, after: Measurement) -> list[str]:
    old, new = before.summary, after.summary
    found = []
    for name, words in _RATES.items():
        was, now = (getattr(it, name) / max(it.graded + it.errors, 1) for it in (old, new))
        if now >= was * _RATE_FACTOR + _RATE_POINTS:
            found.append(f"{words} rose from {was:.1%} to {now:.1%} of trials")
    amounts = {
        "output tokens a trial": (_tokens_a_trial(old), _tokens_a_trial(new)),
        "tokens a second": (old.tokens_per_second or 0, new.tokens_per_second or 0),
    }
    for words, (was, now) in amounts.items():
        if max(was, now) > min(was, now) * _AMOUNT_FACTOR > 0:
            found.append(f"{words} {'rose' if now > was else 'fell'} from {was:,.0f} to {now:,.0f}")
    if new.graded:
        found += differences(_imposed(old), _imposed(new))
    return found


def _tokens_a_trial(row: RowSummary) -> float:
    usage = row.usage.get(MODEL_ROLE, {})
    return (usage.get("completion_tokens") or 0) / row.graded if row.graded else 0


def _imposed(row: RowSummary) -> dict[str, object]:
    """By the endpoint or the host, which no fingerprint shows."""
    return {it.setting: it.actual for it in row.deviations if it.setting in _IMPOSED}
