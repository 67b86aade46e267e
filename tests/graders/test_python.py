import asyncio

import pytest

from evalkit.core.errors import GraderError, UsageError
from evalkit.core.results import Attempt
from evalkit.core.task import Task
from evalkit.graders.python import PythonFile

TASK = Task("t", "d", list, "yes")


@pytest.fixture
def returning(tmp_path):
    def returning(expression):
        path = tmp_path / "rule.py"
        path.write_text(f"import evalkit\ndef grade(task, attempt):\n    return {expression}\n")
        return PythonFile(path=path)

    return returning


def grade(grader):
    return asyncio.run(grader.grade(TASK, Attempt("yes"), None)).value


@pytest.mark.parametrize(
    ("expression", "value"),
    [("attempt.reply == task.target", 1), ("0.25", 0.25), ("evalkit.Grade(0.5)", 0.5)],
)
def test_a_rule_gives_the_grade(returning, expression, value):
    assert grade(returning(expression)) == value


@pytest.mark.parametrize("expression", ["90", "None", "'1'", "float('nan')", "1 / 0", "exit()"])
def test_anything_else_is_an_error(returning, expression):
    with pytest.raises(GraderError, match=r"rule\.py (must return|raised)"):
        grade(returning(expression))


def test_a_broken_file_is_refused_before_the_run(returning):
    with pytest.raises(UsageError, match="SyntaxError"):
        returning("(").check(TASK)


def test_the_fingerprint_follows_the_files_content(returning):
    first, same, other = (returning(expression).fingerprint() for expression in "110")
    assert first == same != other
