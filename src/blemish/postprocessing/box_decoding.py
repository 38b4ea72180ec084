"""From the dense output of a detector to the boxes of a frame.

Boxes are (N, 6) arrays of x0, y0, x1, y1, score and class index.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from blemish.features.tile_inputs import TileAugmentation, get_tile_augmentations, get_tile_windows
from blemish.features.tiling import Tiling
from blemish.model_selection.box_scoring import MATCH_IOU
from blemish.model_selection.near_duplicates import label_connected_components
from blemish.serialization.schema import declare_schema
from blemish.structures.box_ops import (
    CLASS_COLUMN,
    SCORE_COLUMN,
    compute_areas,
    compute_iou,
    make_empty_boxes,
    xyxy_to_xywh,
)

STRIDES = (8, 16, 32)
MAX_CANDIDATES = 300
INTEGER_GRID_SIZE = 4096  # OpenCV's soft NMS takes integer rectangles


@cache
def compute_anchors(height: int, width: int) -> np.ndarray:
    """Return (A, 3): the x and y of each cell's center in a tile, and its stride, finest grid first."""
    grids = [
        np.meshgrid(np.arange(stride / 2, width, stride), np.arange(stride / 2, height, stride), [stride])
        for stride in STRIDES
    ]
    return np.concatenate([np.stack(grid, -1).reshape(-1, 3) for grid in grids]).astype(np.float32)


@declare_schema(
    "dense_box_decoder",
    "min_logit min_score max_candidates max_boxes nms_iou vote_iou vote_count soft_nms_sigma "
    "merge_iou merge_score_ratio",
)
@dataclass(frozen=True)
class DenseBoxDecoder:
    """Decoding, non-maximum suppression (NMS) with box voting, and merging across tiles."""

    min_logit: float = -5.5
    min_score: float = 0.001
    max_candidates: int = MAX_CANDIDATES  # per pass over a tile
    max_boxes: int = 100  # per tile
    nms_iou: float = 0.7
    vote_iou: float = 0.6
    vote_count: int = 6  # anchors of one pass that must agree for a box to keep its full score
    soft_nms_sigma: float = 0.2
    merge_iou: float = 0.4  # within the overlap of two tiles
    merge_score_ratio: float = 0.4  # the lower over the higher score of two fragments of one defect

    def decode_frame(
        self, tiling: Tiling, frame_shape: Sequence[int], tta: bool, outputs: Iterator[np.ndarray]
    ) -> np.ndarray:
        """Return a frame's boxes by descending score.

        `outputs` yields one (n_members, A, 4 + C) array for each image of `generate_tile_inputs`.
        """
        windows = get_tile_windows(tiling, frame_shape)
        boxes_by_tile = []
        for window in windows:
            passes = []
            for augmentation, members in zip(get_tile_augmentations(tta), outputs, strict=False):
                if not np.isfinite(members).all():
                    raise FloatingPointError("the detector gave a value that is not finite")
                for output in members:
                    boxes = self.decode_candidates(output, *tiling.tile_shape)
                    passes.append(_map_to_frame(boxes, augmentation, tiling, window))
            boxes_by_tile.append(self.apply_nms(passes))
        return self.merge_tiles(boxes_by_tile, windows)

    def decode_candidates(self, output: np.ndarray, height: int, width: int) -> np.ndarray:
        """Decode (A, 4 + C): each anchor's distance to the left, top, right and bottom, then logits."""
        logits = output[:, 4:]
        anchors, classes = np.nonzero(logits > self.min_logit)
        best = np.argsort(-logits[anchors, classes], kind="stable")[: self.max_candidates]
        anchors = anchors[best]
        classes = classes[best]
        centers = compute_anchors(height, width)[anchors, :2]
        boxes = np.hstack([centers - output[anchors, :2], centers + output[anchors, 2:4]])
        scores = np.exp(-np.logaddexp(0, -logits[anchors, classes]))  # sigmoid
        return np.column_stack([boxes, scores, classes]).astype(np.float32)

    def apply_nms(self, passes: Sequence[np.ndarray]) -> np.ndarray:
        """Suppress duplicates among the boxes of several `passes` (ensemble members or augmentations).

        Each box that survives NMS takes the weighted mean position and the mean top score of the boxes
        that overlap it. Soft-NMS (Bodla et al., 2017) then lowers those that still overlap a better one.
        """
        boxes = np.concatenate(passes)
        if not len(boxes):
            return boxes
        kept = cv2.dnn.NMSBoxes(_offset_by_class(boxes), boxes[:, SCORE_COLUMN], 0, self.nms_iou)  # type: ignore[arg-type]
        best = boxes[np.asarray(kept[: self.max_boxes], int)]
        overlaps = compute_iou(best, boxes) * (best[:, CLASS_COLUMN, None] == boxes[:, CLASS_COLUMN])
        weights = (overlaps >= self.vote_iou) * boxes[:, SCORE_COLUMN] ** 2 + 1e-20
        best[:, :4] = weights @ boxes[:, :4] / weights.sum(1, keepdims=True)
        votes = np.sort((overlaps >= MATCH_IOU) * overlaps * boxes[:, SCORE_COLUMN])
        vote_count = self.vote_count * len(passes)
        best[:, SCORE_COLUMN] = votes[:, -vote_count:].sum(1) / vote_count
        rectangles = _offset_by_class(best).tolist()
        scores, kept = cv2.dnn.softNMSBoxes(
            rectangles, best[:, SCORE_COLUMN].tolist(), self.min_score, 0, sigma=self.soft_nms_sigma
        )
        best = best[np.asarray(kept, int)]
        best[:, SCORE_COLUMN] = scores
        return best

    def merge_tiles(self, boxes_by_tile: Sequence[np.ndarray], windows: np.ndarray) -> np.ndarray:
        """Merge boxes that agree where their tiles' (T, 4) `windows` overlap; sort by descending score."""
        boxes = np.concatenate([make_empty_boxes(), *boxes_by_tile])
        starts = np.cumsum([0, *map(len, boxes_by_tile)])
        pairs = [np.empty((0, 2), int)]
        occupied = np.flatnonzero(np.diff(starts))
        for first in occupied.tolist():
            later = occupied[occupied > first]
            for second in later[compute_iou(windows[[first]], windows[later])[0] > 0].tolist():
                tiles = [first, second]
                matches = self._match_fragments(boxes_by_tile[first], boxes_by_tile[second], windows[tiles])
                pairs.append(matches + starts[tiles])
        groups = label_connected_components(len(boxes), np.concatenate(pairs))
        merged = np.full((groups.max(initial=-1) + 1, 6), -np.inf, np.float32)
        signs = np.array([-1, -1, 1, 1, 1, 1], np.float32)  # turns the maximum of x0 and y0 into a minimum
        np.maximum.at(merged, groups, boxes * signs)
        return (merged * signs)[np.argsort(-merged[:, SCORE_COLUMN], kind="stable")]

    def _match_fragments(self, first: np.ndarray, second: np.ndarray, windows: np.ndarray) -> np.ndarray:
        """Return (M, 2) indices of mutual best matches within the intersection of two `windows`."""
        low = np.tile(windows[:, :2].max(0), 2)
        high = np.tile(windows[:, 2:].min(0), 2)
        score_ratios = first[:, SCORE_COLUMN, None] / second[:, SCORE_COLUMN]
        score_ratios = np.minimum(score_ratios, 1 / score_ratios)
        quality = compute_iou(first[:, :4].clip(low, high), second[:, :4].clip(low, high))
        quality *= (quality >= self.merge_iou) & (first[:, CLASS_COLUMN, None] == second[:, CLASS_COLUMN])
        # A low-scoring box must not enlarge a confident one, so it stays separate.
        quality *= score_ratios * (score_ratios >= self.merge_score_ratio)
        is_mutual_best = (quality == quality.max(0)) & (quality == quality.max(1, keepdims=True))
        return np.argwhere((quality > 0) & is_mutual_best)


def _offset_by_class(boxes: np.ndarray) -> np.ndarray:
    """Return integer x, y, width, height rectangles, shifted so that classes cannot overlap."""
    corners = boxes[:, :4] - np.tile(boxes[:, :2].min(0), 2)
    rectangles = xyxy_to_xywh(corners * (INTEGER_GRID_SIZE / corners.max())).round().astype(np.int32)
    rectangles[:, 0] += 2 * INTEGER_GRID_SIZE * boxes[:, CLASS_COLUMN].astype(np.int32)
    return rectangles


def _map_to_frame(
    boxes: np.ndarray, augmentation: TileAugmentation, tiling: Tiling, window: np.ndarray
) -> np.ndarray:
    tile_size = np.multiply(tiling.tile_shape[::-1], augmentation.zoom)
    fractions = (boxes[:, :4].reshape(-1, 2, 2) / tile_size).clip(0, 1)
    is_flipped = [1 in augmentation.flip_axes, 0 in augmentation.flip_axes]
    fractions = np.where(is_flipped, 1 - fractions[:, ::-1], fractions)
    boxes[:, :4] = (window[:2] + fractions * (window[2:] - window[:2])).reshape(-1, 4)
    return boxes[compute_areas(boxes) > 0]
