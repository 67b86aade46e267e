"""Lets other processes watch and stop a command, through files in its run folder."""

import asyncio
import logging
import re
import time
from collections.abc import AsyncIterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, closing

from msgspec.structs import replace

from evalkit.core.concurrency import Switch
from evalkit.core.errors import EvalkitError, StoppedByUser, StopRun
from evalkit.core.text import one_line, well_formed
from evalkit.execution.progress import Progress
from evalkit.store.activity import Activity, ActivityWriter
from evalkit.store.stops import StopRequest, take_requests

_log = logging.getLogger("evalkit")
_PUBLISH_EVERY_SEC, _LOOK_EVERY_SEC = 1.0, 0.2
# A run folder holds only the host of a URL.
_URL = re.compile(r"https?://(?:[^\s/@]*@)?(\[[^\s\]]*\]|[^\s/:?]+)\S*?(?=[.,:;)]*(?:\s|$))")


@asynccontextmanager
async def under_control(progress: Progress) -> AsyncIterator[None]:
    """Publish the block's activity and its ending, and obey requests to stop.

    Raises `StoppedByUser` if the whole run is to stop.
    """
    with closing(_Control(progress)) as control:
        serving = asyncio.create_task(control.serve())
        reason = "It met an unexpected error."
        try:
            async with control.stop.ending_with(StoppedByUser, "`evalkit stop` asked for it."):
                yield
            reason = ""
        except EvalkitError as error:
            reason = _URL.sub(r"\1", well_formed(str(error)))
            raise
        except asyncio.CancelledError:
            reason = "It was interrupted."
            raise
        finally:
            serving.cancel()
            control.publish(ending="stopped" if reason else "finished", reason=reason)


class _Control:
    """Has a thread of its own for the disk, so that it and the trials never wait for each other."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._writer = progress, ActivityWriter(progress.run.path)
        self._thread = ThreadPoolExecutor(1, "evalkit-activity")
        self.stop, self._has_warned = Switch(), False

    async def serve(self) -> None:
        """Publish now and then, and as soon as there is a new answer, which somebody waits for."""
        while True:
            answers = dict(self._progress.answers)
            await asyncio.wrap_future(self.publish())
            due = time.monotonic() + _PUBLISH_EVERY_SEC
            while time.monotonic() < due and self._progress.answers == answers:
                await asyncio.sleep(_LOOK_EVERY_SEC)
                await self._take_requests()

    def publish(self, **changes: str) -> Future[None]:
        return self._thread.submit(self._write, replace(self._progress.snapshot(), **changes))

    def close(self) -> None:
        """Wait for what has been published to be written."""
        self._thread.shutdown()
        self._writer.close()

    async def _take_requests(self) -> None:
        progress = self._progress
        taking = self._thread.submit(take_requests, progress.run.path, progress.command_id)
        for name, request in (await asyncio.wrap_future(taking)).items():
            if name not in progress.answers:  # One that cannot be removed comes again.
                self._obey(name, request)

    def _obey(self, name: str, request: StopRequest) -> None:
        if request.trial is None:
            self._progress.answers[name] = "received"
            self.stop.flip()
            return
        self._progress.stop_trial(name, request.trial)
        if self._progress.answers[name] == "received":
            row, task, _ = request.trial
            _log.warning(f"{one_line(f'{row}/{task}')}: `evalkit stop` is ending it.")

    def _write(self, activity: Activity) -> None:
        """No result depends on this file, so a failure is only a warning."""
        try:
            self._writer.write(activity)
        except StopRun as error:
            if not self._has_warned:
                _log.warning(f"Warning: `evalkit status` may be out of date. {error}")
            self._has_warned = True
