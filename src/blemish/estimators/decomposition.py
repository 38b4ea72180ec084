"""PCA and k-means from libraries that are imported at first use, because inference does not need them."""

import warnings
from typing import Any

import numpy as np

K_MEANS_ITERATIONS = 8


def fit_pca(samples: np.ndarray, max_component_count: int) -> Any:
    """Return a `sklearn.decomposition.PCA` fitted to (N, D) `samples`."""
    from sklearn.decomposition import PCA

    with np.errstate(invalid="ignore", divide="ignore"):  # the explained variance of identical rows is 0 / 0
        return PCA(min(max_component_count, *samples.shape), svd_solver="covariance_eigh").fit(samples)


def compute_principal_axes(samples: np.ndarray, max_count: int) -> np.ndarray:
    """Return the top (max_count, D) axes of (N, D) `samples`; ten times as fast as a `PCA` for a small D."""
    from scipy.linalg import eigh

    centered = samples - samples.mean(0)
    last = samples.shape[1] - 1
    return eigh(centered.T @ centered, subset_by_index=(max(last + 1 - max_count, 0), last))[1].T


def fit_k_means(samples: np.ndarray, cluster_count: int, seed: int) -> Any:
    """Return a `sklearn.cluster.KMeans` fitted to (N, D) `samples`."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # about identical rows
        return KMeans(
            cluster_count, init="random", n_init=1, max_iter=K_MEANS_ITERATIONS, random_state=seed
        ).fit(samples)
