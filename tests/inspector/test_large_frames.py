import cv2
import numpy as np
import pytest
from support import generate_surfaces, require_dataset

import blemish


@pytest.fixture(scope="module")
def leather():
    directory = require_dataset("mvtec-leather-sample")
    return blemish.teach(directory), directory


def test_four_good_images_detect_each_leather_defect(leather):
    inspector, directory = leather
    good = list(inspector.inspect_many(directory / "test" / "good"))
    assert "ok" in {result.verdict for result in good}
    assert max(result.defect_score for result in good) < 1.1  # four images place the line only roughly
    for kind in ("color", "cut", "fold", "glue", "poke"):
        result = inspector.inspect(directory / "test" / kind / "000.png")
        x0, y0, x1, y1 = result.findings[0].box
        mask = cv2.imread(str(directory / "ground_truth" / kind / "000_mask.png"), 0) > 0
        assert (result.verdict, result.label) == ("ng", None)
        assert result.defect_score > 1.1
        assert mask[y0:y1, x0:x1].mean() > 0.03


def test_thin_line_across_tiles_is_one_finding(leather):
    inspector, directory = leather
    frame = cv2.imread(str(directory / "test" / "good" / "000.png"), cv2.IMREAD_COLOR_RGB)
    cv2.line(frame, (200, 450), (830, 580), (210, 200, 190), 1)
    (finding,) = inspector.inspect(frame).findings
    assert np.abs(np.subtract(finding.box, (200, 450, 830, 580))).max() < 60


def test_smallest_defect_is_detected(leather):
    inspector, directory = leather
    frame = cv2.imread(str(directory / "test" / "good" / "001.png"), cv2.IMREAD_COLOR_RGB)
    size = inspector.info().smallest_defect
    frame[700 : 700 + size, 301 : 301 + size] = 190
    result = inspector.inspect(frame)
    x0, y0, x1, y1 = result.findings[0].box
    assert result.verdict == "ng"
    assert x0 <= 303 < x1
    assert y0 <= 702 < y1


def test_small_defect_in_line_scan_strip_is_located():
    def draw_strip(seed):
        return np.hstack(
            [np.hstack([tile, tile[:, ::-1]] * 6)[:96] for tile in generate_surfaces("good", 1, seed)]
        )

    inspector = blemish.teach({"good": [draw_strip(seed) for seed in range(6)]}, preset="fast")
    frame = draw_strip(9)
    cv2.circle(frame, (2900, 50), 4, (20, 20, 20), -1)
    x0, _, x1, _ = inspector.inspect(frame).findings[0].box
    assert 2830 < x0 < 2900 < x1 < 2970


def test_corner_of_8192_pixel_frame_is_inspected():
    directory = require_dataset("mvtec-leather-sample") / "train" / "good"
    frame = np.pad(
        cv2.imread(str(directory / "000.png"), cv2.IMREAD_COLOR_RGB),
        ((0, 7168), (0, 7168), (0, 0)),
        "symmetric",
    )
    cv2.circle(frame, (8100, 8120), 14, (230, 230, 230), -1)
    result = blemish.teach(directory, preset="fast").inspect(frame)
    assert result.verdict == "ng"
    assert np.abs(np.subtract(result.findings[0].box, (8100, 8120) * 2)).max() < 130
