"""Runs a plug-in's grader in a worker, where that cannot change what it does."""

import asyncio
import logging
import pickle
import traceback
from dataclasses import replace
from functools import cache
from typing import Any, NoReturn, cast

from evalkit.core.context import Context
from evalkit.core.errors import EvalkitError, GraderError
from evalkit.core.plugins import Grader
from evalkit.core.results import Attempt, Grade
from evalkit.core.task import Task
from evalkit.core.text import one_line
from evalkit.graders.isolation.pool import NotPortable, call_in_worker

_tied_to_run: set[type[Grader]] = set()
"""The classes that have turned out to need the run's own process."""


async def grade_apart(grader: Grader, task: Task, attempt: Attempt, context: Context) -> Grade:
    """Grade an attempt. A plug-in that needs only the task and the reply does so in a worker.

    `evalkit regrade` also runs such a grader in a new process, so it cannot rely on this one.
    """
    if _is_self_contained(grader, task):
        try:
            arguments = (_pickled(grader), portable(task), attempt, context.repeat)
            grade, trace = await call_in_worker(type(grader), _grade, *arguments)
        except NotPortable:
            _tied_to_run.add(type(grader))
        else:
            if not trace:
                return cast(Grade, grade)
            logging.getLogger("evalkit").debug(f"A trial failed.\n{trace}")
            name, message = grade
            raise GraderError(name, confidential=f": {one_line(message, 1000)}")
    return await grader.grade(task, attempt, context)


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


@cache
def _runner() -> asyncio.Runner:
    """A worker's one event loop, so that a grader's clients last from call to call."""
    return asyncio.Runner()


def _is_self_contained(grader: Grader, task: Task) -> bool:
    kind = type(grader)
    if kind.__module__.startswith("evalkit.") or kind in _tied_to_run:
        return False
    has_hooks = (kind.before_attempt, kind.collect) != (Grader.before_attempt, Grader.collect)
    uses = (*grader.judge_names(), *grader.task_judge_names(task), *grader.environments(task))
    return grader.needs(task) == "reply" and not (has_hooks or uses or grader.offered_tools())


def _pickled(value: object) -> bytes:
    try:
        return pickle.dumps(value)
    except Exception as error:
        raise NotPortable(repr(error)) from None


@cache
def _rebuilt(pickled: bytes) -> Grader:
    try:
        return cast(Grader, pickle.loads(pickled))
    except Exception as error:
        raise NotPortable(repr(error)) from None


class _ContextUsed(BaseException):
    """Not an `Exception`, so that a grader does not catch it and grade without."""


class _AbsentContext:
    def __init__(self, repeat: int) -> None:
        self.repeat = repeat

    def __getattr__(self, name: str) -> NoReturn:
        raise _ContextUsed(name)


def _grade(pickled: bytes, task: Task, attempt: Attempt, repeat: int) -> tuple[Any, str]:
    """In a worker: the grade, or else an exception's name and message with its traceback."""
    grader = _rebuilt(pickled)
    try:
        grader.check(task)  # It may prepare what `grade` uses.
        context = cast(Context, _AbsentContext(repeat))
        return _runner().run(grader.grade(task, attempt, context)), ""
    except (_ContextUsed, BaseExceptionGroup) as error:
        raise NotPortable(repr(error)) from None
    except EvalkitError:
        raise
    except Exception as error:
        return (type(error).__name__, str(error)), traceback.format_exc()
