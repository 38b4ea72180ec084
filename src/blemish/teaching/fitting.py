"""Composes a model from a support set. Every threshold comes from out-of-fold predictions."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from blemish.errors import BlemishError
from blemish.estimators.calibration import compute_softmax
from blemish.estimators.kernel_ridge import MAX_LANDMARKS, select_balanced
from blemish.estimators.out_of_distribution import OutOfDistributionDetector
from blemish.features.backbone import Backbone
from blemish.inspector.box_detector import BoxDetector
from blemish.inspector.fit_report import FitReport, OutOfFoldPredictions
from blemish.inspector.model import Model, ModelSpec
from blemish.inspector.quality_gate import MIN_EXPOSURE_FRACTION, TOLERANCES, QualityGate
from blemish.inspector.scores import ScoringStage
from blemish.inspector.support_set import SupportExample
from blemish.model_selection.cross_validation import predict_out_of_fold
from blemish.structures.training_curve import TrainingCurve
from blemish.teaching.anomaly_detection import NetworkValidation, fit_anomaly_detector
from blemish.teaching.anomaly_scoring import cross_validate_scorer
from blemish.teaching.classification import AugmentedDescriptors, ClassifierFit
from blemish.teaching.folds import FoldAssignment, group_by_part
from blemish.teaching.unsupervised_scoring import UnsupervisedFit, fit_unsupervised_scorer, screen_good_images
from blemish.teaching.verdict_rates import NOT_COUNTED
from blemish.teaching.warm_start import create_warm_start, extend_previous_fit


def fit_model(
    spec: ModelSpec,
    examples: Sequence[SupportExample],
    groups: np.ndarray | None = None,
    *,
    fit_classifier: Callable[[FoldAssignment], ClassifierFit] | None = None,
    box_detector: BoxDetector | None = None,
    network_validation: NetworkValidation | None = None,
    curves: Sequence[TrainingCurve] = (),
    previous: Model | None = None,
) -> Model:
    """Fit the quality gate, the image classifier and, if there is a good class, the anomaly detector.

    Parameters
    ----------
    spec : ModelSpec
    examples : sequence of N SupportExample
    groups : ndarray of shape (N,), optional
        Equal for images of one part. Detected by default.
    fit_classifier : callable, optional
        Replaces `spec.method.fit_classifier`.
    box_detector : BoxDetector, optional
        A trained stage to include.
    network_validation : NetworkValidation, optional
        Of the trained classifier or detector.
    curves : sequence of Curve
        Of that training, for the report.
    previous : Model, optional
        A model with the same feature extractor, whose unsupervised scorers are kept if they still apply.
    """
    settings = spec.settings
    groups = group_by_part(spec.backbone, examples) if groups is None else groups
    data = FoldAssignment.from_examples(examples, groups, settings)
    is_outlier = np.zeros(len(examples), bool)
    unsupervised = None
    if data.good:
        data, is_outlier, unsupervised = _fit_good_images(spec, data, previous)
    outliers = list(compress(examples, is_outlier))
    included = np.flatnonzero(~is_outlier)
    scorer = cross_validate_scorer(data, unsupervised, settings) if unsupervised else None

    classifier = fit_classifier(data) if fit_classifier else spec.method.fit_classifier(data, spec.backbone)
    if not np.isfinite(classifier.logits).all():
        raise BlemishError(f"The method {spec.method.name} returned out-of-fold logits that are not finite.")
    data = replace(data, is_validated=classifier.is_validated)
    stages: list[ScoringStage] = [_fit_quality_gate(data, spec.backbone)]
    logits = classifier.logits
    defect_scores = np.full(len(examples), np.nan)
    min_severities = np.full(len(examples), NOT_COUNTED, np.int8)
    summary = None
    if scorer:
        fitted = fit_anomaly_detector(data, scorer, classifier, settings, network_validation)
        stages.append(fitted.detector)
        logits = fitted.logits
        defect_scores[included] = fitted.defect_scores
        min_severities[included] = fitted.min_severities
        summary = replace(fitted.summary, excluded_outliers=[example.name for example in outliers])
    if box_detector:
        stages.append(box_detector)

    inverse_temperature = data.fit_inverse_temperature(logits)
    probabilities = np.full((len(examples), len(data.classes)), np.nan)
    probabilities[included[data.is_validated]] = compute_softmax(
        logits[data.is_validated], inverse_temperature
    )
    report = FitReport(
        part_count=len(set(groups)),
        validated_count=int(data.is_validated.sum()),
        correct_count=int((logits.argmax(1) == data.labels)[data.is_validated].sum()),
        out_of_fold=OutOfFoldPredictions(groups, probabilities, defect_scores, min_severities),
        validation=summary,
        excluded_digests=[example.digest for example in outliers],
        curves=list(curves),
        warm_start=create_warm_start(data, unsupervised) if unsupervised else None,
    )
    return Model(
        method=spec.method,
        settings=settings,
        backbone=spec.backbone,
        extractor=spec.extractor,
        classes=data.classes,
        good=data.good,
        classifier=classifier.classifier,
        inverse_temperature=inverse_temperature,
        stages=stages,
        support_set=list(examples),
        report=report,
    )


def _fit_good_images(
    spec: ModelSpec, data: FoldAssignment, previous: Model | None
) -> tuple[FoldAssignment, np.ndarray, UnsupervisedFit]:
    """Return `data` without the good images that look defective, a mask of those, and the scorers.

    Learning a defective image as good would let its kind of defect pass.
    """

    def exclude_examples(mask: np.ndarray) -> FoldAssignment:
        if not mask.any():
            return data
        return FoldAssignment.from_examples(data.select_examples(~mask), data.groups[~mask], spec.settings)

    if previous:
        is_outlier = data.is_good & [
            example.digest in previous.report.excluded_digests and not example.is_false_positive
            for example in data.examples
        ]
        remaining = exclude_examples(is_outlier)
        if extended := extend_previous_fit(previous, spec, remaining):
            return remaining, is_outlier, extended
    is_outlier = screen_good_images(data, spec.settings)
    remaining = exclude_examples(is_outlier)
    return remaining, is_outlier, fit_unsupervised_scorer(remaining, spec.settings)


def _fit_quality_gate(data: FoldAssignment, backbone: Backbone) -> QualityGate:
    statistics = [example.statistics for example in data.examples]
    references = [
        example.statistics.to_dict() for example in data.examples if data.good in (example.label, None)
    ]
    values = {name: [row[name] for row in references if name in row] for name in TOLERANCES}
    return QualityGate(
        min_brightness=MIN_EXPOSURE_FRACTION * min(row.brightness for row in statistics),
        min_contrast=MIN_EXPOSURE_FRACTION * min(row.contrast for row in statistics),
        ranges={name: [min(column), max(column)] for name, column in values.items() if column},
        has_good_class=data.good is not None,
        out_of_distribution=_fit_out_of_distribution(data, backbone),
    )


def _fit_out_of_distribution(data: FoldAssignment, backbone: Backbone) -> OutOfDistributionDetector:
    rows = AugmentedDescriptors([example.descriptors for example in data.examples])
    embeddings = backbone.get_embeddings(rows.values)

    def fit_fold(indices: np.ndarray) -> OutOfDistributionDetector:
        candidates = np.flatnonzero(np.isin(rows.example_indices, indices))
        selected = candidates[select_balanced(data.labels[rows.example_indices[candidates]], MAX_LANDMARKS)]
        return OutOfDistributionDetector(
            embeddings[selected], backbone.get_embeddings(backbone.blank_descriptors)
        )

    detector = fit_fold(np.arange(len(data.examples)))
    if len(np.unique(data.folds)) < 2:
        return detector
    distances = predict_out_of_fold(
        fit_fold, lambda fitted, indices: fitted.compute_distances(embeddings[indices]), data.folds
    )
    return detector.fit_limits(np.array(distances))
