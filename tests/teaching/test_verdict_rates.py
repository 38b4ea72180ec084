from dataclasses import replace

import pytest
from support import generate_surfaces, teach_fast

import blemish
from blemish.teaching.verdict_rates import estimate_out_of_fold_rates


@pytest.fixture(scope="module")
def images():
    return {"good": generate_surfaces("good", 10, 0, 96), "rust": generate_surfaces("rust", 4, 0, 96)}


def test_explicit_thresholds_give_predicted_rates(images):
    model = teach_fast(images).model
    calibrated = model.anomaly_detector.thresholds
    assert estimate_out_of_fold_rates(model, calibrated) == model.report.validation.rates
    accept, reject = sorted(model.report.out_of_fold.defect_scores[:10])[2:7:4]
    expected = estimate_out_of_fold_rates(model, replace(calibrated, accept=accept, reject=reject))
    info = teach_fast(images, thresholds=(accept, reject)).info()
    assert (info.lines.ok, info.lines.ng, info.rates) == (accept, reject, expected)
    assert (expected.pass_rate.count, expected.reject_rate.count) == (3, 3)


def test_explicit_thresholds_pass_no_taught_defect(images):
    inspector = teach_fast(images, thresholds=(100, 100))
    assert {inspector.inspect(image).verdict for image in images["rust"]} <= {"ng", "review"}


@pytest.mark.parametrize("thresholds", [(2, 1), (-1, 1), (1,), (1, float("nan"))])
def test_invalid_thresholds_are_refused(images, thresholds):
    with pytest.raises(blemish.BlemishError, match="`thresholds` must be"):
        teach_fast(images, thresholds=thresholds)
