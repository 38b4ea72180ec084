"""Backbones for DN4 that are trained episodically on a source set, and then cached."""

import hashlib
import logging
import math
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from blemish.errors import DataError, ModelError
from blemish.features.backbone import Backbone
from blemish.features.preprocessing import Preprocessor
from blemish.features.registry import EPISODIC_BACKBONES
from blemish.features.session import InferenceSession
from blemish.runtime.compiled_model import ExportedModel
from blemish.structures.sample import Sample
from blemish.structures.training_curve import TrainingCurve
from blemish.teaching.backbones import get_backbone_cache_path, require_torch
from blemish.teaching.checkpoints import hash_repr, open_resumable_run
from blemish.teaching.extractor_setup import detect_bit_depth
from blemish.teaching.method import check_training_length
from blemish.teaching.training_images import open_square_images
from blemish.training.structures import ClassificationDataset

log = logging.getLogger(__name__)

IMAGE_SIDE = 64
DEFAULT_EPISODE_COUNT = 1000
IMAGES_PER_EPISODE = 120
VALIDATION_CLASS_FRACTION = 0.2


@dataclass(frozen=True, kw_only=True)
class EpisodicConfig:
    network: str = "conv-64f"
    epochs: float | None = None
    minutes: float | None = None
    support_count: int = 10  # per class and episode
    seed: int = 0

    def __post_init__(self) -> None:
        if self.network not in EPISODIC_BACKBONES:
            raise ModelError(f"A source trains {', '.join(EPISODIC_BACKBONES)}; not {self.network!r}.")
        check_training_length(self.epochs, self.minutes)


def train_source_backbone(
    samples: Sequence[Sample], source: object, config: EpisodicConfig, use_cache: bool = True
) -> tuple[Backbone, list[TrainingCurve]]:
    """Return a backbone trained on the `samples` of `source`, and its curve unless it was cached."""
    name = (
        os.path.basename(os.path.abspath(source)) if isinstance(source, str | os.PathLike) else "a source set"
    )
    counts = Counter(sample.label for sample in samples)
    if len(counts) < 2 or min(counts.values()) < 2:
        raise DataError(f"The source {name} needs at least two classes, each of at least two images.")
    labels = np.unique([sample.label for sample in samples], return_inverse=True)[1]
    shuffled_classes = np.random.default_rng(config.seed).permutation(len(counts))
    validation_classes = shuffled_classes[: int(VALIDATION_CLASS_FRACTION * len(counts))]
    is_validation = np.isin(labels, validation_classes) & (len(validation_classes) > 1)

    with open_square_images(Preprocessor(detect_bit_depth(samples)), samples, IMAGE_SIDE) as images:
        digest = hashlib.sha256(labels.tobytes())
        for image in images:
            digest.update(image.data)
        run_key = digest.hexdigest(), config
        path = get_backbone_cache_path(f"{config.network}-{hash_repr(run_key)[:12]}")
        if use_cache and path.exists():
            return Backbone.load(path), []
        with require_torch("Training on a source set", "leave `source` out"):
            from blemish.training.episodes import train_on_source
        step_count = DEFAULT_EPISODE_COUNT
        if config.epochs:
            step_count = math.ceil(config.epochs * len(images) / IMAGES_PER_EPISODE)
        with open_resumable_run(run_key, config.seed, config.minutes) as run:
            dataset = ClassificationDataset(images=images, labels=labels, held_out=is_validation)
            backbone, curve = train_on_source(config.network, dataset, step_count, config.support_count, run)
            backbone = replace(backbone, source=f"{curve.steps} episodes on {name}")
            backbone.save(path)
    log.info("To use this backbone again without its source, give %s as `backbone`.", path)
    return backbone, [curve]


def export_patch_model(backbone: Backbone) -> ExportedModel:
    """Return the patch output of `backbone` as a network, for a model that has another backbone."""
    model = InferenceSession(backbone, batch=True).get_patch_model([backbone.image_size] * 2)
    (expected,) = model.run([backbone.reference_input])
    xml, weights = (np.frombuffer(file, np.uint8) for file in (backbone.xml, backbone.weights))
    return ExportedModel(xml, weights, "patches", backbone.reference_input, expected)
