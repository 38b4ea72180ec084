"""Distinguishes a partly written, preallocated file from an uncompressed image with black rows.

A copy tool may set a file's length first, so that its unwritten end reads as zeros. A BMP with a black top
row, or a TIFF with a black bottom row, also ends in zeros.
"""

import numpy as np

from blemish.errors import ImageError
from blemish.io.decoding import detect_image_suffix
from blemish.io.images import read_single_page
from blemish.serving.sources.directory_poller import SELF_VALIDATING_SUFFIXES

MIN_ZERO_TAIL_BYTES = 64
WRITE_BLOCK_BYTES = 4096  # copy tools write multiples of this
MAX_PIXEL_BYTES = 4  # the last written pixel can itself end in zeros
MIN_LIT_FRACTION = 0.9


def has_zero_tail(content: bytes) -> bool:
    is_self_validating = detect_image_suffix(content) in SELF_VALIDATING_SUFFIXES
    return not is_self_validating and content.endswith(bytes(MIN_ZERO_TAIL_BYTES))


def is_partly_written(content: bytes) -> bool:
    """Return whether the zero tail of `content` starts where a write stopped, and not at an image edge."""
    try:
        samples = read_single_page(content).samples
    except ImageError:
        return True
    is_lit = np.atleast_3d(samples).any(axis=2)  # (height, width)
    if detect_image_suffix(content) == ".bmp" and int.from_bytes(content[22:26], "little", signed=True) > 0:
        is_lit = is_lit[::-1]  # a positive height means that the bottom row is stored first
    lit_rows = np.flatnonzero(is_lit.any(axis=1))
    if not len(lit_rows) or lit_rows[-1] == 0 or is_lit[-1, -1]:
        return True  # almost no pixels are written, or black pixels do not explain the zeros
    row = lit_rows[-1]
    end_column = np.flatnonzero(is_lit[row])[-1] + 1
    if end_column == is_lit.shape[1]:
        return False  # only complete rows are black
    if -len(content.rstrip(b"\0")) % WRITE_BLOCK_BYTES < MAX_PIXEL_BYTES:
        return True
    # A write stopped within a row if the row is lit up to a point, and the previous row is lit beyond it.
    lit_fraction = min(is_lit[row, :end_column].mean(), is_lit[row - 1, end_column:].mean())
    return bool(lit_fraction > MIN_LIT_FRACTION)
