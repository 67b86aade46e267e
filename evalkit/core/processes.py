"""Trusted programs that run on the host, such as a benchmark's own evaluator."""

import asyncio
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from evalkit.core.concurrency import shielded

_CLEAN_UP_SEC = 60
# All that a program needs to find its tools, the Docker engine and the network. No key is here.
_PLAIN = ("PATH", "HOME", "USER", "LANG", "TMPDIR", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE")
_PLAIN_PREFIXES = ("DOCKER_", "XDG_", "LC_", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")


def plain_variables() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name in _PLAIN or name.upper().startswith(_PLAIN_PREFIXES)
    }


async def run_on_host(
    argv: Sequence[str | Path], output: IO[bytes], variables: Mapping[str, str], folder: Path
) -> int:
    """If cancelled, it gives the program time to clean up. Nothing that it started is left."""
    process = await asyncio.create_subprocess_exec(
        *argv,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        env=variables,
        cwd=folder,
        start_new_session=True,
    )
    try:
        return await process.wait()
    finally:
        await shielded(_end(process))


async def _end(process: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError, TimeoutError):
        os.killpg(process.pid, signal.SIGTERM)
        await asyncio.wait_for(process.wait(), _CLEAN_UP_SEC)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    await process.wait()
