"""evalkit's one process on a worker: its sandboxes, its clients and its copies of files."""

import asyncio
import shutil
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from urllib.parse import urlsplit

from evalkit.catalog.config import Config
from evalkit.catalog.options import RunOptions
from evalkit.cluster.calls import CallReport, NodeCalls
from evalkit.cluster.events import Ended, RemoteEvent, Sender
from evalkit.cluster.leftovers import remove_orphaned_copies, removed_if_killed
from evalkit.cluster.packing import Order, unpack
from evalkit.core.environment import Environment, Resources
from evalkit.core.errors import (
    EvalkitError,
    Postponed,
    StopRun,
    TrialError,
    UnmetNeed,
    UsageError,
    WorkerLost,
    WorkerUnfit,
)
from evalkit.core.paths import cache_dir
from evalkit.endpoint.client import Client, RejectedSetting
from evalkit.execution.local import LocalExecutor
from evalkit.execution.trial import blaming
from evalkit.sandbox.owner import this_process
from evalkit.sandbox.settings import SandboxSettings

_NO_LIMIT = 1 << 20
# Shorter than the minute after which Ray gives a silent node up, and its trials run elsewhere.
_LONGEST_SILENCE_SEC = 30


@dataclass(frozen=True)
class Offer:
    """What a node's sandboxes can be given, or why it has none."""

    backend: str = ""
    capacity: Resources = field(default_factory=Resources)
    lack: str = ""
    settings: SandboxSettings = field(default_factory=SandboxSettings)


@dataclass(frozen=True)
class _Running:
    sender: Sender
    work: asyncio.Task[None]
    scratch: Path

    async def end(self, ending: Ended) -> None:
        self.work.cancel()
        await asyncio.wait([self.work])
        self.sender.send(ending)


class Node:
    """A Ray actor. Every method is a coroutine, so that all run on one event loop."""

    async def open(
        self, options: RunOptions, config: Config, ca_bundle: bytes | None, has_images: bool | None
    ) -> tuple[str, Offer]:
        """Give evalkit's version and the node's offer. `has_images` is `None` without sandboxes."""
        self._stack, self._running = AsyncExitStack(), dict[str, _Running]()
        self._refusal: Postponed | None = None
        self._calls, self._silent_sec = NodeCalls(), 0
        self._stack.enter_context(removed_if_killed())
        cache_dir().mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix="ray-", dir=cache_dir())
        self._scratch = Path(self._stack.enter_context(scratch))
        (self._scratch / "owner").write_text(this_process())
        await asyncio.to_thread(remove_orphaned_copies)
        settings, offer = options.sandbox_settings(config), Offer()
        if ca_bundle:
            (bundle := self._scratch / "ca-bundle.pem").write_bytes(ca_bundle)
            settings = settings.model_copy(update={"ca_bundle": bundle})
        options = options.model_copy(update={"concurrency": _NO_LIMIT})  # The driver keeps to `-n`.
        self._executor = LocalExecutor(options, config.model_copy(update={"sandbox": settings}))
        await self._stack.enter_async_context(self._executor)
        self._watch = asyncio.create_task(self._watch_driver())
        try:
            if has_images is not None:
                backend = await self._executor.find_host([Environment("any")] * has_images)
                offer = Offer(backend.name, backend.capacity, settings=settings)
        except UnmetNeed as need:
            offer = Offer(lack=str(need))
        return version("evalkit"), offer

    async def halt(self, refusal: Postponed) -> None:
        """Start no further call, since the driver's budget is spent."""
        self._refusal = refusal

    async def receive(self, name: str, piece: bytes) -> None:
        """Take a piece of a tar archive. An empty one ends it."""
        self._silent_sec = 0  # The driver's other words may be queued behind many such pieces.
        with (archive := self._scratch / f"{name}.tar").open("ab") as file:
            file.write(piece)
        if not piece:
            with tarfile.open(archive) as opened:
                await asyncio.to_thread(
                    opened.extractall, self._scratch / name, filter="fully_trusted"
                )
            archive.unlink()

    async def forget(self, name: str) -> None:
        await asyncio.to_thread(shutil.rmtree, self._scratch / name, ignore_errors=True)

    async def start(self, id: str, packed: bytes, names: Mapping[Path, str], cpus: float) -> None:
        """Begin a try. `cpus` are those that the run has reserved here, for all its tries."""
        self._silent_sec = 0
        self._executor.sandboxes.cpus.resize(cpus)
        order = unpack(packed, {it: self._scratch / name / it.name for it, name in names.items()})
        sender = Sender(order, self._scratch / id, self._check_budget)
        work = asyncio.create_task(self._work(order, sender))
        self._running[id] = _Running(sender, work, self._scratch / id)

    async def poll(self, id: str) -> list[RemoteEvent]:
        return await self._running[id].sender.batch()

    async def answer_for_slot(self, id: str, refusal: Postponed | None) -> None:
        """Let a try that waits for a slot go on, or tell it why it may not."""
        if running := self._running.get(id):
            running.sender.answer_for_slot(refusal)

    async def report_calls(self, most: float) -> CallReport:
        return await self._calls.report(most)

    async def stop_trial(self, id: str) -> None:
        """End the harness's work as the user asks. The try goes on to its grade."""
        if running := self._running.get(id):
            running.sender.stop.flip()

    async def keep_in_touch(self) -> Sequence[str]:
        """Hear that the driver is there, and give a line on each pull and build."""
        self._silent_sec = 0
        return self._executor.transfers()

    async def cancel(self, id: str) -> None:
        """Have a try save its agent and end. Its events are still there to be polled."""
        if running := self._running.get(id):
            await running.end(Ended())

    async def stop(self, id: str) -> None:
        await self.cancel(id)
        if running := self._running.pop(id, None):
            await asyncio.to_thread(shutil.rmtree, running.scratch, ignore_errors=True)

    async def close(self) -> None:
        self._watch.cancel()
        await asyncio.gather(*map(self.stop, list(self._running)))
        await self._stack.aclose()

    async def _watch_driver(self) -> None:
        """End the tries once the driver is silent, since nobody stores them or keeps the budget.

        Their checkpoints and finished attempts still reach a driver that is heard from again.
        """
        silence = WorkerLost(f"a worker heard nothing from the driver for {_LONGEST_SILENCE_SEC} s")
        while True:
            await asyncio.sleep(1)
            self._silent_sec += 1  # Counted, so that a stall of this process is not the driver's.
            if self._silent_sec >= _LONGEST_SILENCE_SEC:
                open_tries = [it for it in self._running.values() if not it.work.done()]
                await asyncio.gather(*(it.end(Ended(silence)) for it in open_tries))

    def _check_budget(self) -> None:
        if self._refusal:
            raise self._refusal

    async def _work(self, order: Order, sender: Sender) -> None:
        executor, job, client = self._executor, order.job, None
        try:
            client = self._open_clients(order)
            with blaming(TrialError):
                if order.attempt:
                    async with executor.hold_images(
                        job.environments_to_grade(order.checkpointing.start)
                    ):
                        await executor.grade(job, order.attempt, sender)
                else:
                    environments = list(job.row.environments(job.task))
                    for environment in environments:
                        executor.sandboxes.check(environment)
                    async with executor.hold_images(environments):
                        await executor.attempt(job, sender)
        except (Postponed, RejectedSetting) as error:  # These hold for every worker.
            sender.send(Ended(error))
        except StopRun as error:
            sender.send(Ended(WorkerUnfit(" ".join([str(error), *_advice(client)]))))
        except EvalkitError as error:
            sender.send(Ended(error))
        else:
            sender.send(Ended())

    def _open_clients(self, order: Order) -> Client | None:
        """Open the clients that the order will call, and give the model's.

        A judge that the driver calls needs no key here.
        """
        row, task = order.job.row, order.job.task
        is_grading = order.attempt or row.is_graded_live(task) or task.agent.judge_keys
        names = row.all_judges if is_grading else row.harness.judge_names()
        judges = (judge for name in names for judge in row.all_judges[name])
        try:
            for judge in judges:
                self._executor.clients.of(judge)
            if not row.model or order.attempt:
                return None
            self._calls.follow(client := self._executor.clients.of(row.model))
        except UsageError as error:
            raise StopRun(f"{error} {_own_keys('it')}") from None
        return client


def _advice(client: Client | None) -> list[str]:
    """Why an endpoint that serves the driver may never have served this worker."""
    if not client or any(replica.last_accepted for replica in client.replicas):
        return []
    advice = []
    if local := next((it for it in client.addresses if it.is_local), None):
        host = urlsplit(local.base_url).hostname
        advice.append(
            f"On a worker, {host} is the worker itself, so give an address that it reaches."
        )
    if client.has_answered and not (address := client.addresses[0]).is_signed_in:
        advice.append(_own_keys(address.key_variable))
    return advice


def _own_keys(variable: str) -> str:
    return f"The driver sends no keys, so set {variable} on each worker before `ray start`."
