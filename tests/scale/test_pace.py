import asyncio
import heapq
import itertools
import json
import random
import socket

import pytest

from evalkit.cluster.calls import CallReport, ClusterCalls
from evalkit.core.concurrency import Limit
from evalkit.core.messages import Usage
from evalkit.endpoint.settings import EndpointSettings
from evalkit.execution.pace import Pace
from tests.support.cli import number_in, right
from tests.support.server import Call, Refusal, Reply


def sizes_against(capacity, refuses=False, stray=0.0):
    """A server that shares its speed past its capacity, or refuses. Time is simulated."""
    chance, limit, now, calls, sizes = random.Random(0), Limit(32), 0.0, [], []
    pace = Pace([limit], lambda: now)
    for _ in range(30_000):
        while len(calls) < limit.size:
            tokens = chance.randint(100, 3000)
            is_refused = (refuses and len(calls) >= capacity) or chance.random() < stray
            seconds = 1 if is_refused else tokens / 50 * max(1, limit.size / capacity)
            heapq.heappush(calls, (now + seconds, now, 0 if is_refused else tokens))
        limit.held = len(calls)
        now, started, tokens = heapq.heappop(calls)
        if tokens:
            pace.answered(started, Usage(1, completion_tokens=tokens, seconds=now - started))
        else:
            pace.overloaded(started)
        sizes.append(limit.size)
    return sorted(sizes[15_000:])


@pytest.mark.parametrize(("capacity", "stray"), [(64, 0), (500, 0), (200, 0.02)])
def test_it_rises_to_what_the_server_can_take(capacity, stray):
    sizes = sizes_against(capacity, stray=stray)
    assert 0.9 * capacity <= sizes[len(sizes) // 2] <= 1.6 * capacity


def test_it_falls_to_a_rate_limit():
    sizes = sizes_against(8, refuses=True)
    assert 6 <= sizes[len(sizes) // 2] <= 9


def test_it_rises_though_a_batch_of_replies_frees_slots_faster_than_they_are_refilled():
    limit = Limit(32)
    pace = Pace([limit], lambda: 0.0)
    for held in range(32, 0, -1):
        limit.held = held
        pace.answered(0.0, Usage(1, completion_tokens=100, seconds=1))
    assert limit.size == 64


def test_it_stays_while_the_slots_are_not_all_used():
    limit = Limit(32)
    pace, limit.held = Pace([limit], lambda: 0.0), 20
    for _ in range(100):
        pace.answered(0.0, Usage(1, completion_tokens=100, seconds=1))
    assert limit.size == 32


def test_on_a_cluster_recent_overloads_lower_the_calls_of_every_node():
    cluster = ClusterCalls(EndpointSettings())
    cluster.observer = Pace([Limit(32), cluster.calls])
    cluster.take("large", CallReport([(3600.0, None)] * 4, wanted=24))
    cluster.take("small", CallReport([], wanted=8))
    assert cluster.share_of("small") == 32, "those calls began before the round did"
    cluster.take("large", CallReport([(0.0, None)] * 4, wanted=24))
    # 70% of 32 is 22, of which they have three quarters and one, rounded up.
    assert (cluster.share_of("large"), cluster.share_of("small")) == (17, 6)


async def slowly(asked):
    await asyncio.sleep(1)
    return right(asked)


@pytest.mark.parametrize(("keys", "options"), [({}, ()), ({"timeout": 99}, ()), ({}, ("-n", 32))])
def test_a_run_adapts_unless_it_is_timed_or_told(cli, serve, keys, options):
    cli.sums(160, **keys)
    cli.run("sums.yaml", server := serve(slowly), *options)
    assert (server.most_in_flight > 32) == (not keys and not options)


def test_a_run_gets_under_a_rate_limit_with_no_error(cli, serve):
    async def limited(asked):
        if server.in_flight > 4:
            return Refusal(429, headers={"Retry-After": "0.05"})
        await asyncio.sleep(0.02)
        return right(asked)

    cli.sums(200)
    server = serve(limited)
    assert cli.run("sums.yaml", server, "--retries", 20).row["score"] == 100
    assert len(server.requests) < 400


def test_a_slow_judge_keeps_to_its_own_limit_and_holds_no_slot(cli, serve):
    async def judging(asked):
        while len(model.requests) < 30 or judge.most_in_flight < 3:
            await asyncio.sleep(0.01)
        return json.dumps({"reasoning": "", "correct": True})

    cli.sums(30, grader="judge")
    model, judge = serve(right), serve(judging)
    flags = ("--judge-model", "j", "--judge-base-url", judge.url, "--judge-concurrency", 3)
    cli.run("sums.yaml", model, "-n", 2, *flags)
    assert judge.most_in_flight == 3


def test_servers_share_the_work_and_a_conversation_stays_on_one(cli, serve):
    async def looping(asked):
        await asyncio.sleep(0.05)
        return Reply(calls=[Call("nothing", {})]) if asked.turn < 2 else right(asked)

    cli.sums(24, harness="tool-loop", tools=["web_fetch"])
    servers = [serve(looping), serve(looping)]
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        urls = [f"http://127.0.0.1:{unused.getsockname()[1]}", *(it.url for it in servers)]
        flags = itertools.chain.from_iterable(("--base-url", url) for url in urls)
        assert cli.run("sums.yaml", None, *flags, "--retries", 0).row["score"] == 100
    first, second = ({number_in(asked) for asked in it.requests} for it in servers)
    assert not first & second and min(len(first), len(second)) >= 8
