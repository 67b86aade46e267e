"""Images for prompts, from the forms in which data sets hold them."""

import base64
import binascii
import io
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from evalkit.core.errors import UsageError
from evalkit.core.messages import Image
from evalkit.core.text import one_line

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP")
_CONVERTED = ("TIFF", "AVIF", "JPEG2000", "PPM", "ICO")
_PHOTOMETRIC = 262
_WHITES = [2.0**bits - 1 for bits in (8, 10, 12, 14, 16)]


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
        with _opened(value, folder) as file:
            return image_of(file.read())
    except (OSError, binascii.Error, TypeError) as error:
        raise UsageError(f"cannot read an image: {one_line(str(error))}") from None


def check_pages(value: Any, folder: Path) -> None:
    """Refuse a TIFF of several pages, from its headers. Other faults show when it is loaded."""
    import PIL.Image

    with (
        suppress(OSError, ValueError, TypeError, SyntaxError, PIL.Image.DecompressionBombError),
        warnings.catch_warnings(action="ignore"),
        _opened(value, folder) as file,
    ):
        if file.read(2) in (b"II", b"MM"):
            _refuse_pages(PIL.Image.open(file, formats=["TIFF"]))


def _refuse_pages(picture: "Picture") -> None:
    if picture.format == "TIFF" and getattr(picture, "n_frames", 1) > 1:
        raise UsageError("an image is a TIFF of several pages. Save each as an image")


def _opened(value: Any, folder: Path) -> BinaryIO:
    if path := image_path(value, folder):
        return path.open("rb")
    content: Any = value.get("bytes") if isinstance(value, Mapping) else value
    is_uri = isinstance(content, str)
    return io.BytesIO(base64.b64decode(content.partition(",")[2]) if is_uri else content)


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


def is_deep_grey_png(content: bytes) -> bool:
    """Whether its header gives 16 bits and no colour."""
    return content.startswith(b"\x89PNG") and content[24:26] == b"\x10\x00"


def with_8_bits(picture: "Picture") -> "Picture":
    """Scale a deeper grey picture. Pillow's `convert` clips it, which leaves it blank."""
    if not picture.mode.startswith(("I", "F")):
        return picture
    import numpy
    import PIL.Image

    values = numpy.asarray(picture, dtype=numpy.float32)
    if picture.mode.startswith("I;16"):
        # Sensors of fewer bits store their values in 16, and seldom say so.
        low, high = 0.0, next(top for top in _WHITES if values.max() <= top)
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
            _refuse_pages(picture)
            upright = with_8_bits(PIL.ImageOps.exif_transpose(picture))
            if picture.mode[0] in "IF" and getattr(picture, "tag_v2", {}).get(_PHOTOMETRIC) == 0:
                upright = PIL.ImageOps.invert(upright)  # Pillow heeds "0 is white" up to 8 bits.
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
