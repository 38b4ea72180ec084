"""Updates of a model with many good images, which keep its unsupervised scorers."""

from unittest import mock

import numpy as np
import pytest
from support import generate_surfaces, teach_fast

import blemish
from blemish.api.teach import teach_model
from blemish.teaching.scorers import SCORERS

GOOD_IMAGES = generate_surfaces("good", 44, 0, 128)
CRACKS = generate_surfaces("crack", 4, 0, 128)


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("warm-start") / "parts.blemish"
    teach_fast({"good": GOOD_IMAGES, "crack": CRACKS}).save(path)
    return path


@pytest.fixture
def fit_scorer(monkeypatch):
    spy = mock.Mock(wraps=SCORERS["subspaces"])
    monkeypatch.setitem(SCORERS, "subspaces", spy)
    return spy


def test_new_class_is_learned_and_removed_without_refitting(model_path, fit_scorer):
    inspector = blemish.load(model_path)
    thresholds = inspector.info().lines
    inspector.add("rust", generate_surfaces("rust", 4, 0, 128))
    results = inspector.inspect_many(generate_surfaces("rust", 3, 1, 128))
    assert {(result.verdict, result.label) for result in results} == {("ng", "rust")}
    assert inspector.info().rates.escape_rate.total == 8
    inspector.remove("rust")
    assert inspector.info().lines == thresholds
    fit_scorer.assert_not_called()


def test_false_alarm_passes_without_refitting(model_path, fit_scorer):
    inspector = blemish.load(model_path)
    (marked,) = generate_surfaces("pits", 1, 0, 128)
    assert inspector.inspect(marked).verdict != "ok"
    inspector.add("good", [marked])
    assert inspector.inspect(marked).verdict == "ok"
    assert {result.verdict for result in inspector.inspect_many(CRACKS)} == {"ng"}
    fit_scorer.assert_not_called()


def test_removed_good_image_is_forgotten(model_path):
    inspector = blemish.load(model_path)
    inspector.remove("good", GOOD_IMAGES[:1])
    expected = [example.frame.patches for example in inspector.model.support_set if example.label == "good"]
    assert len(inspector.model.report.warm_start.learned_keys) == len(expected) == 43
    previous = blemish.load(model_path).model.anomaly_detector.frame_scorer.scorer
    assert not np.array_equal(inspector.model.anomaly_detector.frame_scorer.scorer.mean, previous.mean)


@pytest.mark.parametrize(
    ("kind", "count", "is_refitted"), [("good", 1, False), ("good", 5, True), ("rust", 1, True)]
)
def test_teaching_again_refits_for_many_or_defective_good_images(
    model_path, fit_scorer, kind, count, is_refitted
):
    data = {"good": GOOD_IMAGES + generate_surfaces(kind, count, 2, 128), "crack": CRACKS}
    model, _ = teach_model(data, previous=blemish.load(model_path).model, preset="fast")
    assert fit_scorer.called == is_refitted
    assert ("good #45" in model.report.validation.excluded_outliers) == (kind == "rust")
