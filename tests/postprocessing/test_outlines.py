import cv2
import numpy as np
import pytest

from blemish.postprocessing.outlines import OutlineExtractor
from blemish.postprocessing.regions import RegionExtractor
from blemish.structures.rasterization import fill_polygons
from blemish.structures.result import Result

SIDE = 448


def render_frame(mask, seed=0, color=(60, 60, 60)):
    """Return a noisy surface with a brightness gradient, and `color` in `mask`."""
    pixels = np.tile(np.linspace(130, 170, SIDE)[:, None], (SIDE, 1, 3))
    pixels[mask] = color
    noise = np.random.default_rng(seed).normal(0, 4, pixels.shape)
    return (cv2.GaussianBlur(pixels, (0, 0), 0.6) + noise).clip(0, 255).astype(np.uint8)


def simulate_anomaly_map(mask, cell_size=14, spread_cells=0.8):
    coverage = cv2.resize(mask.astype(np.float32), (SIDE // cell_size,) * 2, interpolation=cv2.INTER_AREA)
    response = cv2.GaussianBlur(np.sqrt(coverage), (0, 0), spread_cells)
    return 0.5 + 1.5 * response / response.max()


def draw_crack(seed):
    """Return the mask of a curved crack, and the length of its center line."""
    rng = np.random.default_rng(seed)
    x = np.linspace(40, 400, 60)
    points = np.stack([x, 224 + 70 * np.sin(x / rng.uniform(40, 80) + rng.uniform(0, 6))], 1)
    points = np.ascontiguousarray(points[:, :: rng.choice([1, -1])], np.float32)
    mask = cv2.polylines(np.zeros((SIDE, SIDE), np.uint8), [points.round().astype(np.int32)], False, 1, 2)
    return mask > 0, cv2.arcLength(points, False)


def draw_disk(center, radius):
    return cv2.circle(np.zeros((SIDE, SIDE), np.uint8), center, radius, 1, -1) > 0


def extract_outlines(pixels, anomaly_map):
    regions = RegionExtractor().extract_regions(anomaly_map, 1)
    return OutlineExtractor().locate_defects(pixels, anomaly_map, regions)


def fill_polygon(outline):
    return fill_polygons([outline.polygon], SIDE, SIDE) > 0


@pytest.mark.parametrize("cell_size", [14, 32])
@pytest.mark.parametrize("color", [(60, 60, 60), (240, 240, 240), (220, 120, 120)])
@pytest.mark.parametrize(("center", "radius"), [((200, 230), 5), ((200, 230), 40), ((3, 440), 20)])
def test_outline_matches_a_spot(center, radius, color, cell_size):
    mask = draw_disk(center, radius)
    (outline,) = extract_outlines(render_frame(mask, color=color), simulate_anomaly_map(mask, cell_size))
    actual = fill_polygon(outline)
    assert (actual & mask).sum() / (actual | mask).sum() > 0.8
    assert outline.max_area >= mask.sum()


@pytest.mark.parametrize("cell_size", [14, 32])
@pytest.mark.parametrize("seed", range(4))
def test_crack_is_traced_beyond_its_region(seed, cell_size):
    mask, length = draw_crack(seed)
    detected = mask & draw_disk((224, 224), 80)
    (outline,) = extract_outlines(render_frame(mask, seed), simulate_anomaly_map(detected, cell_size))
    assert outline.measurement.length == pytest.approx(length, rel=0.05)
    assert outline.measurement.width < 6
    assert length <= outline.max_length < 1.5 * length


def test_broad_defect_keeps_its_interior():
    mask = draw_disk((200, 230), 70)
    (outline,) = extract_outlines(render_frame(mask), simulate_anomaly_map(mask, spread_cells=2))
    assert outline.measurement.length == pytest.approx(141, rel=0.06)
    assert outline.measurement.area == pytest.approx(mask.sum(), rel=0.05)


def test_regions_on_one_crack_are_merged():
    mask, length = draw_crack(0)
    spot = draw_disk((30, 30), 5)
    detected = mask & ~draw_disk((224, 224), 140) | spot
    outlines = extract_outlines(render_frame(mask | spot), simulate_anomaly_map(detected))
    spot_outline, crack_outline = sorted(outlines, key=lambda outline: outline.measurement.length)
    assert (len(spot_outline.region_indices), len(crack_outline.region_indices)) == (1, 2)
    assert crack_outline.measurement.length == pytest.approx(length, rel=0.05)


def test_upper_bounds_cover_a_defect_without_contrast():
    mask = draw_disk((200, 230), 40)
    speck = draw_disk((200, 230), 3)
    (outline,) = extract_outlines(render_frame(speck), simulate_anomaly_map(mask))
    assert outline.max_length > 81
    assert outline.max_area > mask.sum()


def test_refined_map_reaches_the_threshold_exactly_in_the_outlines():
    mask, _ = draw_crack(1)
    anomaly_map = simulate_anomaly_map(mask & draw_disk((224, 224), 80))
    (outline,) = extract_outlines(render_frame(mask), anomaly_map)
    findings = [outline.create_finding(None, 1)]
    result = Result(
        image=None, verdict="ng", model="", findings=findings, heat_map=anomaly_map, size=(SIDE, SIDE)
    )
    np.testing.assert_array_equal(result.compute_anomaly_map() >= 1, fill_polygon(outline))


def test_detector_box_is_outlined():
    spot = draw_disk((200, 230), 15)
    outline = OutlineExtractor().outline_box(render_frame(spot), (181, 212, 220, 249))
    assert outline.measurement.area == pytest.approx(spot.sum(), rel=0.1)
    crack, length = draw_crack(0)
    x, y, width, height = cv2.boundingRect(crack.view(np.uint8))
    outline = OutlineExtractor().outline_box(render_frame(crack)[..., 0], (x, y, x + width, y + height))
    assert outline.measurement.length == pytest.approx(length, rel=0.05)
    assert outline.max_length > length


@pytest.mark.parametrize("seed", range(40))
def test_outline_stays_in_any_detector_box(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(1, rng.choice([4, 40, 200]), 2)
    x0, y0 = rng.integers(0, size).tolist()
    x1, y1 = rng.integers((x0 + 1, y0 + 1), size + 1).tolist()
    pixels = rng.integers(0, rng.choice([1, 256]), size[::-1], np.uint8)
    outline = OutlineExtractor().outline_box(pixels, (x0, y0, x1, y1))
    assert all(x0 <= x < x1 and y0 <= y < y1 for x, y in outline.polygon)
    assert outline.max_length > max(x1 - x0, y1 - y0, outline.measurement.length)


@pytest.mark.parametrize("seed", range(24))
def test_every_region_gets_one_connected_outline(seed):
    rng = np.random.default_rng(seed)
    grid_shape = rng.integers(1, 14, 2)
    frame_shape = np.maximum(grid_shape * rng.uniform(0.3, 30, 2), 1).astype(int)
    pixels = rng.integers(0, rng.choice([1, 2, 256]), (*frame_shape, 3), np.uint8)
    anomaly_map = (rng.random(grid_shape) ** 8 * rng.choice([0, 0.5, 3])).astype(np.float32)
    regions = RegionExtractor().extract_regions(anomaly_map, 1)
    outlines = OutlineExtractor().locate_defects(pixels, anomaly_map, regions)
    assert sorted(index for outline in outlines for index in outline.region_indices) == [*range(len(regions))]
    for outline in outlines:
        x0, y0, x1, y1 = outline.box
        assert pixels[y0:y1, x0:x1].shape[:2] == outline.mask.shape
        assert cv2.connectedComponents(outline.mask.view(np.uint8))[0] == 2
        assert outline.max_length > outline.measurement.length >= outline.measurement.width
