import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from blemish.curation.map_cells import grid_cells, thin
from blemish.curation.mapping import draw_map


@given(st.integers(0, 999), st.integers(1, 60))
def test_grid_cells_count_all_images_and_report_worst_state(seed, grid_size):
    rng = np.random.default_rng(seed)
    points, (is_misclassified, virtual) = rng.integers(11, size=(50, 2)) / 10, rng.random((2, 50)) < 0.2
    cells = grid_cells(points, grid_size, is_misclassified, virtual)
    assert sum(cell.images for cell in cells) == 50
    for cell in cells:
        inside = (np.minimum((points * grid_size).astype(int), grid_size - 1) == (cell.column, cell.row)).all(
            1
        )
        states = {
            "mistake": (is_misclassified & ~virtual)[inside].any(),
            "virtual": virtual[inside].any(),
            "right": True,
        }
        assert cell.state == next(filter(states.get, states))


def test_thinning_keeps_sparse_regions_and_priority_points():
    rng = np.random.default_rng(0)
    points = np.vstack([rng.random((60, 2)) / 2 + 0.5, rng.random((5000, 2)) / 20])
    kept = thin(points, 200, np.arange(len(points)) >= 5050)
    assert len(kept) == 200
    assert {*range(60), *range(5050, 5060)} <= set(kept)


@pytest.mark.parametrize("count", [1, 5, 90])
def test_map_preserves_clusters(count):
    vectors = np.random.default_rng(0).normal(size=(count, 8)) + 9 * np.eye(8)[np.arange(count) % 3]
    points = draw_map(vectors)
    assert points.shape == (count, 2)
    assert 0 <= points.min() <= points.max() <= 1
    nearest = (np.linalg.norm(points[:, None] - points, axis=2) + 9 * np.eye(count)).argmin(1)
    assert count < 90 or (nearest % 3 == np.arange(count) % 3).all()
