"""Checks the user's install of an official runner, and ties a runner's definition to it."""

import os
import subprocess
from pathlib import Path

from evalkit.catalog.config import InstalledRunner
from evalkit.core.digest import digest_value
from evalkit.core.errors import UnmetNeed, UsageError, suggest
from evalkit.core.paths import cache_dir, write_cache_file
from evalkit.core.processes import plain_variables
from evalkit.core.results import Deviation
from evalkit.core.secrets import conceal
from evalkit.core.text import one_line
from evalkit.harness.external.harness import Runner

_COMMAND_SEC = 600


def bind(
    name: str, runner: Runner, installed: InstalledRunner | None, hint: str = ""
) -> tuple[Runner, list[Deviation]]:
    """The runner as it is installed, and how that differs. Raises `UnmetNeed` if it is not."""
    if installed is None:
        raise UnmetNeed(
            f"it needs its official runner. Install it as {runner.source} says, and add "
            f"`runners: {{{name}: FOLDER}}` to evalkit.yaml.{hint}"
        )
    if not installed.folder.is_dir():
        raise UnmetNeed(
            f"there is no folder {installed.folder}. Correct `runners.{name}` in evalkit.yaml."
        )
    version = one_line(_output_of(runner.version_command, installed.folder), 80)
    wanted = installed.version or runner.version
    if not version.startswith(wanted):
        raise UnmetNeed(
            f"its runner in {installed.folder} is at {version}, not {wanted}. Check that out, or "
            "accept yours with `version` in the runner's entry in evalkit.yaml."
        )
    found = []
    if not (runner.version and version.startswith(runner.version)):
        found.append(Deviation("runner", runner.version or None, version))
    for option, value in installed.options.items():
        if option not in runner.options:
            hint = suggest(option, runner.options)
            raise UsageError(f"The runner {name} has no option '{option}'. {hint}")
        if value != runner.options[option]:
            found.append(Deviation(option, runner.options[option], value))
    options = runner.options | installed.options
    changes = {"version": version, "options": options, "installed": installed}
    return runner.model_copy(update=changes), found


def list_tasks(runner: Runner, command: str) -> Path:
    """A file of the task ids that the command prints, in a bound runner's folder."""
    assert runner.installed
    ids = _output_of(command, runner.installed.folder)
    path = cache_dir() / "task-lists" / digest_value(ids)
    write_cache_file(path, ids.encode())
    return path


def check_ready(name: str, runner: Runner) -> None:
    """Raise `UnmetNeed` if a bound runner lacks a variable, or an address for its containers."""
    installed = runner.installed
    assert installed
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
