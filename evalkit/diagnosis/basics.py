"""What plain questions show: the model, its stream, its usage and its settings."""

import asyncio
from contextlib import suppress
from typing import Any

from evalkit.core.errors import suggest
from evalkit.core.messages import Completion, Message, Usage
from evalkit.core.text import count
from evalkit.diagnosis.findings import Finding, fault, ok, warning
from evalkit.diagnosis.probe import RETRIES, Probe, finding_of
from evalkit.endpoint.client import Client, RejectedSetting
from evalkit.endpoint.failures import Kind
from evalkit.endpoint.listing import Listing
from evalkit.endpoint.meanings import may_work_on_responses
from evalkit.endpoint.providers import UNKNOWN, how_to_use
from evalkit.endpoint.settings import CARD_SAMPLING

EFFORT = "reasoning_effort"
_QUESTION = "What is 17 times 23? Reply with the number alone."
_STREAM_FIX = (
    "Have every proxy pass event streams through (nginx: `proxy_buffering off` and a long "
    "`proxy_read_timeout`), and look for a crash in the server's log."
)


async def list_models(probe: Probe) -> Listing:
    with suppress(TimeoutError):
        async with asyncio.timeout_at(probe.deadline):
            return await probe.client.read_listing()
    return {}


def entry_of(probe: Probe, listing: Listing) -> dict[str, Any]:
    """What the listing says of the model. A server of one model answers to any name."""
    return listing.get(probe.name, next(iter(listing.values())) if len(listing) == 1 else {})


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
            await list_models(probe)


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
        return fault(f"`{effort}` is rejected ({rejected[EFFORT]})", _effort_fix(probe))
    if EFFORT in probe.client.writer.limits.ignored:
        return fault(f"`{effort}` is ignored on this API", probe.better_api())
    if EFFORT in probe.client.settings.omit:
        return warning("no effort is sent", f"Take `{EFFORT}` out of `omit` in evalkit.yaml.")
    if effort != wanted:
        return warning(
            f"`{effort}` is accepted, but the card used `{wanted}`",
            f"Drop --reasoning-effort, or `{EFFORT}` in evalkit.yaml.",
        )
    return ok(f"`{effort}` is accepted")


def _effort_fix(probe: Probe) -> str:
    if any(map(may_work_on_responses, probe.failures)):
        return how_to_use("responses")
    if probe.client.settings.known_provider is not UNKNOWN:
        return probe.better_api() or "Pass a --reasoning-effort that this model takes."
    wanted = CARD_SAMPLING[EFFORT]
    return (
        f"Upgrade the server. Or set `omit: [{EFFORT}]` in evalkit.yaml, and for vLLM, SGLang "
        f"or TokenSpeed `extra_body: {{chat_template_kwargs: {{thinking_effort: {wanted}}}}}`."
    )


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
