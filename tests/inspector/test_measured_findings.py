import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import generate_surfaces, run_cli, save_image, write_class_directories

import blemish
from blemish import Finding
from blemish.features.alignment import Transform
from blemish.inspector.box_detector import BoxDetector
from blemish.inspector.decision import decide_verdict
from blemish.inspector.frame_mapping import map_finding
from blemish.inspector.scores import AnomalyScores, BoxScores, Scores
from blemish.inspector.settings import Settings
from blemish.model_selection.thresholds import Thresholds
from blemish.postprocessing.outlines import OutlineExtractor
from blemish.visualization.notebook import MAX_RETAINED_IMAGES

SIDE = 128
CRACK = Finding("crack", 0.9, (0, 0, 30, 30), area=80, length=40, width=2, max_area=200, max_length=60)


def draw_spot(seed, radius, center=(60, 70)):
    return cv2.circle(generate_surfaces("good", 1, seed, SIDE)[0], center, radius, (0, 0, 0), -1)


def draw_classes():
    spots = [draw_spot(10 + index, 7 + index % 4, (40 + 7 * index, 60)) for index in range(8)]
    return {"good": generate_surfaces("good", 16, 0, SIDE), "spot": spots}


@pytest.fixture(scope="module")
def inspector():
    return blemish.teach(
        draw_classes(), preset="fast", pixel_size=0.1, accept={"spot": "5mm"}, review_below=0.5
    )


def replace_tolerance(inspector, size):
    settings = replace(inspector.model.settings, accept={"spot": size})
    return blemish.Inspector(
        replace(inspector.model, settings=settings), "test", inspector.get_session(False)
    )


@pytest.mark.parametrize(
    ("size", "expected"),
    [(40, 40), ("40", 40), ("40 px", 40), (np.int64(40), 40), (" 5.0 MM", "5mm"), ("2.5mm²", "2.5mm2")],
)
def test_tolerance_is_normalized(size, expected):
    assert Settings(accept={"crack": size}, pixel_size=0.1).accept == {"crack": expected}


@pytest.mark.parametrize("size", [0, -1, "", "mm", "5cm", "nan", "infmm", None, True, "5mm3"])
def test_invalid_tolerance_is_refused(size):
    with pytest.raises(blemish.BlemishError, match="`accept` must be above 0"):
        Settings(accept={"crack": size}, pixel_size=0.1)


@pytest.mark.parametrize("pixel_size", [None, 0, float("nan")])
def test_metric_tolerance_needs_pixel_size(pixel_size):
    with pytest.raises(blemish.BlemishError, match="`pixel_size`"):
        Settings(accept={"crack": "5mm"}, pixel_size=pixel_size)


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ((61, "31mm", "51mm2"), "WITHIN"),
        ((60, "30mm", "50mm2", 41, "21mm", "21mm2"), "NEAR_LIMIT"),
        ((40, "20mm", "20mm2"), "EXCEEDS"),
    ],
)
def test_tolerance_applies_to_upper_bound(sizes, expected):
    for size in sizes:
        assert Settings(accept={"crack": size}, pixel_size=0.5).check_tolerance(CRACK).name == expected, size


@pytest.mark.parametrize(("size", "verdict"), [(61, "ok"), (60, "review")])
def test_unlisted_box_near_its_tolerance_is_reviewed(size, verdict):
    anomaly = AnomalyScores(
        thresholds=Thresholds(anomaly=1, exceedance=0.1, tail_scale=0.1, accept=0.9, reject=1.2),
        anomaly_score=0.5,
        defect_score=0.5,
        findings=[Finding(None, 0.1, CRACK.box)],
        is_good_class_top=True,
        good_probability=1,
    )
    boxes = BoxScores(listed=[], suspected=[], confirmed=[], accepted=[CRACK])
    scores = Scores(class_scores={}, image_finding=CRACK, anomaly=anomaly, boxes=boxes)
    decision = decide_verdict(scores, Settings(accept={"crack": size}), "good")
    assert decision.verdict == verdict
    assert decision.reason.message.endswith(f"crack of 40 px (at most 60, limit {size})")


def test_finding_is_measured_in_millimetres(inspector):
    (finding,) = inspector.inspect(draw_spot(40, 8)).findings
    assert (finding.length_mm, finding.width_mm) == pytest.approx((1.7, 1.7), abs=0.2)
    assert finding.area_mm2 == pytest.approx(np.pi * 0.8**2, rel=0.15)
    assert np.linalg.norm(np.subtract(finding.polygon, (60, 70)), axis=1) == pytest.approx(8, abs=1.5)


def test_verdict_follows_tolerance(inspector):
    results = [
        replace_tolerance(inspector, size).inspect(draw_spot(40, 8))
        for size in ("5mm", "2.2mm", "1.4mm", "30mm2")
    ]
    assert [result.verdict for result in results] == ["ok", "review", "ng", "ok"]
    assert [result.reason_code for result in results[:2]] == ["accepted", "near_tolerance"]
    assert results[0].reason.startswith("accepted: spot of 1.")
    assert results[1].label == "spot"


def test_accepted_finding_is_not_reported_as_blur(inspector):
    gate = inspector.model.quality_gate
    result = inspector.inspect(draw_spot(40, 10))
    assert gate.describe_deviation("sharpness_x", result.measures["sharpness_x"]) == "more blurred"
    assert result.verdict == "ok"
    assert inspector.inspect(cv2.GaussianBlur(draw_spot(40, 10), (0, 0), 1)).verdict != "ok"


def test_passing_frame_is_not_outlined(inspector):
    result = inspector.inspect(generate_surfaces("good", 1, 0, SIDE)[0])
    assert (result.verdict, result.candidates[0].polygon) == ("ok", None)


def test_detector_boxes_are_outlined_and_unchanged():
    directory = Path(__file__).parents[1] / "stored" / "methods"
    stored = blemish.load(directory / "models" / "detector.blemish")
    model = replace(stored.model, settings=Settings(pixel_size=0.5))

    def detect_findings(outline_extractor):
        detector = replace(
            model.box_detector, outline_extractor=outline_extractor, listing_threshold=0, max_boxes=3
        )
        inspector = blemish.Inspector(model.replace_stage(BoxDetector, detector))
        results = inspector.inspect_many(directory / "images" / "rust")
        return [finding for result in results for finding in result.findings if finding.label]

    expected, actual = detect_findings(None), detect_findings(OutlineExtractor())
    assert expected
    assert [finding.box for finding in actual] == [finding.box for finding in expected]
    for finding in actual:
        assert finding.length_mm == pytest.approx(finding.length / 2, rel=1e-3)
        assert finding.max_length > finding.size


def test_polygon_follows_alignment():
    transform = Transform(cv2.getRotationMatrix2D((50, 50), 45, 1), (100, 100), 1)
    mapped = map_finding(replace(CRACK, box=(40, 40, 61, 61), polygon=((40, 40), (60, 60))), transform)
    assert (mapped.polygon, mapped.box, mapped.length) == (((36, 50), (64, 50)), (36, 50, 65, 51), 40)


def test_result_shows_overlay_in_notebook(inspector, tmp_path, monkeypatch):
    pixels = draw_spot(40, 8)
    monkeypatch.delitem(sys.modules, "IPython", raising=False)
    assert inspector.inspect(pixels)._repr_png_() is None
    monkeypatch.setitem(sys.modules, "IPython", None)
    from_file = inspector.inspect(save_image(pixels, tmp_path / "part.png"))
    from_array = inspector.inspect(pixels)
    expected = inspector.draw(pixels, from_array)
    pixels[:] = 0
    for result in (from_file, from_array):
        actual = cv2.imdecode(np.frombuffer(result._repr_png_(), np.uint8), cv2.IMREAD_COLOR_RGB)
        np.testing.assert_array_equal(actual, expected)
    list(inspector.inspect_many([pixels] * MAX_RETAINED_IMAGES))
    assert from_array._repr_png_() is None
    assert from_file._repr_png_()


def test_command_stores_pixel_size_and_tolerances(tmp_path):
    classes = {label: generate_surfaces(label, 2, 0, SIDE) for label in ("good", "crack", "pits")}
    data, model = write_class_directories(tmp_path / "data", classes), tmp_path / "model.blemish"
    arguments = (
        "teach",
        data,
        "-o",
        model,
        "--preset",
        "fast",
        "--accept",
        "crack=5mm",
        "--accept",
        "pits=40",
    )
    assert "needs --pixel-size" in run_cli(*arguments).stderr
    assert "Accepted: crack under 5mm." in run_cli(*arguments, "--pixel-size", 0.05).stdout
    info = blemish.info(model)
    assert (info.pixel_size, info.accept) == (0.05, {"crack": "5mm", "pits": 40})
