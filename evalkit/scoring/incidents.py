"""Each kind of incident in words, with its likely fix."""

from collections.abc import Iterable, Mapping

from evalkit.core.text import count

_KINDS = {
    "redrawn": (
        "had a reply cut off and drawn again, which favours short replies",
        "raise the time limits of routers and proxies, and look for crashes in the server's log",
    ),
    "unparsed_tool_call": (
        "had a tool call that the server failed to parse",
        "upgrade the server, and check its --tool-call-parser",
    ),
    "leaked_markup": (
        "had thought or channel markers left in a reply",
        "upgrade the server, and check its --reasoning-parser",
    ),
    "reattempted": (
        "had an attempt that was begun and then made anew",
        "run into a new folder, once any fault that the first attempt's transcript shows is gone",
    ),
    "resumed": (
        "went on from a checkpoint, without any processes that had been running",
        "run the task again with --redo, and let it end in one command",
    ),
    "stopped": (
        "had an attempt that the user stopped, graded on what existed then",
        "run the task again with --redo, and let it end",
    ),
    "starved": (
        "ran out of time while the host withheld the declared CPUs",
        "run less beside it",
    ),
    "doubtful_setup": (
        "had tests whose own set-up may have failed",
        "read what they printed",
    ),
    "judge_dropped": (
        "had a judge that failed and left the panel's vote",
        "read the grade's reason, and run `evalkit regrade --again` once that judge is well",
    ),
}
_UNKNOWN = ("had an incident that this version does not know", "upgrade evalkit")


def fixes_for(kinds: Iterable[str]) -> dict[str, str]:
    return {kind: _KINDS.get(kind, _UNKNOWN)[1] for kind in kinds}


def what_happened(kind: str, trials: int) -> str:
    return f"{count(trials, 'trial')} {_KINDS.get(kind, _UNKNOWN)[0]}"


def described(incidents: Mapping[str, int]) -> list[str]:
    """A phrase for each kind, from its number of trials, with the fix."""
    fixes = fixes_for(incidents)
    return [f"{what_happened(kind, n)} ({kind}: {fixes[kind]})" for kind, n in incidents.items()]
