"""Two-phase transfer learning: a linear head on a frozen backbone, then fine-tuning of the top layers too.

The activations of the frozen layers are computed once, for a few augmented copies of each image.
"""

import math
import time
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
import torch
from torch.nn.functional import cross_entropy

from blemish.estimators.kernel_ridge import select_balanced
from blemish.progress import track_progress
from blemish.structures.training_curve import TrainingCurve
from blemish.training.augmentation import augment_image
from blemish.training.classification import BATCH_SIZE, compute_mean_recall, count_steps
from blemish.training.device import (
    create_example_batch,
    get_device,
    stack_activations,
    stack_images,
    use_mixed_precision,
)
from blemish.training.export import export_network
from blemish.training.frozen_prefix import FrozenPrefix
from blemish.training.loop import Trainer, TrainingTask
from blemish.training.sampling import sample_balanced_indices
from blemish.training.structures import (
    MAX_FEATURE_CACHE_BYTES,
    ClassificationDataset,
    TrainingResult,
    TrainingRun,
)
from blemish.training.transfer_networks import TransferBackbone, create_linear_head

USES_PER_CACHED_COPY = 4  # on average, during fine-tuning
MIXUP_ALPHA = 0.2
# Upper limits, as fractions of the remaining time.
CACHING_TIME_FRACTION = 0.4
HEAD_TIME_FRACTION = 0.1


@dataclass(frozen=True, kw_only=True)
class TransferSchedule:
    head_steps: int
    tuning_steps: int
    head_learning_rate: float = 3e-3
    tuning_learning_rate: float = 5e-5
    constant_rate: bool = False  # the paper's fine-tuning; see `TrainingTask`

    @classmethod
    def from_dataset_size(cls, image_count: int, epochs: float | None) -> TransferSchedule:
        """Return a schedule with `epochs` in each phase, or the default one."""
        if epochs:
            step_count = count_steps(epochs, image_count)
            return cls(head_steps=step_count, tuning_steps=step_count)
        return cls(
            head_steps=max(count_steps(10, image_count), 300),
            tuning_steps=int(np.clip(count_steps(4, image_count), 100, 2000)),
        )


@dataclass(frozen=True)
class _ActivationCache:
    prefix_activations: list[torch.Tensor]  # the output of the frozen layers, for each image
    features: torch.Tensor  # (N, F): the output of the backbone before fine-tuning


@dataclass(frozen=True)
class _AugmentedSet:
    cache: _ActivationCache
    targets: torch.Tensor  # (N, C) class probabilities
    source_indices: np.ndarray  # (N, 2): the dominant image of each copy, and the one blended in by mixup


class TransferTrainer:
    """Trains `network`, which is `backbone` followed by a new linear head, in place."""

    def __init__(
        self,
        dataset: ClassificationDataset,
        backbone: TransferBackbone,
        schedule: TransferSchedule,
        mixup: bool,
        run: TrainingRun,
    ) -> None:
        self.dataset = dataset
        self.schedule = schedule
        self.mixup = mixup
        self.training_run = run
        self.backbone = backbone.to(get_device(), memory_format=torch.channels_last)
        example_batch = create_example_batch(len(dataset.images[0]))
        backbone.unfreeze_top(example_batch)
        self.prefix = FrozenPrefix(backbone, example_batch)
        self.head = create_linear_head(backbone(example_batch).shape[1], dataset.class_count).to(get_device())
        self.network = torch.nn.Sequential(backbone, self.head)
        self.validated_network = self.network

    def run(self) -> TrainingResult:
        """Run both phases and export the network. The validation predictions are logits."""
        curve = self.train_head().append_phase(self.fine_tune())
        logits = list(self._predict_validation_logits(self.validated_network))
        return TrainingResult(export_network(self.network, self.dataset.images[0].shape[:2]), logits, [curve])

    def train_head(self) -> TrainingCurve:
        task = self._create_task(self.head, self.schedule.head_learning_rate, self.schedule.head_steps)
        run = self.training_run.create_subrun(0, HEAD_TIME_FRACTION)
        return Trainer(replace(task, run=run, optimizer="Adam", constant_rate=True)).fit()

    def fine_tune(self) -> TrainingCurve:
        schedule = self.schedule
        task = self._create_task(self.network, schedule.tuning_learning_rate, schedule.tuning_steps)
        trainer = Trainer(
            replace(task, title="Tuning", optimizer="RMSprop", constant_rate=schedule.constant_rate)
        )
        self.validated_network = trainer.validated_network
        return trainer.fit()

    def _create_task(self, network: torch.nn.Module, learning_rate: float, step_count: int) -> TrainingTask:
        dataset = self.dataset
        augmented = self._augmented_set
        labels = dataset.labels[augmented.source_indices[:, 0]]
        is_training_only = ~dataset.held_out[augmented.source_indices].any(1)

        def compute_loss(rng: np.random.Generator, include_validation: bool) -> torch.Tensor:
            indices = sample_balanced_indices(labels, include_validation | is_training_only, BATCH_SIZE, rng)
            logits = self._compute_logits(network, augmented.cache, indices)
            return cross_entropy(logits.float(), augmented.targets[indices])

        def validate_network(candidate: torch.nn.Module) -> float:
            return compute_mean_recall(dataset.validation_labels, self._predict_validation_logits(candidate))

        return TrainingTask(
            title="Training",
            network=network,
            learning_rates=[(network, learning_rate)],
            compute_loss=compute_loss,
            validate=validate_network if dataset.held_out.any() else None,
            planned_steps=step_count,
            run=self.training_run.create_subrun(1),
        )

    def _compute_logits(
        self, network: torch.nn.Module, cache: _ActivationCache, indices: list[int]
    ) -> torch.Tensor:
        if network is self.head:
            return network(cache.features[indices])
        backbone, head = network
        activations = stack_activations([cache.prefix_activations[index] for index in indices])
        return head(self.prefix.run_suffix(backbone, activations))

    def _predict_validation_logits(self, network: torch.nn.Module) -> np.ndarray:
        indices = list(range(self.dataset.held_out.sum()))
        with torch.no_grad(), use_mixed_precision():
            logits = [
                self._compute_logits(network, self._validation_cache, indices[start : start + BATCH_SIZE])
                for start in indices[::BATCH_SIZE]
            ]
        return torch.cat(logits).float().cpu().numpy() if logits else np.empty((0, 0))

    @cached_property
    def _validation_cache(self) -> _ActivationCache:
        return self._compute_activations(self.dataset.validation_images)

    @cached_property
    def _augmented_set(self) -> _AugmentedSet:
        """As many augmented copies as the schedule needs, within the limits on time and memory."""
        dataset = self.dataset
        rng = np.random.default_rng(self.training_run.seed)
        source_indices, weights = self._sample_sources(rng)
        deadline = self.training_run.create_subrun(0, CACHING_TIME_FRACTION).deadline
        caches = []
        batch_count = math.ceil(len(weights) / BATCH_SIZE)
        for start in track_progress(range(0, len(weights), BATCH_SIZE), "Computing features", batch_count):
            stop = start + BATCH_SIZE
            pairs = zip(source_indices[start:stop].tolist(), weights[start:stop].tolist(), strict=True)
            caches.append(self._compute_activations([self._blend_pair(*pair, rng) for pair in pairs]))
            cached_bytes = stop * caches[0].prefix_activations[0].nbytes
            if cached_bytes > MAX_FEATURE_CACHE_BYTES or time.monotonic() > deadline:
                break
        cache = _concatenate_caches(caches)
        source_indices = source_indices[: len(cache.features)]
        weights = weights[: len(cache.features), None]
        dominant, blended = np.eye(dataset.class_count, dtype=np.float32)[dataset.labels[source_indices.T]]
        targets = torch.from_numpy(weights * dominant + (1 - weights) * blended).float().to(get_device())
        return _AugmentedSet(cache, targets, source_indices)

    def _sample_sources(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return the (N, 2) image indices of the copies, and the (N,) mixup weights of the first column."""
        dataset = self.dataset
        training_indices = np.flatnonzero(~dataset.held_out)
        eligible = training_indices if self.schedule.constant_rate else np.arange(len(dataset.labels))
        count = max(len(eligible), self.schedule.tuning_steps * BATCH_SIZE // USES_PER_CACHED_COPY)
        # Training images come first and classes alternate, so a truncated cache still covers every class.
        order = rng.permutation(eligible)
        order = order[np.argsort(dataset.held_out[order], kind="stable")]
        dominant = np.resize(order[select_balanced(dataset.labels[order], len(order))], count)
        if not self.mixup:
            return np.column_stack([dominant, dominant]), np.ones(count)
        blended = rng.choice(training_indices, count)
        weights = np.abs(rng.beta(MIXUP_ALPHA, MIXUP_ALPHA, count) - 0.5) + 0.5
        return np.column_stack([dominant, blended]), weights

    def _blend_pair(self, indices: list[int], weight: float, rng: np.random.Generator) -> np.ndarray:
        dominant = augment_image(self.dataset.images[indices[0]], rng)
        if weight == 1:
            return dominant
        return cv2.addWeighted(
            dominant, weight, augment_image(self.dataset.images[indices[1]], rng), 1 - weight, 0
        )

    def _compute_activations(self, images: list[np.ndarray]) -> _ActivationCache:
        caches = []
        for start in range(0, len(images), BATCH_SIZE):
            with torch.no_grad(), use_mixed_precision():
                activations = self.prefix.run_prefix(
                    self.backbone, stack_images(images[start : start + BATCH_SIZE])
                )
                features = self.prefix.run_suffix(self.backbone, activations).float()
            caches.append(_ActivationCache(list(activations.cpu()), features))
        return _concatenate_caches(caches)


def _concatenate_caches(caches: list[_ActivationCache]) -> _ActivationCache:
    activations = [activation for cache in caches for activation in cache.prefix_activations]
    return _ActivationCache(activations, torch.cat([cache.features for cache in caches]))
