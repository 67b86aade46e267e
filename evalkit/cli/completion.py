"""What the shell offers for an option's value. Each source imports only when it is asked."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import click
from click.shell_completion import BashComplete, CompletionItem, add_completion_class

from evalkit.core.errors import EvalkitError

_Names = Callable[[click.Context], Iterable[str]]


@add_completion_class
class _Bash(BashComplete):
    """bash hands `--suite=co` over as three words, and click would take `=` for the value."""

    def get_completion_args(self) -> tuple[list[str], str]:
        words, incomplete = super().get_completion_args()
        pairs = pairwise(["", *words])
        return [it for before, it in pairs if it != "=" or not before.startswith("--")], incomplete


class CompletedText(click.types.StringParamType):
    """Text that is completed with the names that its option takes, or else with file names."""

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        names: Iterable[str] = ()
        with suppress(EvalkitError, OSError):  # The command itself will say what is wrong.
            names = _SOURCES.get(param.name or "", lambda _: ())(ctx)
        found = [CompletionItem(name) for name in sorted(set(names)) if name.startswith(incomplete)]
        return found or [CompletionItem(incomplete, type="file")]


def _suites(_: click.Context) -> list[str]:
    from evalkit.catalog.suites import bundled_suites

    return [*bundled_suites(), "all", *(f"{it.parent}/" for it in Path().glob("*/suite.y*ml"))]


def _rows(context: click.Context) -> list[str]:
    from evalkit.catalog.suites import bundled_rows, select_rows

    suites = context.params.get("suite")
    return [row.id for row in (select_rows(suites, (), ()) if suites else bundled_rows())]


def _harnesses(_: click.Context) -> list[str]:
    from evalkit.catalog.plugins import harness_names

    return harness_names()


def _endpoints(context: click.Context) -> list[str]:
    from evalkit.catalog.config import read_config

    named = context.params.get("config") or os.environ.get("EVALKIT_CONFIG")
    return list(read_config(Path(named).expanduser() if named else None).endpoints)


_SOURCES: dict[str, _Names] = {
    "suite": _suites,
    "benchmark": _rows,
    "exclude": _rows,
    "compare": _rows,
    "no_compare": _rows,
    "harness": _harnesses,
    "endpoint": _endpoints,
}
