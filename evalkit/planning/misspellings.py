"""Warns of names that nearly match one that a row uses, and match nothing else.

They are not errors: one evalkit.yaml serves many runs, a row inherits the retired judges of the one
that it extends, and a correction may name a setting that has since been removed.
"""

import logging
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from pathlib import Path

from evalkit.catalog.benchmark import Benchmark
from evalkit.catalog.config import Config
from evalkit.catalog.judges import members_of
from evalkit.core.paths import bundled
from evalkit.planning.plan import PlannedRow
from evalkit.planning.record import setting_names

_log = logging.getLogger("evalkit")
_LIKENESS = 0.7


def warn_of_config(benchmark: Benchmark, config: Config) -> None:
    """Look at the names in evalkit.yaml."""
    beside = benchmark.path.parent
    _warn("data", config.data, benchmark.id, [beside, *bundled("suites").iterdir()])
    _warn("runners", config.runners, benchmark.harness.name, [beside, bundled("harnesses")])


def _warn(section: str, given: Collection[str], wanted: str, folders: Iterable[Path]) -> None:
    if not given or wanted in given:
        return
    defined = {path.stem for folder in folders for path in folder.glob("*.y*ml")}
    unknown = {name.lower(): name for name in given if name not in defined}
    for near in get_close_matches(wanted.lower(), unknown, n=1, cutoff=_LIKENESS):
        message = "Warning: `%s.%s` in evalkit.yaml is not used. Did you mean '%s'?"
        _log.warning(message, section, unknown[near], wanted)


def warn_of_definition(row: PlannedRow) -> None:
    """Look at the names by which a row's file refers to its own judges and settings."""
    file = row.benchmark.file
    judges = {it for panel in row.benchmark.judge_names for it in (panel, *members_of(panel))}
    _warn_of_unknown(row, "retired_judges", file.retired_judges, judges)
    if changed := [name for it in file.corrections for name in it.changed]:
        _warn_of_unknown(row, "corrections", changed, setting_names(row))


def _warn_of_unknown(row: PlannedRow, key: str, given: Iterable[str], known: set[str]) -> None:
    for name in sorted(set(given) - known):
        for near in get_close_matches(name, known, n=1, cutoff=_LIKENESS):
            message = "Warning: '%s' under `%s` in %s matches nothing. Did you mean '%s'?"
            _log.warning(message, name, key, row.benchmark.path.name, near)
