"""Image-level metrics of separating good from defective parts."""

from dataclasses import dataclass

import numpy as np
from sklearn.metrics import roc_auc_score, roc_curve

from blemish.model_selection.intervals import (
    Rate,
    VerdictRates,
    estimate_binomial_rate,
    estimate_verdict_rates,
)
from blemish.structures.result import Verdict

MAX_CURVE_POINT_COUNT = 200


@dataclass(frozen=True)
class OperatingPoint:
    """The overkill and escape rates if every defect score below `threshold` were accepted."""

    threshold: float
    overkill: float
    escapes: float


@dataclass(frozen=True)
class DetectionMetrics:
    rates: VerdictRates
    overkill: Rate  # good images with a verdict other than ok
    auroc: float | None  # None unless there are both good and defective images
    operating_points: list[OperatingPoint]

    @property
    def escapes(self) -> Rate:
        return self.rates.escape_rate


def compute_detection_metrics(
    is_good: np.ndarray, verdicts: np.ndarray, defect_scores: np.ndarray, groups: np.ndarray
) -> DetectionMetrics:
    """Compute the verdict rates and the ROC curve.

    Parameters
    ----------
    is_good : bool ndarray of shape (N,)
        The ground truth.
    verdicts, defect_scores : ndarray of shape (N,)
    groups : ndarray of shape (N,)
        The part index of each image.
    """
    is_accepted = verdicts == Verdict.OK
    auroc = None
    operating_points = []
    if 0 < is_good.sum() < len(is_good):
        auroc = float(roc_auc_score(~is_good, defect_scores))
        overkill, recall, thresholds = roc_curve(~is_good, defect_scores)
        thresholds[0] = defect_scores.max() + 1e-4  # replaces infinity, which JSON cannot hold
        indices = np.unique(np.linspace(0, len(thresholds) - 1, MAX_CURVE_POINT_COUNT).round().astype(int))
        operating_points = [
            OperatingPoint(float(thresholds[index]), float(overkill[index]), float(1 - recall[index]))
            for index in indices
        ]
    return DetectionMetrics(
        rates=estimate_verdict_rates(verdicts, is_good, groups),
        overkill=estimate_binomial_rate(~is_accepted[is_good], groups[is_good]),
        auroc=auroc,
        operating_points=operating_points,
    )
