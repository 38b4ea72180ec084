"""Converts samples of any depth to 8 bits, with a scale that is fixed for the model.

A 16-bit file does not declare how many bits the camera used, so the depth is inferred once from the taught
images. No image is normalized to its own range: a dark frame must stay dark.
"""

import numpy as np

from blemish.errors import DataError, ImageError
from blemish.io.page import Page

COMMON_BIT_DEPTHS = (10, 12, 16)
FLOAT_TOLERANCE = 0.01  # resampled floating-point images slightly overshoot 0 and 1


def convert_to_uint8(page: Page, bit_depth: int | None) -> np.ndarray:
    """Scale `page.samples` to uint8.

    Parameters
    ----------
    page : Page
    bit_depth : int or None
        The number of bits used in 16-bit files; None if the model was taught no such file.
    """
    samples = page.samples
    if samples.dtype == bool:
        return samples.astype(np.uint8) * 255
    if samples.dtype.kind == "f":
        if not (samples.min() >= -FLOAT_TOLERANCE and samples.max() <= 1 + FLOAT_TOLERANCE):
            raise ImageError("floating-point pixels must be numbers from 0 to 1")
        return np.rint(samples.astype(np.float32).clip(0, 1) * 255).astype(np.uint8)
    if samples.dtype.kind not in "iu":
        raise ImageError(f"pixels of type {samples.dtype} are not supported")
    if samples.dtype.kind == "i" and samples.min() < 0:
        raise ImageError("the image has negative values, so its black level is unknown: save it unsigned")
    bits = page.bits or _infer_bits(samples) or _validate_bit_depth(samples, bit_depth)
    if bits < 8:
        return (samples.astype(np.uint16) * 255 // (2**bits - 1)).astype(np.uint8)
    return (samples if bits == 8 else samples >> (bits - 8)).astype(np.uint8, copy=False)


def get_undeclared_peak(page: Page) -> int | None:
    """Return the maximum sample if `page` needs the model's `bit_depth`, otherwise None."""
    samples = page.samples
    if page.bits or samples.dtype.kind not in "iu" or _infer_bits(samples):
        return None
    return int(samples.max())


def choose_bit_depth(peaks: dict[str, int]) -> int | None:
    """Return the smallest common depth that holds all `peaks` (`get_undeclared_peak` by image name)."""
    if not peaks:
        return None
    darkest = min(peaks, key=peaks.__getitem__)
    brightest = max(peaks, key=peaks.__getitem__)
    bit_depth = next(bits for bits in COMMON_BIT_DEPTHS if peaks[brightest] < 2**bits)
    if bit_depth == 16 and peaks[darkest] < 2**12:
        raise DataError(
            f"{darkest} uses at most 12 of its 16 bits, but {brightest} uses more. "
            "Save all images with one depth, or pass `bit_depth=16` if the first is only dark."
        )
    return bit_depth


def _infer_bits(samples: np.ndarray) -> int | None:
    """Return the bit depth if the dtype and values determine it."""
    if samples.itemsize == 1:
        return 8
    if samples.itemsize > 2:
        peak = samples.max()
        if peak < 2**8:
            return 8
        if peak >= 2**16:
            return 8 * samples.itemsize
    # An 8-bit image scaled to 16 bits has only multiples of 257. The first row is a fast rejection test.
    is_upscaled = not (samples[0] % 257).any() and not (samples % 257).any()
    return 16 if is_upscaled else None


def _validate_bit_depth(samples: np.ndarray, bit_depth: int | None) -> int:
    peak = int(samples.max())
    if bit_depth is None and peak < 2**12:
        raise ImageError(
            f"a 16-bit image with a maximum of {peak} may hold 10, 12 or 16 bits, and the "
            "model has no bit depth: teach with `bit_depth`"
        )
    if bit_depth is not None and peak >= 2**bit_depth:
        raise ImageError(
            f"the image has values up to {peak}, but the model's scale is {bit_depth} bits: "
            "save it like the taught images, or teach with a higher `bit_depth`"
        )
    return bit_depth or 16
