import cv2
import numpy as np
import pytest

from blemish.postprocessing.measurement import Measurement, measure_mask


@pytest.mark.parametrize("angle", range(0, 180, 25))
def test_length_and_width_are_rotation_invariant(angle):
    corners = cv2.boxPoints(((150, 150), (199, 8), angle)).round().astype(np.int32)
    measurement = measure_mask(cv2.fillPoly(np.zeros((300, 300), np.uint8), [corners], 1) > 0)
    assert measurement.length == pytest.approx(200, rel=0.04)
    assert measurement.width == pytest.approx(9, abs=1.5)
    assert measurement.area == pytest.approx(1800, rel=0.1)


@pytest.mark.parametrize(("degrees", "tolerance"), [(90, 0.05), (180, 0.05), (300, 0.05), (360, 0.25)])
def test_length_follows_an_arc(degrees, tolerance):
    mask = cv2.ellipse(np.zeros((300, 300), np.uint8), (150, 150), (100, 100), 0, 0, degrees, 1, 3) > 0
    assert measure_mask(mask).length == pytest.approx(100 * np.radians(degrees), rel=tolerance)


def test_length_and_width_of_a_disk_equal_its_diameter():
    measurement = measure_mask(cv2.circle(np.zeros((200, 200), np.uint8), (100, 100), 60, 1, -1) > 0)
    assert (measurement.length, measurement.width) == pytest.approx((121, 121), rel=0.06)


def test_single_pixel_has_unit_size():
    assert measure_mask(np.ones((1, 1), bool)) == Measurement(1, 1, 1)


def test_empty_mask_is_rejected():
    with pytest.raises(ValueError, match="no true pixel"):
        measure_mask(np.zeros((3, 3), bool))
