"""Verdict rates from out-of-fold scores, for any thresholds and virtual classes."""

from dataclasses import replace

import numpy as np

from blemish.inspector.model import Model
from blemish.model_selection.intervals import VerdictRates, estimate_verdict_rates
from blemish.model_selection.thresholds import Thresholds
from blemish.structures.result import Verdict

# The thresholds are fitted to the scores that the rates are counted on, so 95% coverage needs this level.
NOMINAL_CONFIDENCE = 0.99
NOT_COUNTED = -1  # in place of a severity


def apply_thresholds(
    min_severities: np.ndarray, defect_scores: np.ndarray, thresholds: Thresholds
) -> np.ndarray:
    """Return (N,) verdicts. `min_severities` has the `Verdict.severity` that the other checks give."""
    is_rejected = (defect_scores > thresholds.reject) | (min_severities == Verdict.NG.severity)
    is_stopped = (defect_scores > thresholds.accept) | (min_severities == Verdict.REVIEW.severity)
    return np.where(is_rejected, Verdict.NG, np.where(is_stopped, Verdict.REVIEW, Verdict.OK))


def estimate_out_of_fold_rates(model: Model, thresholds: Thresholds) -> VerdictRates:
    """Return the rates that `model`, which has a good class, would have with `thresholds`."""
    out_of_fold = model.report.out_of_fold
    assert out_of_fold.min_severities is not None
    verdicts = apply_thresholds(out_of_fold.min_severities, out_of_fold.defect_scores, thresholds)
    if model.ambiguity_classifier:
        is_named_good = (
            np.take(model.classes, np.nan_to_num(out_of_fold.probabilities).argmax(1)) == model.good
        )
        is_unknown_defect = is_named_good & (verdicts == Verdict.NG)
        is_virtual = np.array(model.ambiguity_classifier.out_of_fold_virtual) != ""
        verdicts = np.where(is_virtual & ~is_unknown_defect, Verdict.REVIEW, verdicts)
    rows = out_of_fold.min_severities != NOT_COUNTED
    is_good = np.array([example.label == model.good for example in model.support_set])
    return estimate_verdict_rates(verdicts[rows], is_good[rows], out_of_fold.groups[rows], NOMINAL_CONFIDENCE)


def update_rates(model: Model) -> Model:
    """Return `model` with the rates of its current virtual classes in its report."""
    report = model.report
    if not (model.anomaly_detector and report.validation) or report.out_of_fold.min_severities is None:
        return model
    rates = estimate_out_of_fold_rates(model, model.anomaly_detector.thresholds)
    validation = replace(
        report.validation,
        rates=rates,
        review_rate=rates.review_rate.value or 0,
        escape_bound=rates.escape_rate.high if rates.escape_rate.total else None,
    )
    return replace(model, report=replace(report, validation=validation))
