"""Patch features: quantization, sampling, and sets of patches with their positions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import Self

import numpy as np

from blemish.serialization.schema import declare_schema

INT8_SCALE = 127  # patch features are unit vectors, stored as int8
PROJECTION_DIMENSION = 32
MIN_CORESET_SIZE = 32
MAX_CORESET_SIZE = 512
CHUNK_SIZE = 512  # rows whose products fit in the processor's cache


@declare_schema("patch_set", "patches cells grid_shape is_complete overview")
@dataclass(frozen=True, eq=False)
class PatchSet:
    """Some or all patches of one frame."""

    patches: np.ndarray  # (N, P) int8
    cells: np.ndarray | None = None  # (N,) flat indices into the grid; None if the positions are not kept
    grid_shape: Sequence[int] = ()
    is_complete: bool = False  # has every cell of the region of interest
    overview: np.ndarray | None = None  # (rows, columns, P) int8: the whole-frame pass of a tiled frame

    @classmethod
    def from_grid(
        cls, grid: np.ndarray, mask: np.ndarray | None = None, overview: np.ndarray | None = None
    ) -> Self:
        """Take the cells of a (rows, columns, P) `grid` that a `mask` of any resolution touches."""
        patches = grid.reshape(-1, grid.shape[2])
        if mask is None:
            return cls(patches, np.arange(len(patches)), grid.shape[:2], True, overview)
        cells = np.flatnonzero(max_pool_mask(mask, grid.shape))
        return cls(patches[cells], cells, grid.shape[:2], True, overview)

    @property
    def positions(self) -> np.ndarray | None:
        """The (N, 2) y and x of the cell centers, as fractions of the frame."""
        if self.cells is None:
            return None
        return (np.column_stack(np.unravel_index(self.cells, self.grid_shape)) + 0.5) / self.grid_shape

    def sample_coreset(self, max_count: int) -> PatchSet:
        rows = select_coreset(self.patches, max_count)
        cells = None if self.cells is None else self.cells[rows].astype(np.int32)
        is_complete = self.is_complete and len(rows) == len(self.patches)
        return PatchSet(self.patches[rows], cells, self.grid_shape, is_complete, self.overview)

    def scatter_values(self, values: np.ndarray, fill_value: float) -> np.ndarray:
        """Arrange (N, ...) `values` as (rows, columns, ...), or as (1, N, ...) without positions."""
        if self.cells is None:
            return values[None]
        rows = np.full(self.grid_shape, len(self.cells))
        rows.flat[self.cells] = np.arange(len(self.cells))
        if len(self.cells) < rows.size:
            values = np.concatenate([values, np.full((1, *values.shape[1:]), fill_value, values.dtype)])
        return values.take(rows, 0)


def dequantize_int8(patches: np.ndarray) -> np.ndarray:
    return np.multiply(patches, 1 / INT8_SCALE, dtype=np.float32)


@singledispatch
def check_finite(values: np.ndarray) -> np.ndarray:
    """Return `values`, or raise FloatingPointError. A traced graph cannot raise, and registers its own."""
    if not np.isfinite(values).all():
        raise FloatingPointError("the network gave a value that is not finite")
    return values


def quantize_int8(unit_vectors: np.ndarray) -> np.ndarray:
    scaled = check_finite(unit_vectors) * INT8_SCALE
    return np.rint(scaled, out=scaled).astype(np.int8)


def split_chunks(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + CHUNK_SIZE] for start in range(0, len(rows), CHUNK_SIZE)]


def sample_patches(frames: Sequence[PatchSet], max_count: int, seed: int) -> np.ndarray:
    """Return up to `max_count` uniformly random (N, P) int8 patches of `frames`, in random order."""
    rng = np.random.default_rng(seed)
    fraction = min(max_count / sum(len(frame.patches) for frame in frames), 1)
    samples = [
        rng.permutation(frame.patches)[: int(np.ceil(fraction * len(frame.patches)))] for frame in frames
    ]
    return rng.permutation(np.concatenate(samples))[:max_count]


def sample_centered(patches: np.ndarray, max_count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return up to `max_count` random rows of (N, P) `patches` minus their mean, and that (P,) mean."""
    sample = patches[np.random.default_rng(seed).permutation(len(patches))[:max_count]].astype(np.float32)
    mean = sample.mean(0)
    sample -= mean
    return sample, mean


def select_coreset(patches: np.ndarray, max_count: int) -> np.ndarray:
    """Return up to `max_count` row indices of (N, P) `patches`.

    The first rows are a greedy k-center coreset in a random projection, which includes any defect.
    The remaining rows are a uniform sample.
    """
    rng = np.random.default_rng(0)
    projection = rng.normal(size=(patches.shape[1], PROJECTION_DIMENSION)).astype(np.float32)
    chunks = np.array_split(patches, len(patches) // 8192 + 1)
    projected = np.concatenate([chunk @ projection for chunk in chunks])
    projected -= projected.mean(0)
    squared_norms = (projected * projected).sum(1)
    distances = squared_norms.copy()
    selected = []
    coreset_size = min(max_count // 2, MAX_CORESET_SIZE) if len(patches) > max_count else MIN_CORESET_SIZE
    for _ in range(min(coreset_size, len(patches))):
        row = int(distances.argmax())
        selected.append(row)
        to_row = squared_norms - 2 * (projected @ projected[row]) + squared_norms[row]
        np.minimum(distances, to_row, out=distances)
        distances[row] = -np.inf
    remaining = rng.permutation(np.setdiff1d(np.arange(len(patches)), selected))
    return np.concatenate([selected, remaining])[:max_count]


def max_pool_mask(mask: np.ndarray, grid_shape: Sequence[int]) -> np.ndarray:
    """Return which cells of a grid over the frame contain a true pixel of the (H, W) `mask`."""
    for axis, cell_count in enumerate(grid_shape[:2]):
        starts = np.arange(cell_count) * mask.shape[axis] // cell_count
        mask = np.logical_or.reduceat(mask, starts, axis=axis)
    return mask
