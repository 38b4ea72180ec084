"""Fits and cross-validates kernel ridge classifiers on augmented descriptors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from blemish.estimators.kernel_ridge import KernelRidgeClassifier
from blemish.features.augmentation import ORIENTATION_PRESERVING_COUNT
from blemish.features.backbone import Backbone
from blemish.inspector.image_classifiers import DescriptorClassifier, ImageClassifier
from blemish.model_selection.cross_validation import predict_out_of_fold
from blemish.teaching.folds import FoldAssignment

MIN_ERROR_REDUCTION = 3  # images, before rotations and flips are dropped


@dataclass(frozen=True, eq=False)
class ClassifierFit:
    classifier: ImageClassifier
    logits: np.ndarray  # (N, C) out of fold
    is_validated: np.ndarray  # (N,) the rows of `logits` that are real predictions
    combines_with_regions: bool = False  # whether region logits are mixed into its own

    @classmethod
    def from_partial_logits(
        cls, classifier: ImageClassifier, data: FoldAssignment, logits_by_digest: dict[str, np.ndarray]
    ) -> Self:
        """An example without logits counts as classified good, so anomaly detection has to stop it."""
        good_logits = np.equal(data.classes, data.good or "") - 1 / len(data.classes)
        logits = np.array([logits_by_digest.get(example.digest, good_logits) for example in data.examples])
        has_logits = np.array([example.digest in logits_by_digest for example in data.examples])
        return cls(classifier, logits, data.is_validated & has_logits)


class AugmentedDescriptors:
    """One row per augmentation of each example. The first N rows are the unaugmented examples.

    Parameters
    ----------
    descriptors : sequence of N ndarray of shape (n_augmentations, D)
    """

    def __init__(self, descriptors: Sequence[np.ndarray]) -> None:
        pairs = sorted(
            (augmentation, example)
            for example, rows in enumerate(descriptors)
            for augmentation in range(len(rows))
        )
        self.augmentation_indices, self.example_indices = np.array(pairs).T
        self.values = np.array(
            [descriptors[example][augmentation] for augmentation, example in pairs], np.float32
        )


def fit_descriptor_classifier(data: FoldAssignment, backbone: Backbone) -> ClassifierFit:
    rows = AugmentedDescriptors([example.descriptors for example in data.examples])
    estimator, (logits,) = cross_validate_ridge(data, rows, backbone.blocks, ORIENTATION_PRESERVING_COUNT)
    return ClassifierFit(
        DescriptorClassifier(estimator), logits, data.is_validated, combines_with_regions=True
    )


def cross_validate_ridge(
    data: FoldAssignment,
    rows: AugmentedDescriptors,
    blocks: list[tuple[int, float]],
    orientation_preserving_count: int,
    extra_queries: Sequence[np.ndarray] = (),
) -> tuple[KernelRidgeClassifier, np.ndarray]:
    """Fit a classifier to all `rows`, and predict each example out of fold.

    Rotations and flips help unless orientation distinguishes two classes, as with warp and weft faults.
    Only the first `orientation_preserving_count` augmentations are used if that halves the errors.

    Returns
    -------
    estimator : KernelRidgeClassifier
    logits : ndarray of shape (1 + len(extra_queries), N, C)
        For the unaugmented rows, and for each (N, D) array of `extra_queries`, which are not learned.
    """
    class_count = len(data.classes)
    queries = [rows.values[: len(data.examples)], *extra_queries]

    def fit_rows(mask: np.ndarray) -> KernelRidgeClassifier:
        labels = data.labels[rows.example_indices[mask]]
        return KernelRidgeClassifier.fit(rows.values[mask], labels, class_count, blocks)

    def predict_fold(estimator: KernelRidgeClassifier | None, indices: np.ndarray) -> np.ndarray:
        if estimator is None:
            return np.zeros((len(indices), len(queries), class_count))
        return np.stack([estimator.decision_function(query[indices]) for query in queries], 1)

    def validate_rows(mask: np.ndarray) -> tuple[np.ndarray, int]:
        def fit_fold(indices: np.ndarray) -> KernelRidgeClassifier | None:
            is_trainable = class_count > 1 and len(indices) > 0
            return fit_rows(mask & np.isin(rows.example_indices, indices)) if is_trainable else None

        logits = np.array(predict_out_of_fold(fit_fold, predict_fold, data.folds)).swapaxes(0, 1)
        return logits, int((logits[0].argmax(1) != data.labels)[data.is_validated].sum())

    mask = np.ones(len(rows.values), bool)
    logits, error_count = validate_rows(mask)
    if error_count >= MIN_ERROR_REDUCTION:
        upright_mask = rows.augmentation_indices < orientation_preserving_count
        upright_logits, upright_error_count = validate_rows(upright_mask)
        if upright_error_count <= min(error_count / 2, error_count - MIN_ERROR_REDUCTION):
            return fit_rows(upright_mask), upright_logits
    return fit_rows(mask), logits
