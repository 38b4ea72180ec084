"""Confusion between a model's classes, from its out-of-fold predictions."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from blemish.inspector.model import Model


@dataclass(frozen=True)
class SeparationMetrics:
    """The metrics of the virtual-class paper, plus the review rate."""

    virtual_classes: int
    made_virtual: float  # fraction of the taught images that have a virtual label
    review_share: float  # fraction of the tested images that are predicted as a virtual class
    precision: dict[str, float | None]  # by real class, over the remaining images
    mean_precision: float


@dataclass(frozen=True, eq=False)
class Confusion:
    """True and predicted classes of N tested images.

    Attributes
    ----------
    classes : list of str
        The C real classes.
    true_labels : str ndarray of shape (N,)
    predicted_labels : str ndarray of shape (N,)
        The most probable real class, or "" for an image that could not be held out.
    predicted_virtual : str ndarray of shape (N,)
        The predicted virtual class, or "".
    """

    classes: list[str]
    true_labels: np.ndarray
    predicted_labels: np.ndarray
    predicted_virtual: np.ndarray

    @classmethod
    def from_model(cls, model: Model) -> Confusion:
        """Build from the out-of-fold predictions for the examples of `model`."""
        probabilities = model.report.out_of_fold.probabilities
        best_classes = np.take(model.classes, np.nan_to_num(probabilities).argmax(1))
        predicted_labels = np.where(np.isnan(probabilities[:, 0]), "", best_classes)
        predicted_virtual = (
            model.ambiguity_classifier.out_of_fold_virtual
            if model.ambiguity_classifier
            else [""] * len(predicted_labels)
        )
        true_labels = np.array([example.label for example in model.support_set])
        return cls(model.classes, true_labels, predicted_labels, np.array(predicted_virtual))

    @property
    def is_misclassified(self) -> np.ndarray:
        return (self.predicted_labels != self.true_labels) & (self.predicted_labels != "")

    @property
    def unresolved_rows(self) -> list[int]:
        """The misclassified rows that no virtual class sends to review."""
        return np.flatnonzero(self.is_misclassified & (self.predicted_virtual == "")).tolist()

    @property
    def accuracy(self) -> float | None:
        """The fraction of correct classes among the tested images that no virtual class sends to review."""
        is_counted = (self.predicted_labels != "") & (self.predicted_virtual == "")
        return float((~self.is_misclassified[is_counted]).mean()) if is_counted.any() else None

    def get_class_pair(self, row: int) -> tuple[str, str]:
        """Return the true and the predicted class of `row`, in alphabetical order."""
        first, second = sorted((str(self.true_labels[row]), str(self.predicted_labels[row])))
        return first, second

    def count_confused_pairs(self) -> list[tuple[str, str, int]]:
        """Return (class, class, count) over `unresolved_rows`, by descending count."""
        counts = Counter(map(self.get_class_pair, self.unresolved_rows))
        return [(first, second, count) for (first, second), count in counts.most_common()]

    def compute_matrix(self, virtual_classes: list[str]) -> list[list[int]]:
        """Return the confusion matrix: C rows, and C columns followed by one per virtual class."""
        predicted_real = np.where(self.predicted_virtual == "", self.predicted_labels, "")
        return [
            [int((predicted_real[mask] == name).sum()) for name in self.classes]
            + [int((self.predicted_virtual[mask] == name).sum()) for name in virtual_classes]
            for mask in (self.true_labels == true_label for true_label in self.classes)
        ]

    def compute_metrics(self, model: Model) -> SeparationMetrics:
        """Compute the metrics. `model` supplies the virtual labels of the taught images."""
        is_real = self.predicted_virtual == ""
        precision = {}
        for name in self.classes:
            true_labels = self.true_labels[is_real & (self.predicted_labels == name)]
            precision[name] = float((true_labels == name).mean()) if len(true_labels) else None
        virtual_labels = [example.virtual_class for example in model.support_set if example.virtual_class]
        return SeparationMetrics(
            virtual_classes=len(set(virtual_labels)),
            made_virtual=len(virtual_labels) / len(model.support_set),
            review_share=float((~is_real).mean()),
            precision=precision,
            mean_precision=float(np.mean([value for value in precision.values() if value is not None] or 0)),
        )
