"""Work on large files, away from the event loop and from the few threads that it has."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeVar, TypeVarTuple

from evalkit.core.concurrency import shielded

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")
# The loop's own also look up host names, and a handful of long copies would take them all.
_THREADS = ThreadPoolExecutor(64, "bulk")


async def in_bulk_thread(work: Callable[[*_Arguments], _Result], *args: *_Arguments) -> _Result:
    """Like `asyncio.to_thread`, for copying, hashing or packing that may take minutes."""
    return await asyncio.get_running_loop().run_in_executor(_THREADS, work, *args)


@asynccontextmanager
async def scratch_folder() -> AsyncIterator[Path]:
    """A temporary folder for large files, which take a while to remove too."""
    folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    try:
        yield Path(folder.name)
    finally:
        await shielded(in_bulk_thread(folder.cleanup))
