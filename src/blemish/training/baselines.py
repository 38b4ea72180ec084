"""Networks that only the experiments train: a standard CNN classifier, and RetinaNet."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torchvision.models.detection import retinanet_resnet50_fpn

from blemish.features.registry import BACKBONES, TimmNetwork
from blemish.structures.box_ops import CLASS_COLUMN, SCORE_COLUMN
from blemish.training.augmentation import augment_image
from blemish.training.classification import BATCH_SIZE, train_classifier
from blemish.training.detection.batches import CropLoader
from blemish.training.device import get_device, stack_images, use_mixed_precision, use_seed
from blemish.training.loop import Trainer, TrainingTask
from blemish.training.pretrained import FeatureHooks, create_untrained, load_pretrained, to_channels_first
from blemish.training.structures import ClassificationDataset, DetectionSample, TrainingRun

RETINANET_BATCH_SIZE = 8
RETINANET_LEARNING_RATE = 2e-4


class _TimmClassifier(torch.nn.Module):
    def __init__(self, network: torch.nn.Module, class_count: int) -> None:
        super().__init__()
        network.reset_classifier(class_count)
        self.hooks = FeatureHooks(network, [""], patch_size=1)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.hooks(to_channels_first(pixels))[""]


def train_timm_classifier(
    timm_name: str,
    from_scratch: bool,
    images: Sequence[np.ndarray],
    labels: np.ndarray,
    step_count: int,
    run: TrainingRun,
) -> torch.nn.Module:
    """Train all layers of a timm network, which then maps (N, H, W, 3) uint8 images to (N, C) logits."""

    def sample_batch(
        rng: np.random.Generator, include_validation: bool
    ) -> tuple[list[np.ndarray], list[int]]:
        indices = rng.integers(len(images), size=BATCH_SIZE).tolist()
        return [augment_image(images[index], rng) for index in indices], labels[indices].tolist()

    dataset = ClassificationDataset(images=images, labels=labels, held_out=np.zeros(len(images), bool))
    spec = TimmNetwork(timm_name=timm_name)
    with use_seed(run.seed):
        backbone = create_untrained(spec) if from_scratch else load_pretrained(spec)
        network = _TimmClassifier(backbone, dataset.class_count)
    train_classifier(network, sample_batch, dataset, step_count, run)
    return network


def train_retinanet(
    frames: Sequence[DetectionSample],
    tile_size: Sequence[int],
    class_count: int,
    backbone_name: str,
    epochs: float,
    run: TrainingRun,
) -> Callable[[np.ndarray], np.ndarray]:
    """Train torchvision's RetinaNet, starting from the registered ResNet-50 `backbone_name`.

    Returns
    -------
    callable
        Maps one (H, W, 3) tile to its (N, 6) boxes.
    """
    with use_seed(run.seed):
        network = retinanet_resnet50_fpn(
            weights_backbone=None,
            num_classes=class_count,
            min_size=min(tile_size),
            max_size=max(tile_size),
            score_thresh=0.01,
        )
    network.backbone.body.load_state_dict(load_pretrained(BACKBONES[backbone_name]).state_dict())
    network.to(get_device(), memory_format=torch.channels_last)
    loader = CropLoader(frames, np.zeros(len(frames), bool), tile_size)

    def compute_loss(rng: np.random.Generator, include_validation: bool) -> torch.Tensor:
        batch = loader.sample_batch(RETINANET_BATCH_SIZE, rng, include_validation)
        unpadded = [boxes[boxes[:, SCORE_COLUMN] > 0] for boxes in batch.targets]
        targets = [{"boxes": boxes[:, :4], "labels": boxes[:, CLASS_COLUMN].long()} for boxes in unpadded]
        return sum(network(list(to_channels_first(batch.pixels) / 255), targets).values())

    task = TrainingTask(
        title="Training RetinaNet",
        network=network,
        learning_rates=[(network, RETINANET_LEARNING_RATE)],
        compute_loss=compute_loss,
        validate=None,
        planned_steps=math.ceil(epochs * len(frames) / RETINANET_BATCH_SIZE),
        run=run,
    )
    Trainer(task).fit()

    def predict_boxes(tile: np.ndarray) -> np.ndarray:
        with torch.no_grad(), use_mixed_precision():
            (output,) = network(list(to_channels_first(stack_images([tile])) / 255))
        return (
            torch.column_stack([output[key].float() for key in ("boxes", "scores", "labels")]).cpu().numpy()
        )

    return predict_boxes
