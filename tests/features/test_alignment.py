from dataclasses import replace

import cv2
import numpy as np
import pytest
from drawn_products import Pose, draw_assembly, draw_circuit

from blemish.features.alignment import FrameAligner, Transform

PART_CORNERS = np.array([(54, 48), (234, 48), (54, 176), (234, 176)], float)


@pytest.fixture(scope="module")
def aligner():
    return FrameAligner.fit([draw_assembly(0, pose=Pose(), play=0).pixels])


def draw_texture(seed):
    noise = np.random.default_rng(seed).normal(0, 1, (160, 160))
    return (128 + 200 * cv2.GaussianBlur(noise, (0, 0), 2)).clip(0, 255).astype(np.uint8)


def draw_loose_parts(seed):
    pixels = np.full((160, 160), 30, np.uint8)
    for center in np.random.default_rng(seed).integers(15, 145, (12, 2)).tolist():
        cv2.circle(pixels, center, 9, 220, -1, cv2.LINE_AA)
    return pixels


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("play", [0, 1])
def test_pose_error_is_a_fraction_of_a_pixel_plus_the_play_of_components(aligner, seed, play):
    pose = Pose(*np.random.default_rng(seed).uniform((-29, -23, -18, 0.97), (29, 23, 18, 1.03)))
    transform = aligner.estimate_transform(draw_assembly(seed + 1, pose=pose, play=play).pixels)
    expected = cv2.transform(PART_CORNERS[None], pose.compute_matrix(288, 224))[0]
    assert transform.map_points(PART_CORNERS) == pytest.approx(expected, abs=0.25 + play)
    assert transform.angle == pytest.approx(pose.angle, abs=0.3)


@pytest.mark.parametrize("pose", [Pose(40, -40), Pose(-20.5, 20, 15), Pose(0, 20, -7)])
def test_periodic_pattern_is_not_aligned_one_period_off(pose):
    aligner = FrameAligner.fit([draw_circuit(0, pose=Pose()).pixels])
    transform = aligner.estimate_transform(draw_circuit(1, pose=pose).pixels)
    assert transform.matrix == pytest.approx(pose.compute_matrix(400, 400), abs=0.3)


@pytest.mark.parametrize(
    "draw_image", [draw_texture, draw_loose_parts, lambda _: np.zeros((99, 99), np.uint8)]
)
@pytest.mark.parametrize("frame_count", [0, 1, 2, 8])
def test_frames_without_a_layout_are_not_aligned(draw_image, frame_count):
    assert FrameAligner.fit([draw_image(seed) for seed in range(frame_count)]) is None


def test_frames_of_different_sizes_are_not_aligned():
    assert FrameAligner.fit([draw_assembly(0).pixels, draw_assembly(1).pixels[:-4]]) is None


def test_frames_without_the_part_have_no_pose(aligner):
    empty_fixture = draw_assembly(1, pose=Pose(x=1000)).pixels
    for pixels in (empty_fixture, np.zeros_like(empty_fixture), draw_texture(0), np.zeros((1, 1), np.uint8)):
        assert aligner.estimate_transform(pixels) is None


@pytest.mark.parametrize("angle", [-179, -136, -91, 89, 94, 136])
def test_pose_is_accurate_at_any_angle(aligner, angle):
    pose = Pose(3, -2, angle, 1)
    transform = replace(aligner, max_angle=180).estimate_transform(draw_assembly(1, pose=pose).pixels)
    expected = cv2.transform(PART_CORNERS[None], pose.compute_matrix(288, 224))[0]
    assert transform.map_points(PART_CORNERS) == pytest.approx(expected, abs=1.25)


@pytest.mark.parametrize("seed", range(12))
def test_visible_mask_holds_the_pixels_that_map_into_the_frame(seed):
    pose = Pose(*np.random.default_rng(seed).uniform((-60, -60, -180, 0.9), (60, 60, 180, 1.1)))
    matrix = (pose if seed > 3 else Pose(7.2 * seed, 0, 90 * seed)).compute_matrix(120, 90)
    transform = Transform(matrix, (120, 90), 1)
    points = np.rint(transform.map_points(np.indices((120, 90)).T))
    assert (transform.compute_visible_mask() == ((points >= 0) & (points < (120, 90))).all(2)).all()


def test_any_orientation_is_aligned_only_if_the_good_frames_show_it(aligner):
    upside_down = draw_assembly(9, pose=Pose(angle=170)).pixels
    fixed_pose = aligner.estimate_transform(upside_down)
    assert fixed_pose is None or abs(fixed_pose.angle) < 60
    rotating = FrameAligner.fit([draw_assembly(seed, pose=Pose(angle=70 * seed)).pixels for seed in range(4)])
    upright = draw_assembly(9, pose=Pose()).pixels
    difference = rotating.estimate_transform(upside_down).angle - rotating.estimate_transform(upright).angle
    assert difference % 360 == pytest.approx(170, abs=0.5)


def test_boxes_maps_and_visibility_follow_the_part(aligner):
    pixels = draw_assembly(1, pose=Pose(20, -10), play=0).pixels
    transform = aligner.estimate_transform(pixels)
    assert transform.map_box((60, 60, 80, 100)) == (80, 50, 100, 90)
    half_resolution = np.zeros((112, 144), np.uint8)
    half_resolution[30:50, 30:40] = 255
    assert cv2.boundingRect(np.uint8(transform.warp_to_frame(half_resolution) > 127)) == (40, 25, 10, 20)
    assert cv2.boundingRect(np.uint8(transform.warp_frame(pixels).visible)) == (0, 10, 268, 214)


def test_fine_pattern_in_a_large_frame_is_aligned_from_one_golden_image():
    pose = Pose(31.3, -18.6, 2)
    aligner = FrameAligner.fit([draw_circuit(0, side=1024, pose=Pose()).pixels])
    transform = aligner.estimate_transform(draw_circuit(1, side=1024, pose=pose).pixels)
    assert transform.matrix == pytest.approx(pose.compute_matrix(1024, 1024), abs=0.3)
