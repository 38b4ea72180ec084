"""A two-dimensional t-SNE embedding of images."""

import numpy as np
from sklearn.manifold import TSNE
from sklearn.neighbors import KNeighborsRegressor

MAX_TSNE_SAMPLE_COUNT = 1500


def draw_map(vectors: np.ndarray, seed: int = 0) -> np.ndarray:
    """Embed vectors in the unit square.

    t-SNE runs on at most `MAX_TSNE_SAMPLE_COUNT` rows; the others are interpolated from their neighbors.

    Parameters
    ----------
    vectors : ndarray of shape (N, D)
    seed : int

    Returns
    -------
    ndarray of shape (N, 2)
        Coordinates in [0, 1]; random if there are fewer than 4 rows or all rows are equal.
    """
    rng = np.random.default_rng(seed)
    vectors = vectors.astype(np.float32)
    if len(vectors) < 4 or not np.ptp(vectors, axis=0).any():
        return rng.random((len(vectors), 2))
    sample = vectors[rng.permutation(len(vectors))[:MAX_TSNE_SAMPLE_COUNT]]
    tsne = TSNE(perplexity=min(30, (len(sample) - 1) / 3), max_iter=500, random_state=seed)
    points = (
        KNeighborsRegressor(3, weights="distance").fit(sample, tsne.fit_transform(sample)).predict(vectors)
    )
    return (points - points.min(0)) / np.maximum(np.ptp(points, axis=0), 1e-9)
