"""Checks that a frame is of the taught kind: exposure, size, color, focus and out-of-distribution."""

import math
from dataclasses import dataclass, field, replace

from blemish.estimators.out_of_distribution import OutOfDistributionDetector
from blemish.features.backbone import Backbone
from blemish.features.extractor import ImageFeatures
from blemish.features.preprocessing import ImageStatistics, resize_to_square
from blemish.inspector.reasons import Reason, ReasonCode
from blemish.inspector.scores import Scores, ScoringContext
from blemish.postprocessing.inpainting import inpaint_polygons
from blemish.serialization.schema import declare_schema

MIN_EXPOSURE_FRACTION = 1 / 3  # of the lowest brightness or contrast among the taught images
# The factor by which each statistic may lie outside its range over the good images.
TOLERANCES = {
    "width": 1.5,
    "height": 1.5,
    "brightness": 1.6,
    "red_ratio": 1.12,
    "blue_ratio": 1.12,
    "sharpness_x": 1.25,
    "sharpness_y": 1.25,
}
SHARPNESS = ("sharpness_x", "sharpness_y")
# What a value below and above that range means. None is never a fault.
DEVIATIONS: dict[str, tuple[str, str | None]] = {
    "width": ("narrower", "wider"),
    "height": ("shorter", "taller"),
    "brightness": ("darker", "brighter"),
    **dict.fromkeys(("red_ratio", "blue_ratio"), ("of another colour", "of another colour")),
    **dict.fromkeys(SHARPNESS, ("more blurred", None)),
}


@declare_schema(
    "quality_gate", "min_brightness min_contrast ranges has_good_class out_of_distribution tolerances"
)
@dataclass(frozen=True, eq=False)
class QualityGate:
    min_brightness: float
    min_contrast: float
    ranges: dict[str, list[float]]  # [min, max] of each statistic over the good images, or else over all
    has_good_class: bool
    out_of_distribution: OutOfDistributionDetector
    tolerances: dict[str, float] = field(default_factory=TOLERANCES.copy)

    def update_scores(self, context: ScoringContext, scores: Scores) -> Scores:
        rejection = self.get_rejection_reason(context.features, context.session.backbone)
        if not self.has_good_class:
            return replace(scores, invalid_frame_reason=rejection)
        deviation = self._check_ranges(context.features.statistics, *DEVIATIONS)
        return replace(scores, invalid_frame_reason=rejection, out_of_range_reason=deviation)

    def recheck_focus(self, context: ScoringContext, scores: Scores) -> Scores:
        """Clear a deviation in sharpness that only the accepted findings cause.

        Sharpness is a ratio of fine to coarse detail, and a high-contrast defect adds mostly coarse detail.
        """
        accepted = scores.anomaly.accepted_findings if scores.anomaly else ()
        polygons = [finding.polygon for finding in accepted if finding.polygon]
        statistics = context.features.statistics
        if not (
            polygons
            and scores.out_of_range_reason
            and scores.out_of_range_reason == self._check_ranges(statistics, *SHARPNESS)
        ):
            return scores
        restored = inpaint_polygons(context.features.load_pixels(), polygons)
        resized = resize_to_square(restored, context.session.backbone.image_size)
        statistics = context.extractor.preprocessor.measure_statistics(restored, resized, with_sharpness=True)
        return replace(scores, out_of_range_reason=self._check_ranges(statistics, *SHARPNESS))

    def get_rejection_reason(self, features: ImageFeatures, backbone: Backbone) -> Reason | None:
        """Return why the frame can be neither passed nor classified, if so."""
        if features.statistics.brightness < self.min_brightness:
            return Reason(ReasonCode.TOO_DARK)
        if features.statistics.contrast < self.min_contrast:
            return Reason(ReasonCode.LOW_CONTRAST)
        if self.has_good_class and self._check_ranges(features.statistics, "width", "height"):
            # The descriptor of a frame of another size is not comparable. Its patches are still scored.
            return None
        detector = self.out_of_distribution
        ((to_reference, to_blank),) = detector.compute_distances(
            backbone.get_embeddings(features.descriptors[:1])
        )
        if not to_blank >= detector.min_blank_ratio * to_reference:
            return Reason(ReasonCode.FEATURELESS)
        return None if to_reference <= detector.max_distance else Reason(ReasonCode.OUT_OF_DISTRIBUTION)

    def describe_deviation(self, statistic: str, value: float, tolerance_exponent: float = 1) -> str | None:
        """Return how `value` lies outside the range of `statistic`, such as "darker", or None if inside."""
        low, high = self.get_limits(statistic, tolerance_exponent)
        too_low, too_high = DEVIATIONS[statistic]
        if not value >= low:
            return too_low
        return too_high if value > high else None

    def get_limits(self, statistic: str, tolerance_exponent: float = 1) -> tuple[float, float]:
        """Return the lowest and highest value of `statistic` that is no deviation."""
        low, high = self.ranges[statistic]
        tolerance = self.tolerances[statistic] ** tolerance_exponent
        return low / tolerance, high * tolerance if DEVIATIONS[statistic][1] else math.inf

    def _check_ranges(self, statistics: ImageStatistics, *names: str) -> Reason | None:
        for name in names:
            if deviation := self.describe_deviation(name, getattr(statistics, name)):
                return Reason(ReasonCode.OUTSIDE_GOOD_RANGE, {"deviation": deviation})
        return None
