"""Templates over the fields of a data row: sandboxed, with undefined names as errors."""

import json
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from string import ascii_uppercase
from typing import Annotated, Any

from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined, UndefinedError, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment
from pydantic import AfterValidator

from evalkit.core.errors import UsageError, suggest
from evalkit.core.text import quoted, well_formed

_SINGLE_EXPRESSION = re.compile(r"\s*\{\{-?((?:(?!\}\}|\{\{).)*?)-?\}\}\s*", re.DOTALL)


class _Missing(StrictUndefined):
    __slots__ = ()
    __repr__ = StrictUndefined._fail_with_undefined_error  # As when a list is made into text.


def _defined(value: Any) -> Any:
    """The value, with a lazy one listed. Jinja lets an undefined name pass within a list."""
    match value:
        case Undefined():
            return str(value)  # It raises for a missing field, and is blank for a false `if`.
        case dict():
            return {key: _defined(part) for key, part in value.items()}
        case tuple():
            return tuple(map(_defined, value))
        case list() | Iterator():
            return list(map(_defined, value))
    return value


def _printable(value: Any) -> Any:
    if value is None:
        raise ValueError("a field that it prints is null")
    return _defined(value)


def _fill(text: str, values: Mapping[str, Any]) -> str:
    """In one pass, so that a value which holds another's mark stays as it is."""
    if missing := [mark for mark in values if mark not in text]:
        raise ValueError(f"the text has no {missing[0]}")
    return re.sub("|".join(map(re.escape, values)), lambda mark: str(values[mark[0]]), text)


def _checked_options(options: Any) -> list[Any]:
    """The options of a question. Raises `ValueError` for what would be lettered as nonsense."""
    options = _defined(options)
    if isinstance(options, str | bytes):
        raise ValueError("the options are a text. If it holds a list, add `| from_json`.")
    if isinstance(options, Mapping):
        raise ValueError("the options are a mapping. Give its `.values()`.")
    if not isinstance(options, Iterable):
        raise ValueError("the options must be a list.")
    listed = list(options)
    if not 1 <= len(listed) <= len(ascii_uppercase):
        raise ValueError(f"there must be 1 to 26 options, but there are {len(listed)}.")
    return listed


def _lettered(options: Any, form: str = "{}. {}", skip_empty: bool = False) -> str:
    """An option's letter is that of its place in the list, which is what targets go by."""
    lines = []
    for letter, option in zip(ascii_uppercase, _checked_options(options), strict=False):
        if option is not None and option == option and str(option).strip():
            lines.append(form.format(letter, option))
        elif not skip_empty:
            raise ValueError(
                f"option {letter} is empty. Fill it in, or write `lettered(skip_empty=true)`, "
                "which leaves it out and keeps the others' letters."
            )
    if not lines:
        raise ValueError("every option is empty.")
    return "\n".join(lines)


_JINJA = ImmutableSandboxedEnvironment(
    undefined=_Missing, finalize=_printable, trim_blocks=True, lstrip_blocks=True
)
_JINJA.filters |= {
    "fill": _fill,
    "from_json": json.loads,
    "lettered": _lettered,
    "quoted": lambda value: quoted(str(value)),
    "columns": lambda row, names: [row[name] for name in names],
}


@cache
def _parsable(source: str) -> str:
    """Compiling waits for the first use, since `evalkit list` reads hundreds and renders none."""
    try:
        tree = _JINJA.parse(source)
    except TemplateSyntaxError as error:
        raise ValueError(f"not a valid template: {error.message}") from None
    for node in tree.find_all((nodes.Filter, nodes.Test)):
        known = _JINJA.filters if isinstance(node, nodes.Filter) else _JINJA.tests
        if node.name not in known:
            raise ValueError(f"not a valid template: no '{node.name}'. {suggest(node.name, known)}")
    return source


Template = Annotated[str, AfterValidator(_parsable)]


@cache
def _compile(source: str) -> Callable[[Mapping[str, Any]], Any]:
    if single := _SINGLE_EXPRESSION.fullmatch(source):
        return _JINJA.compile_expression(single[1], undefined_to_none=False)
    template = _JINJA.from_string(source)
    template.globals = dict(template.globals)  # Jinja copies them, slowly, for every render.
    return template.render


@cache
def _bare_field(source: str) -> str | None:
    found = re.fullmatch(r"\{\{ *(\w+) *\}\}", source)
    return found[1] if found and found[1] in field_names(source) else None


@cache
def field_names(source: str) -> frozenset[str]:
    """The fields that a template reads."""
    return frozenset(meta.find_undeclared_variables(_JINJA.parse(source))) - {"row"}


def reads_whole_row(source: str) -> bool:
    """Whether a template has `row`, through which it can read any field."""
    return "row" in meta.find_undeclared_variables(_JINJA.parse(source))


def render(source: str, fields: Mapping[str, Any]) -> Any:
    """A template that is one expression keeps its value's type; any other gives text."""
    if (name := _bare_field(source)) and name in fields:
        return fields[name]
    visible = {name: fields[name] for name in field_names(source) if name in fields}
    try:
        return _defined(_compile(source)({"row": fields.get("row", fields), **visible}))
    except UndefinedError as error:
        if missing := sorted(field_names(source) - visible.keys()):
            hint = suggest(missing[0], fields)
            raise UsageError(f"the row has no field '{missing[0]}'. {hint}") from None
        raise UsageError(f"the template {source[:60]!r} failed: {error}") from None
    except Exception as error:
        raise UsageError(f"the template {source[:60]!r} failed: {error}") from None


def render_text(source: str, fields: Mapping[str, Any]) -> str:
    value = render(source, fields)
    return "" if value is None else well_formed(str(value))


def render_command(source: str, fields: Mapping[str, Any]) -> str:
    """Every text is quoted for the shell, so that none can become part of the command."""
    return render_text(source, _for_shell(fields))


def _for_shell(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _for_shell(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_for_shell, value))
    return shlex.quote(value) if isinstance(value, str) and value else value
