"""The `Evaluation` of a model: all metrics, computed from labelled results."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from blemish.data.class_names import is_good_name
from blemish.evaluation.acceptance import Acceptance, AcceptanceCriteria
from blemish.evaluation.box_metrics import BoxErrors, BoxMetrics, compute_box_metrics
from blemish.evaluation.detection_metrics import DetectionMetrics, compute_detection_metrics
from blemish.evaluation.part_metrics import compute_part_metrics
from blemish.evaluation.schema import serialize_evaluation
from blemish.inspector.model import Model
from blemish.io.images import PathLike
from blemish.model_selection.intervals import Rate, estimate_binomial_rate, estimate_mean_rate
from blemish.structures.result import Result, Verdict
from blemish.structures.sample import Sample
from blemish.structures.training_curve import TrainingCurve

CONFIDENCE_BIN_EDGES = (0, 0.5, 0.8, 0.95, 1)
MAX_WORST_RESULT_COUNT = 24
ANY_DEFECT = "any defect"


@dataclass(frozen=True)
class LabelledResult:
    """The result for a test image, with its ground truth."""

    sample: Sample
    result: Result
    part: int  # group index
    round: int = 0  # index of the fold or episode
    view: int = 0  # equal for the repeat photos of one view of `part`
    digest: str | None = None  # equal for copies of one image


@dataclass(frozen=True)
class ClassMetrics:
    precision: Rate
    recall: Rate


@dataclass(frozen=True)
class CalibrationBin:
    """The results whose highest class probability lies in [`low`, `high`)."""

    low: float
    high: float
    mean_confidence: float
    accuracy: Rate


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """Metrics on test images.

    A prediction is correct if the true class has the highest probability, whatever the verdict. A model
    taught only good parts predicts the good class for `ok`, and `ANY_DEFECT` otherwise.

    Attributes
    ----------
    method : str
        A description of the evaluation protocol.
    images : int
        The number of results counted.
    accuracy, review_rate, accuracy_outside_review : Rate
    detection : DetectionMetrics or None
        None if the model has no good class.
    boxes : BoxMetrics or None
        None without a detector or without annotated boxes.
    classes : dict of str to ClassMetrics
    confusion : dict
        Counts by true class, then by predicted class.
    confidence : list of CalibrationBin
    training_overlap : dict of str to str
        Maps each excluded test image to the taught image of the same part.
    errors : dict of str to str
        Maps each image that could not be inspected to the cause.
    acceptance : Acceptance or None
        The metrics of parts and their criteria; all other attributes count images. None for episodes, and
        if the model has no good class.
    """

    method: str
    images: int
    accuracy: Rate
    review_rate: Rate
    accuracy_outside_review: Rate
    detection: DetectionMetrics | None
    boxes: BoxMetrics | None
    classes: dict[str, ClassMetrics]
    confusion: dict[str, dict[str, int]]
    confidence: list[CalibrationBin]
    training_overlap: dict[str, str] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    acceptance: Acceptance | None = field(default=None, repr=False)
    training_curves: list[TrainingCurve] = field(default_factory=list, repr=False)
    worst_results: list[LabelledResult] = field(default_factory=list, repr=False)
    worst_box_errors: list[BoxErrors] = field(default_factory=list, repr=False)
    bit_depth: int | None = field(default=None, repr=False)

    @property
    def summary_rates(self) -> dict[str, Rate]:
        """The main rates, by display name."""
        rates = self.detection.rates.get_named_rates() if self.detection else {}
        if self.boxes:
            rates |= {"Box precision": self.boxes.precision, "Box recall": self.boxes.recall}
        if ANY_DEFECT not in self.classes and len(self.classes) > 1:
            rates |= {
                "Class accuracy": self.accuracy,
                "Class accuracy outside review": self.accuracy_outside_review,
            }
        return rates | {"All images in review": self.review_rate}

    def to_json(self) -> str:
        """Return the object that `evaluate --json` prints."""
        return json.dumps(serialize_evaluation(self), allow_nan=False)

    def save_report(self, path: PathLike) -> None:
        """Write a self-contained HTML page to `path`, which may replace only an earlier report."""
        from blemish.visualization.reports import write_evaluation_report  # slow to import

        write_evaluation_report(self, Path(path))


def compute_evaluation(
    description: str,
    labelled_results: Sequence[LabelledResult],
    model: Model,
    is_episodic: bool = False,
    *,
    model_id: str | None = None,
    failed_samples: Sequence[Sample] = (),
) -> Evaluation:
    """Compute all metrics.

    Parameters
    ----------
    description : str
        Becomes `Evaluation.method`.
    labelled_results : non-empty sequence of LabelledResult
    model : Model
        The tested model, or any one of them.
    is_episodic : bool
        Whether accuracy is the mean over episodes, with a Student's t interval.
    model_id : str, optional
        The id of `model`, if it is the only one tested.
    failed_samples : sequence of Sample
        Test images that could not be inspected. The acceptance test excludes their parts.
    """
    good_class = model.good
    results = [item.result for item in labelled_results]
    model_classes = list(results[0].scores)
    true_labels = np.array([item.sample.label for item in labelled_results])
    predicted_labels = np.array([result.best_class for result in results])
    verdicts = np.array([result.verdict for result in results])
    confidences = np.array([max(result.scores.values()) for result in results])
    groups = np.array([item.part for item in labelled_results])
    if good_class is not None and model_classes == [good_class]:
        true_labels = np.where(true_labels == good_class, good_class, ANY_DEFECT)
        predicted_labels = np.where(verdicts == Verdict.OK, good_class, ANY_DEFECT)
    is_correct = true_labels == predicted_labels
    is_review = verdicts == Verdict.REVIEW
    classes = sorted({*true_labels.tolist(), *predicted_labels.tolist(), *model_classes})

    def estimate_accuracy(mask: np.ndarray) -> Rate:
        return estimate_binomial_rate(is_correct[mask], groups[mask])

    # Without errors the t interval has zero width, so the binomial interval is used.
    if is_episodic and not is_correct.all():
        accuracy = estimate_mean_rate(is_correct, np.array([item.round for item in labelled_results]))
    else:
        accuracy = estimate_binomial_rate(is_correct, groups)

    detection = None
    if good_class is not None:
        defect_scores = np.array([result.defect_score for result in results], float)
        detection = compute_detection_metrics(true_labels == good_class, verdicts, defect_scores, groups)

    acceptance = None
    if good_class is not None and not is_episodic:  # an episode tests only some of the views of a part
        incomplete_names = {sample.part for sample in failed_samples if sample.part}
        incomplete_parts = {item.part for item in labelled_results if item.sample.part in incomplete_names}
        complete_results = (item for item in labelled_results if item.part not in incomplete_parts)
        acceptance = Acceptance(
            compute_part_metrics(complete_results, good_class),
            AcceptanceCriteria(max_escapes=model.settings.escapes, max_false_rejects=model.settings.overkill),
            model_id,
            len(failed_samples),
        )

    bin_indices = np.digitize(confidences, CONFIDENCE_BIN_EDGES[1:-1])
    calibration_bins = [
        CalibrationBin(
            low=CONFIDENCE_BIN_EDGES[index],
            high=CONFIDENCE_BIN_EDGES[index + 1],
            mean_confidence=float(confidences[bin_indices == index].mean()),
            accuracy=estimate_accuracy(bin_indices == index),
        )
        for index in np.unique(bin_indices if len(model_classes) > 1 else [])
    ]
    box_metrics, worst_box_errors = _evaluate_boxes(labelled_results, model)
    return Evaluation(
        method=description,
        images=len(labelled_results),
        accuracy=accuracy,
        review_rate=estimate_binomial_rate(is_review, groups),
        accuracy_outside_review=estimate_accuracy(~is_review),
        detection=detection,
        boxes=box_metrics,
        classes={
            name: ClassMetrics(
                precision=estimate_accuracy(predicted_labels == name),
                recall=estimate_accuracy(true_labels == name),
            )
            for name in classes
        },
        confusion={name: _count_labels(predicted_labels[true_labels == name], classes) for name in classes},
        confidence=calibration_bins,
        acceptance=acceptance,
        training_curves=model.report.curves,
        worst_results=_select_worst_results(labelled_results, is_correct, good_class),
        worst_box_errors=worst_box_errors,
        bit_depth=model.bit_depth,
    )


def _evaluate_boxes(
    labelled_results: Sequence[LabelledResult], model: Model
) -> tuple[BoxMetrics | None, list[BoxErrors]]:
    detector = model.box_detector
    if not (detector and detector.regresses_boxes and any(item.sample.marks for item in labelled_results)):
        return None, []
    # A defective image without annotations has unknown boxes, so it is excluded.
    annotated = [
        item
        for item in labelled_results
        if item.sample.marks or item.sample.label == model.good or is_good_name(item.sample.label)
    ]
    return compute_box_metrics(
        [item.sample for item in annotated],
        [item.result for item in annotated],
        [item.part for item in annotated],
    )


def _count_labels(labels: np.ndarray, classes: list[str]) -> dict[str, int]:
    names, counts = np.unique(labels, return_counts=True)
    return dict.fromkeys(classes, 0) | dict(zip(names.tolist(), counts.tolist(), strict=True))


def _select_worst_results(
    labelled_results: Sequence[LabelledResult], is_correct: np.ndarray, good_class: str | None
) -> list[LabelledResult]:
    """Return escapes, then rejected good parts, then misclassifications, with each image at most once."""
    escapes = []
    false_rejects = []
    misclassified = []
    for item, correct in zip(labelled_results, is_correct, strict=True):
        is_good = item.sample.label == good_class
        if item.result.verdict == Verdict.OK and not is_good:
            escapes.append(item)
        elif item.result.verdict == Verdict.NG and is_good:
            false_rejects.append(item)
        elif not correct:
            misclassified.append(item)
    escapes.sort(key=lambda item: item.result.defect_score or 0)
    false_rejects.sort(key=lambda item: -(item.result.defect_score or 0))
    misclassified.sort(
        key=lambda item: (item.result.verdict == Verdict.REVIEW, -max(item.result.scores.values()))
    )
    selected: dict[Sample, LabelledResult] = {}
    # The limits are cumulative, which reserves slots for the later error types.
    for items, limit in (
        (escapes, MAX_WORST_RESULT_COUNT // 2),
        (false_rejects, 3 * MAX_WORST_RESULT_COUNT // 4),
        (misclassified, MAX_WORST_RESULT_COUNT),
    ):
        for item in items:
            if len(selected) < limit:
                selected.setdefault(item.sample, item)
    return list(selected.values())
