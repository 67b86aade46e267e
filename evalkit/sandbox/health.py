"""Waits for a sandbox's health check, by Docker's rules."""

import asyncio
import time

from evalkit.core.environment import HealthCheck
from evalkit.core.errors import SandboxWrecked, SetupError
from evalkit.core.sandbox import Sandbox
from evalkit.core.text import count, one_line


async def wait_until_healthy(sandbox: Sandbox, check: HealthCheck) -> None:
    """Raises `SetupError` after `retries` failures in a row past the start period."""
    start_period_end = time.monotonic() + check.start_period_sec
    failures = 0
    while True:
        starting = time.monotonic() < start_period_end
        try:
            result = await sandbox.run(check.command, timeout_sec=check.timeout_sec)
        except SandboxWrecked as error:
            raise SetupError(f"the sandbox broke during its health check: {error}") from error
        if result.ok:
            return
        failures += not starting
        if not starting and failures >= check.retries:
            ending = "timed out" if result.timed_out else f"exited with {result.exit_code}"
            raise SetupError(
                f"the health check `{one_line(check.command)}` failed {count(failures, 'time')}. "
                f"It last {ending}. {one_line(result.output)}".strip()
            )
        await asyncio.sleep(check.start_interval_sec if starting else check.interval_sec)
