"""The limit on open files, of which each call in flight and each sandbox takes a few."""

import errno
import logging
import resource
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

FIRST_LIMIT = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
"""The soft limit as evalkit found it. Programs that use `select` can fail under a higher one."""
OF_A_TRIAL = 3
"""Its connections to the model and to a judge, and a file of the run folder."""
OF_A_SANDBOX = 28
"""bubblewrap takes the most: its namespaces, and three pipes for each shell or copy."""
_RESERVED = 48
# Where the hard limit is infinite, the kernel takes no more than the first, and macOS the second.
_CEILINGS = (1 << 20, 10_240)
_ADVICE = "Raise the hard limit (`ulimit -Hn`, or LimitNOFILE for a service)"


def raise_limit() -> None:
    """Raise this process's soft limit to its hard one."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for ceiling in _CEILINGS:
        wanted = ceiling if hard == resource.RLIM_INFINITY else min(hard, ceiling)
        if soft == resource.RLIM_INFINITY or soft >= wanted:
            return
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return


def room_for(files_each: int) -> int:
    """How many things that each take so many files fit under the limit."""
    return max((_limit() - _RESERVED) // files_each, 1)


def fitting(wanted: int, files_each: int, things: str) -> int:
    """As many of the wanted things as fit, with a warning if that is not all."""
    most = room_for(files_each)
    if most < wanted:
        _warn_once(most, things)
    return min(most, wanted)


def shortage(errors: Iterable[BaseException]) -> str:
    """What to say if one of these errors is for lack of file descriptors, or else blank."""
    numbers = {error.errno for error in errors if isinstance(error, OSError)}
    if errno.EMFILE in numbers:
        return f"evalkit has reached its limit of {_limit():,} open files. {_ADVICE}, or lower -n"
    return "this machine has reached its limit on open files" if errno.ENFILE in numbers else ""


def _limit() -> int:
    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _CEILINGS[0] if soft == resource.RLIM_INFINITY else soft


@cache
def _warn_once(most: int, things: str) -> None:
    logging.getLogger("evalkit").warning(
        f"Warning: the limit of {_limit():,} open files keeps the number of {things} at once to "
        f"{most:,}. {_ADVICE} for more."
    )
