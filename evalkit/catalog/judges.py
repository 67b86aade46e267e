"""The names that rows give their judges, and what becomes of a judge that is shut down."""

import datetime
from collections.abc import Mapping

from evalkit.core.definition import Definition
from evalkit.core.text import model_key

DEFAULT_JUDGE = "default"


def members_of(judge: str) -> list[str]:
    """A panel is named for its members, with `+` between them."""
    return judge.split("+")


def named_models(judge: str) -> list[str]:
    """The members of a panel, as keys that any provider's spelling of them gives."""
    return list(map(model_key, members_of(judge)))


class Retirement(Definition):
    """When a judge's provider shuts it down, and who can judge in its place."""

    date: datetime.date
    successor: str

    @property
    def is_past(self) -> bool:
        return self.date <= datetime.date.today()

    def __str__(self) -> str:
        return f"{'was' if self.is_past else 'will be'} retired on {self.date}"


def retirement_of(model: str, retired: Mapping[str, Retirement]) -> str:
    """A sentence of advice if the model is one that has been retired, and else nothing."""
    for judge, end in retired.items():
        if model_key(judge) == model_key(model) and end.is_past:
            return f"{model} {end}. If your endpoint no longer serves it, use {end.successor}."
    return ""
