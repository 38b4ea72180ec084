import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from blemish.estimators.calibration import apply_platt_scaling, fit_platt_scaling
from blemish.features.tile_inputs import generate_tile_inputs
from blemish.features.tiling import Tiling
from blemish.model_selection.box_scoring import compute_coco_precision, match_boxes
from blemish.postprocessing.box_decoding import DenseBoxDecoder, compute_anchors
from blemish.teaching.box_tiling import choose_detector_tiling


def detect_white_pixels(tile):
    """Return an output in which every tenth anchor predicts the bounding box of the white pixels."""
    centers = compute_anchors(*tile.shape[:2])[:, :2]
    output = np.full((1, len(centers), 5), -20, np.float32)
    rows, columns = np.nonzero(tile[..., 0] > 200)
    if len(rows):
        low, high = (columns.min(), rows.min()), (columns.max() + 1, rows.max() + 1)
        output[0, :, :4], output[0, ::10, 4] = np.hstack([centers - low, high - centers]), 3
    return output


@given(st.integers(0, 10**6), st.booleans())
def test_box_is_merged_across_tiles_and_augmentations(seed, tta):
    rng = np.random.default_rng(seed)
    pixels = np.zeros(rng.integers(100, 900, 2), np.uint8)
    x0, y0 = rng.integers(np.subtract(pixels.shape[::-1], 30))
    x1, y1 = rng.integers(x0 + 20, pixels.shape[1]), y0 + 20
    pixels[y0:y1, x0:x1] = 255
    tiling = Tiling([160, 256], [200, 320], 0.8, 16)
    boxes = DenseBoxDecoder().decode_frame(
        tiling, pixels.shape, tta, map(detect_white_pixels, generate_tile_inputs(tiling, pixels, tta))
    )
    confident = boxes[boxes[:, 4] > 0.5]
    assert len(confident) == 1
    assert confident[0, :4] == pytest.approx([x0, y0, x1, y1], abs=3)


def test_nms_separates_classes_and_lowers_unsupported_boxes():
    def repeat_votes(*row):
        return np.array([row] * DenseBoxDecoder.vote_count, np.float32)

    both, alone = repeat_votes(0, 0, 50, 50, 0.8, 0), repeat_votes(0, 0, 50, 50, 0.8, 1)
    assert DenseBoxDecoder().apply_nms([np.vstack([both, alone]), both])[:, 4:] == pytest.approx(
        np.array([[0.8, 0], [0.4, 1]])
    )


def test_map_matches_each_target_once():
    targets = np.array([[0, 0, 10, 10, 1, 0], [50, 0, 60, 10, 1, 0]], float)
    predictions = np.array([[0, 0, 10, 7.2, 0.9, 0], [0, 0, 10, 6, 0.8, 0], [50, 0, 60, 10, 0.7, 1]])
    assert match_boxes(predictions, targets).tolist() == [0, -1, -1]
    precisions = compute_coco_precision([predictions], [targets], 2)
    assert (precisions.map50, precisions.map50_95) == pytest.approx((51 / 101, 51 / 202))
    assert compute_coco_precision([predictions[:0]], [targets], 2).map50 == 0


def test_platt_parameters_are_recovered():
    rng = np.random.default_rng(0)
    scores = rng.uniform(0.01, 0.9, 5000)
    fit = fit_platt_scaling(scores, rng.random(5000) < apply_platt_scaling(scores, 2, -0.5))
    assert fit == pytest.approx([2, -0.5], abs=0.2)


@pytest.mark.parametrize(("side", "scale"), [(10, 1), (48, 0.25), (900, 0.112)])
def test_working_scale_preserves_small_boxes(side, scale):
    tiling = choose_detector_tiling(np.array([[1000, 2000]]), np.array([[0, 0, side, side]]), None)
    assert tiling.scale == pytest.approx(scale)
