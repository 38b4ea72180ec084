import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from blemish.features.patches import max_pool_mask
from blemish.features.tiling import choose_tiling
from blemish.teaching.backbones import load_backbone

sides = st.integers(1, 9000)


@pytest.fixture(scope="module", params=["accurate", "fast"])
def backbone(request):
    return load_backbone(request.param)


@given(st.tuples(sides, sides), st.tuples(sides, sides), st.none() | st.integers(3, 64))
def test_tiles_cover_grid_once_at_promised_scale(backbone, taught, frame, smallest):
    tiling = choose_tiling(backbone, np.array([taught]), smallest)
    filled, tiles = np.zeros(tiling.get_grid_shape(frame), int), tiling.get_tiles(frame)
    for y, x in tiles:
        filled[y.target_cells, x.target_cells] += 1
        for span, tile in zip((y, x), tiling.tile_shape, strict=True):
            assert 0 <= span.source_cells.start < span.source_cells.stop <= tile // tiling.stride
            assert tile / (
                span.pixels.stop - span.pixels.start - 2 or 1
            ) * tiling.smallest_defect >= 5.99 or (span.pixels.stop - span.pixels.start < 2)
    assert (filled == 1).all()
    assert [span.pixels.stop for span in tiles[-1]] == list(frame)
    assert tiling.smallest_defect <= (smallest or 15)


@given(st.integers(0, 99), st.integers(0, 332), st.tuples(st.integers(1, 150), st.integers(1, 40)))
def test_max_pool_mask_keeps_single_pixel(row, column, shape):
    mask = np.zeros((100, 333), bool)
    mask[row, column] = True
    cells = max_pool_mask(mask, shape)
    assert cells.shape == shape
    assert abs(np.argwhere(cells)[0, 1] - column * shape[1] / 333) <= 1
