"""From the regions of a coarse anomaly map to full-resolution outlines with bounded measurements."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import cv2
import numpy as np

from blemish.estimators.statistics import compute_median
from blemish.io.transforms import to_rgb
from blemish.postprocessing.localization import Location
from blemish.postprocessing.measurement import Measurement, measure_mask
from blemish.postprocessing.regions import KERNEL_3X3, Region
from blemish.postprocessing.ridges import RidgeTracer, select_components
from blemish.postprocessing.segmentation import DefectSegmenter
from blemish.postprocessing.uncertainty import UncertaintyModel
from blemish.serialization.schema import declare_schema
from blemish.structures.result import Box, Finding, Polygon

type Window = tuple[slice, slice]  # rows and columns

BOX_SIDE_CELLS = 5  # the side of a square box, in cells of the map that stands in for its anomaly map
MIN_CELL_SIZE = 3  # pixels


class _Ridge(NamedTuple):
    window: Window
    mask: np.ndarray


@dataclass(frozen=True, eq=False)
class Outline(Location):
    """The pixels of one defect.

    Attributes
    ----------
    mask : bool ndarray of shape (y1 - y0, x1 - x0)
        One 8-connected component that spans `box`.
    measurement : Measurement
    max_length, max_area : float
        The measurement plus its uncertainty, to which a tolerance applies.
    confirmed_bounds : tuple of float or None
        Those of the inpainted area, if the outline is sharp.
    """

    mask: np.ndarray
    measurement: Measurement
    max_length: float
    max_area: float
    confirmed_bounds: tuple[float, float] | None = None

    @cached_property
    def polygon(self) -> Polygon:
        """The pixels at the vertices of the outer boundary, simplified to within one pixel."""
        contours, _ = cv2.findContours(self.mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        vertices = cv2.approxPolyDP(contours[0], 0.9, closed=True).reshape(-1, 2) + self.box[:2]
        return tuple(map(tuple, vertices.tolist()))

    def confirm_extent(self) -> Self:
        if self.confirmed_bounds is None:
            return self
        length, area = self.confirmed_bounds
        return replace(self, max_length=min(self.max_length, length), max_area=min(self.max_area, area))

    def create_finding(self, label: str | None, confidence: float) -> Finding:
        return Finding(
            label,
            confidence,
            self.box,
            polygon=self.polygon,
            area=self.measurement.area,
            length=round(self.measurement.length, 1),
            width=round(self.measurement.width, 1),
            max_area=round(self.max_area, 1),
            max_length=round(self.max_length, 1),
        )


@declare_schema(
    "outline_extractor",
    "segmenter ridge_tracer uncertainty margin_cells max_crop_area max_ridge_crop_area seed_level "
    "max_gap_cells strong_fraction extension_level",
)
@dataclass(frozen=True)
class OutlineExtractor:
    """Outlines each region by the first method that accounts for all of its abnormal pixels.

    The methods are ridge tracing, a threshold at half the defect's contrast, and the segmenter's score,
    which tends to the coarse map where the pixels show nothing. Levels refer to the prior: the anomaly map
    scaled to 0 at its median and 1 at the region's peak.
    """

    segmenter: DefectSegmenter = field(default_factory=DefectSegmenter)
    ridge_tracer: RidgeTracer = field(default_factory=RidgeTracer)
    uncertainty: UncertaintyModel = field(default_factory=UncertaintyModel)
    margin_cells: int = 3
    max_crop_area: int = 160**2  # a larger crop is downscaled for the segmenter
    max_ridge_crop_area: int = 1024**2
    seed_level: float = 0.55
    strong_fraction: float = 0.3  # of the top score; a fragment without such a pixel is dropped
    max_gap_cells: float = 0.5
    extension_level: float = 0.4  # the segmenter may extend beyond the region above this level

    def locate_defects(
        self, pixels: np.ndarray, anomaly_map: np.ndarray, regions: Sequence[Region]
    ) -> list[Outline]:
        """Return the outlines of `regions`, merged where they overlap."""
        from scipy.sparse.csgraph import (
            connected_components,  # slow to import, and not needed for a good frame
        )

        outlines = [self._extract_outline(pixels, anomaly_map, *item) for item in enumerate(regions)]
        if len(outlines) < 2:
            return outlines
        overlaps = [[_is_overlapping(first, second) for second in outlines] for first in outlines]
        group_count, groups = connected_components(np.array(overlaps), directed=False)
        return [
            _merge_outlines([outlines[index] for index in np.flatnonzero(groups == group)])
            for group in range(group_count)
        ]

    def outline_box(self, pixels: np.ndarray, box: Box) -> Outline:
        """Return the outline of the defect in a detector's `box`, whose size is a floor for the bounds."""
        x0, y0, x1, y1 = box
        box_area = (x1 - x0) * (y1 - y0)
        cell_size = max(np.sqrt(box_area) / BOX_SIDE_CELLS, MIN_CELL_SIZE)
        window = _expand_window(_get_window(box), int(self.margin_cells * cell_size), pixels.shape)
        crop = pixels[window]
        inner = _subtract_origin(_get_window(box), window)
        is_box = np.zeros(crop.shape[:2], np.float32)
        is_box[inner] = 1
        grid_size = [max(round(side / cell_size), 1) for side in is_box.shape[::-1]]
        coverage = cv2.resize(is_box, grid_size, interpolation=cv2.INTER_AREA)
        rows, columns = np.nonzero(coverage)
        bounds = slice(rows.min(), rows.max() + 1), slice(columns.min(), columns.max() + 1)
        outline = self._extract_outline(crop, 1 + coverage, 0, Region(1, bounds, (rows, columns)))

        mask = np.zeros(is_box.shape, bool)
        mask[_get_window(outline.box)] = outline.mask
        mask = mask[inner] if mask[inner].any() else is_box[inner] > 0
        clipped = self.outline_mask(mask, x0, y0)
        length = max(float(np.hypot(x1 - x0, y1 - y0)), clipped.measurement.length)
        return replace(
            clipped,
            max_length=max(outline.max_length, self.uncertainty.sharp_factor * length),
            max_area=max(outline.max_area, box_area),
        )

    def outline_mask(self, mask: np.ndarray, left: int, top: int) -> Outline:
        """Return the outline of a non-empty boolean `mask` whose origin is at `left` and `top`."""
        box, mask = _crop_mask(np.ascontiguousarray(mask), left, top)
        size = measure_mask(mask)
        factor = self.uncertainty.diffuse_factor
        return Outline(box, (0,), mask, size, factor * size.length, factor**2 * size.area)

    def _extract_outline(
        self, pixels: np.ndarray, anomaly_map: np.ndarray, index: int, region: Region
    ) -> Outline:
        cell_size = float(np.sqrt(pixels.shape[0] * pixels.shape[1] / anomaly_map.size))
        is_region = np.zeros(anomaly_map.shape, bool)
        is_region[region.cells] = True
        peak = float(anomaly_map[region.cells].max())
        # Cells outside the ROI are 0.
        median = float(compute_median(anomaly_map[is_region | (anomaly_map > 0)]))
        background = min(median, 0.7 * peak)
        prior = np.minimum((anomaly_map - background) / max(peak - background, 1e-6), 1).astype(np.float32)
        is_seed = is_region & (prior >= self.seed_level * prior[is_region].max())

        cells = _expand_window(region.bounds, self.margin_cells, prior.shape)
        window = _scale_window(cells, prior.shape, pixels.shape)
        ridge = self._trace_ridge(pixels, is_seed, is_region, cells, cell_size)
        mask, is_sharp, keeps_ridge = self._segment_crop(
            pixels[window],
            prior[cells],
            is_region[cells],
            ridge.mask[_subtract_origin(window, ridge.window)] if ridge else None,
            cell_size,
        )
        if ridge and keeps_ridge:
            ridge.mask[_subtract_origin(window, ridge.window)] |= mask
            window, mask = ridge
        box, mask = _crop_mask(mask, int(window[1].start), int(window[0].start))
        measurement = measure_mask(mask)
        bounds = self.uncertainty.compute_upper_bounds(measurement, prior, is_seed, is_sharp, cell_size)
        confirmed_bounds = self.uncertainty.compute_confirmed_bounds(measurement) if is_sharp else None
        return Outline(box, (index,), mask, measurement, float(bounds[0]), float(bounds[1]), confirmed_bounds)

    def _trace_ridge(
        self, pixels: np.ndarray, is_seed: np.ndarray, is_region: np.ndarray, cells: Window, cell_size: float
    ) -> _Ridge | None:
        """Trace the ridge through `is_seed` in a window that grows from `cells` until it contains it."""
        margin = self.margin_cells
        result = None
        while True:
            window = _scale_window(cells, is_seed.shape, pixels.shape)
            shape = pixels[window].shape
            crop, scale = _limit_area(pixels[window], self.max_ridge_crop_area)
            ridge = self.ridge_tracer.trace_ridge(
                crop,
                _resize_mask(is_seed[cells], crop.shape),
                _resize_mask(~is_region[cells], crop.shape),
                cell_size * scale,
            )
            if ridge is None:
                return result
            result = _Ridge(window, _resize_mask(ridge, shape))
            left, top, width, height = cv2.boundingRect(result.mask.view(np.uint8))
            clearances = np.array([top, shape[0] - top - height, left, shape[1] - left - width])
            margin *= 2
            expanded = _expand_window(cells, margin * (clearances < cell_size / 2), is_seed.shape)
            if expanded == cells:
                return result
            cells = expanded

    def _segment_crop(
        self,
        pixels: np.ndarray,
        prior: np.ndarray,
        is_region: np.ndarray,
        ridge: np.ndarray | None,
        cell_size: float,
    ) -> tuple[np.ndarray, bool, bool]:
        """Return the defect's mask in a crop, whether its edges are sharp, and whether `ridge` extends it."""
        crop, scale = _limit_area(pixels, self.max_crop_area)
        size = pixels.shape[1::-1]
        max_gap = self.max_gap_cells * cell_size * scale
        prior = cv2.resize(prior, crop.shape[1::-1])
        # Max pooling keeps a region whose cells are smaller than the crop's pixels.
        is_region = _pool_mask(is_region, crop.shape)
        is_seed = is_region & (prior >= self.seed_level * prior[is_region].max())
        scores, z_scores = self.segmenter.score_pixels(crop, prior, is_region, cell_size * scale)
        is_allowed = is_region | (prior > self.extension_level)
        is_strong = is_seed & (scores >= self.strong_fraction * scores[is_seed].max())
        mask = select_components((scores > 0) & is_allowed, is_strong, max_gap)
        if not mask.any():
            return _resize_mask(is_seed, pixels.shape), False, True

        level = float(z_scores[mask].max()) / 2
        if level > self.segmenter.min_z_score:
            candidate = select_components(z_scores > level, mask, max_gap)
            # A ridge of similar area is preferred, since it was traced at full resolution.
            is_thick = ridge is None or candidate.sum() > 3 * scale**2 * np.count_nonzero(ridge)
            if is_thick and self.segmenter.is_complete(candidate, mask, z_scores, cell_size * scale):
                is_near = _resize_mask(cv2.dilate(candidate.view(np.uint8), KERNEL_3X3) > 0, pixels.shape)
                sharp = (cv2.resize(z_scores, size) > level) & is_near
                # Beside a sharp, thick defect, a ridge without significant contrast is surface texture.
                keeps_ridge = ridge is not None and bool(
                    compute_median(z_scores[_pool_mask(ridge, crop.shape)]) > self.segmenter.min_z_score
                )
                return (sharp if sharp.any() else is_near), True, keeps_ridge
        if ridge is not None:
            pooled = _pool_mask(ridge, crop.shape)
            if self.segmenter.is_complete(pooled, mask, z_scores, cell_size * scale):
                return ridge, True, True
        closed = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, KERNEL_3X3)
        contours, _ = cv2.findContours(closed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        filled = cv2.drawContours(closed, contours, -1, 255, cv2.FILLED)
        return cv2.resize(filled, size) >= 127, False, True


def _crop_mask(mask: np.ndarray, left: int, top: int) -> tuple[Box, np.ndarray]:
    """Return the box of a `mask` whose origin is at `left` and `top`, and the connected mask in that box."""
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    box = left + x, top + y, left + x + width, top + y + height
    return box, _connect_fragments(mask[y : y + height, x : x + width])


def _get_window(box: Box, left: int = 0, top: int = 0) -> Window:
    """Return the slices of `box` in an array whose origin is at `left` and `top`."""
    return slice(box[1] - top, box[3] - top), slice(box[0] - left, box[2] - left)


def _subtract_origin(inner: Window, outer: Window) -> Window:
    rows, columns = inner
    return _get_window((columns.start, rows.start, columns.stop, rows.stop), outer[1].start, outer[0].start)


def _expand_window(window: Window, margins: int | np.ndarray, shape: tuple[int, ...]) -> Window:
    """Add one margin, or those of the top, bottom, left and right, within `shape`."""
    top, bottom, left, right = np.broadcast_to(margins, 4).tolist()
    rows, columns = window
    return (
        slice(max(rows.start - top, 0), min(rows.stop + bottom, shape[0])),
        slice(max(columns.start - left, 0), min(columns.stop + right, shape[1])),
    )


def _scale_window(cells: Window, grid_shape: tuple[int, ...], frame_shape: tuple[int, ...]) -> Window:
    """Convert a window of cells to pixels, rounded outward."""
    rows, columns = (
        slice(axis.start * pixel_count // cell_count, -(-axis.stop * pixel_count // cell_count))
        for axis, cell_count, pixel_count in zip(cells, grid_shape, frame_shape, strict=False)
    )
    return rows, columns


def _limit_area(pixels: np.ndarray, max_area: int) -> tuple[np.ndarray, float]:
    """Return `pixels` as RGB, downscaled by an integer factor to at most about `max_area`, and the scale."""
    height, width = pixels.shape[:2]
    factor = min(int(np.ceil(np.sqrt(height * width / max_area))), height, width)
    size = width // factor, height // factor
    # Dropping the remainder selects OpenCV's fast path, and shifts pixels by less than one output pixel.
    divisible = pixels[: size[1] * factor, : size[0] * factor]
    return to_rgb(cv2.resize(divisible, size, interpolation=cv2.INTER_AREA)), 1 / factor


def _resize_mask(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return cv2.resize(mask.view(np.uint8), shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT).view(bool)


def _pool_mask(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize a boolean `mask` so that a pixel is true if it covers any true one."""
    return cv2.resize(mask.astype(np.float32), shape[1::-1], interpolation=cv2.INTER_AREA) > 0


def _connect_fragments(mask: np.ndarray) -> np.ndarray:
    """Join the components of a boolean `mask` by the shortest lines, in the order of Prim's algorithm."""
    from scipy.spatial import KDTree

    connected = mask.astype(np.uint8)
    contours, _ = cv2.findContours(connected, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    # The boundary of a hole has a positive oriented area.
    fragments = [contour[:, 0] for contour in contours if cv2.contourArea(contour, oriented=True) <= 0]
    if len(fragments) == 1:
        return connected.view(bool)
    # These describe the points of the fragments that are not yet joined.
    points = np.concatenate(fragments)
    labels = np.repeat(np.arange(len(fragments)), [len(fragment) for fragment in fragments])
    distances, nearest = np.full(len(points), np.inf), np.zeros_like(points)
    label = 0
    for _ in fragments[1:]:
        is_pending = labels != label
        points, labels, distances, nearest = (
            item[is_pending] for item in (points, labels, distances, nearest)
        )
        new_distances, indices = KDTree(fragments[label]).query(points)
        nearest = np.where((new_distances < distances)[:, None], fragments[label][indices], nearest)
        distances = np.minimum(distances, new_distances)
        index = distances.argmin()
        cv2.line(connected, points[index].tolist(), nearest[index].tolist(), 1)
        label = labels[index]
    return connected.view(bool)


def _is_overlapping(first: Outline, second: Outline) -> bool:
    x0, y0 = max(first.box[0], second.box[0]), max(first.box[1], second.box[1])
    x1, y1 = min(first.box[2], second.box[2]), min(first.box[3], second.box[3])
    if x0 >= x1 or y0 >= y1:
        return False
    masks = [outline.mask[_get_window((x0, y0, x1, y1), *outline.box[:2])] for outline in (first, second)]
    return bool((masks[0] & masks[1]).any())


def _merge_outlines(outlines: Sequence[Outline]) -> Outline:
    """Return the union of overlapping `outlines`, with the sum of their uncertainties."""
    if len(outlines) == 1:
        return outlines[0]
    boxes = np.array([outline.box for outline in outlines])
    (x0, y0), (x1, y1) = boxes[:, :2].min(0).tolist(), boxes[:, 2:].max(0).tolist()
    mask = np.zeros((y1 - y0, x1 - x0), bool)
    for outline in outlines:
        mask[_get_window(outline.box, x0, y0)] |= outline.mask
    measurement = measure_mask(mask)
    return Outline(
        (x0, y0, x1, y1),
        tuple(index for outline in outlines for index in outline.region_indices),
        mask,
        measurement,
        measurement.length + sum(outline.max_length - outline.measurement.length for outline in outlines),
        measurement.area + sum(outline.max_area - outline.measurement.area for outline in outlines),
    )
