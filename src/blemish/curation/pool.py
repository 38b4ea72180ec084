"""An active-learning pool, and the kernel ridge classifier fitted to its labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from blemish.curation.pool_features import PoolFeatures
from blemish.estimators.calibration import compute_softmax, fit_inverse_temperature
from blemish.estimators.kernel_ridge import KernelRidgeClassifier
from blemish.model_selection.cross_validation import predict_out_of_fold
from blemish.model_selection.splits import assign_folds

UNLABELLED = -1
FOLD_COUNT = 5
CHUNK_SIZE = 4096
MAX_LANDMARK_COUNT = 600
REGION_WEIGHTS = (0.5, 2.0)  # of the region embedding relative to the image embedding; cross-validated


class _Validation(NamedTuple):
    region_weight: float
    decision_values: np.ndarray  # (L, C) out-of-fold; NaN where the training folds lack the row's class


@dataclass(frozen=True, eq=False)
class Pool:
    """N images, of which L are labelled with C classes.

    Parameters
    ----------
    survey : PoolFeatures
    labels : int ndarray of shape (N,)
        Class indices, or `UNLABELLED`.
    seed : int
    skipped : sequence of int
        Rows that are excluded from queries, with their near-duplicates.
    """

    survey: PoolFeatures
    labels: np.ndarray
    seed: int = 0
    skipped: Sequence[int] | np.ndarray = ()

    @cached_property
    def labelled(self) -> np.ndarray:
        """The (L,) labelled rows."""
        return np.flatnonzero(self.labels != UNLABELLED)

    @cached_property
    def classes(self) -> np.ndarray:
        """The (C,) class indices in use, in the order of the probability columns."""
        return np.unique(self.labels[self.labelled])

    @cached_property
    def encoded_labels(self) -> np.ndarray:
        """The (L,) labels as indices into `classes`."""
        return np.searchsorted(self.classes, self.labels[self.labelled])

    @cached_property
    def open(self) -> np.ndarray:
        """The rows that may be queried: the most anomalous row of each unlabelled near-duplicate group."""
        groups = self.survey.groups
        by_anomaly_score = np.argsort(-self.survey.oddness, kind="stable")
        rows = by_anomaly_score[np.unique(groups[by_anomaly_score], return_index=True)[1]]
        return np.sort(rows[~np.isin(groups[rows], groups[[*self.labelled, *self.skipped]])])

    @property
    def can_classify(self) -> bool:
        return len(self.classes) > 1

    @property
    def out_of_fold_probabilities(self) -> np.ndarray:
        """(L, C) probabilities; NaN for a row whose class is absent from the other folds."""
        return compute_softmax(self._validation.decision_values, self._inverse_temperature)

    def get_embeddings(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the classifier's inputs for `rows`: the image and the weighted region embeddings."""
        return self._concatenate_embeddings(rows, self._validation.region_weight)

    def predict_proba(self, rows: np.ndarray) -> np.ndarray:
        """Return the (len(rows), C) class probabilities. Requires `can_classify`."""
        chunks = np.array_split(rows, len(rows) // CHUNK_SIZE + 1)
        decision_values = [self._classifier.decision_function(self.get_embeddings(chunk)) for chunk in chunks]
        return compute_softmax(np.concatenate(decision_values), self._inverse_temperature)

    def predict(self, rows: np.ndarray) -> np.ndarray:
        """Return the most probable class index of each of `rows`."""
        return self.classes[self.predict_proba(rows).argmax(1)]

    def _concatenate_embeddings(self, rows: np.ndarray | slice, region_weight: float) -> np.ndarray:
        regions = np.float32(region_weight) * self.survey.region_embeddings[rows]
        return np.hstack([self.survey.image_embeddings[rows], regions])

    def _fit_classifier(self, embeddings: np.ndarray, labels: np.ndarray) -> KernelRidgeClassifier:
        return KernelRidgeClassifier.fit(
            embeddings, labels, len(self.classes), [(embeddings.shape[1], 1.0)], MAX_LANDMARK_COUNT
        )

    @cached_property
    def _classifier(self) -> KernelRidgeClassifier:
        return self._fit_classifier(self.get_embeddings(self.labelled), self.encoded_labels)

    @cached_property
    def _inverse_temperature(self) -> float:
        decision_values = self._validation.decision_values
        is_tested = np.isfinite(decision_values[:, 0])
        return fit_inverse_temperature(
            decision_values[is_tested], self.encoded_labels[is_tested], np.ones(is_tested.sum())
        )

    @cached_property
    def _validation(self) -> _Validation:
        """The region weight with the lowest class-balanced out-of-fold squared error."""
        class_count = len(self.classes)
        if not self.can_classify:
            return _Validation(REGION_WEIGHTS[0], np.full((len(self.labelled), class_count), np.nan))
        labels = self.encoded_labels
        groups = np.unique(self.survey.groups[self.labelled], return_inverse=True)[1]
        folds = assign_folds(labels, groups, FOLD_COUNT, np.random.default_rng(self.seed))
        targets = np.eye(class_count)[labels] - 1 / class_count

        def compute_loss(validation: _Validation) -> float:
            squared_errors = np.square(validation.decision_values - targets).sum(1)
            return np.nansum(squared_errors / np.bincount(labels)[labels])

        return min((self._cross_validate(weight, folds) for weight in REGION_WEIGHTS), key=compute_loss)

    def _cross_validate(self, region_weight: float, folds: np.ndarray) -> _Validation:
        embeddings = self._concatenate_embeddings(self.labelled, region_weight)
        labels = self.encoded_labels

        def predict(train_indices: np.ndarray, test_indices: np.ndarray) -> np.ndarray:
            decision_values = np.full((len(test_indices), len(self.classes)), np.nan)
            is_testable = np.isin(labels[test_indices], labels[train_indices])
            if is_testable.any():  # the fit is deferred to here because the train set may be empty
                classifier = self._fit_classifier(embeddings[train_indices], labels[train_indices])
                decision_values[is_testable] = classifier.decision_function(
                    embeddings[test_indices[is_testable]]
                )
            return decision_values

        predictions = predict_out_of_fold(lambda train_indices: train_indices, predict, folds)
        return _Validation(region_weight, np.array(predictions))
