import io

import numpy as np
import pytest
from PIL import Image

from blemish.errors import ImageError
from blemish.io.images import Frame, get_source_name, read_image, read_pages
from blemish.io.listing import expand_sources

FRAMES = np.random.default_rng(0).integers(0, 256, (3, 8, 8), np.uint8)


def encode_bmp(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "BMP")
    return buffer.getvalue()


def refill_source(source_type):
    """Yield each of FRAMES in the same buffer, as a camera SDK does."""
    array = np.zeros((8, 8), np.uint8)
    encoded = bytearray(encode_bmp(array))
    image = Image.new("L", (8, 8))
    sources = {
        "array": array,
        "frame": Frame("camera", array),
        "bytearray": encoded,
        "memoryview": memoryview(encoded),
        "read-only memoryview": memoryview(encoded).toreadonly(),
        "pillow": image,
        "pillow over array": Image.frombuffer("L", (8, 8), array, "raw", "L", 0, 1),
    }
    for pixels in FRAMES:
        array[:] = pixels
        encoded[:] = encode_bmp(pixels)
        image.paste(Image.fromarray(pixels))
        yield sources[source_type]


@pytest.mark.parametrize(
    "source_type",
    ["array", "frame", "bytearray", "memoryview", "read-only memoryview", "pillow", "pillow over array"],
)
def test_mutable_source_is_copied(source_type):
    sources = list(expand_sources(refill_source(source_type)))
    assert np.array_equal([read_image(source) for source in sources], FRAMES)


def test_pillow_snapshot_keeps_all_pages_after_close():
    buffer = io.BytesIO()
    first, *others = map(Image.fromarray, FRAMES)
    first.save(buffer, "TIFF", save_all=True, append_images=others)
    with Image.open(buffer) as image:
        [source] = expand_sources(image)
    assert np.array_equal(list(read_pages(source)), FRAMES)


def test_unreadable_source_fails_only_when_read():
    image = Image.fromarray(FRAMES[0])
    image.close()
    view = memoryview(b"image")
    view.release()
    *unreadable, readable = expand_sources([image, view, FRAMES[0]])
    assert np.array_equal(read_image(readable), FRAMES[0])
    for source in unreadable:
        with pytest.raises(ImageError, match=r"closed|released"):
            read_image(source)


@pytest.mark.parametrize("suffix", [".pnm", ".PBM", ".pam", ".tga", ".wmv"])
def test_unsupported_format_is_listed_and_raises(tmp_path, suffix):
    path = tmp_path / f"part{suffix}"
    Image.fromarray(FRAMES[0]).save(path, "PPM")
    (tmp_path / "notes.txt").write_text("exposure 20 ms")
    [source] = expand_sources(tmp_path)
    assert get_source_name(source) == str(path)
    with pytest.raises(ImageError, match="not a JPEG"):
        read_image(source)
