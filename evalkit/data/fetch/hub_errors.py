"""Finds the real cause in an error of the hub's libraries, which blame the network for most."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import httpx2
from huggingface_hub import constants, errors, get_token

from evalkit.core.errors import UnmetNeed
from evalkit.core.secrets import conceal
from evalkit.core.text import one_line
from evalkit.data.fetch.retries import PassingFault, Unavailable, busy, unreachable

_OFFLINE_VARIABLES = ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "TRANSFORMERS_OFFLINE")
_LOG_IN = "set HF_TOKEN or run `hf auth login`"


@contextmanager
def translated() -> Iterator[None]:
    """Turn any error into `UnmetNeed`, or into `PassingFault` if another try may succeed."""
    try:
        conceal(get_token() or "")
        yield
    except (UnmetNeed, PassingFault):
        raise
    except Exception as error:
        raise _cause_of(error) from None


def _cause_of(error: Exception) -> Exception:
    for link in _chain(error):
        if isinstance(link, errors.OfflineModeIsEnabled):
            return _offline()
        if isinstance(link, errors.HfHubHTTPError):
            return _of_reply(link)
        if isinstance(link, httpx2.TransportError):
            return unreachable(str(link) or type(link).__name__)
    if isinstance(error, OSError) and error.strerror:
        return UnmetNeed(
            f"cannot use {error.filename or 'the cache'}: {error.strerror}. Check its "
            "permissions and its room, or move it with EVALKIT_CACHE_DIR and HF_HOME."
        )
    said = one_line(str(error)).rstrip(".") or type(error).__name__
    # A file that arrives with the wrong size has no type of its own.
    is_transfer = type(error) in (OSError, ConnectionError)
    return unreachable(said) if is_transfer else UnmetNeed(f"{said}.")


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _offline() -> Unavailable:
    is_on = (
        it
        for it in _OFFLINE_VARIABLES
        if os.environ.get(it, "").upper() in constants.ENV_VARS_TRUE_VALUES
    )
    return Unavailable(
        "offline mode is on, and your hub cache is not known to hold all of it. Unset "
        f"{' and '.join(is_on) or _OFFLINE_VARIABLES[0]}."
    )


def _of_reply(error: errors.HfHubHTTPError) -> Exception:
    status, has_token = error.response.status_code, bool(get_token())
    advice = "" if has_token else f" The limit is higher if you {_LOG_IN}."
    if passing := busy(status, error.response.headers, advice):
        return passing
    said = one_line(error.response.headers.get("X-Error-Message", ""), 200).rstrip(".")
    answer = f"({status}: {said})" if said else f"({status})"
    if isinstance(error, errors.RevisionNotFoundError):
        return UnmetNeed("it has no such revision. Check the pin.")
    if status == 401 and has_token:
        return UnmetNeed(
            f"the hub does not accept your token {answer}. Make a new one, and {_LOG_IN}."
        )
    if isinstance(error, errors.GatedRepoError):
        if has_token:
            return UnmetNeed(
                f"it is gated, and your token's account has no access {answer}. Accept its terms "
                "on the hub with that account, and wait for approval if they need it."
            )
        return UnmetNeed(
            f"it is gated, and you gave no token: accept its terms on the hub, and {_LOG_IN}."
        )
    if status == 401 or isinstance(error, errors.RepositoryNotFoundError):
        fix = "your token's access" if has_token else _LOG_IN
        return UnmetNeed(f"it does not exist, or is private. Check its name, and {fix}.")
    if status == 403 and has_token and type(error) is errors.HfHubHTTPError:
        return UnmetNeed(
            f"your token may not read it {answer}. A fine-grained token needs the permission to "
            "read gated repositories."
        )
    return UnmetNeed(f"the hub refused a request {answer}.")
