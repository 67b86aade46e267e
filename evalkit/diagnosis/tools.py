"""Two turns of tool use: whether calls are parsed, and whether their ids repeat."""

from collections import Counter

from evalkit.core.messages import Completion, Message, ToolSpec
from evalkit.core.text import one_line
from evalkit.diagnosis import findings
from evalkit.diagnosis.findings import OUT_OF_TOKENS, Finding, Findings, fault, ok, warning
from evalkit.diagnosis.probe import CALL_FAILURES, CHANCES, Probe, finding_of
from evalkit.endpoint.wire import is_json_object

_FIX = (
    "Start the server with `--tool-call-parser kimi_k3`, and vLLM with "
    "`--enable-auto-tool-choice` too."
)
_LOCKER = ToolSpec(
    "open_locker",
    "Open a locker and read the note in it.",
    {"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]},
)
_TASK = Message("user", "Open locker 7 with the tool, and do what the note in it says.")
_NOTE = "The note says: now open locker 12."


async def check_tools(probe: Probe) -> Findings:
    try:
        first = await _next_call(probe, [_TASK])
        if problem := _problem_with(first):
            return _without_ids(problem)
        results = [Message("tool", _NOTE, tool_call_id=c.id) for c in first.message.tool_calls]
        second = await _next_call(probe, [_TASK, first.message, *results])
    except CALL_FAILURES as error:
        return _without_ids(finding_of(error, _FIX))
    return {
        "tool_calls": ok("a call is parsed, and its result is accepted"),
        "tool_ids": _check_ids(first, second),
    }


async def _next_call(probe: Probe, messages: list[Message]) -> Completion:
    for _ in range(CHANCES):
        reply = await probe.complete(messages, [_LOCKER])
        if reply.finish_reason == "length" or not _problem_with(reply):
            break
    return reply


def _problem_with(reply: Completion) -> Finding | None:
    calls = reply.message.tool_calls
    if reply.finish_reason == "length":
        return OUT_OF_TOKENS
    if not calls:
        return fault(f"no call came, only the text {one_line(reply.message.text, 80)!r}", _FIX)
    for call in calls:
        if call.name != _LOCKER.name or not is_json_object(call.arguments):
            return fault(
                f"a call is garbled: {one_line(f'{call.name}({call.arguments})', 80)}", _FIX
            )
    return None


def _without_ids(calls: Finding) -> Findings:
    return {"tool_calls": calls, "tool_ids": findings.skipped("it needs working tool calls")}


def _check_ids(first: Completion, second: Completion) -> Finding:
    ids = Counter(call.id for reply in (first, second) for call in reply.message.tool_calls)
    [(commonest, uses)] = ids.most_common(1)
    if uses > 1:
        return warning(
            f"the id {one_line(commonest, 80)!r} is used for {uses} calls",
            "The gateway makes ids unique, but agents that call this server directly lose turns. "
            "Upgrade it: early K3 builds of vLLM and TokenSpeed count from 0 in each turn.",
        )
    if second.message.tool_calls:
        return ok("they differ from turn to turn")
    if second.finish_reason == "length":
        return OUT_OF_TOKENS
    return findings.unknown("the model made no second call")
