"""Histograms of where findings lie in the frame, for each recipe and view."""

from array import array
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from blemish.serving.parts import FLAGGED_VERDICTS, Part

GRID_SIZE = 16  # cells along the longer side
MAX_BOX_FRACTION = 0.9  # of the frame's area; a larger box is a whole-image classification


@dataclass(frozen=True)
class DefectMap:
    """The findings of one recipe and view.

    Attributes
    ----------
    recipe : str or None
    view : int
    size : tuple of int
        The width and height in pixels. Frames of different sizes have separate maps.
    is_size_estimated : bool
        The log does not state the frame size, so `size` is the extent of the findings.
    counts : int ndarray of shape (rows, columns)
        Findings by the cell of their box's centre.
    """

    recipe: str | None
    view: int
    size: tuple[int, int]
    is_size_estimated: bool
    counts: np.ndarray

    @property
    def sort_key(self) -> tuple[str, int]:
        return self.recipe or "", self.view

    def list_cells(self) -> list[tuple[int, int, int]]:
        """Return the column, row and count of each cell that has findings."""
        return [(column, row, int(count)) for (row, column), count in np.ndenumerate(self.counts) if count]


class DefectMapBuilder:
    def __init__(self) -> None:
        self._boxes: defaultdict[tuple[str | None, int, tuple[int, int]], array[float]] = defaultdict(
            lambda: array("f")
        )

    def add_part(self, part: Part) -> None:
        for view in part.views:
            if view.verdict in FLAGGED_VERDICTS:
                for finding in view.findings:
                    self._boxes[part.recipe, view.view, view.size].extend(finding.box)

    def build_maps(self) -> list[DefectMap]:
        """Return the maps that have findings, those with the most first."""
        maps = []
        for (recipe, view, logged_size), coordinates in self._boxes.items():
            boxes = np.reshape(coordinates, (-1, 2, 2))  # finding, corner, axis
            is_size_estimated = not all(logged_size)
            size = np.maximum(boxes[:, 1].max(0) if is_size_estimated else logged_size, 1)
            boxes = boxes[(boxes[:, 1] - boxes[:, 0]).prod(1) <= MAX_BOX_FRACTION * size.prod()]
            x, y = (boxes.mean(1) / size).clip(0, 1).T
            shape = np.maximum(np.rint(GRID_SIZE * size[::-1] / size.max()), 1).astype(int)
            counts = np.histogram2d(y, x, shape, [(0, 1), (0, 1)])[0].astype(int)
            if counts.any():
                maps.append(DefectMap(recipe, view, (int(size[0]), int(size[1])), is_size_estimated, counts))
        return sorted(maps, key=lambda defect_map: -defect_map.counts.sum())
