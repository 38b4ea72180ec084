"""Anomaly scoring by the distance to k-means centroids of normal patches in their principal subspace.

Unlike a memory bank of patches, centroids average out noise, and one unusual patch in a good image
cannot make a similar defect normal.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from blemish.estimators.decomposition import fit_k_means, fit_pca
from blemish.features.patches import INT8_SCALE, PatchSet, sample_patches, split_chunks
from blemish.serialization.schema import declare_schema

COMPONENT_COUNT = 32
MAX_CENTROIDS = 512
MIN_PATCHES_PER_CENTROID = 4
COARSE_CENTROID_COUNT = 16
CLUSTER_SCALE_EXPONENT = 0.75
MAX_FIT_PATCHES = 32768


@declare_schema(
    "centroid_scorer",
    "mean components centroids coarse_centroids cluster_scales false_positive_patches false_positive_scale",
)
@dataclass(frozen=True, eq=False)
class CentroidScorer:
    mean: np.ndarray  # (P,)
    components: np.ndarray  # (P, K) orthonormal principal components
    centroids: np.ndarray  # (M, K)
    coarse_centroids: np.ndarray  # (Z, P) broad types of patch, such as edge or plain surface
    cluster_scales: np.ndarray  # (Z,) at least 1; divides distances in types that vary among good parts
    false_positive_patches: np.ndarray  # (E, P) int8, from false alarms; only formats 1 and 2 have any
    false_positive_scale: float = 1.2  # divides distances to those, which are noisier than centroids

    @classmethod
    def fit(cls, frames: Sequence[PatchSet], seed: int) -> Self:
        """Fit to the patches of good `frames`, with all `cluster_scales` at 1."""
        patches = sample_patches(frames, MAX_FIT_PATCHES, seed)
        pca = fit_pca(patches.astype(np.float32), COMPONENT_COUNT)
        reduced = pca.transform(patches.astype(np.float32))
        centroids = fit_k_means(
            reduced, int(np.clip(len(patches) // MIN_PATCHES_PER_CENTROID, 1, MAX_CENTROIDS)), seed
        ).cluster_centers_
        coarse = pca.inverse_transform(
            fit_k_means(centroids, min(COARSE_CENTROID_COUNT, len(centroids)), seed).cluster_centers_
        )
        components = np.ascontiguousarray(pca.components_.T)
        return cls(pca.mean_, components, centroids, coarse, np.ones(len(coarse), np.float32), patches[:0])

    def score_patches(self, patches: np.ndarray, positions: np.ndarray | None = None) -> np.ndarray:
        """Map (N, P) int8 `patches` to (N,) anomaly scores, wherever they lie."""
        return np.concatenate([self._score_chunk(chunk) for chunk in split_chunks(patches)])

    def fit_cluster_scales(self, patches: Sequence[np.ndarray], scores: Sequence[np.ndarray]) -> np.ndarray:
        """Return `cluster_scales` from each good image's (N, P) `patches` and (N,) out-of-fold `scores`."""
        clusters = [self._assign_clusters(image_patches) for image_patches in patches]
        upper_scores = np.zeros(len(self.coarse_centroids), np.float32)
        for cluster in range(len(self.coarse_centroids)):
            quantiles = [
                np.quantile(image_scores[image_clusters == cluster], 0.95)
                for image_clusters, image_scores in zip(clusters, scores, strict=True)
                if cluster in image_clusters
            ]
            # A cluster that occurs in few images may be a defect among them, and is not scaled.
            if len(quantiles) >= max(3, len(patches) / 3):
                upper_scores[cluster] = np.quantile(quantiles, 0.75, method="lower")
        median = np.median(upper_scores[np.concatenate(clusters)])
        if not median > 0:
            return np.ones_like(upper_scores)
        return np.maximum(upper_scores / median, 1) ** CLUSTER_SCALE_EXPONENT

    def _score_chunk(self, patches: np.ndarray) -> np.ndarray:
        centered = patches - self.mean
        scores = _compute_nearest_distances(centered, centered @ self.components, self.centroids)
        scores /= np.take_along_axis(self.cluster_scales, self._assign_clusters(patches), 0)
        if len(self.false_positive_patches):
            distances = _compute_nearest_distances(
                centered, centered, self.false_positive_patches - self.mean
            )
            scores = np.minimum(scores, distances / self.false_positive_scale)
        return scores

    def _assign_clusters(self, patches: np.ndarray) -> np.ndarray:
        return _compute_partial_distances(patches, self.coarse_centroids).argmin(1)


def _compute_partial_distances(points: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return (N, M) squared distances, minus the squared norm of each point."""
    distances = points @ (-2 * references.T)
    distances += np.vecdot(references, references)
    return distances


def _compute_nearest_distances(
    points: np.ndarray, projected: np.ndarray, references: np.ndarray
) -> np.ndarray:
    """Return the full-space distance to the nearest of `references`, in whose basis `projected` is."""
    squared = np.vecdot(points, points) + _compute_partial_distances(projected, references).min(1)
    return np.sqrt(np.maximum(squared, 0)) / INT8_SCALE
