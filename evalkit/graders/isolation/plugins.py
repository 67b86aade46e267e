"""Calls a grader: in a worker process if its class asks for that, and else in this one."""

import asyncio
import logging
import pickle
import time
import types
from collections.abc import Callable, Generator
from dataclasses import replace
from functools import cache, partial
from typing import Any, NoReturn, cast

from evalkit.core.context import Context
from evalkit.core.errors import GraderError
from evalkit.core.plugins import Grader
from evalkit.core.results import Attempt, Grade
from evalkit.core.task import Task
from evalkit.graders.isolation.pool import NotPortable, call_in_worker

_NOTICEABLE_BLOCK_SEC = 2.0


async def grade_apart(grader: Grader, task: Task, attempt: Attempt, context: Context) -> Grade:
    """Grade an attempt, in a worker if the grader has `runs_in_subprocess`."""
    kind = type(grader)
    if not kind.runs_in_subprocess:
        if kind.__module__.startswith("evalkit."):
            return await grader.grade(task, attempt, context)
        return await _grade_watched(grader, task, attempt, context)
    try:
        pickled = _pickled(grader)
        arguments = (pickled, portable(task), attempt, context.repeat)
        return await call_in_worker(kind, _grade, *arguments, setup=partial(_rebuilt, pickled))
    except NotPortable as error:
        raise GraderError(
            f"{kind.__name__} has `runs_in_subprocess`, so it and its tasks must be picklable",
            confidential=f": {error}",
        ) from None


def portable(task: Task) -> Task:
    """The task with its messages and inputs read, so that it can be pickled without its row."""
    return replace(
        task,
        messages=task.messages().copy,
        inputs=dict(task.inputs()).copy,
        fields=dict(task.fields),
        steps=tuple(replace(step, task=portable(step.task)) for step in task.steps),
        variant=None,
    )


@types.coroutine
def _grade_watched(
    grader: Grader, task: Task, attempt: Attempt, context: Context
) -> Generator[Any, Any, Grade]:
    """Await `grade`, and time each stretch for which it keeps the event loop."""
    steps = grader.grade(task, attempt, context).__await__()
    resume: Callable[[], Any] = partial(steps.send, None)
    while True:
        started = time.monotonic()
        try:
            awaited = resume()
        except StopIteration as end:
            return cast(Grade, end.value)
        finally:
            if time.monotonic() - started >= _NOTICEABLE_BLOCK_SEC:
                _warn_once(type(grader).__name__)
        try:
            resume = partial(steps.send, (yield awaited))
        except BaseException as error:
            resume = partial(steps.throw, error)


@cache
def _warn_once(name: str) -> None:
    logging.getLogger("evalkit").warning(
        f"Warning: the grader {name} held up every trial for over {_NOTICEABLE_BLOCK_SEC:g} s. "
        "Have it `await` its slow work, or set `runs_in_subprocess = True` on its class."
    )


def _pickled(grader: Grader) -> bytes:
    try:
        return pickle.dumps(grader)
    except Exception as error:
        raise NotPortable(repr(error)) from None


@cache
def _rebuilt(pickled: bytes) -> Grader:
    return cast(Grader, pickle.loads(pickled))


@cache
def _runner() -> asyncio.Runner:
    """A worker's one event loop, so that a grader's clients last from call to call."""
    return asyncio.Runner()


class _ContextUsed(BaseException):
    """Not an `Exception`, so that a grader does not catch it and grade without."""


class _WorkerContext:
    def __init__(self, repeat: int) -> None:
        self.repeat = repeat

    def __getattr__(self, name: str) -> NoReturn:
        raise _ContextUsed(name)


def _grade(pickled: bytes, task: Task, attempt: Attempt, repeat: int) -> Grade:
    """In a worker."""
    grader, context = _rebuilt(pickled), cast(Context, _WorkerContext(repeat))
    try:
        return _runner().run(grader.grade(task, attempt, context))
    except _ContextUsed as used:
        name = type(grader).__name__
        raise GraderError(f"{name} has `runs_in_subprocess`, so it has no context.{used}") from None
