"""A user's own scoring rule: a Python file with `grade(task, attempt)`."""

import asyncio
import inspect
import sys
from collections.abc import Callable
from functools import cached_property
from numbers import Real
from types import ModuleType
from typing import Any

from evalkit.core.context import Context
from evalkit.core.definition import RelativePath
from evalkit.core.digest import digest_value
from evalkit.core.errors import GraderError, UsageError
from evalkit.core.plugins import Grader
from evalkit.core.results import Attempt, Grade
from evalkit.core.task import Task
from evalkit.core.text import one_line, read_text


class PythonFile(Grader):
    path: RelativePath

    def fingerprint(self) -> dict[str, Any]:
        return {"type": self.type, "digest": digest_value(self._source)}

    def check(self, task: Task) -> None:
        if not callable(self._function):
            raise UsageError(f"{self.path} must define a function grade(task, attempt).")

    async def grade(self, task: Task, attempt: Attempt, context: Context) -> Grade:
        result = await asyncio.to_thread(self._call, task, attempt)
        if isinstance(result, Grade):
            return result
        if isinstance(result, Real) and 0 <= float(result) <= 1:
            return Grade(float(result))
        raise GraderError(
            f"{self.path.name} must return a number from 0 to 1, a bool or an evalkit.Grade",
            confidential=f", but returned {one_line(repr(result), 60)}",
        )

    def _call(self, task: Task, attempt: Attempt) -> Any:
        assert self._function
        try:
            result = self._function(task, attempt)
            result = asyncio.run(result) if inspect.iscoroutine(result) else result
        except (Exception, SystemExit) as error:
            said = f"{self.path.name} raised {type(error).__name__}"
            raise GraderError(said, confidential=f": {error}") from None
        return result.item() if hasattr(result, "item") else result  # a NumPy scalar

    @cached_property
    def _source(self) -> str:
        return read_text(self.path)

    @cached_property
    def _function(self) -> Callable[[Task, Attempt], Any] | None:
        module = ModuleType(f"evalkit_grader_{digest_value(self._source)}")
        module.__file__ = str(self.path)
        sys.modules[module.__name__] = module
        try:
            exec(compile(self._source, self.path, "exec"), module.__dict__)
        except (Exception, SystemExit) as error:
            raise UsageError(
                f"{self.path} failed to load: {type(error).__name__}: {error}"
            ) from None
        return getattr(module, "grade", None)
