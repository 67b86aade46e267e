"""Fits images to what an endpoint takes."""

import asyncio
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from msgspec.structs import replace

from evalkit.core.images import is_deep_grey_png, size_of, with_8_bits
from evalkit.core.messages import Image, Message

_STATED_SIDE = re.compile(r"image dimensions exceed max allowed size[^:]*: (\d{3,5}) pixels")
_STATED_BYTES = re.compile(r"image exceeds [^:]*: \d+ bytes > (\d{5,10}) bytes")


@dataclass(frozen=True)
class ImageLimits:
    longest_side: int
    most_bytes: int
    takes_bmp: bool = True

    def lowered_by(self, refusal: str) -> "ImageLimits":
        """With the limits that a refusal states. It counts the bytes of the image's base64."""
        side, size = _STATED_SIDE.search(refusal), _STATED_BYTES.search(refusal)
        return ImageLimits(
            min(self.longest_side, int(side[1])) if side else self.longest_side,
            min(self.most_bytes, int(size[1]) // 4 * 3) if size else self.most_bytes,
            self.takes_bmp,
        )

    def __str__(self) -> str:
        return f"at most {self.longest_side:,} pixels a side and {self.most_bytes / 1e6:.1f} MB"

    async def applied(self, messages: Sequence[Message]) -> Sequence[Message]:
        if not any(self._is_unfit(part) for message in messages for part in message.parts):
            return messages
        return await asyncio.to_thread(lambda: list(map(self._fitted, messages)))

    def _is_unfit(self, part: str | Image) -> bool:
        return isinstance(part, Image) and (
            len(part.data) > self.most_bytes
            or max(size_of(part.data)) > self.longest_side
            or (part.media_type == "image/bmp" and not self.takes_bmp)
            or is_deep_grey_png(part.data)  # Servers clip it to 8 bits, which leaves it white.
        )

    def _fitted(self, message: Message) -> Message:
        if isinstance(message.content, str):
            return message
        parts = (_shrunk(part, self) if self._is_unfit(part) else part for part in message.parts)
        return replace(message, content=tuple(parts))


@lru_cache(maxsize=16)  # A conversation sends its images again in every turn.
def _shrunk(image: Image, limits: ImageLimits) -> Image:
    """Without loss if that fits, else as a JPEG, and only then smaller than it has to be."""
    import PIL.Image
    import PIL.ImageOps

    upright = PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(image.data)))
    upright = with_8_bits(upright).convert("RGBA")
    picture = PIL.Image.new("RGB", upright.size, "white")
    picture.paste(upright, mask=upright)
    side = min(limits.longest_side, max(picture.size))
    kind = "jpeg" if image.media_type == "image/jpeg" else "png"
    while True:
        picture.thumbnail((side, side), PIL.Image.Resampling.LANCZOS)
        picture.save(encoded := io.BytesIO(), kind, quality=90)
        if encoded.tell() <= limits.most_bytes or side == 1:
            return Image(f"image/{kind}", encoded.getvalue())
        side, kind = side if kind == "png" else max(side * 3 // 4, 1), "jpeg"
