"""Out-of-fold prediction."""

from collections.abc import Callable, Iterable

import numpy as np

from blemish.model_selection.splits import Split

ALWAYS_TRAIN = -1  # fold index of rows that are never held out


def predict_out_of_fold[Fitted, Prediction](
    fit: Callable[[np.ndarray], Fitted],
    predict: Callable[[Fitted, np.ndarray], Iterable[Prediction]],
    folds: np.ndarray,
) -> list[Prediction | None]:
    """Predict each row with an estimator that was fitted without the row's fold.

    Folds run in ascending order, and only one fitted estimator is referenced at a time.

    Parameters
    ----------
    fit : callable
        ``fit(train_indices)`` returns a fitted estimator. The indices are ascending, and empty
        if all rows are in one fold.
    predict : callable
        ``predict(fitted, test_indices)`` returns one prediction for each index.
    folds : ndarray of shape (N,)
        The fold index of each row, or `ALWAYS_TRAIN`.

    Returns
    -------
    list of length N
        The predictions in row order; None for rows that are never held out.
    """
    predictions: list[Prediction | None] = [None] * len(folds)
    for train_indices, test_indices in split_by_fold(folds):
        fold_predictions = predict(fit(train_indices), test_indices)
        for index, prediction in zip(test_indices.tolist(), fold_predictions, strict=True):
            predictions[index] = prediction
    return predictions


def split_by_fold(folds: np.ndarray) -> list[Split]:
    """Return the train and test indices of each fold in the (N,) array `folds`, in ascending order."""
    return [
        (np.flatnonzero(folds != fold), np.flatnonzero(folds == fold))
        for fold in np.unique(folds[folds != ALWAYS_TRAIN])
    ]
