"""Scales images in a few threads, within a bound on memory, and keeps the latest results."""

import asyncio
import hashlib
import io
import threading
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from evalkit.core.images import size_of, with_8_bits
from evalkit.core.messages import Image

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

# A decoded pixel takes 4 bytes, in up to three copies. A larger image is scaled by itself.
_PIXELS_AT_ONCE, _KEPT_BYTES = 50_000_000, 64 << 20
_THREADS = ThreadPoolExecutor(4, "scaling")
_Key = tuple[bytes, str, int, int]


class _Scaler:
    """Shared by all trials, since the repeats of a task have the same images."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._pixels_in_work: dict[_Key, int] = {}
        self._kept: OrderedDict[_Key, Image] = OrderedDict()
        self._kept_bytes = 0

    def scale(self, image: Image, longest_side: int, most_bytes: int) -> Image:
        key = hashlib.sha256(image.data).digest(), image.media_type, longest_side, most_bytes
        width, height = size_of(image.data)
        with self._changed:
            self._changed.wait_for(lambda: key in self._kept or self._has_room(key, width * height))
            if key in self._kept:
                self._kept.move_to_end(key)
                return self._kept[key]
            self._pixels_in_work[key] = width * height
        result = None
        try:
            result = _shrunk(image, longest_side, most_bytes)
            return result
        finally:
            with self._changed:
                del self._pixels_in_work[key]
                if result:
                    self._keep(key, result)
                self._changed.notify_all()

    def _has_room(self, key: _Key, pixels: int) -> bool:
        if key in self._pixels_in_work:
            return False
        in_work = sum(self._pixels_in_work.values())
        return not in_work or in_work + pixels <= _PIXELS_AT_ONCE

    def _keep(self, key: _Key, result: Image) -> None:
        self._kept[key] = result
        self._kept_bytes += len(result.data)
        while self._kept_bytes > _KEPT_BYTES:
            self._kept_bytes -= len(self._kept.popitem(last=False)[1].data)


_SCALER = _Scaler()


async def scaled(image: Image, longest_side: int, most_bytes: int) -> Image:
    """Without loss if that fits, else as a JPEG, and only then smaller than it has to be."""
    loop = asyncio.get_running_loop()
    return await loop.run_in_executor(_THREADS, _SCALER.scale, image, longest_side, most_bytes)


def _shrunk(image: Image, longest_side: int, most_bytes: int) -> Image:
    import PIL.Image

    picture = _upright_on_white(image)
    side = min(longest_side, max(picture.size))
    kind = "jpeg" if image.media_type == "image/jpeg" else "png"
    while True:
        picture.thumbnail((side, side), PIL.Image.Resampling.LANCZOS)
        picture.save(encoded := io.BytesIO(), kind, quality=90)
        if encoded.tell() <= most_bytes or side == 1:
            return Image(f"image/{kind}", encoded.getvalue())
        side, kind = side if kind == "png" else max(side * 3 // 4, 1), "jpeg"


def _upright_on_white(image: Image) -> "Picture":
    """In RGB, with no more copies than that takes."""
    import PIL.Image
    import PIL.ImageOps

    picture: Picture = PIL.Image.open(io.BytesIO(image.data))
    PIL.ImageOps.exif_transpose(picture, in_place=True)
    picture = with_8_bits(picture)
    if picture.mode == "RGB" and not picture.has_transparency_data:
        picture.info.clear()  # Its profile and comment would be saved with it.
        return picture
    picture = picture if picture.mode == "RGBA" else picture.convert("RGBA")
    ground = PIL.Image.new("RGB", picture.size, "white")
    ground.paste(picture, mask=picture)
    return ground
