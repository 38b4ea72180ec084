"""Episodic training for DN4 (Li et al., 2019): pretraining on a source set, and fine-tuning on the target."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from safetensors.torch import load, save
from torch import nn
from torch.nn.functional import cross_entropy

from blemish.estimators.image_to_class import NEIGHBOR_COUNT
from blemish.features.augmentation import DIHEDRAL_COUNT, apply_dihedral
from blemish.features.backbone import Backbone
from blemish.features.registry import BACKBONES, EPISODIC_BACKBONES, EPISODIC_SUFFIX
from blemish.io.transforms import to_grayscale, to_rgb
from blemish.structures.training_curve import TrainingCurve
from blemish.training.device import (
    create_example_batch,
    get_device,
    stack_activations,
    stack_images,
    use_mixed_precision,
    use_seed,
)
from blemish.training.export import PatchFeatureNetwork, export_backbone
from blemish.training.frozen_prefix import FrozenPrefix, trace_module_order
from blemish.training.loop import Trainer, TrainingTask
from blemish.training.pretrained import create_untrained, load_pretrained
from blemish.training.structures import ClassificationDataset, TrainingRun

CLASSES_PER_EPISODE = 6
QUERIES_PER_CLASS = 10
# The image-to-class similarity is a mean over the query's descriptors, so a random subset estimates it.
SAMPLED_QUERY_DESCRIPTORS = 32
LOGIT_SCALE = 60
GREYSCALE_PROBABILITY = 0.5  # per episode, because many cameras are monochrome
CONTRAST_RANGE = (0.2, 0.6)  # surfaces have less contrast than photos
VALIDATION_EPISODES = 12
SOURCE_LEARNING_RATE = 3e-3
ADAPTING_RELATIVE_LEARNING_RATE = 0.02  # times the standard deviation of the last layer's weights
ADAPTING_STEPS = 100
ADAPTING_MAX_IMAGES_PER_CLASS = 16  # in one episode
TOP_K_GROUP_SIZE = 32


def train_on_source(
    name: str, source: ClassificationDataset, step_count: int, support_count: int, run: TrainingRun
) -> tuple[Backbone, TrainingCurve]:
    """Train a backbone from random weights, with one episode per step, and export it.

    Parameters
    ----------
    name : str
        A key of `EPISODIC`.
    source : ClassificationDataset
        Its validation images must be whole classes.
    step_count : int
    support_count : int
        Support images per class in an episode.
    run : TrainingRun
    """
    spec = EPISODIC_BACKBONES[name]
    with use_seed(run.seed):
        backbone = create_untrained(spec)
    network = PatchFeatureNetwork(backbone, spec).to(get_device(), memory_format=torch.channels_last)
    images_per_class = support_count + QUERIES_PER_CLASS

    def run_episode(module: nn.Module, is_eligible: np.ndarray, rng: np.random.Generator) -> torch.Tensor:
        indices = _sample_episode(source.labels, is_eligible, images_per_class, rng)
        images = [
            apply_dihedral(source.images[index], int(rng.choice([0, DIHEDRAL_COUNT // 2])))
            for index in indices.ravel()
        ]
        if rng.random() < GREYSCALE_PROBABILITY:
            images = [to_rgb(to_grayscale(np.ascontiguousarray(image))) for image in images]
        batch = _scale_contrast(stack_images(images), rng.uniform(*CONTRAST_RANGE))
        # If a class has too few images, supports and queries shrink in proportion.
        episode_support_count = max(indices.shape[1] * support_count // images_per_class, 1)
        return compute_episode_logits(module(batch).unflatten(0, indices.shape), episode_support_count)

    def compute_loss(rng: np.random.Generator, include_validation: bool) -> torch.Tensor:
        return _compute_episode_loss(run_episode(network, include_validation | ~source.held_out, rng))

    def validate_network(candidate: nn.Module) -> float:
        accuracies = []
        with use_seed(0):
            for seed in range(VALIDATION_EPISODES):
                logits = run_episode(candidate, source.held_out, np.random.default_rng(seed))
                accuracies.append((logits.argmax(1) == _get_query_labels(logits)).float().mean().item())
        return float(np.mean(accuracies))

    task = TrainingTask(
        title="Training on the source",
        network=network,
        learning_rates=[(network, SOURCE_LEARNING_RATE)],
        compute_loss=compute_loss,
        validate=validate_network if source.held_out.any() else None,
        planned_steps=step_count,
        run=run,
        optimizer="Adam",
    )
    curve = Trainer(task).fit()
    state = save({key: value.cpu().contiguous() for key, value in backbone.state_dict().items()})
    return replace(export_backbone(name + EPISODIC_SUFFIX, backbone, spec), torch_state=state), curve


def load_patch_network(backbone: Backbone) -> nn.Module:
    """Return a new `PatchFeatureNetwork` with the weights of an exported backbone."""
    if backbone.torch_state:
        spec = EPISODIC_BACKBONES[backbone.name.removesuffix(EPISODIC_SUFFIX)]
        network = create_untrained(spec)
        network.load_state_dict(load(backbone.torch_state))
    else:
        spec = BACKBONES[backbone.name]
        network = load_pretrained(spec)
    return PatchFeatureNetwork(network, spec).to(get_device(), memory_format=torch.channels_last).eval()


def adapt_last_layers(
    network: nn.Module, images: Sequence[np.ndarray], labels: np.ndarray, layer_count: int, run: TrainingRun
) -> TrainingCurve:
    """Fine-tune the last convolutions, or a transformer's last linear layers, in place.

    Each step samples a rotation or flip of each image, and a new split into supports and queries.

    Parameters
    ----------
    network : PatchFeatureNetwork
    images : sequence of ndarray of shape (S, S, 3)
    labels : ndarray of shape (N,)
    layer_count : int
    run : TrainingRun
    """
    example_batch = create_example_batch(len(images[0]))
    network.requires_grad_(False)
    modules = map(network.get_submodule, trace_module_order(network, example_batch))
    layers = [module for module in modules if isinstance(module, nn.Conv2d | nn.Linear)]
    trainable = nn.ModuleList(layers[-layer_count:]).requires_grad_()
    prefix = FrozenPrefix(network, example_batch)
    activations = []  # by image, then by orientation
    with use_mixed_precision():
        for image in images:
            batch = stack_images(
                [apply_dihedral(image, orientation) for orientation in range(DIHEDRAL_COUNT)]
            )
            activations.append(list(prefix.run_prefix(network, batch).cpu()))
    # Each image is listed twice, so that a class of one image has both a support and a query.
    pool = np.repeat(np.arange(len(images)), 2)

    def compute_loss(rng: np.random.Generator, include_validation: bool) -> torch.Tensor:
        indices = pool[
            _sample_episode(labels[pool], np.ones(len(pool), bool), ADAPTING_MAX_IMAGES_PER_CLASS, rng)
        ]
        batch = stack_activations(
            [activations[index][rng.integers(DIHEDRAL_COUNT)] for index in indices.ravel()]
        )
        images_per_class = indices.shape[1]
        max_support_fraction = 0.6 if images_per_class > 2 else 0.5  # leaves at least one query
        support_count = math.ceil(images_per_class * rng.uniform(0.3, max_support_fraction))
        descriptors = prefix.run_suffix(network, batch).unflatten(0, indices.shape)
        return _compute_episode_loss(compute_episode_logits(descriptors, support_count))

    task = TrainingTask(
        title="Adapting",
        network=trainable,
        learning_rates=[(trainable, ADAPTING_RELATIVE_LEARNING_RATE * trainable[-1].weight.std().item())],
        compute_loss=compute_loss,
        validate=None,
        planned_steps=ADAPTING_STEPS,
        run=run,
        optimizer="Adam",
        constant_rate=True,
    )
    return Trainer(task).fit()


def compute_episode_logits(descriptors: torch.Tensor, support_count: int) -> torch.Tensor:
    """Return `LOGIT_SCALE` times the image-to-class similarity of each query to each class.

    The similarity is the mean cosine between the query's descriptors and their `NEIGHBOURS` nearest among
    the class's support descriptors.

    Parameters
    ----------
    descriptors : Tensor of shape (classes, images, L, P)
        Unit vectors. The first `support_count` images of each class are supports, and the rest queries.
    support_count : int

    Returns
    -------
    Tensor of shape (queries, classes)
        The queries are ordered by class.
    """
    class_count, _, descriptor_count, width = descriptors.shape
    banks = descriptors[:, :support_count].flatten(1, 2)
    queries = descriptors[:, support_count:].flatten(0, 1)
    sampled = queries[:, torch.randperm(descriptor_count)[:SAMPLED_QUERY_DESCRIPTORS]].reshape(-1, width)
    with torch.no_grad():  # gradients flow through the selected neighbours only, so the search needs none
        indices = torch.stack([_find_top_k(sampled @ bank.T) for bank in banks])
    bank_offsets = torch.arange(class_count, device=banks.device).view(-1, 1, 1) * banks.shape[1]
    neighbours = banks.flatten(0, 1).index_select(0, (indices + bank_offsets).flatten())
    cosines = (neighbours.view(*indices.shape, width).float().mean(2) * sampled.float()).sum(-1)
    return LOGIT_SCALE * cosines.view(class_count, len(queries), -1).mean(2).T


def _scale_contrast(images: torch.Tensor, factor: float) -> torch.Tensor:
    pixels = images.float()
    return pixels.mean((1, 2, 3), keepdim=True).lerp(pixels, factor)


def _find_top_k(similarities: torch.Tensor) -> torch.Tensor:
    """A faster, exact `topk(NEIGHBOURS).indices`: the top k lie in the k groups with the largest maxima."""
    group_count, remainder = divmod(similarities.shape[1], TOP_K_GROUP_SIZE)
    if group_count <= NEIGHBOR_COUNT or remainder:
        return similarities.topk(NEIGHBOR_COUNT).indices
    top_groups = similarities.view(-1, TOP_K_GROUP_SIZE, group_count).amax(1).topk(NEIGHBOR_COUNT).indices
    offsets = group_count * torch.arange(TOP_K_GROUP_SIZE, device=top_groups.device)
    candidates = (top_groups[..., None] + offsets).flatten(1)
    return candidates.gather(1, similarities.gather(1, candidates).topk(NEIGHBOR_COUNT).indices)


def _sample_episode(
    labels: np.ndarray, is_eligible: np.ndarray, max_images_per_class: int, rng: np.random.Generator
) -> np.ndarray:
    """Return (classes, images) indices, for random classes that have an eligible image."""
    classes = rng.permutation(np.unique(labels[is_eligible]))[:CLASSES_PER_EPISODE]
    indices_by_class = [rng.permutation(np.flatnonzero(labels == label)) for label in classes]
    count = min(max_images_per_class, *map(len, indices_by_class))
    return np.array([indices[:count] for indices in indices_by_class])


def _get_query_labels(logits: torch.Tensor) -> torch.Tensor:
    return torch.arange(len(logits), device=logits.device) * logits.shape[1] // len(logits)


def _compute_episode_loss(logits: torch.Tensor) -> torch.Tensor:
    return cross_entropy(logits, _get_query_labels(logits))
