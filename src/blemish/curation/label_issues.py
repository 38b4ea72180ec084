"""Detection of probable label errors and near-duplicate images."""

from dataclasses import dataclass

import numpy as np

from blemish.curation.pool import UNLABELLED, Pool

MIN_ODDS_RATIO = 5  # of the predicted class to the labelled class


@dataclass(frozen=True)
class LabelIssue:
    row: int
    predicted_class: int  # a class index of the pool's labels
    confidence: float


def find_label_issues(pool: Pool) -> list[LabelIssue]:
    """Return the rows whose out-of-fold prediction contradicts their label, by descending odds ratio."""
    if not pool.can_classify:
        return []
    probabilities = np.nan_to_num(pool.out_of_fold_probabilities, nan=1)
    label_probabilities = probabilities[np.arange(len(probabilities)), pool.encoded_labels]
    odds_ratios = probabilities.max(1) / np.maximum(label_probabilities, 1e-9)
    issue_count = (odds_ratios >= MIN_ODDS_RATIO).sum()
    return [
        LabelIssue(
            row=int(pool.labelled[index]),
            predicted_class=int(pool.classes[probabilities[index].argmax()]),
            confidence=float(probabilities[index].max()),
        )
        for index in np.argsort(-odds_ratios, kind="stable")[:issue_count]
    ]


def find_duplicate_groups(pool: Pool) -> list[list[int]]:
    """Return the rows of each group of near-duplicates. Groups with conflicting labels come first."""
    order = np.argsort(pool.survey.groups, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(pool.survey.groups[order])) + 1)
    duplicate_groups = [group.tolist() for group in groups if len(group) > 1]
    return sorted(duplicate_groups, key=lambda rows: len(set(pool.labels[rows]) - {UNLABELLED}) < 2)
