"""Images for prompts, from the forms in which data sets hold them."""

import base64
import binascii
import io
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evalkit.core.errors import UsageError
from evalkit.core.messages import Image
from evalkit.core.text import one_line

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP")
_CONVERTED = ("TIFF", "AVIF", "JPEG2000", "PPM", "ICO")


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
    return _as_png(content)


def with_8_bits(picture: "Picture") -> "Picture":
    """Scale a deeper grey picture. Pillow's `convert` clips it, which leaves it blank."""
    if not picture.mode.startswith(("I", "F")):
        return picture
    import numpy
    import PIL.Image

    values = numpy.asarray(picture, dtype=numpy.float32)
    if picture.mode.startswith("I;16"):
        low, high = 0.0, 65535.0
    else:  # These have no range of their own.
        values = numpy.nan_to_num(values, posinf=0, neginf=0)
        low, high = min(float(values.min()), 0), float(values.max())
    scaled = (values - low) * (255 / (high - low or 1))
    return PIL.Image.fromarray(scaled.round().astype(numpy.uint8))


def _as_png(content: bytes) -> Image:
    """From a format that servers do not take."""
    import PIL.Image
    import PIL.ImageOps

    known = [name for name in _CONVERTED if name in PIL.Image.OPEN]
    try:
        size_of(content)
        with warnings.catch_warnings(action="ignore"):
            picture = PIL.Image.open(io.BytesIO(content), formats=known)
            if picture.format == "TIFF" and getattr(picture, "n_frames", 1) > 1:
                raise UsageError("an image is a TIFF of several pages. Save each as an image")
            upright = with_8_bits(PIL.ImageOps.exif_transpose(picture))
            mode = "RGBA" if upright.has_transparency_data else "RGB"
            upright = upright if upright.mode in ("1", "L") else upright.convert(mode)
            upright.save(encoded := io.BytesIO(), "PNG", icc_profile=None)
    except PIL.UnidentifiedImageError:
        raise UsageError("an image is not a PNG, JPEG, GIF, WebP, BMP or TIFF file") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise UsageError(f"cannot read an image: {one_line(str(error))}") from None
    return Image("image/png", encoded.getvalue())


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
