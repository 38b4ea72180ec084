"""Two-phase transfer learning with the paper's settings: the test accuracy after each phase."""

import logging
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from blemish.errors import ModelError
from blemish.estimators.kernel_ridge import select_balanced
from blemish.experiments.base import ExperimentConfig, Plot, Row, Table, select_test_fold, to_percent
from blemish.model_selection.intervals import estimate_binomial_rate
from blemish.structures.training_curve import TrainingCurve
from blemish.teaching.checkpoints import open_temporary_run
from blemish.teaching.training_images import open_square_images
from blemish.training.classification import count_steps, run_in_batches
from blemish.training.structures import ClassificationDataset
from blemish.training.transfer import TransferSchedule, TransferTrainer
from blemish.training.transfer_networks import PAPER_NETWORKS, TransferBackbone
from blemish.visualization.plots import plot_training_curves

log = logging.getLogger(__name__)

OPTIONS = ("epochs",)
PAPER_IMAGE_SIDE = 100
PAPER_EPOCHS = 10  # per phase
DEFAULT_TRAIN_COUNT = 2000
NOTES = """\
The paper's figures are not available. Its text says that, on 3,000 cats and dogs, phase 2 helped all
three networks and that MobileNet-V2 did best on the test set.

What differs here:
- The data is yours: its train images, or else two thirds of its parts. Half of the rest is the validation
  set, which gives the curves, and half is the test set, which influences no choice.
- The weights are timm's, with their own input scaling. Xception runs only at the full size.
- Frozen layers are computed once for a few augmented copies of each image, which are then reused."""


def run(config: ExperimentConfig) -> Iterator[Table | Plot]:
    dataset, test_set = load_datasets(config)
    rows = []
    curves = []
    for name in PAPER_NETWORKS:
        if name == "xception" and not config.full:
            continue
        try:
            row, curve = train_and_evaluate(name, dataset, test_set, config)
        except ModelError as error:
            log.warning("Skipped %s: %s", name, error)
            continue
        rows.append(row)
        curves.append(replace(curve, title=name))
    if not rows:
        raise ModelError("None of the networks could be trained.")
    yield Table(f"Accuracy on {len(test_set.images)} test images", rows)
    yield Plot("training", plot_training_curves(curves))


def load_datasets(config: ExperimentConfig) -> tuple[ClassificationDataset, ClassificationDataset]:
    """Return the training set, which includes the validation images, and the test set."""
    resampler = config.create_resampler()
    is_held_out = np.array([sample.split != "train" for sample in resampler.samples])
    if is_held_out.all() or not is_held_out.any():
        is_held_out = select_test_fold(resampler, 3, config.seed)
    is_test = select_test_fold(resampler, 2, config.seed, is_held_out)
    train_indices = np.flatnonzero(~is_held_out)
    if not config.full:
        train_indices = train_indices[select_balanced(resampler.labels[train_indices], DEFAULT_TRAIN_COUNT)]
    validation_indices = np.flatnonzero(is_held_out & ~is_test)
    with open_square_images(
        resampler.inputs.extractor.preprocessor, resampler.samples, PAPER_IMAGE_SIDE
    ) as images:

        def create_subset(indices: np.ndarray) -> ClassificationDataset:
            return ClassificationDataset(
                images=[np.array(images[index]) for index in indices],
                labels=resampler.labels[indices],
                held_out=is_held_out[indices],
            )

        return create_subset(np.append(train_indices, validation_indices)), create_subset(
            np.flatnonzero(is_test)
        )


def train_and_evaluate(
    name: str, dataset: ClassificationDataset, test_set: ClassificationDataset, config: ExperimentConfig
) -> tuple[Row, TrainingCurve]:
    """Train the network `name` in both phases, and return its table row and learning curve."""
    step_count = count_steps(config.epochs or PAPER_EPOCHS, int((~dataset.held_out).sum()))
    schedule = TransferSchedule(
        head_steps=step_count,
        tuning_steps=step_count,
        head_learning_rate=1e-4,
        tuning_learning_rate=1e-5,
        constant_rate=True,
    )
    log.info("Training %s.", name)
    row: Row = {"network": name}
    curves = []
    training_seconds = 0.0
    with open_temporary_run(config.seed) as training_run:
        trainer = TransferTrainer(dataset, TransferBackbone(name), schedule, mixup=False, run=training_run)
        for phase, train in enumerate((trainer.train_head, trainer.fine_tune), 1):
            start = time.monotonic()
            curves.append(train())
            training_seconds += time.monotonic() - start
            is_correct = run_in_batches(trainer.network.eval(), test_set.images).argmax(1) == test_set.labels
            row[f"phase {phase}"] = to_percent(is_correct.mean())
    accuracy = estimate_binomial_rate(is_correct, np.arange(len(is_correct)))
    row["95% interval"] = f"{100 * accuracy.low:.1f} to {100 * accuracy.high:.1f}"
    row["training, s"] = round(training_seconds)
    return row, curves[0].append_phase(curves[1])
