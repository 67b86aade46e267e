"""Fits images to what an endpoint takes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from evalkit.core.images import is_deep_grey_png, size_of
from evalkit.core.messages import Image, Message
from evalkit.endpoint.scaling import scaled

_STATED_SIDE = re.compile(r"image dimensions exceed max allowed size[^:]*: (\d{3,5}) pixels")
_STATED_BYTES = re.compile(r"image exceeds [^:]*: \d+ bytes > (\d{5,10}) bytes")
# A program's side calls and subagents come between the requests of its main conversation.
_REQUESTS_REMEMBERED = 8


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

    async def applied(
        self, messages: Sequence[Message], fittings: "Fittings | None" = None
    ) -> Sequence[Message]:
        """With its conversation's `fittings`, an image that comes again is not looked at again."""
        places = [n for n, message in enumerate(messages) if not isinstance(message.content, str)]
        if not places:
            return messages
        fittings, fitted = fittings or Fittings(), list(messages)
        fittings.begin_request()
        for place in places:
            parts = [await self._fitted(part, fittings) for part in messages[place].parts]
            fitted[place] = replace(messages[place], content=tuple(parts))
        return fitted

    async def _fitted(self, part: str | Image, fittings: "Fittings") -> str | Image:
        if isinstance(part, str):
            return part
        if not (image := fittings.find(part, self)):
            is_unfit = self._is_unfit(part)
            image = await scaled(part, self.longest_side, self.most_bytes) if is_unfit else part
            fittings.keep(part, self, image)
        return image

    def _is_unfit(self, image: Image) -> bool:
        return (
            len(image.data) > self.most_bytes
            or max(size_of(image.data)) > self.longest_side
            or (image.media_type == "image/bmp" and not self.takes_bmp)
            or is_deep_grey_png(image.data)  # Servers clip it to 8 bits, which leaves it white.
        )


class Fittings:
    """What became of the images of one conversation. Those that it has dropped are forgotten."""

    def __init__(self) -> None:
        self._recent: dict[tuple[Image, ImageLimits], Image] = {}
        self._older: dict[tuple[Image, ImageLimits], Image] = {}
        self._requests = 0

    def begin_request(self) -> None:
        self._requests += 1
        if self._requests % _REQUESTS_REMEMBERED == 0:
            self._older, self._recent = self._recent, {}

    def find(self, image: Image, limits: ImageLimits) -> Image | None:
        if fitted := self._older.pop((image, limits), None):
            self.keep(image, limits, fitted)
        return self._recent.get((image, limits))

    def keep(self, image: Image, limits: ImageLimits, fitted: Image) -> None:
        self._recent[image, limits] = fitted
