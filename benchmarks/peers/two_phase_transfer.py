"""The transfer paper's schedule as a plain torch loop, in f32 and without caching frozen layers."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import timm
import torch

from blemish.training.augmentation import augment_image
from blemish.training.structures import ClassificationDataset

BATCH_SIZE = 32
EPOCHS_PER_PHASE = 10


class EpochResult(NamedTuple):
    seconds: float  # cumulative training time, without evaluation
    accuracy: float  # on the test set, in percent


def train_two_phases(
    dataset: ClassificationDataset, test_set: ClassificationDataset
) -> Iterator[EpochResult]:
    """Train the head, then fine-tune the top convolutions with it, and yield a result after each epoch."""
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    network = timm.create_model("mobilenetv2_100.ra_in1k", pretrained=True, num_classes=0)
    network.eval().requires_grad_(False)
    head = torch.nn.Sequential(
        torch.nn.Dropout(0.3), torch.nn.Linear(network.num_features, dataset.class_count)
    )
    mean, std = (255 * torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))
    top_layers = [
        network.blocks[4][1].conv_dw,
        network.blocks[4][1].conv_pwl,
        network.blocks[4][2],
        network.blocks[5:],
        network.conv_head,
    ]
    top_weights = [
        module.weight
        for layer in top_layers
        for module in layer.modules()
        if isinstance(module, torch.nn.Conv2d)
    ]

    def compute_logits(images: Sequence[np.ndarray]) -> torch.Tensor:
        normalized = (torch.from_numpy(np.stack(images)) - mean) / std
        return head(network(normalized.permute(0, 3, 1, 2).contiguous()))

    train_indices = np.flatnonzero(~dataset.held_out)
    batch_count = math.ceil(len(train_indices) / BATCH_SIZE)
    phases: list[tuple[type, float, list]] = [
        (torch.optim.Adam, 1e-4, []),
        (torch.optim.RMSprop, 1e-5, top_weights),
    ]
    seconds = 0.0
    for optimizer_class, learning_rate, weights in phases:
        parameters = [*head.parameters(), *(weight.requires_grad_() for weight in weights)]
        optimizer = optimizer_class(parameters, learning_rate)
        for _ in range(EPOCHS_PER_PHASE):
            start = time.monotonic()
            head.train()
            for indices in np.array_split(rng.permutation(train_indices), batch_count):
                optimizer.zero_grad()
                logits = compute_logits([augment_image(dataset.images[index], rng) for index in indices])
                labels = torch.from_numpy(dataset.labels[indices])
                torch.nn.functional.cross_entropy(logits, labels).backward()
                optimizer.step()
            seconds += time.monotonic() - start
            head.eval()
            with torch.no_grad():
                test_logits = [
                    compute_logits(test_set.images[offset : offset + BATCH_SIZE])
                    for offset in range(0, len(test_set.images), BATCH_SIZE)
                ]
            is_correct = torch.cat(test_logits).argmax(1).numpy() == test_set.labels
            yield EpochResult(seconds, 100 * float(is_correct.mean()))
