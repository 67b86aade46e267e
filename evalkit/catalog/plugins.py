"""Turns the names in a definition into harnesses, tools, graders and metrics."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from evalkit.catalog.document import Document, Location, read_document
from evalkit.catalog.registry import HARNESSES, METRICS, TOOLS
from evalkit.core.context import Context
from evalkit.core.definition import Plugin
from evalkit.core.errors import TrialError, UsageError, suggest
from evalkit.core.paths import bundled
from evalkit.core.plugins import Harness, Metric
from evalkit.core.results import Attempt
from evalkit.core.task import Task

_Plugin = TypeVar("_Plugin", bound=Plugin)
_AT_K = re.compile(r"(\w+)@(\d+|k)")


@dataclass(frozen=True)
class NamedHarness:
    name: str
    plugin: Harness


class _NoHarness(Harness):
    calls_model: ClassVar[bool] = False

    async def run(self, task: Task, context: Context) -> Attempt:
        raise TrialError("the benchmark was loaded for grading alone")


NO_HARNESS = NamedHarness("", _NoHarness())


def build(
    known: Mapping[str, type[_Plugin]], document: Document, spec: Any, at: Location
) -> _Plugin:
    """Make the plug-in that `spec` names: by a word, or by options with the name under `type`."""
    options = {"type": spec} if isinstance(spec, str) else spec
    kind = str(at[0]).removesuffix("s") if at else "harness"
    if not isinstance(options, dict) or not isinstance(name := options.get("type"), str):
        raise document.error(at, f"a {kind} needs a `type`. {suggest('', known)}")
    if name not in known:
        raise document.error((*at, "type"), f"there is no {kind} '{name}'. {suggest(name, known)}")
    return document.parse(known[name], options, at)


def build_metrics(document: Document, key: str, given: Any, repeats: int) -> tuple[Metric, ...]:
    metrics = []
    for spec in given if isinstance(given, list) else [given]:
        if isinstance(spec, str) and (at_k := _AT_K.fullmatch(spec)):
            spec = {"type": f"{at_k[1]}@k", "k": repeats if at_k[2] == "k" else at_k[2]}
        metrics.append(build(METRICS, document, spec, (key,)))
    return tuple(metrics)


def build_harness(row: Document, chosen: str | None, *, is_needed: bool) -> NamedHarness:
    """The row's harness with the row's options, or the one that the user has chosen instead."""
    if not is_needed:
        return NO_HARNESS
    own, options = harness_of(row)
    name = chosen or own
    folder = Path() if chosen else row.file_of("harness").parent
    try:
        definition = _find_definition(name, folder)
    except LookupError as missing:
        problem = str(missing)
        raise UsageError(problem) if chosen else row.error(("harness",), problem) from None
    if name == own:
        definition = options.over(definition)
    plugin = HARNESSES.get(str(definition.values.get("type")))
    takes_tools = plugin is not None and "tools" in plugin.model_fields
    if "tools" in row.values and takes_tools:
        definition = row.without(*row.values.keys() - {"tools"}).over(definition)
    elif "tools" in row.values and name == own:
        raise row.error(("tools",), f"the harness '{name}' offers no tools. Use tool-loop.")
    values = definition.without("description").values
    if takes_tools and isinstance(tools := values.get("tools"), list):
        values["tools"] = [
            build(TOOLS, definition, tool, ("tools", index)) for index, tool in enumerate(tools)
        ]
    return NamedHarness(_short(name), build(HARNESSES, definition, values, ()))


def harness_of(row: Document) -> tuple[str, Document]:
    """The name of a row's own harness, and the options that the row sets on it."""
    spec = row.values.get("harness") or "single-turn"
    if isinstance(spec, str):
        return spec, Document(row.path, {})
    if not isinstance(spec, dict) or not isinstance(spec.get("name"), str):
        raise row.error(("harness",), "'harness' is a name, or options with the name under `name`.")
    return spec["name"], row.section("harness").without("name")


def harness_names() -> list[str]:
    """The bundled harnesses and those of plug-ins, which need no file of the user's."""
    return [*_bundled_definitions(), *(name for name in HARNESSES if HARNESSES.versions([name]))]


def _short(name: str) -> str:
    return Path(name).stem if name.lower().endswith((".yaml", ".yml")) else name


def _find_definition(name: str, folder: Path) -> Document:
    if _short(name) != name:
        return read_document(folder / Path(name).expanduser())
    if name in _bundled_definitions():
        return _read_bundled(name)
    if name in HARNESSES:
        return Document(Path(name), {"type": name})
    raise LookupError(f"there is no harness '{name}'. {suggest(name, _bundled_definitions())}")


@cache
def _bundled_definitions() -> dict[str, Path]:
    return {path.stem: path for path in bundled("harnesses").glob("*.yaml")}


@cache
def _read_bundled(name: str) -> Document:
    return read_document(_bundled_definitions()[name])
