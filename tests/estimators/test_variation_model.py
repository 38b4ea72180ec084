import cv2
import numpy as np
import pytest
from drawn_products import ASSEMBLY_DEFECTS, CIRCUIT_DEFECTS, Pose, draw_assembly, draw_circuit

from blemish.estimators import variation_model
from blemish.estimators.variation_model import VariationModel
from blemish.features.alignment import AlignedFrame, FrameAligner


class Comparator:
    def __init__(self, frames):
        self.aligner = FrameAligner.fit(frames)
        self.model = VariationModel.fit(list(map(self.align_frame, frames)), self.aligner.part_mask)

    def align_frame(self, pixels):
        return self.aligner.estimate_transform(pixels).warp_frame(pixels)

    def compare_frame(self, pixels):
        return self.model.compare(self.align_frame(pixels))

    def assert_located(self, image, max_offset):
        top_region = self.compare_frame(image.pixels).regions[0]
        box = self.aligner.estimate_transform(image.pixels).map_box(top_region.box)
        assert min(np.subtract(box[:2], image.defect_box[:2])) >= -max_offset
        assert max(np.subtract(box[2:], image.defect_box[2:])) <= max_offset


def draw_good_frames(count):
    return [draw_assembly(seed).pixels for seed in range(count)]


def wrap_frame(pixels):
    return AlignedFrame(pixels, np.ones(pixels.shape[:2], bool))


@pytest.fixture(scope="module", params=[1, 12])
def assembly(request):
    return Comparator(draw_good_frames(request.param))


@pytest.fixture(scope="module")
def circuit():
    return Comparator([draw_circuit(0).pixels])


@pytest.mark.parametrize("pose", [None, Pose(29, -22), Pose(-29, 22, -15)])
def test_good_assemblies_pass_while_the_background_stays_fixed(assembly, pose):
    for seed in range(100, 104):
        assert assembly.compare_frame(draw_assembly(seed, pose=pose).pixels).regions == []


@pytest.mark.parametrize("defect", ASSEMBLY_DEFECTS)
def test_logical_anomalies_are_located(assembly, defect):
    assembly.assert_located(draw_assembly(100, defect, pose=Pose(20, 10, -15)), max_offset=6)


def test_wrong_color_of_equal_luma_is_found_by_chroma(assembly):
    region = assembly.compare_frame(draw_assembly(100, "wrong_color").pixels).regions[0]
    assert region.luma_score < 1 < region.chroma_score


@pytest.mark.parametrize("gain", [0.75, 1.15])
def test_exposure_is_tolerated(assembly, gain):
    assert assembly.compare_frame(cv2.convertScaleAbs(draw_assembly(100).pixels, alpha=gain)).score < 1


def test_good_circuits_pass_from_one_golden_image(circuit):
    assert max(circuit.compare_frame(draw_circuit(seed).pixels).score for seed in range(1, 7)) < 1


@pytest.mark.parametrize("defect", CIRCUIT_DEFECTS)
def test_five_pixel_circuit_defects_are_located_from_one_golden_image(circuit, defect):
    circuit.assert_located(draw_circuit(10, defect), max_offset=4)


def test_correction_passes_its_own_kind_and_no_other(assembly):
    correction = assembly.align_frame(draw_assembly(100, "extra_nut").pixels)
    assert assembly.model.compare(correction).score > 1
    updated = assembly.model.add_frames([correction])
    for defect, is_passed in (("extra_nut", True), (None, True), ("missing_fuse", False)):
        assert (
            updated.compare(assembly.align_frame(draw_assembly(101, defect).pixels)).score < 1
        ) == is_passed


def test_defective_frame_among_the_good_ones_is_not_learned():
    comparator = Comparator([*draw_good_frames(11), draw_assembly(50, "missing_fuse").pixels])
    comparator.assert_located(draw_assembly(100, "missing_fuse"), max_offset=6)


def test_component_of_another_variant_deviates():
    def draw_product(body_color, label_color):
        pixels = np.full((96, 96, 3), body_color, np.uint8)
        pixels[36:60, 36:60] = label_color
        return wrap_frame(pixels)

    red, blue, light, dark = (200, 40, 40), (40, 60, 200), 230, 20
    model = VariationModel.fit([draw_product(red, light), draw_product(blue, dark)] * 4)
    assert len(model.variants) == 2
    assert model.compare(draw_product(blue, dark)).score < 1 < model.compare(draw_product(blue, light)).score


def test_self_test_rejects_frames_that_vary_too_much():
    blocks = np.random.default_rng(0).choice(np.uint8([20, 235]), (8, 4, 4))
    assert VariationModel.fit([wrap_frame(frame.repeat(24, 0).repeat(24, 1)) for frame in blocks]) is None


def test_large_frames_are_reduced_and_boxes_keep_their_coordinates(monkeypatch):
    monkeypatch.setattr(variation_model, "MAX_AREA", 144 * 112)
    comparator = Comparator(draw_good_frames(1))
    assert comparator.model.mask.shape == (112, 144)
    comparator.assert_located(draw_assembly(100, "missing_fuse"), max_offset=8)
