"""Runs the `docker` or `podman` command, for what the engine's API alone does not do."""

import asyncio
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from evalkit.core.concurrency import shielded
from evalkit.core.text import one_line
from evalkit.sandbox.docker.address import docker_settings_folder
from evalkit.sandbox.output import BoundedOutput

_LOG_LIMIT = 4 << 20
# BuildKit and Podman may print more after the line that says why they failed.
_LAST_LINES = 4
_REASON = re.compile(r"ERROR: failed to (solve|build)|Error: (building|creating build)")


@dataclass(frozen=True)
class Outcome:
    failure: str = ""
    log: bytes = b""


def compose_command() -> list[str]:
    """Without `docker`, as beside Podman, its plugin runs by itself."""
    if shutil.which("docker"):
        return ["docker", "compose"]
    plugins = str(docker_settings_folder() / "cli-plugins")
    return [shutil.which("docker-compose", path=plugins) or "docker-compose"]


async def run_program(
    argv: Sequence[str],
    timeout_sec: float,
    variables: Mapping[str, str],
    watch: Callable[[bytes], None] | None = None,
) -> Outcome:
    """`watch` is given each piece of the output as it comes."""
    if not (program := shutil.which(argv[0])):
        return Outcome(f"the `{argv[0]}` command is not on the PATH")
    process = await asyncio.create_subprocess_exec(
        program,
        *argv[1:],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=variables,
        start_new_session=True,
    )
    assert process.stdout
    log = BoundedOutput(_LOG_LIMIT)
    try:
        async with asyncio.timeout(timeout_sec):
            while piece := await process.stdout.read(1 << 16):
                log.add(piece)
                if watch:
                    watch(piece)
            status = await process.wait()
    except TimeoutError:
        return Outcome(f"it took more than {timeout_sec:g} s", log.content())
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # The group holds its plugins too.
            await shielded(process.communicate())
    last_lines = log.text().strip().split("\n")[-_LAST_LINES:]
    reason = next((it for it in reversed(last_lines) if _REASON.match(it)), last_lines[-1])
    ending = _both_ends(reason) or f"exit status {status}"
    return Outcome(ending if status else "", log.content())


def _both_ends(reason: str) -> str:
    """The cause comes last, after an image's name in each of the errors that wrap it."""
    line = one_line(reason, _LOG_LIMIT)
    return line if len(line) <= 300 else f"{line[:80]} ... {line[-215:]}"
