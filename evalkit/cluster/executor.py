"""The driver's side of a Ray cluster: joins it, and sends each try to a worker."""

import asyncio
import contextlib
import logging
import os
import secrets
import signal
import socket
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

import ray

from evalkit.catalog.config import Config
from evalkit.catalog.options import RunOptions
from evalkit.cluster.calls import ClusterCalls
from evalkit.cluster.events import Receiver
from evalkit.cluster.holdings import Place, amounts_of
from evalkit.cluster.members import Member, Members
from evalkit.cluster.packing import Order, pack
from evalkit.core.concurrency import shielded
from evalkit.core.environment import Environment, Resources
from evalkit.core.errors import (
    CannotResume,
    GraderError,
    Postponed,
    UnmetNeed,
    UsageError,
    WorkerLost,
    WorkerUnfit,
)
from evalkit.core.messages import Message
from evalkit.core.plugins import Reader
from evalkit.core.results import Attempt
from evalkit.core.text import one_line
from evalkit.endpoint.model import Role
from evalkit.execution.executor import Channel, Job
from evalkit.execution.local import LocalExecutor
from evalkit.sandbox.limits import fitted, how_many_fit


@contextlib.asynccontextmanager
async def connect(options: RunOptions, config: Config) -> AsyncIterator["RayExecutor"]:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        _probe(options.ray or "")
        with _keeping_sigterm():
            ray.init(options.ray, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise UsageError(
            f"Cannot join Ray at {options.ray}: {one_line(str(error))}. Give its head's HOST:PORT, "
            "on a machine that is a node of the cluster."
        ) from None
    with contextlib.redirect_stdout(sys.stderr):  # Until it is left, Ray prints of dead nodes.
        try:
            async with LocalExecutor(options, config) as local:
                executor = RayExecutor(options, config, local)
                try:
                    yield executor
                finally:
                    await shielded(executor.close())
        finally:
            with _keeping_sigterm():
                ray.shutdown()


@contextlib.contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Put our handler back afterwards, since Ray's own prints a stack and exits with 15."""
    own = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if own is not None:
            with contextlib.suppress(ValueError):  # Only the main thread may.
                signal.signal(signal.SIGTERM, own)


def _probe(address: str) -> None:
    """Fail at once on a wrong address, which Ray itself would keep trying for many minutes."""
    if address != "auto":
        host, _, port = address.rpartition(":")
        if not (host and port.isdigit()) or "/" in host:
            raise ValueError("that is not `auto` or HOST:PORT")
        socket.create_connection((host, int(port)), timeout=10).close()


class _Offers:
    """The `SandboxHost` of a plan whose sandboxes are all on workers."""

    schedules = False

    def __init__(self, members: Sequence[Member]) -> None:
        self._members = sorted(members, key=lambda it: -it.offer.capacity.cpus)
        kinds = sorted({it.offer.backend for it in members} - {""})
        self.name = f"{' and '.join(kinds) or 'nothing'} on {len(members)} Ray nodes"
        gpus = tuple(gpu for it in members for gpu in it.offer.capacity.gpu_types)
        self.capacity = replace(self._members[0].offer.capacity, gpu_types=gpus)

    def check(self, environment: Environment) -> None:
        lacks = [member.lack([environment]) for member in self._members]
        if all(lacks):
            raise UnmetNeed(f"no worker can run it, and on the largest {lacks[0]}")

    def places_for(self, resources: Resources) -> float:
        able = (it for it in self._members if not it.lack([Environment(resources=resources)]))
        return sum(how_many_fit(resources, it.offer.capacity) for it in able) or 1


class RayExecutor:
    """Sends tries to workers. Grading without a sandbox stays here, as do harnesses that must."""

    def __init__(self, options: RunOptions, config: Config, local: LocalExecutor) -> None:
        self._options, self._config, self._local = options, config, local
        self.clients, self._is_halted = local.clients, False
        self._members, self._capacity = self._members_for(None), Resources()
        self._calls: ClusterCalls | None = None
        self._followers: dict[Member, asyncio.Task[None]] = {}

    async def close(self) -> None:
        for follower in self._followers.values():
            follower.cancel()
        await self._members.close()

    def _members_for(self, has_images: bool | None) -> Members:
        bundle = self._config.sandbox.ca_bundle
        return Members(self._options, self._config, bundle and bundle.read_bytes(), has_images)

    async def find_host(self, environments: Sequence[Environment]) -> _Offers:
        await self._members.close()
        self._members = self._members_for(any(it.names_image for it in environments))
        await self._members.look()
        if not self._members.live:
            raise UsageError("The Ray cluster has no node with CPUs and evalkit installed.")
        offers = _Offers(self._members.live)
        self._capacity = offers.capacity
        return offers

    def hold_images(
        self, environments: Sequence[Environment]
    ) -> contextlib.AbstractAsyncContextManager[None]:
        return contextlib.nullcontext()  # Each worker holds those of the trials that it is given.

    def transfers(self) -> Sequence[str]:
        return [line for member in self._members.live for line in member.transfers]

    def calls_to(self, model: Role) -> ClusterCalls:
        self._calls = ClusterCalls(model.settings)
        return self._calls

    def _follow_calls_of(self, member: Member) -> None:
        follower = self._followers.get(member)
        if self._calls and (follower is None or follower.done()):
            self._followers[member] = asyncio.create_task(_follow_calls(member, self._calls))

    async def attempt(self, job: Job, channel: Channel) -> None:
        row, reader = job.row, job.row.benchmark.reader
        if not row.harness.runs_on_workers:
            await self._local.attempt(job, channel)
            return
        environments = held = list(row.environments(job.task))
        if not row.is_graded_live(job.task):
            # The grader is placed when its turn comes. A trial that holds a slot already must not
            # wait for room, since those that hold the room may be waiting for a slot.
            own = filter(None, [row.agent_environment(job.task)])
            held = [*own, *reader.environments(job.task)]
        async with self._place("attempt", environments, held) as (member, place):
            self._follow_calls_of(member)
            if not held:  # Otherwise the node asks for it, once the images are there.
                await channel.take_slot()
            if not reader.environments(job.task):  # What it reads is in the driver's cache.
                task = await reader.prepare(job.task, self._local.context(job, channel))
                plain = replace(row, benchmark=replace(row.benchmark, reader=Reader()))
                job = replace(job, row=plain, task=task)
            terms = channel.checkpointing
            messages = _messages_to_resume(channel) if terms.start else ()
            files = _kept_files(channel) if terms.start else {}
            order = Order(job, terms, None, messages, files, has_slot=not held)
            await self._carry_out(order, member, place, channel)

    async def grade(self, job: Job, attempt: Attempt, channel: Channel) -> None:
        environments = job.environments_to_grade(channel.checkpointing.start)
        if not environments:
            await self._local.grade(job, attempt, channel)
            return
        async with self._place("grade", environments, environments) as (member, place):
            files = _kept_files(channel)
            order = Order(job, channel.checkpointing, attempt, channel.messages(), files)
            await self._carry_out(order, member, place, channel)

    @contextlib.asynccontextmanager
    async def _place(
        self,
        purpose: Literal["attempt", "grade"],
        environments: Sequence[Environment],
        held: Sequence[Environment],
    ) -> AsyncIterator[tuple[Member, Place]]:
        fit = partial(fitted, capacity=self._capacity, fits_all=self._options.fit_to_host)
        environments, held = list(map(fit, environments)), list(map(fit, held))
        needs = Resources(
            cpus=max((it.resources.cpus for it in held), default=0),
            memory_mb=max((it.resources.memory_mb for it in held), default=0),
            gpus=max((it.resources.gpus for it in held), default=0),
        )
        settings = self._config.sandbox
        if settings.memory == "measured":  # The node admits by what its sandboxes use.
            needs = replace(needs, memory_mb=0)
        place = Place(amounts_of(needs), purpose)
        async with self._members.place(
            environments, place, may_borrow=settings.lend_cpus
        ) as member:
            yield member, place

    async def _carry_out(
        self, order: Order, member: Member, place: Place, channel: Channel
    ) -> None:
        id, (packed, paths) = secrets.token_hex(8), pack(order)
        own, terms = dict[Path, str](), order.checkpointing
        try:
            for path in {*order.files.values()} & paths:
                own[path] = await member.send(path)
            if (folder := terms.folder.absolute()) in paths:  # Its other files may go meanwhile.
                own[folder] = await member.send(folder, terms.start.files if terms.start else ())
            names = own | {path: await member.copy_of(path) for path in paths - own.keys()}
            await shielded(member.call("start", id, packed, names, member.holdings.cpus))
            await self._follow(Receiver(channel, place.note_work), member, id, channel)
        except WorkerUnfit as error:
            self._members.set_aside(member, str(error))
            raise
        finally:
            await shielded(_clear(member, id, list(own.values())))

    async def _follow(self, receiver: Receiver, member: Member, id: str, channel: Channel) -> None:
        """Take a try's events to its end. One that is cancelled first sends its checkpoint."""
        receiving = asyncio.create_task(self._receive(receiver, member, id, channel))
        giving = asyncio.create_task(_give_slot(receiver, channel, member, id))
        passing_on = asyncio.create_task(_pass_stop_on(channel, member, id))
        try:
            await asyncio.wait([receiving])
        except asyncio.CancelledError:
            giving.cancel()
            ending = asyncio.gather(member.call("cancel", id), receiving, return_exceptions=True)
            await shielded(ending)
            raise
        finally:
            giving.cancel()
            passing_on.cancel()
        receiving.result()

    async def _receive(self, receiver: Receiver, member: Member, id: str, channel: Channel) -> None:
        with contextlib.closing(receiver):
            while not receiver.has_ended:
                for event in await member.call("poll", id):
                    await receiver.take(event)
                await self._keep_budget(channel)

    async def _keep_budget(self, channel: Channel) -> None:
        try:
            channel.check_budget()
        except Postponed as refusal:
            if not self._is_halted:
                self._is_halted = True
                await self._members.call_all("halt", refusal)


def _kept_files(channel: Channel) -> dict[str, Path]:
    kept = {name: channel.kept(name) for name in channel.kept_names()}
    return {name: path.absolute() for name, path in kept.items() if path}


def _messages_to_resume(channel: Channel) -> list[Message]:
    try:
        return channel.messages()
    except GraderError:
        raise CannotResume("its stored transcript is damaged") from None


async def _follow_calls(member: Member, calls: ClusterCalls) -> None:
    with contextlib.suppress(WorkerLost):  # Its tries report that.
        while True:
            calls.take(member.id, await member.call("report_calls", calls.share_of(member.id)))
    calls.forget(member.id)


async def _give_slot(receiver: Receiver, channel: Channel, member: Member, id: str) -> None:
    while await receiver.wants_slot.wait():
        receiver.wants_slot.clear()
        refusal = None
        try:
            await channel.take_slot()
        except Postponed as error:
            refusal = error
        with contextlib.suppress(WorkerLost):  # The try's own poll reports it.
            await member.call("answer_for_slot", id, refusal)


async def _pass_stop_on(channel: Channel, member: Member, id: str) -> None:
    await channel.stop.wait()
    with contextlib.suppress(WorkerLost):  # The try's own poll reports it.
        await member.call("stop_trial", id)


async def _clear(member: Member, id: str, copies: Sequence[str]) -> None:
    with contextlib.suppress(WorkerLost):
        await member.call("stop", id)
        for name in copies:
            await member.call("forget", name)
