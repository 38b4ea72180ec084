import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.pixel_metrics import compute_aupro, compute_pixel_average_precision


@pytest.mark.parametrize("seed", range(3))
def test_metrics_match_scikit_learn_with_tied_scores(seed):
    mask = np.zeros((30, 40), bool)
    mask[5:15, 8:20] = True
    scores = np.random.default_rng(seed).integers(0, 8, mask.shape) + 2.0 * mask
    expected_precision = average_precision_score(mask.ravel(), scores.ravel())
    assert compute_pixel_average_precision([scores], [mask]) == pytest.approx(expected_precision)
    assert compute_aupro([scores], [mask], 1) == pytest.approx(roc_auc_score(mask.ravel(), scores.ravel()))


def test_aupro_weights_components_equally():
    mask = np.zeros((30, 40), bool)
    mask[5:15, 8:20] = mask[25, 30] = True
    scores = mask.astype(float)
    scores[25, 30] = -1
    assert compute_aupro([scores], [mask]) == pytest.approx(0.5)
    assert compute_aupro([np.zeros(mask.shape)], [mask]) == pytest.approx(0.15)


@pytest.mark.parametrize(("mask", "message"), [(np.zeros((4, 4)), "both"), (np.eye(3), "shape")])
def test_invalid_masks_are_rejected(mask, message):
    with pytest.raises(ValueError, match=message):
        compute_aupro([np.zeros((4, 4))], [mask])
