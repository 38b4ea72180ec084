"""Subsampling and grid aggregation of a two-dimensional embedding, for display."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from blemish.errors import BlemishError

DENSITY_GRID_SIZE = 32  # cells per side
MAX_GRID_SIZE = 256

CellState = Literal["right", "mistake", "virtual"]


@dataclass(frozen=True)
class Cell:
    column: int
    row: int
    state: CellState
    images: int
    mistakes: int


def thin(points: np.ndarray, max_count: int, keep: np.ndarray | None = None) -> np.ndarray:
    """Subsample points, removing them from the densest regions first.

    Parameters
    ----------
    points : ndarray of shape (N, 2)
        Coordinates in [0, 1].
    max_count : int
    keep : bool ndarray of shape (N,), optional
        Points that take priority over all others, such as misclassified images.

    Returns
    -------
    ndarray
        At most `max_count` ascending indices.
    """
    order = np.random.default_rng(0).permutation(len(points))
    cells = compute_cell_indices(points[order], DENSITY_GRID_SIZE)
    by_cell = np.argsort(cells, kind="stable")
    rank_in_cell = np.empty(len(points), int)
    rank_in_cell[order[by_cell]] = np.arange(len(points)) - np.searchsorted(cells[by_cell], cells[by_cell])
    if keep is not None:
        rank_in_cell = np.where(keep, -1, rank_in_cell)
    return np.sort(order[np.argsort(rank_in_cell[order], kind="stable")[:max_count]])


def compute_cell_indices(points: np.ndarray, grid_size: int) -> np.ndarray:
    """Return ``row * grid_size + column`` for each of the (N, 2) `points` in [0, 1]."""
    if not 1 <= grid_size <= MAX_GRID_SIZE:
        raise BlemishError(f"`grid_size` must be from 1 to {MAX_GRID_SIZE}, not {grid_size}.")
    return (points * grid_size).astype(int).clip(0, grid_size - 1) @ (1, grid_size)


def grid_cells(
    points: np.ndarray, grid_size: int, is_mistake: np.ndarray, is_virtual: np.ndarray
) -> list[Cell]:
    """Aggregate points into the non-empty cells of a square grid.

    Parameters
    ----------
    points : ndarray of shape (N, 2)
        Coordinates in [0, 1].
    grid_size : int
        Cells per side.
    is_mistake, is_virtual : bool ndarray of shape (N,)
        A misclassified image counts as a mistake unless it has a virtual label.
    """
    indices = compute_cell_indices(points, grid_size)
    image_counts = np.bincount(indices)
    mistake_counts = np.bincount(indices, is_mistake & ~is_virtual)
    virtual_counts = np.bincount(indices, is_virtual)
    return [
        Cell(
            column=index % grid_size,
            row=index // grid_size,
            state="mistake" if mistake_counts[index] else "virtual" if virtual_counts[index] else "right",
            images=int(image_counts[index]),
            mistakes=int(mistake_counts[index]),
        )
        for index in np.flatnonzero(image_counts).tolist()
    ]
