"""Whether reasoning comes out of the server, and gets back in."""

import secrets
from contextlib import suppress

from msgspec.structs import replace

from evalkit.core.errors import RequestRefused
from evalkit.core.messages import Completion, Message, ToolSpec
from evalkit.diagnosis.findings import OUT_OF_TOKENS, Finding, Verdict, fault, ok, unknown, warning
from evalkit.diagnosis.probe import CHANCES, Probe, concluded
from evalkit.endpoint.failures import Kind

REPLAY_FIX = (
    "Serve the model with its own chat template (no `--chat-template`) and `--reasoning-parser "
    "kimi_k3` on a current release, and have every proxy keep `reasoning_content` in requests."
)
_PARSER_FIX = "Start vLLM, SGLang or TokenSpeed with `--reasoning-parser kimi_k3`."
_MUSING = (
    "Any five digits will do for this, as long as they are neither round nor in a row. "
    "I will leave them out of my reply for now, and give them when the user asks for them. "
)
# The musing is over 30 tokens in any vocabulary.
_LEAST_RISE = 20
_COUNTING_CAP = 16
_DROPPED = "reasoning that is sent back is dropped: the prompt does not grow with it"
_SIGNED_FIX = "Have every proxy pass reasoning on unchanged, or call the provider directly."
_PUZZLE = Message(
    "user",
    "The safe's code is the smallest prime above 400 whose digits add up to 17. Work it out, and "
    "then enter it with the tool.",
)
_KEYPAD = ToolSpec(
    "enter_code",
    "Enter a code on the safe's keypad.",
    {"type": "object", "properties": {"code": {"type": "integer"}}, "required": ["code"]},
)


def check_reasoning(probe: Probe, reply: Completion) -> Finding:
    if "leaked_markup" in reply.incidents:
        return fault("it is left in the reply's text, or its markers are", _PARSER_FIX)
    if reply.message.reasoning.strip() and (field := probe.client.writer.dialect.reasoning_field):
        return ok(f"it comes in `{field}`")
    if reply.message.signed:
        return ok("it comes in blocks, which are sent back as they are")
    if reply.finish_reason != "stop":
        return OUT_OF_TOKENS
    if probe.client.settings.chosen_api != "chat":
        return warning(
            "the reply has none, though a model may skip it for so easy a question",
            f"See `reasoning_replay`, which asks a harder one. For K3.1: {_PARSER_FIX}",
        )
    fix = probe.better_api() or _PARSER_FIX
    return fault("the reply has none, in `reasoning_content` or in `reasoning`", fix)


async def check_replay(probe: Probe) -> Finding:
    if probe.client.writer.dialect.signs_reasoning:
        return await concluded(_check_signed_replay(probe), _SIGNED_FIX)
    return await _check_planted_replay(probe)


async def _check_signed_replay(probe: Probe) -> Finding:
    """No reasoning can be planted, so the model's own is sent back, and then withheld."""
    for _ in range(CHANCES):
        reply = await probe.complete([_PUZZLE], [_KEYPAD])
        if reply.finish_reason == "length":
            return OUT_OF_TOKENS
        if reply.message.signed and reply.message.tool_calls:
            break
    else:
        return unknown("no reply had both reasoning and a tool call", _SIGNED_FIX)
    whole = await _prompt_tokens_after(probe.capped(_COUNTING_CAP), reply.message)
    counter, bare = probe.capped(_COUNTING_CAP), 0
    with suppress(RequestRefused):
        bare = await _prompt_tokens_after(
            counter, replace(reply.message, signed=None, reasoning="")
        )
    if any(failure.kind is Kind.BAD_REQUEST for failure in counter.failures):
        return ok("the model's own reasoning is taken back, and a turn without it is refused")
    if not (whole and bare):
        return unknown("the model's own reasoning is taken back, but no tokens are counted")
    if whole > bare:
        return ok(f"the prompt grows by {whole - bare} tokens with the model's own reasoning")
    return fault(_DROPPED, _SIGNED_FIX)


async def _prompt_tokens_after(probe: Probe, turn: Message) -> int:
    results = [Message("tool", "The safe opens.", tool_call_id=it.id) for it in turn.tool_calls]
    return (await probe.complete([_PUZZLE, turn, *results], [_KEYPAD])).usage.prompt_tokens


async def _check_planted_replay(probe: Probe) -> Finding:
    ticket = str(10_000 + secrets.randbelow(90_000))
    planted = _conversation(f"{_MUSING}The ticket number is {ticket}.")
    # Not an empty reasoning, which some servers refuse.
    rise = await _rise_in_prompt_tokens(probe, _conversation("Fine."), planted)
    recall = await concluded(_recall(probe, planted, ticket), REPLAY_FIX)
    if rise is None:
        return recall
    if rise >= _LEAST_RISE:
        detail = f"the prompt grows by {rise} tokens; {recall.detail}"
        return Finding(recall.verdict, detail, recall.fix, recall.is_cut_short)
    if recall.verdict is Verdict.OK:
        return warning(
            f"{recall.detail}, but is not counted in the prompt's tokens",
            "Do not rely on this server's token counts, or on costs worked out from them.",
        )
    return fault(_DROPPED, probe.better_api() or REPLAY_FIX)


def _conversation(reasoning: str) -> list[Message]:
    """The reasoning is before the last user turn, where chat templates tend to drop it."""
    return [
        Message("user", "Think of a five-digit ticket number. Do not tell me yet."),
        Message("assistant", "I have one.", reasoning),
        Message("user", "Now tell me the ticket number that you thought of. Digits only."),
    ]


async def _rise_in_prompt_tokens(
    probe: Probe, short: list[Message], long: list[Message]
) -> int | None:
    counter = probe.capped(_COUNTING_CAP)
    before, after = [(await counter.complete(each)).usage.prompt_tokens for each in (short, long)]
    return after - before if before and after else None


async def _recall(probe: Probe, planted: list[Message], ticket: str) -> Finding:
    for _ in range(CHANCES):
        reply = await probe.complete(planted)
        if ticket in reply.message.text + reply.message.reasoning:
            return ok("a number planted in earlier reasoning is recalled")
        if reply.finish_reason != "stop":
            return OUT_OF_TOKENS
    return fault("a number planted in earlier reasoning is not recalled", REPLAY_FIX)
