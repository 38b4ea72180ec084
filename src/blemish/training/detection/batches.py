"""Batches for detector training: new crops at each step, or a fixed set with precomputed features."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import numpy as np
import torch

from blemish.progress import track_progress
from blemish.runtime.compiled_model import Network
from blemish.runtime.openvino_device import OpenVinoDevice
from blemish.training.augmentation import sample_crop
from blemish.training.detection.network import DetectorBackbone, FeatureMaps
from blemish.training.device import get_device, stack_images, use_mixed_precision
from blemish.training.export import serialize_module
from blemish.training.sampling import sample_epoch_indices
from blemish.training.structures import MAX_FEATURE_CACHE_BYTES, DetectionJob, DetectionSample

CACHING_BATCH_SIZE = 16


@dataclass(frozen=True)
class DetectionBatch:
    pixels: torch.Tensor  # (N, H, W, 3) uint8
    feature_maps: FeatureMaps | None  # precomputed, if the backbone is frozen
    targets: torch.Tensor  # (N, G, 6) boxes, padded with zeros


class CropLoader:
    """Samples new crops for every batch."""

    def __init__(
        self, frames: Sequence[DetectionSample], held_out: np.ndarray, tile_size: Sequence[int]
    ) -> None:
        self.tile_size = tile_size
        self.frames = frames
        self.training_frames = [frames[index] for index in np.flatnonzero(~held_out).tolist()]

    def sample_batch(self, size: int, rng: np.random.Generator, include_validation: bool) -> DetectionBatch:
        frames = self.frames if include_validation else self.training_frames
        indices = np.resize(sample_epoch_indices(frames, rng), size)
        crops = [sample_crop(frames[index], self.tile_size, rng) for index in indices]
        return DetectionBatch(stack_images([crop.pixels for crop in crops]), None, _pad_targets(crops))


class _FlattenedBackbone(torch.nn.Module):
    def __init__(self, backbone: DetectorBackbone) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return torch.cat(
            [feature_map.permute(0, 2, 3, 1).flatten(1) for feature_map in self.backbone(pixels)], 1
        )


class FrozenFeatureExtractor:
    """Computes the feature maps of a frozen backbone, as one flat bf16 vector per tile in main memory.

    On a CPU it runs the backbone in OpenVINO, which is several times faster than torch.
    """

    def __init__(self, backbone: DetectorBackbone, tile_size: Sequence[int]) -> None:
        self._module = _FlattenedBackbone(backbone).eval()
        example = stack_images([np.zeros((*tile_size, 3), np.uint8)])
        self._shapes = [feature_map.permute(0, 2, 3, 1).shape[1:] for feature_map in backbone(example)]
        self._compiled = None
        if get_device().type == "cpu":
            xml, weights = serialize_module(self._module, example, ["features"])
            network, cpu = Network(xml, weights, ("features",), tuple(tile_size)), OpenVinoDevice("cpu")
            self._compiled = cpu.compile_network(network, cpu.list_precisions()[0], batch=True)

    def extract_vectors(self, tiles: Sequence[np.ndarray]) -> list[torch.Tensor]:
        if self._compiled:
            # NumPy rounds to bf16, because torch's threads would busy-wait and take the cores from OpenVINO.
            vectors = [
                ((output.view(np.uint32) + 0x8000) >> 16).astype(np.uint16)
                for output in self._compiled.run(tiles)
            ]
            return [torch.from_numpy(vector).view(torch.bfloat16) for vector in vectors]
        with torch.no_grad(), use_mixed_precision():
            return list(self._module(stack_images(tiles)).bfloat16().cpu())

    def to_feature_maps(self, vectors: list[torch.Tensor]) -> FeatureMaps:
        """Batch the results of `extract_vectors`, in the dtype of the enclosing `use_mixed_precision`."""
        dtype = torch.bfloat16 if torch.is_autocast_enabled(get_device().type) else torch.float32
        lengths = [shape.numel() for shape in self._shapes]
        levels = zip(*(vector.split(lengths) for vector in vectors), strict=True)
        return [
            torch.stack(level).view(-1, *shape).permute(0, 3, 1, 2).to(get_device(), dtype)
            for level, shape in zip(levels, self._shapes, strict=True)
        ]


class CachedCropLoader:
    """Samples batches from up to `max_crop_count` crops whose features are computed once.

    Caching stops early after `timeout` seconds or at `MAX_FEATURE_CACHE_BYTES`.
    """

    def __init__(
        self, job: DetectionJob[Any], extractor: FrozenFeatureExtractor, max_crop_count: int, timeout: float
    ) -> None:
        self.extractor = extractor
        self.crops: list[DetectionSample] = []
        self.vectors: list[torch.Tensor] = []
        rng = np.random.default_rng(job.run.seed)
        deadline = time.monotonic() + timeout
        epochs: Iterator[int] = (index for _ in count() for index in sample_epoch_indices(job.frames, rng))
        frame_indices: list[int] = []
        batch_count = math.ceil(max_crop_count / CACHING_BATCH_SIZE)
        for _ in track_progress(range(batch_count), "Computing features", batch_count):
            indices = list(islice(epochs, CACHING_BATCH_SIZE))
            crops = [sample_crop(job.frames[index], job.tiling.tile_shape, rng) for index in indices]
            frame_indices += indices
            self.crops += crops
            self.vectors += extractor.extract_vectors([crop.pixels for crop in crops])
            cached_bytes = len(self.crops) * (crops[0].pixels.nbytes + self.vectors[0].nbytes)
            is_over_limit = cached_bytes > MAX_FEATURE_CACHE_BYTES or time.monotonic() > deadline
            if is_over_limit and not job.held_out[frame_indices].all():
                break
        self.training_indices = np.flatnonzero(~job.held_out[frame_indices])

    def sample_batch(self, size: int, rng: np.random.Generator, include_validation: bool) -> DetectionBatch:
        eligible = np.arange(len(self.crops)) if include_validation else self.training_indices
        indices = rng.choice(eligible, size).tolist()
        feature_maps = self.extractor.to_feature_maps([self.vectors[index] for index in indices])
        crops = [self.crops[index] for index in indices]
        pixels = stack_images([crop.pixels for crop in crops])
        targets = _pad_targets(crops)
        # Flipped features only approximate the features of a flipped image, but they reduce overfitting.
        flip_axes = np.flatnonzero(rng.random(2) < 0.5).tolist()  # 0 is vertical, 1 is horizontal
        for axis in flip_axes:
            targets[..., [1 - axis, 3 - axis]] = pixels.shape[1 + axis] - targets[..., [3 - axis, 1 - axis]]
        feature_maps = [feature_map.flip([2 + axis for axis in flip_axes]) for feature_map in feature_maps]
        return DetectionBatch(pixels.flip([1 + axis for axis in flip_axes]), feature_maps, targets)


def _pad_targets(crops: Sequence[DetectionSample]) -> torch.Tensor:
    targets = np.zeros((len(crops), max(len(crop.boxes) for crop in crops), 6), np.float32)
    for row, crop in zip(targets, crops, strict=True):
        row[: len(crop.boxes)] = crop.boxes
    return torch.from_numpy(targets).to(get_device())
