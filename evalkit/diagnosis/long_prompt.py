"""Whether a prompt that nearly fills the window is taken, counted and read from end to end."""

import random
from dataclasses import dataclass
from typing import NamedTuple

from evalkit.core.errors import ContextOverflow
from evalkit.core.messages import Message
from evalkit.diagnosis.findings import OUT_OF_TOKENS, Finding, cut_short, fault, ok
from evalkit.diagnosis.probe import CHANCES, Probe
from evalkit.diagnosis.window import window_fix

FIX = (
    "Look for a crash or a lack of memory in the server's log, and for a limit on a request's size "
    "or time in every proxy (nginx: `client_max_body_size`, `proxy_read_timeout`)."
)
_TRUNCATION_FIX = (
    "Turn truncation off (SGLang: no `--allow-auto-truncate`; vLLM: no `truncate_prompt_tokens`), "
    "in every proxy too, and give the server a cache that holds the whole window."
)
_RECALL_FIX = (
    "Look for a proxy that shortens prompts, then at the server's RoPE scaling and the precision "
    "of its KV cache."
)
_DOORS = {"cellar": 0, "garden": 25, "kitchen": 50, "stable": 75, "attic": 100}
"""How far into the prompt each door's code is, in percent."""
_GOODS = ("nails", "rope", "salt", "wool", "tea", "glass", "soap", "rice")
_QUESTION = f"Give the code of each of these doors, from the list above: {', '.join(_DOORS)}."
CALLS, SHORT_TOKENS = 3, 5000
"""The calls, and the most tokens in the two short ones."""
_FEW_LINES, _SOME_LINES, _COUNTING_CAP = 8, 200, 16
_FILL = 0.99
"""A margin for lines that take more tokens than those which were counted."""
_LEAST_COUNTED = 0.97
_MOST_REFUSALS = 3


class _Ledger:
    """A stock list with five codes in it. The codes are new each time, so no cache has it."""

    def __init__(self, lines: int) -> None:
        codes = map(str, random.sample(range(100_000, 1_000_000), len(_DOORS)))
        self.codes = dict(zip(_DOORS, codes, strict=True))
        text = [
            f"Crate {100_000 + line * 7919 % 900_000} is full of {_GOODS[line % len(_GOODS)]}."
            for line in range(lines)
        ]
        for door, percent in reversed(_DOORS.items()):
            text.insert(lines * percent // 100, f"The {door} door's code is {self.codes[door]}.")
        self.messages = [Message("user", "\n".join([*text, "", _QUESTION]))]


class _Reading(NamedTuple):
    prompt_tokens: int
    missed: list[str]
    """The doors whose code the model never gave."""
    is_truncated: bool = False


@dataclass(frozen=True)
class _Scale:
    """The server's own count of a prompt's tokens, since there is no tokenizer here."""

    base: float
    per_line: float

    def tokens(self, lines: int) -> int:
        return round(self.base + self.per_line * lines)

    def lines(self, tokens: float) -> int:
        return max(0, int((tokens - self.base) / self.per_line))


async def check_long_prompt(probe: Probe, window: int) -> Finding:
    """A short list comes first. It gives the scale, and shows that the model can do the task."""
    lines = max(2 * _FEW_LINES, min(_SOME_LINES, min(window, probe.context_window) // 800 * 8))
    few = await probe.capped(_COUNTING_CAP).complete(_Ledger(_FEW_LINES).messages)
    short = await _read(probe, _Ledger(lines))
    if short.is_truncated:
        return OUT_OF_TOKENS
    if short.missed:
        return cut_short(
            "the model misses codes even in a short prompt, so a long one would show nothing",
            "Check the chat template, or pass --skip long_prompt for a weak model.",
        )
    per_line = (short.prompt_tokens - few.usage.prompt_tokens) / (lines - _FEW_LINES)
    if not few.usage.prompt_tokens or per_line < 2:
        return cut_short("the server does not count a prompt's tokens", "See the check `usage`.")
    return await _fill(probe, _Scale(short.prompt_tokens - per_line * lines, per_line), window)


async def _fill(probe: Probe, scale: _Scale, window: int) -> Finding:
    """After a refusal that states a smaller window, recall is tried in that one."""
    size, fill, refusal = window, _FILL, None
    for _ in range(_MOST_REFUSALS):
        reader = probe.capped(min(probe.sampling["max_tokens"], size // 8))
        lines = scale.lines(size * fill - reader.sampling["max_tokens"])
        sent = scale.tokens(lines)
        try:
            finding = _judged(await _read(reader, _Ledger(lines), sent), sent, size)
        except ContextOverflow as overflow:
            stated = reader.failures[-1].stated_window if reader.failures else None
            detail = f"a prompt of about {sent:,} tokens is refused ({overflow})"
            finding = fault(detail, window_fix(window))
            if stated is None:
                return refusal or finding.having(refused_tokens=sent)
            if stated < size:
                refusal, size = finding.having(window=stated), stated
            else:
                fill -= 0.04  # The scale was off.
        else:
            if refusal is None:
                return finding
            found = fault(f"{refusal.detail}; {finding.detail}", window_fix(window))
            return found.having(**{**refusal.measured, **finding.measured})
    return refusal or finding


async def _read(probe: Probe, ledger: _Ledger, sent: int = 0) -> _Reading:
    missed = list(_DOORS)
    for _ in range(CHANCES):
        reply = await probe.complete(ledger.messages)
        said, counted = reply.message.text + reply.message.reasoning, reply.usage.prompt_tokens
        missed = [door for door in missed if ledger.codes[door] not in said]
        is_truncated = bool(missed) and reply.finish_reason == "length"
        if not missed or is_truncated or _is_shortened(counted, sent):
            break
    return _Reading(counted, missed, is_truncated)


def _is_shortened(counted: int, sent: int) -> bool:
    return 0 < counted < sent * _LEAST_COUNTED


def _judged(reading: _Reading, sent: int, window: int) -> Finding:
    counted, found = reading.prompt_tokens, len(_DOORS) - len(reading.missed)
    recall = f"{found} of {len(_DOORS)} codes are recalled"
    where = f"from a prompt of {counted or sent:,} tokens, in a window of {window:,}"
    if reading.missed and _is_shortened(counted, sent):
        detail = f"the server silently cut a prompt of about {sent:,} tokens to {counted:,}"
        finding = fault(f"{detail}; {recall}", _TRUNCATION_FIX).having(window=counted)
    elif _is_shortened(counted, sent):
        detail = f"{recall}, but the server counted {counted:,} tokens of about {sent:,}"
        finding = fault(detail, _TRUNCATION_FIX)
    elif reading.is_truncated:
        finding = OUT_OF_TOKENS.after(f"{recall} {where}")
    elif reading.missed:
        places = ", ".join(f"{_DOORS[door]}%" for door in reading.missed)
        finding = fault(
            f"{recall} {where}; missed are those at {places} of its length", _RECALL_FIX
        )
    else:
        finding = ok(f"{recall} {where}")
    return finding.having(prompt_tokens=counted or sent, recalled=found)
