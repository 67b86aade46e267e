"""What a server's refusal means."""

import json
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from enum import Enum, auto

from evalkit.core.secrets import redact_server_message
from evalkit.core.text import one_line


class Kind(Enum):
    UNREACHABLE = auto()
    TRANSIENT = auto()
    BROKEN_STREAM = auto()
    DOWN = auto()
    """A proxy says that the server behind it is."""
    SILENT = auto()
    BUSY = auto()
    """Every call should wait, not only this one."""
    KEY = auto()
    NOT_FOUND = auto()
    QUOTA = auto()
    OVERFLOW = auto()
    FILTERED = auto()
    BAD_REQUEST = auto()


@dataclass
class Failure(Exception):
    kind: Kind
    message: str
    retry_after: float | None = None
    status: int | None = None
    stated_window: int | None = None
    stated_output_limit: int | None = None


_BY_STATUS = {408: Kind.SILENT, 502: Kind.DOWN, 503: Kind.DOWN, 504: Kind.SILENT}
_QUOTA = re.compile(r"exceeded_current_quota|insufficient_quota|insufficient balance", re.I)
_FILTERED = re.compile(r"content_filter|content_policy|considered high risk", re.I)
_OVERFLOW = re.compile(
    r"context[ _](length|window)|token length too long|exceeded model token limit"
    r"|prompt is too long|maximum model length|max_model_len|supports at most \d+ completion",
    re.I,
)
_WAIT_IN_MESSAGE = re.compile(r"(?:try again|retry) (?:after|in) (\d+(?:\.\d+)?) ?s", re.I)
_WINDOW = re.compile(
    r"(?:context (?:length|window)|token limit|model length|max_model_len)\D{0,25}(\d{3,})", re.I
)
_OUTPUT_LIMIT = re.compile(r"supports at most (\d+) completion", re.I)
_THOUSANDS_SEPARATOR = re.compile(r"(?<=\d),(?=\d{3}\b)")
_PROMPT_SIZE = re.compile(
    r"(\d+) (?:tokens )?(?:in the messages|from the input|input tokens)"
    r"|(?:input|prompt) \((?:length )?(\d+)|messages resulted in (\d+)",
    re.I,
)
_REQUESTED = re.compile(r"requested\D{0,15}(\d+)", re.I)
_BLAMES_CAP = re.compile(r"max_(completion_|new_)?tokens|completion|output tokens", re.I)
_FIXED_VALUE = re.compile(r"invalid (temperature|top_p): only (\d+(?:\.\d+)?) is allowed", re.I)


def classify(status: int | None, body: bytes, headers: Mapping[str, str]) -> Failure:
    """`status` is None for an error inside a stream, whose body may give one."""
    text, labels, code = _read_body(body)
    text = _THOUSANDS_SEPARATOR.sub("", text)
    message = f"HTTP {status}: {text}" if status else f"error in the stream: {text}"
    kind, wait = _kind_of(status or code or 500, f"{labels} {text}"), None
    if kind in (Kind.BUSY, Kind.TRANSIENT, *_BY_STATUS.values()):
        wait = _retry_after(headers, text)
    window, output_limit = _number(_WINDOW, message), _number(_OUTPUT_LIMIT, message)
    return Failure(kind if wait is None else Kind.BUSY, message, wait, status, window, output_limit)


def _kind_of(status: int, evidence: str) -> Kind:
    if status == 402 or _QUOTA.search(evidence):
        return Kind.QUOTA
    if status == 401 or (status == 403 and not _FILTERED.search(evidence)):
        return Kind.KEY
    if status in (404, 405) or 300 <= status < 400:
        return Kind.NOT_FOUND
    if status != 429 and _FILTERED.search(evidence):
        return Kind.FILTERED
    if status in (429, 529):
        return Kind.BUSY
    if status in (408, 409, 425) or status >= 500:
        return _BY_STATUS.get(status, Kind.TRANSIENT)
    return Kind.OVERFLOW if _OVERFLOW.search(evidence) else Kind.BAD_REQUEST


def _read_body(body: bytes) -> tuple[str, str, int | None]:
    """The message, the words that label it, and the status that it names."""
    text = redact_server_message(body[:100_000].decode(errors="replace"))
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError):
        return one_line(re.sub(r"<[^<>]*>", " ", text), 200) or "no message", "", None
    error = parsed.get("error", parsed) if isinstance(parsed, dict) else parsed
    if not isinstance(error, dict):
        error = {"message": error}
    message = str(error.get("message") or error.get("detail") or text)
    if error.get("param") and str(error["param"]) not in message:
        message += f" ({error['param']})"
    code = error.get("code")
    return (
        one_line(redact_server_message(message), 500),
        f"{error.get('type')} {code}",
        code if isinstance(code, int) and 400 <= code < 600 else None,
    )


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


def fixed_sampling_value(message: str) -> tuple[str, float] | None:
    found = _FIXED_VALUE.search(message)
    return (found[1].lower(), float(found[2])) if found else None


def _number(pattern: re.Pattern[str], message: str) -> int | None:
    found = pattern.search(message)
    return int(found[1]) if found else None


def cap_that_fits(overflow: Failure, cap: int, estimated_prompt: int) -> int | None:
    """A smaller output cap to try; None if the prompt alone is too long."""
    window, message = overflow.stated_window, overflow.message
    if window and (found := _PROMPT_SIZE.search(message)):
        room = window - int(next(filter(None, found.groups())))
    elif window and (found := _REQUESTED.search(message)) and int(found[1]) > cap:
        room = window - (int(found[1]) - cap)
    elif window and cap >= window:
        room = max(window - estimated_prompt, window // 8)
    elif cap > 2048 and (
        _BLAMES_CAP.search(message) or (window and estimated_prompt + cap > window)
    ):
        room = cap // 2
    else:
        return None
    return room if 0 < room < cap else None
