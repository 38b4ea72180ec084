"""Reads any image source as upright uint8 pixels of shape (H, W) or (H, W, 3) in RGB order."""

import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from blemish.errors import ImageError
from blemish.io.bit_depth import convert_to_uint8, get_undeclared_peak
from blemish.io.decoding import (
    HEADER_BYTES,
    JPEG_SIGNATURE,
    decode_pages,
    may_exceed_8_bits,
    read_jpeg_header,
    read_pillow_pages,
    translate_decoder_errors,
)
from blemish.io.page import MAX_FILE_BYTES, Page, check_size, drop_alpha


@dataclass(frozen=True)
class Frame:
    """A named in-memory image, such as a video frame, or the error that replaces it."""

    name: str | None
    content: np.ndarray | bytes | ImageError


@dataclass(frozen=True)
class DecodedImage:
    """The pages of a PIL image, copied by `snapshot_source`."""

    pages: tuple[Page, ...]


PathLike = str | os.PathLike[str]
ImageSource = PathLike | bytes | bytearray | memoryview | np.ndarray | Image.Image | Frame | DecodedImage


def get_source_name(source: ImageSource) -> str | None:
    """Return the path or frame name of `source`, if it has one."""
    if isinstance(source, Frame):
        return source.name
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def snapshot_source(source: ImageSource) -> ImageSource:
    """Return a copy of a mutable `source`, so that the caller can reuse its buffer before it is read."""
    if isinstance(source, np.ndarray):
        return source.copy()
    if isinstance(source, Frame) and isinstance(source.content, np.ndarray):
        return replace(source, content=source.content.copy())
    try:
        with translate_decoder_errors():
            if isinstance(source, bytearray | memoryview):
                return bytes(source)
            if isinstance(source, Image.Image):  # `Image.copy` keeps only the current frame
                return DecodedImage(tuple(read_pillow_pages(source)))
    except ImageError as error:
        return Frame(None, error)
    return source


def read_pages(source: ImageSource, bit_depth: int | None = None) -> Iterator[np.ndarray]:
    """Yield each page of `source`.

    Parameters
    ----------
    source : path, bytes, ndarray, PIL image or Frame
    bit_depth : int, optional
        The number of bits used in 16-bit images that do not declare it.

    Yields
    ------
    ndarray of shape (H, W) or (H, W, 3), uint8

    Raises
    ------
    ImageError
        If a page cannot be read, possibly after earlier pages were yielded.
    """
    for page in _read_raw_pages(source):
        yield np.ascontiguousarray(convert_to_uint8(page, bit_depth))


def read_image(source: ImageSource, bit_depth: int | None = None) -> np.ndarray:
    """Return the only page of `source`, as `read_pages` does. Several pages raise ImageError."""
    return np.ascontiguousarray(convert_to_uint8(read_single_page(source), bit_depth))


def read_single_page(source: ImageSource) -> Page:
    """Return the only page of `source` at its own bit depth."""
    pages = _read_raw_pages(source)
    first_page = next(pages)
    if next(pages, None) is not None:
        raise ImageError("the file has several pages or channels: save the labelled one as its own file")
    return first_page


def read_image_geometry(path: PathLike) -> tuple[tuple[int, int], int]:
    """Return the upright (width, height), and the EXIF orientation of a JPEG or else 1."""
    content = read_file(path)
    if content.startswith(JPEG_SIGNATURE):  # the header suffices
        size, orientation = read_jpeg_header(content)
        return size[::-1] if orientation >= 5 else size, orientation
    height, width = read_single_page(content).samples.shape[:2]
    return (width, height), 1


def read_undeclared_peak(source: ImageSource) -> int | None:
    """Return the maximum sample of a 16-bit image that does not declare its depth, otherwise None."""
    try:
        if isinstance(source, str | os.PathLike) and not may_exceed_8_bits(read_file(source, HEADER_BYTES)):
            return None
        return get_undeclared_peak(next(_read_raw_pages(source)))
    except ImageError:
        return None  # `read_image` reports it later


def read_file(path: PathLike, max_bytes: int = -1) -> bytes:
    """Return the contents of a regular file, or its first `max_bytes`, or raise ImageError."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise ImageError("not a file")
        if status.st_size > MAX_FILE_BYTES:
            raise ImageError(f"the file is too large: the limit is {MAX_FILE_BYTES // 2**30} GiB")
        with open(path, "rb", buffering=0) as file:
            return file.read(max_bytes)
    except MemoryError as error:
        raise ImageError("there is not enough memory to read the file") from error
    except (OSError, ValueError) as error:
        raise ImageError(f"the file cannot be read: {getattr(error, 'strerror', error)}") from error


def _read_raw_pages(source: ImageSource) -> Iterator[Page]:
    if isinstance(source, Frame):
        if isinstance(source.content, ImageError):
            raise source.content
        source = source.content
    if isinstance(source, str | os.PathLike):
        yield from decode_pages(read_file(source))
    elif isinstance(source, bytes | bytearray | memoryview):
        yield from decode_pages(bytes(source))
    elif isinstance(source, np.ndarray):
        # Two channels are refused: the second may be image data, not alpha.
        if source.ndim < 2 or source.shape[2:] not in ((), (1,), (3,), (4,)):
            raise ImageError(f"an array must be (H, W) or (H, W, 1, 3 or 4 channels), not {source.shape}")
        check_size(source.shape[1], source.shape[0])
        yield Page(drop_alpha(source))
    elif isinstance(source, DecodedImage):
        for page in source.pages:
            check_size(page.samples.shape[1], page.samples.shape[0])
            yield page
    elif isinstance(source, Image.Image):
        with translate_decoder_errors():
            yield from read_pillow_pages(source)
    else:
        raise ImageError(f"an image is a path, bytes, an array or a PIL image, not {type(source).__name__}")
