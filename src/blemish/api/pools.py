"""Builds an active-learning pool from samples or a project."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from blemish.curation.pool import UNLABELLED, Pool
from blemish.curation.pool_features import PoolFeatures, compute_pool_features
from blemish.errors import DataError, ImageError
from blemish.features.backbone import Backbone
from blemish.features.extractor import FeatureExtractor
from blemish.features.preprocessing import Preprocessor
from blemish.features.session import InferenceSession
from blemish.inspector.model import Model
from blemish.inspector.support_set import SupportExample
from blemish.io.files import atomic_write
from blemish.project.store import Store
from blemish.runtime import DEFAULT_DEVICE
from blemish.structures.sample import Sample
from blemish.teaching.backbones import load_backbone
from blemish.teaching.checkpoints import hash_repr
from blemish.teaching.example_cache import CACHE_READ_ERRORS, ExampleCache
from blemish.teaching.example_extraction import REDUCED_PATCH_COUNT, FeatureBudget
from blemish.teaching.extractor_setup import MAX_SAMPLED_IMAGES, detect_bit_depth, fit_extractor
from blemish.teaching.support_set import extract_examples, format_list

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class LoadedPool:
    pool: Pool
    samples: list[Sample]  # one per row; a model's taught images come last and have an empty source
    classes: list[str]  # by class index
    label_order: np.ndarray  # the labelled rows, by label time


def load_sample_pool(
    samples: Sequence[Sample],
    preset: str | None,
    seed: int,
    model: Model | None = None,
    cache: Path | None = None,
    device: str = DEFAULT_DEVICE,
) -> LoadedPool:
    """Extract the features of `samples` and build a pool.

    Parameters
    ----------
    samples : sequence of Sample
        An empty label means unlabelled.
    preset : str or None
        Selects the backbone if there is no `model`.
    seed : int
    model : Model, optional
        Supplies the backbone and preprocessing. Its taught images are added as labelled rows.
    cache : Path, optional
        A feature cache directory, which is keyed by file name only.
    device : str
    """
    backbone = model.backbone if model else load_backbone(preset or "accurate")
    features = _extract_features(samples, backbone, model, cache, device)
    taught_samples = (
        [Sample(b"", example.name, example.label) for example in model.support_set] if model else []
    )
    return _attach_samples(features, [*samples, *taught_samples], seed)


def load_project_pool(
    store: Store, preset: str | None, seed: int, device: str = DEFAULT_DEVICE
) -> LoadedPool:
    """Build a pool of all images of a project."""
    records = store.photos()
    samples = [record.as_sample() for record in records]
    features = load_project_features(store, samples, preset or store.get_settings().get("preset"), device)
    return _attach_samples(features, samples, seed, [record.labelled_in or 0 for record in records])


def load_project_features(
    store: Store, samples: Sequence[Sample], preset: str | None, device: str = DEFAULT_DEVICE
) -> PoolFeatures:
    """Return the features of `samples`, all images of a project, from the cache if they are unchanged."""
    backbone = load_backbone(preset or "accurate")
    cache_directory = store.folder / "cache"
    image_keys = [(Path(str(sample.source)).name, sample.part) for sample in samples]
    cache_key = hash_repr((image_keys, backbone.reference_output.tobytes()))
    cache_path = cache_directory / f"pool-{backbone.name}.npz"
    with suppress(*CACHE_READ_ERRORS), np.load(cache_path) as arrays:
        if arrays["key"] == cache_key:
            return PoolFeatures(**{name: arrays[name] for name in arrays if name != "key"})
    features = _extract_features(samples, backbone, None, cache_directory, device)
    with atomic_write(cache_path) as file:
        np.savez(file, key=cache_key, **vars(features))
    return features


def build_pool(
    features: PoolFeatures,
    labels: Sequence[str],
    seed: int,
    steps: Sequence[int] | None,
    skipped: Sequence[int] | np.ndarray = (),
) -> tuple[Pool, list[str], np.ndarray]:
    """Combine features and labels.

    Parameters
    ----------
    features : PoolFeatures
    labels : sequence of N str
        "" means unlabelled.
    seed : int
    steps : sequence of N int, or None
        The history step that set each label.
    skipped : sequence of int
        Rows to exclude from queries.

    Returns
    -------
    pool : Pool
    classes : list of str
    label_order : ndarray
        The labelled rows by ascending step, shuffled within a step.
    """
    classes = sorted(set(labels) - {""})
    class_indices = {name: index for index, name in enumerate(classes)}
    pool = Pool(features, np.array([class_indices.get(label, UNLABELLED) for label in labels]), seed, skipped)
    label_order = np.random.default_rng(seed).permutation(pool.labelled)
    if steps is not None:
        label_order = label_order[np.argsort(np.take(steps, label_order), kind="stable")]
    return pool, classes, label_order


def _attach_samples(
    features: PoolFeatures, samples: Sequence[Sample], seed: int, steps: Sequence[int] | None = None
) -> LoadedPool:
    """`samples` and `steps` include the unreadable images, which `features` omits."""
    samples = [samples[index] for index in features.indices.tolist()]
    steps = None if steps is None else np.take(steps, features.indices).tolist()
    pool, classes, label_order = build_pool(features, [sample.label for sample in samples], seed, steps)
    return LoadedPool(pool, samples, classes, label_order)


def _extract_features(
    samples: Sequence[Sample],
    backbone: Backbone,
    model: Model | None,
    cache_directory: Path | None,
    device: str,
) -> PoolFeatures:
    if not samples:
        raise DataError("There are no images to choose from.")
    if model:
        extractor = replace(model.extractor, local_extractor=None)
    else:
        extractor = FeatureExtractor(Preprocessor(detect_bit_depth(samples)))
        extractor = fit_extractor(extractor, backbone, samples[:MAX_SAMPLED_IMAGES], None)
    session = InferenceSession(backbone, batch=True, device=device)
    cache = ExampleCache(cache_directory, backbone, extractor) if cache_directory else None
    taught_examples = model.support_set if model else []
    read_errors = []

    def load_examples(indices: Sequence[int]) -> Iterator[SupportExample | None]:
        requested = [replace(samples[index], masks=(), marks=()) for index in indices if index < len(samples)]
        budgets = [FeatureBudget(patch_count=REDUCED_PATCH_COUNT)] * len(requested)
        outputs = extract_examples(session, extractor, requested, budgets, cache=cache)
        for index in indices:
            if index >= len(samples):
                yield taught_examples[index - len(samples)]
                continue
            output = next(outputs)
            if isinstance(output, ImageError):
                read_errors.append(f"{samples[index].name}: {output}")
                yield None
            else:
                yield output[0]
        next(outputs, None)  # closes the progress bar

    try:
        return compute_pool_features(backbone, len(samples) + len(taught_examples), load_examples)
    finally:
        if read_errors:
            logger.warning("Skipped unreadable images:\n  %s", format_list(sorted(read_errors)))
