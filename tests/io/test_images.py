import io
import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageOps
from support import generate_surfaces, require_dataset

from blemish.errors import DataError, ImageError
from blemish.io import decoding
from blemish.io.bit_depth import choose_bit_depth
from blemish.io.images import read_image, read_pages, read_undeclared_peak
from blemish.io.transforms import resize_image, to_rgb

IMAGE = generate_surfaces("rust", 1, 0, size=64)[0][:48]
random_images = arrays(np.uint8, st.sampled_from([(5, 7), (6, 4, 3)]))


def encode_image(pixels, image_format, **options):
    buffer = io.BytesIO()
    if image_format == "TIFF":
        tifffile.imwrite(
            buffer, pixels, photometric="rgb" if pixels.shape[-1] == 3 else "minisblack", **options
        )
    elif image_format == "PNG16":
        return cv2.imencode(".png", pixels[..., ::-1] if pixels.ndim == 3 else pixels)[1].tobytes()
    else:
        Image.fromarray(pixels).save(buffer, image_format, **options)
    return buffer.getvalue()


@given(random_images, st.sampled_from(["PNG", "BMP", "TIFF", "WEBP"]))
def test_lossless_round_trip(pixels, image_format):
    options = {"lossless": True} if image_format == "WEBP" else {}
    assert np.array_equal(to_rgb(read_image(encode_image(pixels, image_format, **options))), to_rgb(pixels))


@given(random_images, st.sampled_from(["PNG16", "TIFF"]), st.sampled_from([None, 10, 12, 16]))
def test_full_range_16_bit_copy_ignores_bit_depth(pixels, image_format, bit_depth):
    assert np.array_equal(
        read_image(encode_image(pixels.astype(np.uint16) * 257, image_format), bit_depth), pixels
    )


@pytest.mark.parametrize("image_format", ["PNG16", "TIFF"])
@pytest.mark.parametrize("bits", [10, 12, 16])
def test_bit_depth_is_inferred_without_normalization(image_format, bits):
    def encode_16_bit(pixels):
        return encode_image(pixels.astype(np.uint16) << (bits - 8), image_format)

    assert choose_bit_depth({"taught": read_undeclared_peak(encode_16_bit(IMAGE))}) == bits
    assert np.array_equal(read_image(encode_16_bit(IMAGE), bits), IMAGE)
    assert np.array_equal(read_image(encode_16_bit(IMAGE // 20), bits), IMAGE // 20)


def test_unknown_or_exceeded_bit_depth_raises():
    twelve = encode_image(IMAGE.astype(np.uint16) << 4, "PNG16")
    with pytest.raises(ImageError, match="`bit_depth`"):
        read_image(twelve)
    with pytest.raises(ImageError, match="10 bits"):
        read_image(twelve, 10)
    with pytest.raises(DataError, match=r"dark\.png.*bright\.png"):
        choose_bit_depth({"dark.png": 3000, "bright.png": 50000})


def test_alpha_is_dropped():
    assert np.array_equal(read_image(encode_image(np.dstack([IMAGE, 0 * IMAGE[..., 0]]), "PNG")), IMAGE)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_once(image_format, orientation):
    exif, buffer = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    Image.fromarray(IMAGE).save(buffer, image_format, exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(buffer))).astype(int)
    for source in (buffer.getvalue(), Image.open(buffer)):
        assert np.abs(read_image(source) - expected).max() <= 2


@pytest.mark.parametrize("directory", ["pngsuite", "bmpsuite", "exif-orientation"])
def test_public_suites_match_opencv(directory):
    files = [
        file
        for file in (require_dataset("image-formats") / directory).iterdir()
        if file.suffix in (".png", ".bmp", ".jpg")
    ]
    assert len(files) >= 9
    for file in files:
        if file.name == "rgb32bf.bmp":  # has a nonstandard channel order, which OpenCV misreads
            with pytest.raises(ImageError, match="unsupported kind"):
                read_image(file)
            continue
        expected = cv2.imread(str(file), cv2.IMREAD_COLOR_RGB)
        limit = 8 if "rgb16" in file.name else 2  # decoders scale 5-bit channels differently
        assert np.abs(to_rgb(read_image(file, 16)).astype(int) - expected).max() <= limit, file.name


def test_tiff_layouts_decode_equally():
    directory = require_dataset("image-formats") / "tiff-examples"
    expected = read_image(directory / "shapes_uncompressed.tif").astype(int)
    files = [file for file in directory.glob("shapes_*.tif") if "half" not in file.name]
    assert len(files) > 15
    for file in files:
        assert np.abs(next(read_pages(file)) - expected).mean() < (6 if "palette" in file.name else 3), (
            file.name
        )


def test_tiff_depths_decode_equally():
    directory = require_dataset("image-formats") / "tiff-depths"
    for name, reference in (
        ("minisblack-1c-16b", "minisblack-1c-8b"),
        ("rgb-3c-16b", "rgb-3c-8b"),
        ("cmyk-3c-16b", "rgb-3c-8b"),
        ("cmyk-3c-8b", "rgb-3c-8b"),
        ("palette-1c-8b", "rgb-3c-8b"),
    ):
        difference = read_image(directory / f"{name}.tiff").astype(int) - read_image(
            directory / f"{reference}.tiff"
        )
        assert np.abs(difference).mean() < (6 if "palette" in name else 2), name
    with pytest.raises(ImageError, match="negative"):
        read_image(directory / "int16.tif")


@given(st.sampled_from(["JPEG", "PNG", "BMP", "TIFF", "WEBP", "PNG16"]), st.floats(0, 0.97))
def test_truncated_file_raises(image_format, fraction):
    content = encode_image(IMAGE.astype(np.uint16) * 257 if image_format == "PNG16" else IMAGE, image_format)
    with pytest.raises(ImageError):
        list(read_pages(content[: int(len(content) * fraction)]))


@pytest.mark.parametrize("image_format", ["JPEG", "PNG"])
def test_zero_filled_tail_raises(image_format):
    content = encode_image(generate_surfaces("rust", 1, 0)[0], image_format)
    with pytest.raises(ImageError, match="cut off or damaged"):
        read_image(content[: len(content) // 2].ljust(len(content), b"\0"))


def test_short_jpeg_padding_is_ignored():
    content = encode_image(IMAGE, "JPEG")
    assert np.array_equal(
        read_image(content[:-2] + bytes(12) + content[-2:] + bytes(500)), read_image(content)
    )


def test_tiff_with_missing_page_raises():
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as writer:
        writer.write(IMAGE, metadata=None)
        first_page = buffer.tell()
        writer.write(IMAGE[::-1], metadata=None)
    assert len(list(read_pages(buffer.getvalue()))) == 2
    with pytest.raises(ImageError, match="cut off"):
        list(read_pages(buffer.getvalue()[:first_page]))


def test_oversized_header_raises():
    content = bytearray(encode_image(IMAGE, "PNG"))
    content[16:24] = struct.pack(">II", 60000, 60000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(ImageError, match="too large: 60000 x 60000"):
        read_image(bytes(content))


@given(st.sampled_from(["JPEG", "PNG", "BMP", "TIFF", "WEBP"]), st.integers(0, 300), st.binary(max_size=4))
def test_corruption_raises_only_image_error(image_format, offset, replacement):
    content = encode_image(IMAGE, image_format)
    try:
        pages = list(read_pages(content[:offset] + replacement + content[offset + len(replacement) :]))
    except ImageError:
        return
    assert pages[0].dtype == np.uint8


@given(st.integers(0, 999), st.sampled_from([(300, 100), (100, 300), (500, 500)]))
def test_downscaling_keeps_thin_lines(column, size):
    pixels = np.zeros((200, 1000), np.uint8)
    pixels[:, column] = 255
    assert resize_image(pixels, *size).max() >= 12


@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"optimize": True}, {"restart_marker_rows": 1}]
)
@pytest.mark.parametrize("padding", [bytes(100), bytes(70_000), b"\xff" * 4096, b"\xaa" * 512], ids=len)
def test_long_jpeg_padding_is_ignored(options, padding):
    content = encode_image(IMAGE, "JPEG", **options)
    assert np.array_equal(read_image(content[:-2] + padding + content[-2:]), read_image(content))


@pytest.mark.parametrize("fraction", [0.3, 0.6, 0.9])
def test_zero_filled_jpeg_scan_is_not_padding(fraction):
    content = encode_image(generate_surfaces("rust", 1, 0)[0], "JPEG")
    with pytest.raises(ImageError, match="cut off or damaged"):
        read_image(content[: int(len(content) * fraction)].ljust(10 * len(content), b"\0") + content[-2:])


@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
@pytest.mark.parametrize("channel_count", [2, 3, 4, 5])
def test_each_grey_tiff_channel_is_a_page(photometric, planarconfig, channel_count):
    channels = np.random.default_rng(0).integers(0, 256, (channel_count, 6, 7), np.uint8)
    buffer = io.BytesIO()
    stored = channels if planarconfig == "separate" else np.dstack(channels)
    tifffile.imwrite(buffer, stored, photometric=photometric, planarconfig=planarconfig)
    expected = channels if photometric == "minisblack" else 255 - channels
    assert np.array_equal(list(read_pages(buffer.getvalue())), expected)
    with pytest.raises(ImageError, match="several pages or channels"):
        read_image(buffer.getvalue())


@pytest.mark.parametrize(
    ("extra_type", "is_constant", "page_count"),
    [("unspecified", False, 2), ("unspecified", True, 1), ("unassalpha", False, 1)],
)
def test_extra_rgb_tiff_channel_is_a_page_unless_alpha_or_padding(extra_type, is_constant, page_count):
    extra = np.zeros_like(IMAGE[..., 0]) if is_constant else IMAGE[::-1, :, 0]
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, np.dstack([IMAGE, extra]), photometric="rgb", extrasamples=[extra_type])
    pages = list(read_pages(buffer.getvalue()))
    assert all(np.array_equal(*pair) for pair in zip(pages, [IMAGE, extra][:page_count], strict=True))


def test_grey_tiff_alpha_is_dropped():
    buffer = io.BytesIO()
    Image.fromarray(IMAGE[..., :2]).save(buffer, "TIFF")
    assert np.array_equal(read_image(buffer.getvalue()), IMAGE[..., 0])


def test_two_channel_array_raises():
    with pytest.raises(ImageError, match=r"not \(48, 64, 2\)"):
        read_image(IMAGE[..., :2])


@pytest.mark.parametrize("error", [MemoryError(), ValueError("Insufficient memory (case 4)")])
def test_allocation_failure_is_not_reported_as_damage(monkeypatch, error):
    def fail_allocation(*arguments, **options):
        raise error

    monkeypatch.setattr(decoding.simplejpeg, "decode_jpeg", fail_allocation)
    with pytest.raises(ImageError, match="not enough memory"):
        read_image(encode_image(IMAGE, "JPEG"))
