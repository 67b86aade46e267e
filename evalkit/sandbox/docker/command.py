"""Runs the `docker` command, for what the engine's API alone does not do."""

import asyncio
import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from evalkit.core.concurrency import shielded
from evalkit.core.text import one_line
from evalkit.sandbox.output import BoundedOutput

_LOG_LIMIT = 4 << 20


@dataclass(frozen=True)
class Outcome:
    failure: str = ""
    log: bytes = b""


async def run_docker(
    arguments: Sequence[str],
    timeout_sec: float,
    variables: Mapping[str, str],
    watch: Callable[[bytes], None] | None = None,
) -> Outcome:
    """`watch` is given each piece of the output as it comes."""
    if not (program := shutil.which("docker")):
        return Outcome("the `docker` command is not on the PATH")
    process = await asyncio.create_subprocess_exec(
        program,
        *arguments,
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
    ending = one_line(log.text().strip().rpartition("\n")[2]) or f"exit status {status}"
    return Outcome(ending if status else "", log.content())
