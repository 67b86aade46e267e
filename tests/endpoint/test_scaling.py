import asyncio
import io
import threading
import time

import PIL.Image
import pytest

from evalkit.core.messages import Image, Message
from evalkit.endpoint import scaling
from evalkit.endpoint.client import Caller
from evalkit.endpoint.images import ImageLimits
from evalkit.endpoint.replicas import Route
from evalkit.endpoint.request import Request
from evalkit.endpoint.wire import data_url
from tests.support.calls import client_of

pytestmark = pytest.mark.anyio
LIMITS = ImageLimits(16, 1 << 20)


def png(red, mode="RGB"):
    PIL.Image.new(mode, (64, 64), (red, 0, 0, 0)[: len(mode)]).save(file := io.BytesIO(), "PNG")
    return Image("image/png", file.getvalue())


def seen(image):
    picture = PIL.Image.open(io.BytesIO(image.data))
    return picture.size, picture.getpixel((0, 0))


async def fitted(image, limits=LIMITS):
    [message] = await limits.applied([Message("user", (image,))])
    return message.parts[0]


@pytest.fixture
def scalings(monkeypatch):
    """For each image that was really scaled, how many were in work then."""
    counts, working, shrunk = [], set(), scaling._shrunk

    def counted(*arguments):
        working.add(threading.get_ident())
        time.sleep(0.005)
        counts.append(len(working))
        working.remove(threading.get_ident())
        return shrunk(*arguments)

    monkeypatch.setattr(scaling, "_shrunk", counted)
    monkeypatch.setattr(scaling, "_SCALER", scaling._Scaler())
    return counts


async def test_a_conversation_scales_each_image_once_however_many(serve, scalings, monkeypatch):
    monkeypatch.setattr(scaling, "_KEPT_BYTES", 0)
    server, route, messages = serve(lambda asked: "ok"), Route(), [Message("assistant", "Show me.")]
    async with client_of(server, max_image_px=16) as client:
        for red in range(20):
            messages = [*messages, Message("user", (png(red),))]
            await client.complete(Request(messages, (), {}, route=route), Caller())
    assert len(scalings) == 20
    sent = [it["content"][0]["image_url"]["url"] for it in server.requests[-1].messages[1:]]
    small = [await fitted(png(red)) for red in range(20)]
    assert sent == list(map(data_url, small))
    assert list(map(seen, small)) == [((16, 16), (red, 0, 0)) for red in range(20)]


async def test_trials_share_an_image_but_not_across_limits(scalings):
    await asyncio.gather(*(fitted(png(9)) for _ in range(8)))
    assert len(scalings) == 1
    assert seen(await fitted(png(9), ImageLimits(8, 1 << 20))) == ((8, 8), (9, 0, 0))


async def test_the_shared_results_are_bounded_in_bytes(scalings, monkeypatch):
    monkeypatch.setattr(scaling, "_KEPT_BYTES", len((await fitted(png(1))).data) * 2.5)
    for red in (2, 3, 2, 1):
        await fitted(png(red))
    assert len(scalings) == 4


@pytest.mark.parametrize(("pixels", "at_once"), [(2 * 64 * 64, 2), (100, 1)])
async def test_only_so_many_pixels_are_decoded_at_once(scalings, monkeypatch, pixels, at_once):
    monkeypatch.setattr(scaling, "_PIXELS_AT_ONCE", pixels)
    await asyncio.gather(*(fitted(png(red)) for red in range(12)))
    assert len(scalings) == 12
    assert max(scalings) <= at_once


async def test_a_broken_image_gives_its_room_back(scalings, monkeypatch):
    monkeypatch.setattr(scaling, "_PIXELS_AT_ONCE", 1)
    with pytest.raises(OSError, match="truncated"):
        await fitted(Image("image/png", png(1).data[:60]))
    assert seen(await asyncio.wait_for(fitted(png(1, "RGBA")), 30)) == ((16, 16), (255, 255, 255))
