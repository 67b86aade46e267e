"""Tries a download again while its fault may pass, and says which fault it was if it does not."""

import re
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import TypeVar

from evalkit.core.errors import UnmetNeed
from evalkit.core.text import one_line

_Result = TypeVar("_Result")
_BUSY_WAITS_SEC = (1.0, 2.0, 4.0, 8.0)
# Short, since a machine with no network meets this for every row.
_UNREACHABLE_WAITS_SEC = (0.5, 1.0)
# The hub counts requests in windows of five minutes.
_LONGEST_WAIT_SEC = 330
_NETWORK = "Check the network, HTTPS_PROXY and SSL_CERT_FILE."


class Unavailable(UnmetNeed):
    """The data is out of reach for now. Advice on how to get access would mislead."""


class PassingFault(Exception):
    """A fault that another try may not meet."""

    def __init__(
        self, cause: str, fix: str, waits: tuple[float, ...], retry_after: float | None = None
    ) -> None:
        self.cause, self.fix, self.waits, self.retry_after = cause, fix, waits, retry_after


def unreachable(reason: str) -> PassingFault:
    return PassingFault(one_line(reason).rstrip("."), _NETWORK, _UNREACHABLE_WAITS_SEC)


def busy(status: int, headers: Mapping[str, str], advice: str = "") -> PassingFault | None:
    """The fault that a status stands for, unless it is final. `headers` has lower-case names."""
    # GitHub gives some of its rate limits as 403.
    is_told_to_wait = status == HTTPStatus.FORBIDDEN and "retry-after" in headers
    if status == HTTPStatus.TOO_MANY_REQUESTS or is_told_to_wait:
        cause, fix = f"the server's rate limit is reached ({status})", f"Try again later.{advice}"
    elif status == HTTPStatus.REQUEST_TIMEOUT or 500 <= status < 600:
        cause, fix = f"the server is failing ({status})", "Try again later."
    else:
        return None
    return PassingFault(cause, fix, _BUSY_WAITS_SEC, _retry_after(status, headers))


def with_retries(attempt: Callable[[], _Result], progress: Callable[[], int] = int) -> _Result:
    """Call `attempt` until it raises no `PassingFault`. Raises `Unavailable`.

    A try that takes `progress` further than ever is not counted, so a long download survives.
    """
    failures, furthest = 0, progress()
    while True:
        try:
            return attempt()
        except PassingFault as fault:
            if progress() > furthest:
                failures, furthest = 0, progress()
            asked = fault.retry_after or 0
            if failures >= len(fault.waits) or asked > _LONGEST_WAIT_SEC:
                told = f", and it asks for a wait of {asked:,.0f} s" if asked else ""
                raise Unavailable(f"{fault.cause}{told}. {fault.fix}") from None
            wait = max(asked, fault.waits[failures])
            if wait > 1:
                print(f"Waiting {wait:.0f} s, as {fault.cause}.", file=sys.stderr, flush=True)
        time.sleep(wait)
        failures += 1


def _retry_after(status: int, headers: Mapping[str, str]) -> float | None:
    from urllib3.exceptions import InvalidHeader
    from urllib3.util import Retry

    with suppress(InvalidHeader):
        return Retry().parse_retry_after(headers.get("retry-after", ""))
    # The hub's own form, as in `"api";r=0;t=55`. It is sent with every status.
    reset = re.search(r"\br=0;\s*t=(\d+)", headers.get("ratelimit", ""))
    return float(reset[1]) if reset and status == HTTPStatus.TOO_MANY_REQUESTS else None
