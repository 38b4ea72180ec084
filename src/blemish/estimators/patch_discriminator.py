"""Learns from a few defect examples which patches are defective."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from blemish.features.patches import dequantize_int8, split_chunks
from blemish.serialization.schema import declare_schema

POSITIVES_PER_IMAGE = 8
RANDOM_NEGATIVE_COUNT = 3000
HARD_NEGATIVE_COUNT = 768
REGULARIZATION = 333
ANOMALY_INPUT_DEVIATION = 3.0  # where that of a feature channel is 1


@declare_schema("patch_discriminator", "weights anomaly_weight bias")
@dataclass(frozen=True, eq=False)
class PatchDiscriminator:
    """Logistic regression on a patch's features and its anomaly score."""

    weights: np.ndarray  # (P,)
    anomaly_weight: float
    bias: float

    @classmethod
    def fit(
        cls, patches: Sequence[np.ndarray], scores: Sequence[np.ndarray], is_defect: np.ndarray, seed: int
    ) -> Self:
        """Fit to good and defective images.

        Parameters
        ----------
        patches : sequence of ndarray of shape (N, P), int8
            For a defect with a mask or box, only the patches that it touches.
        scores : sequence of ndarray of shape (N,)
            Out-of-fold anomaly scores. The highest patches are the positives, or the hard negatives.
        is_defect : ndarray of shape (n_images,), bool
        """
        from sklearn.linear_model import LogisticRegression  # slow to import, and not needed for inference

        rng = np.random.default_rng(seed)
        good_count = np.count_nonzero(~is_defect)
        inputs = []
        for image_patches, image_scores, defective in zip(patches, scores, is_defect, strict=True):
            rows = np.argsort(-image_scores)[
                : POSITIVES_PER_IMAGE if defective else -(-HARD_NEGATIVE_COUNT // good_count)
            ]
            if not defective:
                rows = np.append(
                    rows, rng.permutation(len(image_scores))[: -(-RANDOM_NEGATIVE_COUNT // good_count)]
                )
            inputs.append(np.column_stack([dequantize_int8(image_patches[rows]), image_scores[rows]]))
        samples = np.concatenate(inputs)
        labels = np.repeat(is_defect, [len(rows) for rows in inputs])
        mean = samples[~labels].mean(0)
        variances = samples[~labels].var(0) + 1e-9
        # One scale for all channels keeps nearly constant ones from being amplified.
        scales = np.full_like(mean, variances[:-1].mean() ** -0.5)
        scales[-1] = ANOMALY_INPUT_DEVIATION * variances[-1] ** -0.5
        model = LogisticRegression(alpha=REGULARIZATION, class_weight="balanced", tol=1e-3, max_iter=300)
        weights = (model.fit((samples - mean) * scales, labels).coef_[0] * scales).astype(np.float32)
        return cls(weights[:-1], float(weights[-1]), float(model.intercept_[0] - weights @ mean))

    def decision_function(self, patches: np.ndarray, anomaly_scores: np.ndarray) -> np.ndarray:
        """Map (N, P) int8 `patches` and their (N,) `anomaly_scores` to (N,) logits."""
        products = np.concatenate([dequantize_int8(chunk) @ self.weights for chunk in split_chunks(patches)])
        return products + self.anomaly_weight * anomaly_scores + self.bias
