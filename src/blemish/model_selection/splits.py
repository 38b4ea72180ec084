"""Group-aware data splits: the images of one part stay on one side."""

import warnings

import numpy as np

Split = tuple[np.ndarray, np.ndarray]  # train indices, test indices


def assign_folds(
    labels: np.ndarray, groups: np.ndarray, fold_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Assign rows to folds with scikit-learn's `StratifiedGroupKFold`.

    Parameters
    ----------
    labels, groups : int ndarray of shape (N,)
        Zero-based class and part indices.
    fold_count : int
        Reduced to the number of groups, and to the size of the largest class.
    rng : Generator
        Shuffles the groups.

    Returns
    -------
    ndarray of shape (N,)
        The fold index of each row.
    """
    from sklearn.model_selection import StratifiedGroupKFold  # slow to import, and not needed for inference

    folds = np.zeros(len(labels), int)
    fold_count = min(fold_count, len(np.unique(groups)), int(np.bincount(labels).max()))
    if fold_count < 2:
        return folds
    splitter = StratifiedGroupKFold(fold_count, shuffle=True, random_state=int(rng.integers(2**31)))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about classes with fewer rows
        for fold, (_, test_indices) in enumerate(splitter.split(labels, labels, groups)):
            folds[test_indices] = fold
    return folds


def sample_episode(
    labels: np.ndarray, groups: np.ndarray, shots: int, queries: int, rng: np.random.Generator
) -> Split:
    """Sample the support and query sets of a few-shot episode.

    Support images come from distinct groups if there are enough. One group per class is always
    reserved for queries.

    Parameters
    ----------
    labels, groups : int ndarray of shape (N,)
        Zero-based class and part indices.
    shots, queries : int
        The maximum number of support and query images per class.
    rng : Generator

    Returns
    -------
    support_indices, query_indices : ndarray
    """
    support: list[int] = []
    indices_by_class = [rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)]
    for indices in indices_by_class:
        first_of_group = np.sort(np.unique(groups[indices], return_index=True)[1])
        selected = indices[first_of_group[: min(shots, len(first_of_group) - 1)]]
        duplicates = indices[np.isin(groups[indices], groups[selected]) & ~np.isin(indices, selected)]
        support += [*selected, *duplicates][:shots]
    query = [indices[~np.isin(groups[indices], groups[support])][:queries] for indices in indices_by_class]
    return np.array(support, int), np.concatenate(query)
