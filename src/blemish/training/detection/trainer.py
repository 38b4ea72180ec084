"""Trains the members of a detector ensemble, and exports them as one graph."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch

from blemish.features.registry import BACKBONES
from blemish.features.tile_inputs import generate_tile_inputs
from blemish.model_selection.box_scoring import compute_coco_precision
from blemish.postprocessing.box_decoding import DenseBoxDecoder, compute_anchors
from blemish.training.detection.batches import CachedCropLoader, CropLoader, FrozenFeatureExtractor
from blemish.training.detection.loss import compute_detection_loss
from blemish.training.detection.network import (
    DetectorBackbone,
    DetectorEnsemble,
    DetectorHead,
    DetectorNetwork,
    decode_distances,
)
from blemish.training.device import get_device, stack_images, use_mixed_precision, use_seed
from blemish.training.export import export_network
from blemish.training.loop import Trainer, TrainingTask
from blemish.training.pretrained import create_untrained, load_pretrained
from blemish.training.sampling import sample_epoch_indices
from blemish.training.structures import DetectionJob, TrainingResult

if TYPE_CHECKING:
    from blemish.teaching.methods.detector import DetectorMethod

log = logging.getLogger(__name__)

PIXELS_PER_BATCH = 16 * 224**2
BATCH_SIZE_RANGE = (6, 16)
DEFAULT_STEPS_FACTOR = 55  # the default step count is this times the square root of the crops per epoch
MAX_DEFAULT_STEPS = 5000
MAX_CROPS_PER_FRAME = 12  # per epoch; below this limit, a frame counts as its area in tiles
USES_PER_CACHED_CROP = 6  # on average
CACHING_TIME_FRACTION = 0.35  # of the remaining time, at most
HEAD_LEARNING_RATE = 8e-3
SCRATCH_LEARNING_RATE = 3e-3  # of a backbone with random weights
VALIDATION_BATCH_SIZE = 8

# Tiles, and their feature vectors if the backbone is frozen.
ValidationBatch = tuple[list[np.ndarray], list[torch.Tensor]]


class DetectorTrainer:
    """Trains one `DetectorNetwork` for each size in the job's config. They share a fully frozen backbone."""

    def __init__(self, job: DetectionJob[DetectorMethod]) -> None:
        self.job = job
        self.spec = BACKBONES[job.config.backbone]
        self.batch_size = int(
            np.clip(PIXELS_PER_BATCH // math.prod(job.tiling.tile_shape), *BATCH_SIZE_RANGE)
        )
        crops_per_epoch = _count_crops_per_epoch(job)
        self.planned_steps = min(round(DEFAULT_STEPS_FACTOR * crops_per_epoch**0.5), MAX_DEFAULT_STEPS)
        if job.config.epochs:
            self.planned_steps = math.ceil(job.config.epochs * crops_per_epoch / self.batch_size)
        self.is_time_limited_only = bool(job.config.minutes) and not job.config.epochs
        self.anchors = torch.from_numpy(compute_anchors(*job.tiling.tile_shape)).to(get_device())
        self.validation_frames = job.validation_frames
        self.extractor: FrozenFeatureExtractor | None = None  # set if the backbone is frozen

    def run(self) -> TrainingResult:
        """Train and export the ensemble. The validation predictions are (N, 6) boxes."""
        config = self.job.config
        members: list[DetectorNetwork] = []
        validated_networks = []
        curves = []
        for index, size in enumerate(config.member_sizes):
            with use_seed(self.job.run.seed + index):
                backbone = members[0].backbone if self.extractor else self._create_backbone()
                members.append(DetectorNetwork(backbone, self._create_head(backbone, size)))
                trainer = Trainer(self._create_task(members[-1], index))
                curves.append(trainer.fit())
            validated_networks.append(trainer.validated_network)
        step_count = min(curve.steps for curve in curves)
        if config.minutes and step_count < self.planned_steps / 4:
            log.warning(
                "The time limit `minutes` allowed only %d of the planned %d steps: expect missed defects.",
                step_count,
                self.planned_steps,
            )
        batches = self._create_validation_batches(tta=True) if config.tta else self._validation_batches
        predictions = self._predict_boxes(validated_networks, batches, config.tta)
        graph = export_network(
            DetectorEnsemble(members, self.anchors[:, 2:].cpu()), self.job.tiling.tile_shape
        )
        return TrainingResult(graph, predictions, curves)

    def _create_backbone(self) -> DetectorBackbone:
        config = self.job.config
        network = create_untrained(self.spec) if config.scratch else load_pretrained(self.spec)
        backbone = DetectorBackbone(network, self.spec, config.frozen_stage_count)
        backbone.to(get_device(), memory_format=torch.channels_last).eval()
        if backbone.is_frozen:
            self.extractor = FrozenFeatureExtractor(backbone, self.job.tiling.tile_shape)
        return backbone

    def _create_head(self, backbone: DetectorBackbone, size: str) -> DetectorHead:
        side = 64
        with torch.no_grad():
            feature_maps = backbone(stack_images([np.zeros((side, side, 3), np.uint8)]))
        channels_by_stride = {
            side // feature_map.shape[2]: feature_map.shape[1] for feature_map in feature_maps
        }
        head = DetectorHead(channels_by_stride, self.job.class_count, size)
        return head.to(get_device(), memory_format=torch.channels_last)

    @cached_property
    def _loader(self) -> CachedCropLoader | CropLoader:
        job = self.job
        if self.extractor is None:
            return CropLoader(job.frames, job.held_out, job.tiling.tile_shape)
        expected_steps = 4 * self.planned_steps if self.is_time_limited_only else self.planned_steps
        crop_count = math.ceil(expected_steps * self.batch_size / USES_PER_CACHED_CROP)
        timeout = CACHING_TIME_FRACTION * (job.run.deadline - time.monotonic())
        return CachedCropLoader(job, self.extractor, crop_count, timeout)

    def _create_task(self, member: DetectorNetwork, index: int) -> TrainingTask:
        job = self.job
        member_count = len(job.config.member_sizes)
        # Both caches are filled here, so that their time is not charged to this member alone.
        loader = self._loader
        validation_batches = self._validation_batches
        validation_boxes = [frame.boxes for frame in self.validation_frames]

        def compute_loss(rng: np.random.Generator, include_validation: bool) -> torch.Tensor:
            batch = loader.sample_batch(self.batch_size, rng, include_validation)
            logits = member.head(batch.pixels, batch.feature_maps or member.backbone(batch.pixels))
            return compute_detection_loss(logits, batch.targets, self.anchors)

        def validate_network(candidate: torch.nn.Module) -> float:
            predictions = self._predict_boxes([candidate], validation_batches, tta=False)
            precisions = compute_coco_precision(predictions, validation_boxes, job.class_count)
            return (precisions.map50 + precisions.map50_95) / 2

        backbone_rate = SCRATCH_LEARNING_RATE if job.config.scratch else self.spec.learning_rate
        return TrainingTask(
            title="Training" if member_count == 1 else f"Training member {index + 1} of {member_count}",
            network=member.head if self.extractor else member,
            learning_rates=[(member.head, HEAD_LEARNING_RATE), (member.backbone, backbone_rate)],
            compute_loss=compute_loss,
            validate=validate_network if any(map(len, validation_boxes)) else None,
            metric_name="mean of mAP50 and mAP50-95",
            planned_steps=self.planned_steps,
            max_steps=math.inf if self.is_time_limited_only else self.planned_steps,
            run=job.run.create_subrun(index, 1 / (member_count - index)),
        )

    @cached_property
    def _validation_batches(self) -> list[ValidationBatch]:
        return self._create_validation_batches(tta=False)

    def _create_validation_batches(self, tta: bool) -> list[ValidationBatch]:
        tiles = [
            tile
            for frame in self.validation_frames
            for tile in generate_tile_inputs(self.job.tiling, frame.pixels, tta)
        ]
        batches = [
            tiles[start : start + VALIDATION_BATCH_SIZE]
            for start in range(0, len(tiles), VALIDATION_BATCH_SIZE)
        ]
        return [(batch, self.extractor.extract_vectors(batch) if self.extractor else []) for batch in batches]

    def _predict_boxes(
        self, networks: Sequence[torch.nn.Module], batches: list[ValidationBatch], tta: bool
    ) -> list[np.ndarray]:
        """Return the boxes of each validation frame. With a frozen backbone, `networks` are heads."""

        def iterate_tile_outputs() -> Iterator[np.ndarray]:
            for tiles, vectors in batches:
                pixels = stack_images(tiles)
                with torch.no_grad(), use_mixed_precision():
                    if self.extractor:
                        logits = [head(pixels, self.extractor.to_feature_maps(vectors)) for head in networks]
                    else:
                        logits = [network(pixels) for network in networks]
                yield from decode_distances(torch.stack(logits, 1).float(), self.anchors[:, 2:]).cpu().numpy()

        outputs = iterate_tile_outputs()
        return [
            DenseBoxDecoder().decode_frame(self.job.tiling, frame.pixels.shape, tta, outputs)
            for frame in self.validation_frames
        ]


def _count_crops_per_epoch(job: DetectionJob[DetectorMethod]) -> float:
    indices = sample_epoch_indices(job.frames, np.random.default_rng(0)).tolist()
    areas = [math.prod(job.frames[index].pixels.shape[:2]) for index in indices]
    return float(np.clip(np.divide(areas, math.prod(job.tiling.tile_shape)), 1, MAX_CROPS_PER_FRAME).sum())
