"""scikit-activeml's query strategies, on the embeddings of Blemish's pool."""

import numpy as np
from skactiveml.classifier import SklearnClassifier
from skactiveml.pool import Clue, TypiClust, UncertaintySampling
from sklearn.linear_model import LogisticRegression

from blemish.curation.pool import UNLABELLED, Pool


def query_margin(pool: Pool, count: int) -> np.ndarray:
    if not pool.can_classify:
        return query_random(pool, count)
    rows, embeddings, labels = _get_candidates(pool)
    strategy = UncertaintySampling("margin_sampling", random_state=pool.seed, missing_label=UNLABELLED)
    return rows[strategy.query(embeddings, labels, _create_classifier(pool), batch_size=count)]


def query_typiclust(pool: Pool, count: int) -> np.ndarray:
    rows, embeddings, labels = _get_candidates(pool)
    strategy = TypiClust(
        random_state=pool.seed, cluster_algo_dict={"random_state": pool.seed}, missing_label=UNLABELLED
    )
    return rows[strategy.query(embeddings, labels, batch_size=count)]


def query_clue(pool: Pool, count: int) -> np.ndarray:
    """Uncertainty-weighted clustering, the strategy closest to Blemish's default."""
    rows, embeddings, labels = _get_candidates(pool)
    strategy = Clue(random_state=pool.seed, missing_label=UNLABELLED)
    return rows[strategy.query(embeddings, labels, _create_classifier(pool), batch_size=count)]


def query_random(pool: Pool, count: int) -> np.ndarray:
    """Uniform sampling that does not exclude near-duplicates."""
    rows = np.setdiff1d(np.flatnonzero(pool.labels == UNLABELLED), pool.skipped)
    return np.random.default_rng([pool.seed, len(pool.labelled)]).permutation(rows)[:count]


def _get_candidates(pool: Pool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows = np.setdiff1d(np.arange(len(pool.labels)), pool.skipped)
    return rows, pool.get_embeddings(rows), pool.labels[rows]


def _create_classifier(pool: Pool) -> SklearnClassifier:
    return SklearnClassifier(
        LogisticRegression(alpha=0.01, max_iter=300), classes=pool.classes, missing_label=UNLABELLED
    )
