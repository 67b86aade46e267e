"""The built-in metrics. Each turns the grades of one task's repeats into one value."""

from collections.abc import Sequence
from math import comb, fsum
from statistics import fmean
from typing import Any, ClassVar, Self

from pydantic import Field, PositiveInt, ValidationError, model_validator

from evalkit.catalog.registry import METRICS
from evalkit.core.errors import UsageError
from evalkit.core.plugins import Metric
from evalkit.store.manifest import RowRecord

NEEDS_MATCHES = "A rating needs matches: give two or more runs to `evalkit arena`"


class Mean(Metric):
    """The mean of the grades."""


class AverageAtK(Mean):
    """The mean, under the name that a table gives it."""

    k: PositiveInt

    @property
    def name(self) -> str:
        return f"avg@{self.k}"


class PassAtK(Metric):
    """The chance that k trials, drawn from those made, include one with full marks."""

    k: PositiveInt

    @property
    def name(self) -> str:
        return f"pass@{self.k}"

    @property
    def fewest_repeats(self) -> int:
        return self.k

    def of_task(self, grades: Sequence[float]) -> float:
        failures = sum(grade < 1 for grade in grades)
        return 1 - comb(failures, self.k) / comb(len(grades), self.k)


class BestAtK(PassAtK):
    """The expected best grade of k trials, drawn from those made."""

    @property
    def name(self) -> str:
        return f"best@{self.k}"

    def of_task(self, grades: Sequence[float]) -> float:
        ways = (comb(lower, self.k - 1) * grade for lower, grade in enumerate(sorted(grades)))
        return fsum(ways) / comb(len(grades), self.k)


class Elo(Metric):
    is_rating: ClassVar[bool] = True


class AllPass(Metric):
    """The share of trials with full marks."""

    def of_task(self, grades: Sequence[float]) -> float:
        return fmean([grade == 1 for grade in grades])


class Threshold(Metric):
    """The share of trials whose grade reaches a mark, or passes one."""

    at_least: float | None = Field(default=None, gt=0, le=1)
    above: float | None = Field(default=None, ge=0, lt=1)

    @model_validator(mode="after")
    def _has_one_mark(self) -> Self:
        if (self.at_least is None) == (self.above is None):
            raise ValueError("give either `at_least` or `above`")
        return self

    @property
    def name(self) -> str:
        return f"at least {self.at_least:g}" if self.at_least else f"above {self.above:g}"

    def of_task(self, grades: Sequence[float]) -> float:
        if self.at_least:
            return fmean([grade >= self.at_least for grade in grades])
        return fmean([grade > (self.above or 0) for grade in grades])


def value_of(metric: Metric, grades: Sequence[float]) -> float:
    """A metric's value for one task, checked, since another scale would pass for a score."""
    value = metric.of_task(grades)
    if not (hasattr(value, "__float__") and 0 <= round(float(value), 9) <= 1):
        raise UsageError(f"The metric '{metric.name}' must give from 0 to 1, but gave {value!r}.")
    return float(value)


def stored_metric(spec: dict[str, Any]) -> Metric:
    """The metric that a run folder names."""
    name = str(spec.get("type"))
    if name not in METRICS:
        raise UsageError(
            f"The run uses the metric '{name}'. Install the package that offers it, or upgrade "
            "evalkit."
        )
    try:
        return METRICS[name].model_validate(spec)
    except ValidationError as error:
        problem = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise UsageError(f"The run's metric '{name}' does not load here: {problem}") from None


def is_rated(row: RowRecord) -> bool:
    """Whether the row's score comes from `evalkit arena`."""
    return any(stored_metric(spec).is_rating for spec in row.metrics)
