"""Looks into a sandbox beside the work in it, which a look must never fail or disturb."""

import asyncio
from collections.abc import Sequence

from evalkit.core.errors import EvalkitError
from evalkit.core.sandbox import Sandbox
from evalkit.sandbox.base import BaseSandbox

_PATIENCE_SEC = 30


async def probe(sandbox: Sandbox, script: str) -> str | None:
    """What a script prints, or `None` if the sandbox does not answer.

    The script may use only built-ins, and neither `cd` nor `exit`: in a sandbox that is full of
    processes, a failed fork would end the shell that has to kill them. Cancelling a script would
    end that shell too, so one that is given up runs on.
    """
    administer = sandbox.as_root if isinstance(sandbox, BaseSandbox) else sandbox.administer

    async def run() -> str | None:
        try:
            return (await administer(f"{{\n{script}\n}} 2>/dev/null")).output
        except EvalkitError:
            return None

    done, _ = await asyncio.wait([asyncio.create_task(run())], timeout=_PATIENCE_SEC)
    return done.pop().result() if done else None


async def members_of(sandbox: Sandbox) -> Sequence[Sandbox]:
    """The sandbox, and those of its sidecars that are running. Empty if they cannot be listed."""
    try:
        return [sandbox, *(await sandbox.sidecars() if isinstance(sandbox, BaseSandbox) else ())]
    except EvalkitError:
        return ()
