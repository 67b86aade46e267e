"""What a server's refusal or reply means. To teach evalkit a new one, add a line to a table."""

import json
import re
import time
from collections.abc import Collection, Container, Iterator, Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from msgspec.structs import replace

from evalkit.core import markup
from evalkit.core.messages import Completion, FinishReason, Message, Usage
from evalkit.core.results import Incident
from evalkit.core.secrets import redact_server_message
from evalkit.core.text import one_line
from evalkit.endpoint import window
from evalkit.endpoint.failures import Failure, Kind
from evalkit.endpoint.providers import SERVERS_DEFAULT
from evalkit.endpoint.wire import is_json_object

_IN_STREAM = 0
"""The status of an error inside a stream that names none."""
_ANY, _4XX = range(1000), range(400, 500)
_TOO_LONG = (
    r"maximum (?:context|model|prompt) length|context[ _](?:length|window)[ _]?exceeded"
    r"|(?:exceed\w*|(?:longer|greater|larger) than)[^.]{0,40}"
    r"(?:context[ _](?:length|window|size|limit)|max_model_len|max_seq_len|max_num_tokens)"
    r"|context (?:length is only|window exceeds)|ContextWindowExceeded|prompt exceeds max length"
    r"|input tokens exceed the configured limit"
    r"|(?:prompt|input|token length) (?:is )?too long|exceeded model token limit"
    r"|exceeds the maximum (?:allowed (?:input )?length|number of tokens)"
    r"|reduce the length of the messages|`max_new_tokens` must be <=|range of input length"
    r"|supports at most \d+ completion|maximum allowed number of output tokens"
    r"|max_tokens: \d+ > \d|range of max_tokens is"
)
_NO_MONEY = (
    r"credit balance is too low|reached your specified[\w ]* usage limits|billing_hard_limit"
    r"|billing_not_active|credits are depleted|spending (?:cap|limit)|budget has been exceeded"
    r"|budget_exceeded|key limit exceeded"
)
_BAD_KEY = (
    r"API[ _]key[ _](?:not valid|invalid|expired)|pass a valid API key|(?:incorrect|invalid)[ _]api"
    r"[ _]key|organization has been disabled|no_db_connection"
)
_NO_MODEL = (
    r"model_(?:not_found|decommissioned)|model not (?:found|exist)|not a valid model id"
    r"|supported api model names|invalid model name|unknown model"
)
_FLAGGED = (
    r"content_filter|content_?policy|considered high risk|content filtering policy"
    r"|violating our usage policy|code=(?:\w+_policy|\w+_policy_violation);"
    r"|limited access to this content for safety reasons"
)

# The first line whose statuses and words both fit says what a refusal means.
REFUSALS: tuple[tuple[Container[int], str, Kind], ...] = (
    ({402}, "", Kind.QUOTA),
    (_ANY, r"exceeded_current_quota|insufficient_quota|insufficient balance", Kind.QUOTA),
    (_ANY, _NO_MONEY, Kind.QUOTA),
    ({429}, r"try again in [\d.]+m?s\b", Kind.BUSY),  # A day's limit that frees up as time passes.
    ({429}, r"\b[TR]PD\b|per.?day|daily (?:limit|quota)", Kind.DAILY_LIMIT),
    (_4XX, r"(?:use|only supported in) /?v1/responses", Kind.OTHER_API),
    (_ANY, r"context size has been exceeded", Kind.TRANSIENT),  # llama.cpp's shared cache is full.
    (_ANY, _TOO_LONG, Kind.OVERFLOW),  # Proxies wrap it in any status.
    ({429, 529}, "", Kind.BUSY),
    ({401}, "", Kind.KEY),
    ({400, _IN_STREAM}, _BAD_KEY, Kind.KEY),
    ({400, 403, _IN_STREAM}, _NO_MODEL, Kind.NOT_FOUND),
    ({404}, r"items are not persisted", Kind.BAD_REQUEST),  # It means a reasoning item.
    ({404, 405, 410, *range(300, 400)}, "", Kind.NOT_FOUND),
    ({408, 504, 524}, "", Kind.SILENT),
    ({409, 425, 499}, "", Kind.TRANSIENT),
    (_4XX, _FLAGGED, Kind.FILTERED),
    ({_IN_STREAM}, r"(?:type|code)=content_(?:filter|policy)|considered high risk", Kind.FILTERED),
    ({403, 407}, "", Kind.KEY),
    (_4XX, r"context[ _](?:length|window|size)|max_model_len", Kind.OVERFLOW),
    (_4XX, "", Kind.BAD_REQUEST),
    ({502, 503}, "", Kind.DOWN),
    (_ANY, "", Kind.TRANSIENT),
)

# Refusals that another form of the request avoids, each with that field of `wire.Dialect`.
REMEDIES = {
    r"duplicate field .?reasoning": "takes_one_reasoning_key",
    r"system.? (?:messages?|prompts?|role)|role.{0,4}system|must alternate": (
        "takes_one_system_message"
    ),
    r"verified to generate reasoning summaries|param=reasoning\.summary": "refuses_summaries",
    r"response_format\.type: input should be .{1,2}json_schema": "lacks_json_mode",
    r"missing a thought_signature": "needs_signed_calls",
}

# Refusals of a sampling setting as such. `value` is the one that the server allows.
_SETTING = r"[`'\"\\]{0,4}(?P<name>temperature|top_p)[`'\"\\]{0,4}"
_VALUE = r"(?P<value>\d+(?:\.\d+)?)"
FIXED_SAMPLING = (
    rf"invalid {_SETTING}: only {_VALUE} is allowed",
    rf"{_SETTING} does not support .{{1,40}} only the default \({_VALUE}\)",
    rf"{_SETTING} may only be set to {_VALUE}",
    rf"only {_SETTING}={_VALUE} is supported",
    rf"{_SETTING} is (?:not supported with|deprecated for) this model",
    rf"{_SETTING} (?:cannot both be specified|must be [\w. ]*unset when thinking)",
    rf"does not support {_SETTING}=",
    rf"only supports (?:logprobs, )?{_SETTING}(?:, top_logprobs)? when reasoning.effort",
)

# What the other APIs call a setting when they refuse it.
_OTHER_NAMES = {
    "reasoning_effort": ("effort", "adaptive_thinking", "thinking_type"),
    "response_format": ("text_format", "output_config_format", "output_format"),
}

# Any other, such as `abort`, `error` or `server_interrupted`, is the server's failure.
FINISH_REASONS: dict[FinishReason, str] = {
    "stop": r"stop(?:_sequence|_token|_word)?|eos(?:_token)?|end(?:_turn)?|completed?"
    r"|.*malformed_function_call",
    "tool_calls": r"tool_(?:calls?|use)|function_call",
    "length": r"(?:model_)?length|max_(?:output_)?tokens|model_context_window_exceeded"
    r"|repetition\w*",
    "content_filter": r"content_filter.*|(?:image_)?(?:safety|prohibited_content|recitation)"
    r"|blocklist|spii|refusal|sensitive|guardrail_intervened",
}
# If this many tokens have left nothing to show, a parser has swallowed a call.
_SWALLOWED_TOKENS = 16
_ANNOUNCES_CALL = re.compile(
    r"(?::|\b(?:I['’]ll|I will|I['’]m going to|let['’]s|let me(?! know))\b(?:[^.\n]|\.\S)*\.*)\Z",
    re.I,
)

_WAIT_IN_MESSAGE = re.compile(r"(?:try again|retry) (?:after|in) (\d+(?:\.\d+)?) ?s", re.I)
_THOUSANDS_SEPARATOR = re.compile(r"(?<=\d),(?=\d{3}\b)")
# Validators go on to quote the request, whose words say nothing about the refusal.
_QUOTED_REQUEST = re.compile(r"""(?:['"]input\\?['"]: ?|input_value=).*""", re.S)


def read_refusal(
    status: int | None, body: bytes, headers: Mapping[str, str], implied: int | None = None
) -> Failure:
    """`status` is None for an error inside a stream, whose body may give or imply one."""
    text, words, code = _read_body(body)
    text, words = (_THOUSANDS_SEPARATOR.sub("", it) for it in (text, words))
    number = min(status or code or implied or _IN_STREAM, 999)
    kind = next(it for fit, said, it in REFUSALS if number in fit and re.search(said, words, re.I))
    origin, quote = f"HTTP {status}" if status else "error in the stream", f": {text}"
    failure = Failure(kind, origin + quote, status=status, words=words, quote=quote)
    if kind in (Kind.BUSY, Kind.TRANSIENT, Kind.SILENT, Kind.DOWN):
        failure.retry_after = _retry_after(headers, text)
        failure.kind = kind if failure.retry_after is None else Kind.BUSY
    elif kind in (Kind.OVERFLOW, Kind.BAD_REQUEST):
        failure.stated_window, failure.stated_output_limit = window.stated_limits(words)
    return failure


def remedies(failure: Failure) -> list[str]:
    return [field for said, field in REMEDIES.items() if re.search(said, failure.words, re.I)]


def fixed_sampling(failure: Failure, sent: Collection[str]) -> dict[str, float | str]:
    """The setting among those sent that must be left out, with the value that then holds."""
    for said in FIXED_SAMPLING:
        found = re.search(said, failure.words, re.I)
        if found and (name := found["name"].lower()) in sent:
            value = found.groupdict().get("value")
            return {name: float(value) if value else SERVERS_DEFAULT}
    return {}


def named_setting(failure: Failure, settings: Collection[str]) -> str | None:
    words = re.sub(r"[\W_]+|^|$", "_", failure.words.lower())
    for name, others in _OTHER_NAMES.items():
        if name in settings and any(other in words for other in others):
            return name
    return next((name for name in settings if f"_{name}_" in words), None)


def has_void_signature(failure: Failure) -> bool:
    """Whether the turns before some reasoning have changed since it was signed."""
    return "bound to a different conversation" in failure.words


def cannot_force_a_call(failure: Failure) -> bool:
    said = r"tool_choice forces tool use|any\W+are not supported|does not support forced tool use"
    return bool(re.search(said, failure.words))


def may_work_on_responses(failure: Failure) -> bool:
    return "'reasoning_effort' does not support 'max'" in failure.words


def is_retired(failure: Failure) -> bool:
    said = r"deprecated|decommissioned|retired|shut down|no longer available"
    return bool(re.search(said, failure.words, re.I))


def read_reply(
    message: Message,
    reason: str | None,
    usage: Usage,
    *,
    tools: Collection[str],
    thinks: bool,
    reports_usage: bool,
) -> Completion:
    """The reply proper and its incidents. Raises a `Failure` if it is no result of the model's."""
    if reason is None:
        raise Failure(Kind.BROKEN_STREAM, "the stream ended without a finish reason")
    ends = (end for end, said in FINISH_REASONS.items() if re.fullmatch(said, reason, re.I))
    if (end := next(ends, None)) is None:
        shown = one_line(reason, 80)
        raise Failure(Kind.BROKEN_STREAM, f"the stream ended with finish reason '{shown}'")
    is_mute = not (message.text.strip() or message.tool_calls)
    is_empty = is_mute and not message.reasoning.strip()
    has_call = "malformed" in reason.lower() or _has_unparsed_call(message, tools)
    should_have_tokens = end == "stop" or (end == "length" and not usage.unmetered_calls)
    if is_empty and should_have_tokens and not (usage.completion_tokens or has_call):
        raise Failure(Kind.TRANSIENT, "the reply was empty, and had no tokens")
    if is_mute and end == "stop" and reports_usage and usage.unmetered_calls and not has_call:
        # LiteLLM ends a stream that has broken off with a `stop` of its own.
        raise Failure(Kind.BROKEN_STREAM, "the stream ended in a thought, with no token count")

    incidents: list[Incident] = []
    if tools and (has_call or (end == "stop" and _has_lost_call(message, usage))):
        incidents.append("unparsed_tool_call")
    if end == "tool_calls" and not message.tool_calls:
        if not incidents:
            raise Failure(Kind.BROKEN_STREAM, "the server announced tool calls but sent none")
        end = "stop"
    if proper := _without_markers(message):
        message = proper
        incidents.append("leaked_markup")
    elif thinks and end == "length" and not (message.reasoning or message.tool_calls):
        # Some parsers know a thought only by its end, so one that is cut arrives as text.
        message = replace(message, content="", reasoning=message.text)
    return Completion(message, end, usage, tuple(incidents))


def _has_unparsed_call(message: Message, tools: Collection[str]) -> bool:
    """Whether a call's markup is in the text, in the thought, or in a call that it has broken."""
    calls = message.tool_calls
    broken = [it.arguments for it in calls if not is_json_object(it.arguments)]
    if any(map(markup.has_call, (message.text, message.reasoning, *broken))):
        return True
    if calls:
        return any(it.name not in tools and re.search(r"<[|｜/]|[|｜]>", it.name) for it in calls)
    return markup.ends_in_bare_call(message.text, tools)


def _has_lost_call(message: Message, usage: Usage) -> bool:
    """Whether tokens are missing from a reply that says nothing, or says that a call comes next.

    Without a tokenizer their number is a guess, which is low for the first and high for the second.
    """
    # What is shown of signed reasoning may be a summary, which says nothing of its length.
    if message.tool_calls or (message.signed and usage.reasoning_tokens is None):
        return False
    if not (text := message.text.strip()):
        shown = usage.reasoning_tokens or len(message.reasoning.split())
    elif _ANNOUNCES_CALL.search(text[-300:]):
        thought = usage.reasoning_tokens or len(message.reasoning.encode()) // 3
        shown = thought + len(text.encode()) // 3
    else:
        return False
    return usage.completion_tokens - shown >= _SWALLOWED_TOKENS


def _without_markers(message: Message) -> Message | None:
    """With its thought and its reply each in its own field. `None` if they were already."""
    if parts := markup.split(message.text):
        return replace(message, content=parts.reply, reasoning=message.reasoning + parts.thought)
    if message.text.strip() or message.tool_calls or not markup.split(message.reasoning):
        return None
    # The parser has missed the thought's end, and has taken the reply for more of it.
    parts = markup.split(f"<think>{message.reasoning}")
    return parts and replace(message, content=parts.reply, reasoning=parts.thought)


def _read_body(body: bytes) -> tuple[str, str, int | None]:
    """The message, all of the body's words, and the status that it names."""
    text = redact_server_message(body[:100_000].decode(errors="replace"))
    try:
        parsed = json.loads(text)
        words = " ".join(_QUOTED_REQUEST.sub("", it) for it in _words_of(parsed))
    except (ValueError, RecursionError):
        plain = re.sub(r"<[^<>]*>", " ", text)
        return one_line(plain, 200) or "no message", _QUOTED_REQUEST.sub("", plain), None
    first = parsed[0] if parsed and isinstance(parsed, list) else parsed
    error = first.get("error", first) if isinstance(first, dict) else first
    if not isinstance(error, dict):
        error = {"message": error}
    message = str(error.get("message") or error.get("detail") or text)
    if error.get("param") and str(error["param"]) not in message:
        message += f" ({error['param']})"
    code = str(error.get("code"))
    status = int(code) if re.fullmatch(r"[45]\d\d", code) else None
    return one_line(redact_server_message(message), 500), words, status


def _words_of(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _words_of(inner, name) if name != "input" else ()
    elif isinstance(value, list):
        for inner in value:
            yield from _words_of(inner, key)
    elif value is not None:
        yield f"{key}={value};"


def _retry_after(headers: Mapping[str, str], message: str) -> float | None:
    if given := headers.get("retry-after", "").strip():
        if re.fullmatch(r"\d+(\.\d+)?", given):
            return float(given)
        try:
            return max(0.0, parsedate_to_datetime(given).timestamp() - time.time())
        except ValueError:
            pass
    found = _WAIT_IN_MESSAGE.search(message)
    return float(found[1]) if found else None
