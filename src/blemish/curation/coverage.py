"""The default query strategy: variance reduction over uncertain images, plus anomalous images."""

import numpy as np
from sklearn.preprocessing import normalize

from blemish.curation.pool import Pool
from blemish.curation.uncertainty import compute_margins
from blemish.model_selection.thresholds import detect_outliers

# Variance reduction
MAX_CANDIDATE_COUNT = 1000  # a larger pool is subsampled
MAX_OBSERVED_COUNT = 500
KERNEL_GAMMA = 1.0  # the kernel is exp(KERNEL_GAMMA * (cosine similarity - 1))
NOISE_VARIANCE = 0.05
MIN_WEIGHT = 0.02  # of an image that is classified with certainty

# Anomaly sampling
MAX_ANOMALY_CANDIDATE_COUNT = 1000
MAX_INITIAL_ANOMALY_FRACTION = 0.4
TYPICAL_SCORE_QUANTILE = 0.8  # images up to this quantile of the anomaly score are typical
MIN_TYPICAL_LABEL_COUNT = 4
REDUNDANCY_PENALTY = 0.35
REDUNDANCY_EXPONENT = 1.5
MAJORITY_FRACTION_RANGE = (0.6, 0.95)  # maps linearly to an anomaly fraction from 0 to 1


def query_coverage(pool: Pool, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `count` rows, divided between anomaly sampling and variance reduction by class imbalance."""
    anomaly_fraction = _compute_anomaly_fraction(pool, count)
    anomalous = select_anomalous(pool, round(anomaly_fraction * count))
    informative = select_informative(pool, count - len(anomalous), anomalous, rng)
    return np.concatenate([anomalous, informative] if anomaly_fraction > 0.5 else [informative, anomalous])


def select_informative(pool: Pool, count: int, selected: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Greedily select the rows that most reduce a Gaussian process's weighted posterior variance.

    An image's weight is ``MIN_WEIGHT + 1 - margin``. Labelled rows and `selected` rows count as observed.
    """
    if not count:
        return selected[:0]
    rows = np.setdiff1d(pool.open, selected)
    weights = (
        MIN_WEIGHT + 1 - compute_margins(pool.predict_proba(rows))
        if pool.can_classify
        else np.ones(len(rows))
    )
    candidate_limit = max(MAX_CANDIDATE_COUNT, 2 * count)
    if len(rows) > candidate_limit:
        rows = rows[rng.choice(len(rows), candidate_limit, replace=False, p=weights / weights.sum())]
        weights = np.ones(candidate_limit)
    observed = np.append(rng.permutation(pool.labelled)[:MAX_OBSERVED_COUNT], selected[:MAX_OBSERVED_COUNT])
    embeddings = normalize(pool.get_embeddings(np.append(rows, observed)))
    kernel = embeddings @ (KERNEL_GAMMA * embeddings.T) - KERNEL_GAMMA
    np.exp(kernel, out=kernel)
    size = len(rows)
    noise = np.float32(NOISE_VARIANCE) * np.eye(len(observed), dtype=np.float32)
    explained = kernel[:size, size:] @ np.linalg.solve(kernel[size:, size:] + noise, kernel[size:, :size])
    posterior_covariance = kernel[:size, :size] - explained
    return rows[_minimize_variance(posterior_covariance, weights.astype(np.float32), count)]


def _minimize_variance(covariance: np.ndarray, weights: np.ndarray, count: int) -> list[int]:
    """Each selection is a rank-one update of `covariance`, which is kept implicitly in `factors`."""
    selected: list[int] = []
    factors = np.zeros((count, len(weights)), np.float32)
    squared_covariance_sums = (weights @ np.square(covariance)).astype(float)
    variances = covariance.diagonal() + NOISE_VARIANCE
    for step in range(count):
        gains = squared_covariance_sums / variances
        gains[selected] = -np.inf
        best = int(gains.argmax())
        selected.append(best)
        previous = factors[:step]
        factor = (covariance[best] - previous[:, best] @ previous) / np.sqrt(variances[best])
        factors[step] = factor
        weighted = weights * factor
        cross_term = weighted @ covariance - (previous @ weighted) @ previous
        squared_covariance_sums += factor * (factor * (weighted @ factor) - 2 * cross_term)
        variances -= factor**2
    return selected


def select_anomalous(pool: Pool, count: int) -> np.ndarray:
    """Greedily select rows by anomaly score, penalizing regions similar to labelled or selected ones."""
    scores = pool.survey.oddness
    region_embeddings = pool.survey.region_embeddings
    # Without labels, only outliers of the anomaly score are candidates.
    limit = MAX_ANOMALY_CANDIDATE_COUNT if len(pool.labelled) else detect_outliers(scores)[pool.open].sum()
    rows = pool.open[np.argsort(-scores[pool.open], kind="stable")[: max(limit, count, 1)]]
    embeddings = normalize(region_embeddings[rows])
    relative_scores = scores[rows] / np.median(scores)
    if len(pool.labelled):
        max_similarity = (embeddings @ normalize(region_embeddings[pool.labelled]).T).max(1, initial=0)
    else:
        max_similarity = np.zeros(len(rows))
    selected: list[int] = []
    for _ in range(count):
        utilities = relative_scores * (1 - REDUNDANCY_PENALTY * max_similarity**REDUNDANCY_EXPONENT)
        utilities[selected] = -np.inf
        best = int(utilities.argmax())
        selected.append(best)
        max_similarity = np.maximum(max_similarity, embeddings @ embeddings[best])
    return rows[selected]


def _compute_anomaly_fraction(pool: Pool, count: int) -> float:
    """The fraction rises with the majority class's fraction of the labels of typical images."""
    scores = pool.survey.oddness
    typical_labels = pool.encoded_labels[scores[pool.labelled] <= np.quantile(scores, TYPICAL_SCORE_QUANTILE)]
    if len(typical_labels) < MIN_TYPICAL_LABEL_COUNT:
        return min(detect_outliers(scores)[pool.open].sum() / count, MAX_INITIAL_ANOMALY_FRACTION)
    majority_fraction = np.bincount(typical_labels).max() / len(typical_labels)
    return float(np.interp(majority_fraction, MAJORITY_FRACTION_RANGE, (0, 1)))
