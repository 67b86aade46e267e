"""evalkit's own two containers in a trial's pod, which the task's programs cannot see.

The first runs before the task's: it fills the toolbox, cuts the network and receives data. The
second runs beside them, for the tunnel. Each ends the pod once its lease has run out.
"""

import asyncio
import itertools
import shlex
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from evalkit.core.archives import pack_files
from evalkit.core.bulk import in_bulk_thread
from evalkit.core.concurrency import in_background, shielded
from evalkit.core.errors import EvalkitError, SandboxError, SetupError
from evalkit.core.text import one_line
from evalkit.sandbox.base import finish
from evalkit.sandbox.kubernetes import links, toolbox
from evalkit.sandbox.kubernetes.pod import Pod
from evalkit.sandbox.kubernetes.process import ExecProcess
from evalkit.sandbox.tunnel import Tunnel

FIRST, BESIDE = "evalkit-prepare", "evalkit-helper"
STATE, CACHE, FILES = "/state", "/cache", "/files"
"""Where they mount their own notes, the node's cache, and the folders that services share."""
STATE_LIMIT = "1Mi"
_LEASE, _READY, _LINKS = f"{STATE}/lease", f"{STATE}/ready", f"{STATE}/links"
_HAS_LEASE = f'[ -n "$(find {_LEASE} -newermt now)" ]'
_UNUSED_DAYS = 14
_ANSWER_SEC = 30
_WHOLE = ".evalkit-whole"
# tar takes an archive that was cut off between two files for a whole one, so a second one follows.
_RECEIVE = f"""\
set -e; cd "$1"; exec 9>>"$2.lock"; flock 9; touch "$2.lock"
if [ ! -d "$2" ]; then
  rm -rf "$2.part"; mkdir -m 755 "$2.part"; echo send
  tar -xipf - -C "$2.part"; rm "$2.part/{_WHOLE}"
  if [ "$1" = {CACHE} ]; then sync -f .; fi
  mv "$2.part" "$2"
fi
for lock in $(find . -maxdepth 1 -name '*.lock' -mtime +{_UNUSED_DAYS}); do
  it=${{lock%.lock}}; part=$it.part
  flock -n $lock sh -c "rm -rf $part; [ ! -d $it ] || mv $it $part; rm -rf $part $lock" || :
done"""


def first_command(lease_sec: float) -> list[str]:
    wait = f"until [ -e {_READY} ]; do {_HAS_LEASE} || exit 1; sleep 0.1; done"
    return ["/bin/sh", "-c", f"{_renewal(lease_sec)}; {wait}"]


def beside_command(lease_sec: float) -> list[str]:
    """No container can end the others, but a node evicts a pod whose volume is over its limit.

    The lease starts anew, since nothing renews it while the node pulls an image between the two.
    """
    overfill = f"head -c 2M /dev/zero > {STATE}/expired; sleep infinity"
    wait = f"while {_HAS_LEASE}; do sleep 5; done"
    return ["/bin/sh", "-c", f"{_renewal(lease_sec)}; {wait}; {overfill}"]


def python(*command: str) -> str:
    return f"exec {shlex.join(['python3', '-I', '-S', '-c', *command])}"


def _renewal(seconds: float) -> str:
    return f"touch -d '+{seconds:.0f} seconds' {_LEASE}"


class Helper:
    """Runs evalkit's scripts in whichever of the two containers is running."""

    def __init__(self, pod: Pod, lease_sec: float) -> None:
        self.pod, self._lease_sec = pod, lease_sec
        self._container = FIRST
        self._renewing = asyncio.create_task(self._keep_renewing())
        self._tunnel: asyncio.Future[Tunnel] = asyncio.get_running_loop().create_future()
        self._digging = asyncio.Lock()

    async def close(self) -> None:
        self._renewing.cancel()
        await asyncio.wait([self._renewing])
        if self._tunnel.done():
            await self._tunnel.result().close()

    async def tunnel(self) -> Tunnel:
        async with self._digging:
            if not self._tunnel.done():
                self._tunnel.set_result(
                    Tunnel(await self.start(f"exec {shlex.join(Tunnel.COMMAND)}"))
                )
        return self._tunnel.result()

    async def watch_tunnel(self) -> None:
        await (await asyncio.shield(self._tunnel)).until_broken()

    def check(self) -> None:
        """Raise `SandboxError` if the pod, the helper or the tunnel is known to be lost."""
        self.pod.check()
        if (state := self.pod.state(BESIDE)).kind == "terminated":
            raise SandboxError(f"the pod's helper was stopped from outside ({state})")
        if self._tunnel.done():
            self._tunnel.result().check()

    async def start(self, script: str) -> ExecProcess:
        return await self.pod.start(self._container, ["/bin/sh"], script, self._blame)

    async def failure_of(self, script: str) -> str:
        """The last line that it printed if it failed, and else blank."""
        return await self._failure(await self.start(script))

    async def answers(self) -> bool:
        with suppress(SandboxError, TimeoutError):
            async with asyncio.timeout(_ANSWER_SEC):
                return not await self.failure_of("true")
        return False

    async def fill_toolbox(self) -> None:
        check = "python3 -c 'import sys; sys.exit(sys.version_info < (3, 9))'"
        if failure := await self.failure_of(f"set -e\n{toolbox.FILL}\n{check}"):
            raise SetupError(
                f"the helper's image is of no use ({failure}): set `sandbox.helper_image` to one "
                "of Debian or Ubuntu with Python 3.9 or later"
            )

    async def change_links(self, verb: str) -> str:
        """Do what `links` calls so. Blank if a probe then finds it done, and else the reason."""
        notes = () if verb == "remove" else (_LINKS,)
        return await self.failure_of(python(Path(links.__file__).read_text("utf-8"), verb, *notes))

    async def send(self, place: str, name: str, archive: Iterator[bytes]) -> None:
        """Unpack an archive as a new folder in that place, unless it has one of that name."""
        pieces = itertools.chain(archive, [pack_files({_WHOLE: b""}).read()])

        def gather() -> bytes:
            return b"".join(itertools.islice(pieces, 16))

        async def feed() -> None:
            while piece := await shielded(in_bulk_thread(gather)):
                await process.write(piece)
            process.close_input()

        with closing(await self.start(f"set -- {place} {name}\n{_RECEIVE}")) as process:
            if (first := await process.read()) and first[1] == b"send\n":
                async with in_background(feed()):
                    failure = await self._failure(process)
            else:
                failure = await self._failure(process, first[1] if first else b"")
        if failure:
            raise SandboxError(f"cannot copy data to the pod's node: {failure}")

    async def hand_over(self) -> None:
        """Let the task's containers start. That ends the container, and so this script with it."""
        with suppress(SandboxError):
            await self.failure_of(f"touch {_READY}")
        self._container = BESIDE

    async def renew(self, seconds: float | None = None) -> None:
        with suppress(SandboxError):
            await self.failure_of(_renewal(seconds or self._lease_sec))

    async def _keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(self._lease_sec / 5)
            with suppress(TimeoutError):
                await asyncio.wait_for(self.renew(), self._lease_sec / 3)

    async def _failure(self, process: ExecProcess, printed: bytes = b"") -> str:
        status, rest = await finish(process)
        if status:
            await self.pod.refresh()
            self.pod.check()
        last_line = (printed.decode(errors="replace") + rest).strip().rpartition("\n")[2]
        return (one_line(last_line) or f"exit status {status}") if status else ""

    async def _blame(self, symptom: str) -> EvalkitError:
        await self.pod.refresh()
        return SandboxError(self.pod.loss or f"the pod's helper does not answer: {symptom}")
