"""The stage that recognizes virtual classes: regions of feature space where real classes are confused."""

from dataclasses import dataclass, replace

import numpy as np

from blemish.estimators.kernel_ridge import KernelRidgeClassifier
from blemish.inspector.reasons import Reason, ReasonCode
from blemish.inspector.scores import Scores, ScoringContext
from blemish.serialization.schema import declare_schema

UNCERTAINTY_WEIGHT = 1.0


@declare_schema(
    "ambiguity_classifier",
    "estimator virtual_classes real_classes threshold out_of_fold_virtual out_of_fold_real "
    "uncertainty_weight min_candidate_score",
)
@dataclass(frozen=True, eq=False)
class AmbiguityClassifier:
    """Its inputs are the image descriptor and the class scores, so it works with any method."""

    estimator: KernelRidgeClassifier  # over the real classes, followed by the virtual ones
    virtual_classes: list[str]
    real_classes: list[list[str]]  # that each virtual class contains
    threshold: float  # on `compute_ambiguity`
    out_of_fold_virtual: list[str]  # per support example: its predicted virtual class, or ""
    out_of_fold_real: list[str]  # per support example: its top real class
    uncertainty_weight: float = UNCERTAINTY_WEIGHT
    min_candidate_score: float = 0.02  # to be listed after the top two classes

    def update_scores(self, context: ScoringContext, scores: Scores) -> Scores:
        class_scores = (scores.boxes and scores.boxes.class_scores) or scores.class_scores
        reason = self.get_review_reason(context.features.descriptors[0], context.classes, class_scores)
        return replace(scores, ambiguity=reason)

    def score_image(self, descriptor: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the (1, C + V) logits and the ambiguity of an image with (1, C) class `probabilities`."""
        logits = self.estimator.decision_function(concatenate_inputs(descriptor[None], probabilities))
        return logits, compute_ambiguity(logits, probabilities, self.uncertainty_weight)[0]

    def get_review_reason(
        self, descriptor: np.ndarray, classes: list[str], class_scores: dict[str, float]
    ) -> Reason | None:
        """Return the virtual class of an image with its candidate real classes, if it is in one."""
        probabilities = np.array([[class_scores[name] for name in classes]])
        logits, ambiguity = self.score_image(descriptor, probabilities)
        if not ambiguity > self.threshold:
            return None
        index = int(logits[0, len(classes) :].argmax())
        candidates = {*self.real_classes[index], max(class_scores, key=class_scores.__getitem__)}
        ranked = sorted(candidates, key=lambda name: (-class_scores[name], name))
        listed = ranked[:2] + [name for name in ranked[2:] if class_scores[name] >= self.min_candidate_score]
        return Reason(
            ReasonCode.VIRTUAL_CLASS,
            {"virtual_class": self.virtual_classes[index], "classes": " or ".join(listed)},
        )


def concatenate_inputs(descriptors: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    return np.concatenate([descriptors, np.sqrt(probabilities)], 1, dtype=np.float32)


def compute_ambiguity(
    logits: np.ndarray, probabilities: np.ndarray, uncertainty_weight: float = UNCERTAINTY_WEIGHT
) -> np.ndarray:
    """Return (N,): top virtual logit - top real logit + weighted best-versus-second uncertainty.

    `logits` is (N, C + V), and `probabilities` is (N, C) from the model's own classifier.
    """
    class_count = probabilities.shape[1]
    second, first = np.sort(probabilities)[:, -2:].T
    margins = logits[:, class_count:].max(1) - logits[:, :class_count].max(1)
    return margins + uncertainty_weight * (1 - first + second)
