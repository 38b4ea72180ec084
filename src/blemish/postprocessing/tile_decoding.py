"""From the class logits of each tile to the boxes of a frame."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from blemish.estimators.calibration import compute_softmax
from blemish.features.tile_inputs import get_tile_windows
from blemish.features.tiling import Tiling
from blemish.serialization.schema import declare_schema
from blemish.structures.box_ops import SCORE_COLUMN

TILE_CNN_SIZE = 128


@declare_schema("tile_class_decoder", "merge_threshold min_score max_boxes")
@dataclass(frozen=True)
class TileClassDecoder:
    """Merges adjacent tiles of one defect class into one box."""

    merge_threshold: float = 0.5
    min_score: float = 0.001
    max_boxes: int = 100  # of single tiles under `merge_threshold`

    def decode_frame(
        self, tiling: Tiling, frame_shape: Sequence[int], tta: bool, outputs: Iterator[np.ndarray]
    ) -> np.ndarray:
        """Return (N, 6) boxes by descending score, from each tile's (C + 1,) logits, background last."""
        logits = np.array(list(outputs))
        if not np.isfinite(logits).all():
            raise FloatingPointError("the tile network gave a value that is not finite")
        windows = get_tile_windows(tiling, frame_shape)
        scores = 1 - compute_softmax(logits)[:, -1]
        classes = logits[:, :-1].argmax(1)
        tiles = np.column_stack([windows, scores, classes]).astype(np.float32)
        is_defect = scores >= self.merge_threshold
        column_count = int((windows[:, 1] == windows[0, 1]).sum())

        weak_tiles = tiles[~is_defect & (scores >= self.min_score)]
        boxes = list(weak_tiles[np.argsort(-weak_tiles[:, SCORE_COLUMN])[: self.max_boxes]])
        for class_index in np.unique(classes[is_defect]):
            mask = (is_defect & (classes == class_index)).reshape(-1, column_count)
            label_count, labels = cv2.connectedComponents(mask.view(np.uint8))
            for label in range(1, label_count):
                members = tiles[labels.ravel() == label]
                boxes.append(np.append(members[:, :2].min(0), members[:, 2:].max(0)))
        return np.reshape(sorted(boxes, key=lambda box: -box[SCORE_COLUMN]), (-1, 6))
