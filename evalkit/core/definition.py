"""The base classes of everything that users write in YAML."""

import logging
from collections.abc import Callable
from itertools import cycle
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
        given = self.model_dump(mode="json", exclude_defaults=True)
        sets = (name for name in given if isinstance(getattr(self, name, None), set | frozenset))
        return given | {name: sorted(given[name], key=str) for name in sets}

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

        for name in given.keys() & cls.model_fields.keys():
            folder = info.context["folder_of"](name)
            options[name] = _map_paths(cls.model_fields[name].annotation, given[name], resolve)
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


def _map_paths(kind: Any, given: Any, change: Callable[[str], str]) -> Any:
    """Change each text in `given` that this type takes as a path."""
    origin, members = get_origin(kind), get_args(kind)
    if kind is Path:
        return change(given) if isinstance(given, str) else given
    if origin in (Union, UnionType, Annotated):
        if isinstance(given, str) and any(it is str or given in get_args(it) for it in members):
            return given
        changed = (_map_paths(it, given, change) for it in members)
        return next((it for it in changed if it != given), given)
    if isinstance(given, list) and members:
        kinds = cycle(it for it in members if it is not ...)
        return [_map_paths(next(kinds), it, change) for it in given]
    if isinstance(given, dict) and members:
        return {key: _map_paths(members[-1], it, change) for key, it in given.items()}
    if isinstance(given, dict) and isinstance(kind, type) and issubclass(kind, Definition):
        fields = {name: field.annotation for name, field in kind.model_fields.items()}
        return {key: _map_paths(fields.get(key), it, change) for key, it in given.items()}
    return given


def _find(path: Path, folder: Path) -> Path:
    """Prefer the path beside the file. The first release took it from the current folder."""
    found = (folder / path if (folder / path).exists() or not path.exists() else path).resolve()
    if path.exists() and not (folder / path).exists():
        _log.warning(f"Warning: {path} is not in {folder}, so that of the current folder is used.")
    elif path.exists() and found != path.resolve():
        _log.warning(f"Warning: {found} is used, not the {path} of the current folder.")
    return found


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
