"""Chooses the working scale and tile shape of a box detector from the sizes of the taught boxes."""

import math

import numpy as np

from blemish.features.tiling import MAX_SCALE, OVERLAP_CELLS, SIZE_TOLERANCE, Tiling
from blemish.postprocessing.tile_decoding import TILE_CNN_SIZE
from blemish.structures.box_ops import compute_areas

STRIDE = 16
SIZE_STEP = 32
MIN_FRAME_SIDE = 224
MAX_TILE_SIDE = 384
# The box at this quantile keeps this size and thickness, in working pixels.
SMALL_BOX_QUANTILE = 0.1
MIN_BOX_SIZE = 12
MIN_BOX_THICKNESS = 3
SMALLEST_DEFECT_SIZE = 10  # working pixels for the user's `smallest_defect`


def choose_detector_tiling(shapes: np.ndarray, boxes: np.ndarray, smallest_defect: float | None) -> Tiling:
    """Choose from the (N, 2) heights and widths of the frames, and all their (M, 6) `boxes`."""
    median_shape = np.median(shapes, axis=0)
    if smallest_defect is None:
        size = np.quantile(compute_areas(boxes) ** 0.5, SMALL_BOX_QUANTILE)
        thickness = np.quantile((boxes[:, 2:4] - boxes[:, :2]).min(1), SMALL_BOX_QUANTILE)
        scale = min(max(MIN_BOX_SIZE / size, MIN_BOX_THICKNESS / thickness), 1)
    else:
        scale = min(SMALLEST_DEFECT_SIZE / smallest_defect, MAX_SCALE)
    scale = float(max(scale, MIN_FRAME_SIDE / median_shape.max()))
    tile_shape = [_choose_tile_side(length * scale) for length in median_shape]
    tolerance = SIZE_TOLERANCE if smallest_defect is None else 1
    return Tiling(tile_shape, [math.ceil(side / scale * tolerance) for side in tile_shape], scale, STRIDE)


def choose_tile_cnn_tiling(shapes: np.ndarray, boxes: np.ndarray, smallest_defect: float | None) -> Tiling:
    """Use a detector's scale, but upscale only for `smallest_defect`. Tiles overlap by a quarter."""
    scale = choose_detector_tiling(shapes, boxes, smallest_defect).scale
    scale = scale if smallest_defect else min(scale, 1)
    stride = TILE_CNN_SIZE // 4 // OVERLAP_CELLS
    return Tiling([TILE_CNN_SIZE] * 2, [math.ceil(TILE_CNN_SIZE / scale)] * 2, scale, stride)


def _choose_tile_side(length: float) -> int:
    """Return the smallest side at which the minimum number of tiles covers `length`."""
    overlap = OVERLAP_CELLS * STRIDE
    tile_count = max(math.ceil((length - overlap) / (MAX_TILE_SIDE - overlap)), 1)
    step_count = math.ceil((length + overlap * (tile_count - 1)) / tile_count / SIZE_STEP - 1e-6)
    return SIZE_STEP * max(step_count, 2)
