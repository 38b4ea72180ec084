"""Trains a network on boxes, and calibrates it on parts that its training held out."""

from collections.abc import Callable

import numpy as np

from blemish.errors import DataError
from blemish.estimators.calibration import apply_platt_scaling, fit_platt_scaling
from blemish.features.tiling import Tiling
from blemish.inspector.box_detector import LISTING_THRESHOLD, BoxDecoder, BoxDetector, BoxValidation
from blemish.inspector.model import Model
from blemish.io.images import read_image
from blemish.model_selection.box_scoring import compute_coco_precision, intersects_ground_truth, match_boxes
from blemish.model_selection.thresholds import ThresholdCalibrator
from blemish.postprocessing.box_decoding import DenseBoxDecoder
from blemish.postprocessing.outlines import OutlineExtractor
from blemish.structures.box_ops import SCORE_COLUMN, make_empty_boxes
from blemish.structures.result import Verdict
from blemish.teaching.anomaly_detection import MIN_VALIDATION_DEFECT_PARTS, NetworkValidation
from blemish.teaching.checkpoints import open_training_run
from blemish.teaching.context import FitContext
from blemish.teaching.fitting import fit_model
from blemish.teaching.folds import encode_labels, select_validation_set
from blemish.teaching.method import TrainingMethod
from blemish.teaching.training_images import encode_boxes, get_box_classes, open_box_frames
from blemish.training.structures import DetectionJob, TrainingResult

MIN_REVIEW_THRESHOLD = 0.1
MAX_REJECT_THRESHOLD = 0.8
CONFIDENCE_MARGIN = 0.1  # relative; for the difference between precisions


def fit_box_model[Config: TrainingMethod](
    context: FitContext,
    config: Config,
    choose_tiling: Callable[[np.ndarray, np.ndarray, float | None], Tiling],
    train_network: Callable[[DetectionJob[Config]], TrainingResult],
    decoder: BoxDecoder,
    max_validation_tiles: int,
    tta: bool = False,
) -> Model:
    """Return a model with a `BoxDetector` stage, which uses test-time augmentation if `tta`."""
    inputs = context.inputs
    settings = inputs.settings
    preprocessor = inputs.extractor.preprocessor
    classes = get_box_classes(context.samples)
    if not classes:
        raise DataError("None of the images to be taught has a box.")
    # A defective image without boxes cannot serve as background.
    indices = [
        index for index, sample in enumerate(context.samples) if sample.marks or sample.label == inputs.good
    ]
    samples = [context.samples[index] for index in indices]
    examples = [context.examples[index] for index in indices]
    groups = context.groups[indices]
    boxes = np.concatenate([encode_boxes(sample, classes) for sample in samples])
    shapes = np.array([(example.statistics.height, example.statistics.width) for example in examples])
    tiling = choose_tiling(shapes, boxes, settings.smallest_defect)
    tile_counts = np.array([len(tiling.get_tiles(shape)) for shape in shapes])
    has_boxes = np.array([bool(sample.marks) for sample in samples])
    labels = encode_labels(context.examples)[1][indices]
    is_validation = select_validation_set(
        labels, groups, has_boxes, tile_counts, max_validation_tiles, settings.seed
    )

    with (
        open_training_run(context, config) as run,
        open_box_frames(preprocessor, samples, tiling, classes) as frames,
    ):
        trained = train_network(
            DetectionJob(
                config=config,
                frames=frames,
                held_out=is_validation,
                tiling=tiling.at_working_scale,
                class_count=len(classes),
                run=run,
            )
        )
        validation_indices = np.flatnonzero(is_validation).tolist()
        targets = [frames[index].boxes for index in validation_indices]
        regresses_boxes = isinstance(decoder, DenseBoxDecoder)
        platt_parameters, confidences = _calibrate_confidence(
            trained.validation_predictions, targets, regresses_boxes
        )
        is_defect = has_boxes[is_validation]
        threshold = 0.0
        if not is_defect.all():
            calibrator = ThresholdCalibrator(
                settings.overkill, settings.escapes, len(set(groups[is_validation & ~has_boxes]))
            )
            threshold = calibrator.estimate_overkill_bound(confidences[~is_defect])
        map50 = None
        if regresses_boxes and is_defect.any():
            map50 = compute_coco_precision(trained.validation_predictions, targets, len(classes)).map50
        detector = BoxDetector(
            network=trained.network,
            decoder=decoder,
            tiling=tiling,
            tta=tta,
            classes=classes,
            platt_parameters=platt_parameters,
            review_threshold=float(np.clip(threshold, MIN_REVIEW_THRESHOLD, LISTING_THRESHOLD)),
            reject_threshold=float(np.clip(threshold, LISTING_THRESHOLD, MAX_REJECT_THRESHOLD)),
            validation=BoxValidation(len(boxes), len(targets), map50),
            outline_extractor=OutlineExtractor(),
        )
        inputs.session.get_trained_model(detector.network)  # verifies the export

        sample_by_digest = {example.digest: sample for example, sample in zip(examples, samples, strict=True)}

        def stops_defect(digest: str) -> bool:
            if digest not in sample_by_digest:
                return False
            pixels = preprocessor.apply_roi(
                read_image(sample_by_digest[digest].source, preprocessor.bit_depth)
            )
            return any(
                box.confidence >= (1 + CONFIDENCE_MARGIN) * detector.review_threshold
                and not settings.is_within_tolerance(box)
                for box in detector.detect_boxes(inputs.session, pixels, preprocessor)
            )

        validation = None
        if len(set(groups[is_validation & has_boxes])) >= MIN_VALIDATION_DEFECT_PARTS:
            levels = np.digitize(confidences, [detector.review_threshold, detector.reject_threshold])
            verdicts = {
                examples[index].digest: (Verdict.OK, Verdict.REVIEW, Verdict.NG)[level]
                for index, level in zip(validation_indices, levels, strict=True)
            }
            validation = NetworkValidation(verdicts, stops_defect)
        return fit_model(
            inputs,
            context.examples,
            context.groups,
            box_detector=detector,
            network_validation=validation,
            curves=trained.curves,
        )


def _calibrate_confidence(
    predictions: list[np.ndarray], targets: list[np.ndarray], regresses_boxes: bool
) -> tuple[list[float], np.ndarray]:
    """Return the Platt parameters, and the confidence of each validation image's top box."""
    is_correct = [
        match_boxes(predicted, expected) >= 0
        if regresses_boxes
        else intersects_ground_truth(predicted, expected)
        for predicted, expected in zip(predictions, targets, strict=True)
    ]
    scores = np.concatenate([make_empty_boxes(), *predictions])[:, SCORE_COLUMN]
    parameters = fit_platt_scaling(scores, np.concatenate([[], *is_correct]))
    top_scores = np.array([predicted[:, SCORE_COLUMN].max(initial=0) for predicted in predictions])
    return parameters, apply_platt_scaling(top_scores, *parameters)
