"""The stage that aligns a frame and compares it with the good images, position by position."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from blemish.estimators.variation_model import MAX_AREA, MAX_REGION_COUNT, VariationModel, reduce_map
from blemish.features.alignment import AlignedFrame, FrameAligner, Transform, limit_area, resize_by_halving
from blemish.features.extractor import ImageFeatures
from blemish.inspector.frame_mapping import map_finding
from blemish.inspector.reasons import Reason, ReasonCode
from blemish.inspector.scores import ComparisonScores, Scores, ScoringContext
from blemish.io.transforms import to_grayscale, to_rgb
from blemish.postprocessing.outlines import Outline, OutlineExtractor
from blemish.serialization.schema import declare_schema
from blemish.structures.rasterization import fill_polygons
from blemish.structures.result import Box, Finding

JPEG_QUALITY = 95  # its error is far below the tolerance floors of the variation model
POSE_MARGIN = np.array([0.03, 0.03, 3])  # in the units of `Transform.pose`
PART_MARGIN = 0.02  # of the longer side; in an untaught pose, pixels beyond it are not inspected
COVER_MARGIN = 0.04  # of the longer side, by which a region may exceed a finding of the same defect
UNALIGNED_SCORE = 2
SCORE_EXPONENT = 0.3  # maps comparison scores to the narrower spread of anomaly scores


@declare_schema("reference_frame", "digest pose jpeg visible_png")
@dataclass(frozen=True, eq=False)
class ReferenceFrame:
    """An aligned good image, kept so that the variation model can be refitted without any other."""

    digest: str  # of its support example
    pose: np.ndarray  # (3,)
    jpeg: np.ndarray  # (N,) uint8
    visible_png: np.ndarray

    @classmethod
    def encode_frame(cls, digest: str, transform: Transform, frame: AlignedFrame) -> Self:
        size = limit_area(transform.size, MAX_AREA)
        options = [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY]
        options += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
        _, jpeg = cv2.imencode(".jpg", to_rgb(resize_by_halving(frame.pixels, size))[..., ::-1], options)
        _, png = cv2.imencode(".png", resize_by_halving(frame.visible.view(np.uint8), size))
        return cls(digest, transform.pose, jpeg, png)

    def decode_frame(self) -> AlignedFrame:
        pixels = cv2.imdecode(self.jpeg, cv2.IMREAD_COLOR_RGB)
        visible = cv2.imdecode(self.visible_png, cv2.IMREAD_GRAYSCALE)
        assert pixels is not None
        assert visible is not None
        return AlignedFrame(pixels, visible > 0)


@declare_schema(
    "reference_comparator",
    "aligner variation_model frames corrections outlier_digests min_visible_fraction is_decisive",
)
@dataclass(frozen=True, eq=False)
class ReferenceComparator:
    """The stage that a model has if its good images show a repeatable layout. It follows all detectors."""

    aligner: FrameAligner
    variation_model: VariationModel | None = None  # None if it failed its self-test
    frames: Sequence[ReferenceFrame] = ()  # that set its thresholds
    corrections: Sequence[ReferenceFrame] = ()  # false positives, which it learns without a threshold change
    outlier_digests: Sequence[str] = ()  # of the `frames` that it does not pass
    min_visible_fraction: float = 0.85  # of the compared area
    is_decisive: bool = False  # whether it replaces an accept threshold that had too few good parts

    def is_pose_taught(self, transform: Transform) -> bool:
        """Return whether the anomaly detector has learned good images in about the pose of `transform`."""
        return bool(self.compute_pose_distance(transform) <= 1)

    def compute_pose_distance(self, transform: Transform) -> float:
        """Return how far `transform` lies outside the taught poses, in multiples of `POSE_MARGIN`."""
        if not self.frames:
            return 0
        lows, highs = self._pose_ranges
        margin = POSE_MARGIN + np.array([0, 0, 360 if self.aligner.max_angle == 180 else 0])
        pose = transform.pose
        return (np.maximum(lows - pose, pose - highs) / margin).max(1).min()

    def align_frame(self, features: ImageFeatures) -> AlignedFrame:
        """Return the pixels of `features`, which must have a transform, in reference coordinates."""
        assert features.alignment is not None
        transform, is_warped = features.alignment
        assert transform is not None
        pixels = features.load_pixels()
        return (
            AlignedFrame(pixels, transform.compute_visible_mask())
            if is_warped
            else transform.warp_frame(pixels)
        )

    def restore_pose(self, pixels: np.ndarray, transform: Transform) -> np.ndarray:
        """Return the part of `pixels` in the reference pose, on the background of a good image.

        The frame's own background need not have moved with the part, so warping it would make it anomalous.
        """
        # Bilinear resampling smooths the sensor noise, which the anomaly detector scores as unusual.
        flags = cv2.INTER_LANCZOS4 | cv2.WARP_INVERSE_MAP
        warped = cv2.warpAffine(
            pixels, transform.matrix, transform.size, flags=flags, borderMode=cv2.BORDER_REPLICATE
        )
        mask = resize_by_halving(self._padded_part_mask, transform.size) & transform.compute_visible_mask()
        background = resize_by_halving(self._background, transform.size)
        background = background if pixels.ndim == 3 else to_grayscale(background)
        gain = (sum(cv2.mean(warped, mask)) + 1) / (sum(cv2.mean(background, mask)) + 1)
        return cv2.copyTo(warped, mask, cv2.convertScaleAbs(background, alpha=gain))

    def update_scores(self, context: ScoringContext, scores: Scores) -> Scores:
        alignment = context.features.alignment
        assert alignment is not None
        transform = alignment.transform
        if self.is_decisive:
            scores = _apply_reject_threshold(scores)
        if transform is None:
            return self._flag_unaligned(scores)
        if self.variation_model is None:
            return scores
        frame = self.align_frame(context.features)
        comparison = self.variation_model.compare(frame)
        if self.variation_model.compute_visible_fraction(frame) < self.min_visible_fraction:
            scores = self._flag_unaligned(scores)

        settings = context.settings
        anomaly = scores.anomaly
        assert anomaly is not None
        boxes = scores.boxes.listed if scores.boxes else []
        accepted = [
            *anomaly.accepted_findings,
            *filter(settings.is_within_tolerance, filter(settings.is_confident, boxes)),
        ]
        detected = [*anomaly.anomalous_findings, *boxes]
        margin = COVER_MARGIN * max(transform.size)
        # A frame at the limit may have more regions than were extracted.
        score = comparison.score if len(comparison.regions) == MAX_REGION_COUNT else min(comparison.score, 1)
        score_map = reduce_map(comparison.score_map)
        if not alignment.is_warped:
            score_map = transform.warp_to_frame(score_map, cv2.INTER_NEAREST)
        findings = []
        for region in comparison.regions:
            box = region.box if alignment.is_warped else transform.map_box(region.box)
            if not _is_covered(box, accepted, margin) or _deviates_beside_outlines(
                score_map, box, accepted, frame.pixels.shape
            ):
                score = max(score, region.score)
                if not _is_covered(box, detected, margin):
                    percentile = anomaly.thresholds.estimate_percentile(region.score**SCORE_EXPONENT)
                    outline = _outline_deviation(comparison.score_map, region.box, transform.size)
                    finding = replace(outline.create_finding(None, round(percentile, 4)), box=region.box)
                    finding = finding.with_pixel_size(context.settings.pixel_size)
                    findings.append(finding if alignment.is_warped else map_finding(finding, transform))

        assert scores.anomaly_map is not None
        score_map = np.power(score_map, SCORE_EXPONENT, out=score_map.copy(), where=score_map > 1)
        return replace(
            _raise_defect_score(scores, comparison.score),
            comparison=ComparisonScores(score=score, findings=findings, is_decisive=self.is_decisive),
            anomaly_map=_merge_maps(scores.anomaly_map, score_map),
        )

    def _flag_unaligned(self, scores: Scores) -> Scores:
        return replace(
            _raise_defect_score(scores, UNALIGNED_SCORE),
            out_of_range_reason=scores.out_of_range_reason or Reason(ReasonCode.NOT_ALIGNED),
            comparison=ComparisonScores(score=0, findings=[], is_decisive=self.is_decisive),
        )

    @cached_property
    def _pose_ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """The (N, 3) lower and upper ends: one range for all `frames`, and a point for each correction."""
        poses = np.array([frame.pose for frame in self.frames])
        points = [frame.pose for frame in self.corrections]
        return np.array([poses.min(0), *points]), np.array([poses.max(0), *points])

    @cached_property
    def _padded_part_mask(self) -> np.ndarray:
        mask = self.aligner.part_mask.view(np.uint8)
        return cv2.dilate(mask, np.ones((2 * round(PART_MARGIN * max(mask.shape)) + 1,) * 2, np.uint8))

    @cached_property
    def _background(self) -> np.ndarray:
        """The learned frame that is nearest to the reference pose."""
        frames = [frame for frame in self.frames if frame.digest not in self.outlier_digests] or self.frames
        return min(frames, key=lambda frame: np.abs(frame.pose / POSE_MARGIN).sum()).decode_frame().pixels


def _deviates_beside_outlines(
    score_map: np.ndarray, box: Box, findings: Sequence[Finding], frame_shape: tuple[int, ...]
) -> bool:
    """Return whether `score_map`, which covers the frame, exceeds 1 in `box` away from all outlines.

    The box of a diagonal scratch is mostly not the scratch, and can hold another defect.
    """
    rows, columns = score_map.shape
    scale = np.divide((columns, rows), frame_shape[1::-1])
    polygons = [scale * finding.polygon for finding in findings if finding.polygon]
    kernel = np.ones((2 * round(COVER_MARGIN * max(rows, columns)) + 1,) * 2, np.uint8)
    is_covered = cv2.dilate(fill_polygons(polygons, columns, rows), kernel) > 0
    x0, y0, x1, y1 = np.maximum(np.tile(scale, 2) * box, 0).astype(int)
    return bool(((score_map > 1) & ~is_covered)[y0 : y1 + 1, x0 : x1 + 1].any())


def _apply_reject_threshold(scores: Scores) -> Scores:
    """Scale the detector's outputs so that 1 is its reject threshold, and drop unknown findings under it."""
    anomaly = scores.anomaly
    assert anomaly is not None
    assert scores.anomaly_map is not None
    reject = max(anomaly.thresholds.reject, 1)
    if anomaly.defect_score <= reject:
        findings = [finding for finding in anomaly.anomalous_findings if finding.label]
        anomaly = replace(anomaly, anomalous_findings=findings)
    return replace(
        scores,
        anomaly=anomaly,
        defect_score=round((scores.defect_score or 0) / reject, 4),
        anomaly_map=scores.anomaly_map / np.float32(reject),
    )


def _raise_defect_score(scores: Scores, comparison_score: float) -> Scores:
    """Include `comparison_score` in the defect score, scaled so that the two accept thresholds coincide."""
    assert scores.anomaly is not None
    scaled = (scores.anomaly.thresholds.accept or 1) * comparison_score**SCORE_EXPONENT
    return replace(scores, defect_score=max(scores.defect_score or 0, round(scaled, 4)))


def _outline_deviation(score_map: np.ndarray, box: Box, size: tuple[int, int]) -> Outline:
    """Outline the pixels of `box` that are above the threshold. `score_map` spans a frame of `size`."""
    x0, y0, x1, y1 = box
    rows = np.arange(y0, max(y1, y0 + 1)) * score_map.shape[0] // size[1]
    columns = np.arange(x0, max(x1, x0 + 1)) * score_map.shape[1] // size[0]
    mask = score_map.take(rows, 0, mode="clip").take(columns, 1, mode="clip") > 1
    return OutlineExtractor().outline_mask(mask if mask.any() else ~mask, x0, y0)


def _is_covered(box: Box, findings: Sequence[Finding], margin: float) -> bool:
    """Return whether `box` lies within `margin` pixels of the box of one of `findings`."""
    return any((np.subtract(box, finding.box) * (-1, -1, 1, 1)).max() <= margin for finding in findings)


def _merge_maps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the maximum of two maps that span one frame, at the higher resolution."""
    coarse, fine = sorted((first, second), key=np.size)
    return np.maximum(cv2.resize(coarse, fine.shape[::-1]), fine)
