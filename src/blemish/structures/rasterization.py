"""Masks and full-resolution anomaly maps from the polygons of findings."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np
from numpy.typing import ArrayLike

# Outside the polygons, scores above the first value are compressed monotonically to below the second.
COMPRESSION_RANGE = (0.8, 0.99)
PROXIMITY_WEIGHT = 0.5


def fill_polygons(polygons: Iterable[ArrayLike], width: int, height: int) -> np.ndarray:
    """Return a uint8 mask of shape (`height`, `width`) that is 1 in and on each (N, 2) polygon."""
    mask = np.zeros((height, width), np.uint8)
    for polygon in polygons:  # one call for all would clear their overlaps
        cv2.fillPoly(mask, [np.rint(np.asarray(polygon)).astype(np.int32)], 1)
    return mask


def is_spanning_box(polygon: ArrayLike, box: Sequence[float]) -> bool:
    """Return whether an (N, 2) `polygon` reaches all sides of `box`, within its simplification error."""
    vertices = np.asarray(polygon)
    extent = np.concatenate([vertices.min(0), vertices.max(0) + 1])
    return bool(np.abs(np.subtract(extent, box)).max() <= 1)


def refine_anomaly_map(anomaly_map: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return a float32 map of the shape of `mask` that reaches 1 exactly where that uint8 mask is 1.

    `anomaly_map` has the shape (rows, columns). Scores fall toward the edge of the mask and with the
    distance from it, and anomalies below the threshold keep their order.
    """
    cell_size = int(np.sqrt(mask.size / anomaly_map.size)) | 1
    coverage = cv2.boxFilter(mask, cv2.CV_32F, (cell_size, cell_size))
    upsampled = cv2.resize(anomaly_map.astype(np.float32), mask.shape[::-1])
    refined = cv2.scaleAdd(coverage, PROXIMITY_WEIGHT, upsampled)
    low, high = COMPRESSION_RANGE
    is_high = refined > low
    refined[is_high] = high - (high - low) ** 2 / (refined[is_high] + high - 2 * low)
    is_inside = mask.view(bool)
    refined[is_inside] = 1 + np.maximum(upsampled[is_inside], 0) * coverage[is_inside] / 2
    return refined
