"""Kernel ridge classification with a Nyström basis, solved in closed form."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from blemish.serialization.schema import declare_schema

ALPHA = 0.01
GAMMA = 0.7
MAX_LANDMARKS = 1536  # bounds the inference time for any number of training images
CHUNK_SIZE = 4096
MIN_BLOCK_DEVIATION = 0.02  # avoids amplifying rounding noise in a nearly constant block


@declare_schema("kernel_ridge_classifier", "mean scale landmarks coefficients gamma")
@dataclass(frozen=True, eq=False)
class KernelRidgeClassifier:
    """Class-balanced ridge regression onto centered one-hot targets, with k(a, b) = exp(gamma (cos - 1))."""

    mean: np.ndarray  # (D,)
    scale: np.ndarray  # (D,)
    landmarks: np.ndarray  # (M, D) unit vectors
    coefficients: np.ndarray  # (M, C)
    gamma: float = GAMMA

    @classmethod
    def fit(
        cls,
        descriptors: np.ndarray,
        labels: np.ndarray,
        class_count: int,
        blocks: list[tuple[int, float]],
        max_landmarks: int = MAX_LANDMARKS,
    ) -> Self:
        """Solve for the coefficients.

        Parameters
        ----------
        descriptors : ndarray of shape (N, D)
            Earlier rows of each class become landmarks first.
        labels : ndarray of shape (N,)
            Class indices below `class_count`.
        blocks : list of (dimension, weight)
            The blocks of a descriptor, which are standardized separately.
        """
        mean = descriptors.mean(0, dtype=np.float32)
        scale = compute_block_scales(descriptors, blocks)
        landmarks = normalize_descriptors(descriptors[select_balanced(labels, max_landmarks)], mean, scale)

        counts = np.bincount(labels, minlength=class_count)
        sample_weights = (len(labels) / np.count_nonzero(counts)) / counts[labels]
        gram = ALPHA * _compute_kernel(landmarks, landmarks, GAMMA) + 1e-6 * np.eye(len(landmarks))
        right_side = np.zeros((len(landmarks), class_count))
        for start in range(0, len(labels), CHUNK_SIZE):
            rows = slice(start, start + CHUNK_SIZE)
            root_weights = np.sqrt(sample_weights[rows, None])
            vectors = normalize_descriptors(descriptors[rows], mean, scale)
            kernel = root_weights * _compute_kernel(vectors, landmarks, GAMMA)
            gram += kernel.T @ kernel
            right_side += kernel.T @ (root_weights * (np.eye(class_count)[labels[rows]] - 1 / class_count))
        return cls(mean, scale, landmarks, np.linalg.solve(gram, right_side))

    def decision_function(self, descriptors: np.ndarray) -> np.ndarray:
        """Map (N, D) `descriptors` to (N, C) values, about 1 higher for the true class than for others."""
        vectors = normalize_descriptors(descriptors, self.mean, self.scale)
        return _compute_kernel(vectors, self.landmarks, self.gamma) @ self.coefficients


def compute_block_scales(descriptors: np.ndarray, blocks: list[tuple[int, float]]) -> np.ndarray:
    """Return (D,) factors that make the total standard deviation of each block equal to its weight."""
    dimensions, weights = zip(*blocks, strict=True)
    starts = np.cumsum([0, *dimensions[:-1]])
    deviations = np.sqrt(np.add.reduceat(descriptors.var(0, dtype=np.float32), starts))
    return np.repeat(weights / np.maximum(deviations, MIN_BLOCK_DEVIATION), dimensions).astype(np.float32)


def normalize_descriptors(descriptors: np.ndarray, mean: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Center, scale and L2-normalize (N, D) `descriptors`."""
    centered = (descriptors - mean) * scale
    return centered / np.maximum(np.linalg.norm(centered, axis=1, keepdims=True), 1e-6)


def select_balanced(labels: np.ndarray, max_count: int) -> np.ndarray:
    """Return up to `max_count` row indices, round-robin over the classes in (N,) `labels`."""
    ranks = np.empty(len(labels), int)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        ranks[rows] = np.arange(len(rows))
    return np.argsort(ranks, kind="stable")[:max_count]


def _compute_kernel(vectors: np.ndarray, landmarks: np.ndarray, gamma: float) -> np.ndarray:
    exponents = vectors @ landmarks.T
    exponents -= 1
    exponents *= gamma
    return np.exp(exponents, out=exponents).astype(np.float64)  # the linear system needs float64
