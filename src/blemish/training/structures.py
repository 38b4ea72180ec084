"""The inputs and outputs of a training run."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from blemish.features.tiling import Tiling
from blemish.runtime.compiled_model import ExportedModel
from blemish.structures.training_curve import TrainingCurve

MAX_FEATURE_CACHE_BYTES = 2**31


@dataclass(frozen=True)
class TrainingRun:
    """The seed, deadline and checkpoint file of one training run."""

    seed: int
    deadline: float  # in `time.monotonic` seconds
    checkpoint: Path

    def create_subrun(self, index: int, time_fraction: float = 1) -> TrainingRun:
        """Return run `index` of a sequence, which may use `time_fraction` of the remaining time."""
        now = time.monotonic()
        return TrainingRun(
            seed=self.seed + index,
            deadline=now + time_fraction * (self.deadline - now),
            checkpoint=self.checkpoint.with_stem(f"{self.checkpoint.stem}-{index}"),
        )


@dataclass(frozen=True, eq=False)
class DetectionSample:
    """An image at the working scale, with its annotations in the same coordinates.

    Attributes
    ----------
    pixels : ndarray of shape (H, W) or (H, W, 3), uint8
    boxes : ndarray of shape (N, 6)
        Rows of x0, y0, x1, y1, score and class index.
    mask_points : ndarray of shape (M, 3), optional
        Rows of x, y and class index, sampled from the image's masks.
    """

    pixels: np.ndarray
    boxes: np.ndarray
    mask_points: np.ndarray | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class DetectionJob[Config]:
    """The data and settings of a method that learns from boxes."""

    config: Config  # the method
    frames: Sequence[DetectionSample]
    held_out: np.ndarray  # (N,) booleans: the validation frames
    tiling: Tiling  # at the working scale
    class_count: int  # without the background
    run: TrainingRun

    @property
    def training_frames(self) -> list[DetectionSample]:
        return [self.frames[index] for index in np.flatnonzero(~self.held_out).tolist()]

    @property
    def validation_frames(self) -> list[DetectionSample]:
        return [self.frames[index] for index in np.flatnonzero(self.held_out).tolist()]


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassificationDataset:
    """Images of one size, each with one class."""

    images: Sequence[np.ndarray]  # each (S, S, 3), uint8
    labels: np.ndarray  # (N,) class indices
    held_out: np.ndarray  # (N,) booleans: the validation images

    @property
    def class_count(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def validation_images(self) -> list[np.ndarray]:
        return [self.images[index] for index in np.flatnonzero(self.held_out).tolist()]

    @property
    def validation_labels(self) -> np.ndarray:
        return self.labels[self.held_out]


@dataclass(frozen=True, eq=False)
class TrainingResult:
    """An exported network, with its validation predictions and learning curves."""

    network: ExportedModel
    # The boxes or logits of each validation image, from weights that were trained on none of them.
    validation_predictions: list[np.ndarray]
    curves: list[TrainingCurve]
