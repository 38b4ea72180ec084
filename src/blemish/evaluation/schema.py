"""The public JSON of `evaluate` and `compare`. The keys are fixed; Python field names may change."""

from typing import TYPE_CHECKING, Any

from blemish.model_selection.intervals import Rate, VerdictRates

if TYPE_CHECKING:
    from blemish.evaluation.acceptance import Acceptance
    from blemish.evaluation.box_metrics import BoxMetrics
    from blemish.evaluation.comparison import Comparison
    from blemish.evaluation.detection_metrics import DetectionMetrics
    from blemish.evaluation.metrics import Evaluation

JsonObject = dict[str, Any]


def serialize_evaluation(evaluation: Evaluation) -> JsonObject:
    return {
        "method": evaluation.method,
        "images": evaluation.images,
        "accuracy": _serialize_rate(evaluation.accuracy),
        "review_share": _serialize_rate(evaluation.review_rate),
        "accuracy_outside_review": _serialize_rate(evaluation.accuracy_outside_review),
        "detection": evaluation.detection and _serialize_detection(evaluation.detection),
        "boxes": evaluation.boxes and _serialize_boxes(evaluation.boxes),
        "classes": {
            name: {"precision": _serialize_rate(metrics.precision), "recall": _serialize_rate(metrics.recall)}
            for name, metrics in evaluation.classes.items()
        },
        "confusion": evaluation.confusion,
        "confidence": [
            {
                "low": calibration_bin.low,
                "high": calibration_bin.high,
                "claimed": calibration_bin.mean_confidence,
                "right": _serialize_rate(calibration_bin.accuracy),
            }
            for calibration_bin in evaluation.confidence
        ],
        "also_taught": evaluation.training_overlap,
        "errors": evaluation.errors,
        "curves": [
            {
                "title": curve.title,
                "steps": curve.steps,
                "losses": curve.losses,
                "measure": curve.measure,
                "checks": curve.checks,
                "phases": curve.phases,
            }
            for curve in evaluation.training_curves
        ],
        "worst": [{"truth": item.sample.label, **item.result.to_dict()} for item in evaluation.worst_results],
        "acceptance": evaluation.acceptance and _serialize_acceptance(evaluation.acceptance),
    }


def serialize_comparison(comparison: Comparison) -> JsonObject:
    return {
        "images": comparison.image_count,
        "of_images": comparison.total_image_count,
        "folds": comparison.fold_count,
        "contenders": [
            {
                "options": candidate.options,
                "accuracy": _serialize_rate(candidate.accuracy),
                "review_share": _serialize_rate(candidate.review_share),
                "escapes": candidate.escapes and _serialize_rate(candidate.escapes),
                "overkill": candidate.overkill and _serialize_rate(candidate.overkill),
                "map50": candidate.map50,
                "ms_a_frame": candidate.ms_a_frame,
                "seconds": candidate.seconds,
            }
            for candidate in comparison.contenders
        ],
        "left_out": comparison.skipped,
        "best": comparison.best.options,
    }


def _serialize_rate(rate: Rate) -> JsonObject:
    return {"value": rate.value, "low": rate.low, "high": rate.high, "count": rate.count, "total": rate.total}


def _serialize_verdict_rates(rates: VerdictRates) -> JsonObject:
    return {name: _serialize_rate(rate) for name, rate in vars(rates).items()}


def _serialize_acceptance(acceptance: Acceptance) -> JsonObject:
    parts = acceptance.parts
    return {
        "status": acceptance.status,
        "model": acceptance.model,
        "date": acceptance.date.isoformat(),
        "parts": len(parts.results),
        "rates": _serialize_verdict_rates(parts.rates),
        "kappa": parts.kappa,
        "repeatability": _serialize_rate(parts.repeatability),
        "criteria": {
            result.name: {
                "limit": result.limit,
                "status": result.status,
                "required_parts": result.required_part_count,
            }
            for result in acceptance.results
        },
        "mistakes": [
            {
                "part": part.name,
                "defects": part.defects,
                "verdict": part.verdict,
                "repeatable": part.is_repeatable,
            }
            for part in parts.mistakes
        ],
    }


def _serialize_detection(detection: DetectionMetrics) -> JsonObject:
    return {
        "escapes": _serialize_rate(detection.escapes),
        "overkill": _serialize_rate(detection.overkill),
        "rejected_good": _serialize_rate(detection.rates.reject_rate),
        "auroc": detection.auroc,
        "trade_off": [
            {"line": point.threshold, "overkill": point.overkill, "escapes": point.escapes}
            for point in detection.operating_points
        ],
        "rates": _serialize_verdict_rates(detection.rates),
    }


def _serialize_boxes(boxes: BoxMetrics) -> JsonObject:
    return {
        "precision": _serialize_rate(boxes.precision),
        "recall": _serialize_rate(boxes.recall),
        "map50": boxes.map50,
        "map50_95": boxes.map50_95,
        "classes": {
            name: {
                "precision": _serialize_rate(metrics.precision),
                "recall": _serialize_rate(metrics.recall),
                "ap50": metrics.ap50,
                "ap50_95": metrics.ap50_95,
                "pr_curve": metrics.pr_curve,
            }
            for name, metrics in boxes.classes.items()
        },
    }
