"""Transfer learning and ensembles for box detection: the comparisons of the leather paper."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from blemish.api.fit_inputs import prepare_inputs
from blemish.errors import DataError
from blemish.estimators.kernel_ridge import select_balanced
from blemish.experiments.base import ExperimentConfig, Plot, Row, Table, to_percent
from blemish.experiments.hog_svm import fit_hog_svm
from blemish.features.session import InferenceSession
from blemish.features.tile_inputs import generate_tile_inputs, get_tile_windows
from blemish.features.tiling import Tiling
from blemish.inspector.box_detector import BoxDetector
from blemish.io.transforms import to_rgb
from blemish.model_selection.box_scoring import compute_coco_precision
from blemish.model_selection.splits import assign_folds
from blemish.postprocessing.box_decoding import DenseBoxDecoder
from blemish.teaching.checkpoints import open_temporary_run
from blemish.teaching.context import FitContext, fit_method
from blemish.teaching.example_extraction import FeatureBudget
from blemish.teaching.folds import encode_labels, group_by_part
from blemish.teaching.methods.detector import DetectorMethod
from blemish.teaching.support_set import build_support_set
from blemish.teaching.training_images import get_box_classes, open_box_frames
from blemish.training.baselines import train_retinanet
from blemish.training.structures import DetectionSample
from blemish.visualization.plots import plot_training_curves

log = logging.getLogger(__name__)

OPTIONS = ("epochs",)
COCO_BACKBONE = "resnet-50-coco"
PAPER_EPOCHS = 55
DEFAULT_EPOCHS = 10
DEFAULT_TRAIN_COUNT = 120
DEFAULT_TEST_COUNT = 90
METHODS = {
    "from scratch": DetectorMethod(backbone=COCO_BACKBONE, ensemble=["small"], freeze=0, scratch=True),
    "freeze 2": DetectorMethod(backbone=COCO_BACKBONE, ensemble=["small"], freeze=2),
    "freeze 4": DetectorMethod(backbone=COCO_BACKBONE, ensemble=["small"], freeze=4),
    "tune all, small": DetectorMethod(backbone=COCO_BACKBONE, ensemble=["small"], freeze=0),
    "tune all, large": DetectorMethod(backbone=COCO_BACKBONE, ensemble=["large"], freeze=0),
    "Blemish's default": DetectorMethod(backbone="dinov2-small", ensemble=["medium"]),
}
# Rows that reuse trained detectors: their keys in `METHODS`, and whether to use test-time augmentation.
COMBINATIONS = {
    "tune all, small, TTA": (["tune all, small"], True),
    "ensemble small + large": (["tune all, small", "tune all, large"], False),
    "ensemble, TTA": (["tune all, small", "tune all, large"], True),
}
NOTES = """\
The paper (YOLOv5 from COCO weights, on leather, on a P100) found: tuning all was best; small + large was
the best ensemble, at precision 96.58 and 24 ms a frame; TTA helped single models but not the ensemble;
RetinaNet was 14 ms slower; HOG + SVM stayed under 50 in precision and recall, at 27.5 s a frame.

What differs here:
- The data is yours, with one fifth of its parts for testing; `evaluate --folds 5` cross-validates.
- The COCO weights are those of DETR's ResNet-50, not of a CSP network. Necks and heads start from random
  weights.
- The sizes differ in neck and head only. The head has no anchors, and boxes are merged by soft NMS.
- Each epoch samples one new augmentation of each image, in place of 55 fixed ones.
- Precision and recall are at each class's best F1. Times are from pixels at the working scale to boxes.
- RetinaNet runs in torch, and the other networks on OpenVINO."""

BoxPredictor = Callable[[np.ndarray], np.ndarray]  # pixels -> (N, 6) boxes


def run(config: ExperimentConfig) -> Iterator[Table | Plot]:
    inputs = prepare_inputs(
        config.data, (), preset="fast", method="detector", good=config.good, seed=config.seed
    )
    epochs = config.epochs or (PAPER_EPOCHS if config.full else DEFAULT_EPOCHS)
    # A defective image without boxes cannot serve as a background.
    usable = [sample for sample in inputs.samples if sample.marks or sample.label == inputs.good]
    extracted = build_support_set(
        inputs.session, inputs.extractor, usable, [FeatureBudget(patch_count=64)] * len(usable)
    )
    examples = list(extracted)
    samples = [sample for sample, _ in extracted.values()]
    groups = group_by_part(inputs.session.backbone, examples)
    train_indices, test_indices = _split_indices(encode_labels(examples)[1], groups, config)
    train_examples = [examples[index] for index in train_indices]
    train_samples = [samples[index] for index in train_indices]
    test_samples = [samples[index] for index in test_indices]
    classes = get_box_classes(train_samples)
    test_classes = set(get_box_classes(test_samples))
    if not test_classes or not test_classes <= set(classes):
        raise DataError("`data` has too few parts with boxes of each class for a train/test split.")
    log.info(
        "Training on %d images for %g epochs, and testing on %d.",
        len(train_samples),
        epochs,
        len(test_samples),
    )

    detectors = {}
    training_seconds = {}
    curves = []
    for name, method in METHODS.items():
        start = time.monotonic()
        method_inputs = replace(inputs, method=replace(method, epochs=epochs))
        model = fit_method(FitContext(method_inputs, train_examples, train_samples, groups[train_indices]))
        training_seconds[name] = time.monotonic() - start
        assert model.box_detector is not None
        detectors[name] = model.box_detector
        curves.append(replace(model.report.curves[0], title=name))

    image_tiling = next(iter(detectors.values())).tiling  # it depends on the data only
    tiling = image_tiling.at_working_scale
    session = InferenceSession(inputs.session.backbone, batch=False)
    rows = []
    with (
        open_box_frames(
            inputs.extractor.preprocessor, train_samples + test_samples, image_tiling, classes
        ) as frames,
        open_temporary_run(config.seed) as training_run,
    ):
        train_frames = frames[: len(train_samples)]
        evaluate = partial(_evaluate_predictor, frames[len(train_samples) :], len(classes))
        single_models = {name: ([name], False) for name in METHODS}
        for name, (members, tta) in (single_models | COMBINATIONS).items():
            predict = partial(
                _predict_with_ensemble, session, [detectors[key] for key in members], tiling, tta
            )
            rows.append(evaluate(name, predict, sum(training_seconds[key] for key in members)))
        baselines = {
            "RetinaNet": partial(
                train_retinanet,
                train_frames,
                tiling.tile_shape,
                len(classes),
                COCO_BACKBONE,
                epochs,
                training_run,
            ),
            "HOG + SVM": partial(fit_hog_svm, train_frames, config.seed),
        }
        for name, fit in baselines.items():
            start = time.monotonic()
            predict_tile = fit()
            seconds = time.monotonic() - start
            rows.append(evaluate(name, partial(_predict_tiled, predict_tile, tiling), seconds))
    yield Table("Accuracy and time", rows)
    yield Plot("training", plot_training_curves(curves))


def _split_indices(
    labels: np.ndarray, groups: np.ndarray, config: ExperimentConfig
) -> tuple[np.ndarray, np.ndarray]:
    """Return shuffled train and test indices; at the default size, class-balanced subsets of them."""
    rng = np.random.default_rng(config.seed)
    is_test = assign_folds(labels, groups, 5, rng) == 0
    train = rng.permutation(np.flatnonzero(~is_test))
    test = rng.permutation(np.flatnonzero(is_test))
    if config.full:
        return train, test
    return train[select_balanced(labels[train], DEFAULT_TRAIN_COUNT)], test[
        select_balanced(labels[test], DEFAULT_TEST_COUNT)
    ]


def _predict_with_ensemble(
    session: InferenceSession, members: Sequence[BoxDetector], tiling: Tiling, tta: bool, pixels: np.ndarray
) -> np.ndarray:
    outputs = [
        list(session.get_trained_model(member.network).run(generate_tile_inputs(tiling, pixels, tta)))
        for member in members
    ]
    return DenseBoxDecoder().decode_frame(
        tiling, pixels.shape, tta, map(np.concatenate, zip(*outputs, strict=True))
    )


def _predict_tiled(predict_tile: BoxPredictor, tiling: Tiling, pixels: np.ndarray) -> np.ndarray:
    windows = get_tile_windows(tiling, pixels.shape)
    boxes = [
        predict_tile(to_rgb(pixels[y0:y1, x0:x1])) + np.array([x0, y0, x0, y0, 0, 0])
        for x0, y0, x1, y1 in windows
    ]
    return DenseBoxDecoder().merge_tiles(boxes, windows)


def _evaluate_predictor(
    frames: Sequence[DetectionSample],
    class_count: int,
    name: str,
    predict: BoxPredictor,
    training_seconds: float,
) -> Row:
    predict(frames[0].pixels)  # warm-up
    start = time.perf_counter()
    predictions = [predict(frame.pixels) for frame in frames]
    milliseconds = 1000 * (time.perf_counter() - start) / len(frames)
    precisions = compute_coco_precision(predictions, [frame.boxes for frame in frames], class_count)
    # (recall levels, classes) precisions at IoU 0.5, for the classes that have a ground-truth box.
    pr_curves = precisions.table[0][:, np.isfinite(precisions.table[0, 0])]
    recalls = np.linspace(0, 1, 101)
    best_f1_indices = (pr_curves * recalls[:, None] / (pr_curves + recalls[:, None] + 1e-9)).argmax(0)
    return {
        "method": name,
        "precision": to_percent(pr_curves[best_f1_indices, np.arange(len(best_f1_indices))].mean()),
        "recall": to_percent(recalls[best_f1_indices].mean()),
        "mAP50": to_percent(precisions.map50),
        "mAP50-95": to_percent(precisions.map50_95),
        "ms a frame": round(milliseconds, 1),
        "teaching, s": round(training_seconds),
    }
