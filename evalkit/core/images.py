"""Images for prompts, from the forms in which data sets hold them."""

import base64
import binascii
import io
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evalkit.core.errors import UsageError
from evalkit.core.messages import Image
from evalkit.core.text import one_line

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP")


def image_values(value: Any) -> list[Any]:
    """A template's value as a list, without the blanks of rows that have fewer images."""
    return [item for item in (value if isinstance(value, list | tuple) else [value]) if item]


def image_path(value: Any, folder: Path) -> Path | None:
    """The file that holds an image, unless the data holds the image itself."""
    if isinstance(value, Mapping):
        value = value.get("bytes") or value.get("path")
    return folder / value if isinstance(value, str) and not value.startswith("data:") else None


def load_image(value: Any, folder: Path) -> Image:
    """From a path, a data URI, bytes, or the `bytes` and `path` of a hub's image column."""
    try:
        if path := image_path(value, folder):
            return image_of(path.read_bytes())
        content: Any = value.get("bytes") if isinstance(value, Mapping) else value
        return image_of(
            base64.b64decode(value.partition(",")[2]) if isinstance(content, str) else content
        )
    except (OSError, binascii.Error, TypeError) as error:
        raise UsageError(f"cannot read an image: {one_line(str(error))}") from None


def image_of(content: bytes) -> Image:
    """An image typed by its signature, since data sets declare wrong types.

    `PIL.Image.open` would call a phone's JPEG an MPO, and refuses some files that servers take.
    """
    import PIL.Image

    PIL.Image.init()
    start = io.BytesIO(content).read(16)
    for name in _FORMATS:
        _, accepts = PIL.Image.OPEN[name]
        if accepts and accepts(start):
            size_of(content)  # raises past the limit on pixels
            return Image(f"image/{name.lower()}", content)
    raise UsageError("an image is not a PNG, JPEG, GIF, WebP or BMP file")


def size_of(content: bytes) -> tuple[int, int]:
    """From the header alone. Zeros if that cannot be read, which is the server's to complain of."""
    import PIL.Image

    try:
        with warnings.catch_warnings(action="ignore"):
            return PIL.Image.open(io.BytesIO(content)).size
    except PIL.Image.DecompressionBombError:
        raise UsageError("an image is over the limit of 178 million pixels") from None
    except (OSError, ValueError, SyntaxError):
        return 0, 0
