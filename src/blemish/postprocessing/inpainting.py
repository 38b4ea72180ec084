"""Removes outlined defects from a frame, so that the rest can be checked without their influence."""

from collections.abc import Iterable

import cv2
import numpy as np

from blemish.structures.rasterization import fill_polygons
from blemish.structures.result import Polygon

INPAINTING_MARGIN = 3  # pixels around an outline
TEXTURE_SIGMA = 4  # pixels; finer detail is copied from beside the outline


def inpaint_polygons(pixels: np.ndarray, polygons: Iterable[Polygon]) -> np.ndarray:
    """Return a copy of uint8 `pixels` in which each polygon and its margin continue their surroundings."""
    kernel = np.ones((2 * INPAINTING_MARGIN + 1,) * 2, np.uint8)
    mask = cv2.dilate(fill_polygons(polygons, pixels.shape[1], pixels.shape[0]), kernel)
    smooth = cv2.inpaint(pixels, mask, INPAINTING_MARGIN, cv2.INPAINT_TELEA)
    # Inpainting leaves a smooth area, which is itself an anomaly on a textured surface.
    rows, columns = np.nonzero(mask)
    shift = 2 * int(cv2.distanceTransform(mask, cv2.DIST_C, 3).max())
    source_columns = columns + (shift if columns.mean() < mask.shape[1] / 2 else -shift)
    source = rows, np.clip(source_columns, 0, mask.shape[1] - 1)
    blurred = cv2.GaussianBlur(smooth, (0, 0), TEXTURE_SIGMA)
    texture = smooth[source].astype(np.int16) - blurred[source]
    smooth[rows, columns] = np.clip(blurred[rows, columns] + texture, 0, 255)
    return smooth
