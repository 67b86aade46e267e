"""Lets other processes watch and stop a command, through files in its run folder."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from msgspec.structs import replace

from evalkit.core.concurrency import Switch, shielded
from evalkit.core.errors import EvalkitError, StoppedByUser, StopRun
from evalkit.core.text import one_line
from evalkit.execution.progress import Progress
from evalkit.store.activity import Activity, ActivityWriter
from evalkit.store.stops import take_requests

_log = logging.getLogger("evalkit")
_EVERY_SEC = 1.0
# A run folder holds only the host of a URL.
_URL = re.compile(r"https?://(?:[^\s/@]*@)?(\[[^\s\]]*\]|[^\s/:?]+)\S*?(?=[.,:;)]*(?:\s|$))")


@asynccontextmanager
async def under_control(progress: Progress) -> AsyncIterator[None]:
    """Publish the block's activity and its ending, and obey requests to stop.

    Raises `StoppedByUser` if the whole run is to stop.
    """
    with closing(ActivityWriter(progress.run.path)) as writer:
        control = _Control(progress, writer)
        control.write(progress.snapshot())
        serving = asyncio.create_task(control.serve())
        reason = "It met an unexpected error."
        try:
            async with control.stop.ending_with(StoppedByUser, "`evalkit stop` asked for it."):
                yield
            reason = ""
        except EvalkitError as error:
            reason = _URL.sub(r"\1", str(error))
            raise
        except asyncio.CancelledError:
            reason = "It was interrupted."
            raise
        finally:
            serving.cancel()
            try:
                await shielded(asyncio.wait([serving]))
            finally:
                last = progress.snapshot()
                control.write(
                    replace(last, ending="stopped" if reason else "finished", reason=reason)
                )


class _Control:
    def __init__(self, progress: Progress, writer: ActivityWriter) -> None:
        self._progress, self._writer = progress, writer
        self.stop, self._has_warned = Switch(), False

    async def serve(self) -> None:
        """The disk is used from a thread, so that a slow one holds up no stream."""
        progress = self._progress
        while True:
            await asyncio.sleep(_EVERY_SEC)
            found = await asyncio.to_thread(take_requests, progress.run.path, progress.command_id)
            for name, request in found.items():
                if name in progress.answers:
                    continue  # It could not be removed.
                if request.trial:
                    progress.stop_trial(name, request.trial)
                    if progress.answers[name] == "received":
                        row, task, _ = request.trial
                        _log.warning(f"{one_line(f'{row}/{task}')}: `evalkit stop` is ending it.")
                else:
                    progress.answers[name] = "received"
                    self.stop.flip()
            await shielded(asyncio.to_thread(self.write, progress.snapshot()))

    def write(self, activity: Activity) -> None:
        """No result depends on this file, so a failure is only a warning."""
        try:
            self._writer.write(activity)
        except (StopRun, UnicodeEncodeError) as error:
            if not self._has_warned:
                _log.warning(f"Warning: `evalkit status` may be out of date. {error}")
            self._has_warned = True
