"""What a user asks of a run. The command line and the Python functions both validate it here."""

import logging
import os
import re
import time
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_origin

from pydantic import BeforeValidator, Field, PositiveInt, ValidationError, field_validator

from evalkit.catalog.config import Config
from evalkit.core.errors import UsageError
from evalkit.endpoint.address import without_keys
from evalkit.endpoint.providers import Api
from evalkit.endpoint.settings import Sampling
from evalkit.sandbox.backend import BACKENDS
from evalkit.sandbox.settings import SandboxSettings

RUNS_FOLDER = Path("results/runs")
DEFAULT_CONCURRENCY = 32
_WITHOUT_VARIABLE = ("output", "estimate_from", "against", "min_coverage")
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9}
_NUMBER = r"(\d+(?:\.\d+)?)"


def each(given: Any) -> list[Any]:
    """One value or several, as a list."""
    if isinstance(given, Mapping):
        return [f"{key}={value}" for key, value in given.items()]
    values = given if isinstance(given, list | tuple | set) else [given]
    return [value for value in values if value is not None and value is not False]


def seconds_in(given: Any) -> float:
    text = str(given).strip().lower()
    parts = re.findall(rf"{_NUMBER}([smhd]?)", text)
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if not (seconds and re.fullmatch(rf"{_NUMBER}|({_NUMBER}[smhd])+", text)):
        raise ValueError("write it as 90s, 45m or 5h30m")
    return seconds


def _interval(given: Any) -> float | None:
    if str(given).strip().lower() in ("off", "0"):
        return None
    try:
        return seconds_in(given)
    except ValueError as error:
        raise ValueError(f"{error}, or as off") from None


def _tokens(given: Any) -> int:
    text = str(given).strip().lower().replace("_", "")
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", text):
        text = text.replace(",", "")
    found = re.fullmatch(r"(\d+(?:\.\d+)?(?:e\+?\d\d?)?) ?([kmbg]?)", text)
    tokens = Decimal(found[1]) * _MULTIPLES[found[2]] if found else 0
    # In some countries, 5.000 is five thousand.
    if tokens < 1 or tokens != int(tokens) or text.endswith(".000"):
        raise ValueError("write a whole number above 0, as 20000, 500k, 1.5M or 2B")
    return int(tokens)


def _shard(given: Any) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,6})/(\d{1,6})", str(given).strip())
    if not (found and 1 <= int(found[1]) <= int(found[2])):
        raise ValueError("write it as I/N, with I from 1 to N")
    return int(found[1]), int(found[2])


def _paths_by_row(pairs: list[Any]) -> dict[str, Path]:
    parts = [str(pair).partition("=") for pair in pairs]
    if not all(row and path for row, _, path in parts):
        raise ValueError("write it as ID=PATH")
    return {row: Path(path).expanduser().resolve() for row, _, path in parts}


_Text = Annotated[str, BeforeValidator(str)]
_Duration = Annotated[float, BeforeValidator(seconds_in)]
_PathsByRow = Annotated[dict[str, Path], BeforeValidator(_paths_by_row)]


class RunOptions(Sampling):
    """Each field is the `evalkit run` option of that name."""

    suite: tuple[_Text, ...] = ()
    benchmark: tuple[_Text, ...] = ()
    exclude: tuple[_Text, ...] = ()
    task: tuple[_Text, ...] = ()
    exclude_task: tuple[_Text, ...] = ()
    limit: PositiveInt | None = None
    seed: int = 0
    shard: Annotated[tuple[int, int], BeforeValidator(_shard)] | None = None
    quick: bool = False
    text_only: bool = False
    repeats: PositiveInt | None = None

    model: _Text | None = None
    base_url: _Text | None = None
    api: Api | None = None
    api_key_env: _Text | None = None
    endpoint: _Text | None = None
    judge_model: _Text | None = None
    judge_base_url: _Text | None = None
    judge_api: Api | None = None
    judge_api_key_env: _Text | None = None

    harness: _Text | None = None
    prompts: Literal["official", "own"] = "official"
    data: _PathsByRow = Field(default_factory=dict)
    results: _PathsByRow = Field(default_factory=dict)
    sandbox: _Text | None = None
    keep_sandbox: bool = False
    fit_to_host: bool = False
    allow_env: tuple[_Text, ...] = ()

    concurrency: PositiveInt | None = None
    judge_concurrency: PositiveInt | None = None
    ray: _Text | None = None
    retries: int | None = Field(default=None, ge=0)
    trial_retries: int = Field(default=2, ge=0)
    budget_tokens: Annotated[int, BeforeValidator(_tokens)] | None = None
    budget_cost: float | None = Field(default=None, ge=0)
    budget_hours: float | None = Field(default=None, ge=0)
    deadline: _Duration | None = None
    trial_timeout: _Duration | None = None
    checkpoint_every: Annotated[float | None, BeforeValidator(_interval)] = 600.0
    """`None` turns checkpoints off."""
    started: float = Field(default_factory=time.monotonic)
    """This is no option: the deadline counts from it."""

    against: Path | None = None
    margin: tuple[_Text, ...] = ()
    min_coverage: _Text | None = None
    allow_differences: bool = False
    tasks_as_sample: bool = False

    output: Path | None = None
    estimate_from: Path | None = None
    label: _Text | None = None
    redo: tuple[_Text, ...] = ()
    config: Path | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Validate the options that a command takes. `None` stands for one that is not given.

        An `EVALKIT_*` variable stands in for such an option, if that takes a single value.
        """
        values: dict[str, Any] = {}
        for name, value in given.items():
            kind, items = cls.model_fields[name].annotation, each(value)
            if get_origin(kind) in (tuple, dict):
                values[name] = items
                continue
            if not items and kind is not bool and name not in _WITHOUT_VARIABLE:
                items = each(os.environ.get(f"EVALKIT_{name.upper()}") or None)
            if len(items) > 1 and name != "base_url":
                message = "Warning: `%s` takes one value, but was given %d. The last one is used."
                logging.getLogger("evalkit").warning(message, name, len(items))
            if items:  # As text, True passes for a switch but not for the number 1.
                last = "True" if items[-1] is True else items[-1]
                values[name] = " ".join(map(str, items)) if name == "base_url" else last
        try:
            return cls.model_validate(values)
        except ValidationError as invalid:
            error = invalid.errors()[0]
            flag = "--" + str(error["loc"][0]).replace("_", "-")
            problem = error["msg"].removeprefix("Value error, ").replace("Input ", "it ")
            shown = without_keys(" ".join(map(str, each(error["input"]))))
            raise UsageError(f"Invalid value for '{flag}': {problem}, not '{shown}'.") from None

    @field_validator("sandbox")
    @classmethod
    def _known_backend(cls, name: str) -> str:
        if name not in BACKENDS:
            raise ValueError(f"it should be one of {', '.join(BACKENDS)}")
        return name

    def sandbox_settings(self, config: Config) -> SandboxSettings:
        """The settings of evalkit.yaml, under the flags."""
        changes: dict[str, Any] = {"keep": self.keep_sandbox or config.sandbox.keep}
        if self.sandbox not in (None, config.sandbox.backend_name):
            changes["backend"] = self.sandbox
        return config.sandbox.model_copy(update=changes)
