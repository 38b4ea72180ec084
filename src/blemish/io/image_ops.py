"""The OpenCV operations of inspection, on (H, W) or (H, W, C) images of uint8 or float32.

Each dispatches on its first argument. `export.image_ops` registers the equivalent for a traced tensor, so
code that uses only these and NumPy runs on arrays and also builds the exported graph. Sizes are
(width, height). Filters reflect the border unless stated, and uint8 results are rounded and saturated.
"""

from functools import singledispatch

import cv2
import numpy as np

type Size = tuple[int, int]


@singledispatch
def resize_linear(image: np.ndarray, size: Size) -> np.ndarray:
    return cv2.resize(image, size, interpolation=cv2.INTER_LINEAR)


@singledispatch
def resize_area(image: np.ndarray, size: Size) -> np.ndarray:
    """Downscale by averaging. Neither side may grow."""
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


@singledispatch
def resize_nearest(image: np.ndarray, size: Size) -> np.ndarray:
    return cv2.resize(image, size, interpolation=cv2.INTER_NEAREST_EXACT)


@singledispatch
def filter_box(image: np.ndarray, size: Size, pads_with_zeros: bool = False) -> np.ndarray:
    return cv2.blur(image, size, borderType=cv2.BORDER_CONSTANT if pads_with_zeros else cv2.BORDER_DEFAULT)


@singledispatch
def filter_gaussian(image: np.ndarray, side: int, sigma: float = 0) -> np.ndarray:
    """A `sigma` of 0 selects the binomial kernel."""
    return cv2.GaussianBlur(image, (side, side), sigma)


@singledispatch
def filter_sobel(image: np.ndarray, x_order: int, y_order: int, side: int) -> np.ndarray:
    """Differentiate a float32 `image`."""
    return cv2.Sobel(image, -1, x_order, y_order, ksize=side)


@singledispatch
def downsample_gaussian(image: np.ndarray) -> np.ndarray:
    """Return the next level of a Gaussian pyramid."""
    return cv2.pyrDown(image)


@singledispatch
def dilate_image(image: np.ndarray, side: int) -> np.ndarray:
    return cv2.dilate(image, np.ones((side, side), np.uint8))


@singledispatch
def erode_image(image: np.ndarray, side: int) -> np.ndarray:
    return cv2.erode(image, np.ones((side, side), np.uint8))


@singledispatch
def compute_luma(pixels: np.ndarray) -> np.ndarray:
    """Map uint8 RGB `pixels` to (H, W)."""
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)


@singledispatch
def convert_to_ycrcb(pixels: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb)


@singledispatch
def transform_colors(image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Apply a (3, 3) linear or (3, 4) affine `matrix` to each pixel."""
    return cv2.transform(image, matrix)


@singledispatch
def split_channels(image: np.ndarray) -> list[np.ndarray]:
    return [cv2.extractChannel(image, index) for index in range(image.shape[2])]


@singledispatch
def scale_pixels(image: np.ndarray, gain: float) -> np.ndarray:
    """Return the absolute product as uint8."""
    return cv2.convertScaleAbs(image, alpha=gain)


@singledispatch
def warp_affine(image: np.ndarray, matrix: np.ndarray, size: Size) -> np.ndarray:
    """Sample `image` bilinearly where the (2, 3) `matrix` maps each pixel. It replicates the border."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)


@singledispatch
def compute_warp_mask(matrix: np.ndarray, size: Size) -> np.ndarray:
    """Return the (H, W) bool mask of the pixels that `matrix` maps into a frame of the same `size`."""
    width, height = size
    # In each row, both coordinates are inside for one interval of x. That is much faster than a warp.
    offsets = matrix[:, 1:2] * np.arange(height) + matrix[:, 2:] + 0.5
    slopes = np.where(abs(matrix[:, :1]) < 1e-9, 1e-9, matrix[:, :1])
    ends = np.stack([-offsets, np.array([[width], [height]]) - offsets]) / slopes
    start, stop = (
        np.ceil([ends.min(0).max(0), ends.max(0).min(0)]).clip(0, width).astype(np.uint16)[..., None]
    )
    x = np.arange(width, dtype=np.uint16)
    return (x >= start) & (x < stop)


@singledispatch
def compute_deviation_ratios(
    pixels: np.ndarray, expected: np.ndarray, tolerance: np.ndarray, scale: float
) -> np.ndarray:
    """Return `scale` x |`pixels` - `expected`| / `tolerance`. All are uint8, and `tolerance` is above 0."""
    return cv2.divide(cv2.absdiff(pixels, expected), tolerance, scale=scale)


@singledispatch
def fill_unmasked(pixels: np.ndarray, mask: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Return `pixels` where the (H, W) uint8 `mask` is 1, and elsewhere an image or a (C,) color."""
    filled = np.empty_like(pixels)
    # A whole row is copied at a time, because broadcasting over a last axis of three is slow.
    filled[:] = background if background.ndim > 1 else np.full(pixels.shape[1:], background, pixels.dtype)
    return cv2.copyTo(pixels, mask, filled)


@singledispatch
def compute_channel_means(image: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
    """Return the (C,) means, over the pixels where an (H, W) uint8 `mask` is 1."""
    return np.array(cv2.mean(image, mask)[: image.shape[2] if image.ndim == 3 else 1])


@singledispatch
def compute_channel_moments(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (C,) means and the (C,) standard deviations."""
    means, deviations = cv2.meanStdDev(image)
    return means.ravel(), deviations.ravel()


@singledispatch
def compute_absolute_mean(image: np.ndarray) -> float:
    return cv2.norm(image, cv2.NORM_L1) / image.size


@singledispatch
def compute_histogram(pixels: np.ndarray) -> np.ndarray:
    """Return the (256,) counts over all channels."""
    return cv2.calcHist([pixels.reshape(len(pixels), -1)], [0], None, [256], [0, 256]).ravel()
