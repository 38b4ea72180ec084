"""Injects synthetic defects into good images, for the self-test at teaching."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

SIZES = (0.02, 0.04, 0.08, 0.16)
CONTRASTS = (0.2, 0.4)
MIN_GROSS_SIZE = 0.08
SCRATCH_LENGTH = 3.0  # times the size
SCRATCH_WIDTH = 0.1  # times the size


@dataclass(frozen=True)
class SyntheticDefect:
    """The parameters of one defect.

    Attributes
    ----------
    kind : str
        A key of `FILLS`.
    size : float
        The diameter, as a fraction of the square root of the image's area.
    contrast : float
        The change of intensity, as a fraction of the full range. `removed` and `pasted` ignore it.
    """

    kind: str
    size: float
    contrast: float

    @property
    def is_gross(self) -> bool:
        """Whether any usable model detects it. A removed or pasted region may be invisible in a texture."""
        return self.size >= MIN_GROSS_SIZE and self.kind in ("spot", "scratch")


def _shift_intensity(
    image: np.ndarray, mask: np.ndarray, contrast: float, rng: np.random.Generator
) -> np.ndarray:
    """Darken or brighten, in a direction that has room for `contrast`."""
    level, shift = image[mask].mean(), 255 * contrast
    is_darker = level > 255 - shift or (level > shift and rng.random() < 0.5)
    return image + (-shift if is_darker else shift)


def _shift_color(
    image: np.ndarray, mask: np.ndarray, contrast: float, rng: np.random.Generator
) -> np.ndarray:
    """Change the hue. A monochrome camera shows a change of color as one of intensity."""
    if not np.ptp(image[mask], axis=1).any():
        return _shift_intensity(image, mask, contrast / 2, rng)
    return image + 255 * contrast * rng.permutation([0.5, 0, -0.5])


def _remove_region(
    image: np.ndarray, mask: np.ndarray, contrast: float, rng: np.random.Generator
) -> np.ndarray:
    """Fill with the median color of the image's border, which is the background of a whole part."""
    border = np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])
    return np.broadcast_to(np.median(border, axis=0), image.shape)


def _paste_region(
    image: np.ndarray, mask: np.ndarray, contrast: float, rng: np.random.Generator
) -> np.ndarray:
    """Fill with another region of the image, rotated by 180 degrees."""
    shifts = [int(length * rng.uniform(0.15, 0.35)) for length in mask.shape]
    return np.roll(image[::-1, ::-1], shifts, axis=(0, 1))


FILLS: dict[str, Callable[[np.ndarray, np.ndarray, float, np.random.Generator], np.ndarray]] = {
    "spot": _shift_intensity,
    "scratch": _shift_intensity,
    "color": _shift_color,
    "removed": _remove_region,
    "pasted": _paste_region,
}


def list_defects() -> list[SyntheticDefect]:
    """Return every combination of kind, size and contrast."""
    return [SyntheticDefect(*parameters) for parameters in product(FILLS, SIZES, CONTRASTS)]


def inject_defect(
    image: np.ndarray, defect: SyntheticDefect, location_weights: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw one defect into a copy of `image`.

    Parameters
    ----------
    image : ndarray of shape (height, width, 3), uint8
    defect : SyntheticDefect
    location_weights : ndarray of shape (rows, columns)
        The relative probability of each grid cell as the defect's centre.
    rng : Generator

    Returns
    -------
    image : ndarray of shape (height, width, 3), uint8
    mask : ndarray of shape (height, width), bool
    """
    shape = np.array(image.shape[:2])
    weights = location_weights.astype(np.float64).ravel() + 1e-12
    cell = np.unravel_index(rng.choice(len(weights), p=weights / weights.sum()), location_weights.shape)
    center = ((cell + rng.random(2)) / location_weights.shape * shape)[::-1]
    diameter = max(defect.size * float(np.sqrt(shape.prod())), 2)
    alpha = np.zeros(image.shape[:2], np.uint8)
    if defect.kind == "scratch":
        angles = rng.uniform(0, np.pi) + np.cumsum(rng.normal(0, 0.15, 8))
        steps = np.stack([np.cos(angles), np.sin(angles)], 1) * SCRATCH_LENGTH * diameter / len(angles)
        path = np.cumsum(steps, 0)
        points = (center + path - path[len(path) // 2]).astype(np.int32)
        cv2.polylines(alpha, [points], False, 255, max(round(SCRATCH_WIDTH * diameter), 1), cv2.LINE_AA)
    else:
        angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
        radii = diameter / 2 * rng.uniform(0.75, 1.25, (len(angles), 1))
        points = (center + radii * np.stack([np.cos(angles), np.sin(angles)], 1)).astype(np.int32)
        cv2.fillPoly(alpha, [points], 255, cv2.LINE_AA)
    mask, pixels = alpha > 0, image.astype(np.float32)
    fill = FILLS[defect.kind](pixels, mask, defect.contrast, rng)
    opacity = cv2.GaussianBlur(alpha, (3, 3), 0)[..., None] / np.float32(255)
    return np.clip(np.rint(pixels + opacity * (fill - pixels)), 0, 255).astype(np.uint8), mask
