"""The input tiles of a box detector, with optional test-time augmentation (TTA)."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from blemish.features.tiling import Tiling
from blemish.io.image_ops import compute_channel_means, fill_unmasked
from blemish.io.transforms import resize_image, to_rgb

MIN_AREA_RESIZE_FACTOR = 1.7  # below it, bilinear interpolation skips no pixel and is much faster


class TileAugmentation(NamedTuple):
    flip_axes: tuple[int, ...] = ()
    zoom: float = 1


TTA_AUGMENTATIONS = (
    TileAugmentation(),
    TileAugmentation((1,)),
    TileAugmentation((0,)),
    TileAugmentation((0, 1), 0.875),
)


def get_tile_augmentations(tta: bool) -> Sequence[TileAugmentation]:
    return TTA_AUGMENTATIONS if tta else TTA_AUGMENTATIONS[:1]


def generate_tile_inputs(tiling: Tiling, pixels: np.ndarray, tta: bool) -> Iterator[np.ndarray]:
    """Yield each augmentation of each tile as an RGB image of `tiling.tile_shape`."""
    for y, x in tiling.get_tiles(pixels.shape):
        for flip_axes, zoom in get_tile_augmentations(tta):
            height, width = (round(side * zoom) for side in tiling.tile_shape)
            tile = np.flip(pixels[y.pixels, x.pixels], flip_axes)
            tile = resize_image(tile, width, height, MIN_AREA_RESIZE_FACTOR)
            yield to_rgb(_pad_tile(tile, tiling.tile_shape) if zoom < 1 else tile)


def _pad_tile(tile: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Extend the bottom and the right of `tile` to `shape`, with its mean color."""
    height, width = tile.shape[:2]
    extended = tile.take(np.arange(shape[0]) % height, 0).take(np.arange(shape[1]) % width, 1)
    mask = np.zeros(shape, np.uint8)
    mask[:height, :width] = 1
    return fill_unmasked(extended, mask, np.rint(compute_channel_means(tile)))


def get_tile_windows(tiling: Tiling, frame_shape: Sequence[int]) -> np.ndarray:
    """Return the (T, 4) box of each tile in frame pixels."""
    tiles = tiling.get_tiles(frame_shape)
    return np.array([(x.pixels.start, y.pixels.start, x.pixels.stop, y.pixels.stop) for y, x in tiles])
