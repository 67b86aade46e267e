"""Calls a scripted server through the real client, in this process."""

import asyncio
from contextlib import asynccontextmanager

from evalkit.core.messages import Message
from evalkit.endpoint.address import resolve_addresses
from evalkit.endpoint.client import Caller, Client
from evalkit.endpoint.request import Request
from evalkit.endpoint.settings import CARD_SAMPLING, EndpointSettings

HELLO = [Message("user", "hello")]


@asynccontextmanager
async def client_of(server, model="m", retries=3, **settings):
    chosen = EndpointSettings(base_url=server.url, **settings)
    client = Client(model, chosen, resolve_addresses(chosen, "NO_SUCH_KEY"), retries)
    try:
        yield client
    finally:
        await client.close()


def call(client, messages=HELLO, tools=(), **options):
    return client.complete(Request(messages, tools, CARD_SAMPLING, options), Caller())


def ask(server, messages=HELLO, calls=1, tools=(), **settings):
    """The first reply of as many calls, made at once."""

    async def work():
        async with client_of(server, **settings) as client:
            return await asyncio.gather(*(call(client, messages, tools) for _ in range(calls)))

    return asyncio.run(work())[0]


def in_turn(*answers):
    return lambda asked: answers[min(asked.number, len(answers) - 1)]
