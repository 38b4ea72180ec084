import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from blemish.estimators.calibration import compute_softmax, fit_inverse_temperature
from blemish.estimators.centroid_scorer import MAX_CENTROIDS, CentroidScorer
from blemish.estimators.kernel_ridge import MAX_LANDMARKS, KernelRidgeClassifier
from blemish.estimators.matched_filters import NormalPatchCovariance
from blemish.features.patches import PatchSet
from blemish.postprocessing.box_refinement import BoxRefiner
from blemish.postprocessing.regions import RegionExtractor


@pytest.mark.parametrize("inverse_temperature", [2, 12])
def test_inverse_temperature_is_recovered(inverse_temperature):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 0.3, (2000, 4))
    labels = np.array([rng.choice(4, p=p) for p in compute_softmax(logits, inverse_temperature)])
    assert fit_inverse_temperature(logits, labels, np.ones(2000)) == pytest.approx(
        inverse_temperature, rel=0.1
    )


def test_refined_box_fits_spot_and_low_contrast_tail():
    image = np.random.default_rng(0).normal(128, 4, (200, 200))
    assert BoxRefiner().refine_box(image.astype(np.uint8), (60, 60, 140, 140), (16, 16)) == (60, 60, 140, 140)
    image[95:105, 95:105] = 20
    assert (
        np.abs(
            np.subtract(
                BoxRefiner().refine_box(image.astype(np.uint8), (60, 60, 140, 140), (16, 16)),
                (95, 95, 105, 105),
            )
        ).max()
        <= 2
    )
    image[98:102, 105:135] -= 14
    assert BoxRefiner().refine_box(image.astype(np.uint8), (60, 60, 140, 140), (16, 16))[2] >= 133


def test_matched_filter_prefers_taught_defect_unless_score_is_zero():
    rng, deviations = np.random.default_rng(0), np.array([20] * 4 + [3] * 12)
    good, frame = (rng.normal(0, deviations, (count, 16)).astype(np.int8) for count in (2000, 50))
    defect = np.eye(16, dtype=np.int8)[8] * 25
    filters = NormalPatchCovariance.fit(good).fit_filters((good[:5] + defect) / 127, np.zeros(5, int))
    frame[[7, 9]] += defect
    anomaly_map = np.full(50, 0.5)
    anomaly_map[[3, 7, 9]] = 0.85, 0.7, 0
    attention = filters.compute_attention(frame, anomaly_map)
    assert (attention.argmax(), attention[9]) == (7, 0)


def test_estimator_size_is_bounded():
    rng = np.random.default_rng(0)
    assert (
        len(CentroidScorer.fit([PatchSet(rng.integers(-40, 40, (60000, 48), np.int8))], 0).centroids)
        == MAX_CENTROIDS
    )
    labels = np.array([0] * 5000 + [1] * 3)
    points = (rng.normal(size=(len(labels), 20)) + 3 * labels[:, None]).astype(np.float32)
    classifier = KernelRidgeClassifier.fit(points, labels, 2, [(20, 1.0)])
    assert len(classifier.landmarks) == MAX_LANDMARKS
    assert classifier.decision_function(3 + rng.normal(size=(1, 20))).argmax() == 1


@given(
    arrays(np.float32, st.tuples(st.integers(1, 20), st.integers(1, 20)), elements=st.floats(0, 3, width=32))
)
def test_first_region_contains_top_patch(anomaly_map):
    regions = RegionExtractor().extract_regions(anomaly_map, 1)
    assert anomaly_map[regions[0].bounds].max() == anomaly_map.max()
    for region in regions:
        x0, y0, x1, y1 = region.get_box(anomaly_map.shape, 333, 101)
        assert 0 <= x0 < x1 <= 333
        assert 0 <= y0 < y1 <= 101
