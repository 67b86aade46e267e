"""Ties a runner's definition to the user's install of it, and asks that for its tasks."""

from pathlib import Path

from evalkit.catalog.config import InstalledRunner
from evalkit.core.digest import digest_value
from evalkit.core.errors import UnmetNeed, UsageError, suggest
from evalkit.core.paths import cache_dir, write_cache_file
from evalkit.core.results import Deviation
from evalkit.core.text import one_line
from evalkit.harness.external.checks import run_command
from evalkit.harness.external.harness import Runner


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
    runner = runner.model_copy(update={"installed": installed})
    fix = f"Install it there as {runner.source} says, or correct `runners.{name}` in evalkit.yaml."
    version = one_line(_output_of(runner.version_command, runner, fix), 80)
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
    changes = {"version": version, "options": runner.options | installed.options}
    return runner.model_copy(update=changes), found


def list_tasks(runner: Runner, command: str) -> Path:
    """A file of the task ids that the command prints, in a bound runner's folder."""
    ids = _output_of(command, runner, f"Finish its set-up, as {runner.source} says.")
    path = cache_dir() / "task-lists" / digest_value(ids)
    write_cache_file(path, ids.encode())
    return path


def _output_of(command: str, runner: Runner, fix: str) -> str:
    assert runner.installed
    folder, host = runner.installed.folder, runner.host_variables()
    done = run_command(command, folder, host.given, host)
    if done.failure:
        cause = done.failure.rstrip(".")
        raise UnmetNeed(f"`{one_line(command, 80)}` failed in {folder}: {cause}. {fix}")
    return done.output
