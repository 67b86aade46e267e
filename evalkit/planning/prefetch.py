"""Brings in the images of a plan, whose data, prompts and programs came when it was made."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from evalkit.core.digest import digest_value
from evalkit.core.environment import Environment
from evalkit.core.errors import SandboxError
from evalkit.core.paths import cache_dir
from evalkit.planning.plan import Plan
from evalkit.sandbox.backend import KeepLog

_log = logging.getLogger("evalkit")
Prepare = Callable[[Environment, KeepLog], Awaitable[object]]


@dataclass(frozen=True)
class FailedImage:
    trial: str
    message: str
    log: Path | None


async def fetch_images(plan: Plan, prepare: Prepare) -> list[FailedImage]:
    wanted = {
        environment.image_source: (f"{row.id}/{task.id}", environment)
        for row in plan.rows
        for task in row.runnable
        for environment in row.environments(task)
    }
    failures = []
    pending = [_prepare(prepare, *each) for each in wanted.values()]
    for done, outcome in enumerate(asyncio.as_completed(pending), 1):
        if failure := await outcome:
            failures.append(failure)
        _log.info(f"Sandboxes ready: {done - len(failures):,} of {len(pending):,}")
    return failures


async def _prepare(prepare: Prepare, trial: str, environment: Environment) -> FailedImage | None:
    logs: list[bytes] = []
    try:
        await prepare(environment, lambda _name, content: logs.append(content))
    except SandboxError as error:
        path = cache_dir() / "logs" / f"{digest_value([trial, environment.build])}.log"
        if logs:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(logs[-1])
        return FailedImage(trial, str(error), path if logs else None)
    return None
