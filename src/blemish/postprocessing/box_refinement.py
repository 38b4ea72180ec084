"""The localizer of model formats 1 and 2, whose tolerances apply to the longer side of a box."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from blemish.io.transforms import resize_image
from blemish.postprocessing.localization import Location, locate_cells
from blemish.postprocessing.regions import KERNEL_3X3, Region
from blemish.serialization.schema import declare_schema
from blemish.structures.result import Box


@declare_schema("box_refiner", "max_shrink_cells low_z_score high_z_score max_crop_side")
@dataclass(frozen=True)
class BoxRefiner:
    """Hysteresis thresholding of pixel z-scores against a ring of one cell around the box."""

    max_shrink_cells: int = 3  # how far the receptive field spreads a defect
    low_z_score: float = 3.5
    high_z_score: float = 7
    max_crop_side: int = 512

    def locate_defects(
        self, pixels: np.ndarray, anomaly_map: np.ndarray, regions: Sequence[Region]
    ) -> list[Location]:
        """Shrink the box of each region to the pixels that differ from its surroundings."""
        height, width = pixels.shape[:2]
        locations = locate_cells(regions, anomaly_map.shape, width, height)
        if regions[0].score < 1:
            return locations
        cell_size = width / anomaly_map.shape[1], height / anomaly_map.shape[0]
        return [replace(item, box=self.refine_box(pixels, item.box, cell_size)) for item in locations]

    def refine_box(self, pixels: np.ndarray, box: Box, cell_size: tuple[float, float]) -> Box:
        """Return the refined `box`, or `box` itself if no pixel reaches `high_z_score`.

        `cell_size` is the width and height of one patch in `pixels`.
        """
        margin = np.ceil(cell_size).astype(int)
        box_start = np.array(box[:2])
        box_stop = np.array(box[2:])
        crop_start = np.maximum(box_start - margin, 0)
        crop_stop = np.minimum(box_stop + margin, pixels.shape[1::-1])
        downscale = np.maximum((crop_stop - crop_start) / self.max_crop_side, 1)
        crop = pixels[crop_start[1] : crop_stop[1], crop_start[0] : crop_stop[0]]
        crop = resize_image(crop, *np.rint((crop_stop - crop_start) / downscale).astype(int))
        crop = cv2.GaussianBlur(crop.astype(np.float32), (3, 3), 0)

        (x0, y0), (x1, y1) = ((np.array([box_start, box_stop]) - crop_start) / downscale).round().astype(int)
        is_ring = np.ones(crop.shape[:2], bool)
        is_ring[y0:y1, x0:x1] = False
        if not is_ring.any():
            return box
        means, deviations = cv2.meanStdDev(crop, mask=is_ring.view(np.uint8))
        channels = zip(cv2.split(crop), means.ravel().tolist(), deviations.ravel().tolist(), strict=True)
        z_scores = np.maximum.reduce(
            [np.abs(channel - mean) / (deviation + 0.5) for channel, mean, deviation in channels]
        )

        is_strong = (z_scores > self.high_z_score) & ~is_ring
        if not is_strong.any():
            return box
        weak = cv2.dilate((z_scores > self.low_z_score).view(np.uint8), KERNEL_3X3)
        _, labels, statistics, _ = cv2.connectedComponentsWithStats(weak)
        extents = statistics[np.unique(labels[is_strong])]
        start = crop_start + np.floor(downscale * extents[:, :2].min(0)).astype(int)
        stop = crop_start + np.ceil(downscale * (extents[:, :2] + extents[:, 2:4]).max(0)).astype(int)
        start = start.clip(box_start, box_start + self.max_shrink_cells * margin)
        stop = stop.clip(box_stop - self.max_shrink_cells * margin, box_stop)
        return int(start[0]), int(start[1]), int(stop[0]), int(stop[1])
