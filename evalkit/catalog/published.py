"""Files of cited scores, such as the model card's table."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from evalkit.catalog.document import read_document
from evalkit.core.definition import Definition
from evalkit.core.errors import UsageError, suggest
from evalkit.core.paths import bundled

CARD = "kimi-k3.1-pro"
_NUMBER = r"-?\d+(?:\.\d+)?"
_CELL = re.compile(rf"{_NUMBER}\*?(?: ?/ ?{_NUMBER}\*?)*")
_DASHES = ("—", "–", "-")


class CitedModel(Definition):
    name: str
    effort: str = ""


class CitedScore(Definition):
    score: str | None
    """As written: `100`, `43.0*`, `29.8 / 39.0`."""
    source: str = ""

    @model_validator(mode="before")
    @classmethod
    def _from_bare_score(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else {"score": given}

    @field_validator("score")
    @classmethod
    def _readable(cls, score: str | None) -> str | None:
        if score is None or score in _DASHES:
            return None
        if not _CELL.fullmatch(score):
            raise ValueError("write a score as 43.0, 43.0* or 29.8 / 39.0, or leave it out")
        return score

    @property
    def numbers(self) -> list[float]:
        return [float(number) for number in re.findall(_NUMBER, self.score or "")]


class CitedRow(Definition):
    id: str | None = None
    name: str
    lower_is_better: bool = False
    unit: Literal["percent", "elo"] = "percent"
    scores: dict[str, CitedScore]


class CitedSection(Definition):
    title: str = ""
    rows: tuple[CitedRow, ...]


class Published(Definition):
    title: str
    models: tuple[CitedModel, ...] = Field(min_length=1)
    sections: tuple[CitedSection, ...]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        models = [model.name for model in self.models]
        rows = [row for section in self.sections for row in section.rows]
        for names in (models, [row.name for row in rows], [row.id for row in rows if row.id]):
            if twice := [name for name in names if names.count(name) > 1]:
                raise ValueError(f"'{twice[0]}' is listed twice")
        for row in rows:
            for name in row.scores.keys() - set(models):
                raise ValueError(
                    f"'{row.name}' cites no known model: '{name}'. {suggest(name, models)}"
                )
        return self

    def cell(self, id: str, name: str, model: str) -> CitedScore | None:
        """By the row's id, or by its name where the file gives none."""
        rows = (row for section in self.sections for row in section.rows)
        found = next((row for row in rows if (row.id == id if row.id else row.name == name)), None)
        return found.scores.get(model) if found else None


def read_published(name: str) -> Published:
    """A bundled file by its name, or a user's by its path."""
    known = {path.stem: path for path in bundled("results/published").glob("*.yaml")}
    path = known.get(name, Path(name).expanduser())
    if not path.is_file():
        raise UsageError(
            f"There are no published scores '{name}'. {suggest(name, [*known, 'none'])}"
        )
    return read_document(path).parse(Published)


def read_all_published(names: Sequence[str]) -> list[Published]:
    """What `--published` asks for: by default, the model card's scores."""
    return [read_published(name) for name in dict.fromkeys(names or [CARD]) if name != "none"]
