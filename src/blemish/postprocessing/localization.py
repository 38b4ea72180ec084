"""The interface that turns the regions of an anomaly map into defects at full resolution."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from blemish.postprocessing.regions import Region
from blemish.structures.result import Box, Finding


@dataclass(frozen=True, eq=False)
class Location:
    """The extent of one defect.

    Attributes
    ----------
    box : tuple of int
        x0, y0, x1, y1 in pixels of the frame.
    region_indices : tuple of int
        The regions that the defect joins, in ascending order.
    """

    box: Box
    region_indices: tuple[int, ...]

    def confirm_extent(self) -> Self:
        """Return the location given that the frame passes once it is inpainted."""
        return self

    def create_finding(self, label: str | None, confidence: float) -> Finding:
        return Finding(label, confidence, self.box)


class DefectLocalizer(Protocol):
    def locate_defects(
        self, pixels: np.ndarray, anomaly_map: np.ndarray, regions: Sequence[Region]
    ) -> Sequence[Location]:
        """Assign each of `regions` to one location. Locations are in order of their first region.

        Parameters
        ----------
        pixels : uint8 ndarray of shape (height, width) or (height, width, 3)
        anomaly_map : float32 ndarray of shape (rows, columns)
            Covers the whole frame; 1 is the threshold for a finding.
        regions : sequence of Region
        """


def locate_cells(
    regions: Sequence[Region], grid_shape: tuple[int, ...], width: int, height: int
) -> list[Location]:
    """Return the box around the cells of each region, in a frame of `width` and `height`."""
    return [
        Location(region.get_box(grid_shape, width, height), (index,)) for index, region in enumerate(regions)
    ]
