"""Compares aligned frames with the good ones, by position, in luma and in chroma.

Pixels are compared with a mean and a tolerance at full resolution. The layout is compared with the nearest
good frame at low resolution, which finds a missing or wrong component whose position has some play.
Each product variant, such as a flavor, has its own statistics, so a component of another variant deviates.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import cv2
import numpy as np

from blemish.estimators.statistics import compute_masked_median
from blemish.features.alignment import AlignedFrame, limit_area, resize_by_halving, sample_indices
from blemish.io.image_ops import (
    compute_deviation_ratios,
    convert_to_ycrcb,
    dilate_image,
    downsample_gaussian,
    erode_image,
    fill_unmasked,
    filter_box,
    filter_gaussian,
    resize_nearest,
    scale_pixels,
    split_channels,
    transform_colors,
)
from blemish.io.transforms import to_rgb
from blemish.serialization.schema import declare_schema
from blemish.structures.result import Box

MAX_AREA = 2048 * 2048  # larger frames are compared at this pixel count
MAX_MAP_AREA = 256 * 256  # of the map that is reported
MAX_FIT_AREA = 2**26  # of all the frames that `fit` holds
MAX_FIT_FRAME_COUNT = 48
MAX_VARIANT_COUNT = 4
MAX_EXEMPLAR_COUNT = 32  # for each variant
MAX_REGION_COUNT = 32
MIN_DEVIATING_FRACTION = 0.03  # of the pixels of a region, for them to define its box
LAYOUT_AREA = 80 * 80
LAYOUT_LEVELS = ((False, 1), (False, 3), (True, 1))  # whether halved again, and the ignored shift in cells
FOLD_COUNT = 4
MIN_VALIDATION_COUNT = 8  # with fewer good frames, perturbed copies join them, and none is an outlier
OUTLIER_FACTOR = 3  # times the upper quartile of the held-out layout scores
TAIL_DEVIATIONS = 3.7
MIN_PEAK = 0.25  # lower ratios are mostly quantization
SPOT_SIZE = 0.15  # of the square root of the compared area
SPOT_CONTRAST = 100
MIN_SPOT_RECALL = 0.5
RATIO_SCALE = 16  # uint8 steps for each multiple of the tolerance, which saturates at 16
WINDOW = np.ones((3, 3), np.uint8)


class DeviatingRegion(NamedTuple):
    box: Box  # in reference coordinates
    score: float  # the higher of the next two; 1 is the threshold
    luma_score: float
    chroma_score: float


class Comparison(NamedTuple):
    score: float  # the maximum of `score_map`
    score_map: np.ndarray  # float32, spanning the reference; 1 is the threshold; reduced unless `score` > 1
    regions: list[DeviatingRegion]  # those above the threshold, by descending score


@declare_schema(
    "variation_settings",
    "deviation_factor edge_factor luma_floor chroma_floor shading_factor prior_factor local_prior_factor "
    "layout_floor variant_distance max_gain",
)
@dataclass(frozen=True)
class VariationSettings:
    """Tolerances, in grey levels unless stated."""

    deviation_factor: float = 3  # standard deviations
    edge_factor: float = 0.3  # of the range in a 3 x 3 window; covers sub-pixel shifts and focus
    luma_floor: float = 8
    chroma_floor: float = 6
    shading_factor: float = 0.06  # of the mean luma
    # For the variation not yet seen, and so divided by the frame count: of the global and the local contrast.
    prior_factor: float = 0.1
    local_prior_factor: float = 0.2
    layout_floor: float = 2
    variant_distance: float = 22  # the mean difference from which a frame is of a new variant
    max_gain: float = 1.6


@declare_schema("variant", "frame_count mean variance exemplars settings")
@dataclass(frozen=True, eq=False)
class Variant:
    """The statistics of one product variant. Colors are YCrCb at the exposure of its first frame."""

    frame_count: int
    mean: np.ndarray  # (h, w, 3) float16
    variance: np.ndarray  # (h, w, 3) float16
    exemplars: np.ndarray  # (N, rows, columns, 3) uint8: the latest frames, at most at `LAYOUT_AREA`
    settings: VariationSettings

    @classmethod
    def fit(cls, frames: Sequence[np.ndarray], settings: VariationSettings) -> Self:
        """Compute the statistics of (h, w, 3) uint8 `frames`."""
        total, squares = np.zeros((2, *frames[0].shape), np.float32)
        for pixels in frames:
            cv2.accumulate(pixels, total)
            cv2.accumulateSquare(pixels, squares)
        mean = total / len(frames)
        variance = np.maximum(squares / len(frames) - mean**2, 0)
        exemplars = np.array([_reduce_to_layout(pixels) for pixels in frames[-MAX_EXEMPLAR_COUNT:]])
        return cls(len(frames), mean.astype(np.float16), variance.astype(np.float16), exemplars, settings)

    def add_frame(self, pixels: np.ndarray) -> Self:
        """Return a copy that includes (h, w, 3) uint8 `pixels`, with at least the variance to pass them."""
        count = self.frame_count + 1
        difference = pixels.astype(np.float32) - self.mean
        residual = difference * (1 - 1 / count)
        variance = (self.variance + difference**2 / count) * (1 - 1 / count)
        variance = np.maximum(variance, (residual / self.settings.deviation_factor) ** 2)
        return replace(
            self,
            frame_count=count,
            mean=(pixels - residual).astype(np.float16),
            variance=variance.astype(np.float16),
            exemplars=np.concatenate([self.exemplars, [_reduce_to_layout(pixels)]])[-MAX_EXEMPLAR_COUNT:],
        )

    def match_exposure(self, thumbnail: np.ndarray, visible: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the distance to a frame's `thumbnail` at the best gain, and its (3, 4) color matrix."""
        colors = thumbnail.reshape(-1, 3).T.astype(np.float32)
        expected = self.thumbnail.reshape(-1, 3).T.astype(np.float32)
        visible = visible.ravel()
        is_bright = visible & (expected[0] >= compute_masked_median(expected[0], visible))
        gain = compute_masked_median((expected[0] + 1) / (colors[0] + 1), is_bright)
        gain = np.minimum(np.maximum(gain, 1 / self.settings.max_gain), self.settings.max_gain)
        offset = np.array([[0], [128], [128]]) * (1 - gain)
        differences = abs(colors * gain + offset - expected)
        chroma_distance = (differences[1:] * visible).sum() / np.count_nonzero(visible)
        distance = chroma_distance + compute_masked_median(differences[0], visible)
        return distance.item(), np.concatenate([gain * np.eye(3), offset], 1)

    def normalize_frame(self, frame: AlignedFrame, matrix: np.ndarray) -> np.ndarray:
        """Apply a `matrix` from `match_exposure`. Pixels that are not visible take the mean."""
        return fill_unmasked(
            transform_colors(frame.pixels, matrix), frame.visible.view(np.uint8), self.rounded_mean
        )

    def compute_ratios(self, pixels: np.ndarray) -> list[np.ndarray]:
        """Return uint8 deviations in tolerances times `RATIO_SCALE`, for the pixels and layout levels."""
        ratios = compute_deviation_ratios(pixels, self.rounded_mean, self._pixel_tolerance, RATIO_SCALE)
        levels = [filter_box(ratios, (3, 3))]
        for layout, (exemplars, tolerance) in zip(
            _build_pyramid(_reduce_to_layout(pixels)), self._layout_levels, strict=True
        ):
            distances = _compute_layout_distances(layout, exemplars).min(0)
            levels.append(scale_pixels(distances / tolerance, RATIO_SCALE))
        return levels

    @cached_property
    def rounded_mean(self) -> np.ndarray:
        return cv2.convertScaleAbs(self.mean)

    @cached_property
    def thumbnail(self) -> np.ndarray:
        return _reduce_to_thumbnail(self.rounded_mean)

    @cached_property
    def _prior_tolerance(self) -> np.ndarray:
        """(3,) for each channel. A single frame shows nothing of how good parts vary."""
        low, high = np.quantile(self.exemplars[0, ..., 0], (0.01, 0.99))
        return np.asarray(
            self.settings.prior_factor * (high - low) / self.frame_count * np.array([1, 0.3, 0.3]), np.float32
        )

    @cached_property
    def _pixel_tolerance(self) -> np.ndarray:
        """(h, w, 3) uint8"""
        settings = self.settings
        deviation = cv2.convertScaleAbs(
            np.sqrt(self.variance, dtype=np.float32), alpha=settings.deviation_factor
        )
        edges = cv2.morphologyEx(self.rounded_mean, cv2.MORPH_GRADIENT, WINDOW)
        window = np.ones((2 * max(5, round(max(edges.shape) / 64)) + 1,) * 2, np.uint8)
        local_contrast = cv2.morphologyEx(self.rounded_mean, cv2.MORPH_GRADIENT, window)
        local_prior = settings.local_prior_factor / self.frame_count
        structure = cv2.addWeighted(edges, settings.edge_factor, local_contrast, local_prior, 0)
        floors = np.add(
            self._prior_tolerance, (settings.luma_floor, settings.chroma_floor, settings.chroma_floor)
        )
        shading = settings.shading_factor * np.array([(1, 0, 0), (0.25, 0, 0), (0.25, 0, 0)])
        base = cv2.transform(self.rounded_mean, np.column_stack([shading, floors]))
        return cv2.add(cv2.add(cv2.dilate(deviation, WINDOW), structure), base)

    @cached_property
    def _layout_levels(self) -> list[tuple[_Envelope, np.ndarray]]:
        """For each level, the exemplars and a (rows, columns, 3) tolerance from leave-one-out distances."""
        levels = []
        for layouts in zip(*map(_build_pyramid, self.exemplars), strict=True):
            exemplars = _Envelope(*map(np.stack, zip(*layouts, strict=True)))
            squares = np.zeros(layouts[0].values.shape, np.float32)
            if len(layouts) > 1:
                for index, layout in enumerate(layouts):
                    distances = np.delete(_compute_layout_distances(layout, exemplars), index, 0)
                    cv2.accumulateSquare(distances.min(0), squares)
            deviation = np.sqrt(cv2.blur(squares, (7, 7)).clip(0) / len(layouts))
            floors = self.settings.layout_floor + self._prior_tolerance
            levels.append((exemplars, self.settings.deviation_factor * deviation + floors))
        return levels


@declare_schema("variation_model", "variants mask thresholds settings")
@dataclass(frozen=True, eq=False)
class VariationModel:
    """Scores how far an aligned frame deviates from the good ones."""

    variants: list[Variant]
    mask: np.ndarray  # (h, w) bool: the compared pixels, at most `MAX_AREA`
    thresholds: np.ndarray  # (1 + len(LAYOUT_LEVELS),) in tolerances, for the pixels and each layout level
    settings: VariationSettings

    @classmethod
    def fit(
        cls,
        frames: Sequence[AlignedFrame],
        mask: np.ndarray | None = None,
        settings: VariationSettings | None = None,
    ) -> Self | None:
        """Return a calibrated model, or None if it misses too many spots drawn on held-out frames.

        Parameters
        ----------
        frames : sequence of AlignedFrame
            Good frames. At most `get_max_frame_count` are used. One whose layout is far from all
            others is not learned.
        mask : ndarray of shape (rows, columns), bool, optional
            The area to compare, at any resolution. The default is the whole frame.
        settings : VariationSettings, optional
        """
        if not frames:
            return None
        size = limit_area(frames[0].visible.shape[::-1], MAX_AREA)
        mask = np.ones(size[::-1], bool) if mask is None else _resize_mask(mask, size)
        if not mask.any():
            return None
        empty = cls([], mask, np.ones(1 + len(LAYOUT_LEVELS)), settings or VariationSettings())
        max_count = get_max_frame_count(mask.size)
        reduced = [empty._reduce_frame(frames[index]) for index in sample_indices(len(frames), max_count)]

        labels, normalized = empty._group_variants(reduced)
        peaks, spot_peaks = empty._validate_frames(reduced, labels, normalized)
        is_inlier = np.ones(len(reduced), bool)
        if len(reduced) >= MIN_VALIDATION_COUNT:
            is_inlier = peaks[:, -1] <= OUTLIER_FACTOR * max(1, np.quantile(peaks[:, -1], 0.75))
            peaks = peaks[is_inlier]
        thresholds = _compute_thresholds(peaks, len(reduced))
        if np.mean((spot_peaks > thresholds).any(1)) < MIN_SPOT_RECALL:
            return None
        return replace(empty._fit_variants(labels, normalized, is_inlier), thresholds=thresholds)

    def compare(self, frame: AlignedFrame) -> Comparison:
        """Score a `frame`, and find the regions that deviate."""
        levels = self._compute_nearest_levels(self._reduce_frame(frame))
        scales = (1 / (RATIO_SCALE * self.thresholds)).astype(np.float32)
        ratios = [np.maximum(*level) for level in levels]
        score = float(max(values.max() * scale for values, scale in zip(ratios, scales, strict=True)))
        if score <= 1:  # no region needs the full resolution
            ratios[0] = reduce_map(ratios[0])
        size = ratios[0].shape[1], ratios[0].shape[0]
        score_map = ratios[0] * scales[0]
        for values, scale in zip(ratios[1:], scales[1:], strict=True):
            np.maximum(score_map, _resize_nearest(values * scale, size), out=score_map)
        if score <= 1:
            return Comparison(score, score_map, [])

        merged = cv2.morphologyEx((score_map > 1).view(np.uint8), cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
        left, top, width, height = cv2.boundingRect(merged)
        bounds = np.s_[top : top + height, left : left + width]
        _, labels, statistics, _ = cv2.connectedComponentsWithStats(merged[bounds])
        is_region = labels > 0
        region_labels = labels[is_region].astype(np.intp)
        peaks = np.zeros((2, len(statistics)), np.float32)
        for level, scale in zip(levels, scales, strict=True):
            for channel_peaks, channel in zip(peaks, level, strict=True):
                np.maximum.at(
                    channel_peaks, region_labels, _resize_nearest(channel, size)[bounds][is_region] * scale
                )
        box_scale = np.tile(np.divide(frame.visible.shape[::-1], size), 2)
        regions = []
        for index in 1 + np.argsort(-peaks.max(0)[1:])[:MAX_REGION_COUNT]:
            x, y, width, height, area = statistics[index]
            # The layout levels are blurred, so the pixels outside their tolerance give a tighter box.
            window = np.s_[y : y + height, x : x + width]
            is_deviating = (labels[window] == index) & (ratios[0][bounds][window] > RATIO_SCALE)
            x, y = x + left, y + top
            if np.count_nonzero(is_deviating) >= MIN_DEVIATING_FRACTION * area:
                x_offset, y_offset, width, height = cv2.boundingRect(is_deviating.view(np.uint8))
                x, y = x + x_offset, y + y_offset
            x0, y0, x1, y1 = np.rint(box_scale * (x, y, x + width, y + height)).astype(int).tolist()
            luma, chroma = peaks[:, index].tolist()
            regions.append(DeviatingRegion((x0, y0, x1, y1), max(luma, chroma), luma, chroma))
        return Comparison(score, score_map, regions)

    def score_variants(self, frame: AlignedFrame) -> tuple[np.ndarray, np.ndarray]:
        """Return for each variant its distance to `frame`, and the score if it is the nearest. Traceable."""
        frame = self._reduce_frame(frame)
        distances, matrices = zip(*self._match_exposures(frame), strict=True)
        peaks = [
            _compute_level_peaks(
                _compute_levels(variant, variant.normalize_frame(frame, matrix), frame.visible)
            )
            for variant, matrix in zip(self.variants, matrices, strict=True)
        ]
        return np.stack(distances), (np.stack(peaks) / self.thresholds).max(1)

    def compute_visible_fraction(self, frame: AlignedFrame) -> float:
        """Return the fraction of the compared area that `frame` shows."""
        visible = _resize_mask(frame.visible, (self.mask.shape[1], self.mask.shape[0]))
        return np.count_nonzero(visible & self.mask) / np.count_nonzero(self.mask)

    def add_frames(self, frames: Sequence[AlignedFrame]) -> Self:
        """Return a copy that has also learned the good `frames`. The thresholds do not change."""
        model = self
        for frame in frames:
            index, pixels = model._assign_variant(model._reduce_frame(frame))
            variants = list(model.variants)
            if index < len(variants):
                variants[index] = variants[index].add_frame(pixels)
            else:
                variants.append(Variant.fit([pixels], self.settings))
            model = replace(model, variants=variants)
        return model

    def _reduce_frame(self, frame: AlignedFrame) -> AlignedFrame:
        """Return denoised YCrCb pixels at the size of `mask`, and the visible pixels within it."""
        size = self.mask.shape[1], self.mask.shape[0]
        pixels = convert_to_ycrcb(to_rgb(resize_by_halving(frame.pixels, size)))
        visible = erode_image(_resize_mask(frame.visible, size).view(np.uint8), 5)
        return AlignedFrame(filter_gaussian(pixels, 3), visible.view(bool) & self.mask)

    def _match_exposures(self, frame: AlignedFrame) -> list[tuple[float, np.ndarray]]:
        thumbnail = _reduce_to_thumbnail(frame.pixels)
        visible = _resize_mask(frame.visible, (thumbnail.shape[1], thumbnail.shape[0]))
        visible = visible | ~visible.any()
        return [variant.match_exposure(thumbnail, visible) for variant in self.variants]

    def _match_variant(self, frame: AlignedFrame) -> tuple[int, float, np.ndarray]:
        """Return the index of the nearest variant, the distance to it, and the pixels at its exposure."""
        index, (distance, matrix) = min(enumerate(self._match_exposures(frame)), key=lambda item: item[1][0])
        return index, distance, self.variants[index].normalize_frame(frame, matrix)

    def _assign_variant(self, frame: AlignedFrame) -> tuple[int, np.ndarray]:
        """Return the variant index, which is the variant count for a new one, and the pixels to learn."""
        if self.variants:
            index, distance, pixels = self._match_variant(frame)
            if distance <= self.settings.variant_distance or len(self.variants) == MAX_VARIANT_COUNT:
                return index, pixels
        return len(self.variants), frame.pixels

    def _group_variants(self, frames: Sequence[AlignedFrame]) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the (N,) variant indices of `frames`, and their pixels at the exposure of their variant."""
        leaders = self
        labels, normalized = np.zeros(len(frames), int), [frame.pixels for frame in frames]
        # The first frame of a variant fills in what the others do not show, so it must show the most.
        for index in np.argsort([-np.count_nonzero(frame.visible) for frame in frames], stable=True):
            labels[index], normalized[index] = leaders._assign_variant(frames[index])
            if labels[index] == len(leaders.variants):
                leader = Variant.fit([normalized[index]], self.settings)
                leaders = replace(leaders, variants=[*leaders.variants, leader])
        return labels, normalized

    def _fit_variants(
        self, labels: np.ndarray, frames: Sequence[np.ndarray], is_included: np.ndarray
    ) -> Self:
        groups = (np.flatnonzero(is_included & (labels == label)) for label in np.unique(labels[is_included]))
        variants = [
            Variant.fit([frames[index] for index in group.tolist()], self.settings) for group in groups
        ]
        return replace(self, variants=variants)

    def _validate_frames(
        self, frames: Sequence[AlignedFrame], labels: np.ndarray, normalized: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (N, levels) peak ratios of held-out frames, and the (M, levels) of some with a spot.

        With fewer than `MIN_VALIDATION_COUNT` frames, the rows of perturbed copies follow the first N.
        """
        rng = np.random.default_rng(0)
        folds = np.argsort(np.argsort(labels, stable=True)) % FOLD_COUNT
        peaks = np.zeros((len(frames), len(self.thresholds)))
        perturbed_peaks, spot_peaks = [], []
        for fold in np.unique(folds):
            model = self._fit_variants(labels, normalized, (folds != fold) | (len(frames) == 1))
            held_out = np.flatnonzero(folds == fold).tolist()
            for index in held_out:
                peaks[index] = model._compute_peaks(frames[index])
            for index in np.resize(held_out, 3 * FOLD_COUNT // len(np.unique(folds))).tolist():
                frame = frames[index]
                if len(frames) < MIN_VALIDATION_COUNT:
                    frame = _perturb_frame(frame, rng)
                    perturbed_peaks.append(model._compute_peaks(frame))
                spot_peaks.append(model._compute_peaks(_inject_spot(frame, rng)))
        return np.vstack([peaks, *perturbed_peaks]), np.array(spot_peaks)

    def _compute_nearest_levels(self, frame: AlignedFrame) -> list[tuple[np.ndarray, np.ndarray]]:
        index, _, pixels = self._match_variant(frame)
        return _compute_levels(self.variants[index], pixels, frame.visible)

    def _compute_peaks(self, frame: AlignedFrame) -> np.ndarray:
        return _compute_level_peaks(self._compute_nearest_levels(frame))


def _compute_levels(
    variant: Variant, pixels: np.ndarray, visible: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the uint8 luma and chroma maps of `Variant.compute_ratios`, with 0 outside `visible`."""
    levels = []
    for ratios in variant.compute_ratios(pixels):
        mask = _resize_mask(visible, (ratios.shape[1], ratios.shape[0])).view(np.uint8)
        luma, red_difference, blue_difference = split_channels(ratios)
        levels.append((luma * mask, np.maximum(red_difference, blue_difference) * mask))
    return levels


def _compute_level_peaks(levels: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    return np.stack([np.maximum(luma.max(), chroma.max()) for luma, chroma in levels]) / RATIO_SCALE


def reduce_map(values: np.ndarray) -> np.ndarray:
    """Max-pool an (h, w) map to about `MAX_MAP_AREA` at most. A reduced map is returned as it is."""
    if values.size < 1.1 * MAX_MAP_AREA:  # the reduced sides are rounded
        return values
    size = limit_area((values.shape[1], values.shape[0]), MAX_MAP_AREA)
    window = np.ones((-(-values.shape[0] // size[1]), -(-values.shape[1] // size[0])), np.uint8)
    return _resize_nearest(cv2.dilate(values, window), size)


def get_max_frame_count(frame_area: int) -> int:
    """Return how many frames of `frame_area` pixels `VariationModel.fit` uses."""
    return min(MAX_FIT_FRAME_COUNT, MAX_FIT_AREA // min(frame_area, MAX_AREA))


class _Envelope(NamedTuple):
    """(rows, columns, 3) uint8 images, or N of them stacked as (N, rows, columns, 3)."""

    values: np.ndarray
    lower: np.ndarray  # the local minimum
    upper: np.ndarray


def _build_pyramid(layout: np.ndarray) -> list[_Envelope]:
    levels = []
    for is_halved, radius in LAYOUT_LEVELS:
        values = downsample_gaussian(layout) if is_halved else layout
        levels.append(
            _Envelope(values, erode_image(values, 2 * radius + 1), dilate_image(values, 2 * radius + 1))
        )
    return levels


def _compute_thresholds(peaks: np.ndarray, frame_count: int) -> np.ndarray:
    """Map the (N, levels) `peaks` of held-out frames to (levels,) thresholds of at least 1.

    Their maximum alone is exceeded by 1 in N + 1 good frames. The log-normal bound covers a long tail.
    """
    logarithms = np.log(np.maximum(peaks, MIN_PEAK))
    # The deviation of a small sample is uncertain, but that of the copies of a single frame is not.
    deviation_count = TAIL_DEVIATIONS + (8 / frame_count if frame_count > 1 else 0)
    bound = np.exp(logarithms.mean(0) + deviation_count * logarithms.std(0))
    margin = 1.45 + 4 / max(frame_count, MIN_VALIDATION_COUNT)
    return np.maximum(np.maximum(bound, margin * peaks.max(0)), 1)


def _compute_layout_distances(layout: _Envelope, exemplars: _Envelope) -> np.ndarray:
    """Return (N, rows, columns, 3) uint8 local distances, which ignore a shift within the envelope.

    Each image is tested against the envelope of the other, so that a missing detail counts like an extra one.
    """
    distances = np.maximum(
        _compute_excess(layout.values, exemplars), _compute_excess(exemplars.values, layout)
    )
    return np.stack([filter_box(distance, (5, 5)) for distance in distances])


def _compute_excess(values: np.ndarray, envelope: _Envelope) -> np.ndarray:
    """Return how far uint8 `values` lie outside `envelope`. No difference is negative, so none wraps."""
    return np.maximum(values, envelope.lower) - np.minimum(values, envelope.upper)


def _reduce_to_layout(pixels: np.ndarray) -> np.ndarray:
    size = pixels.shape[1], pixels.shape[0]
    return resize_by_halving(pixels, limit_area(size, min(LAYOUT_AREA, size[0] * size[1] // 16)))


def _reduce_to_thumbnail(pixels: np.ndarray) -> np.ndarray:
    return resize_by_halving(pixels, limit_area((pixels.shape[1], pixels.shape[0]), 40 * 40))


def _resize_nearest(values: np.ndarray, size: Sequence[int]) -> np.ndarray:
    if values.shape[::-1] == tuple(size):
        return values
    return resize_nearest(values, (size[0], size[1]))


def _resize_mask(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return _resize_nearest(mask.view(np.uint8), size).view(bool)


def _perturb_frame(frame: AlignedFrame, rng: np.random.Generator) -> AlignedFrame:
    """Return a copy with a shift of up to half a pixel, and noise."""
    matrix = np.column_stack([np.eye(2), rng.uniform(-0.5, 0.5, 2)])
    shifted = cv2.warpAffine(frame.pixels, matrix, frame.visible.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
    noise = rng.integers(-4, 5, shifted.shape, np.int8)
    return frame._replace(pixels=cv2.add(shifted, noise, dtype=cv2.CV_8U))


def _inject_spot(frame: AlignedFrame, rng: np.random.Generator) -> AlignedFrame:
    """Return a copy with a square that differs in luma by `SPOT_CONTRAST`, at a random visible position."""
    positions = np.flatnonzero(frame.visible)
    if not len(positions):
        return frame
    y, x = divmod(int(rng.choice(positions)), frame.visible.shape[1])
    radius = max(2, round(SPOT_SIZE * len(positions) ** 0.5 / 2))
    pixels = frame.pixels.copy()
    spot = pixels[max(0, y - radius) : y + radius, max(0, x - radius) : x + radius, 0]
    luma = spot.mean()
    spot[:] = luma + (SPOT_CONTRAST if luma < 128 else -SPOT_CONTRAST)
    return frame._replace(pixels=pixels)
