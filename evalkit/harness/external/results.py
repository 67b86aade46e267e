"""Reads a task's score from the files that a runner writes."""

import glob
import json
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from evalkit.core.definition import Definition
from evalkit.core.digest import digest_value, sha256_file
from evalkit.core.errors import TrialError, UsageError
from evalkit.core.templates import Template, render, render_text
from evalkit.core.text import one_line, read_text


class ResultFormat(Definition):
    """Its templates see `task`, the parsed file as `result`, and `beside(NAME)` for others."""

    files: Template
    """A pattern for their paths from the output folder, which start with a slash."""
    each: Template = "{{ [result] }}"
    """The task's records in one file. Each is then `result` in its turn."""
    error: Template = ""
    """Gives words if the runner says that it, and not the model, failed."""
    score: Template


class Outputs:
    def __init__(self, folder: Path, form: ResultFormat) -> None:
        self._folder, self._form = folder, form
        self._parsed: dict[Path, Any] = {}

    @cached_property
    def digest(self) -> str:
        """Of every task's result files. One that cannot be read is its task's error."""
        digests = {}
        for name in self._matching("*"):
            with suppress(OSError):
                digests[name] = sha256_file(self._folder / name)
        return digest_value(digests)

    def result(self, task: str, number: int) -> tuple[float, Path]:
        """The task's nth score, in the order of the paths, and the file that it is from."""
        scores, problem = [], "the runner left no result for this task"
        for values, file in self._records(task):
            if failure := self._render(self._form.error, values, file):
                problem = f"the runner failed: {one_line(str(failure))}"
            else:
                scores.append((self._score(values, file), file))
        if number >= len(scores):
            raise TrialError(problem)
        return scores[number]

    def _score(self, values: dict[str, Any], file: Path) -> float:
        score = self._render(self._form.score, values, file)
        if not isinstance(score, int | float) or not 0 <= score <= 1:
            raise TrialError(
                f"{self._name(file)} gives {one_line(repr(score), 60)}, not a score from 0 to 1"
            )
        return float(score)

    def _records(self, task: str) -> Iterator[tuple[dict[str, Any], Path]]:
        for name in self._matching(glob.escape(task)):
            file = self._folder / name
            values = {
                "task": task,
                "result": self._read(file),
                "beside": partial(self._beside, file),
            }
            for record in self._render(self._form.each, values, file):
                yield values | {"result": record}, file

    def _matching(self, task_pattern: str) -> list[str]:
        pattern = render_text(self._form.files, {"task": task_pattern})
        return [name for name in self._names if fnmatchcase(f"/{name}", pattern)]

    @cached_property
    def _names(self) -> list[str]:
        return sorted(str(path.relative_to(self._folder)) for path in self._folder.rglob("*"))

    def _beside(self, file: Path, name: str) -> Any:
        return self._read(other) if (other := file.with_name(name)).is_file() else None

    def _read(self, file: Path) -> Any:
        if file not in self._parsed:
            try:
                self._parsed[file] = json.loads(read_text(file))
            except (ValueError, UsageError) as error:
                raise TrialError(
                    f"the runner's {self._name(file)} is unreadable: {error}"
                ) from None
        return self._parsed[file]

    def _name(self, file: Path) -> Path:
        """With its folders, since every task's file may have the same name."""
        return file.relative_to(self._folder)

    def _render(self, template: str, values: dict[str, Any], file: Path) -> Any:
        try:
            value = render(template, values)
            return list(value) if isinstance(value, Iterator) else value
        except Exception as error:
            raise TrialError(
                f"the runner's {self._name(file)} has another form than expected: {error}"
            ) from None
