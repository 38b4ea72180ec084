"""Random geometric and photometric transforms of images and their boxes."""

from collections.abc import Sequence

import cv2
import numpy as np

from blemish.io.transforms import to_rgb
from blemish.structures.box_ops import compute_areas
from blemish.training.structures import DetectionSample

# Classification. A gain or stretch is drawn log-uniformly between its maximum and the reciprocal.
MAX_ROTATION_DEGREES = 15
ZOOM_RANGE = (0.9, 1.2)
MAX_SHIFT = 0.08  # as a fraction of the image side
MAX_GAIN = 1.15

# Detection.
CROP_ZOOM_RANGE = (0.9, 1.25)
CROP_MAX_STRETCH = 1.1
CROP_MAX_GAIN = 1.2
CROP_MAX_OVERHANG = 0.04  # the fraction of a crop that may lie outside the image
CROP_ON_BOX_PROBABILITY = 0.8
# A clipped box is kept if this fraction of its area remains, or if its longer side still has this length.
MIN_VISIBLE_FRACTION = 0.3
MIN_VISIBLE_LENGTH = 48


def augment_image(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Randomly rotate, zoom, shift, flip horizontally and change the exposure of a square image."""
    side = len(image)
    angle = rng.uniform(-MAX_ROTATION_DEGREES, MAX_ROTATION_DEGREES)
    matrix = cv2.getRotationMatrix2D((side / 2, side / 2), angle, rng.uniform(*ZOOM_RANGE))
    matrix[:, 2] = matrix[:, 2] + side * rng.uniform(-MAX_SHIFT, MAX_SHIFT, 2)
    warped = cv2.warpAffine(image, matrix, (side, side), borderMode=cv2.BORDER_REFLECT)
    if rng.random() < 0.5:
        warped = cv2.flip(warped, 1)
    return _jitter_exposure(warped, MAX_GAIN, rng)


def augment_tile(tile: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Randomly flip a tile and change its exposure. A shift could move its defect out of it."""
    axes = tuple(np.flatnonzero(rng.random(2) < 0.5).tolist())
    return _jitter_exposure(np.flip(tile, axes), MAX_GAIN, rng)


def sample_crop(
    sample: DetectionSample, tile_size: Sequence[int], rng: np.random.Generator
) -> DetectionSample:
    """Return a random crop that is zoomed, stretched, flipped and changed in exposure, with its boxes.

    Crops are never rotated, because orientation can distinguish classes.

    Parameters
    ----------
    sample : DetectionSample
    tile_size : sequence of int
        Height and width of the crop.
    rng : numpy.random.Generator
    """
    # All pairs are (x, y).
    crop_size = np.array(tile_size[::-1])
    image_size = np.array(sample.pixels.shape[1::-1])
    scale = rng.uniform(*CROP_ZOOM_RANGE) * CROP_MAX_STRETCH ** rng.uniform(-1, 1, 2)
    source_size = crop_size / scale
    origin_range = np.sort([np.zeros(2), image_size - source_size], 0)
    origin_range = origin_range + CROP_MAX_OVERHANG * np.array([-source_size, source_size])
    if len(sample.boxes) and rng.random() < CROP_ON_BOX_PROBABILITY:
        box = sample.boxes[rng.integers(len(sample.boxes))]
        point = rng.uniform(box[:2], box[2:4])
        origin_range = np.clip([point - source_size, point], *origin_range)
    origin = rng.uniform(*origin_range)
    is_flipped = rng.random(2) < 0.5
    offset = np.where(is_flipped, crop_size + origin * scale, -origin * scale)
    scale = np.where(is_flipped, -scale, scale)

    # `warpAffine` maps pixel centres, and only accepts images under 32,768 pixels a side.
    low, high = np.clip([origin - 2, origin + source_size + 3], 0, image_size).astype(int)
    region = sample.pixels[low[1] : high[1], low[0] : high[0]]
    matrix = np.column_stack([np.diag(scale), offset + (low + 0.5) * scale - 0.5])
    pixels = cv2.warpAffine(region, matrix, crop_size.tolist(), borderValue=cv2.mean(region))
    pixels = to_rgb(_jitter_exposure(pixels, CROP_MAX_GAIN, rng))
    return DetectionSample(pixels, _transform_boxes(sample.boxes, scale, offset, crop_size))


def _transform_boxes(
    boxes: np.ndarray, scale: np.ndarray, offset: np.ndarray, crop_size: np.ndarray
) -> np.ndarray:
    """Map (N, 6) boxes into a crop, clip them, and drop those that are mostly outside."""
    unclipped = np.sort(boxes[:, :4].reshape(-1, 2, 2) * scale + offset, 1).reshape(-1, 4)
    clipped = unclipped.clip(0, np.tile(crop_size, 2))
    visible_fraction = compute_areas(clipped) / np.maximum(compute_areas(unclipped), 1e-6)
    sides = clipped[:, 2:] - clipped[:, :2]
    min_sides = np.minimum(unclipped[:, 2:] - unclipped[:, :2], 32) / 2
    is_long = (sides.max(1) >= MIN_VISIBLE_LENGTH) & (sides >= min_sides).all(1)
    is_kept = (visible_fraction >= MIN_VISIBLE_FRACTION) | is_long
    return np.hstack([clipped, boxes[:, 4:]])[is_kept].astype(np.float32)


def _jitter_exposure(image: np.ndarray, max_gain: float, rng: np.random.Generator) -> np.ndarray:
    return cv2.convertScaleAbs(image, alpha=max_gain ** rng.uniform(-1, 1))
