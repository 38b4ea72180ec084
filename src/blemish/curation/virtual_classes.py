"""Algorithms that assign confusable images to virtual classes, one round per call."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np
from sklearn.neighbors import NearestNeighbors

from blemish.curation.confusion import Confusion
from blemish.inspector.model import Model
from blemish.teaching.ambiguity import embed_for_ambiguity, fit_virtual_classes

NEIGHBOR_COUNT = 8  # searched per misclassified image
MAX_MEAN_NEIGHBORS_PER_ERROR = 2  # made virtual
MIN_CLUSTER_SIZE = 6
MIN_CLUSTER_FRACTION = 0.2  # of all images with a virtual label
MAX_REAL_CLASSES_PER_CLUSTER = 6

VirtualLabels = list[str | None]  # one for each of the model's examples


def propose_by_neighbors(model: Model) -> VirtualLabels:
    """Label misclassified images and their least confident neighbors, within the review budget."""
    confusion = Confusion.from_model(model)
    virtual_labels = [example.virtual_class for example in model.support_set]
    pair_ranks = {pair[:2]: rank for rank, pair in enumerate(confusion.count_confused_pairs())}
    error_rows = sorted(confusion.unresolved_rows, key=lambda row: pair_ranks[confusion.get_class_pair(row)])
    if not error_rows:
        return virtual_labels
    embeddings = embed_for_ambiguity(model)
    neighbor_count = min(NEIGHBOR_COUNT + 1, len(virtual_labels))
    nearest = NearestNeighbors().fit(embeddings).kneighbors(embeddings[error_rows], neighbor_count)[1]
    confidences = np.nan_to_num(model.report.out_of_fold.probabilities, nan=1).max(1)
    neighbors = sorted(
        (confidences[row], int(row), error_row)
        for error_row, rows in zip(error_rows, nearest, strict=True)
        for row in rows
        if confusion.true_labels[row] in confusion.get_class_pair(error_row)
    )
    # Each image joins the cluster of the first misclassified image that it neighbors.
    seed_rows = {row: row for row in error_rows}
    for _, row, error_row in neighbors:
        seed_rows.setdefault(row, error_row)
    budget = int(model.settings.review_budget * len(virtual_labels)) - sum(map(bool, virtual_labels))
    limit = max(min(budget, (1 + MAX_MEAN_NEIGHBORS_PER_ERROR) * len(error_rows)), 0)
    new_rows = [row for row in seed_rows if not virtual_labels[row]][:limit]

    clusters: dict[object, list[int]] = {}
    for row, name in enumerate(virtual_labels):
        if name:
            clusters.setdefault(name, []).append(row)
    for row in new_rows:
        key = virtual_labels[seed_rows[row]] or confusion.get_class_pair(seed_rows[row])
        clusters.setdefault(key, []).append(row)
    return _name_clusters(_merge_clusters(list(clusters.values()), confusion, embeddings), virtual_labels)


def propose_by_class_pairs(model: Model) -> VirtualLabels:
    """The paper's fixed baseline: the errors between each pair of classes form one virtual class.

    After the first round, errors of the virtual-class classifier count too.
    """
    confusion = Confusion.from_model(model)
    virtual_labels = [example.virtual_class for example in model.support_set]
    if model.ambiguity_classifier:
        predicted = np.where(
            confusion.is_misclassified,
            confusion.predicted_labels,
            model.ambiguity_classifier.out_of_fold_real,
        )
        confusion = replace(confusion, predicted_labels=predicted)
    for row in confusion.unresolved_rows:
        virtual_labels[row] = virtual_labels[row] or " / ".join(confusion.get_class_pair(row))
    return virtual_labels


class Algorithm(NamedTuple):
    propose: Callable[[Model], VirtualLabels]
    keeps_worse_rounds: bool = False


ALGORITHMS = {
    "neighbours": Algorithm(propose_by_neighbors),
    "fixed": Algorithm(propose_by_class_pairs, keeps_worse_rounds=True),
}


def refit_with_virtual_labels(model: Model, virtual_labels: VirtualLabels) -> Model:
    """Return `model` with its virtual-class classifier refitted. The real labels are unchanged."""
    examples = [
        replace(example, virtual_class=label)
        for example, label in zip(model.support_set, virtual_labels, strict=True)
    ]
    return fit_virtual_classes(replace(model, support_set=examples))


def _merge_clusters(
    clusters: list[list[int]], confusion: Confusion, embeddings: np.ndarray
) -> list[list[int]]:
    """Merge each cluster that is too small to learn into the nearest one that has a class in common."""

    def get_classes(rows: list[int]) -> set[str]:
        return {*confusion.true_labels[rows], *confusion.predicted_labels[rows]} - {""}

    min_size = max(MIN_CLUSTER_SIZE, MIN_CLUSTER_FRACTION * sum(map(len, clusters)))
    merged = []
    while clusters:
        smallest = clusters.pop(int(np.argmin([len(cluster) for cluster in clusters])))
        classes = get_classes(smallest)
        adjacent = [
            cluster
            for cluster in clusters
            if classes & get_classes(cluster)
            and len(classes | get_classes(cluster)) <= MAX_REAL_CLASSES_PER_CLUSTER
        ]
        if len(smallest) >= min_size or not adjacent:
            merged.append(smallest)
            continue
        centroid = embeddings[smallest].mean(0)
        distances = [np.linalg.norm(embeddings[cluster].mean(0) - centroid) for cluster in adjacent]
        adjacent[int(np.argmin(distances))].extend(smallest)
    return merged[::-1]


def _name_clusters(clusters: list[list[int]], previous_labels: VirtualLabels) -> VirtualLabels:
    """Give each cluster its most common previous label, or else an unused name."""
    names = (f"look-alike {number}" for number in count(1))
    unused_names = (name for name in names if name not in previous_labels)
    virtual_labels: VirtualLabels = [None] * len(previous_labels)
    for rows in clusters:
        counts = Counter(previous_labels[row] for row in rows if previous_labels[row])
        name = counts.most_common(1)[0][0] if counts else next(unused_names)
        for row in rows:
            virtual_labels[row] = name
    return virtual_labels
