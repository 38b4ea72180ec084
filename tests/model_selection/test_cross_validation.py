import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from blemish.model_selection.cross_validation import predict_out_of_fold


@given(st.lists(st.integers(-1, 4), max_size=20))
def test_each_row_is_predicted_from_all_other_folds(folds):
    predictions = predict_out_of_fold(
        lambda train_indices: train_indices.tolist(),
        lambda fitted, test_indices: [(index, fitted) for index in test_indices],
        np.array(folds, int),
    )
    assert predictions == [
        None if fold == -1 else (row, [index for index, other in enumerate(folds) if other != fold])
        for row, fold in enumerate(folds)
    ]


def test_wrong_prediction_count_raises():
    with pytest.raises(ValueError, match="shorter"):
        predict_out_of_fold(len, lambda *_: [0], np.array([0, 0, 1]))
