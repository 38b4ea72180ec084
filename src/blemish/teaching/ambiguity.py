"""Fits the classifier of virtual classes. Thresholds keep the real labels, so it cannot cause an escape."""

import numpy as np

from blemish.estimators.kernel_ridge import KernelRidgeClassifier, compute_block_scales, normalize_descriptors
from blemish.inspector.ambiguity import AmbiguityClassifier, compute_ambiguity, concatenate_inputs
from blemish.inspector.model import Model
from blemish.model_selection.cross_validation import predict_out_of_fold
from blemish.model_selection.splits import assign_folds
from blemish.teaching.folds import FOLD_COUNT
from blemish.teaching.verdict_rates import update_rates

PROBABILITY_BLOCK_WEIGHT = 1.5  # relative to the whole descriptor
BUDGET_FRACTION = 0.9  # leaves a margin for sampling error


def fit_virtual_classes(model: Model) -> Model:
    """Return `model` with an ambiguity classifier if its examples have virtual classes, or else without."""
    probabilities = model.report.out_of_fold.probabilities
    is_validated = np.isfinite(probabilities[:, 0])
    assignments = np.array([example.virtual_class or "" for example in model.support_set])
    virtual_classes = sorted(set(assignments[is_validated].tolist()) - {""})
    if not virtual_classes:
        return update_rates(model.replace_stage(AmbiguityClassifier, None))

    real_count = len(model.classes)
    class_count = real_count + len(virtual_classes)
    real_labels = np.array([model.classes.index(example.label) for example in model.support_set])
    virtual_labels = real_count + np.searchsorted(virtual_classes, assignments)
    labels = np.where(assignments == "", real_labels, virtual_labels)[is_validated]
    inputs = _get_inputs(model)[is_validated]
    groups = np.unique(model.report.out_of_fold.groups[is_validated], return_inverse=True)[1]
    folds = assign_folds(labels, groups, FOLD_COUNT, np.random.default_rng(model.settings.seed))

    def fit_rows(indices: np.ndarray) -> KernelRidgeClassifier:
        return KernelRidgeClassifier.fit(inputs[indices], labels[indices], class_count, _get_blocks(model))

    logits = np.zeros((len(labels), class_count))
    if len(np.unique(folds)) > 1:
        logits[:] = predict_out_of_fold(
            fit_rows, lambda ridge, rows: ridge.decision_function(inputs[rows]), folds
        )
    ambiguity = compute_ambiguity(logits, probabilities[is_validated])
    # New images fall into virtual classes at the rate of the taught ones, within the budget.
    review_rate = min((labels >= real_count).mean(), BUDGET_FRACTION * model.settings.review_budget)
    threshold = float(np.quantile(ambiguity, 1 - review_rate))

    predicted_virtual, predicted_real = np.full((2, len(is_validated)), "", object)
    top_virtual = np.take(virtual_classes, logits[:, real_count:].argmax(1))
    predicted_virtual[is_validated] = np.where(ambiguity > threshold, top_virtual, "").tolist()
    predicted_real[is_validated] = np.take(model.classes, logits[:, :real_count].argmax(1)).tolist()
    predicted_labels = np.where(is_validated, np.nan_to_num(probabilities).argmax(1), real_labels)
    members = [assignments == name for name in virtual_classes]
    classifier = AmbiguityClassifier(
        estimator=fit_rows(np.arange(len(labels))),
        virtual_classes=virtual_classes,
        real_classes=[
            [model.classes[label] for label in np.union1d(real_labels[mask], predicted_labels[mask])]
            for mask in members
        ],
        threshold=threshold,
        out_of_fold_virtual=predicted_virtual.tolist(),
        out_of_fold_real=predicted_real.tolist(),
    )
    return update_rates(model.replace_stage(AmbiguityClassifier, classifier))


def embed_for_ambiguity(model: Model) -> np.ndarray:
    """Return the support set as (N, D) unit vectors in the input space of the ambiguity classifier."""
    inputs = _get_inputs(model)
    return normalize_descriptors(inputs, inputs.mean(0), compute_block_scales(inputs, _get_blocks(model)))


def _get_inputs(model: Model) -> np.ndarray:
    descriptors = np.array([example.descriptors[0] for example in model.support_set])
    return concatenate_inputs(descriptors, np.nan_to_num(model.report.out_of_fold.probabilities))


def _get_blocks(model: Model) -> list[tuple[int, float]]:
    descriptor_weight = float(np.linalg.norm([weight for _, weight in model.backbone.blocks]))
    return [*model.backbone.blocks, (len(model.classes), PROBABILITY_BLOCK_WEIGHT * descriptor_weight)]
