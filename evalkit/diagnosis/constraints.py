"""Whether the server enforces `tool_choice` and `response_format`.

Each prompt leads the model the other way, so that a server which ignores the option fails.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from evalkit.core import markup
from evalkit.core.messages import Completion, Message, ToolSpec
from evalkit.core.text import one_line
from evalkit.diagnosis.call_rates import breach_of
from evalkit.diagnosis.findings import OUT_OF_TOKENS, Finding, Verdict, cut_short, fault, ok
from evalkit.diagnosis.probe import Probe, concluded

_TRIES = 3
_CHOICE_FIX = (
    "Upgrade the server, start it with `--tool-call-parser kimi_k3`, and have every proxy pass "
    "`tool_choice` on. Agent programs use it to ask for a summary or to force a call."
)
_FORMAT_FIX = (
    "Start the server with a grammar backend such as xgrammar and with `--reasoning-parser "
    "kimi_k3`, and have every proxy pass `response_format` on."
)
_TIDE = ToolSpec(
    "read_tide_gauge",
    "Read the present height of the water in a harbour.",
    {"type": "object", "properties": {"harbour": {"type": "string"}}, "required": ["harbour"]},
)
_BIRD = {
    "type": "object",
    "properties": {
        "common_name": {"type": "string"},
        "span_in_cm": {"type": "integer"},
        "haunt": {"type": "string", "enum": ["coast", "wood", "town", "elsewhere"]},
    },
    "required": ["common_name", "span_in_cm", "haunt"],
    "additionalProperties": False,
}


class _Case(NamedTuple):
    prompt: str
    tools: Sequence[ToolSpec]
    options: Mapping[str, Any]
    breach: Callable[[Completion], str | None]


def _any_call(reply: Completion) -> str | None:
    if reply.message.tool_calls:
        return "a tool was called"
    return "a call was left in the text" if markup.has_call(reply.message.text) else None


def _no_call(reply: Completion) -> str | None:
    text = one_line(reply.message.text, 80)
    return None if reply.message.tool_calls else f"no call came, only the text {text!r}"


_CHOICES = {
    "none": _Case(
        "Read the tide gauge in Whitby for me.", [_TIDE], {"tool_choice": "none"}, _any_call
    ),
    "required": _Case("Wish me good morning.", [_TIDE], {"tool_choice": "required"}, _no_call),
}
_FORMATS = {
    # Some servers refuse this format unless the prompt has the word JSON.
    "json_object": _Case(
        "In one sentence, what is JSON used for?",
        [],
        {"response_format": {"type": "json_object"}},
        lambda reply: breach_of({"type": "object"}, reply.message.text),
    ),
    "json_schema": _Case(
        "Tell me briefly about the puffin.",
        [],
        {
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "bird", "strict": True, "schema": _BIRD},
            }
        },
        lambda reply: breach_of(_BIRD, reply.message.text),
    ),
}
CALLS = 2 * _TRIES
"""Of each of the two checks."""


async def check_tool_choice(probe: Probe) -> Finding:
    return await _check(probe, _CHOICES, _CHOICE_FIX)


async def check_response_format(probe: Probe) -> Finding:
    return await _check(probe, _FORMATS, _FORMAT_FIX)


async def _check(probe: Probe, cases: Mapping[str, _Case], fix: str) -> Finding:
    tried = await asyncio.gather(*(concluded(_try(probe, it, fix), fix) for it in cases.values()))
    detail = "; ".join(f"`{name}`: {it.detail}" for name, it in zip(cases, tried, strict=True))
    if any(finding.verdict is Verdict.FAULT for finding in tried):
        return fault(detail, fix)
    for finding in tried:
        if finding.verdict is not Verdict.OK:
            return cut_short(detail, finding.fix or "Try again.")
    return ok(detail)


async def _try(probe: Probe, case: _Case, fix: str) -> Finding:
    """A server that enforces an option never slips, so there is no second chance."""
    for _ in range(_TRIES):
        reply = await probe.complete([Message("user", case.prompt)], case.tools, case.options)
        if reply.finish_reason == "length":
            return OUT_OF_TOKENS
        if reply.finish_reason == "content_filter":
            return cut_short("the provider filtered the reply", "Try again.")
        if breach := case.breach(reply):
            return fault(breach, fix)
    return ok(f"obeyed {_TRIES} times of {_TRIES}")
