"""Matched filters that steer region pooling toward patches that resemble a taught defect.

A faint defect is often not the most anomalous patch of its frame. Each class gets a filter, whitened by
the covariance of normal patches. The responses weight the pooling for classification, and never change
an anomaly score.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from blemish.features.patches import INT8_SCALE, sample_centered, split_chunks
from blemish.serialization.schema import declare_schema

MAX_FIT_PATCHES = 8192
SHRINKAGE = 0.5  # relative to the mean variance
RESPONSE_DEVIATION = 0.06  # on normal patches, in units of the anomaly map


@declare_schema("matched_filter_bank", "filters offsets fade_below")
@dataclass(frozen=True, eq=False)
class MatchedFilterBank:
    filters: np.ndarray  # (P, K)
    offsets: np.ndarray  # (K,) the mean response of normal patches
    fade_below: float = 0.5  # responses fade linearly to 0 under this anomaly score

    def compute_attention(self, patches: np.ndarray, anomaly_map: np.ndarray) -> np.ndarray:
        """Add the highest filter response of (..., P) int8 `patches` to their (...) `anomaly_map`."""
        chunks = split_chunks(patches.reshape(anomaly_map.size, -1))
        responses = np.concatenate([(chunk @ self.filters - self.offsets).max(1) for chunk in chunks])
        fade = np.minimum(anomaly_map / self.fade_below, 1)
        return np.maximum(anomaly_map + responses.reshape(anomaly_map.shape) * fade, 0)


@dataclass(frozen=True, eq=False)
class NormalPatchCovariance:
    mean: np.ndarray  # (P,)
    covariance: np.ndarray  # (P, P)
    precision: np.ndarray  # (P, P) the inverse of the shrunk covariance

    @classmethod
    def fit(cls, patches: np.ndarray) -> Self:
        """Estimate from the (N, P) int8 `patches` of good images."""
        sample, mean = sample_centered(patches, MAX_FIT_PATCHES, seed=0)
        identity = np.eye(len(mean))
        covariance = sample.T @ sample / len(sample) + identity / 12  # plus quantization noise
        shrunk = covariance + SHRINKAGE * covariance.diagonal().mean() * identity
        return cls(mean, covariance, np.linalg.inv(shrunk))

    def fit_filters(self, embeddings: np.ndarray, labels: np.ndarray) -> MatchedFilterBank | None:
        """Fit one filter per class to (N, P) region `embeddings` of defects. Return None if N is 0."""
        if not len(embeddings):
            return None
        class_means = np.array([embeddings[labels == label].mean(0) for label in np.unique(labels)])
        filters = self.precision @ (INT8_SCALE * class_means - self.mean).T
        filters *= RESPONSE_DEVIATION / np.sqrt((filters * (self.covariance @ filters)).sum(0) + 1e-12)
        return MatchedFilterBank(filters.astype(np.float32), (self.mean @ filters).astype(np.float32))
