"""What refusals and early ends show of a server's window, and the cap that fits it."""

import re
from math import inf

from evalkit.core.messages import Usage
from evalkit.endpoint.failures import Failure

_WINDOW = re.compile(
    r"with (\d+) maximum context length|tokens > (\d+) maximum|\d \+ \d+ > (\d+)"
    r"|`max_new_tokens` must be <= (\d+)|input length should be \[1, (\d+)"
    r"|(?:context[ _](?:length|window|size)|(?:token|configured) limit|tokens allowed|n_ctx"
    r"|(?:model|maximum prompt|allowed|allowed input) length|max_(?:model_len|seq_len|num_tokens))"
    r"(?:(?! by | exceeds )[^\d.;:]){0,25}:? ?(\d{3,})\b"
    r"(?! (?:tokens )?(?:>|exceeds))",
    re.I,
)
_OUTPUT_LIMIT = re.compile(
    r"supports at most (\d+) completion|> (\d+), which is the maximum allowed number of output"
    r"|max_tokens: \d+ > (\d+)|range of max_tokens is \[1, (\d+)"
    r"|max_(?:completion_)?tokens`? must be less than or equal to `?(\d+)",
    re.I,
)
_PROMPT_SIZE = re.compile(
    r"(\d+) (?:tokens )?(?:in the messages|from the input|input tokens|of text input|`inputs`)"
    r"|(?:input|prompt|request)(?: length| token count)? \((?:length )?(\d+)"
    r"|messages resulted in (\d+)|(\d+) tokens > \d+ maximum|(\d+) \+ \d+ > \d",
    re.I,
)
_REQUESTED = re.compile(r"requested\D{0,15}(\d+)", re.I)
_BLAMES_CAP = re.compile(r"max_(completion_|new_)?tokens|completion|output tokens", re.I)
# Servers keep a few tokens of the window for themselves.
_SLACK = 8
# No server is run with less, so a reply that ends sooner has had its tokens miscounted.
_LEAST_LIMIT = 500


def stated_limits(words: str) -> tuple[int | None, int | None]:
    """The window and the limit on output, where a refusal states them."""
    size = _number(_WINDOW, words)
    return size and rounded(size), _number(_OUTPUT_LIMIT, words)


def is_credible(size: int, most_seen: int) -> bool:
    """Whether a refusal's number can be the window. A round one may be a restarted server's."""
    return size >= most_seen or _is_round(size)


def shown_by_cut(
    usage: Usage, cap: int, known_window: int | None, most_seen: int
) -> tuple[int | None, int | None]:
    """The window or else the limit on output that has ended a reply short of its cap.

    People set limits on output, so those are round numbers. `most_seen` is the most tokens that
    another call has held, which no window can be below.
    """
    output = usage.completion_tokens
    if (usage.reasoning_tokens or 0) > output:  # Some providers count the thought apart.
        output += usage.reasoning_tokens or 0
    total = usage.prompt_tokens + output
    is_explained = output >= cap - _SLACK or total + _SLACK >= (known_window or inf)
    if is_explained or usage.unmetered_calls or total < _LEAST_LIMIT:
        return None, None
    is_chosen = not (output % 50 and output % 64 and (output + 1) % 1024) and not _is_round(total)
    if is_chosen or total + _SLACK < most_seen:
        return None, output or None
    return rounded(total), None


def cap_that_fits(overflow: Failure, cap: int, estimated_prompt: int) -> int | None:
    """A smaller output cap to try; None if the prompt alone is too long."""
    size, words = _number(_WINDOW, overflow.words), overflow.words
    if size and (prompt := _number(_PROMPT_SIZE, words)):
        # Older vLLM stops counting at the first token too many, so it gives only a lower bound.
        is_bound = prompt + cap <= size + 1 and prompt < size
        room = (cap * 3 // 4 if cap > 8192 else cap // 2) if is_bound else size - prompt
    elif size and (requested := _number(_REQUESTED, words) or 0) > cap:
        room = size - (requested - cap)
    elif size and cap >= size:
        room = max(size - estimated_prompt, size // 8)
    elif cap > 2048 and (_BLAMES_CAP.search(words) or (size and estimated_prompt + cap > size)):
        room = cap // 2
    else:
        return None
    return room if 0 < room < cap else None


def _number(pattern: re.Pattern[str], words: str) -> int | None:
    found = pattern.search(words)
    return int(next(filter(None, found.groups()))[:12]) if found else None


def _is_round(tokens: int) -> bool:
    return not (tokens % 256 and tokens % 500)


def rounded(tokens: int) -> int:
    """The round size that a server means, if this is just below one."""
    return next((it for it in range(tokens, tokens + _SLACK) if _is_round(it)), tokens)
