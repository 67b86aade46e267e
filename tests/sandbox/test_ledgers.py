"""The books that are kept of CPUs and of memory, without a real sandbox."""

import asyncio
import random
from contextlib import nullcontext
from math import ceil
from types import SimpleNamespace

import pytest

from evalkit.core.concurrency import Limit, Slot
from evalkit.core.environment import Resources
from evalkit.core.errors import HostOutOfMemory, Postponed
from evalkit.core.messages import Completion, Message, ToolCall, ToolSpec, Usage
from evalkit.endpoint.request import Request
from evalkit.execution.cpus import Cpus
from evalkit.execution.lending import MainThread
from evalkit.sandbox.load import LoadMeter
from evalkit.sandbox.memory import MemoryWatch


@pytest.mark.anyio
async def test_time_in_which_the_cpus_were_lent_starves_nobody(monkeypatch):
    """Of 100 s on a full host, it had all of its CPU for the 10 s that it held it."""
    readings = iter([(0, 0), (5, 5), (95, 5), (100, 10)])
    now = 0

    async def administer(_script):
        nonlocal now
        now, used = next(readings)
        return SimpleNamespace(output=f"{now} 0 {used} 0")

    monkeypatch.setattr("evalkit.sandbox.load.awake_time", lambda: now)
    environment = SimpleNamespace(resources=Resources(cpus=1))
    meter = await LoadMeter.start(SimpleNamespace(administer=administer, environment=environment))
    await meter.pause()
    await meter.resume()
    load = await meter.read()
    assert (load.was_busy, load.was_starved) == (True, False)


@pytest.mark.anyio
@pytest.mark.parametrize("seed", range(20))
async def test_claims_never_exceed_the_cpus_and_none_waits_for_ever(seed):
    chance, cpus, slots, working = random.Random(seed), Cpus(), Limit(3), []
    cpus.size = 4

    async def pass_time():
        for _ in range(chance.randrange(30)):
            await asyncio.sleep(0)

    async def work(amount):
        working.append(amount)
        try:
            assert sum(working) <= 4
            await pass_time()
        finally:
            working.remove(amount)

    async def trial(amount):
        slot = Slot(slots)
        try:
            async with cpus.claim(amount) as claim:
                await claim.wait_for(slot.take)
                for _step in range(3):
                    await work(amount)
                    await claim.release()
                    await pass_time()
                    await claim.take()
                async with claim.raised_to(more := amount + chance.randrange(5 - ceil(amount))):
                    await work(more)
                await work(amount)
        finally:
            slot.release()

    trials = [asyncio.create_task(trial(chance.choice([0.5, 1, 3, 4]))) for _ in range(20)]
    for victim in (victims := chance.sample(trials, 5)):
        await pass_time()
        victim.cancel()
    async with asyncio.timeout(60):
        await asyncio.gather(*(it for it in trials if it not in victims))
        await asyncio.wait(victims)
        async with cpus.claim(4):
            assert not cpus.are_wanted


@pytest.mark.anyio
async def test_a_trial_that_gave_way_for_its_slot_is_refused_if_its_cpus_come_too_late():
    cpus, has_slot, is_late = Cpus(), asyncio.Event(), False
    cpus.size = 1

    async def take_slot():
        await has_slot.wait()
        if is_late:
            raise Postponed("The deadline is near.")

    async with cpus.claim(1) as claim:
        waiting = asyncio.create_task(claim.wait_for(take_slot))
        async with cpus.claim(1, urgent=True):
            has_slot.set()
            await cpus.until_wanted()
            is_late = True
        with pytest.raises(Postponed):
            await waiting


def test_only_the_main_conversations_final_reply_ends_it():
    def has_ended_after(system, *calls, has_tools=True):
        request = Request([Message("system", system)], [ToolSpec("bash", "", {})] * has_tools, {})
        main.follow(request, None)
        main.follow(request, Completion(Message("assistant", tool_calls=calls), "stop", Usage()))
        return main.has_ended

    main, call = MainThread(), ToolCall("1", "bash", "{}")
    assert not has_ended_after("Give it a title.", has_tools=False)
    assert not has_ended_after("You lead.", call)
    assert not has_ended_after("You help.")
    assert has_ended_after("You lead.")
    assert has_ended_after("You help.", call)
    assert not has_ended_after("You lead.", call)


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("looks", "is_the_hosts"),
    [
        ([(3, 0, 0), (6, 1, 1)], False),
        ([(3, 1, 0), (3.01, 1, 0), (3.02, 1, 0), (60, 1, 1)], False),
        ([(3, 1, 1), (6, 1, 1), (9, 1, 2)], True),
        ([(3, 0, 1)], True),
    ],
)
async def test_a_kill_is_the_hosts_unless_the_limit_was_met_just_before(
    monkeypatch, looks, is_the_hosts
):
    """Each look has its time, how often the limit has been met, and the kills so far."""

    async def administer(_script):
        return SimpleNamespace(output=f"kills {look[2]}\nat_limit {look[1]}\n")

    look = (0, 0, 0)
    monkeypatch.setattr("evalkit.sandbox.memory.awake_time", lambda: look[0])
    watch = MemoryWatch(SimpleNamespace(administer=administer))
    for look in looks:
        with (
            pytest.raises(HostOutOfMemory) if is_the_hosts and look == looks[-1] else nullcontext()
        ):
            await watch.check()
