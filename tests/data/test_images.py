import asyncio
import io
from pathlib import Path

import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from evalkit.core.errors import UsageError
from evalkit.core.images import load_image
from evalkit.core.messages import Message
from evalkit.endpoint.images import ImageLimits
from tests.support.vision import picture


@pytest.mark.parametrize("kind", ["png", "jpeg", "gif", "webp", "bmp"])
def test_the_type_comes_from_the_content(kind):
    assert load_image(picture(kind=kind), Path()).media_type == f"image/{kind}"


def test_a_phones_photo_with_a_second_frame_is_a_jpeg():
    frame = Image.new("RGB", (4, 4))
    frame.save(file := io.BytesIO(), "MPO", save_all=True, append_images=[frame])
    assert load_image(file.getvalue(), Path()).media_type == "image/jpeg"


def test_a_png_with_more_metadata_than_pillow_reads_is_a_png():
    metadata = PngInfo()
    metadata.add_itxt("XML:com.adobe.xmp", "x" * 2_000_000, zip=True)
    Image.new("RGB", (4, 4)).save(file := io.BytesIO(), "PNG", pnginfo=metadata)
    assert load_image(file.getvalue(), Path()).media_type == "image/png"


@pytest.mark.parametrize("value", [b"II*\0", b"<svg/>", 7, {"bytes": None}], ids=type)
def test_anything_else_is_refused(value):
    with pytest.raises(UsageError, match=r"not a PNG, JPEG|cannot read an image"):
        load_image(value, Path())


def saved(image, kind):
    image.save(file := io.BytesIO(), kind)
    return file.getvalue()


def colour_of(image):
    return Image.open(io.BytesIO(image.data)).convert("RGB").getpixel((0, 0))


@pytest.mark.parametrize(
    ("mode", "stored", "shown"),
    [
        ("RGB", (10, 20, 30), (10, 20, 30)),
        ("CMYK", (255, 0, 0, 0), (0, 255, 255)),
        ("I;16", 100 * 257, (100, 100, 100)),
        ("I;16", 100, (100, 100, 100)),
        ("I;16", 3212, (200, 200, 200)),
        ("F", 0.5, (255, 255, 255)),
    ],
)
def test_a_tiff_becomes_a_png(mode, stored, shown):
    image = load_image(saved(Image.new(mode, (4, 4), stored), "TIFF"), Path())
    assert (image.media_type, colour_of(image)) == ("image/png", shown)


@pytest.mark.parametrize(("stored", "side"), [(200 * 257, 16), (3212, 16), (200 * 257, 64)])
def test_a_16_bit_png_keeps_its_greys_whether_or_not_it_is_shrunk(stored, side):
    image = load_image(saved(Image.new("I;16", (64, 64), stored), "PNG"), Path())
    [message] = asyncio.run(ImageLimits(side, 1 << 20).applied([Message("user", (image,))]))
    assert colour_of(message.parts[0]) == (200, 200, 200)


def test_a_deep_tiff_in_which_zero_is_white_is_not_a_negative():
    Image.new("I;16", (4, 4), 200 * 257).save(file := io.BytesIO(), "TIFF", tiffinfo={262: 0})
    assert colour_of(load_image(file.getvalue(), Path())) == (55, 55, 55)


def test_a_tiff_of_several_pages_is_refused_before_the_run(cli):
    suite, page = cli.sums(1, images="scan.tif"), Image.new("L", (4, 4))
    page.save(cli.folder / "scan.tif", save_all=True, append_images=[page])
    said = cli.run(suite, None, "-a", "oracle", status=2).err
    assert "line 1: an image is a TIFF of several pages" in said
