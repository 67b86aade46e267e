"""One server's rate limit, among several servers."""

import asyncio
import socket
from types import SimpleNamespace

import pytest

from evalkit.core.errors import EndpointError
from evalkit.core.messages import Message
from evalkit.endpoint import replicas
from evalkit.endpoint.client import Caller
from evalkit.endpoint.replicas import Route
from evalkit.endpoint.request import Request
from tests.support.calls import HELLO, call, client_of, in_turn
from tests.support.server import Refusal

pytestmark = pytest.mark.anyio
LATER_TURN = [*HELLO, Message("assistant", "hi"), Message("user", "and now?")]


def busy_for(seconds):
    return Refusal(429, headers={"Retry-After": str(seconds)})


def client_of_all(*servers, **settings):
    return client_of(SimpleNamespace(url=[server.url for server in servers]), **settings)


def count_overloads(client):
    overloads = []
    client.observer = SimpleNamespace(answered=lambda *_: None, overloaded=overloads.append)
    return overloads


async def say(client, messages, route):
    request = Request(messages, (), {}, {})
    request.route = route
    return (await client.complete(request, Caller())).message.content


async def test_the_other_server_takes_the_calls_with_no_retry_and_no_overload(serve):
    limited, free = serve(in_turn(busy_for(300))), serve(in_turn("free"))
    async with client_of_all(limited, free, retries=0, concurrency=1) as client:
        overloads = count_overloads(client)
        async with asyncio.timeout(60):
            await asyncio.gather(*(call(client) for _ in range(6)))
    assert (len(limited.requests), len(free.requests), overloads) == (1, 6, [])


async def test_a_call_does_not_return_to_a_server_that_refuses_without_a_wait(serve):
    limited, free = serve(in_turn(busy_for(0))), serve(in_turn("free"))
    async with client_of_all(limited, free, retries=0) as client:
        client.replicas[1].in_flight = 5
        assert (await call(client)).message.content == "free"


@pytest.mark.parametrize(("seconds", "answerer"), [(0.2, "first"), (300, "second")])
async def test_a_conversation_waits_only_briefly_for_its_server(serve, seconds, answerer):
    first, second = serve(in_turn("first", busy_for(seconds), "first")), serve(in_turn("second"))
    async with client_of_all(first, second) as client, asyncio.timeout(60):
        assert await say(client, HELLO, route := Route()) == "first"
        assert await say(client, LATER_TURN, route) == answerer
        assert await say(client, LATER_TURN, route) == answerer


async def test_a_conversation_that_waits_for_its_server_keeps_no_other_call_waiting(serve):
    first, second = serve(in_turn(busy_for(9))), serve(in_turn("second"))
    async with client_of_all(first, second, concurrency=1) as client:
        waiting = asyncio.create_task(say(client, LATER_TURN, Route()))
        assert await asyncio.create_task(say(client, HELLO, Route())) == "second"
        assert not waiting.done()
        waiting.cancel()


async def test_servers_that_are_all_busy_are_an_overload_and_cost_retries(serve):
    servers = [serve(in_turn(busy_for(0.05))) for _ in range(2)]
    async with client_of_all(*servers, retries=2) as client:
        overloads = count_overloads(client)
        with pytest.raises(EndpointError, match="429"):
            await call(client)
    assert len(overloads) == 3


@pytest.mark.parametrize("fault", ["unreachable", "bad gateway"])
async def test_a_server_that_is_down_uses_up_no_retry_while_the_other_is_held_back(
    serve, monkeypatch, fault
):
    monkeypatch.setattr(replicas, "_AVOIDED_SEC", 0.2)
    limited = serve(in_turn(busy_for(1), "limited"))
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        down = SimpleNamespace(url=f"http://127.0.0.1:{unheard.getsockname()[1]}/v1")
        down = down if fault == "unreachable" else serve(in_turn(Refusal(502)))
        async with client_of_all(limited, down, retries=0) as client, asyncio.timeout(60):
            failures, caller = [], Caller()
            caller.on_failure = failures.append
            reply = await client.complete(Request(HELLO, (), {}), caller)
    assert reply.message.content == "limited"
    assert len(failures) <= 7  # The 429, and a try of the other at most every 0.2 s.


async def test_a_server_that_comes_back_takes_a_call_that_waits_for_the_other(serve, monkeypatch):
    monkeypatch.setattr(replicas, "_AVOIDED_SEC", 0.05)
    limited, down = serve(in_turn(busy_for(300))), serve(in_turn(*[Refusal(502)] * 3, "back"))
    async with client_of_all(limited, down, retries=0) as client, asyncio.timeout(60):
        assert (await call(client)).message.content == "back"


async def test_endless_refusals_beside_a_server_that_is_down_end_in_an_error(serve):
    limited, down = serve(in_turn(busy_for(0.1))), serve(in_turn(Refusal(502)))
    async with client_of_all(limited, down, retries=2) as client, asyncio.timeout(60):
        with pytest.raises(EndpointError):
            await call(client)
    assert len(limited.requests) + len(down.requests) <= 6
