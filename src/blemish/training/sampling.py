"""Samplers that choose the images and tiles of a batch."""

from collections.abc import Sequence

import cv2
import numpy as np

from blemish.errors import DataError
from blemish.io.transforms import to_rgb
from blemish.postprocessing.tile_decoding import TILE_CNN_SIZE
from blemish.structures.box_ops import CLASS_COLUMN
from blemish.training.augmentation import MAX_ROTATION_DEGREES, augment_tile
from blemish.training.structures import ClassificationDataset, DetectionSample

MAX_BACKGROUND_FRAME_FRACTION = 0.25
BACKGROUND_TILE_FRACTION = 0.5
BORDER_MARGIN = (
    8  # in pixels; a tile whose only defect lies this near its border is ambiguous, and is redrawn
)
POINTS_PER_BOX_SIDE = 24
MAX_TILE_ATTEMPTS = 50


def sample_balanced_indices(
    labels: np.ndarray, is_eligible: np.ndarray, count: int, rng: np.random.Generator
) -> list[int]:
    """Draw `count` indices where `is_eligible`, with replacement, with each class equally likely."""
    weights = is_eligible / np.maximum(np.bincount(labels, is_eligible), 1)[labels]
    return rng.choice(len(labels), count, p=weights / weights.sum()).tolist()


def sample_epoch_indices(frames: Sequence[DetectionSample], rng: np.random.Generator) -> np.ndarray:
    """Return the indices of all frames with boxes and of some without, shuffled."""
    has_boxes = np.array([len(frame.boxes) > 0 for frame in frames])
    defects = np.flatnonzero(has_boxes)
    backgrounds = np.flatnonzero(~has_boxes)
    count = int(np.ceil(len(defects) * MAX_BACKGROUND_FRAME_FRACTION / (1 - MAX_BACKGROUND_FRAME_FRACTION)))
    return rng.permutation([*defects, *rng.permutation(backgrounds)[:count]])


class TileSampler:
    """Draws labelled tiles of `TILE` pixels a side from annotated frames.

    Shift and rotation are applied before a tile is labelled, and afterwards it is only flipped, so no
    augmentation moves a defect out of a tile that keeps its label. Half of the tiles aim at the
    background, and the rest at each class equally.

    Parameters
    ----------
    frames : sequence of DetectionSample
    class_count : int
        The number of defect classes. It is also the label of the background.
    """

    def __init__(self, frames: Sequence[DetectionSample], class_count: int) -> None:
        self.frames = frames
        self.background_label = class_count
        self.defect_points = [
            _fill_boxes_with_points(frame.boxes) if frame.mask_points is None else frame.mask_points
            for frame in frames
        ]
        self.frame_indices_by_label: dict[int, list[int]] = {}
        for label in range(class_count):
            indices = [index for index, points in enumerate(self.defect_points) if label in points[:, 2]]
            if indices:
                self.frame_indices_by_label[label] = indices

    def sample_batch(self, count: int, rng: np.random.Generator) -> tuple[list[np.ndarray], list[int]]:
        """Return `count` tiles of shape (TILE, TILE, 3), and their labels."""
        pairs = [self._sample_tile(rng) for _ in range(count)]
        return [tile for tile, _ in pairs], [label for _, label in pairs]

    def sample_validation_set(self, count: int, seed: int) -> ClassificationDataset:
        images, labels = self.sample_batch(count, np.random.default_rng(seed))
        return ClassificationDataset(
            images=images, labels=np.array(labels, int), held_out=np.ones(count, bool)
        )

    def _sample_tile(self, rng: np.random.Generator) -> tuple[np.ndarray, int]:
        for _ in range(MAX_TILE_ATTEMPTS):
            frame_index, centre = self._sample_centre(rng)
            angle = rng.uniform(-MAX_ROTATION_DEGREES, MAX_ROTATION_DEGREES) * (rng.random() < 0.5)
            rotation = cv2.getRotationMatrix2D((0, 0), angle, 1)[:, :2]
            points = self.defect_points[frame_index]
            # Negative inside the tile.
            border_distances = np.abs((points[:, :2] - centre) @ rotation.T).max(1) - TILE_CNN_SIZE / 2
            visible_labels = points[border_distances < -BORDER_MARGIN / 2, 2].astype(int)
            if len(visible_labels):
                label = int(np.bincount(visible_labels).argmax())
            elif (border_distances < BORDER_MARGIN).any():
                continue
            else:
                label = self.background_label
            return augment_tile(_extract_tile(self.frames[frame_index].pixels, centre, rotation), rng), label
        raise DataError(
            f"No tile with an unambiguous label was found in {MAX_TILE_ATTEMPTS} attempts: "
            "the defects lie only on the image borders."
        )

    def _sample_centre(self, rng: np.random.Generator) -> tuple[int, np.ndarray]:
        """Return a frame index and the (x, y) centre of a tile in that frame."""
        target_label = self.background_label
        if self.frame_indices_by_label and rng.random() >= BACKGROUND_TILE_FRACTION:
            target_label = int(rng.choice(list(self.frame_indices_by_label)))
        frame_index = int(rng.choice(self.frame_indices_by_label.get(target_label, len(self.frames))))
        image_size = np.array(self.frames[frame_index].pixels.shape[1::-1])
        centre = rng.uniform(0, image_size)
        if target_label != self.background_label:
            points = self.defect_points[frame_index]
            centre = (
                rng.choice(points[points[:, 2] == target_label, :2])
                + rng.uniform(-0.4, 0.4, 2) * TILE_CNN_SIZE
            )
        return frame_index, centre.clip(
            TILE_CNN_SIZE / 2 - BORDER_MARGIN, image_size - TILE_CNN_SIZE / 2 + BORDER_MARGIN
        )


def _extract_tile(pixels: np.ndarray, centre: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    # `warpAffine` only accepts images under 32,768 pixels a side.
    left, top = np.maximum(centre - TILE_CNN_SIZE, 0).astype(int)
    region = pixels[top : top + 2 * TILE_CNN_SIZE, left : left + 2 * TILE_CNN_SIZE]
    # An integer shift keeps an unrotated tile free of interpolation blur.
    shift = np.rint(TILE_CNN_SIZE / 2 - rotation @ (centre - (left, top)))
    matrix = np.column_stack([rotation, shift])
    return to_rgb(
        cv2.warpAffine(region, matrix, (TILE_CNN_SIZE, TILE_CNN_SIZE), borderMode=cv2.BORDER_REPLICATE)
    )


def _fill_boxes_with_points(boxes: np.ndarray) -> np.ndarray:
    """Return (M, 3) rows of x, y and class index, on a regular grid over each box."""
    steps = np.linspace(0, 1, POINTS_PER_BOX_SIDE)
    unit_grid = np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 1, 2)
    points = boxes[:, :2] + unit_grid * (boxes[:, 2:4] - boxes[:, :2])
    return np.column_stack([points.reshape(-1, 2), np.tile(boxes[:, CLASS_COLUMN], len(unit_grid))])
