"""Creates the synthetic defects of the self-test. A model keeps their features, so every refit repeats it."""

import cv2
import numpy as np

from blemish.data.synthetic_defects import SyntheticDefect, inject_defect, list_defects
from blemish.features.extractor import FeatureExtractor
from blemish.features.patches import PatchSet, dequantize_int8, max_pool_mask
from blemish.features.preprocessing import resize_to_square
from blemish.features.session import InferenceSession
from blemish.inspector.support_set import SyntheticExample
from blemish.io.transforms import to_rgb


def create_synthetic_examples(
    session: InferenceSession,
    extractor: FeatureExtractor,
    pixels: np.ndarray,
    grid: np.ndarray,
    seed: int,
    random_count: int,
    has_gross: bool,
) -> list[SyntheticExample]:
    """Inject defects into a good image, one at a time, and extract the tile that each lies in.

    Parameters
    ----------
    pixels : ndarray of shape (H, W) or (H, W, 3)
    grid : ndarray of shape (rows, columns, P)
        The patch grid of `pixels`.
    seed : int
        Determines the defects. A greater `random_count` extends the same sequence.
    random_count : int
        The number of defects of any kind, size and contrast.
    has_gross : bool
        Whether to add one defect that any usable model detects.
    """
    assert extractor.tiling is not None
    defects = list_defects()
    gross_defects = [defect for defect in defects if defect.is_gross]
    order = np.random.default_rng(seed).permutation(len(defects))
    planned: dict[int, SyntheticDefect] = {1 + index: defects[order[index]] for index in range(random_count)}
    if has_gross:
        planned[0] = gross_defects[seed % len(gross_defects)]

    roi = extractor.preprocessor.roi
    is_inside = np.ones(grid.shape[:2], bool) if roi is None else max_pool_mask(roi, grid.shape)
    weights = _compute_foreground_weights(grid) * is_inside
    tiles = extractor.tiling.get_tiles(pixels.shape)
    tile_weights = np.array([weights[y.target_cells, x.target_cells].sum() for y, x in tiles], float)
    gain = extractor.preprocessor.compute_exposure_gain(resize_to_square(pixels, session.backbone.image_size))
    examples = []
    for index, defect in planned.items():
        rng = np.random.default_rng([seed, index])
        y, x = tiles[rng.choice(len(tiles), p=tile_weights / tile_weights.sum())]
        location_weights = np.zeros(np.floor_divide(extractor.tiling.tile_shape, extractor.tiling.stride))
        location_weights[y.source_cells, x.source_cells] = weights[y.target_cells, x.target_cells]
        crop, _ = inject_defect(to_rgb(pixels[y.pixels, x.pixels]), defect, location_weights, rng)
        altered = np.zeros_like(grid)
        altered[y.target_cells, x.target_cells] = extractor.extract_tile(session, crop, gain)[
            y.source_cells, x.source_cells
        ]
        is_tile = np.zeros_like(is_inside)
        is_tile[y.target_cells, x.target_cells] = True
        frame = PatchSet.from_grid(altered, is_tile & is_inside)
        examples.append(
            SyntheticExample(
                index=index,
                kind=defect.kind,
                relative_size=defect.size,
                size=defect.size * float(np.sqrt(np.prod(crop.shape[:2]))),
                is_gross=defect.is_gross,
                frame=PatchSet(frame.patches, frame.cells, frame.grid_shape, is_complete=len(tiles) == 1),
            )
        )
    return examples


def _compute_foreground_weights(grid: np.ndarray) -> np.ndarray:
    """Return the squared distance of each cell from the median border cell; nearly uniform in a texture."""
    border = np.concatenate([grid[0], grid[-1], grid[:, 0], grid[:, -1]])
    background = np.median(dequantize_int8(border), axis=0)
    distances = np.array([np.square(dequantize_int8(row) - background).sum(1) for row in grid])
    return cv2.blur(distances, (3, 3)) ** 2 + 1e-9
