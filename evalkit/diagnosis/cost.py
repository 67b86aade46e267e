"""What the checks will consume, worked out before any call."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec

from evalkit.core.messages import Usage
from evalkit.diagnosis import call_rates, constraints, exercises, long_prompt, long_stream
from evalkit.diagnosis.terms import (
    OF_EARLY_CALLS,
    OF_FIRST_REPLY,
    OF_LATE_CALLS,
    OF_TOOLS,
    Terms,
)
from evalkit.endpoint.model import Role
from evalkit.endpoint.settings import CARD_CONTEXT_WINDOW

_SHORT_PROMPT, _WITH_IMAGE = 300, 600
_CHARACTERS_A_TOKEN = 3


class Expense(NamedTuple):
    """The calls that some checks share, if nothing has to be tried again."""

    checks: tuple[str, ...]
    calls: int
    prompt_tokens: int
    completion_tokens: int
    """If every reply runs to its cap."""
    cost: float | None
    """Without any discount for cached prompts. None if no price is set."""


def expenses(terms: Terms, model: Role, judges: Mapping[str, Role], cap: int) -> list[Expense]:
    def priced(role: Role, names: tuple[str, ...], calls: int, read: int, written: int) -> Expense:
        prices = role.settings.prices
        cost = prices.cost_of(Usage(calls, read, written)) if prices else None
        return Expense(tuple(filter(terms.wants, names)), calls, read, written, cost)

    found = [priced(model, *each) for each in _of_model(terms, model, cap)]
    for name, judge in judges.items():
        written = 2 * judge.sampling.get("max_tokens", cap)
        found.append(priced(judge, (name,), 2, 2 * _WITH_IMAGE, written))
    return [expense for expense in found if expense.checks]


def _of_model(
    terms: Terms, model: Role, cap: int
) -> Iterator[tuple[tuple[str, ...], int, int, int]]:
    """The checks, their calls, and the tokens that those read and write."""
    window = model.limits.context_window or CARD_CONTEXT_WINDOW
    of_tools = len(msgspec.json.encode(exercises.tools())) // _CHARACTERS_A_TOKEN + _SHORT_PROMPT
    alike = (
        (OF_FIRST_REPLY, 1, _SHORT_PROMPT),
        (("reasoning_replay",), 3, _SHORT_PROMPT),
        (OF_TOOLS, 2, _SHORT_PROMPT),
        (("user_images",), 1, _WITH_IMAGE),
        (("tool_images",), 1, _WITH_IMAGE),
        (("context_window",), 1, _SHORT_PROMPT),
        (OF_EARLY_CALLS, call_rates.EARLY_CALLS, of_tools),
        (OF_LATE_CALLS, call_rates.LATE_CALLS, of_tools + call_rates.late_tokens(window)),
        (("tool_choice",), constraints.CALLS, _SHORT_PROMPT),
        (("response_format",), constraints.CALLS, _SHORT_PROMPT),
    )
    for names, calls, each in alike:
        yield names, calls, calls * each, calls * cap
    longest = terms.long_prompt_window(model.limits.context_window) + long_prompt.SHORT_TOKENS
    yield ("long_prompt",), long_prompt.CALLS, longest, long_prompt.CALLS * cap
    streamed = long_stream.cap_for(terms.figures["long_stream"], window)
    yield ("long_stream",), 1, _SHORT_PROMPT, streamed
