"""One pod: what is known of it, the wait for its start, and the processes in it."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress

from evalkit.core.errors import SandboxError, SetupError
from evalkit.sandbox.kubernetes.client import Client, Object, Refusal
from evalkit.sandbox.kubernetes.process import LAUNCHER, Blame, ExecProcess
from evalkit.sandbox.kubernetes.status import FailingPulls, State, states, why_lost, why_pending

_LOOK_EVERY_SEC, _FAILING_PULL_SEC = 60, 300
_LAST_OUTPUT_SEC = 5


class ImageMissing(SetupError):
    """The node does not have an image, and cannot pull it."""


class Pod:
    """What is known of one pod."""

    def __init__(self, client: Client, name: str, pending_sec: float) -> None:
        self.client, self.name = client, name
        self.is_kept = self.is_gone = False
        self.made_at = time.monotonic()
        self.wait = ""
        """What it is waiting for, while it is."""
        self._pending_sec = pending_sec
        self._object: Object = {"metadata": {"resourceVersion": "0"}}
        self._changed = asyncio.Event()
        self._streams: dict[ExecProcess, str] = {}

    def state(self, container: str) -> State:
        return states(self._object).get(container, State())

    @property
    def address(self) -> str:
        return str(self._object["status"]["podIP"])

    @property
    def loss(self) -> str | None:
        return why_lost(self._object, is_gone=self.is_gone)

    def check(self) -> None:
        if loss := self.loss:
            raise SandboxError(loss)

    def report(self) -> str:
        """How each container is, with the end of the log of those that have failed."""
        found = states(self._object).items()
        return "".join(f"{name}: {it}\n{it.message}\n" for name, it in found)

    def note(self, pod: Object | None, *, is_gone: bool = False) -> None:
        self.is_gone |= is_gone
        if pod and _version(pod) >= _version(self._object):
            self._object = pod
        self._changed.set()
        self._changed = asyncio.Event()
        # A stream may hang for ever once its container or its node is gone.
        for process, container in self._streams.items():
            if self.loss or self.state(container).kind == "terminated":
                asyncio.get_running_loop().call_later(_LAST_OUTPUT_SEC, process.cut)

    async def start(
        self, container: str, shell: Sequence[str], script: str, blame: Blame
    ) -> ExecProcess:
        """Run a script in a container, with that shell."""
        try:
            argv = [*shell, "-c", LAUNCHER]
            stream = await self.client.open_exec(self.name, container, argv)
        except SandboxError as error:
            raise await blame(str(error)) from error
        process = ExecProcess(stream, blame)
        self._streams = {it: name for it, name in self._streams.items() if not it.is_closed}
        self._streams[process] = container
        await process.launch(script)
        return process

    def close_streams(self, container: str | None = None) -> None:
        for process, name in self._streams.items():
            if container in (None, name):
                process.close()

    async def refresh(self) -> None:
        """Ask the API server, since the watch may lag."""
        try:
            self.note(await self.client.call("GET", f"{self.client.pods}/{self.name}"))
        except Refusal as refusal:
            if refusal.status != 404:
                raise
            self.note(None, is_gone=True)

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            try:
                async with asyncio.timeout(_LOOK_EVERY_SEC):
                    await self._changed.wait()
            except TimeoutError:
                with suppress(SandboxError):  # The pod may well outlast its API server's outage.
                    await self.refresh()

    async def until_ended(self, container: str) -> None:
        await self.until(lambda: self.loss or not self.state(container).is_running)

    async def until_begun(self, containers: Sequence[str], *, must_pull: bool = True) -> None:
        """Wait until each has started or failed to. Raises `ImageMissing` or `SandboxError`.

        If the image `must_pull`, a pull that fails for no lasting reason has time to recover.
        """
        pulls = FailingPulls(_FAILING_PULL_SEC if must_pull else 0)

        def has_begun() -> bool:
            self.wait = why_pending(self._object)
            self.check()
            if cause := pulls.hopeless(self._object):
                raise ImageMissing(cause)
            has_ended = self._object.get("status", {}).get("phase") == "Failed"
            return has_ended or all(self.state(name).has_begun for name in containers)

        async with self.pending():
            await self.until(has_begun)

    @asynccontextmanager
    async def pending(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self.made_at + self._pending_sec - time.monotonic()):
                yield
        except TimeoutError:
            raise SandboxError(
                f"the pod did not start within the {self._pending_sec / 60:g} minutes of "
                f"`sandbox.backend.pending_minutes`: {self.wait}"
            ) from None
        finally:
            self.wait = ""


def _version(pod: Object) -> int:
    return int(pod["metadata"]["resourceVersion"])
