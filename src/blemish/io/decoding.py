"""Decodes file contents to upright pages. The signature selects the format, never the file name."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import numpy as np
import simplejpeg
from PIL import BmpImagePlugin, Image, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

from blemish.errors import ImageError
from blemish.io.page import (
    EXIF_ORIENTATION,
    Page,
    apply_exif_orientation,
    check_page_count,
    check_size,
    drop_alpha,
)

JPEG_SIGNATURE = b"\xff\xd8\xff"
JPEG_APP1 = b"\xff\xe1"  # EXIF and XMP
JPEG_START_OF_SCAN = b"\xff\xda"
JPEG_END_OF_IMAGE = b"\xff\xd9"
RETAINED_PADDING_BYTES = 64  # scan data can end in bytes that equal the padding
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
HEADER_BYTES = 26  # every signature, and the bit depth of a PNG
# libjpeg warnings that cameras cause with all pixels intact. Any other warning means lost pixels.
HARMLESS_JPEG_WARNING = re.compile(
    r"\b\d{1,2} extraneous bytes|unknown JFIF revision|Unknown Adobe color|Invalid SOS parameters"
)
# How libjpeg, OpenCV, Pillow and imagecodecs report a failed allocation without a MemoryError.
OUT_OF_MEMORY_MESSAGE = re.compile(r"insufficient memory|out of memory|Z_MEM_ERROR", re.IGNORECASE)


def decode_pages(content: bytes) -> Iterator[Page]:
    """Yield each page of an encoded image, or raise ImageError."""
    if not content:
        raise ImageError("the file is empty")
    with translate_decoder_errors():
        yield from _dispatch_decoder(content)


@contextmanager
def translate_decoder_errors() -> Iterator[None]:
    """Convert any exception to an ImageError with its cause. Decoders raise nearly every type."""
    try:
        yield
    except ImageError:
        raise
    except Exception as error:
        if isinstance(error, MemoryError) or OUT_OF_MEMORY_MESSAGE.search(str(error)):
            raise ImageError("there is not enough memory to decode the image") from error
        cause = "of an unsupported kind" if "unsupported" in str(error).lower() else "cut off or damaged"
        raise ImageError(f"the file is {cause} ({error})") from error


def detect_image_suffix(content: bytes) -> str:
    """Return the extension for the signature of `content`, or "" if it is no supported image."""
    formats = {
        ".jpg": content.startswith(JPEG_SIGNATURE),
        ".png": content.startswith(PNG_SIGNATURE),
        ".tif": content.startswith(TIFF_SIGNATURES),
        ".bmp": content.startswith(b"BM") and content[6:10] == bytes(4),
        ".webp": content[8:12] == b"WEBP",
    }
    return next((suffix for suffix, matches in formats.items() if matches), "")


def may_exceed_8_bits(header: bytes) -> bool:
    """Return whether a file that starts with `header` can have more than 8 bits per sample."""
    is_16_bit_png = header.startswith(PNG_SIGNATURE) and header[24:25] == b"\x10"
    return is_16_bit_png or header.startswith(TIFF_SIGNATURES)


def read_jpeg_header(content: bytes) -> tuple[tuple[int, int], int]:
    """Return the stored (width, height) and the EXIF orientation."""
    with translate_decoder_errors():
        header = JpegImagePlugin.JpegImageFile(io.BytesIO(content))
    orientation = header.getexif().get(EXIF_ORIENTATION, 1)
    return header.size, int(orientation) if orientation in range(1, 9) else 1


def read_pillow_pages(image: Image.Image) -> Iterator[Page]:
    """Yield a copy of each frame of `image`."""
    frame_count = getattr(image, "n_frames", 1)
    check_page_count(frame_count)
    for index in range(frame_count):
        image.seek(index)
        check_size(*image.size)
        if image.mode in ("L", "LA", "RGB", "RGBA", "I", "F") or image.mode.startswith("I;16"):
            samples = np.asarray(image)
        else:
            samples = np.asarray(image.convert("RGBA"))
        yield Page(apply_exif_orientation(drop_alpha(samples), image.getexif().get(EXIF_ORIENTATION)))


def _dispatch_decoder(content: bytes) -> Iterator[Page]:
    # Pillow's plugin classes are used directly, because `Image.open` has a lower size limit than MAX_PIXELS.
    file = io.BytesIO(content)
    if content.startswith(JPEG_SIGNATURE):
        yield _decode_jpeg(content)
    elif content.startswith(TIFF_SIGNATURES):
        from blemish.io.tiff import decode_tiff  # slow to import

        yield from decode_tiff(content)
    elif content.startswith(PNG_SIGNATURE):
        yield from _decode_png(content)
    elif content.startswith(b"BM"):
        yield from read_pillow_pages(BmpImagePlugin.BmpImageFile(file))
    elif content.startswith(b"RIFF") and content[8:12] == b"WEBP":
        yield from read_pillow_pages(WebPImagePlugin.WebPImageFile(file))
    else:
        raise ImageError("not a JPEG, PNG, BMP, TIFF or WebP image")


def _decode_jpeg(content: bytes) -> Page:
    height, width, source_colorspace, _ = simplejpeg.decode_jpeg_header(content, strict=False)
    check_size(width, height)
    colorspace = "GRAY" if source_colorspace == "Gray" else "RGB"
    try:
        samples = simplejpeg.decode_jpeg(content, colorspace)
    except ValueError:
        samples = _decode_irregular_jpeg(content, colorspace)
    # Pillow takes as long to parse a header as a small frame takes to decode.
    orientation = read_jpeg_header(content)[1] if JPEG_APP1 in content else 1
    return Page(apply_exif_orientation(drop_alpha(samples), orientation))


def _decode_irregular_jpeg(content: bytes, colorspace: str) -> np.ndarray:
    """Decode a JPEG that strict mode rejects, provided that no pixel is lost."""
    # libjpeg reports only its first warning, so truncation is checked separately.
    end = content.rfind(JPEG_END_OF_IMAGE)
    if end < content.rfind(JPEG_START_OF_SCAN):
        raise ValueError("the JPEG has no end marker")
    # Cameras pad the scan to a fixed size. libjpeg would decode a zero-filled hole as pixels and report the
    # remainder as padding too, so the padding is removed: a scan with a hole then ends prematurely.
    unpadded_length = len(content[:end].rstrip(content[end - 1 : end]))
    content = content[: min(unpadded_length + RETAINED_PADDING_BYTES, end)] + content[end:]
    try:
        return simplejpeg.decode_jpeg(content, colorspace)
    except ValueError as warning:
        if not HARMLESS_JPEG_WARNING.search(str(warning)):
            raise
        return simplejpeg.decode_jpeg(content, colorspace, strict=False)


def _decode_png(content: bytes) -> Iterator[Page]:
    image = PngImagePlugin.PngImageFile(io.BytesIO(content))
    check_size(*image.size)
    # Decoding verifies no checksum, and accepts truncated pixel data.
    PngImagePlugin.PngImageFile(io.BytesIO(content)).verify()
    if image.mode == "I;16" or not may_exceed_8_bits(content):
        yield from read_pillow_pages(image)
        return
    # Pillow keeps only the high byte of 16-bit colour samples.
    samples = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None or image.n_frames > 1:
        raise ImageError("the 16-bit PNG is damaged or animated")
    yield Page(apply_exif_orientation(samples[..., 2::-1], image.getexif().get(EXIF_ORIENTATION)))
