"""A stopping criterion for active learning.

Queried images are the hard ones, so accuracy on them is a biased estimate for the pool. The criterion is
instead the stability of the pool's predictions (Bloodgood and Vijay-Shanker, 2009).
"""

from dataclasses import dataclass, replace

import numpy as np

from blemish.curation.pool import UNLABELLED, Pool

MAX_POINT_COUNT = 8
MIN_STEP_SIZE = 10  # labels between points
MAX_PREDICTED_COUNT = 2000
CONVERGENCE_TOLERANCE = 0.02
CONVERGENCE_WINDOW = 2  # consecutive points within the tolerance


@dataclass(frozen=True)
class LearningCurvePoint:
    labels: int  # label count
    classes: int  # class count
    expected_accuracy: float  # mean confidence over the pool
    changed: float | None  # class-balanced fraction of predictions that differ from the previous point's


def compute_learning_curve(pool: Pool, label_order: np.ndarray) -> list[LearningCurvePoint]:
    """Refit the pool's classifier on growing prefixes of `label_order`, the labelled rows by label time."""
    rows = np.random.default_rng(0).permutation(len(pool.labels))[:MAX_PREDICTED_COUNT]
    step_size = max(MIN_STEP_SIZE, len(label_order) // MAX_POINT_COUNT)
    previous_predictions = None
    points = []
    for label_count in reversed(range(len(label_order), 0, -step_size)[:MAX_POINT_COUNT]):
        labels = np.full_like(pool.labels, UNLABELLED)
        labels[label_order[:label_count]] = pool.labels[label_order[:label_count]]
        partial_pool = replace(pool, labels=labels)
        if not partial_pool.can_classify:
            continue
        probabilities = partial_pool.predict_proba(rows)
        predictions = partial_pool.classes[probabilities.argmax(1)]
        changed = None
        if previous_predictions is not None:
            differs = previous_predictions != predictions
            changed = float(
                np.mean([differs[predictions == label].mean() for label in np.unique(predictions)])
            )
        mean_confidence = float(probabilities.max(1).mean())
        points.append(LearningCurvePoint(label_count, len(partial_pool.classes), mean_confidence, changed))
        previous_predictions = predictions
    return points


def has_converged(points: list[LearningCurvePoint]) -> bool:
    """Return whether `changed` is below `CONVERGENCE_TOLERANCE` at the last `CONVERGENCE_WINDOW` points."""
    changes = [point.changed for point in points[-CONVERGENCE_WINDOW:]]
    return len(changes) == CONVERGENCE_WINDOW and all(
        change is not None and change < CONVERGENCE_TOLERANCE for change in changes
    )
