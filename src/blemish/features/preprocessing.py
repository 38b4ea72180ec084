"""Preprocessing: the region of interest (ROI), exposure normalization and image statistics."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from blemish.features.alignment import Transform
from blemish.features.patches import max_pool_mask
from blemish.io.image_ops import (
    compute_absolute_mean,
    compute_channel_means,
    compute_channel_moments,
    compute_histogram,
    downsample_gaussian,
    erode_image,
    fill_unmasked,
    filter_sobel,
    resize_linear,
    resize_nearest,
)
from blemish.io.transforms import resize_image, to_grayscale, to_rgb
from blemish.serialization.schema import declare_schema
from blemish.structures.result import Box

SHARPNESS_WINDOW = 512
SHARPNESS_KERNEL_RADIUS = 16  # in frame pixels, of the coarse filter
MOVED_ROI_SIDE = 128
COLOR_OFFSET = 8  # keeps the color ratios of a dark frame stable


@dataclass(frozen=True)
class ImageStatistics:
    width: int
    height: int
    brightness: float  # the highest channel mean
    contrast: float  # the highest channel standard deviation
    red_ratio: float  # relative to green
    blue_ratio: float
    sharpness_x: float | None  # None if the model has no good class
    sharpness_y: float | None

    def to_dict(self) -> dict[str, float]:
        """Return the statistics that were measured."""
        return {name: value for name, value in vars(self).items() if value is not None}


@declare_schema(
    "preprocessor", "bit_depth roi measures_sharpness_in_roi brightness_range max_highlight max_gain"
)
@dataclass(frozen=True, eq=False)
class Preprocessor:
    """How pixels are prepared for every network. Fixed at first teaching, so all features are comparable."""

    bit_depth: int | None = None
    roi: np.ndarray | None = None  # (H, W) bool, resized to each frame
    measures_sharpness_in_roi: bool = True  # otherwise at the center of the frame
    brightness_range: Sequence[float] = (0, 256)  # a frame outside it is scaled into it
    max_highlight: float = 256  # limits the gain, for the 95th percentile
    max_gain: float = 4

    def apply_roi(self, pixels: np.ndarray) -> np.ndarray:
        """Fill everything outside the ROI with the mean color inside it."""
        if self.roi is None:
            return pixels
        mask = self._resize_roi(pixels.shape)
        return fill_unmasked(pixels, mask, np.rint(compute_channel_means(pixels, mask)))

    def move_roi(self, transform: Transform) -> Self:
        """Return a copy with a coarse ROI at the position that the part has in the frame of `transform`."""
        if self.roi is None:
            return self
        return replace(self, roi=transform.warp_to_frame(self.coarse_roi) > 0)

    def intersects_roi(self, box: Box, frame_shape: Sequence[int]) -> bool:
        if self.roi is None:
            return True
        scale = np.divide(self.roi.shape[::-1], frame_shape[1::-1])
        x0, y0, x1, y1 = np.multiply(box, np.tile(scale, 2)).astype(int)
        return bool(self.roi[y0 : y1 + 1, x0 : x1 + 1].any())

    def compute_exposure_gain(self, resized: np.ndarray) -> float:
        """Return the gain that brings the mean of `resized` into `brightness_range`."""
        cumulative_counts = np.cumsum(compute_histogram(resized))
        highlight = (cumulative_counts < 0.95 * cumulative_counts[-1]).sum()
        brightness = measure_brightness(resized)
        low, high = self.brightness_range
        gain = np.minimum(np.maximum(brightness, low), high) / brightness
        return np.minimum(np.minimum(gain, self.max_highlight / (highlight + 1)), self.max_gain).item()

    def measure_statistics(
        self, pixels: np.ndarray, resized: np.ndarray, with_sharpness: bool
    ) -> ImageStatistics:
        """Measure a frame from its `pixels`, and a `resized` RGB copy of them after `apply_roi`."""
        means, deviations = compute_channel_moments(resized)
        red, green, blue = (means + COLOR_OFFSET).tolist()
        sharpness_x, sharpness_y = self._measure_sharpness(pixels) if with_sharpness else (None, None)
        return ImageStatistics(
            width=pixels.shape[1],
            height=pixels.shape[0],
            brightness=means.max().item(),
            contrast=deviations.max().item(),
            red_ratio=red / green,
            blue_ratio=blue / green,
            sharpness_x=sharpness_x,
            sharpness_y=sharpness_y,
        )

    def _measure_sharpness(self, pixels: np.ndarray) -> tuple[float, float]:
        shape = np.array(pixels.shape[:2])
        in_roi = self.roi is not None and self.measures_sharpness_in_roi
        center = self.roi_center * shape if in_roi else shape / 2
        max_start = np.maximum(shape - SHARPNESS_WINDOW, 0)
        top, left = np.clip(center - SHARPNESS_WINDOW / 2, 0, max_start).astype(int)
        window = np.s_[top : top + SHARPNESS_WINDOW, left : left + SHARPNESS_WINDOW]
        return measure_sharpness(pixels[window], self._resize_roi(pixels.shape)[window] if in_roi else None)

    @cached_property
    def coarse_roi(self) -> np.ndarray:
        assert self.roi is not None
        shape = [min(side, MOVED_ROI_SIDE) for side in self.roi.shape]
        return max_pool_mask(self.roi, shape).astype(np.float32)

    @cached_property
    def roi_center(self) -> np.ndarray:
        """The (y, x) point of the ROI that is farthest from its border, as fractions of the frame."""
        assert self.roi is not None
        depth = cv2.distanceTransform(np.pad(self.roi, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
        return (np.array(np.unravel_index(depth.argmax(), depth.shape)) + 0.5) / depth.shape

    def _resize_roi(self, frame_shape: Sequence[int]) -> np.ndarray:
        assert self.roi is not None
        size = frame_shape[1], frame_shape[0]
        return resize_nearest(self.roi.view(np.uint8), size)


def measure_sharpness(pixels: np.ndarray, mask: np.ndarray | None) -> tuple[float, float]:
    """Return the ratio of fine to coarse second derivatives per axis; motion blurs only one axis.

    `mask` is the (H, W) uint8 ROI.
    """
    fine = to_grayscale(pixels).astype(np.float32)
    coarse = downsample_gaussian(downsample_gaussian(fine))
    if mask is not None:
        # The border of the filled area is sharp at any focus.
        interior = erode_image(mask, 2 * SHARPNESS_KERNEL_RADIUS + 1)
        mask = np.where(interior.any(), interior, mask)

    def compute_energies(image: np.ndarray) -> list[float]:
        derivatives = (filter_sobel(image, *orders, 5) for orders in ((2, 0), (0, 2)))
        if mask is None:
            return [compute_absolute_mean(derivative) + 1 for derivative in derivatives]
        step = round(len(fine) / len(image))
        reduced_mask = resize_linear(mask[::step, ::step], (image.shape[1], image.shape[0]))
        return [compute_channel_means(abs(derivative), reduced_mask).item() + 1 for derivative in derivatives]

    (fine_x, fine_y), (coarse_x, coarse_y) = compute_energies(fine), compute_energies(coarse)
    return fine_x / coarse_x, fine_y / coarse_y


def measure_brightness(pixels: np.ndarray) -> float:
    """Return the mean of RGB `pixels`, plus 1 so that it can be a divisor."""
    return compute_channel_means(pixels).sum().item() / 3 + 1


def resize_to_square(pixels: np.ndarray, side: int) -> np.ndarray:
    """Return `pixels` as a (side, side, 3) RGB image."""
    return to_rgb(resize_image(pixels, side, side))
