"""Anomaly scoring by the residual to the nearest of several local PCA subspaces of normal patches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from blemish.estimators.decomposition import compute_principal_axes, fit_k_means, fit_pca
from blemish.features.patches import PatchSet, dequantize_int8, sample_patches, split_chunks
from blemish.serialization.schema import declare_schema

COMPONENT_COUNT = 128  # of the global PCA, in which the local subspaces lie
MAX_CLUSTER_COUNT = 64
SUBSPACE_RANK = 12
MIN_PATCHES_PER_DIMENSION = 4  # limits the rank of a small cluster, and the number of clusters
IN_SUBSPACE_WEIGHT = 0.1  # above 0, so that a subspace is bounded
MAX_SAMPLE_COUNT = 16384
POSITION_SIGMA = 1.5  # grid cells
MIN_POSITION_PROBABILITY = 0.01
MAX_POSITION_IMAGE_COUNT = 32
MAX_POSITION_CELLS = 2048  # a larger grid is a tiled frame, whose overview models position instead


@declare_schema("subspace_mixture_scorer", "mean components centroids bases position_penalties")
@dataclass(frozen=True, eq=False)
class SubspaceMixtureScorer:
    """score² = min over clusters of (squared residual to the cluster's subspace + position penalty).

    A cluster is penalized at positions where good images rarely show it, so a missing or misplaced
    component is anomalous although its patches occur elsewhere. In a texture the penalties are near 0.
    """

    mean: np.ndarray  # (P,)
    components: np.ndarray  # (P, D)
    centroids: np.ndarray  # (K, D)
    bases: np.ndarray  # (K, rank, D) orthogonal rows of length sqrt(1 - IN_SUBSPACE_WEIGHT), or 0
    position_penalties: np.ndarray  # (rows, columns, K) over the frame

    @classmethod
    def fit(cls, frames: Sequence[PatchSet], seed: int) -> Self:
        """Fit to the patches of good `frames`."""
        samples = dequantize_int8(sample_patches(frames, MAX_SAMPLE_COUNT, seed))
        pca = fit_pca(samples, COMPONENT_COUNT)
        reduced = pca.transform(samples)
        cluster_count = int(
            np.clip(len(samples) // (MIN_PATCHES_PER_DIMENSION * SUBSPACE_RANK), 1, MAX_CLUSTER_COUNT)
        )
        k_means = fit_k_means(reduced, cluster_count, seed)
        bases = np.zeros((cluster_count, SUBSPACE_RANK, reduced.shape[1]), np.float32)
        for cluster, basis in enumerate(bases):
            members = reduced[k_means.labels_ == cluster]
            if rank := min(SUBSPACE_RANK, len(members) // MIN_PATCHES_PER_DIMENSION):
                directions = compute_principal_axes(members, rank)
                basis[: len(directions)] = directions * np.sqrt(1 - IN_SUBSPACE_WEIGHT)
        components = np.ascontiguousarray(pca.components_.T)
        scorer = cls(
            pca.mean_,
            components,
            k_means.cluster_centers_,
            bases,
            np.zeros((1, 1, cluster_count), np.float32),
        )

        positioned = [
            frame for frame in frames if frame.is_complete and np.prod(frame.grid_shape) <= MAX_POSITION_CELLS
        ]
        if not positioned:
            return scorer
        indices = np.random.default_rng(seed).permutation(len(positioned))[:MAX_POSITION_IMAGE_COUNT]
        return replace(
            scorer, position_penalties=scorer._fit_penalties([positioned[index] for index in indices])
        )

    def score_patches(self, patches: np.ndarray, positions: np.ndarray | None = None) -> np.ndarray:
        """Map (N, P) int8 `patches` at (N, 2) fractional `positions` to (N,) anomaly scores."""
        residuals = self._compute_residuals(patches)
        if positions is not None:
            rows, columns = (positions * self.position_penalties.shape[:2]).astype(int).T
            residuals += self.position_penalties[rows, columns]
        return np.sqrt(np.maximum(residuals.min(1), 0))

    def _compute_residuals(self, patches: np.ndarray) -> np.ndarray:
        """Return the (N, K) squared residuals."""
        linear_terms, constant_terms = self._expanded_terms
        flat_bases = self.bases.reshape(-1, self.bases.shape[2])
        chunks = []
        for chunk in split_chunks(patches):
            centered = dequantize_int8(chunk)
            centered -= self.mean
            reduced = (centered @ self.components).T
            # With the patches along the last axis, each sum over the rank adds contiguous rows.
            coordinates = (flat_bases @ reduced).reshape(*self.bases.shape[:2], -1)
            residuals = linear_terms @ reduced + constant_terms + np.vecdot(centered, centered)
            chunks.append(residuals - np.einsum("krn,krn->kn", coordinates, coordinates))
        return np.concatenate(chunks, 1).T

    @cached_property
    def _expanded_terms(self) -> tuple[np.ndarray, np.ndarray]:
        """The (K, D) linear and (K, 1) constant terms in x of |x - c|² - |B (x - c)|²."""
        orthogonal = self.centroids - np.vecmat(np.matvec(self.bases, self.centroids), self.bases)
        return -2 * orthogonal, np.vecdot(orthogonal, self.centroids)[:, None]

    def _fit_penalties(self, frames: Sequence[PatchSet]) -> np.ndarray:
        """Return negative log frequencies, scaled to at most the median squared residual."""
        counts = np.zeros((*frames[0].grid_shape, len(self.centroids)), np.float32)
        best_residuals = []
        for frame in frames:
            assert frame.positions is not None
            residuals = self._compute_residuals(frame.patches)
            rows, columns = (frame.positions * counts.shape[:2]).astype(int).T
            np.add.at(counts, (rows, columns, residuals.argmin(1)), 1)
            best_residuals.append(residuals.min(1))
        density = cv2.GaussianBlur(counts, (0, 0), POSITION_SIGMA, borderType=cv2.BORDER_REFLECT).reshape(
            counts.shape
        )
        frequencies = np.maximum(density / (density.max(2, keepdims=True) + 1e-12), MIN_POSITION_PROBABILITY)
        max_penalty = max(np.median(np.concatenate(best_residuals)), 0)
        return (max_penalty * np.log(frequencies) / np.log(MIN_POSITION_PROBABILITY)).astype(np.float32)
