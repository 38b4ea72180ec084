"""The tile classifier of the yarn-package paper, and its training."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import nn
from torch.nn.functional import avg_pool2d, pad

from blemish.features.tile_inputs import generate_tile_inputs
from blemish.postprocessing.tile_decoding import TILE_CNN_SIZE, TileClassDecoder
from blemish.structures.training_curve import TrainingCurve
from blemish.training.augmentation import augment_tile
from blemish.training.classification import BATCH_SIZE, count_steps, run_in_batches, train_classifier
from blemish.training.conv_64f import create_conv_block
from blemish.training.device import use_seed
from blemish.training.export import export_network
from blemish.training.pretrained import to_channels_first
from blemish.training.sampling import TileSampler, sample_balanced_indices
from blemish.training.structures import ClassificationDataset, DetectionJob, TrainingResult, TrainingRun

if TYPE_CHECKING:
    from blemish.teaching.methods.tile_cnn import TileCnnMethod

CHANNEL_COUNTS = (16, 32, 64, 64)
DENSE_WIDTH = 128
DEFAULT_EPOCHS = 60
MIN_DEFAULT_STEPS = 200
PAPER_STEPS = 1400
VALIDATION_TILE_COUNT = 256


class TileCnn(nn.Module):
    """Maps (N, TILE, TILE, 3) uint8 tiles to (N, class_count) logits.

    A Gaussian blur precedes four convolutions, of which the first three pool. `ending` reduces the last
    feature map: "max" or "average" by global pooling, "dense" by a fully connected layer.
    """

    def __init__(self, class_count: int, ending: str) -> None:
        super().__init__()
        in_channels = (3, *CHANNEL_COUNTS[:-1])
        max_pool = (True, True, True, False)
        self.blocks = nn.Sequential(
            *map(create_conv_block, in_channels, CHANNEL_COUNTS, max_pool, strict=True)
        )
        map_side = TILE_CNN_SIZE // 8
        feature_count = CHANNEL_COUNTS[-1]
        if ending == "dense":
            dense = nn.Linear(feature_count * map_side**2, DENSE_WIDTH)
            self.ending = nn.Sequential(nn.Flatten(), dense, nn.ReLU())
            feature_count = DENSE_WIDTH
        else:
            pool = nn.MaxPool2d(map_side) if ending == "max" else nn.AvgPool2d(map_side)
            self.ending = nn.Sequential(pool, nn.Flatten())
        self.classifier = nn.Linear(feature_count, class_count)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        images = pad(to_channels_first(pixels) / 64 - 2, (1, 1, 1, 1), "replicate")
        blurred = avg_pool2d(avg_pool2d(images, 2, 1), 2, 1)  # two 2 x 2 box filters equal a 3 x 3 Gaussian
        return self.classifier(self.ending(self.blocks(blurred)))


def fit_tile_cnn(
    dataset: ClassificationDataset,
    ending: str,
    step_count: int,
    run: TrainingRun,
    isolate_validation: bool = False,
) -> tuple[nn.Module, nn.Module, TrainingCurve]:
    """Train a `TileCnn` on images that are one tile each.

    Returns the network, followed by the two results of `train_classifier`.
    """

    def sample_batch(
        rng: np.random.Generator, include_validation: bool
    ) -> tuple[list[np.ndarray], list[int]]:
        indices = sample_balanced_indices(
            dataset.labels, include_validation | ~dataset.held_out, BATCH_SIZE, rng
        )
        return [augment_tile(dataset.images[index], rng) for index in indices], dataset.labels[
            indices
        ].tolist()

    with use_seed(run.seed):
        network = TileCnn(dataset.class_count, ending)
    return network, *train_classifier(network, sample_batch, dataset, step_count, run, isolate_validation)


def train_on_images(
    dataset: ClassificationDataset,
    ending: str,
    step_count: int,
    run: TrainingRun,
    isolate_validation: bool = False,
) -> TrainingResult:
    """Run `fit_tile_cnn` and export the network. The validation predictions are logits."""
    network, validated_network, curve = fit_tile_cnn(dataset, ending, step_count, run, isolate_validation)
    graph = export_network(network, (TILE_CNN_SIZE, TILE_CNN_SIZE))
    return TrainingResult(graph, list(run_in_batches(validated_network, dataset.validation_images)), [curve])


def train_on_frames(
    job: DetectionJob[TileCnnMethod], step_count: int | None = None, isolate_validation: bool = False
) -> TrainingResult:
    """Train a `TileCnn` on tiles sampled from annotated frames, and export it.

    The background is an additional, last class. The validation predictions are (N, 6) boxes.
    """
    validation_frames = job.validation_frames
    full_sampler = TileSampler(job.frames, job.class_count)
    training_sampler = TileSampler(job.training_frames, job.class_count)
    validation_set = TileSampler(validation_frames, job.class_count).sample_validation_set(
        VALIDATION_TILE_COUNT if validation_frames else 0, job.run.seed
    )

    def sample_batch(
        rng: np.random.Generator, include_validation: bool
    ) -> tuple[list[np.ndarray], list[int]]:
        return (full_sampler if include_validation else training_sampler).sample_batch(BATCH_SIZE, rng)

    tile_count = sum(len(job.tiling.get_tiles(frame.pixels.shape)) for frame in job.frames)
    step_count = step_count or choose_step_count(job.config.epochs, tile_count)
    with use_seed(job.run.seed):
        network = TileCnn(job.class_count + 1, job.config.ending)
    validated_network, curve = train_classifier(
        network, sample_batch, validation_set, step_count, job.run, isolate_validation
    )
    predictions = []
    for frame in validation_frames:
        logits = run_in_batches(
            validated_network, list(generate_tile_inputs(job.tiling, frame.pixels, False))
        )
        predictions.append(
            TileClassDecoder().decode_frame(job.tiling, frame.pixels.shape, False, iter(logits))
        )
    return TrainingResult(export_network(network, (TILE_CNN_SIZE, TILE_CNN_SIZE)), predictions, [curve])


def choose_step_count(epochs: float | None, tile_count: int) -> int:
    """Return the steps of `epochs`, or else of `DEFAULT_EPOCHS` clipped to the default range."""
    if epochs:
        return count_steps(epochs, tile_count)
    return int(np.clip(count_steps(DEFAULT_EPOCHS, tile_count), MIN_DEFAULT_STEPS, PAPER_STEPS))
