"""A cluster as the runner sees it: a backend to plan with, and a place for tries."""

import asyncio
import logging
import os
import secrets
import signal
import socket
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    asynccontextmanager,
    closing,
    contextmanager,
    nullcontext,
    redirect_stdout,
    suppress,
)
from dataclasses import replace
from pathlib import Path

import ray

from evalkit.catalog.config import Config
from evalkit.core.concurrency import shielded
from evalkit.core.environment import Environment, Resources
from evalkit.core.errors import Postponed, SandboxError, UnmetNeed, UsageError, WorkerLost
from evalkit.core.plugins import Reader
from evalkit.core.results import Attempt
from evalkit.core.sandbox import Sandbox
from evalkit.core.text import one_line
from evalkit.harness.external import Imported, Runner
from evalkit.runner.budget import Allowance
from evalkit.runner.cluster.events import Receiver
from evalkit.runner.cluster.members import Member, Members
from evalkit.runner.cluster.packing import Order, pack
from evalkit.runner.fitting import FittedBackend
from evalkit.runner.job import Job, Journal
from evalkit.runner.options import RunOptions
from evalkit.runner.slots import Turn
from evalkit.runner.tries import LocalTries
from evalkit.sandbox.backend import Backend, KeepLog
from evalkit.sandbox.limits import how_many_fit


@asynccontextmanager
async def connect(options: RunOptions, config: Config) -> AsyncIterator["Cluster"]:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        _knock(options.ray or "")
        with _keeping_sigterm():
            ray.init(options.ray, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise UsageError(
            f"Cannot join Ray at {options.ray}: {one_line(str(error))}. Give its head's HOST:PORT, "
            "on a machine that is a node of the cluster."
        ) from None
    cluster = Cluster(options, config)
    try:
        with redirect_stdout(sys.stderr):  # Ray prints there when a node dies.
            yield cluster
    finally:
        await shielded(cluster.close())
        with _keeping_sigterm():
            ray.shutdown()


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Ray's own handler prints a stack, and exits with 15."""
    own = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if own is not None:
            with suppress(ValueError):  # Only the main thread may.
                signal.signal(signal.SIGTERM, own)


def _knock(address: str) -> None:
    """Ray itself would keep trying a wrong address for many minutes."""
    if address != "auto":
        host, _, port = address.rpartition(":")
        if not (host and port.isdigit()) or "/" in host:
            raise ValueError("that is not `auto` or HOST:PORT")
        socket.create_connection((host, int(port)), timeout=10).close()


class Cluster:
    def __init__(self, options: RunOptions, config: Config) -> None:
        self._options, self._config = options, config
        self._members = self._members_for(None)

    def _members_for(self, has_images: bool | None) -> Members:
        bundle = self._config.sandbox.ca_bundle
        return Members(self._options, self._config, bundle and bundle.read_bytes(), has_images)

    async def backend(self, environments: Sequence[Environment]) -> Backend:
        self._members = self._members_for(any(it.names_image for it in environments))
        await self._members.look()
        if not (members := self._members.live):
            raise UsageError("The Ray cluster has no node with CPUs and evalkit installed.")
        return _Offers(members)

    def tries(self, local: LocalTries, budget: Allowance) -> "ClusterTries":
        members = self._members.live
        fits_all = self._options.fit_to_host
        fitted = FittedBackend(_Offers(members), fits_all=fits_all) if members else None
        return ClusterTries(self._members, local, budget, fitted)

    async def close(self) -> None:
        closings = (member.call("close") for member in self._members.live)
        await asyncio.gather(*closings, return_exceptions=True)


class _Offers(Backend):
    """The backend of a plan whose sandboxes are all on workers."""

    def __init__(self, members: Sequence[Member]) -> None:
        self._members = sorted(members, key=lambda it: -it.offer.capacity.cpus)
        kinds = sorted({it.offer.backend for it in members} - {""})
        self.name = f"{' and '.join(kinds) or 'nothing'} on {len(members)} Ray nodes"
        gpus = tuple(gpu for it in members for gpu in it.offer.capacity.gpu_types)
        self.capacity = replace(self._members[0].offer.capacity, gpu_types=gpus)

    def check(self, environment: Environment) -> None:
        if all(lacks := [member.lack([environment]) for member in self._members]):
            raise UnmetNeed(f"no worker can run it; on the largest, {lacks[0]}")

    def places_for(self, resources: Resources) -> float:
        able = (it for it in self._members if not it.lack([Environment(resources=resources)]))
        return sum(how_many_fit(resources, it.offer.capacity) for it in able) or 1

    async def prepare(self, environment: Environment, keep_log: KeepLog) -> None:
        pass

    def open(
        self, environment: Environment, keep_log: KeepLog
    ) -> AbstractAsyncContextManager[Sandbox]:
        raise SandboxError("sandboxes are opened on workers")

    async def close(self) -> None:
        pass


class ClusterTries:
    """Official runners are installed on the driver, and grading that needs no sandbox stays too."""

    def __init__(
        self, members: Members, local: LocalTries, budget: Allowance, fitted: FittedBackend | None
    ) -> None:
        self._members, self._local, self._budget, self._fitted = members, local, budget, fitted
        self._is_halted = False

    def hold_images(self, environments: Sequence[Environment]) -> AbstractAsyncContextManager[None]:
        """Each worker holds those of the trials that it is given."""
        return nullcontext()

    async def attempt(self, job: Job, log: Journal, turn: Turn) -> None:
        row, reader = job.row, job.row.benchmark.reader
        if isinstance(row.harness, Runner | Imported):
            return await self._local.attempt(job, log, turn)
        environments = list(row.environments(job.task))
        held = environments
        if not row.is_graded_live(job.task):
            # The grader is placed when its turn comes. A trial that holds a slot already must not
            # wait for room, since those that hold the room may be waiting for a slot.
            held = [
                *filter(None, [row.agent_environment(job.task)]),
                *reader.environments(job.task),
            ]
        async with self._place(environments, held) as member, turn:
            if reader.environments(job.task):
                order = Order.of(job)
            else:  # What it reads is in the driver's cache.
                task = await reader.prepare(job.task, self._local.context(job, log))
                plain = replace(row, benchmark=replace(row.benchmark, reader=Reader()))
                order = Order.of(replace(job, row=plain, task=task))
            return await self._carry_out(order, member, Receiver(job, log, turn))

    async def grade(self, job: Job, attempt: Attempt, log: Journal) -> None:
        if not (environments := job.row.grader.environments(job.task)):
            return await self._local.grade(job, attempt, log)
        async with self._place(environments, environments) as member:
            files = {name: path.absolute() for name in attempt.files if (path := log.kept(name))}
            order = Order.of(job, attempt, log.messages(), files)
            return await self._carry_out(order, member, Receiver(job, log, None))

    async def close(self) -> None:
        await self._local.close()

    def _place(
        self, environments: Sequence[Environment], held: Sequence[Environment]
    ) -> AbstractAsyncContextManager[Member]:
        if self._fitted:
            environments, held = (list(map(self._fitted.fit, it)) for it in (environments, held))
        needs = Resources(
            cpus=max((it.resources.cpus for it in held), default=0),
            memory_mb=max((it.resources.memory_mb for it in held), default=0),
            gpus=max((it.resources.gpus for it in held), default=0),
        )
        return self._members.place(environments, needs)

    async def _carry_out(self, order: Order, member: Member, receiver: Receiver) -> None:
        id, (packed, paths) = secrets.token_hex(8), pack(order)
        own: dict[Path, str] = {}
        try:
            for path in set(order.files.values()):
                own[path] = await member.send(path)
            names = own | {path: await member.copy_of(path) for path in paths - own.keys()}
            await shielded(member.call("start", id, packed, names))
            with closing(receiver):
                while not receiver.has_ended:
                    for event in await member.call("poll", id):
                        receiver.take(event)
                    await self._keep_budget()
        finally:
            await shielded(_clear(member, id, list(own.values())))

    async def _keep_budget(self) -> None:
        try:
            self._budget.check()
        except Postponed as refusal:
            if not self._is_halted:
                self._is_halted = True
                halts = (member.call("halt", refusal) for member in self._members.live)
                await asyncio.gather(*halts, return_exceptions=True)


async def _clear(member: Member, id: str, copies: Sequence[str]) -> None:
    with suppress(WorkerLost):
        await member.call("stop", id)
        for name in copies:
            await member.call("forget", name)
