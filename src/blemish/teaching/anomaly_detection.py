"""Calibrates the anomaly detector on out-of-fold scores."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from blemish.estimators.exemplars import ExemplarBank
from blemish.features.patches import sample_patches
from blemish.inspector.anomaly_detector import EXEMPLARS_PER_DEFECT, AnomalyDetector
from blemish.inspector.fit_report import DetectionRate, ValidationSummary
from blemish.inspector.frame_scorer import LOCAL, FrameScorer, ScoreFusion
from blemish.inspector.settings import Settings
from blemish.inspector.support_set import SupportExample, SyntheticExample
from blemish.model_selection.intervals import estimate_verdict_rates
from blemish.model_selection.thresholds import (
    REVIEW_BAND,
    ThresholdCalibrator,
    Thresholds,
    estimate_tail_scale,
)
from blemish.structures.result import Verdict
from blemish.teaching.anomaly_scoring import MAX_CONTRAST_PATCHES, CrossValidatedScorer
from blemish.teaching.classification import ClassifierFit
from blemish.teaching.folds import FoldAssignment
from blemish.teaching.region_classification import fit_region_classifier
from blemish.teaching.unsupervised_scoring import compute_statistics
from blemish.teaching.verdict_rates import NOMINAL_CONFIDENCE, NOT_COUNTED, apply_thresholds

MIN_VALIDATION_DEFECT_PARTS = 10  # before a trained network is relied on to stop defects
CLASS_CHECK_OVERKILL_FRACTION = 0.5  # of `overkill`; a classifier with more false alarms only assigns labels
LABEL_ERROR_QUANTILE = 0.75  # of the good scores; a defect below it is reported
STRUCTURAL_KINDS = ("removed", "pasted")
MIN_STRUCTURAL_SCORE_RATIO = 1.05  # to the unaltered image


@dataclass(frozen=True)
class NetworkValidation:
    """Which parts a trained network stops. A defect that it stops need not lower the accept threshold."""

    verdicts: dict[str, Verdict]  # by digest, for validation images, before training on them
    stops_defect: Callable[[str], bool]  # runs the final network on the image with that digest


@dataclass(frozen=True, eq=False)
class AnomalyDetectorFit:
    detector: AnomalyDetector
    summary: ValidationSummary
    logits: np.ndarray  # (N, C) out of fold, combined with region logits
    defect_scores: np.ndarray  # (N,) out of fold
    min_severities: np.ndarray  # (N,) as in `OutOfFoldPredictions`


def fit_anomaly_detector(
    data: FoldAssignment,
    validated: CrossValidatedScorer,
    classifier: ClassifierFit,
    settings: Settings,
    network: NetworkValidation | None,
) -> AnomalyDetectorFit:
    """Set the thresholds, fit the region classifier, and keep exemplars of defects that would still pass.

    The anomaly threshold does not depend on the taught defects, so teaching defects never lets another
    kind of defect pass that a model of the good images alone would stop.
    """
    is_good = data.is_good & validated.is_calibrating
    is_defect = ~data.is_good & validated.is_calibrating
    if network:  # training images would overstate what the network stops
        is_defect &= [example.digest in network.verdicts for example in data.examples]
    network_verdicts = np.array(
        [
            network.verdicts.get(example.digest, Verdict.OK) if network else Verdict.OK
            for example in data.examples
        ]
    )
    calibrator = ThresholdCalibrator(settings.overkill, settings.escapes, data.count_parts(is_good))
    fusion = ScoreFusion.fit(validated.statistics[is_good])
    anomaly_scores, _ = fusion.compute_scores(validated.statistics)
    synthetic, synthetic_scores = _run_self_test(data, validated, fusion)
    anomaly_threshold, reject = calibrator.calibrate_on_self_test(anomaly_scores[is_good], synthetic_scores)

    accept = anomaly_threshold
    if validated.scorer.discriminator and is_defect.any():
        fusion = _fit_anomaly_floor(fusion, calibrator, validated.statistics, is_good, is_defect)
        _, scores = fusion.compute_scores(validated.statistics)
        _, reject = calibrator.calibrate_on_defects(scores[is_good], scores[is_defect])
        scores = np.where(is_defect & (network_verdicts != Verdict.OK), np.maximum(scores, reject), scores)
        accept, _ = calibrator.calibrate_on_defects(scores[is_good], scores[is_defect])
        accept = min(accept, reject / (1 + REVIEW_BAND))
    anomaly_scores, defect_scores = (
        scores / anomaly_threshold for scores in fusion.compute_scores(validated.statistics)
    )
    is_detected = synthetic_scores > anomaly_threshold
    can_accept = calibrator.can_accept(is_detected[[example.is_gross for example in synthetic]])

    region_classifier = None
    logits = classifier.logits
    # `accept` needs the region classifier's similarity check, whichever method classifies.
    needs_regions = classifier.combines_with_regions or bool(settings.accept)
    if needs_regions and len(data.classes) > 1 and all(example.patches for example in data.examples):
        patch_threshold = anomaly_threshold / fusion.scales[LOCAL]
        region_classifier, logits = fit_region_classifier(
            data, list(filter(None, validated.scores)), patch_threshold, classifier, settings.seed
        )
    is_classified_defect = data.is_validated & (logits.argmax(1) != data.good_index)
    class_alarms = is_classified_defect[is_good & data.is_validated]
    thresholds = Thresholds(
        anomaly=anomaly_threshold,
        exceedance=float((np.sum(anomaly_scores[is_good] > 1) + 0.5) / (is_good.sum() + 1)),
        tail_scale=estimate_tail_scale(anomaly_scores[is_good] * anomaly_threshold),
        accept=accept / anomaly_threshold if can_accept else 0,
        reject=reject / anomaly_threshold,
        checks_class=bool(
            class_alarms.sum() <= CLASS_CHECK_OVERKILL_FRACTION * settings.overkill * len(class_alarms)
        ),
    )
    if settings.thresholds:
        accept, reject = settings.thresholds
        thresholds = replace(thresholds, accept=accept if can_accept else 0, reject=reject)
    detector = AnomalyDetector(validated.scorer, fusion, thresholds, region_classifier)
    hard_examples = [
        example
        for example in data.select_examples(~data.is_good)
        if example.patches
        and _would_pass(detector, example)
        and not (network and network.stops_defect(example.digest))
    ]
    if hard_examples:
        detector = replace(
            detector, hard_examples=_fit_hard_examples(validated.scorer, hard_examples, data, settings.seed)
        )

    rows = is_good | is_defect
    is_stopped = (anomaly_scores > 1) | (thresholds.checks_class & is_classified_defect)
    network_severities = [Verdict(verdict).severity for verdict in network_verdicts]
    min_severities = np.maximum(is_stopped * Verdict.REVIEW.severity, network_severities)
    min_severities = np.where(rows, min_severities, NOT_COUNTED)
    verdicts = apply_thresholds(min_severities, defect_scores, thresholds)
    rates = estimate_verdict_rates(verdicts[rows], is_good[rows], data.groups[rows], NOMINAL_CONFIDENCE)
    is_suspect = is_defect & (network_verdicts == Verdict.OK)
    is_suspect &= defect_scores < np.quantile(defect_scores[is_good], LABEL_ERROR_QUANTILE)
    summary = ValidationSummary(
        good_part_count=calibrator.good_part_count,
        defect_part_count=data.count_parts(is_defect),
        review_rate=rates.review_rate.value or 0,
        escape_bound=rates.escape_rate.high if is_defect.any() else None,
        hard_examples=[
            example.name for example in dict.fromkeys([*hard_examples, *data.select_examples(is_suspect)])
        ],
        excluded_outliers=[],
        rates=rates,
        self_test=_summarize_self_test(synthetic, is_detected),
    )
    return AnomalyDetectorFit(
        detector, summary, logits, np.where(validated.is_calibrating, defect_scores, np.nan), min_severities
    )


def _run_self_test(
    data: FoldAssignment, validated: CrossValidatedScorer, fusion: ScoreFusion
) -> tuple[list[SyntheticExample], np.ndarray]:
    """Return the synthetic defects and their anomaly scores, from scorers that have not seen their images."""
    source_scores, _ = fusion.compute_scores(validated.statistics)
    examples = []
    scores = []
    for example, held_out, source_score in zip(data.examples, validated.scores, source_scores, strict=True):
        if held_out is None or held_out.synthetic_statistics is None:
            continue
        synthetic_scores, _ = fusion.compute_scores(held_out.synthetic_statistics)
        for synthetic, score in zip(example.synthetic, synthetic_scores, strict=True):
            # In a texture, a removed or pasted region can be no defect at all.
            if synthetic.kind not in STRUCTURAL_KINDS or score > MIN_STRUCTURAL_SCORE_RATIO * source_score:
                examples.append(synthetic)
                scores.append(score)
    return examples, np.array(scores)


def _summarize_self_test(synthetic: list[SyntheticExample], is_detected: np.ndarray) -> list[DetectionRate]:
    relative_sizes = np.array([example.relative_size for example in synthetic])
    sizes = np.array([example.size for example in synthetic])
    return [
        DetectionRate(round(float(np.median(sizes[mask]))), int(is_detected[mask].sum()), int(mask.sum()))
        for mask in (relative_sizes == size for size in np.unique(relative_sizes))
    ]


def _fit_anomaly_floor(
    fusion: ScoreFusion,
    calibrator: ThresholdCalibrator,
    statistics: np.ndarray,
    is_good: np.ndarray,
    is_defect: np.ndarray,
) -> ScoreFusion:
    """Scale the anomaly score so that a gross defect of an untaught class is `ng`, not only `review`."""
    strict = replace(calibrator, overkill=calibrator.overkill / 2)
    anomaly_scores, defect_scores = fusion.compute_scores(statistics)
    anomaly_reject = strict.calibrate_on_defects(anomaly_scores[is_good], anomaly_scores[is_defect]).reject
    defect_reject = calibrator.calibrate_on_defects(defect_scores[is_good], defect_scores[is_defect]).reject
    return replace(fusion, anomaly_floor_weight=min(defect_reject / anomaly_reject, 1))


def _would_pass(detector: AnomalyDetector, example: SupportExample) -> bool:
    """Return whether the final scores of `example` pass, or would at another processor's precision."""
    scores = detector.fusion.compute_scores(compute_statistics(detector.frame_scorer, example.frame))
    anomaly_score, defect_score = np.divide(scores, detector.thresholds.anomaly * (1 + REVIEW_BAND))
    return bool(anomaly_score <= 1 and defect_score <= detector.thresholds.accept)


def _fit_hard_examples(
    scorer: FrameScorer, examples: list[SupportExample], data: FoldAssignment, seed: int
) -> ExemplarBank:
    selections = []
    for target in (example.target for example in examples):
        highest = np.argsort(-scorer.scorer.score_patches(target.patches, target.positions))
        selections.append(target.patches[np.resize(highest, EXEMPLARS_PER_DEFECT)])
    good_frames = [example.frame for example in data.select_examples(data.is_good)]
    return ExemplarBank.fit(
        np.concatenate(selections), [sample_patches(good_frames, MAX_CONTRAST_PATCHES, seed)]
    )
