import json
import logging
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import BLOCK_NETWORK_ACCESS, BLOCK_TORCH_IMPORTS, format_voc_xml, run_cli, save_image

import blemish
from blemish.data.synthetic import add_defect, draw_surface
from blemish.inspector.box_detector import BoxDetector
from blemish.structures.box_ops import compute_iou
from blemish.teaching.backbones import get_backbone_cache_path, load_backbone

KINDS = {"spot": (40, 40, 40), "rust": (170, 90, 30)}


def draw_strip(rng, annotations=None, width=384):
    """Return a wide frame with round defects, and their boxes."""
    pixels = draw_surface("good", rng, width)[:160].copy()
    if annotations is None:
        corners = [
            (rng.integers(left, left + width // 2 - 30), rng.integers(130)) for left in (0, width // 2)
        ]
        sizes = rng.integers(10, 26, 2)
        annotations = [
            (kind, (x, y, x + size, y + size))
            for kind, (x, y), size in zip(rng.permutation(list(KINDS)), corners, sizes, strict=True)
        ]
    y, x = np.mgrid[:160, :width] + 0.5
    for kind, (x0, y0, x1, y1) in annotations:
        pixels[np.hypot(x - (x0 + x1) / 2, y - (y0 + y1) / 2) <= (x1 - x0) / 2] = KINDS[kind]
    return pixels, annotations


@pytest.fixture(scope="module")
def boxed(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("boxed"), np.random.default_rng(0)
    for split, count in (("train", 18), ("test", 8)):
        for number in range(count):
            pixels, annotations = draw_strip(rng)
            save_image(pixels, root / split / f"{number}.png").with_suffix(".xml").write_text(
                format_voc_xml(annotations, (384, 160))
            )
            save_image(draw_strip(rng, [])[0], root / split / "good" / f"good-{number}.png")
    return root


@pytest.fixture(scope="module")
def model(boxed, tmp_path_factory):
    path = tmp_path_factory.mktemp("detector") / "boxes.blemish"
    process = run_cli("teach", boxed, "-o", path, "--preset", "fast", "--epochs", 70)
    assert "Method: detector on mobilenet-v3 (small, frozen)" in process.stdout, process.stderr
    return path


def test_small_defects_on_wide_frames_are_located(model, boxed, tmp_path):
    process = run_cli(
        "evaluate",
        model,
        boxed,
        "--json",
        "--report",
        tmp_path / "r.html",
        before=BLOCK_TORCH_IMPORTS + BLOCK_NETWORK_ACCESS,
    )
    metrics = json.loads(process.stdout)
    assert metrics["boxes"]["map50"] > 0.9
    assert metrics["boxes"]["recall"]["total"] == 16
    assert metrics["detection"]["escapes"]["count"] == 0
    assert metrics["detection"]["overkill"]["count"] <= 2
    assert (tmp_path / "r.html").read_text().count('class="curve"') == len(KINDS)


@pytest.mark.parametrize("tta", [False, True])
def test_longer_frame_gets_one_box_per_defect(model, tta):
    inspector, rng = blemish.load(model, tta=tta), np.random.default_rng(1)
    for left in range(150, 400, 35):
        pixels, annotations = draw_strip(rng, [("rust", (left, 60, left + 20, 80))], width=560)
        result = inspector.inspect(pixels)
        assert (result.verdict, [item.label for item in result.findings]) == ("ng", ["rust"])
        assert compute_iou(np.array([result.findings[0].box]), np.array([annotations[0][1]])) > 0.55
        assert result.best_class == "rust"


def test_untaught_defect_and_blank_frame_do_not_pass(model):
    inspector, rng = blemish.load(model), np.random.default_rng(2)
    pixels = draw_strip(rng, [])[0]
    assert inspector.inspect(pixels).verdict == "ok"
    pixels[:, :160] = add_defect(pixels[:, :160], "scratch", rng)
    result = inspector.inspect(pixels)
    assert (result.verdict, result.label) == ("ng", None)
    assert inspector.inspect(pixels * 0).verdict == "review"


def test_box_thresholds_and_class_rules_decide(model, monkeypatch):
    inspector = blemish.load(model)
    pixels = draw_strip(np.random.default_rng(2), [])[0]
    detector = replace(inspector.model.box_detector, review_threshold=0.2, reject_threshold=0.5)
    taught = inspector.model.replace_stage(BoxDetector, detector)

    def get_verdict(confidence, **rules):
        boxes = [blemish.Finding("spot", confidence, (90, 60, 102, 72))]
        monkeypatch.setattr(BoxDetector, "detect_boxes", lambda *_: boxes)
        with_rules = replace(taught, settings=replace(taught.settings, **rules))
        return blemish.Inspector(with_rules, "test", inspector.get_session(False)).inspect(pixels).verdict

    assert [get_verdict(confidence) for confidence in (0.1, 0.2, 0.4, 0.5)] == [
        "ok",
        "review",
        "review",
        "ng",
    ]
    assert get_verdict(0.9, review=["spot"]) == "review"
    assert [get_verdict(0.9, accept={"spot": size}) for size in (12, 13)] == ["ng", "ok"]


def test_findings_are_exported_and_add_is_refused(model, boxed, tmp_path):
    image = boxed / "test" / "0.png"
    assert run_cli("inspect", model, image, "--export", "yolo", tmp_path / "out").returncode == 0
    assert len((tmp_path / "out" / "0.txt").read_text().splitlines()) == 2
    with pytest.raises(blemish.DataError, match="without training again"):
        blemish.add(model, "spot", image)


def test_reference_output_mismatch_is_refused(model):
    taught = blemish.load(model).model
    network = replace(
        taught.box_detector.network, reference_output=taught.box_detector.network.reference_output + 3
    )
    corrupted = taught.replace_stage(BoxDetector, replace(taught.box_detector, network=network))
    with pytest.raises(blemish.ModelError, match="results for the trained network at f32"):
        blemish.Inspector(corrupted).get_session(False)


@pytest.fixture
def defects_only(boxed, tmp_path):
    for file in (boxed / "train").glob("[0-7].*"):
        (tmp_path / "data").mkdir(exist_ok=True)
        (tmp_path / "data" / file.name).write_bytes(file.read_bytes())
    return tmp_path / "data"


def test_killed_run_resumes_to_same_model(defects_only, tmp_path, caplog, monkeypatch):
    backbone = load_backbone("fast")
    monkeypatch.setenv("BLEMISH_CACHE", str(tmp_path / "cache"))
    backbone.save(get_backbone_cache_path(backbone.name))
    options = {"preset": "fast", "freeze": 3, "epochs": 6}
    program = "import blemish.training.loop as loop, blemish; loop.SECONDS_BETWEEN_SAVES = 0; "
    run = subprocess.Popen(
        [sys.executable, "-c", f"{program}blemish.teach({str(defects_only)!r}, **{options})"]
    )
    saved = Path(os.environ["BLEMISH_CACHE"], "training")
    while not any(saved.glob("*.pt")):
        assert run.poll() is None
        time.sleep(0.05)
    run.kill()
    run.wait()
    with caplog.at_level(logging.INFO):
        resumed = blemish.teach(defects_only, **options)
    assert "Resuming" in caplog.text
    assert not any(saved.glob("*.pt"))
    weights = [
        item.model.box_detector.network.weights for item in (resumed, blemish.teach(defects_only, **options))
    ]
    assert np.array_equal(*weights)
    result = resumed.inspect(draw_strip(np.random.default_rng(4), [])[0])
    assert result.verdict != "ok"


def test_scratch_ensemble_is_one_file(defects_only, tmp_path):
    options = {"backbone": "cspdarknet-s", "scratch": True, "ensemble": "small,large", "tta": True}
    blemish.teach(defects_only, epochs=3, **options).save(tmp_path / "two.blemish")
    inspector = blemish.load(tmp_path / "two.blemish")
    assert len(inspector.model.box_detector.network.reference_output) == 2
    assert inspector.info().recipe.tta
    assert inspector.inspect(defects_only / "0.png").verdict in ("ng", "review")


def test_time_budget_stops_training(defects_only):
    (curve,) = blemish.teach(defects_only, preset="fast", minutes=0.01, epochs=1e6).model.report.curves
    assert 0 < curve.steps < 100


def test_cross_validation_trains_detector_per_fold(defects_only):
    evaluation = blemish.evaluate(defects_only, folds=2, preset="fast", epochs=200)
    assert evaluation.boxes.recall.total == 16
    assert evaluation.boxes.map50 > 0.5


def test_missing_torch_names_extra(boxed, model, tmp_path):
    arguments = "teach", boxed, "-o", tmp_path / "m.blemish", "--preset", "fast"
    assert "needs the 'train' extra" in run_cli(*arguments, before=BLOCK_TORCH_IMPORTS).stderr
    assert run_cli(*arguments, "--method", "features", before=BLOCK_TORCH_IMPORTS).returncode == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": "huge"}, "small, medium or large"),
        ({"ensemble": 10**9}, "1 to 8 members"),
        ({"freeze": 9}, "up to 5"),
        ({"scratch": True, "freeze": 2}, "nothing to freeze"),
        ({"minutes": float("nan")}, "above 0"),
        ({"method": "features", "tta": True}, "option of detector, not"),
    ],
)
def test_invalid_options_are_refused(defects_only, options, message):
    with pytest.raises(blemish.BlemishError, match=message):
        blemish.teach(defects_only, preset="fast", **options)
