"""Accept and reject thresholds, estimated from smoothed out-of-fold score distributions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from blemish.serialization.schema import declare_schema

DEFAULT_ESCAPES = 0.05
REVIEW_BAND = 0.02  # the minimum relative width; it covers the difference between bf16 and f32
BANDWIDTH_FACTOR = 0.4
MIN_LOG_SPREAD = 0.02
MIN_GOOD_PARTS = 4  # with fewer, nothing is accepted
FULL_ACCEPT_PARTS = 16  # with fewer, the accept threshold is lowered
FULL_REJECT_PARTS = 24  # with fewer, the reject threshold is raised
HARD_EXAMPLE_QUANTILE = 0.25  # of the good scores
# At the default escape rate, no real or synthetic defect lowers the accept threshold below these quantiles.
MIN_PASS_RATE = 0.65
MIN_SELF_TEST_PASS_RATE = 0.8
SELF_TEST_ESCAPE_FACTOR = 3  # the faintest synthetic defects are invisible by design
MAX_SELF_TEST_GAP = 1.1  # limits the move into a gap, because real defects can be fainter
CAUTIOUS_PASS_RATE = 0.9
CLEAR_GAP_RATIO_RANGE = (1.5, 1.8)  # of the median synthetic score to the good score at that pass rate
MIN_GROSS_DETECTION_RATE = 0.5
MIN_RELATIVE_SPREAD = 0.06  # of the median
MAX_Z_SCORE = 5
MIN_Z_SCORE_COUNT = 8
MAX_MEDIAN_RATIO = 1.5  # the outlier rule for fewer scores


@declare_schema("thresholds", "anomaly exceedance tail_scale accept reject classifier_weight checks_class")
@dataclass(frozen=True, kw_only=True)
class Thresholds:
    """`anomaly` is a raw score. All scores are divided by it, and `accept` and `reject` are on that scale."""

    anomaly: float  # the raw anomaly score from which a region is a finding
    exceedance: float  # the fraction of good parts above `anomaly`
    tail_scale: float  # of the exponential tail of their raw scores
    accept: float  # the highest defect score that can be `ok`; 0 if none can
    reject: float  # a higher defect score is `ng`
    classifier_weight: float = 0  # of `compute_defect_margin` in the defect score; only formats 1 and 2
    checks_class: bool = True  # whether a defect class can stop a part whose scores pass

    def estimate_percentile(self, anomaly_score: float) -> float:
        """Return the fraction of good parts below a normalized `anomaly_score`."""
        exponent = min((1 - anomaly_score) * self.anomaly / self.tail_scale, 50)
        return max(1 - self.exceedance * float(np.exp(exponent)), 0)


class ThresholdPair(NamedTuple):
    accept: float
    reject: float


@dataclass(frozen=True)
class ThresholdCalibrator:
    """Works on the out-of-fold scores of any method. Scores are positive, and higher for defects.

    Parameters
    ----------
    overkill : float
        A ceiling on the fraction of good parts above the reject threshold.
    escapes : float
        The target fraction of defects below the accept threshold. It is missed if it would need a pass
        rate under `MIN_PASS_RATE`; the cross-validated escape rate shows that.
    good_part_count : int
        The number of distinct parts behind the good scores.
    """

    overkill: float
    escapes: float
    good_part_count: int

    def estimate_overkill_bound(self, good_scores: np.ndarray) -> float:
        """Return the score that `overkill` of good parts exceed; less for few, which understate the tail."""
        bound = estimate_quantile(good_scores, 1 - self.overkill)
        reduced_overkill = self.overkill * min(self.good_part_count / FULL_REJECT_PARTS, 1) ** 3
        # From very few parts the reduced rate has no finite quantile, and a gross defect must still be `ng`.
        limit = float(good_scores.max()) * (1 + 1 / self.good_part_count)
        return max(bound, min(estimate_quantile(good_scores, 1 - reduced_overkill), limit))

    def calibrate_on_defects(self, good_scores: np.ndarray, defect_scores: np.ndarray) -> ThresholdPair:
        """Calibrate on (N,) and (M,) scores of real parts."""
        overkill_bound = self.estimate_overkill_bound(good_scores)
        # No usable threshold stops a hard example, so it is left to its exemplars.
        separable = defect_scores[defect_scores >= np.quantile(good_scores, HARD_EXAMPLE_QUANTILE)]
        escape_bound = estimate_quantile(separable, self.escapes) if len(separable) else 0
        # If the classes are far apart, both thresholds move into the gap.
        reject = max(overkill_bound, float(np.sqrt(overkill_bound * escape_bound)))
        accept = max(escape_bound, estimate_quantile(good_scores, self._scale_pass_rate(MIN_PASS_RATE)))
        return ThresholdPair(min(accept, reject / (1 + REVIEW_BAND)), reject)

    def calibrate_on_self_test(self, good_scores: np.ndarray, synthetic_scores: np.ndarray) -> ThresholdPair:
        """Calibrate on good parts, and on any synthetic defects that were injected into them."""
        reject = self.estimate_overkill_bound(good_scores)
        min_pass_rate = self._scale_pass_rate(MIN_SELF_TEST_PASS_RATE)
        accept = reject / (1 + REVIEW_BAND)
        if len(synthetic_scores):
            escape_bound = float(
                np.quantile(synthetic_scores, min(SELF_TEST_ESCAPE_FACTOR * self.escapes, 1))
            )
            reject *= float(np.clip(np.sqrt(escape_bound / reject), 1, MAX_SELF_TEST_GAP))
            accept = min(
                reject / (1 + REVIEW_BAND), max(escape_bound, estimate_quantile(good_scores, min_pass_rate))
            )
            # Unless the synthetic defects stand far out, real ones overlap the good parts.
            cautious = estimate_quantile(good_scores, CAUTIOUS_PASS_RATE)
            weight = np.interp(np.median(synthetic_scores) / cautious, CLEAR_GAP_RATIO_RANGE, (0, 1))
            accept = min(accept, float(cautious + weight * (accept - cautious)))
        if self.good_part_count < FULL_ACCEPT_PARTS:
            # A model of few parts ranks worse, and its quantiles are uncertain.
            pass_rate = min_pass_rate * (self.good_part_count / FULL_ACCEPT_PARTS) ** 0.5
            limit = estimate_quantile(good_scores, pass_rate)
            faint_score = np.quantile(synthetic_scores, self.escapes) if len(synthetic_scores) else 0
            # If even faint defects stand out, the gap is usable.
            if faint_score > good_scores.max() and not detect_outliers(good_scores).any():
                limit = max(limit, float(np.sqrt(faint_score * good_scores.max())))
            accept = min(accept, limit)
        return ThresholdPair(accept, reject)

    def can_accept(self, is_gross_detected: np.ndarray) -> bool:
        """Return whether there are enough good parts, and enough gross synthetic defects were detected."""
        is_sensitive = is_gross_detected.sum() >= MIN_GROSS_DETECTION_RATE * len(is_gross_detected)
        return bool(self.good_part_count >= MIN_GOOD_PARTS and is_sensitive)

    def _scale_pass_rate(self, pass_rate: float) -> float:
        return pass_rate * min(self.escapes / DEFAULT_ESCAPES, 1) ** 0.5


def estimate_quantile(scores: np.ndarray, probability: float) -> float:
    """Return the quantile of a kernel density estimate of the logarithm of (N,) `scores`.

    The kernel is Student's t, whose heavy tails express the uncertainty of a small sample. The bandwidth
    follows the interquartile range, so that one outlier does not widen it.
    """
    from scipy.optimize import brentq  # slow to import, and not needed for inference
    from scipy.special import stdtr

    logs = np.log(np.maximum(scores, 1e-6), dtype=np.float64)
    spread = max(float(np.subtract(*np.quantile(logs, [0.75, 0.25]))) / 1.349, MIN_LOG_SPREAD)
    bandwidth = BANDWIDTH_FACTOR * spread * (32 / len(logs)) ** (1 / 3)
    degrees_of_freedom = max(len(logs) - 1, 1)

    def compute_excess(value: float) -> float:
        return float(stdtr(degrees_of_freedom, (value - logs) / bandwidth).mean()) - probability

    margin = bandwidth / min(probability, 1 - probability)  # beyond the quantile of any t distribution
    return float(np.exp(min(brentq(compute_excess, logs.min() - margin, logs.max() + margin), 50)))


def estimate_tail_scale(scores: np.ndarray) -> float:
    """Return the scale of an exponential distribution through the median and the 80th percentile."""
    median, upper = np.quantile(scores, [0.5, 0.8])
    return float(max((upper - median) / np.log(0.5 / 0.2), MIN_RELATIVE_SPREAD * abs(median), 1e-3))


def compute_defect_margin(logits: np.ndarray, good_index: int) -> np.ndarray:
    """Map (..., C) ridge `logits` to about 0 for a clearly good part and 1 for a clear taught defect."""
    return 1 - 1 / logits.shape[-1] - logits[..., good_index]


def is_rate_observable(part_count: int, rate: float) -> bool:
    """Return whether the quantile for `rate` lies within a sample of `part_count`."""
    return rate * (part_count + 1) >= 1


def detect_outliers(scores: np.ndarray) -> np.ndarray:
    """Return a mask of `scores` whose robust z-score (median, MAD) exceeds `MAX_Z_SCORE`."""
    median = np.median(scores)
    if len(scores) < MIN_Z_SCORE_COUNT:
        return scores > MAX_MEDIAN_RATIO * median
    spread = max(1.4826 * np.median(np.abs(scores - median)), MIN_RELATIVE_SPREAD * median)
    return scores > median + MAX_Z_SCORE * spread
