"""The format-independent annotation of one image, and the geometry that the parsers share."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from blemish.data.class_names import is_good_name
from blemish.structures.sample import SPLIT_NAMES, BoxAnnotation, Split


@dataclass(frozen=True)
class AnnotationRecord:
    file: Path
    image_names: Sequence[str]  # candidates, the most probable first
    boxes: Sequence[BoxAnnotation]
    size: tuple[float, float] | None = None  # the (width, height) that the file declares
    normalized: bool = False  # whether coordinates are fractions of the image size
    split: Split | None = None


def create_bounding_box(label: object, points: ArrayLike) -> BoxAnnotation:
    """Return the axis-aligned box of `points`, which are x, y pairs in any shape."""
    vertices = np.array(points, float).reshape(-1, 2)
    if not len(vertices) or not np.isfinite(vertices).all():
        raise ValueError(f"a shape of {label!r} has no finite coordinates")
    if label is None or not str(label).strip():
        raise ValueError("a shape has no label")
    return BoxAnnotation(str(label), (*vertices.min(0).tolist(), *vertices.max(0).tolist()))


def rotate_box(box: Sequence[float], degrees: float, pivot: ArrayLike | None = None) -> np.ndarray:
    """Return the (4, 2) corners of `box`, rotated clockwise about `pivot` (by default its centre)."""
    corners = np.array([(x, y) for x in box[::2] for y in box[1::2]])
    pivot = corners.mean(0) if pivot is None else pivot
    return (corners - pivot) @ _create_rotation_matrix(degrees) + pivot


def compute_ellipse_bounds(center: np.ndarray, radii: np.ndarray, degrees: float) -> np.ndarray:
    """Return the (2, 2) corners of the axis-aligned box of a rotated ellipse."""
    half_size = np.linalg.norm(radii[:, None] * _create_rotation_matrix(degrees), axis=0)
    return np.array([center - half_size, center + half_size])


def parse_size(width: str | float | None, height: str | float | None) -> tuple[float, float] | None:
    """Return None for a missing or zero size, which tools write if they could not read the image."""
    size = float(width or 0), float(height or 0)
    return size if all(size) else None


def is_box_annotation(boxes: Sequence[BoxAnnotation], tags: Iterable[str]) -> bool:
    """An image with image-level `tags` and no `boxes` is a background only if every tag means good."""
    return bool(boxes) or all(map(is_good_name, tags))


def infer_split(*names: str) -> Split | None:
    """Return the split of the first name such as `valid`, `train2017` or `instances_val`."""
    for name in names:
        splits = {SPLIT_NAMES[word] for word in re.findall("[a-z]+", name.lower()) if word in SPLIT_NAMES}
        if len(splits) == 1:
            return splits.pop()
    return None


def _create_rotation_matrix(degrees: float) -> np.ndarray:
    cosine = np.cos(np.radians(degrees))
    sine = np.sin(np.radians(degrees))
    return np.array([[cosine, sine], [-sine, cosine]])
