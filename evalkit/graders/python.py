"""A user's own scoring rule: a Python file with `grade(task, attempt)`."""

import asyncio
import inspect
import sys
from collections.abc import Callable
from functools import cache, cached_property, partial
from numbers import Real
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import PositiveFloat

from evalkit.core.context import Context
from evalkit.core.definition import RelativePath
from evalkit.core.digest import digest_value
from evalkit.core.errors import GraderError, UsageError
from evalkit.core.plugins import Grader
from evalkit.core.results import Attempt, Grade
from evalkit.core.task import Task
from evalkit.core.text import one_line, read_text
from evalkit.graders.isolation.plugins import portable
from evalkit.graders.isolation.pool import NotPortable, OutOfTime, call_in_worker

_Rule = Callable[[Task, Attempt], Any]


class PythonFile(Grader):
    path: RelativePath
    timeout: PositiveFloat = 600
    """In seconds, for one call."""

    def fingerprint(self) -> dict[str, Any]:
        return {"type": self.type, "digest": digest_value(self._source)}

    def check(self, task: Task) -> None:
        if not callable(self._rule):
            raise UsageError(f"{self.path} must define a function grade(task, attempt).")

    async def grade(self, task: Task, attempt: Attempt, context: Context) -> Grade:
        arguments = (self.path, self._source, portable(task), attempt)
        load = partial(_load_once, self.path, self._source)
        try:
            return await call_in_worker(
                self._source, _load_and_call, *arguments, timeout_sec=self.timeout, setup=load
            )
        except OutOfTime:
            raise GraderError(
                f"{self.path.name} ran for more than {self.timeout:g} s. Make it quicker on this "
                "reply, or raise the grader's `timeout`"
            ) from None
        except NotPortable:  # A plug-in's reader gave the task something that cannot be pickled.
            return await asyncio.to_thread(_call, self.path, self._rule, task, attempt)

    @cached_property
    def _source(self) -> str:
        return read_text(self.path)

    @cached_property
    def _rule(self) -> _Rule | None:
        return _load(self.path, self._source)


def _load(path: Path, source: str) -> _Rule | None:
    module = ModuleType(f"evalkit_grader_{digest_value(source)}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        exec(compile(source, path, "exec"), module.__dict__)
    except (Exception, SystemExit) as error:
        raise UsageError(f"{path} failed to load: {type(error).__name__}: {error}") from None
    return getattr(module, "grade", None)


@cache
def _load_once(path: Path, source: str) -> _Rule | None:
    return _load(path, source)


def _load_and_call(path: Path, source: str, task: Task, attempt: Attempt) -> Grade:
    """In a worker."""
    return _call(path, _load_once(path, source), task, attempt)


def _call(path: Path, rule: _Rule | None, task: Task, attempt: Attempt) -> Grade:
    assert rule
    try:
        result = rule(task, attempt)
        result = asyncio.run(result) if inspect.iscoroutine(result) else result
    except (Exception, SystemExit) as error:
        said = f"{path.name} raised {type(error).__name__}"
        raise GraderError(said, confidential=f": {error}") from None
    result = result.item() if hasattr(result, "item") else result  # a NumPy scalar
    if isinstance(result, Grade):
        # Its parts may be of the file's own classes, which another process could not unpickle.
        return result.plain()
    if isinstance(result, Real) and 0 <= float(result) <= 1:
        return Grade(float(result))
    raise GraderError(
        f"{path.name} must return a number from 0 to 1, a bool or an evalkit.Grade",
        confidential=f", but returned {one_line(repr(result), 60)}",
    )
