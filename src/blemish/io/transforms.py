"""Resizing, colour conversion and encoding of uint8 images of shape (H, W) or (H, W, 3) in RGB order."""

import cv2
import numpy as np

from blemish.io.image_ops import compute_luma, resize_area, resize_linear

JPEG_QUALITY = 90


def resize_image(pixels: np.ndarray, width: int, height: int, min_area_ratio: float = 1.3) -> np.ndarray:
    """Resize `pixels` without skipping a row or column.

    Parameters
    ----------
    pixels : ndarray of shape (H, W) or (H, W, 3)
    width, height : int
        The output size.
    min_area_ratio : float
        The downscaling factor above which area averaging replaces bilinear interpolation.
    """
    # Exact halving is many times faster than area averaging by any other factor.
    if pixels.shape[1] >= 4 * width and pixels.shape[0] >= 4 * height:
        while _can_halve(pixels.shape[0], height) and _can_halve(pixels.shape[1], width):
            pixels = resize_area(pixels, (pixels.shape[1] // 2, pixels.shape[0] // 2))
    if pixels.shape[1] > min_area_ratio * width or pixels.shape[0] > min_area_ratio * height:
        # OpenCV averages only if neither side grows.
        reduced_size = min(width, pixels.shape[1]), min(height, pixels.shape[0])
        pixels = resize_area(pixels, reduced_size)
    if pixels.shape[:2] == (height, width):
        return pixels
    return resize_linear(pixels, (width, height))


def limit_image_size(pixels: np.ndarray, max_side: int) -> np.ndarray:
    """Downscale `pixels` so that no side exceeds `max_side`, keeping the aspect ratio."""
    scale = min(max_side / max(pixels.shape[:2]), 1)
    height, width = (max(round(side * scale), 1) for side in pixels.shape[:2])
    return resize_image(pixels, width, height)


def encode_jpeg(pixels: np.ndarray) -> bytes:
    return cv2.imencode(".jpg", to_rgb(pixels)[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[
        1
    ].tobytes()


def to_rgb(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)


def to_grayscale(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.ndim == 2 else compute_luma(pixels)


def _can_halve(length: int, target_length: int) -> bool:
    return length % 2 == 0 and length >= 2 * target_length
