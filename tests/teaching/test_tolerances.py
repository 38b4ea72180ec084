import cv2
import numpy as np
import pytest
from support import (
    draw_spot,
    generate_surfaces,
    require_dataset,
    teach_fast,
)

import blemish
from blemish.data.synthetic import add_defect
from blemish.io.images import read_image


def test_tolerance_accepts_no_other_class():
    directory = require_dataset("mvtec-leather-sample")
    good = [
        cv2.resize(read_image(f), (384, 384), interpolation=3) for f in sorted(directory.glob("*/good/*"))
    ]
    dotted = [cv2.circle(image.copy(), (60 + 50 * n, 200), 6, (0, 0, 0), -1) for n, image in enumerate(good)]
    inspector = teach_fast({"good": good[:4], "pit": dotted}, accept={"pit": 200})
    for kind in ("color", "cut", "glue", "poke"):
        real = cv2.resize(read_image(directory / "test" / kind / "000.png"), (384, 384), interpolation=3)
        assert inspector.inspect(real).verdict != "ok", kind


def test_accept_and_review_rules_apply():
    def draw_spots(radius, count, seed):
        return [draw_spot(seed + n, (70 + 9 * n, 70), radius=radius) for n in range(count)]

    classes = {
        "good": generate_surfaces("good", 20, 0),
        "spot": draw_spots(4, 4, 10) + draw_spots(40, 3, 20),
        "rust": generate_surfaces("rust", 5, 0),
    }
    inspector = blemish.teach(classes, accept={"Spot": 20}, review=["rust"])
    small = list(inspector.inspect_many(draw_spots(4, 5, 30)))
    assert sum(result.verdict == "ok" for result in small) >= 4
    assert all(result.findings[-1].label == "spot" for result in small)
    assert inspector.inspect(draw_spots(12, 1, 40)[0]).verdict == "ng"
    also_cracked = draw_spots(4, 1, 30)[0]
    also_cracked[128:, 128:] = add_defect(also_cracked[128:, 128:], "crack", np.random.default_rng(0))
    assert inspector.inspect(also_cracked).verdict == "ng"
    rusty = inspector.inspect(generate_surfaces("rust", 1, 1)[0])
    assert (rusty.verdict, rusty.reason) == ("review", "the class rust is set to review")


@pytest.mark.parametrize(
    "options", [{"method": "dn4"}, {"method": "transfer", "epochs": 6}], ids=["dn4", "transfer"]
)
def test_accept_applies_to_image_classifiers(options):
    def draw_spots(radius, count, seed):
        return [draw_spot(seed + index, (70 + 9 * index, 70), radius=radius) for index in range(count)]

    classes = {"good": generate_surfaces("good", 16, 0), "spot": draw_spots(14, 12, 10)}
    inspector = teach_fast(classes, accept={"spot": 60}, review_below=0.5, **options)
    results = list(inspector.inspect_many(draw_spots(14, 5, 30)))
    assert sum(result.verdict == "ok" for result in results) >= 4
    assert inspector.inspect(draw_spots(45, 1, 40)[0]).verdict != "ok"
