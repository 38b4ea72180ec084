import cv2
import numpy as np
import pytest
from project_fixtures import create_project
from support import generate_surfaces

from blemish import BlemishError
from blemish.studio import outlining


@pytest.mark.parametrize("color", [(20, 20, 20), (150, 60, 20), (255, 255, 255)])
@pytest.mark.parametrize(
    "draw_defect",
    [
        lambda mask: cv2.circle(mask, (100, 120), 5, 1, -1),
        lambda mask: cv2.circle(mask, (100, 120), 60, 1, -1),
        lambda mask: cv2.line(mask, (0, 70), (220, 180), 1, 5),
    ],
)
def test_click_outlines_whole_defect(draw_defect, color):
    expected = draw_defect(np.zeros((256, 256), np.uint8)) > 0
    pixels = generate_surfaces("good", 1, 0)[0]
    pixels[expected] = color
    mask = outlining.segment_at_point(pixels, 100, 120)
    assert (mask & expected).sum() / (mask | expected).sum() > 0.8


def test_click_on_plain_surface_is_refused():
    with pytest.raises(BlemishError, match="Nothing stands out"):
        outlining.segment_at_point(generate_surfaces("good", 1, 0)[0], 100, 120)


def test_shapes_survive_saving_and_loading(tmp_path):
    project = create_project(tmp_path)
    ring = cv2.circle(np.zeros((24, 32), np.uint8), (11, 11), 9, 1, 3)
    shapes = [((0, 0, 23, 23), outlining.trace_contours(ring)), ((21, 20, 30, 24), [])]
    mask = outlining.draw_mask(shapes, (32, 24))
    project.set_boxes(1, [("crack", box) for box, _ in shapes], mask)
    loaded = [
        (annotation.box, contours) for annotation, contours in outlining.read_shapes(project.get_image(1))
    ]
    assert loaded == shapes
    np.testing.assert_array_equal(outlining.fill_contours(loaded[0][1], (32, 24)), ring)
