"""Box matching and COCO average precision, for validating a detector.

Box arrays have shape (N, 6): ``x0, y0, x1, y1, score, class index``.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from blemish.structures.box_ops import (
    CLASS_COLUMN,
    SCORE_COLUMN,
    compute_intersections,
    compute_iou,
    xyxy_to_xywh,
)

MATCH_IOU = 0.5


def match_boxes(predicted: np.ndarray, ground_truth: np.ndarray) -> np.ndarray:
    """Greedily match predicted boxes to ground-truth boxes of the same class at IoU >= `MATCH_IOU`.

    Parameters
    ----------
    predicted : ndarray of shape (N, 6)
        Sorted by descending score.
    ground_truth : ndarray of shape (M, 6)

    Returns
    -------
    ndarray of shape (N,)
        The index of the matched ground-truth box, or -1.
    """
    iou = compute_iou(predicted, ground_truth) * _is_same_class(predicted, ground_truth)
    matches = np.full(len(predicted), -1)
    for row in np.flatnonzero((iou >= MATCH_IOU).any(1)):
        best = iou[row].argmax()
        if iou[row, best] >= MATCH_IOU:
            matches[row] = best
            iou[:, best] = 0
    return matches


def intersects_ground_truth(predicted: np.ndarray, ground_truth: np.ndarray) -> np.ndarray:
    """Return an (N,) mask of the predicted boxes that intersect a ground-truth box of the same class."""
    intersects = compute_intersections(predicted, ground_truth) > 0
    return np.any(intersects & _is_same_class(predicted, ground_truth), axis=1)


def _is_same_class(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first[:, CLASS_COLUMN, None] == second[:, CLASS_COLUMN]


@dataclass(frozen=True, eq=False)
class CocoPrecision:
    """COCO's interpolated precision.

    Attributes
    ----------
    table : ndarray of shape (10, 101, C)
        By IoU threshold (0.5 to 0.95), recall (0 to 1) and class. NaN for a class without ground truth.
    """

    table: np.ndarray

    @property
    def map50(self) -> float:
        return float(np.nanmean(self.table[0]))

    @property
    def map50_95(self) -> float:
        return float(np.nanmean(self.table))


def compute_coco_precision(
    predicted: Sequence[np.ndarray], ground_truth: Sequence[np.ndarray], class_count: int
) -> CocoPrecision:
    """Run the COCO evaluation.

    Parameters
    ----------
    predicted, ground_truth : sequence of ndarray of shape (N_i, 6)
        The boxes of each image. At least one ground-truth box is required.
    class_count : int
    """
    from faster_coco_eval import COCO, COCOeval_faster  # slow to import

    def build_dataset(boxes_by_image: Sequence[np.ndarray]) -> COCO:
        rows = np.concatenate(boxes_by_image).astype(float)
        image_ids = np.repeat(np.arange(len(boxes_by_image)), [len(boxes) for boxes in boxes_by_image])
        records = zip(image_ids.tolist(), rows.tolist(), xyxy_to_xywh(rows).tolist(), strict=True)
        annotations = [
            {
                "id": annotation_id,
                "image_id": image_id,
                "category_id": int(row[CLASS_COLUMN]),
                "iscrowd": 0,
                "bbox": xywh,
                "area": xywh[2] * xywh[3],
                "score": row[SCORE_COLUMN],
            }
            for annotation_id, (image_id, row, xywh) in enumerate(records, 1)
        ]
        return COCO(
            {
                "images": [{"id": index} for index in range(len(boxes_by_image))],
                "categories": [{"id": index} for index in range(class_count)],
                "annotations": annotations,
            }
        )

    evaluator = COCOeval_faster(
        build_dataset(ground_truth), build_dataset(predicted), "bbox", print_function=lambda *_: None
    )
    evaluator.evaluate()
    evaluator.accumulate()
    table = evaluator.eval["precision"][..., 0, -1]  # all box sizes, up to 100 detections per image
    return CocoPrecision(np.where(table < 0, np.nan, table))
