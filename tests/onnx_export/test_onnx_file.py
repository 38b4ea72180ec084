"""The exported graph, run by ONNX Runtime, against the verdicts of Blemish."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from drawn_products import ASSEMBLY_DEFECTS, CIRCUIT_DEFECTS, Pose, draw_assembly, draw_circuit
from support import BLOCK_TORCH_IMPORTS, DEFECT_CLASSES, draw_spot, generate_surfaces, run_cli, teach_fast

import blemish
from blemish.estimators.exemplars import ExemplarBank
from blemish.features.patches import PatchSet
from blemish.inspector.anomaly_detector import AnomalyDetector
from blemish.inspector.quality_gate import QualityGate
from blemish.io.images import read_image
from blemish.io.transforms import to_rgb
from blemish.runtime.backend import ov
from blemish.runtime.onnx_backend import ort

STORED_DIRECTORY = Path(__file__).parents[1] / "stored" / "methods"
OUTPUT_NAMES = ["passed", "defect_score", "anomaly_map", "class_probabilities"]


@pytest.fixture(scope="module", autouse=True)
def use_f32():
    """The graph is in f32, so its scores equal those of Blemish only at that precision."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("blemish.runtime.openvino_device.supports_bf16", lambda: False)
        yield


@pytest.fixture(scope="module")
def fast_inspector(get_synthetic_model):
    return blemish.load(get_synthetic_model("fast"))


@pytest.fixture
def compare_graph(tmp_path):
    """A function that asserts the promise for each image, and returns the results and the graph's outputs."""

    def compare(inspector, images):
        inspector.export_onnx(tmp_path / "model.onnx", size=images[0].shape[1::-1])
        session = ort.InferenceSession(tmp_path / "model.onnx")
        results = [inspector.inspect(image) for image in images]
        rows = [session.run(OUTPUT_NAMES, {"image": to_rgb(image)}) for image in images]
        outputs = dict(zip(OUTPUT_NAMES, map(np.array, zip(*rows, strict=True)), strict=True))
        for result, passed in zip(results, outputs["passed"], strict=True):
            assert result.verdict == "ok" or not passed, result.reason
        return results, outputs

    return compare


def assert_equal_scores(results, outputs):
    assert outputs["defect_score"] == pytest.approx([result.defect_score for result in results], rel=0.005)


def assert_min_pass_rate(results, outputs):
    assert outputs["passed"].sum() >= 0.7 * sum(result.verdict == "ok" for result in results) > 0


def replace_components(inspector, stage_type, **changes):
    model = inspector.model.replace_stage(
        stage_type, replace(inspector.model.get_stage(stage_type), **changes)
    )
    return blemish.Inspector(model, "changed", inspector.get_session(False))


@pytest.mark.parametrize("preset", ["accurate", "fast"])
def test_graph_gives_the_scores_of_blemish(preset, get_synthetic_model, compare_graph):
    inspector = blemish.load(get_synthetic_model(preset))
    defects = [generate_surfaces(label, 1, 7)[0] for label in DEFECT_CLASSES[:2]]
    results, outputs = compare_graph(inspector, [*generate_surfaces("good", 3, 7), *defects])
    assert_equal_scores(results, outputs)
    assert_min_pass_rate(results, outputs)
    np.testing.assert_allclose(outputs["anomaly_map"], [result.heat_map for result in results], atol=0.03)
    expected = [[result.scores[name] for name in inspector.classes] for result in results]
    np.testing.assert_allclose(outputs["class_probabilities"], expected, atol=0.03)


def test_no_step_from_a_good_to_a_bad_frame_passes_unless_it_is_ok(fast_inspector, compare_graph):
    good = generate_surfaces("good", 1, 3)[0]
    spotted = draw_spot(3)
    noise = np.random.default_rng(0).integers(0, 256, good.shape, np.uint8)
    images = [
        *(cv2.addWeighted(good, 1 - weight, spotted, weight, 0) for weight in np.linspace(0, 0.6, 10)),
        *(cv2.convertScaleAbs(good, alpha=gain) for gain in (0, 0.3, 0.5, 0.7, 1.4, 2)),
        *(cv2.GaussianBlur(good, (0, 0), sigma) for sigma in (0.4, 0.6, 1, 2)),
        *(cv2.multiply(good, (gain, 1, 1, 0)) for gain in (0.85, 1.1, 1.2)),
        noise,
    ]
    results, outputs = compare_graph(fast_inspector, images)
    assert_equal_scores(results, outputs)
    assert_min_pass_rate(results, outputs)


def change_range(name, factor):
    return lambda gate: {"ranges": gate.ranges | {name: [factor * limit for limit in gate.ranges[name]]}}


def change_detector(**changes):
    return lambda gate: {"out_of_distribution": replace(gate.out_of_distribution, **changes)}


def change_thresholds(**changes):
    return lambda detector: {"thresholds": replace(detector.thresholds, **changes)}


def prefer_defect_class(detector):
    classifier = detector.region_classifier
    estimator = replace(classifier.estimator, coefficients=np.roll(classifier.estimator.coefficients, 1, 1))
    return change_thresholds(checks_class=True)(detector) | {
        "region_classifier": replace(classifier, estimator=estimator, region_weight=1)
    }


def corrupt_scorer(detector):
    scorer = detector.frame_scorer.scorer
    penalties = scorer.position_penalties.copy()
    penalties[0, 0] = np.nan
    return {
        "frame_scorer": replace(detector.frame_scorer, scorer=replace(scorer, position_penalties=penalties))
    }


SINGLE_CHECKS = {
    "dark": (QualityGate, lambda _: {"min_brightness": 255}),
    "contrast": (QualityGate, lambda _: {"min_contrast": 255}),
    "brighter": (QualityGate, change_range("brightness", 0.4)),
    "color": (QualityGate, change_range("blue_ratio", 1.5)),
    "focus": (QualityGate, change_range("sharpness_y", 3)),
    "distribution": (QualityGate, change_detector(max_distance=0.01)),
    "blank": (QualityGate, change_detector(min_blank_ratio=100)),
    "accept": (AnomalyDetector, change_thresholds(accept=0.3)),
    "unvalidated": (AnomalyDetector, change_thresholds(accept=0)),
    "anomaly": (AnomalyDetector, change_thresholds(anomaly=0.5, accept=10, reject=11)),
    "class": (AnomalyDetector, prefer_defect_class),
    "finite": (AnomalyDetector, corrupt_scorer),
}


@pytest.fixture(scope="module")
def passing_image(fast_inspector):
    image = min(generate_surfaces("good", 4, 7), key=lambda image: fast_inspector.inspect(image).defect_score)
    assert fast_inspector.inspect(image).verdict == "ok"
    return image


@pytest.mark.parametrize(("stage_type", "get_changes"), SINGLE_CHECKS.values(), ids=SINGLE_CHECKS)
def test_each_check_alone_stops_a_part(stage_type, get_changes, fast_inspector, passing_image, compare_graph):
    changes = get_changes(fast_inspector.model.get_stage(stage_type))
    (result,), outputs = compare_graph(
        replace_components(fast_inspector, stage_type, **changes), [passing_image]
    )
    assert result.verdict != "ok"
    assert not outputs["passed"].any()


def test_hard_example_stops_a_part(fast_inspector, passing_image, compare_graph):
    features = fast_inspector.model.extractor.extract_features(
        fast_inspector.get_session(False), passing_image
    )
    bank = ExemplarBank(PatchSet.from_grid(features.patch_grid).patches[:4], np.full(4, 0.15, np.float32))
    inspector = replace_components(fast_inspector, AnomalyDetector, hard_examples=bank)
    (result,), _ = compare_graph(inspector, [passing_image])
    assert result.reason_code == "hard_example"


@pytest.mark.parametrize(("factor", "expected"), [(1.002, False), (1.02, True)])
def test_score_must_clear_the_threshold_by_the_margin(
    factor, expected, fast_inspector, passing_image, compare_graph
):
    accept = factor * fast_inspector.inspect(passing_image).defect_score
    changes = change_thresholds(accept=accept)(fast_inspector.model.anomaly_detector)
    (result,), outputs = compare_graph(
        replace_components(fast_inspector, AnomalyDetector, **changes), [passing_image]
    )
    assert (result.verdict, outputs["passed"][0]) == ("ok", expected)


def test_false_alarm_that_was_added_as_good_is_exempt(model_file, compare_graph):
    inspector = blemish.load(model_file)
    inspector.add("good", [draw_spot(1)])
    assert inspector.model.anomaly_detector.frame_scorer.false_positives
    results, outputs = compare_graph(inspector, [draw_spot(1), draw_spot(2, color=(200, 30, 30), radius=12)])
    assert outputs["passed"].tolist() == [True, False]
    assert_equal_scores(results, outputs)


def test_tiled_frame_with_a_region_of_interest(compare_graph):
    roi = np.zeros((300, 300), np.uint8)
    roi[20:280, 90:] = 255
    inspector = teach_fast({"good": generate_surfaces("good", 8, 0, 300)}, roi=roi, smallest_defect=3.5)
    tiling = inspector.model.extractor.tiling
    assert tiling.overview_shape
    assert len(tiling.get_tiles(roi.shape)) > 4
    good = generate_surfaces("good", 3, 1, 300)
    outside, inside = (cv2.circle(good[0].copy(), (x, 150), 9, (0, 0, 0), -1) for x in (40, 200))
    results, outputs = compare_graph(inspector, [*good, outside, inside])
    assert_equal_scores(results, outputs)
    assert_min_pass_rate(results, outputs)
    assert outputs["passed"][3:].tolist() == [outputs["passed"][0], False]


@pytest.mark.parametrize(
    ("draw_product", "defects", "good_count"),
    [(draw_assembly, ASSEMBLY_DEFECTS, 8), (draw_circuit, CIRCUIT_DEFECTS, 1)],
)
def test_fixtured_part_is_aligned_and_compared(draw_product, defects, good_count, compare_graph):
    inspector = teach_fast({"good": [draw_product(seed).pixels for seed in range(good_count)]})
    assert inspector.model.reference_comparator.variation_model
    good = [draw_product(seed).pixels for seed in range(20, 26)]
    stopped = [draw_product(30, defect).pixels for defect in defects]
    stopped += [draw_product(31, pose=pose).pixels for pose in (Pose(25, -15, 15), Pose(x=1000))]
    results, outputs = compare_graph(inspector, good + stopped)
    assert_min_pass_rate(results[: len(good)], outputs)
    assert not outputs["passed"][len(good) :].any()


def test_region_of_interest_follows_the_part(compare_graph):
    roi = np.zeros((224, 288), np.uint8)
    roi[116:172, 58:140] = 255  # around the fuse
    inspector = teach_fast({"good": [draw_assembly(0, pose=Pose()).pixels]}, roi=roi)
    defects = None, "extra_nut", "missing_fuse"
    images = [draw_assembly(100, defect, pose=Pose(25, -15, 15)).pixels for defect in defects]
    assert compare_graph(inspector, images)[1]["passed"].tolist() == [True, True, False]


@pytest.mark.parametrize(
    "path",
    [path for path in sorted(STORED_DIRECTORY.glob("models/*.blemish")) if "dn4" not in path.name],
    ids=lambda path: path.stem,
)
def test_stored_model_of_each_method_keeps_the_promise(path, compare_graph):
    inspector = blemish.load(path)
    images = [read_image(path) for path in sorted(STORED_DIRECTORY.glob("images/*/?.png"))]
    results, outputs = compare_graph(inspector, images)
    assert outputs["passed"].any() == any(result.verdict == "ok" for result in results)
    if inspector.model.good is None:
        assert np.isnan(outputs["defect_score"]).all()
        labels = [inspector.classes[index] for index in outputs["class_probabilities"].argmax(1)]
        assert labels == [max(result.scores, key=result.scores.get) for result in results]
    elif not inspector.model.box_detector:
        assert_equal_scores(results, outputs)


def test_openvino_runs_the_file_like_onnx_runtime(fast_inspector, passing_image, compare_graph, tmp_path):
    images = [passing_image, draw_spot(1)]
    _, expected = compare_graph(fast_inspector, images)
    compiled = ov.Core().compile_model(tmp_path / "model.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    outputs = [compiled([image]) for image in images]
    assert [output["passed"] for output in outputs] == [True, False]
    assert [output["defect_score"] for output in outputs] == pytest.approx(
        expected["defect_score"], rel=0.005
    )


def test_command_writes_a_valid_described_file_without_torch(model_file, fast_inspector, tmp_path):
    path = tmp_path / "new" / "parts.onnx"
    process = run_cli("export-onnx", model_file, "-o", path, "--size", "280x240", before=BLOCK_TORCH_IMPORTS)
    assert process.returncode == 0, process.stderr
    onnx.checker.check_model(path, full_check=True)
    session = ort.InferenceSession(path)
    assert [(item.name, item.shape, item.type) for item in session.get_inputs()] == [
        ("image", [240, 280, 3], "tensor(uint8)")
    ]
    assert [item.name for item in session.get_outputs()] == OUTPUT_NAMES
    thresholds = fast_inspector.model.anomaly_detector.thresholds
    assert {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()} == {
        "model": fast_inspector.id,
        "classes": fast_inspector.classes,
        "good": "good",
        "accept_threshold": thresholds.accept,
        "reject_threshold": thresholds.reject,
        "margin": 0.01,
        "bit_depth": None,
    }


def test_only_an_earlier_export_is_overwritten(model_file, fast_inspector, tmp_path):
    for _ in range(2):
        fast_inspector.export_onnx(tmp_path / "parts.onnx")
    with pytest.raises(blemish.BlemishError, match="is not an ONNX file from Blemish"):
        fast_inspector.export_onnx(model_file)
    assert blemish.info(model_file).model == fast_inspector.id


@pytest.mark.parametrize(
    ("size", "message"),
    [
        ((256,), "a width and a height"),
        ((256.5, 256), "in pixels"),
        ((0, 256), "at least"),
        ((999, 256), "wider"),
    ],
)
def test_invalid_size_is_refused(size, message, fast_inspector, tmp_path):
    with pytest.raises(blemish.BlemishError, match=message):
        fast_inspector.export_onnx(tmp_path / "parts.onnx", size=size)
    assert not any(tmp_path.iterdir())


@dataclass(frozen=True)
class BranchingScorer:
    def score_patches(self, patches, positions=None):
        return np.full(len(patches), 2.0 if patches.max() > 100 else 0.1)


class StricterGate(QualityGate):
    """A subclass can add checks that the graph would lack."""


def test_component_that_cannot_keep_the_promise_is_named(fast_inspector, tmp_path):
    model = fast_inspector.model
    frame_scorer = replace(model.anomaly_detector.frame_scorer, scorer=BranchingScorer())
    gate = StricterGate(**vars(model.quality_gate))
    inspectors = {
        "DN4": blemish.load(STORED_DIRECTORY / "models" / "dn4.blemish"),
        "BranchingScorer": replace_components(fast_inspector, AnomalyDetector, frame_scorer=frame_scorer),
        "StricterGate": blemish.Inspector(model.replace_stage(QualityGate, gate), "changed"),
    }
    for name, inspector in inspectors.items():
        with pytest.raises(blemish.ModelError, match=f"{name}.* cannot be exported"):
            inspector.export_onnx(tmp_path / "parts.onnx")
    assert not any(tmp_path.iterdir())
