"""Metrics of a detector's boxes against the annotated ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from blemish.inspector.box_detector import LISTING_THRESHOLD
from blemish.model_selection.box_scoring import compute_coco_precision, match_boxes
from blemish.model_selection.intervals import Rate, estimate_binomial_rate
from blemish.structures.box_ops import CLASS_COLUMN, SCORE_COLUMN
from blemish.structures.result import Finding, Result
from blemish.structures.sample import BoxAnnotation, Sample

MAX_IMAGES_PER_ERROR_TYPE = 12


@dataclass(frozen=True)
class BoxClassMetrics:
    precision: Rate
    recall: Rate
    ap50: float | None  # None if the class has no annotated box
    ap50_95: float | None
    pr_curve: list[float]  # precision at recall 0, 0.01, ... 1


@dataclass(frozen=True)
class BoxErrors:
    """The unmatched boxes of one image."""

    sample: Sample
    result: Result
    false_negatives: list[BoxAnnotation]
    false_positives: list[Finding]


@dataclass(frozen=True)
class BoxMetrics:
    """`precision` and `recall` count boxes at or above the default confidence threshold, at IoU 0.5."""

    precision: Rate
    recall: Rate
    map50: float
    map50_95: float
    classes: dict[str, BoxClassMetrics]


class _BoxMatch(NamedTuple):
    is_matched: bool
    class_index: float
    group: int


def compute_box_metrics(
    samples: Sequence[Sample], results: Sequence[Result], groups: Sequence[int]
) -> tuple[BoxMetrics, list[BoxErrors]]:
    """Compare predicted boxes with annotated ones.

    Parameters
    ----------
    samples, results, groups : sequences of length N
        The annotations, the result and the part index of each image.

    Returns
    -------
    metrics : BoxMetrics
    worst_images : list of BoxErrors
        The images with the most false negatives, then those with the most confident false positives.
    """
    findings_by_image = [[finding for finding in result.candidates if finding.label] for result in results]
    annotated_classes = {annotation.label for sample in samples for annotation in sample.marks}
    predicted_classes = {finding.label or "" for findings in findings_by_image for finding in findings}
    classes = sorted(annotated_classes | predicted_classes)
    predicted = [
        _to_array([(*item.box, item.confidence, classes.index(item.label or "")) for item in findings])
        for findings in findings_by_image
    ]
    ground_truth = [
        _to_array([(*annotation.box, 1, classes.index(annotation.label)) for annotation in sample.marks])
        for sample in samples
    ]
    coco_precision = compute_coco_precision(predicted, ground_truth, len(classes))

    prediction_matches: list[_BoxMatch] = []
    annotation_matches: list[_BoxMatch] = []
    errors = []
    for index, (sample, result, group) in enumerate(zip(samples, results, groups, strict=True)):
        boxes = predicted[index][predicted[index][:, SCORE_COLUMN] >= LISTING_THRESHOLD]
        matches = match_boxes(boxes, ground_truth[index]).tolist()
        prediction_matches += [
            _BoxMatch(match >= 0, class_index, group)
            for match, class_index in zip(matches, boxes[:, CLASS_COLUMN], strict=True)
        ]
        annotation_matches += [
            _BoxMatch(row in matches, class_index, group)
            for row, class_index in enumerate(ground_truth[index][:, CLASS_COLUMN])
        ]
        false_negatives = [annotation for row, annotation in enumerate(sample.marks) if row not in matches]
        false_positives = [findings_by_image[index][row] for row, match in enumerate(matches) if match < 0]
        errors.append(BoxErrors(sample, result, false_negatives, false_positives))

    class_metrics = {}
    for class_index, name in enumerate(classes):
        table = coco_precision.table[..., class_index]
        is_annotated = name in annotated_classes
        class_metrics[name] = BoxClassMetrics(
            precision=_estimate_match_rate(prediction_matches, class_index),
            recall=_estimate_match_rate(annotation_matches, class_index),
            ap50=float(table[0].mean()) if is_annotated else None,
            ap50_95=float(table.mean()) if is_annotated else None,
            pr_curve=table[0].round(4).tolist() if is_annotated else [],
        )
    metrics = BoxMetrics(
        precision=_estimate_match_rate(prediction_matches),
        recall=_estimate_match_rate(annotation_matches),
        map50=coco_precision.map50,
        map50_95=coco_precision.map50_95,
        classes=class_metrics,
    )
    return metrics, _select_worst_images(errors)


def _to_array(boxes: Sequence[tuple[float, ...]]) -> np.ndarray:
    return np.array(boxes, float).reshape(-1, 6)


def _estimate_match_rate(matches: list[_BoxMatch], class_index: int | None = None) -> Rate:
    selected = [match for match in matches if class_index in (None, match.class_index)]
    return estimate_binomial_rate(
        np.array([match.is_matched for match in selected]), np.array([match.group for match in selected])
    )


def _select_worst_images(errors: list[BoxErrors]) -> list[BoxErrors]:
    by_false_negatives = sorted(
        (image for image in errors if image.false_negatives),
        key=lambda image: (image.result.verdict.severity, -len(image.false_negatives)),
    )
    by_false_positives = sorted(
        (image for image in errors if image.false_positives),
        key=lambda image: -image.false_positives[0].confidence,
    )
    selected = by_false_negatives[:MAX_IMAGES_PER_ERROR_TYPE] + by_false_positives[:MAX_IMAGES_PER_ERROR_TYPE]
    return list({id(image): image for image in selected}.values())
