"""Reads a task's score from the files that a runner writes."""

import glob
import json
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from pydantic import Field

from evalkit.core.definition import Definition
from evalkit.core.digest import digest_value, sha256_file
from evalkit.core.errors import TrialError, UsageError
from evalkit.core.results import Stop
from evalkit.core.templates import Template, render, render_text
from evalkit.core.text import one_line, read_text

# OSWorld writes whatever a task's grader returns, as Python prints it.
_BOOLEANS = {"True": "true", "False": "false"}


class ResultFormat(Definition):
    """Its templates see the parsed file as `file` and `result`, and `beside(NAME)` for others.

    They also see `folders`, the names of those that the file lies in, and all but `model` see
    `task`, and `stop`, which is how the gateway saw the attempt end.
    """

    files: Template
    """A pattern for their paths from the output folder, which start with a slash."""
    ignored: tuple[str, ...] = Field(default=(), exclude=True)
    """Patterns for paths that match `files` too, but are not the runner's results."""
    each: Template = "{{ [result] }}"
    """The task's records in one file. Each is then `result` in its turn."""
    error: Template = ""
    """Gives words if the runner says that it, and not the model, failed."""
    score: Template
    model: Template = Field(default="", exclude=True)
    """Whose results a file holds."""


@dataclass(frozen=True)
class Result:
    score: float
    file_name: str
    content: bytes
    """The file, or only the task's record if the file holds more."""


class Outputs:
    """An output folder. A bad file costs only the trials whose results it holds."""

    def __init__(self, folder: Path, form: ResultFormat) -> None:
        self._folder, self._form = folder, form
        self._parsed: dict[Path, Any] = {}
        self._unreadable: dict[Path, str] = {}

    @cached_property
    def digest(self) -> str:
        """Of every task's result files. One that cannot be read is its task's error."""
        digests = {}
        for name in self._matching("*"):
            with suppress(OSError):
                digests[name] = sha256_file(self._folder / name)
        return digest_value(digests)

    def models(self) -> dict[str, str]:
        """Each model that has results here, with the first of its files."""
        found: dict[str, str] = {}
        for name in self._matching("*") if self._form.model else ():
            with suppress(TrialError):  # No score will come from such a file either.
                file = self._folder / name
                if model := self._render(self._form.model, self._values(file), file):
                    found.setdefault(str(model), name)
        return found

    def result(self, task: str, number: int, stop: Stop = "done") -> Result:
        """The task's nth result, in the order of the paths. Raises `TrialError`."""
        pattern, places = glob.escape(task), list[Result | TrialError]()
        problem = "the runner left no result for this task"
        is_own = self._pattern(pattern) != self._pattern("*")
        for file in (self._folder / name for name in self._matching(pattern)):
            try:
                records = self._records(file, task, stop)
            except TrialError as error:
                if is_own:  # It keeps its place, or a later attempt would stand in for it.
                    places.append(error)
                else:
                    problem = f"no readable file has a result for this task, and {error}"
                continue
            for values in records:
                try:
                    if failure := self._render(self._form.error, values, file):
                        problem = f"the runner failed: {one_line(str(failure))}"
                    else:
                        places.append(self._scored(values, file))
                except TrialError as error:
                    places.append(error)
        found = places[number] if number < len(places) else TrialError(problem)
        if isinstance(found, TrialError):
            raise found
        return found

    def _records(self, file: Path, task: str, stop: Stop) -> list[dict[str, Any]]:
        """The templates' values for each of the task's records in the file."""
        values = self._values(file) | {"task": task, "stop": stop}
        return [values | {"result": it} for it in self._render(self._form.each, values, file)]

    def _scored(self, values: dict[str, Any], file: Path) -> Result:
        score = self._render(self._form.score, values, file)
        if isinstance(score, float) and math.isclose(score, 1):
            score = 1  # A sum of weights may just miss or pass it.
        if not isinstance(score, int | float) or not 0 <= score <= 1:
            raise TrialError(
                f"{self._name(file)} gives {one_line(repr(score), 60)}, not a score from 0 to 1"
            )
        if values["result"] is values["file"]:
            return Result(float(score), file.name, file.read_bytes())
        return Result(float(score), file.name, json.dumps(values["result"], default=str).encode())

    def _values(self, file: Path) -> dict[str, Any]:
        parsed = self._read(file)
        folders = (self._folder.resolve() / self._name(file)).parts[1:-1]
        beside = partial(self._beside, file)
        return {"file": parsed, "result": parsed, "beside": beside, "folders": folders}

    def _pattern(self, task_pattern: str) -> str:
        return render_text(self._form.files, {"task": task_pattern})

    def _matching(self, task_pattern: str) -> list[str]:
        pattern = self._pattern(task_pattern)
        return [name for name in self._names if fnmatchcase(f"/{name}", pattern)]

    @cached_property
    def _names(self) -> list[str]:
        names = sorted(str(path.relative_to(self._folder)) for path in self._folder.rglob("*"))
        ignored = self._form.ignored
        return [name for name in names if not any(fnmatchcase(f"/{name}", it) for it in ignored)]

    def _beside(self, file: Path, name: str) -> Any:
        return self._read(other) if (other := file.with_name(name)).is_file() else None

    def _read(self, file: Path) -> Any:
        if file not in self._parsed and file not in self._unreadable:
            try:
                text = read_text(file)
                self._parsed[file] = json.loads(_BOOLEANS.get(text.strip(), text))
            except (ValueError, RecursionError, UsageError) as error:
                self._unreadable[file] = f"the runner's {self._name(file)} is unreadable: {error}"
        if file in self._unreadable:
            raise TrialError(self._unreadable[file])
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
