"""Decodes every page and channel of a TIFF file, in any sample layout."""

import io
from collections.abc import Iterator

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from blemish.errors import ImageError
from blemish.io.page import Page, apply_exif_orientation, check_page_count, check_size

ALPHA_SAMPLES = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
JPEG_COMPRESSIONS = (tifffile.COMPRESSION.OJPEG, tifffile.COMPRESSION.JPEG)


def decode_tiff(content: bytes) -> Iterator[Page]:
    """Yield each page except previews and masks. Each further channel that is not alpha is a grey page."""
    with tifffile.TiffFile(io.BytesIO(content)) as tiff:
        pages = []
        for page_count, page in enumerate(tiff.pages, 1):
            check_page_count(page_count)
            pages.append(page.aspage())
        _check_complete(tiff, pages, content)
        main_pages = [page for page in pages if not (page.is_reduced or page.is_mask)] or pages
        check_page_count(sum(len(page.extrasamples) or 1 for page in main_pages))
        for page in main_pages:
            yield from _decode_page(page)


def _check_complete(tiff: tifffile.TiffFile, pages: list[tifffile.TiffPage], content: bytes) -> None:
    """Detect truncation: tifffile skips missing pages and fills missing strips, and only logs it."""
    offset = tiff.pages.next_page_offset
    terminator = bytes(tiff.tiff.offsetsize)
    if not pages or offset is None or content[offset : offset + len(terminator)] != terminator:
        raise ImageError("the file is cut off: a page is missing")
    if tiff.imagej_metadata and tiff.imagej_metadata.get("images", 1) > len(pages):
        raise ImageError("the ImageJ stack holds more images than pages: save it as plain TIFF pages")
    for page in pages:
        segments = zip(page.dataoffsets, page.databytecounts, strict=True)
        if any(size == 0 or start + size > len(content) for start, size in segments):
            raise ImageError("the file is cut off: a strip or tile is missing")


def _decode_page(page: tifffile.TiffPage) -> Iterator[Page]:
    samples = apply_exif_orientation(_read_samples(page), page.tags.valueof("Orientation"))
    bits = page.bitspersample if page.bitspersample < 16 else None
    white = 1.0 if samples.dtype.kind == "f" else 2**page.bitspersample - 1
    channel_count = samples.shape[2]
    extra_types = dict(enumerate(page.extrasamples, channel_count - len(page.extrasamples)))
    data_channels = [index for index in range(channel_count) if extra_types.get(index) not in ALPHA_SAMPLES]
    # Some writers tag RGB as grey, with three samples that are not declared as extra.
    is_mistagged_rgb = page.photometric == PHOTOMETRIC.MINISBLACK and channel_count - len(extra_types) == 3
    # The JPEG codec converts YCbCr to RGB.
    is_jpeg_rgb = page.photometric == PHOTOMETRIC.YCBCR and page.compression in JPEG_COMPRESSIONS

    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        # The standard requires 16-bit entries, but some writers store 8-bit ones.
        palette = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
        yield Page(palette.astype(np.uint8)[samples[..., 0]], 8)
        color_count = 1
    elif page.photometric == PHOTOMETRIC.SEPARATED and channel_count >= 4:
        brightness = 1 - samples[..., 3:4].astype(np.float32) / white
        yield Page(((white - samples[..., :3]) * brightness).astype(samples.dtype), bits)
        color_count = 4
    elif (page.photometric == PHOTOMETRIC.RGB or is_mistagged_rgb or is_jpeg_rgb) and channel_count >= 3:
        yield Page(samples[..., :3], bits)
        color_count = 3
    elif page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE):
        is_inverted = page.photometric == PHOTOMETRIC.MINISWHITE
        for index in data_channels or [0]:
            yield Page(white - samples[..., index] if is_inverted else samples[..., index], bits)
        return
    else:
        name = getattr(page.photometric, "name", page.photometric)
        raise ImageError(f"TIFF colour model {name} is not supported: save the image as grey or RGB")
    for index in data_channels[color_count:]:
        channel = samples[..., index]
        if channel.min() != channel.max():  # a constant channel is padding, as in RGBX
            yield Page(channel, bits)


def _read_samples(page: tifffile.TiffPage) -> np.ndarray:
    """Return the (H, W, channels) samples of a planar or interleaved page."""
    if page.imagedepth > 1:
        raise ImageError("the TIFF holds a volume: save its slices as pages")
    check_size(page.imagewidth, page.imagelength, page.samplesperpixel)
    check_size(page.tilewidth or 1, page.tilelength or 1, page.samplesperpixel)
    plane_count, _, height, width, interleaved_count = page.shaped
    stored = page.asarray(maxworkers=1).reshape(plane_count, height, width, interleaved_count)
    samples: np.ndarray = np.moveaxis(stored, 0, 2).reshape(height, width, -1)
    return samples.view(np.uint8) if samples.dtype == bool else samples
