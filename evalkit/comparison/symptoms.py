"""Signs that a deployment has changed, which may show before its score moves."""

from evalkit.comparison.baseline import MeasuredRow
from evalkit.core.messages import MODEL_ROLE
from evalkit.scoring.summary import RowSummary
from evalkit.store import fingerprints

_RATES = {
    "truncated": "truncated replies",
    "timed_out": "timeouts",
    "errors": "errors",
    "no_answer": "replies with no answer",
    "overflow": "context overflows",
}
_RATE_FACTOR, _RATE_POINTS, _AMOUNT_FACTOR = 1.5, 0.02, 1.3


def symptoms(before: MeasuredRow, after: MeasuredRow) -> list[str]:
    old, new = before.summary, after.summary
    found = []
    for name, words in _RATES.items():
        was, now = (getattr(it, name) / max(it.graded + it.errors, 1) for it in (old, new))
        if now >= was * _RATE_FACTOR + _RATE_POINTS:
            found.append(f"{words} rose from {was:.1%} to {now:.1%} of trials")
    amounts = {
        "output tokens per trial": (_tokens_per_trial(old), _tokens_per_trial(new)),
        "tokens per second": (old.tokens_per_second or 0, new.tokens_per_second or 0),
    }
    for words, (was, now) in amounts.items():
        if max(was, now) > min(was, now) * _AMOUNT_FACTOR > 0:
            found.append(f"{words} {'rose' if now > was else 'fell'} from {was:,.0f} to {now:,.0f}")
    if new.graded:
        found += fingerprints.differences(_imposed(before), _imposed(after))
    return found


def _tokens_per_trial(row: RowSummary) -> float:
    usage = row.usage.get(MODEL_ROLE, {})
    return (usage.get("completion_tokens") or 0) / row.graded if row.graded else 0


def _imposed(row: MeasuredRow) -> dict[str, object]:
    """What the endpoint or the host has imposed, which no fingerprint shows."""
    deviations = row.record.deviations
    return {it.setting: it.actual for it in deviations if it.kind in ("endpoint", "host")}
