"""Divides a frame of any size into overlapping tiles, whose patch grids are stitched into one grid."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product

import numpy as np

from blemish.features.backbone import Backbone
from blemish.serialization.schema import declare_schema

MIN_DEFECT_SIZE = 6  # working pixels of the smallest spot that a backbone responds to
MIN_SCALE = 0.4  # by default; a line one pixel wide then keeps over a third of its contrast
WHOLE_FRAME_SIDE_RANGE = (336, 448)  # of the square root of the area of one pass, in working pixels
MAX_WHOLE_FRAME_GROWTH = 1.1  # beyond that range, where it avoids tiles
MAX_WHOLE_FRAME_ASPECT = 4  # a longer frame is a strip, which has no overall layout
MAX_SCALE = 2.0
OVERLAP_CELLS = 4
MIN_TILE_STEPS = 4
SIZE_TOLERANCE = 1.25  # a frame this much larger than the taught ones is still one tile


@dataclass(frozen=True)
class TileSpan:
    """The extent of one tile along one axis."""

    pixels: slice  # in the frame
    source_cells: slice  # the tile's cells that are used
    target_cells: slice  # their position in the frame's grid


@declare_schema("tiling", "tile_shape max_single_tile_shape scale stride overlap_cells overview_shape")
@dataclass(frozen=True)
class Tiling:
    """A tile layout for frames of any size. Shapes are (height, width)."""

    tile_shape: Sequence[int]  # the network's input, in working pixels
    max_single_tile_shape: Sequence[int]  # a side of up to this many frame pixels is resized to one tile
    scale: float  # working pixels per frame pixel, along sides that need several tiles
    stride: int
    overlap_cells: int = OVERLAP_CELLS
    overview_shape: Sequence[int] | None = None  # the input of a whole-frame pass beside the tiles

    @property
    def smallest_defect(self) -> int:
        """In frame pixels."""
        sides = zip(self.tile_shape, self.max_single_tile_shape, strict=True)
        min_scale = min(self.scale, *(tile_side / frame_side for tile_side, frame_side in sides))
        return math.ceil(MIN_DEFECT_SIZE / min_scale - 1e-6)

    @property
    def at_working_scale(self) -> Tiling:
        """The same layout for frames that are already resized to their grid."""
        return replace(self, max_single_tile_shape=self.tile_shape, scale=1)

    def get_grid_shape(self, frame_shape: Sequence[int]) -> tuple[int, int]:
        return self._count_cells(frame_shape[0], 0), self._count_cells(frame_shape[1], 1)

    def get_tiles(self, frame_shape: Sequence[int]) -> list[tuple[TileSpan, TileSpan]]:
        """Return the vertical and horizontal span of each tile, in row-major order."""
        return list(product(self._get_spans(frame_shape[0], 0), self._get_spans(frame_shape[1], 1)))

    def _count_cells(self, length: int, axis: int) -> int:
        tile_cells = self.tile_shape[axis] // self.stride
        if length <= self.max_single_tile_shape[axis]:
            return tile_cells
        return max(math.ceil(length * self.scale / self.stride), tile_cells)

    def _get_spans(self, length: int, axis: int) -> Iterator[TileSpan]:
        """Each cell comes from the tile in which it is farthest from the border."""
        frame_cells = self._count_cells(length, axis)
        tile_cells = self.tile_shape[axis] // self.stride
        step = tile_cells - min(self.overlap_cells, tile_cells // 2)
        tile_count = 1 + math.ceil((frame_cells - tile_cells) / step)
        starts = [
            round(index * (frame_cells - tile_cells) / max(tile_count - 1, 1)) for index in range(tile_count)
        ]
        boundaries = [0, *((left + tile_cells + right) // 2 for left, right in pairwise(starts)), frame_cells]
        for start, (first, last) in zip(starts, pairwise(boundaries), strict=True):
            stop_pixel = math.ceil((start + tile_cells) * length / frame_cells)
            pixels = slice(start * length // frame_cells, stop_pixel)
            yield TileSpan(pixels, slice(first - start, last - start), slice(first, last))


def choose_tiling(backbone: Backbone, shapes: np.ndarray, smallest_defect: float | None) -> Tiling:
    """Choose a layout for good images of (N, 2) `shapes` and a `smallest_defect` in frame pixels.

    One pass over the whole frame is preferred, because tiles lack context. Tiles are used for strips, and
    beside a whole-frame overview if that pass would shrink the frame too much.
    """
    median_shape = np.median(shapes, axis=0)
    max_shape = shapes.max(0)
    step = backbone.size_step
    min_scale = MIN_SCALE if smallest_defect is None else min(MIN_DEFECT_SIZE / smallest_defect, MAX_SCALE)
    native_side = math.sqrt(median_shape.prod())
    scale = min(float(np.clip(native_side, *WHOLE_FRAME_SIDE_RANGE)) / native_side, MAX_SCALE)
    whole_shape = [max(round(length * scale / step), MIN_TILE_STEPS) * step for length in median_shape]
    if min_scale <= MAX_WHOLE_FRAME_GROWTH * scale:
        whole_shape = np.maximum(
            whole_shape, np.ceil(median_shape * min_scale / step).astype(int) * step
        ).tolist()
    is_strip = median_shape.max() > MAX_WHOLE_FRAME_ASPECT * median_shape.min()
    max_single_tile_shape = np.minimum(max_shape * SIZE_TOLERANCE, np.divide(whole_shape, min_scale))
    if not is_strip and (median_shape <= max_single_tile_shape).all():
        return Tiling(
            whole_shape, max_single_tile_shape.astype(int).tolist(), max(scale, min_scale), backbone.stride
        )

    side = backbone.tile_size
    scale = min_scale if smallest_defect else float(np.clip(side / median_shape.min(), min_scale, 1))
    # Tiles are no wider than a narrow strip.
    tile = [
        int(np.clip(math.ceil(length * scale / step) * step, MIN_TILE_STEPS * step, side))
        for length in max_shape
    ]
    single_tile_shape = [int(length / scale) for length in tile]
    return Tiling(
        tile, single_tile_shape, scale, backbone.stride, overview_shape=None if is_strip else whole_shape
    )
