"""Anomaly scoring of a whole frame's layout, for parts in a fixture."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import cv2
import numpy as np

from blemish.features.patches import dequantize_int8
from blemish.serialization.schema import declare_schema

GRID_SIZE = 12
MAX_COMPONENT_COUNT = 32
SHRINKAGE = 0.1  # relative to the total variance of one image


@declare_schema("layout_scorer", "mean components")
@dataclass(frozen=True, eq=False)
class LayoutScorer:
    """Scores the cells of a coarse grid by the residual of the whole grid to a PCA of good images.

    All cells share one set of coefficients, so regions that are each normal but do not belong together
    leave a residual.
    """

    mean: np.ndarray  # (rows, columns, P)
    components: np.ndarray  # (M, rows * columns * P) orthogonal rows, each shortened by its shrinkage

    @classmethod
    def fit(cls, grids: Sequence[np.ndarray]) -> Self:
        """Fit to the (rows, columns, P) int8 `grids` of good images."""
        shape = np.minimum(grids[0].shape[:2], GRID_SIZE).tolist()
        pooled = np.stack([_pool_grid(grid, shape) for grid in grids])
        mean = pooled.mean(0)
        centered = (pooled - mean).reshape(len(pooled), -1)
        # The Gram matrix is far smaller than the covariance, which scikit-learn's solvers do not exploit.
        eigenvalues, eigenvectors = np.linalg.eigh(centered @ centered.T)
        scales = (np.maximum(eigenvalues, 0) + SHRINKAGE * eigenvalues.mean() + 1e-6) ** -0.5
        return cls(mean, (eigenvectors * scales).T[-MAX_COMPONENT_COUNT:] @ centered)

    def score_cells(self, grid: np.ndarray) -> np.ndarray:
        """Map an int8 `grid` of any size to an anomaly map of the size of `mean`."""
        centered = _pool_grid(grid, self.mean.shape[:2]) - self.mean
        reconstruction = (self.components @ centered.ravel()) @ self.components
        return np.linalg.norm(centered - reconstruction.reshape(centered.shape), axis=-1)


def _pool_grid(grid: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Average-pool (rows, columns, P) to (*shape, P), as two matrix products."""
    row_pooling, column_pooling = map(_get_pooling_matrix, grid.shape[:2], shape, strict=True)
    rows = row_pooling @ dequantize_int8(grid).reshape(len(grid), -1)
    return column_pooling @ rows.reshape(-1, *grid.shape[1:])


@lru_cache(16)
def _get_pooling_matrix(length: int, pooled_length: int) -> np.ndarray:
    return cv2.resize(np.eye(length, dtype=np.float32), (length, pooled_length), interpolation=cv2.INTER_AREA)
