"""Compares a reply's final answer with the target as mathematics."""

from importlib.util import find_spec
from typing import Any

from pydantic import PositiveFloat

from evalkit.core.context import Context
from evalkit.core.errors import UsageError
from evalkit.core.plugins import Grader
from evalkit.core.results import NO_ANSWER, Attempt, Grade
from evalkit.core.task import Task
from evalkit.core.text import one_line
from evalkit.graders.answers import Pattern, matched_statement
from evalkit.graders.extraction import Statement, statements_in
from evalkit.graders.isolation.pool import OutOfTime, call_in_worker
from evalkit.graders.numbers import parse_number

_NEEDS_EXTRA = (
    "the grader 'math' needs the extra `math`, here and on any workers. In evalkit's checkout, "
    "run `pip install '.[math]'`."
)


class Math(Grader):
    """The target may be a list of accepted answers."""

    pattern: Pattern | None = None
    """With it, the answer is the first group of the last match."""
    timeout: PositiveFloat = 10
    """In seconds of CPU time, for one reply."""

    def check(self, task: Task) -> None:
        if not find_spec("math_verify"):
            raise UsageError(_NEEDS_EXTRA)
        if task.target is None:
            raise UsageError("the grader 'math' needs a `target`.")
        for target in _targets(task):
            if parse_number(target) is None and not _is_readable(target):
                raise UsageError(
                    f"the target {one_line(target, 60)!r} cannot be read as mathematics. Write it "
                    "in LaTeX, or use the grader 'exact' or 'judge'."
                )

    async def grade(self, task: Task, attempt: Attempt, context: Context) -> Grade:
        if self.pattern is None:
            statements = list(statements_in(attempt.reply, short_labels=True))
        else:
            statements = [await matched_statement(self.pattern, attempt)]
        if not any(statement.text for statement in statements):
            return NO_ANSWER
        try:
            return await call_in_worker("math", _grade, statements, _targets(task), self.timeout)
        except OutOfTime:
            reason = f"the answer could not be worked out in {self.timeout:g} s"
            return Grade(0.0, reason, flag="timed_out")


def _targets(task: Task) -> list[str]:
    targets: list[Any] = task.target if isinstance(task.target, list) else [task.target]
    return list(map(str, targets))


# SymPy takes a second to import, so these two do that only when they are called.
def _is_readable(target: str) -> bool:
    from evalkit.graders.symbolic import parse_target

    return parse_target(target) is not None


def _grade(statements: list[Statement], targets: list[str], cpu_sec: float) -> Grade:
    """In a worker."""
    if not find_spec("math_verify"):
        raise UsageError(_NEEDS_EXTRA)
    from evalkit.graders.symbolic import grade_statements

    return grade_statements(statements, targets, cpu_sec)
