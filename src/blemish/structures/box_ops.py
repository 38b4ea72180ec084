"""Geometry of boxes stored as array rows.

A row is ``x0, y0, x1, y1``, optionally followed by a score and a class index.
"""

import numpy as np

SCORE_COLUMN = 4
CLASS_COLUMN = 5


def make_empty_boxes() -> np.ndarray:
    """Return an array of shape (0, 6)."""
    return np.empty((0, 6), np.float32)


def compute_areas(boxes: np.ndarray) -> np.ndarray:
    """Return the (...,) areas of (..., 4+) boxes. An inverted box has area 0."""
    return (boxes[..., 2:4] - boxes[..., :2]).clip(0).prod(-1)


def compute_intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (N, M) pairwise intersection areas of N and M boxes."""
    top_left = np.maximum(first[:, None, :2], second[:, :2])
    bottom_right = np.minimum(first[:, None, 2:4], second[:, 2:4])
    return (bottom_right - top_left).clip(0).prod(-1)


def compute_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (N, M) pairwise intersection over union of N and M boxes."""
    intersections = compute_intersections(first, second)
    unions = compute_areas(first)[:, None] + compute_areas(second) - intersections
    return intersections / np.maximum(unions, 1e-6)


def xyxy_to_xywh(boxes: np.ndarray) -> np.ndarray:
    """Return (N, 4) rows of x, y, width and height, the format of COCO and OpenCV."""
    return np.hstack([boxes[:, :2], boxes[:, 2:4] - boxes[:, :2]])
