import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from blemish.model_selection.intervals import estimate_verdict_rates
from blemish.model_selection.thresholds import REVIEW_BAND, ThresholdCalibrator

GOOD_SCORES = np.random.default_rng(0).lognormal(0, 0.1, 32)
CALIBRATOR = ThresholdCalibrator(overkill=0.05, escapes=0.05, good_part_count=32)
score_arrays = st.lists(st.floats(0, 100), min_size=1, max_size=30).map(np.array)


@pytest.mark.parametrize(("part_count", "overkill"), [(100, 0.05), (100, 0.02), (30, 0.1)])
def test_threshold_gives_requested_overkill(part_count, overkill):
    rng = np.random.default_rng(0)
    calibrator = ThresholdCalibrator(overkill, 0.05, part_count)
    thresholds = [
        calibrator.estimate_overkill_bound(1 + rng.exponential(0.2, part_count)) for _ in range(1000)
    ]
    assert np.exp((1 - np.array(thresholds)) / 0.2).mean() == pytest.approx(overkill, abs=0.01)


def test_outlier_in_small_sample_does_not_raise_accept_threshold():
    scores = np.append(np.linspace(0.9, 1.1, 11), 2)
    accept, reject = ThresholdCalibrator(0.05, 0.05, 12).calibrate_on_self_test(scores, np.array([3.0]))
    assert accept < 1.1 < reject


def test_hard_example_does_not_lower_accept_threshold():
    defect_scores = np.linspace(1.2, 2, 10)
    expected = CALIBRATOR.calibrate_on_defects(GOOD_SCORES, defect_scores)
    assert CALIBRATOR.calibrate_on_defects(GOOD_SCORES, np.append(defect_scores, 0.5)) == expected


def test_overkill_is_a_ceiling():
    _, reject = CALIBRATOR.calibrate_on_defects(GOOD_SCORES, np.linspace(2, 3, 10))
    assert GOOD_SCORES.max() < reject < 2


def test_lower_escape_target_lowers_accept_threshold():
    defect_scores = np.random.default_rng(1).lognormal(0.25, 0.15, 40)
    strict, default, lenient = (
        ThresholdCalibrator(0.05, escapes, 32).calibrate_on_defects(GOOD_SCORES, defect_scores).accept
        for escapes in (0.01, 0.05, 0.2)
    )
    assert strict < default < lenient


@given(score_arrays, score_arrays)
def test_review_band_is_always_kept(good_scores, defect_scores):
    calibrator = ThresholdCalibrator(0.05, 0.05, len(good_scores))
    for calibrate in (calibrator.calibrate_on_defects, calibrator.calibrate_on_self_test):
        accept, reject = calibrate(good_scores, defect_scores)
        assert 0 < accept <= reject / (1 + REVIEW_BAND)


def test_acceptance_needs_parts_and_gross_detection():
    assert CALIBRATOR.can_accept(np.array([True, True, False]))
    assert not CALIBRATOR.can_accept(np.array([True, False, False]))
    assert not ThresholdCalibrator(0.05, 0.05, 3).can_accept(np.array([True]))


def test_escape_bound_follows_rule_of_three():
    rates = estimate_verdict_rates(np.full(300, "ng"), np.zeros(300, bool), np.arange(300), confidence=0.9)
    assert rates.escape_rate.high == pytest.approx(3 / 300, rel=0.01)
    assert rates.pass_rate.value is None


def test_accept_threshold_enters_only_a_clear_gap():
    narrow, clear = (CALIBRATOR.calibrate_on_self_test(GOOD_SCORES, np.full(24, score)) for score in (1.5, 3))
    assert np.mean(narrow.accept >= GOOD_SCORES) == pytest.approx(0.9, abs=0.05)
    assert np.mean(clear.accept >= GOOD_SCORES) > 0.95
