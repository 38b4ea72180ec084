"""What the components of a model compute for one image. `decide_verdict` sees nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from blemish.features.extractor import FeatureExtractor, ImageFeatures
from blemish.features.session import InferenceSession
from blemish.inspector.reasons import Reason
from blemish.inspector.settings import Settings
from blemish.model_selection.thresholds import Thresholds
from blemish.structures.result import Finding


@dataclass(frozen=True, kw_only=True)
class AnomalyScores:
    """The anomaly detector's scores for a frame without its `accepted_findings`."""

    thresholds: Thresholds
    anomaly_score: float  # from the good images alone; at most 1 for `ok`, unless the comparison is decisive
    defect_score: float  # also uses the taught defects; `thresholds` apply to it
    findings: list[Finding]  # the top region, whatever its score, then all others above the threshold
    is_good_class_top: bool  # for the top region
    good_probability: float | None  # None if the model has one class
    matches_hard_example: bool = False  # resembles a taught defect whose scores pass
    accepted_findings: Sequence[Finding] = ()  # measured under their tolerance, possibly near it
    anomalous_findings: Sequence[Finding] = ()  # all regions above the threshold, accepted or not


@dataclass(frozen=True, kw_only=True)
class BoxScores:
    """A box detector's output. Lists are sorted by descending confidence."""

    listed: list[Finding]  # above the threshold for reporting
    suspected: list[Finding]  # above the review threshold, and not measured under a tolerance
    confirmed: list[Finding]  # those of `suspected` that are above the reject threshold
    accepted: Sequence[Finding] = ()  # the others above the review threshold, possibly near their tolerance
    class_scores: dict[str, float] | None = None  # at the first of `suspected`


@dataclass(frozen=True, kw_only=True)
class ComparisonScores:
    """The reference comparison's scores for a frame without its accepted findings."""

    score: float  # above 1 is never `ok`
    findings: list[Finding]  # the deviating regions that no detector's finding covers
    is_decisive: bool  # whether it replaces the accept threshold of the anomaly detector


@dataclass(frozen=True, kw_only=True)
class Scores:
    """Filled in by the image classifier, and then by each `ScoringStage` of the model."""

    class_scores: dict[str, float]  # of the top region if there is one, or else of the whole image
    image_finding: Finding  # the class of the whole image
    is_finite: bool = True
    invalid_frame_reason: Reason | None = None  # why the frame can be neither passed nor classified
    out_of_range_reason: Reason | None = None  # why the frame cannot be passed
    anomaly: AnomalyScores | None = None
    boxes: BoxScores | None = None
    comparison: ComparisonScores | None = None
    ambiguity: Reason | None = None
    # These are reported, but do not enter the decision.
    defect_score: float | None = None  # unlike `anomaly.defect_score`, it includes all stages and findings
    anomaly_map: np.ndarray | None = None
    candidates: Sequence[Finding] = ()  # including those under every threshold


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoringContext:
    """The inputs that all stages share."""

    features: ImageFeatures
    session: InferenceSession
    extractor: FeatureExtractor
    settings: Settings
    classes: list[str]
    good: str | None
    image_logits: np.ndarray  # (C,) the image classifier's decision values
    inverse_temperature: float  # that calibrates them


class ScoringStage(Protocol):
    """A component that adds its scores to those of the stages before it."""

    def update_scores(self, context: ScoringContext, scores: Scores) -> Scores: ...
