"""The size of the context window, without sending a prompt of that size."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from evalkit.core.errors import EvalkitError
from evalkit.core.messages import Message
from evalkit.diagnosis.findings import OUT_OF_TIME, Finding, fault, ok, unknown
from evalkit.diagnosis.probe import Probe
from evalkit.endpoint.settings import CARD_CONTEXT_WINDOW

_LISTED_AS = ("max_model_len", "context_length", "context_window", "max_context_length")
_QUESTION = Message("user", "Reply with the word OK alone.")
# Without it, a model that rambles could hold the server for hours.
_STOP_AT_ONCE = {"stop": ["e", "a", ".", "\n"]}
_FIX = (
    f"Start vLLM or TokenSpeed with `--max-model-len {CARD_CONTEXT_WINDOW}`, SGLang with "
    f"`--context-length {CARD_CONTEXT_WINDOW}`."
)


async def check_window(probe: Probe, listed: Mapping[str, Any]) -> Finding:
    configured = probe.client.settings.context_window
    if configured and configured < CARD_CONTEXT_WINDOW:
        return _compared(configured, "evalkit.yaml", f"Raise `context_window` there. {_FIX}")
    for key in _LISTED_AS:
        if isinstance(size := listed.get(key), int) and size > 0:
            return _compared(size, "the list of models")

    # A server that cannot fit the cap says what it can fit, and any other writes a word or two.
    greedy, is_late = probe.capped(2 * CARD_CONTEXT_WINDOW), False
    try:
        with suppress(EvalkitError):
            await greedy.complete([_QUESTION], options=_STOP_AT_ONCE)
    except TimeoutError:
        is_late = True
    for refusal in greedy.failures:
        if refusal.stated_window:
            return _compared(refusal.stated_window, "a refusal")
        # A limit on output says only that the window is no smaller.
        if refusal.stated_output_limit and refusal.stated_output_limit >= CARD_CONTEXT_WINDOW:
            return _compared(refusal.stated_output_limit, "a refusal")
    if is_late:
        return OUT_OF_TIME
    if configured:
        return _compared(configured, "evalkit.yaml alone")
    return unknown(
        "neither the list of models nor a refusal states it",
        "Look it up, and set `context_window` for the endpoint in evalkit.yaml.",
    )


def _compared(size: int, source: str, fix: str = _FIX) -> Finding:
    stated = f"{size:,} tokens, according to {source}"
    if size < CARD_CONTEXT_WINDOW:
        return fault(f"{stated}; the card's is {CARD_CONTEXT_WINDOW:,}", fix)
    return ok(stated)
