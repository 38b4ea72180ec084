"""Good images that are few, defective, or nearly identical."""

import cv2
import numpy as np
import pytest
from support import generate_surfaces, teach_fast

import blemish


def draw_fixture(seed, has_part=True, swapped=False):
    """Return a plate with a bright and a dark component in a fixture."""
    rng = np.random.default_rng(seed)
    pixels = np.full((128, 160, 3), 50, np.uint8)
    if has_part:
        cv2.rectangle(pixels, (15, 15), (145, 112), (170, 170, 170), -1)
        cv2.circle(pixels, (110 if swapped else 50, 64), 14, (240, 240, 240), -1)
        cv2.rectangle(pixels, (36 if swapped else 96, 50), (64 if swapped else 124, 78), (20, 20, 20), -1)
    shift = np.float32([[1, 0, rng.uniform(-2, 2)], [0, 1, rng.uniform(-2, 2)]])
    shifted = cv2.warpAffine(pixels, shift, (160, 128), borderMode=cv2.BORDER_REPLICATE)
    return (shifted + rng.normal(0, 2, (128, 160, 1))).clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def fixture_model():
    empty = [draw_fixture(seed, has_part=False) for seed in (100, 101)]
    return teach_fast({"good": [*map(draw_fixture, range(20)), *empty]})


def test_parts_in_fixture_are_distinct(fixture_model):
    assert len({example.part_number for example in fixture_model.info().examples[:20]}) == 20


def test_two_similar_outliers_do_not_hide_each_other(fixture_model):
    assert fixture_model.info().outlook.suspects == ["good #21", "good #22"]
    assert fixture_model.inspect(draw_fixture(200, has_part=False)).verdict != "ok"


def test_bulk_add_is_screened_and_keeps_detection(fixture_model, caplog):
    inspector = blemish.Inspector(fixture_model.model, "copy")
    inspector.add("good", [*map(draw_fixture, range(20, 44)), draw_fixture(300, swapped=True)])
    assert "good #25" in inspector.info().outlook.suspects
    assert "not learned as good" in caplog.text
    assert inspector.inspect(draw_fixture(301, swapped=True)).verdict == "ng"


def test_three_good_images_of_a_texture_pass_nothing():
    inspector = teach_fast({"good": generate_surfaces("good", 3, 0, 128)})
    results = inspector.inspect_many(generate_surfaces("good", 3, 1, 128))
    assert {result.verdict for result in results} == {"review"}
    assert inspector.info().lines.ok == 0


def test_self_test_and_rates_are_reported(get_synthetic_model):
    info = blemish.info(get_synthetic_model("fast"))
    rates = info.rates
    assert rates.pass_rate.count + rates.review_rate.count + rates.reject_rate.count == 24
    assert (rates.escape_rate.count, rates.escape_rate.total) == (0, 20)
    assert rates.reject_rate.count == 0  # the defects score far higher, so no good part is rejected
    assert [point.size for point in info.self_test] == [5, 10, 20, 41]
    assert info.self_test[-1].detected == info.self_test[-1].total
