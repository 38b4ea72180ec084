"""Splits of a support set that keep the images of one part together."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from blemish.data.class_names import find_good_class
from blemish.estimators.calibration import compute_log_likelihood, fit_inverse_temperature
from blemish.features.backbone import Backbone
from blemish.inspector.settings import Settings
from blemish.inspector.support_set import SupportExample
from blemish.model_selection.near_duplicates import (
    find_near_duplicates,
    label_connected_components,
    pair_equal_keys,
)
from blemish.model_selection.splits import assign_folds

FOLD_COUNT = 5
VALIDATION_FOLD_COUNT = 6  # a trained network holds out one of this many folds


@dataclass(frozen=True, eq=False)
class FoldAssignment:
    """A support set in stratified group folds. Each array has one entry per example."""

    examples: Sequence[SupportExample]
    classes: list[str]
    good: str | None
    labels: np.ndarray  # indices into `classes`
    groups: np.ndarray  # equal for images of one part
    folds: np.ndarray
    is_validated: np.ndarray  # has an out-of-fold prediction; at least, its class occurs in another fold

    @classmethod
    def from_examples(
        cls, examples: Sequence[SupportExample], groups: np.ndarray, settings: Settings
    ) -> Self:
        classes, labels = encode_labels(examples)
        groups = np.unique(groups, return_inverse=True)[1]
        folds = assign_folds(labels, groups, FOLD_COUNT, np.random.default_rng(settings.seed))
        spans_folds = np.array([len(set(folds[labels == label])) > 1 for label in range(len(classes))])
        good = find_good_class(classes, settings.good)
        return cls(examples, classes, good, labels, groups, folds, spans_folds[labels])

    @property
    def good_index(self) -> int:
        return self.classes.index(self.good or "")

    @property
    def is_good(self) -> np.ndarray:
        return np.equal(self.classes, self.good or "")[self.labels]

    @property
    def weights(self) -> np.ndarray:
        """The images of one part share a weight of 1."""
        return 1 / np.bincount(self.groups)[self.groups]

    def select_examples(self, mask: np.ndarray) -> list[SupportExample]:
        return [self.examples[index] for index in np.flatnonzero(mask).tolist()]

    def count_parts(self, mask: np.ndarray) -> int:
        return len(np.unique(self.groups[mask]))

    def fit_inverse_temperature(self, logits: np.ndarray) -> float:
        rows = self.is_validated
        return fit_inverse_temperature(logits[rows], self.labels[rows], self.weights[rows])

    def compute_log_likelihood(self, logits: np.ndarray, mask: np.ndarray) -> float:
        """Return the log-likelihood of the examples in `mask` under calibrated (N, C) `logits`."""
        rows = self.is_validated & mask
        inverse_temperature = self.fit_inverse_temperature(logits)
        return compute_log_likelihood(
            logits[rows], self.labels[rows], self.weights[rows], inverse_temperature
        )


def encode_labels(examples: Sequence[SupportExample]) -> tuple[list[str], np.ndarray]:
    """Return the sorted class names, and the (N,) index of each example's class."""
    classes, labels = np.unique([example.label for example in examples], return_inverse=True)
    return classes.tolist(), labels


def group_by_part(backbone: Backbone, examples: Sequence[SupportExample]) -> np.ndarray:
    """Return (N,) group indices, equal for examples with one part name and for near-duplicates."""
    embeddings = backbone.get_embeddings(np.stack([example.descriptors[0] for example in examples]))
    thumbnails = [example.thumbnail for example in examples]
    near_duplicates = find_near_duplicates(thumbnails, embeddings, encode_labels(examples)[1])
    # If both images have a part name, the names decide.
    is_named = np.array([bool(example.part) for example in examples])
    pairs = [
        near_duplicates[~is_named[near_duplicates].all(1)],
        pair_equal_keys([example.digest for example in examples]),
        pair_equal_keys([example.part for example in examples]),
    ]
    return label_connected_components(len(examples), np.vstack(pairs))


def select_validation_set(
    labels: np.ndarray, groups: np.ndarray, is_defect: np.ndarray, costs: np.ndarray, max_cost: int, seed: int
) -> np.ndarray:
    """Return an (N,) mask of about a sixth of the parts, which never contains a whole class.

    In a large set, the selected defects have `costs` of about `max_cost` in total, and so do the good parts.
    """
    groups = np.unique(groups, return_inverse=True)[1]
    is_selected = np.zeros(len(labels), bool)
    for subset in (is_defect, ~is_defect):
        if subset.any():
            fold_count = max(VALIDATION_FOLD_COUNT, costs[subset].sum() // max_cost)
            folds = assign_folds(labels[subset], groups[subset], fold_count, np.random.default_rng(seed))
            is_selected[subset] = folds == min(folds.max(), fold_count // 2)
    is_selected = np.isin(groups, groups[is_selected])
    is_class_exhausted = np.isin(labels, labels[~is_selected], invert=True)
    return is_selected & np.isin(groups, groups[is_class_exhausted], invert=True)
