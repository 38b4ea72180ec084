"""The tile CNN of the yarn-package paper: the accuracy, size and latency of its three endings."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from blemish.evaluation.resampling import Resampler
from blemish.experiments.base import ExperimentConfig, Plot, Row, Table, select_test_fold, to_percent
from blemish.postprocessing.tile_decoding import TILE_CNN_SIZE
from blemish.runtime.openvino_device import OpenVinoDevice
from blemish.structures.sample import Sample
from blemish.teaching.box_tiling import choose_tile_cnn_tiling
from blemish.teaching.checkpoints import open_temporary_run
from blemish.teaching.methods.tile_cnn import ENDINGS, TileCnnMethod
from blemish.teaching.training_images import (
    add_mask_boxes,
    encode_boxes,
    get_box_classes,
    open_box_frames,
    open_square_images,
)
from blemish.training.classification import compute_mean_recall, count_steps
from blemish.training.sampling import TileSampler
from blemish.training.structures import ClassificationDataset, DetectionJob, TrainingResult, TrainingRun
from blemish.training.tile_cnn import PAPER_STEPS, train_on_frames, train_on_images
from blemish.visualization.plots import plot_training_curves

OPTIONS = ("epochs",)
DEFAULT_STEPS = 400
TEST_TILE_COUNT = 512
PAPER_ACCURACIES = {"max": 97.1}
NOTES = """\
The paper had 12,465 training and 512 test tiles of yarn packages, in 4 classes. Global max pooling was more
accurate than global average pooling, and smaller and faster than a fully connected layer.

What differs here:
- The data is yours, with one fifth of its parts for testing. From frames with masks or boxes, new tiles are
  sampled at each step, half of them background, and 512 for the test. Otherwise each image is one tile.
- The paper gives no widths: the convolutions have 16, 32, 64 and 64 channels, with batch norm.
- At the default size it trains for 400 steps, not 1,400. The learning rate decays over the last third."""

TrainFunction = Callable[[str, int, TrainingRun], TrainingResult]  # of ending, step count and run
# The training function, the test tiles, and the number of training images.
Setup = tuple[TrainFunction, ClassificationDataset, int]


def run(config: ExperimentConfig) -> Iterator[Table | Plot]:
    resampler = config.create_resampler()
    is_test = select_test_fold(resampler, 5, config.seed)
    samples = add_mask_boxes(resampler.samples, resampler.inputs.good)
    if get_box_classes(samples):
        setup = _set_up_frames(resampler, samples, is_test, config.seed)
    else:
        setup = _set_up_images(resampler, is_test)
    rows = []
    curves = []
    with setup as (train, test_set, train_count):
        step_count = PAPER_STEPS if config.full else DEFAULT_STEPS
        if config.epochs:
            step_count = count_steps(config.epochs, train_count)
        for ending in ENDINGS:
            start = time.monotonic()
            with open_temporary_run(config.seed) as training_run:
                result = train(ending, step_count, training_run)
            rows.append(_evaluate_ending(ending, result, test_set, time.monotonic() - start))
            curves.append(replace(result.curves[0], title=ending))
    yield Table(f"{len(test_set.images)} test tiles, after {step_count} steps", rows)
    yield Plot("training", plot_training_curves(curves))


def _evaluate_ending(
    ending: str, result: TrainingResult, test_set: ClassificationDataset, training_seconds: float
) -> Row:
    network = result.network.compile_model(OpenVinoDevice("cpu"), batch=True)
    logits = np.array(list(network.run(test_set.images)))  # also the warm-up
    start = time.perf_counter()
    list(network.run(test_set.images))
    milliseconds = 1000 * (time.perf_counter() - start) / len(logits)
    return {
        "ending": ending,
        "accuracy": to_percent(np.mean(logits.argmax(1) == test_set.labels)),
        "paper": PAPER_ACCURACIES.get(ending),
        "mean recall": to_percent(compute_mean_recall(test_set.labels, logits)),
        "kB": round(result.network.weights.nbytes / 1000),
        "ms a tile": round(milliseconds, 3),
        "training, s": round(training_seconds),
    }


@contextmanager
def _set_up_images(resampler: Resampler, is_test: np.ndarray) -> Iterator[Setup]:
    """Each image is resized to one tile."""
    with open_square_images(
        resampler.inputs.extractor.preprocessor, resampler.samples, TILE_CNN_SIZE
    ) as images:
        dataset = ClassificationDataset(images=images, labels=resampler.labels, held_out=is_test)
        test_set = ClassificationDataset(
            images=dataset.validation_images, labels=dataset.validation_labels, held_out=is_test[is_test]
        )

        def train_network(ending: str, step_count: int, training_run: TrainingRun) -> TrainingResult:
            return train_on_images(dataset, ending, step_count, training_run, isolate_validation=True)

        yield train_network, test_set, int((~is_test).sum())


@contextmanager
def _set_up_frames(
    resampler: Resampler, samples: Sequence[Sample], is_test: np.ndarray, seed: int
) -> Iterator[Setup]:
    """Tiles are sampled from the good frames and from those with boxes."""
    classes = get_box_classes(samples)
    indices = [
        index for index, sample in enumerate(samples) if sample.marks or sample.label == resampler.inputs.good
    ]
    samples = [samples[index] for index in indices]
    is_test = is_test[indices]
    shapes = np.array([(item.statistics.height, item.statistics.width) for item in resampler.features])
    tiling = choose_tile_cnn_tiling(
        shapes, np.concatenate([encode_boxes(sample, classes) for sample in samples]), None
    )
    with open_box_frames(resampler.inputs.extractor.preprocessor, samples, tiling, classes) as frames:

        def train_network(ending: str, step_count: int, training_run: TrainingRun) -> TrainingResult:
            job = DetectionJob(
                config=TileCnnMethod(ending=ending),
                frames=frames,
                held_out=is_test,
                tiling=tiling.at_working_scale,
                class_count=len(classes),
                run=training_run,
            )
            return train_on_frames(job, step_count, isolate_validation=True)

        sampler = TileSampler([frames[index] for index in np.flatnonzero(is_test).tolist()], len(classes))
        yield train_network, sampler.sample_validation_set(TEST_TILE_COUNT, seed + 1), int((~is_test).sum())
