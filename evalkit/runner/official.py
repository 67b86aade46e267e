"""Gives a row its official runner: the user's install of it, or results from elsewhere."""

import os
import subprocess
from dataclasses import replace
from pathlib import Path

from evalkit.catalog.config import InstalledRunner
from evalkit.core.digest import digest_value
from evalkit.core.errors import UnmetNeed, UsageError, suggest
from evalkit.core.paths import cache_dir, write_cache_file
from evalkit.core.plugins import Harness
from evalkit.core.processes import plain_variables
from evalkit.core.results import Deviation
from evalkit.core.secrets import conceal
from evalkit.core.text import one_line
from evalkit.harness.external import Imported, Runner
from evalkit.runner.row import PlannedRow

_COMMAND_SEC = 600


def bind_runner(row: PlannedRow, installed: InstalledRunner | None, results: Path | None) -> None:
    """Raises `UnmetNeed`."""
    runner, name = row.harness, row.benchmark.harness.name
    if results and not (isinstance(runner, Runner) and runner.results):
        raise UsageError(f"--results is for rows that an official runner scores, not {row.id}.")
    if not isinstance(runner, Runner):
        return
    if results:
        _import(row, runner, results)
    listing = None if row.local_data else row.benchmark.file.data.listed_by
    if results and not listing:
        return
    if installed is None:
        hint = f" Or list its task ids in a file, for `--data {row.id}=FILE`." if results else ""
        raise UnmetNeed(
            f"it needs its official runner. Install it as {runner.source} says, and add "
            f"`runners: {{{name}: FOLDER}}` to evalkit.yaml.{hint}"
        )
    if not installed.folder.is_dir():
        raise UnmetNeed(
            f"there is no folder {installed.folder}. Correct `runners.{name}` in evalkit.yaml."
        )
    version = _checked_version(row, runner, installed)
    if listing:
        ids = _output_of(listing, installed.folder)
        row.listed = cache_dir() / "task-lists" / digest_value(ids)
        write_cache_file(row.listed, ids.encode())
    if not results:
        _check_setup(name, runner, installed)
        changes = {"version": version, "options": runner.options | installed.options}
        _use(row, runner.model_copy(update=changes | {"installed": installed}))
        row.found += [
            Deviation(key, runner.options[key], it)
            for key, it in installed.options.items()
            if it != runner.options[key]
        ]


def _import(row: PlannedRow, runner: Runner, folder: Path) -> None:
    if not folder.is_dir():
        raise UsageError(f"{folder} should be the output folder of a run of {row.id}.")
    assert runner.results
    _use(row, Imported(folder=folder, results=runner.results))
    row.found.append(Deviation("results", None, "from a run made elsewhere, with unknown settings"))


def _use(row: PlannedRow, harness: Harness) -> None:
    row.benchmark = replace(row.benchmark, harness=replace(row.benchmark.harness, plugin=harness))


def _checked_version(row: PlannedRow, runner: Runner, installed: InstalledRunner) -> str:
    found = one_line(_output_of(runner.version_command, installed.folder), 80)
    if not found.startswith(wanted := installed.version or runner.version):
        raise UnmetNeed(
            f"its runner in {installed.folder} is at {found}, not {wanted}. Check that out, or "
            "accept yours with `version` in the runner's entry in evalkit.yaml."
        )
    if not (runner.version and found.startswith(runner.version)):
        row.found.append(Deviation("runner", runner.version or None, found))
    return found


def _check_setup(name: str, runner: Runner, installed: InstalledRunner) -> None:
    for option in installed.options.keys() - runner.options.keys():
        raise UsageError(
            f"The runner {name} has no option '{option}'. {suggest(option, runner.options)}"
        )
    if unset := [it for it in (*runner.reads, *installed.variables) if not os.environ.get(it)]:
        raise UnmetNeed(f"its runner needs these variables: {', '.join(unset)}.")
    for variable in (*runner.reads, *installed.variables):
        conceal(os.environ[variable])
    if runner.calls_from_containers and not installed.listen:
        raise UnmetNeed(
            f"its agents call the model from containers or VMs. Set `runners.{name}.listen` to "
            "an address of this machine that they reach, such as 172.17.0.1."
        )


def _output_of(command: str, folder: Path) -> str:
    try:
        return subprocess.run(
            ["bash", "-ec", command],
            cwd=folder,
            env=plain_variables(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_COMMAND_SEC,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError) as error:
        reason = one_line(str(getattr(error, "stderr", None) or error)[-300:])
        raise UnmetNeed(f"`{one_line(command, 80)}` failed in {folder}: {reason}") from None
