"""How large the server says that its context window is."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from evalkit.core.errors import EvalkitError
from evalkit.core.messages import Message
from evalkit.diagnosis.findings import OUT_OF_TIME, Finding, Verdict, fault, ok, unknown
from evalkit.diagnosis.probe import Probe
from evalkit.endpoint.listing import Get, read_listing
from evalkit.endpoint.settings import CARD_CONTEXT_WINDOW

_SHORT_QUESTION = Message("user", "Reply with the word OK alone.")
# Without it, a model that rambles could hold the server for hours.
_STOP_AT_ONCE = {"stop": ["e", "a", ".", "\n"]}
_SETTINGS, _CACHE = "evalkit.yaml", "the size of the server's cache"
_SGLANG = ("sglang", "local")
"""The owners that SGLang and its router list."""
_NEARLY = 0.95


def window_fix(expected: int) -> str:
    return (
        f"Start vLLM or TokenSpeed with `--max-model-len {expected}`, SGLang with "
        f"`--context-length {expected}`, llama.cpp with `--ctx-size {expected}`. The KV cache must "
        "hold that many tokens too (SGLang: `--mem-fraction-static`, `--max-total-tokens`)."
    )


async def check_window(probe: Probe, listed: Mapping[str, Any], expected: int) -> Finding:
    """`listed` is the model's entry in the listing."""
    configured = probe.client.settings.context_window
    if configured and configured < expected:
        return _compared(configured, _SETTINGS, expected)
    try:
        stated = await _stated_sizes(probe, listed.get("owned_by"), expected)
    except TimeoutError:
        return OUT_OF_TIME
    if not stated:
        if configured:
            return _compared(configured, f"{_SETTINGS} alone", expected)
        return unknown(
            "neither the list of models nor a refusal states it",
            "Pass --thorough, or look it up and set `context_window` in evalkit.yaml.",
        )
    source = min(stated, key=stated.__getitem__)
    finding = _compared(stated[source], source, expected)
    if finding.verdict is Verdict.OK and listed.get("owned_by") in _SGLANG and _CACHE not in stated:
        return unknown(
            f"{finding.detail}, but SGLang takes no more than its cache holds, and `/server_info` "
            "does not say how much that is",
            "Pass --thorough, or check a worker directly.",
        ).having(**finding.measured)
    return finding


async def _stated_sizes(probe: Probe, owner: str | None, expected: int) -> dict[str, int]:
    """By their source. Each is an upper bound, so the smallest holds."""
    gets = [replica.transport.get for replica in probe.client.replicas]
    api = probe.client.settings.chosen_api
    async with asyncio.timeout_at(probe.deadline):
        # The client has these too, but mixed with the window of evalkit.yaml.
        listed = _least([(await read_listing(get, probe.name, api))[1] for get in gets])
        cache = _least([await _cache_size(get) for get in gets if owner != "vllm"])
    sizes = {_CACHE: cache, "the server's listing": listed}
    if not listed:
        sizes["a refusal"] = await _size_in_refusal(probe, expected)
    learned = probe.client.writer.limits.context_window
    if learned != probe.client.settings.context_window:
        sizes["the server's replies"] = learned
    # A cache may be larger than the window, so alone it can only show that one is too small.
    if cache and cache >= expected and sum(map(bool, sizes.values())) == 1:
        return {}
    return {source: size for source, size in sizes.items() if size}


async def _cache_size(get: Get) -> int | None:
    """SGLang's. vllm-router and SMG pass the question on."""
    info = await get("../server_info") or await get("../get_server_info")
    size = info.get("max_total_num_tokens")
    return size if type(size) is int else None


def _least(sizes: list[int | None]) -> int | None:
    return min(filter(None, sizes), default=None)


async def _size_in_refusal(probe: Probe, expected: int) -> int | None:
    """A server that cannot fit the cap says what it can fit, and any other writes a word or two."""
    greedy, lateness = probe.capped(2 * max(expected, CARD_CONTEXT_WINDOW)), None
    try:
        with suppress(EvalkitError):
            await greedy.complete([_SHORT_QUESTION], options=_STOP_AT_ONCE)
    except TimeoutError as error:
        lateness = error
    for refusal in greedy.failures:
        if refusal.stated_window:
            return refusal.stated_window
        # A limit on output says only that the window is no smaller.
        if refusal.stated_output_limit and refusal.stated_output_limit >= expected:
            return refusal.stated_output_limit
    if lateness:
        raise lateness
    return None


def revised(stated: Finding, long_prompt: Finding, expected: int) -> Finding:
    """What a long prompt has shown outranks what the server says."""
    shown = long_prompt.measured
    if (size := shown.get("window")) and size < stated.measured.get("tokens", size + 1):
        return _compared(size, "what became of a long prompt", expected)
    if (refused := shown.get("refused_tokens", expected)) < expected:
        return fault(f"a prompt of about {refused:,} tokens is refused", window_fix(expected))
    if stated.verdict is Verdict.UNKNOWN and long_prompt.verdict is Verdict.OK:
        if "tokens" in stated.measured and shown["prompt_tokens"] >= _NEARLY * expected:
            return _compared(stated.measured["tokens"], "the server and a long prompt", expected)
        return unknown(
            f"{stated.detail}; it holds at least {shown['prompt_tokens']:,} tokens",
            "Look it up, and set `context_window` for the endpoint in evalkit.yaml.",
        )
    return stated


def _compared(size: int, source: str, expected: int) -> Finding:
    stated = f"{size:,} tokens, according to {source}"
    if size >= expected:
        return ok(stated).having(tokens=size)
    wanted = "the card's is" if expected == CARD_CONTEXT_WINDOW else "expected are"
    own = "Raise `context_window` there. " if source == _SETTINGS else ""
    return fault(f"{stated}; {wanted} {expected:,}", own + window_fix(expected)).having(tokens=size)
