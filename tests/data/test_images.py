import io
from pathlib import Path

import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from evalkit.core.errors import UsageError
from evalkit.core.images import load_image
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


@pytest.mark.parametrize("value", [picture(kind="TIFF"), b"<svg/>", 7, {"bytes": None}], ids=type)
def test_anything_else_is_refused(value):
    with pytest.raises(UsageError, match=r"not a PNG, JPEG|cannot read an image"):
        load_image(value, Path())
