"""Alignment and the reference comparison, through the public interface."""

import cv2
import numpy as np
import pytest
from drawn_products import ASSEMBLY_DEFECTS, CIRCUIT_DEFECTS, Pose, draw_assembly, draw_circuit
from support import generate_surfaces

import blemish
from blemish.api.fit_inputs import prepare_inputs
from blemish.cli.model_summary import print_model_summary
from blemish.evaluation.resampling import Resampler
from blemish.structures.box_ops import compute_iou

MOVED_POSE = Pose(25, -15, 15)


def draw_good_assemblies(count, first_seed=0):
    return [draw_assembly(first_seed + index).pixels for index in range(count)]


def assert_located(result, image):
    """Assert that the part is stopped, and that a finding and the anomaly map both mark the defect."""
    assert result.verdict in ("ng", "review")
    boxes = np.array([finding.box for finding in result.findings])
    assert compute_iou(np.array([image.defect_box]), boxes).max() > 0.1
    scale = np.tile(np.divide(result.heat_map.shape[::-1], result.size), 2)
    x0, y0, x1, y1 = (scale * image.defect_box).astype(int)
    assert result.heat_map[y0 : y1 + 1, x0 : x1 + 1].max() > 1


@pytest.fixture(scope="module")
def golden_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("golden") / "assembly.blemish"
    blemish.teach({"good": draw_good_assemblies(1)}, preset="fast").save(path)
    return path


@pytest.fixture(scope="module")
def golden_inspector(golden_path):
    return blemish.load(golden_path)


def test_summary_says_that_the_comparison_is_on(golden_inspector, golden_path, capsys):
    print_model_summary(golden_path, golden_inspector.info())
    summary = capsys.readouterr().out
    assert "Alignment and reference comparison: on." in summary
    assert "never says ok" not in summary


@pytest.mark.parametrize("pose", [None, MOVED_POSE])
def test_good_assembly_passes_from_one_golden_image(golden_inspector, pose):
    result = golden_inspector.inspect(draw_assembly(100, pose=pose).pixels)
    assert (result.verdict, result.reason, result.findings) == ("ok", None, [])
    assert result.heat_map.max() <= 1


@pytest.mark.parametrize("pose", [None, MOVED_POSE])
@pytest.mark.parametrize("defect", ASSEMBLY_DEFECTS)
def test_logical_anomaly_is_located_in_frame_coordinates(golden_inspector, defect, pose):
    image = draw_assembly(100, defect, pose=pose)
    assert_located(golden_inspector.inspect(image.pixels), image)


@pytest.mark.parametrize("pose", [Pose(x=1000), Pose(x=95)])
def test_part_that_is_absent_or_partly_outside_the_frame_does_not_pass(golden_inspector, pose):
    assert golden_inspector.inspect(draw_assembly(100, pose=pose).pixels).verdict in ("ng", "review")


def test_circuits_are_inspected_from_one_golden_image():
    inspector = blemish.teach({"good": [draw_circuit(0).pixels]}, preset="fast")
    assert [inspector.inspect(draw_circuit(seed).pixels).reason for seed in range(1, 6)] == [None] * 5
    assert inspector.inspect(draw_circuit(6).pixels).verdict == "ok"
    for defect in CIRCUIT_DEFECTS:
        image = draw_circuit(10, defect)
        assert_located(inspector.inspect(image.pixels), image)


def test_one_texture_image_gets_no_comparison_and_passes_no_crack():
    inspector = blemish.teach({"good": generate_surfaces("good", 1, 0)}, preset="fast")
    assert not inspector.info().has_alignment
    assert all(inspector.inspect(image).verdict != "ok" for image in generate_surfaces("crack", 2, 0))


def test_correction_passes_until_it_is_removed(golden_path):
    inspector = blemish.load(golden_path)
    correction = draw_assembly(100, "extra_nut").pixels
    inspector.add("good", [correction])
    assert inspector.inspect(correction).verdict == "ok"
    assert inspector.inspect(draw_assembly(101, "missing_fuse").pixels).verdict == "ng"
    inspector.remove("good", [correction])
    assert inspector.inspect(correction).verdict == "ng"


def test_images_of_the_first_teaching_are_unlearned_by_their_ids():
    mislabelled = [draw_assembly(seed, "extra_nut").pixels for seed in (50, 51)]
    inspector = blemish.teach({"good": [*draw_good_assemblies(2), *mislabelled]}, preset="fast")
    assert inspector.info().has_reference_comparison
    assert inspector.inspect(mislabelled[0]).verdict != "ng"
    inspector.remove("good", [example.id for example in inspector.info().examples[2:]])
    assert inspector.inspect(mislabelled[0]).reason_code == "differs_from_reference"
    assert inspector.inspect(draw_assembly(100).pixels).verdict == "ok"


def test_accepted_finding_is_not_flagged_again():
    def draw_stained_assembly(seed, defect=None):
        pixels = draw_assembly(seed, defect).pixels
        return cv2.circle(pixels, (142, 112), 9, (110, 60, 20), -1, cv2.LINE_AA)

    images = {"good": draw_good_assemblies(12), "stain": [draw_stained_assembly(20 + i) for i in range(6)]}
    inspector = blemish.teach(images, preset="fast", accept={"stain": 90})
    result = inspector.inspect(draw_stained_assembly(100))
    assert [finding.label for finding in result.findings] == ["stain"]
    assert result.reason_code not in ("differs_from_reference", "uncertain_difference")
    assert inspector.inspect(draw_stained_assembly(100, "wrong_color")).verdict == "ng"


def test_each_split_learns_only_its_own_training_images():
    resampler = Resampler(prepare_inputs({"good": draw_good_assemblies(3)}, (), preset="fast"))
    (outcome,) = resampler.predict_splits([(np.array([0, 1]), np.array([2]))])
    learned = [frame.digest for frame in resampler.last_model.reference_comparator.frames]
    assert learned == [example.digest for example in resampler.examples[:2]]
    assert outcome.result.verdict == "ok"


def test_mislabelled_good_image_is_reported_and_not_learned():
    images = [*draw_good_assemblies(9), draw_assembly(50, "wrong_color").pixels]
    inspector = blemish.teach({"good": images}, preset="fast")
    assert inspector.info().examples[-1].name in inspector.info().outlook.suspects
    assert inspector.inspect(draw_assembly(100, "wrong_color").pixels).verdict == "ng"


def test_roi_follows_the_part():
    roi = np.zeros((224, 288), np.uint8)
    roi[116:172, 58:140] = 255  # around the fuse
    inspector = blemish.teach({"good": [draw_assembly(0, pose=Pose()).pixels]}, preset="fast", roi=roi)
    for defect in (None, "extra_nut", "swapped_wires"):
        result = inspector.inspect(draw_assembly(100, defect, pose=MOVED_POSE).pixels)
        assert (result.verdict, result.reason) == ("ok", None)
    image = draw_assembly(100, "missing_fuse", pose=MOVED_POSE)
    assert_located(inspector.inspect(image.pixels), image)
