import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from blemish.training.augmentation import sample_crop
from blemish.training.sampling import TileSampler
from blemish.training.structures import DetectionSample


@given(st.integers(0, 10**6), st.integers(64, 500), st.integers(64, 40_000))
def test_crop_transforms_boxes_with_pixels(seed, height, width):
    rng = np.random.default_rng(seed)
    pixels = np.zeros((height, width), np.uint8)
    x = rng.integers(width - 30)
    y = rng.integers(height - 12)
    pixels[y : y + 12, x : x + 30] = 200
    sample = DetectionSample(pixels, np.array([[x, y, x + 30, y + 12, 1, 3]], np.float32))
    crop = sample_crop(sample, (64, min(width // 32 * 32, 256)), rng)
    rows, columns = np.nonzero(crop.pixels[..., 0] > 100)
    if len(crop.boxes):
        expected = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1, 1, 3]
        assert crop.boxes[0] == pytest.approx(expected, abs=1.5)
    else:
        assert len(rows) < 0.7 * 30 * 12


@given(st.integers(0, 10**6), st.integers(128, 400), st.integers(128, 40_000), st.booleans())
def test_tile_label_matches_content(seed, height, width, has_mask):
    rng = np.random.default_rng(seed)
    pixels = np.zeros((height, width), np.uint8)
    x = rng.integers(16, width - 26)
    y = rng.integers(16, height - 26)
    pixels[y : y + 10, x : x + 10] = 200
    mask_points = np.argwhere(pixels[None].T) if has_mask and width < 999 else None
    frames = [
        DetectionSample(pixels, np.array([[x, y, x + 10, y + 10, 1, 0]], np.float32), mask_points),
        DetectionSample(np.zeros_like(pixels), np.empty((0, 6))),
    ]
    tiles, labels = TileSampler(frames, 1).sample_batch(8, rng)
    assert [tile.max() > 100 for tile in tiles] == [label == 0 for label in labels]
