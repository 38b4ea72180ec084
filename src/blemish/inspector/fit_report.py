"""What cross-validation measured while a model was fitted. Inference does not use it."""

from dataclasses import dataclass

import numpy as np

from blemish.model_selection.intervals import VerdictRates
from blemish.serialization.schema import declare_schema
from blemish.structures.training_curve import TrainingCurve

declare_schema("training_curve", "title steps losses measure checks phases")(TrainingCurve)


@declare_schema("out_of_fold_predictions", "groups probabilities defect_scores min_severities")
@dataclass(frozen=True, eq=False)
class OutOfFoldPredictions:
    """One row per support example. NaN where it could not be held out."""

    groups: np.ndarray  # (N,) equal for images of one part
    probabilities: np.ndarray  # (N, C)
    defect_scores: np.ndarray  # (N,)
    # (N,) `Verdict.severity` from the checks other than the thresholds; -1 if the rates omit the example
    min_severities: np.ndarray | None = None


@declare_schema("detection_rate", "size detected total")
@dataclass(frozen=True)
class DetectionRate:
    """One point of the self-test's probability-of-detection curve."""

    size: int  # of the synthetic defects, in pixels
    detected: int
    total: int


@declare_schema(
    "validation_summary",
    "good_part_count defect_part_count review_rate escape_bound hard_examples excluded_outliers "
    "rates self_test",
)
@dataclass(frozen=True)
class ValidationSummary:
    """The effect of the thresholds on the out-of-fold scores."""

    good_part_count: int
    defect_part_count: int
    review_rate: float  # of good images
    escape_bound: float | None
    hard_examples: list[str]  # defect images that score like good ones
    excluded_outliers: list[str]  # good images that score like defects
    rates: VerdictRates | None  # None if the model was migrated from format 1 or 2
    self_test: list[DetectionRate]


@declare_schema("held_out_scores", "local layout overview target augmented synthetic_statistics")
@dataclass(frozen=True, eq=False)
class HeldOutScores:
    """The anomaly scores of one example, from scorers that have not seen its part."""

    local: np.ndarray  # (N,) for `SupportExample.frame`
    layout: np.ndarray | None
    overview: np.ndarray | None
    target: np.ndarray | None  # for `SupportExample.target`, if it has annotations
    augmented: list[np.ndarray]  # for each augmentation of a defect
    synthetic_statistics: np.ndarray | None  # (n_synthetic, MAP_COUNT)


@declare_schema("warm_start", "learned_keys scores")
@dataclass(frozen=True, eq=False)
class WarmStart:
    """What a later fit needs in order to keep the unsupervised scorers. Keys identify examples."""

    learned_keys: list[str]  # of the good examples that the scorers were fitted to
    scores: dict[str, HeldOutScores]


@declare_schema(
    "fit_report",
    "part_count validated_count correct_count out_of_fold validation excluded_digests curves warm_start",
)
@dataclass(frozen=True, eq=False)
class FitReport:
    part_count: int
    validated_count: int  # images that were classified out of fold
    correct_count: int  # of those
    out_of_fold: OutOfFoldPredictions
    validation: ValidationSummary | None  # None without a good class
    excluded_digests: list[str]  # of `validation.excluded_outliers`
    curves: list[TrainingCurve]
    warm_start: WarmStart | None = None
