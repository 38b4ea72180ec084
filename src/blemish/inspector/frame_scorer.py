"""From the patches of a frame to several anomaly maps, and from those to its two scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from blemish.estimators.exemplars import ExemplarBank
from blemish.estimators.layout_scorer import LayoutScorer
from blemish.estimators.patch_discriminator import PatchDiscriminator
from blemish.estimators.statistics import compute_median
from blemish.features.patches import PatchSet, max_pool_mask
from blemish.io.image_ops import dilate_image, filter_box, resize_nearest
from blemish.serialization.schema import declare_schema

# Indices of the maps of a frame, and of their statistics.
LOCAL, LINE, LAYOUT, OVERVIEW, DISCRIMINATOR = range(5)
MAP_COUNT = 5
AUXILIARY_MAPS = [LINE, LAYOUT, OVERVIEW]

AUXILIARY_MARGIN = 0.5  # standard deviations by which an auxiliary statistic must exceed the local one
NEIGHBOR_WINDOW = 9  # cells
NEIGHBOR_SCORE_RATIO = 1.2
MIN_RELATIVE_SPREAD = 0.03
MIN_LOGIT_SPREAD = 0.25
INTERDECILE_RANGE = 2.563  # of a standard normal distribution


class AnomalyScorer(Protocol):
    def score_patches(self, patches: np.ndarray, positions: np.ndarray | None = None) -> np.ndarray:
        """Map (N, P) int8 `patches` to (N,) non-negative scores. `positions` is as in `PatchSet`."""


class PatchScores(NamedTuple):
    """The expensive part of scoring a frame. Cells can be masked afterwards."""

    frame: PatchSet
    local: np.ndarray  # (N,)
    is_exempt: np.ndarray  # (N,) similar to a false positive that was added as good
    layout: np.ndarray | None  # a coarse map
    overview: np.ndarray | None  # a coarse map


@declare_schema(
    "frame_scorer",
    "scorer position_scales overview_scorer layout_scorer discriminator false_positives line_length top_k "
    "single_patch_weight",
)
@dataclass(frozen=True, eq=False)
class FrameScorer:
    """Computes up to five maps, and one statistic of each.

    LOCAL is the anomaly score of each patch. LINE is its mean along rows or columns, which brings out
    thin, faint faults. LAYOUT and OVERVIEW score the whole frame. DISCRIMINATOR is the logit of being a
    taught defect.
    """

    scorer: AnomalyScorer
    position_scales: np.ndarray | None = None  # (rows, columns) over the frame; they divide the LOCAL scores
    overview_scorer: AnomalyScorer | None = None
    layout_scorer: LayoutScorer | None = None
    discriminator: PatchDiscriminator | None = None
    false_positives: ExemplarBank | None = None
    line_length: int = 16  # cells; 0 omits the LINE map
    top_k: int = 8
    single_patch_weight: float = 0.8

    def score_frame(self, frame: PatchSet, exemption_scale: float = 1) -> PatchScores:
        """`exemption_scale` multiplies the limits within which a patch is exempt."""
        layout = overview = None
        if self.layout_scorer and (grid := get_layout_grid(frame)) is not None:
            layout = self.layout_scorer.score_cells(grid)
        if self.overview_scorer and frame.overview is not None:
            patches = PatchSet.from_grid(frame.overview)
            overview = patches.scatter_values(
                self.overview_scorer.score_patches(patches.patches, patches.positions), 0
            )
        local = self.scale_scores(frame, self.scorer.score_patches(frame.patches, frame.positions))
        is_exempt = np.zeros(len(local), bool)
        if self.false_positives:
            is_match = self.false_positives.compute_patch_distances(frame.patches) < exemption_scale
            is_exempt = _exempt_neighbors(frame, local, is_match, exemption_scale * NEIGHBOR_SCORE_RATIO)
        return PatchScores(frame, local, is_exempt, layout, overview)

    def scale_scores(self, frame: PatchSet, scores: np.ndarray) -> np.ndarray:
        if self.position_scales is None or frame.positions is None:
            return scores
        rows, columns = (frame.positions * self.position_scales.shape).astype(int).T
        return scores / self.position_scales[rows, columns]

    def compute_maps(self, scores: PatchScores, is_masked: np.ndarray | None = None) -> dict[int, np.ndarray]:
        """Return the available maps by index, without the exempt cells and those in the grid `is_masked`."""
        frame = scores.frame
        is_ignored = frame.scatter_values(scores.is_exempt, False)
        if is_masked is not None:
            is_ignored = is_ignored | is_masked
        is_used = frame.scatter_values(np.ones(len(scores.local), bool), False) & ~is_ignored
        maps = {LOCAL: np.where(is_used, frame.scatter_values(scores.local, 0), 0)}
        if self.line_length and frame.is_complete:
            filled = np.where(is_used, maps[LOCAL], compute_median(scores.local)).astype(np.float32)
            kernels = (self.line_length, 1), (1, self.line_length)
            means = [filter_box(filled, kernel, pads_with_zeros=True) for kernel in kernels]
            maps[LINE] = np.maximum(*means) * is_used
        for index, coarse_map in ((LAYOUT, scores.layout), (OVERVIEW, scores.overview)):
            if coarse_map is not None:
                maps[index] = coarse_map * ~max_pool_mask(is_ignored, coarse_map.shape)
        if self.discriminator:
            logits = self.discriminator.decision_function(frame.patches, scores.local)
            maps[DISCRIMINATOR] = np.where(is_used, frame.scatter_values(logits, 0), logits.min())
        return maps

    def compute_statistics(self, maps: dict[int, np.ndarray]) -> np.ndarray:
        return np.array(self.list_statistics(maps), float)

    def list_statistics(self, maps: dict[int, np.ndarray]) -> list[Any]:
        """Return MAP_COUNT means of the top cells of `maps`; NaN if absent, infinite if a map has NaN."""
        statistics: list[Any] = [np.nan] * MAP_COUNT
        for index, values in maps.items():
            highest = np.sort(values, axis=None)[-(1 if index == LINE else self.top_k) :]
            statistic = highest.sum() / len(highest)
            if index == LOCAL:  # the smallest defects lie within one patch
                statistic = np.maximum(statistic, self.single_patch_weight * highest[-1])
            statistics[index] = np.where(np.isnan(statistic), np.inf, statistic)
        return statistics


@declare_schema("score_fusion", "scales offsets anomaly_floor_weight")
@dataclass(frozen=True, eq=False)
class ScoreFusion:
    """Maps each statistic to the scale of the local one, and combines them."""

    scales: list[float]  # per map
    offsets: list[float]
    anomaly_floor_weight: float = 0  # the defect score is at least this multiple of the anomaly score

    @classmethod
    def fit(cls, good_statistics: np.ndarray) -> Self:
        """Match the medians and spreads of (N, MAP_COUNT) out-of-fold statistics. Medians map to 1."""
        scales = np.zeros(MAP_COUNT)
        offsets = np.zeros(MAP_COUNT)
        relative_spread = 0.0
        for index, column in enumerate(good_statistics.T):
            if np.isnan(column).all():
                continue
            lower, median, upper = np.nanquantile(column, [0.1, 0.5, 0.9])
            min_spread = (
                MIN_LOGIT_SPREAD if index == DISCRIMINATOR else max(MIN_RELATIVE_SPREAD * median, 1e-3)
            )
            spread = max((upper - lower) / INTERDECILE_RANGE, min_spread)
            if index == LOCAL:
                relative_spread = spread / max(median, 1e-3)
            scales[index] = relative_spread / spread
            offsets[index] = (
                1 - scales[index] * median - AUXILIARY_MARGIN * relative_spread * (index in AUXILIARY_MAPS)
            )
        return cls(scales.tolist(), offsets.tolist())

    def compute_scores(self, statistics: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Map (..., MAP_COUNT) statistics to the anomaly score (unsupervised) and the defect score."""
        return self.combine_statistics(list(np.moveaxis(statistics, -1, 0)))

    def combine_statistics(self, statistics: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        """Like `compute_scores`, with one number or array for each map."""
        local, line, layout, overview, discriminator = self._scale_statistics(statistics)
        patch_score = np.fmax(local, line)
        frame_score = np.fmax(layout, overview)
        anomaly_score = np.fmax(patch_score, frame_score)
        supervised_score = np.where(np.isnan(discriminator), patch_score, (patch_score + discriminator) / 2)
        return anomaly_score, np.fmax(
            np.fmax(supervised_score, frame_score), self.anomaly_floor_weight * anomaly_score
        )

    def fuse_maps(
        self, maps: dict[int, np.ndarray], statistics: Sequence[Any], threshold: float
    ) -> np.ndarray:
        """Return the LOCAL map. If that is under `threshold`, coarser maps that exceed it are merged in."""
        scores = self._scale_statistics(statistics)
        fused = (maps[LOCAL] * self.scales[LOCAL]).astype(np.float32)
        for index in maps.keys() & AUXILIARY_MAPS:
            is_merged = (scores[index] > threshold) & (scores[LOCAL] <= threshold)
            scaled = (maps[index] * self.scales[index] + self.offsets[index]).astype(np.float32)
            resized = resize_nearest(scaled, (fused.shape[1], fused.shape[0]))
            fused = np.where(is_merged & (fused > 0), np.maximum(fused, resized), fused)
        return fused

    def _scale_statistics(self, statistics: Sequence[Any]) -> list[Any]:
        terms = zip(statistics, np.array(self.scales), self.offsets, strict=True)
        return [statistic * scale + offset for statistic, scale, offset in terms]


def _exempt_neighbors(
    frame: PatchSet, scores: np.ndarray, is_exempt: np.ndarray, max_ratio: float
) -> np.ndarray:
    """Also exempt the patches around exempt ones that score about as high: a mark raises their scores too."""
    if not frame.is_complete or frame.cells is None:
        return is_exempt
    exempt_scores = frame.scatter_values(np.where(is_exempt, scores, 0).astype(np.float32), 0)
    limits = max_ratio * dilate_image(exempt_scores, NEIGHBOR_WINDOW)
    return is_exempt | (scores < limits.ravel()[frame.cells])


def get_layout_grid(frame: PatchSet) -> np.ndarray | None:
    """Return the (rows, columns, P) grid from a pass over the whole frame, if `frame` has one."""
    if frame.overview is not None:
        return frame.overview
    return frame.scatter_values(frame.patches, 0) if frame.is_complete else None
