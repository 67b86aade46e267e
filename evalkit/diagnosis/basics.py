"""What plain questions show: the model, its stream, its usage, its settings and its window."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from evalkit.core.errors import EvalkitError, suggest
from evalkit.core.messages import Completion, Message, Usage
from evalkit.core.text import count
from evalkit.diagnosis.findings import OUT_OF_TIME, Finding, fault, ok, unknown, warning
from evalkit.diagnosis.probe import RETRIES, Probe, finding_of
from evalkit.endpoint.client import Client, RejectedSetting
from evalkit.endpoint.failures import Kind
from evalkit.endpoint.settings import CARD_CONTEXT_WINDOW, CARD_SAMPLING

Listing = dict[str, dict[str, Any]]
"""What `/models` says of each model."""

EFFORT = "reasoning_effort"
_QUESTION = "What is 17 times 23? Reply with the number alone."
_LISTING_SEC = 10
_STREAM_FIX = (
    "Have every proxy pass event streams through (nginx: `proxy_buffering off` and a long "
    "`proxy_read_timeout`), and look for a crash in the server's log."
)
_LISTED_AS = ("max_model_len", "context_length", "context_window", "max_context_length")
_SHORT_QUESTION = Message("user", "Reply with the word OK alone.")
# Without it, a model that rambles could hold the server for hours.
_STOP_AT_ONCE = {"stop": ["e", "a", ".", "\n"]}
_FIX = (
    f"Start vLLM or TokenSpeed with `--max-model-len {CARD_CONTEXT_WINDOW}`, SGLang with "
    f"`--context-length {CARD_CONTEXT_WINDOW}`."
)


async def list_models(probe: Probe) -> Listing:
    soon = asyncio.get_running_loop().time() + _LISTING_SEC
    with suppress(TimeoutError):
        async with asyncio.timeout_at(min(soon, probe.deadline)):
            return await probe.client.read_listing()
    return {}


async def first_reply(probe: Probe) -> tuple[Completion, dict[str, str]]:
    """Also the refusal of each setting that had to be left out, for the other checks to go on."""
    rejected: dict[str, str] = {}
    while True:
        try:
            return await probe.complete([Message("user", _QUESTION)]), rejected
        except RejectedSetting as refusal:
            rejected[refusal.setting] = probe.failures[-1].message
            old = probe.client
            await old.close()
            omit = (*old.settings.omit, refusal.setting)
            settings = old.settings.model_copy(update={"omit": omit})
            probe.client = Client(old.model, settings, old.addresses, RETRIES)


def check_model(probe: Probe, listing: Listing) -> Finding:
    answers = f"{probe.name} answers at {probe.client.address}"
    if listing and probe.name not in listing:
        return warning(
            f"{answers}, but the server does not list it, so another model may be answering",
            _name_fix(probe, listing),
        )
    return ok(answers)


def explain_no_reply(probe: Probe, listing: Listing, error: Exception) -> Finding:
    if listing and probe.name not in listing:
        return finding_of(error, _name_fix(probe, listing))
    if probe.failures and probe.failures[-1].kind is Kind.BROKEN_STREAM:
        return finding_of(error, _STREAM_FIX)
    return finding_of(error, "Check --base-url, --model and --api-key-env, then the server's log.")


def _name_fix(probe: Probe, listing: Listing) -> str:
    hint = suggest(probe.name, listing)
    return f"Start the server with `--served-model-name {probe.name}`, or pass --model. {hint}"


def check_streaming(probe: Probe) -> Finding:
    if not probe.client.writer.dialect.streams:
        return fault("replies come whole, so a long one is a long silence", _STREAM_FIX)
    broken = [failure.message for failure in probe.failures if failure.kind is Kind.BROKEN_STREAM]
    if broken:
        return warning(f"{count(len(broken), 'stream')} broke: {broken[0]}", _STREAM_FIX)
    return ok("replies are streamed, and end properly")


def check_usage(usage: Usage) -> Finding:
    if not (usage.prompt_tokens and usage.completion_tokens):
        return fault(
            "no token counts are reported, so cost is unknown and agents cannot tell how full "
            "their context is",
            "Have the server and every proxy honour `stream_options.include_usage`, and keep "
            "`stream_options` out of `omit` in evalkit.yaml.",
        )
    counts = f"{usage.prompt_tokens:,} prompt and {usage.completion_tokens:,} completion tokens"
    return ok(counts + ("; cache hits are not reported" if usage.cached_tokens is None else ""))


def check_effort(probe: Probe, rejected: dict[str, str]) -> Finding:
    effort, wanted = probe.sampling[EFFORT], CARD_SAMPLING[EFFORT]
    if EFFORT in rejected:
        return fault(
            f"`{effort}` is rejected ({rejected[EFFORT]})",
            f"Upgrade the server. Or set `omit: [{EFFORT}]` in evalkit.yaml, and for vLLM, SGLang "
            f"or TokenSpeed `extra_body: {{chat_template_kwargs: {{thinking_effort: {wanted}}}}}`.",
        )
    if EFFORT in probe.client.settings.omit:
        return warning("no effort is sent", f"Take `{EFFORT}` out of `omit` in evalkit.yaml.")
    if effort != wanted:
        return warning(
            f"`{effort}` is accepted, but the card used `{wanted}`",
            f"Drop --reasoning-effort, or `{EFFORT}` in evalkit.yaml.",
        )
    return ok(f"`{effort}` is accepted")


def check_sampling(probe: Probe, rejected: dict[str, str]) -> Finding:
    if others := {name: said for name, said in rejected.items() if name != EFFORT}:
        return fault(
            "; ".join(f"`{name}` is rejected ({said})" for name, said in others.items()),
            f"Give another value, or set `omit: [{', '.join(others)}]` in evalkit.yaml.",
        )
    card = {name: CARD_SAMPLING[name] for name in ("temperature", "top_p")}
    deviations = probe.role.deviations(probe.client.writer.limits)
    if departures := [each for each in deviations if each.setting in card]:
        return warning(
            "; ".join(f"{d.setting} is {d.actual}, not {d.expected}" for d in departures),
            "Use the card's values, or expect a footnote on every score.",
        )
    return ok(" and ".join(f"{name} {value}" for name, value in card.items()) + ", as on the card")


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
            await greedy.complete([_SHORT_QUESTION], options=_STOP_AT_ONCE)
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
