"""Random and uncertainty-sampling query strategies, and that of the yarn-package paper."""

import numpy as np
from scipy.special import entr
from sklearn.cluster import MiniBatchKMeans
from sklearn.metrics import pairwise_distances_argmin

from blemish.curation.pool import Pool

MARGIN_EPSILON = 1e-3
MAX_CLUSTERED_COUNT = 10_000


def query_random(pool: Pool, count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(pool.open)[:count]


def query_entropy(pool: Pool, count: int, rng: np.random.Generator) -> np.ndarray:
    """Select the rows with the highest predictive entropy; random until two classes have labels."""
    if not pool.can_classify:
        return query_random(pool, count, rng)
    return _select_top(pool, entr(pool.predict_proba(pool.open)).sum(1), count)


def query_margin(pool: Pool, count: int, rng: np.random.Generator) -> np.ndarray:
    """Select the rows with the smallest best-versus-second-best margin; random until two classes."""
    if not pool.can_classify:
        return query_random(pool, count, rng)
    return _select_top(pool, -compute_margins(pool.predict_proba(pool.open)), count)


def query_margin_diversity(pool: Pool, count: int, rng: np.random.Generator) -> np.ndarray:
    """Select by min-max scaled mean symmetric KL divergence divided by the margin, as in the paper.

    Until two classes have labels, select the row nearest to each of `count` k-means centroids.
    """
    if not pool.can_classify:
        rows = query_random(pool, max(MAX_CLUSTERED_COUNT, count), rng)
        embeddings = pool.get_embeddings(rows)
        centroids = MiniBatchKMeans(count, n_init=3, random_state=pool.seed).fit(embeddings).cluster_centers_
        nearest = rows[pairwise_distances_argmin(centroids, embeddings)]
        return np.array([*dict.fromkeys([*nearest, *rows])])[:count]
    probabilities = pool.predict_proba(pool.open)
    diversity = compute_mean_divergence(probabilities)
    scaled_diversity = (diversity - diversity.min()) / max(np.ptp(diversity), 1e-12)
    return _select_top(pool, scaled_diversity / (compute_margins(probabilities) + MARGIN_EPSILON), count)


def compute_margins(probabilities: np.ndarray) -> np.ndarray:
    """Return the (N,) difference between the two highest of (N, C) `probabilities`."""
    second, best = np.partition(probabilities, -2, axis=1)[:, -2:].T
    return best - second


def compute_mean_divergence(probabilities: np.ndarray) -> np.ndarray:
    """Return the (N,) mean symmetric KL divergence of each row from the others, in O(N C) time."""
    log_probabilities = np.log(probabilities + 1e-12)
    negative_entropy = (probabilities * log_probabilities).sum(1)
    row_count = len(probabilities)
    total = (
        row_count * negative_entropy
        + negative_entropy.sum()
        - probabilities @ log_probabilities.sum(0)
        - log_probabilities @ probabilities.sum(0)
    )
    return total / max(row_count - 1, 1)


def _select_top(pool: Pool, utilities: np.ndarray, count: int) -> np.ndarray:
    return pool.open[np.argsort(-utilities, kind="stable")[:count]]
