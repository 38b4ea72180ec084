"""From an anomaly map to an image score and connected regions, and from a region to an embedding."""

from dataclasses import dataclass

import cv2
import numpy as np

from blemish.estimators.statistics import compute_median
from blemish.features.patches import INT8_SCALE
from blemish.io.image_ops import dilate_image
from blemish.serialization.schema import declare_schema
from blemish.structures.result import Box

KERNEL_3X3 = np.ones((3, 3), np.uint8)


@dataclass(frozen=True, eq=False)
class Region:
    score: float  # the image score of this region alone
    bounds: tuple[slice, slice]  # the rows and columns of its bounding box
    cells: tuple[np.ndarray, np.ndarray]  # row and column indices of its cells, dilated by one

    def get_box(self, grid_shape: tuple[int, ...], width: int, height: int) -> Box:
        """Return `bounds` in pixels of a frame of `width` and `height`, rounded outward."""
        rows, columns = self.bounds
        row_count, column_count = grid_shape[:2]
        return (
            columns.start * width // column_count,
            rows.start * height // row_count,
            -(-columns.stop * width // column_count),
            -(-rows.stop * height // row_count),
        )

    def get_dilated_mask(self, grid_shape: tuple[int, ...]) -> np.ndarray:
        mask = np.zeros(grid_shape, np.uint8)
        mask[self.cells] = 1
        return cv2.dilate(mask, KERNEL_3X3) > 0


@declare_schema(
    "region_extractor",
    "top_k single_patch_weight peak_window peak_fraction threshold_fraction max_region_count "
    "pooled_patch_count pooling_exponent secondary_fraction",
)
@dataclass(frozen=True)
class RegionExtractor:
    """The hyperparameters and operations that reduce an anomaly map."""

    top_k: int = 6
    single_patch_weight: float = 0.87
    peak_window: int = 9  # cells
    peak_fraction: float = 0.6
    threshold_fraction: float = 0.7
    max_region_count: int = 100
    pooled_patch_count: int = 64
    pooling_exponent: float = 16  # a patch at 90% of the top score gets a fifth of the top weight
    # A strong defect raises the scores of the whole frame. A further region must therefore exceed the
    # threshold by this fraction of the top region's excess.
    secondary_fraction: float = 0.33

    def compute_region_score(self, patch_scores: np.ndarray) -> float:
        """Return max(mean of the `top_k` scores, `single_patch_weight` x the top score).

        The mean suppresses noise, and the second term keeps defects that lie within one patch.
        """
        highest = np.sort(patch_scores, axis=None)[-self.top_k :]
        return np.maximum(highest.sum() / len(highest), self.single_patch_weight * highest[-1]).item()

    def find_active_cells(self, anomaly_map: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the mask of the cells that can form a region, and that mask dilated by one, as uint8."""
        threshold = np.minimum(threshold, anomaly_map.max())
        background = np.minimum(compute_median(anomaly_map), self.threshold_fraction * threshold)
        # The receptive field spreads a strong defect, so the boundary level follows the local peak.
        peaks = np.maximum(dilate_image(anomaly_map, self.peak_window), threshold)
        is_active = anomaly_map >= np.maximum(
            background + self.peak_fraction * (peaks - background),
            background + self.threshold_fraction * (threshold - background),
        )
        # Dilation connects the fragments of a thin line.
        return is_active, dilate_image(is_active.view(np.uint8), 3)

    def extract_regions(self, anomaly_map: np.ndarray, threshold: float) -> list[Region]:
        """Return the regions of a (rows, columns) map that reach `threshold`, by descending peak.

        The region around the highest cell is always returned, whatever its score.
        """
        threshold = min(threshold, float(anomaly_map.max()))
        is_active, dilated = self.find_active_cells(anomaly_map, threshold)
        label_count, labels, statistics, _ = cv2.connectedComponentsWithStats(dilated)
        maxima = np.zeros(label_count, anomaly_map.dtype)
        np.maximum.at(maxima, labels[is_active].astype(int), anomaly_map[is_active])

        regions: list[Region] = []
        for label in 1 + np.argsort(-maxima[1:], kind="stable"):
            if maxima[label] < threshold or len(regions) == self.max_region_count:
                break
            left, top, width, height = statistics[label, :4]
            rows, columns = np.nonzero(labels[top : top + height, left : left + width] == label)
            cells = rows + top, columns + left
            score = self.compute_region_score(anomaly_map[cells])
            excess = max(regions[0].score - threshold, 0) if regions else 0
            if not regions or score >= threshold + self.secondary_fraction * excess:
                rows, columns = (axis[is_active[cells]] for axis in cells)
                bounds = _get_extent(rows), _get_extent(columns)
                regions.append(Region(score, bounds, cells))
        return regions

    def pool_top_k_patches(self, patches: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return the (P,) weighted mean of those (N, P) int8 `patches` with the highest (N,) `scores`."""
        highest = np.argsort(-scores)[: self.pooled_patch_count]
        weights = ((scores[highest] + 1e-6) / (scores[highest[0]] + 1e-6)) ** self.pooling_exponent
        return (weights @ patches[highest]) / (INT8_SCALE * weights.sum())


def compute_residual_directions(embeddings: np.ndarray, normal_mean: np.ndarray) -> np.ndarray:
    """Return the unit vectors from the (P,) mean normal patch to each of (N, P) region `embeddings`."""
    residuals = embeddings - normal_mean / INT8_SCALE
    return residuals / np.maximum(np.linalg.norm(residuals, axis=1, keepdims=True), 1e-6)


def _get_extent(indices: np.ndarray) -> slice:
    return slice(int(indices.min()), int(indices.max()) + 1)
