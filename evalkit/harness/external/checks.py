"""Finds out before the first call what would make a runner fail, or lose marks, hours later."""

import os
import re
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalkit.core.errors import UnmetNeed
from evalkit.core.task import Task
from evalkit.core.templates import render_command, render_text
from evalkit.core.text import one_line
from evalkit.endpoint.settings import CARD_MODEL, CARD_SAMPLING
from evalkit.harness.external.harness import Check, Runner
from evalkit.harness.external.variables import HostVariables

_COMMAND_SEC = 600
_NO_TOKEN = "no-token-during-checks"
# Checks get no gateway, so none of them can spend a token. Nothing listens on port 0.
_STAND_INS = {
    "model": CARD_MODEL,
    "effort": CARD_SAMPLING["reasoning_effort"],
    "max_tokens": CARD_SAMPLING["max_tokens"],
    "context_window": 1 << 20,
    "repeat": 0,
    "url": "http://127.0.0.1:0",
    "token": _NO_TOKEN,
}


@dataclass(frozen=True)
class Finished:
    output: str
    errors: str
    failure: str
    """Its last words if it failed, and else empty."""


def check_host(name: str, runner: Runner) -> None:
    """Raise `UnmetNeed` with all the variables, programs and addresses that a runner lacks."""
    installed, host, lacks = runner.installed, runner.host_variables(), []
    assert installed
    if host.missing:
        file = f", or in {installed.folder / runner.secret_file}" if runner.secret_file else ""
        names = ", ".join(host.missing)
        lacks.append(f"its runner needs these variables: {names}. Set them in the shell{file}.")
    if absent := [it for it in runner.programs if not shutil.which(it)]:
        lacks.append(f"its runner needs these programs: {', '.join(absent)}. Install them.")
    if runner.calls_from_containers and not installed.listen:
        lacks.append(
            f"its agents call the model from containers or VMs. Set `runners.{name}.listen` to "
            "an address of this machine that they reach, such as 172.17.0.1."
        )
    elif installed.listen and (reason := _why_not_bound(str(installed.listen))):
        lacks.append(
            f"the gateway cannot listen on {installed.listen}: {reason}. Set "
            f"`runners.{name}.listen` to an address of this machine."
        )
    _refuse(lacks)


def run_checks(runner: Runner, tasks: Sequence[Task]) -> dict[str, str]:
    """Run a bound runner's checks, set up as for a trial of the first of the tasks.

    Gives the tasks that cannot run, each with the reason. Raises `UnmetNeed` if none can.
    """
    assert runner.installed
    host, unmet = runner.host_variables(), dict[str, str]()
    lacks: dict[str, str] = {}  # By the fault, since a broken install fails every check alike.
    with tempfile.TemporaryDirectory(prefix="evalkit-") as scratch:
        values = _values(runner, tasks, Path(scratch))
        variables = runner.prepare(values, host)
        for check in runner.checks:
            command = render_command(check.run, values)
            done = run_command(command, runner.installed.folder, variables, host)
            advice = render_text(check.otherwise, values).strip()
            if done.failure and check.lists_tasks:
                lacks.setdefault(done.failure, "the check of its runner's tasks failed.")
            elif fault := done.failure or _absent_words(check, done):
                lacks.setdefault(fault, advice)
            elif check.lists_tasks:
                listed = set(map(str.strip, done.output.splitlines()))
                unmet |= {task.id: advice for task in tasks if task.id in listed}
    _refuse([f"{advice} ({fault})" for fault, advice in lacks.items()])
    return unmet


def run_command(
    command: str, folder: Path, variables: Mapping[str, str], host: HostVariables
) -> Finished:
    """Run a short shell command of a runner's, and keep its secrets out of the last words."""
    try:
        done = subprocess.run(
            ["bash", "-ec", command],
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_COMMAND_SEC,
        )
    except subprocess.TimeoutExpired:
        return Finished("", "", f"it did not end in {_COMMAND_SEC} seconds")
    except OSError as error:
        return Finished("", "", str(error))
    said = host.scrub(done.stderr.strip() or done.stdout.strip()).decode(errors="replace")
    last_words = one_line(said[-300:]) or f"`{one_line(command, 60)}` exited with {done.returncode}"
    output, errors = (it.decode(errors="replace") for it in (done.stdout, done.stderr))
    return Finished(output, errors, last_words if done.returncode else "")


def _values(runner: Runner, tasks: Sequence[Task], scratch: Path) -> dict[str, Any]:
    tasks_file = scratch / "all-tasks.txt"
    tasks_file.write_text("".join(f"{task.id}\n" for task in tasks))
    judges = {it: {"token": _NO_TOKEN, "model": name} for it, name in runner.judges.items()}
    own = {"judges": judges, "tasks_file": str(tasks_file)}
    return runner.values(tasks[0], scratch) | _STAND_INS | own


def _absent_words(check: Check, done: Finished) -> str:
    """Whole words only, so that `--api-key` does not pass for `--api`."""
    printed = f"{done.output}\n{done.errors}"
    absent = [
        word
        for word in check.prints
        if not re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", printed)
    ]
    return f"it lacks {', '.join(absent)}" if absent else ""


def _why_not_bound(address: str) -> str:
    try:
        socket.create_server((address, 0)).close()
    except OSError as error:
        return os.strerror(error.errno or 0)
    return ""


def _refuse(lacks: Sequence[str]) -> None:
    if lacks:
        raise UnmetNeed(" Also, ".join(lacks))
