"""Deterministic augmentations of square images."""

from collections.abc import Callable

import cv2
import numpy as np

Augmentation = Callable[[np.ndarray], np.ndarray]

DIHEDRAL_COUNT = 8  # rotations and reflections of a square


def apply_dihedral(image: np.ndarray, index: int) -> np.ndarray:
    """Apply one of the `DIHEDRAL_COUNT` symmetries. Index 0 is the identity."""
    return np.rot90(image if index < DIHEDRAL_COUNT // 2 else image[:, ::-1], index)


def apply_seeded_dihedral(image: np.ndarray) -> np.ndarray:
    """Apply a symmetry other than the identity, selected by the pixel sum."""
    return apply_dihedral(image, 1 + int(image.sum()) % (DIHEDRAL_COUNT - 1))


def _apply_gain(pixels: np.ndarray, gain: float) -> np.ndarray:
    return cv2.convertScaleAbs(np.ascontiguousarray(pixels), alpha=gain)


def _rotate_and_zoom(pixels: np.ndarray, degrees: float, zoom: float) -> np.ndarray:
    size = len(pixels)
    matrix = cv2.getRotationMatrix2D((size / 2, size / 2), degrees, zoom)
    return cv2.warpAffine(pixels, matrix, (size, size), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)


# The first is the identity, and the first ORIENTATION_PRESERVING_COUNT neither rotate nor flip.
AUGMENTATIONS: tuple[Augmentation, ...] = (
    lambda pixels: pixels,
    lambda pixels: _rotate_and_zoom(pixels, 0, 1.25),
    lambda pixels: _apply_gain(pixels[:, ::-1], 1.2),
    lambda pixels: _apply_gain(np.rot90(pixels), 0.8),
    lambda pixels: np.ascontiguousarray(pixels[::-1]),
    lambda pixels: _rotate_and_zoom(pixels, 45, 1),
)
ORIENTATION_PRESERVING_COUNT = 2
