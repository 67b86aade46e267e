"""Whether reasoning comes out of the server, and gets back in."""

import secrets

from evalkit.core.messages import Completion, Message
from evalkit.diagnosis.findings import OUT_OF_TOKENS, Finding, Verdict, fault, ok, warning
from evalkit.diagnosis.probe import CHANCES, Probe, concluded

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


def check_reasoning(probe: Probe, reply: Completion) -> Finding:
    if "leaked_markup" in reply.incidents:
        return fault("it is left in the reply's text, or its markers are", _PARSER_FIX)
    if reply.message.reasoning.strip() and (field := probe.client.writer.dialect.reasoning_field):
        return ok(f"it comes in `{field}`")
    if reply.finish_reason != "stop":
        return OUT_OF_TOKENS
    return fault("the reply has none, in `reasoning_content` or in `reasoning`", _PARSER_FIX)


async def check_replay(probe: Probe) -> Finding:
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
    return fault(
        "reasoning that is sent back is dropped: the prompt does not grow with it", REPLAY_FIX
    )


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
