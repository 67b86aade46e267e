"""Errors, named for who failed. Each carries a message that is fit to show without a traceback."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from traceback import walk_tb

from evalkit.core.secrets import redact

PLUGIN_PACKAGES: set[str] = set()
"""The packages that plug-ins have been loaded from."""


class EvalkitError(Exception):
    """The base of every error that evalkit raises."""

    def __init__(self, message: str, *, confidential: str = "") -> None:
        """`confidential` ends the message with words that may quote a task. `str` omits them."""
        super().__init__(redact(message))
        self.confidential = redact(confidential)

    def text(self, *, reveal: bool = True) -> str:
        return f"{self}{self.confidential}" if reveal else str(self)


class UsageError(EvalkitError):
    """Bad usage, definition or data, found before any model is called."""


class UnmetNeed(EvalkitError):
    """A row or task cannot run here: it lacks hardware, data access, a judge or a sandbox."""


class StopRun(EvalkitError):
    """Every further trial would fail the same way: a bad key, a rejected setting, a full disk."""


class StoppedByUser(StopRun):
    """`evalkit stop` has ended the whole run."""


class Postponed(StopRun):
    """A budget or the deadline leaves a trial for a later command. Calls in flight may finish."""


class CalledOff(Postponed):
    """A trial that has not begun is given up: its row's verdict is settled, or it was stopped."""


class TrialError(EvalkitError):
    """The infrastructure failed one trial. That is missing data, never a score."""

    source = "harness"


class EndpointError(TrialError):
    source = "endpoint"


class RequestRefused(EndpointError):
    """The server will not take this request, though it may take others."""


class EndpointHung(EndpointError):
    """An agent's time ran out while the server had long been silent. The trial is tried again."""


class JudgeError(TrialError):
    source = "judge"


class JudgeOverflow(JudgeError):
    """What a judge was to read does not fit its window."""


class GraderError(TrialError):
    """A grader could not give a grade."""

    source = "grader"


class SearchError(TrialError):
    source = "search"


class SandboxError(TrialError):
    """The sandbox's backend failed. The trial is tried again."""

    source = "sandbox"


class UnknownUser(SandboxError):
    """The image never had that user, or the work inside has removed it."""


class SetupError(SandboxError):
    """A sandbox could not be made ready for the agent."""

    source = "set-up"


class CannotResume(SandboxError):
    """A checkpoint is of no use: it is damaged, or the agent does not go on from it."""


class HostOutOfMemory(SandboxError):
    """The host has killed a process of a sandbox that was within its own limit."""


class ContainerOutOfMemory(SandboxError):
    """All of a container was killed at its limit, where Docker would have killed one process."""


class CannotSave(EvalkitError):
    """No snapshot of a sandbox can be taken: its changes are too large, or it lacks the tools."""


class WorkerLost(TrialError):
    source = "worker"


class WorkerUnfit(WorkerLost):
    """A worker has met what would stop a local run, such as a missing key. Others may not."""


class ContextOverflow(EvalkitError):
    """The conversation no longer fits the model's window. An outcome, so it is graded."""


class ContentFiltered(EvalkitError):
    """The provider refused the request's content. An outcome, so it is graded."""


REFUSALS = (RequestRefused, ContextOverflow, ContentFiltered)
"""The ends of a call that an agent may recover from."""


class TrialStopped(EvalkitError):
    """The user has ended the attempt. It is graded on what exists, with an incident."""


class PageError(EvalkitError):
    """A page cannot be had, or a query is not taken. The model is told why, and goes on."""


class SandboxWrecked(EvalkitError):
    """The engine is well, but what ran inside the sandbox has made it unusable."""


@contextmanager
def blaming_plugins(*, reveal: bool = True) -> Iterator[None]:
    """Turn an exception from a plug-in's own code into a `UsageError` that says where it arose."""
    try:
        yield
    except EvalkitError:
        raise
    except Exception as error:
        for frame, line in reversed(list(walk_tb(error.__traceback__))):
            package = frame.f_globals.get("__name__", "").partition(".")[0]
            if package in PLUGIN_PACKAGES - {"evalkit"}:
                logging.getLogger("evalkit").debug("A plug-in failed.", exc_info=True)
                raise UsageError(
                    f"The plug-in {package} failed in {frame.f_code.co_filename}, line {line}, "
                    f"with {repr(error) if reveal else type(error).__name__}. "
                    "EVALKIT_DEBUG=1 prints the traceback."
                ) from error
        raise


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or else lists them."""
    choices = sorted(known)
    if nearest := get_close_matches(word, choices, n=1):
        return f"Did you mean '{nearest[0]}'?"
    if not choices:
        return "There are none."
    more = ", ..." if len(choices) > 25 else "."
    return f"Choose from: {', '.join(choices[:25])}{more}"
