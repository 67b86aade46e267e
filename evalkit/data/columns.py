"""Which columns of the data make a task what it is, so that a resume can pass over new ones."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any

from jinja2 import TemplateError
from pydantic import BaseModel

from evalkit.catalog.benchmark import Benchmark
from evalkit.core.definition import Plugin
from evalkit.core.task import Task
from evalkit.core.templates import field_names, reads_whole_row
from evalkit.data.formats import plain_name

_OWN = ("evalkit.core.", "evalkit.graders.", "evalkit.harness.")
_PASSING_RECORDS_ON = ("evalkit.graders.python", "evalkit.harness.external.")


def digested_columns(benchmark: Benchmark, earlier: Collection[str]) -> frozenset[str] | None:
    """The plain names of those that a run began with, and of those that a template reads now.

    `None` stands for all: the run is new, or some code may read any column.
    """
    if not earlier or benchmark.file.data.is_task_folders:
        return None
    file = benchmark.file
    names = {name for name in (file.data.id, file.data.group) if name}
    options = [benchmark.system, benchmark.prompt, file.images, file.target, file.shuffle]
    plugins = [benchmark.reader, benchmark.harness.plugin, benchmark.grader]
    for part in _parts([options, file.files, plugins, benchmark.grader.templates()]):
        if isinstance(part, Plugin) and _may_read_any(part):
            return None
        if isinstance(part, str) and "{" in part:
            with suppress(TemplateError):
                if reads_whole_row(part):
                    return None
                names |= field_names(part)
    return frozenset([*earlier, *map(plain_name, names)])


def columns_of(tasks: Iterable[Task], digested: Collection[str] | None) -> tuple[str, ...]:
    """The plain names of the columns in these tasks' digests, for the run's manifest."""
    names = set(map(plain_name, {name for task in tasks for name in task.fields}))
    return tuple(sorted(names if digested is None else names.intersection(digested)))


def _may_read_any(plugin: Plugin) -> bool:
    module = type(plugin).__module__
    return not module.startswith(_OWN) or module.startswith(_PASSING_RECORDS_ON)


def _parts(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, BaseModel | dict):
        value = list(dict(value).values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _parts(item)
