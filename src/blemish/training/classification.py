"""End-to-end training of an image classifier, and batched prediction."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from sklearn.metrics import recall_score
from torch.nn.functional import cross_entropy

from blemish.structures.training_curve import TrainingCurve
from blemish.training.device import get_device, stack_images, use_mixed_precision
from blemish.training.loop import Trainer, TrainingTask
from blemish.training.structures import ClassificationDataset, TrainingRun

BATCH_SIZE = 32
LEARNING_RATE = 1e-3

# (rng, include_validation) -> (images, labels)
BatchSampler = Callable[[np.random.Generator, bool], tuple[Sequence[np.ndarray], Sequence[int]]]


def train_classifier(
    network: torch.nn.Module,
    sample_batch: BatchSampler,
    dataset: ClassificationDataset,
    step_count: int,
    run: TrainingRun,
    isolate_validation: bool = False,
) -> tuple[torch.nn.Module, TrainingCurve]:
    """Train `network` in place with Adam and cross-entropy.

    Parameters
    ----------
    network : torch.nn.Module
        Maps (N, H, W, 3) uint8 images to (N, C) logits.
    sample_batch : BatchSampler
    dataset : ClassificationDataset
        Only its validation images are used; training images come from `sample_batch`.
    step_count : int
    run : TrainingRun
    isolate_validation : bool
        See `TrainingTask`.

    Returns
    -------
    validated_network : torch.nn.Module
        A copy that was trained on no validation image.
    curve : Curve
    """
    network.to(get_device(), memory_format=torch.channels_last)
    validation_images = dataset.validation_images

    def compute_loss(rng: np.random.Generator, include_validation: bool) -> torch.Tensor:
        images, labels = sample_batch(rng, include_validation)
        return cross_entropy(network(stack_images(images)).float(), torch.tensor(labels, device=get_device()))

    def validate_network(candidate: torch.nn.Module) -> float:
        return compute_mean_recall(dataset.validation_labels, run_in_batches(candidate, validation_images))

    trainer = Trainer(
        TrainingTask(
            title="Training",
            network=network,
            learning_rates=[(network, LEARNING_RATE)],
            compute_loss=compute_loss,
            validate=validate_network if validation_images else None,
            planned_steps=step_count,
            run=run,
            optimizer="Adam",
            isolate_validation=isolate_validation,
        )
    )
    curve = trainer.fit()
    return trainer.validated_network, curve


def run_in_batches(
    network: Callable[[torch.Tensor], torch.Tensor], images: Sequence[np.ndarray]
) -> np.ndarray:
    """Return the float32 outputs of `network`, one row per (H, W, 3) image."""
    with torch.no_grad(), use_mixed_precision():
        outputs = [
            network(stack_images(images[start : start + BATCH_SIZE]))
            for start in range(0, len(images), BATCH_SIZE)
        ]
    return torch.cat(outputs).float().cpu().numpy() if outputs else np.empty((0, 0))


def compute_mean_recall(labels: np.ndarray, logits: np.ndarray) -> float:
    """Return the balanced accuracy of (N, C) `logits`, over the classes that occur in `labels`."""
    return float(recall_score(labels, logits.argmax(1), labels=np.unique(labels), average="macro"))


def count_steps(epochs: float, image_count: int) -> int:
    return math.ceil(epochs * image_count / BATCH_SIZE)
