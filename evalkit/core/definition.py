"""The base classes of everything that users write in YAML."""

import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Self, Union, get_args, get_origin

import pydantic
from pydantic_core import PydanticCustomError

from evalkit.core.digest import sha256_file
from evalkit.core.errors import suggest

_log = logging.getLogger("evalkit")
REAL_PATHS = "real paths"
"""The context of a JSON dump that is to be read back, so that its paths must lead to the files."""
_SHORTEST_SECRET = 8


class Definition(pydantic.BaseModel):
    """A group of settings: frozen, and strict about keys. Text takes each field's type here."""

    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if isinstance(given, dict):
            for key in given:
                if key not in cls.model_fields:
                    details = {"key": key, "hint": suggest(key, cls.model_fields)}
                    raise PydanticCustomError("unknown_key", "unknown key '{key}'. {hint}", details)
        return given


def _beside_its_file(path: Path, info: pydantic.ValidationInfo) -> Path:
    folder: Path = info.context["folder_of"](info.field_name) if info.context else Path()
    return (folder / path.expanduser()).resolve()


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    return path


def _digest(path: Path, info: pydantic.SerializationInfo) -> str:
    return str(path) if info.context == REAL_PATHS else sha256_file(path)


RelativePath = Annotated[Path, pydantic.AfterValidator(_beside_its_file)]
"""A path that starts from the folder of the file that gives it."""
RelativeFile = Annotated[
    RelativePath,
    pydantic.AfterValidator(_existing),
    pydantic.PlainSerializer(_digest, when_used="json"),
]
"""Such a path to a file that must exist, and whose content counts as a setting."""


class Plugin(Definition):
    """A part that a definition names by its `type`. The other fields are its options.

    A `Path` option is relative to the file that gives it.
    """

    type: str = ""
    """The name that it is registered under."""
    _written: dict[str, str] = pydantic.PrivateAttr(default_factory=dict)

    def fingerprint(self) -> dict[str, Any]:
        """The settings that shape results. A run is not resumed once they have changed.

        Defaults are left out, so that a new option does not strand older runs.
        """
        return self.model_dump(mode="json", exclude_defaults=True)

    @pydantic.model_validator(mode="wrap")
    @classmethod
    def _resolve_paths(
        cls, given: Any, parse: Callable[[Any], Self], info: pydantic.ValidationInfo
    ) -> Self:
        if not (info.context and isinstance(given, dict)):
            return parse(given)
        written, options = dict[str, str](), dict(given)

        def resolve(text: str) -> str:
            path = _find(Path(text).expanduser(), folder)
            written[str(path)] = str(Path(text))
            return str(path)

        for name, field in cls.model_fields.items():
            if name in given and _holds_paths(field.annotation):
                folder = info.context["folder_of"](name)
                options[name] = _map_texts(given[name], resolve)
        plugin = parse(options)
        plugin._written = written
        return plugin

    @pydantic.model_serializer(mode="wrap", when_used="json")
    def _dump_paths_as_written(
        self, dump: Callable[[Self], Any], info: pydantic.SerializationInfo
    ) -> Any:
        """Keeps the machine's folders out of fingerprints, so that a run can move."""
        if not self._written or info.context == REAL_PATHS:
            return dump(self)
        return _map_texts(dump(self), lambda text: self._written.get(text, text))


def _holds_paths(annotation: Any) -> bool:
    members = get_args(annotation)
    if get_origin(annotation) in (Union, UnionType) and str in members:
        return False  # Such an option takes its value as text.
    return annotation is Path or any(map(_holds_paths, members))


def _find(path: Path, folder: Path) -> Path:
    if (folder / path).exists() or not path.exists():
        return (folder / path).resolve()
    _log.warning(f"Warning: {path} is not in {folder}, so that of the current folder is used.")
    return path.resolve()


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def resolved_options(definition: pydantic.BaseModel, prefix: str) -> Iterator[tuple[str, Any]]:
    """Each option that shapes results, defaults included, under its dotted name.

    It omits what a plug-in keeps out of its fingerprint, paths, which differ between machines,
    and values of environment variables, which may be keys.
    """
    ignored: set[str] = set()
    if isinstance(definition, Plugin):
        ignored = Plugin.fingerprint(definition).keys() - definition.fingerprint().keys()
    variables = [it for it in os.environ.values() if len(it) >= _SHORTEST_SECRET]
    for key, dumped in definition.model_dump(mode="json", exclude=ignored).items():
        name, value = f"{prefix}.{key}", getattr(definition, key, None)
        if isinstance(value, pydantic.BaseModel):
            yield from resolved_options(value, name)
        elif value and isinstance(value, list | tuple) and isinstance(value[0], pydantic.BaseModel):
            for index, item in enumerate(value):
                yield from resolved_options(item, f"{name}.{index}")
        elif isinstance(value, set | frozenset):
            yield name, sorted(dumped, key=str)
        elif dumped not in variables and not (isinstance(value, Path) and dumped == str(value)):
            yield name, dumped
