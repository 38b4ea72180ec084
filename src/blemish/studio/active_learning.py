"""Predictions, the labelling queue and the learning curve, from a classifier on cached embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from blemish.api.pools import build_pool, load_project_features
from blemish.curation.label_issues import find_label_issues
from blemish.curation.learning_curve import LearningCurvePoint, compute_learning_curve
from blemish.curation.mapping import draw_map
from blemish.curation.pool_features import PoolFeatures
from blemish.curation.suggesting import query_pool
from blemish.project.store import Store
from blemish.teaching.extractor_setup import detect_bit_depth

QUEUE_LENGTH = 30
MAX_CURVE_STALENESS = 0.02  # fraction of the labels that may change before the curve is recomputed


@dataclass(frozen=True, eq=False)
class ProjectEmbeddings:
    """The embeddings of a project's images. `image_ids` has the id of each row, in ascending order."""

    table: PoolFeatures
    image_ids: np.ndarray
    bit_depth: int | None

    @classmethod
    def from_project(cls, store: Store, device: str) -> Self | None:
        """Return None for a project without images."""
        records = store.photos()
        if not records:
            return None
        samples = [record.as_sample() for record in records]
        table = load_project_features(store, samples, store.get_settings().get("preset"), device)
        image_ids = np.array([record.id for record in records])[table.indices]
        return cls(table, image_ids, detect_bit_depth(samples))

    def find_rows(self, image_ids: Sequence[int]) -> np.ndarray:
        """Return the row of each id, or -1 for an image without embeddings."""
        rows = np.searchsorted(self.image_ids, image_ids).clip(max=len(self.image_ids) - 1)
        return np.where(self.image_ids[rows] == image_ids, rows, -1)

    def project_to_plane(self, image_ids: Sequence[int]) -> np.ndarray:
        """Return (N, 2) map coordinates in [0, 1]. Region embeddings have half the weight of image ones."""
        rows = self.find_rows(image_ids)
        return draw_map(
            np.hstack([self.table.image_embeddings[rows], self.table.region_embeddings[rows] / 2])
        )


class ActiveLearner:
    """The classifier for one snapshot of the labels. `queue` holds the ids of the images to label next."""

    def __init__(self, store: Store, embeddings: ProjectEmbeddings) -> None:
        self.embeddings = embeddings
        labels = store.get_labels()
        names, step_ids = zip(
            *(labels.get(image_id, ("", 0)) for image_id in embeddings.image_ids.tolist()), strict=True
        )
        skipped_rows = embeddings.find_rows(store.get_skipped_ids())
        self.pool, self.classes, self._label_order = build_pool(
            embeddings.table, names, 0, step_ids, skipped_rows[skipped_rows >= 0]
        )
        self.queue: list[int] = embeddings.image_ids[query_pool(self.pool, QUEUE_LENGTH)].tolist()

    def predict_labels(self, image_ids: Sequence[int]) -> dict[int, tuple[str, float]]:
        """Map the ids that have embeddings to their most probable class and its probability."""
        rows = self.embeddings.find_rows(image_ids)
        rows = rows[rows >= 0]
        if not self.pool.can_classify or not len(rows):
            return {}
        embedded_ids = self.embeddings.image_ids[rows].tolist()
        return {
            image_id: (self.classes[probabilities.argmax()], round(float(probabilities.max()), 3))
            for image_id, probabilities in zip(embedded_ids, self.pool.predict_proba(rows), strict=True)
        }

    def can_share_curve(self, other: ActiveLearner) -> bool:
        """Return whether the labels of `other` differ by at most `MAX_CURVE_STALENESS`."""
        if self.embeddings is not other.embeddings or self.classes != other.classes:
            return False
        changed_count = (self.pool.labels != other.pool.labels).sum()
        return bool(changed_count <= MAX_CURVE_STALENESS * len(self.pool.labelled))

    @cached_property
    def curve(self) -> list[LearningCurvePoint]:
        return compute_learning_curve(self.pool, self._label_order)

    @cached_property
    def label_issues(self) -> dict[int, str]:
        """The predicted class for each image id whose label is probably wrong, most suspect first."""
        return {
            int(self.embeddings.image_ids[issue.row]): self.classes[issue.predicted_class]
            for issue in find_label_issues(self.pool)
        }
