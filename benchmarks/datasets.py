"""Loaders for the public data sets, and train/test splits that are grouped by part."""

import csv
import os
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from blemish.api.fit_inputs import prepare_inputs
from blemish.evaluation.resampling import Resampler
from blemish.experiments.active_learning import SimulatedPool
from blemish.model_selection.splits import Split
from blemish.structures.sample import Sample

DATA_DIRECTORY = Path(
    os.environ.get("BLEMISH_DATA") or Path(__file__).parents[2] / "shared" / "data"
).absolute()
PRESETS = ("accurate", "fast")
GOOD_CLASSES = {"magnetic-tile": "MT_Free"}  # for sets whose good class is not recognized by name
STEEL_CLASSES = ("crazing", "inclusion", "patches", "pitted_surface", "rolled-in_scale", "scratches")

_temporary_directory = tempfile.TemporaryDirectory(prefix="blemish-benchmarks-")
WORK_DIRECTORY = Path(_temporary_directory.name)


def list_steel_images(numbers: range = range(1, 301)) -> dict[str, list[Path]]:
    """Return the `neu-det` images with the given file `numbers`, by class."""
    directory = DATA_DIRECTORY / "neu-det" / "IMAGES"
    return {name: [directory / f"{name}_{number}.jpg" for number in numbers] for name in STEEL_CLASSES}


def interleave_steel_images(numbers: range) -> list[Path]:
    """Return the `neu-det` images with the given file `numbers`, in round-robin order of class."""
    return [path for paths in zip(*list_steel_images(numbers).values(), strict=True) for path in paths]


def write_label_table(file_name: str, images_by_class: dict[str, list[Path]]) -> Path:
    path = WORK_DIRECTORY / file_name
    rows = [(image, label) for label, images in images_by_class.items() for image in images]
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("image", "label"), *rows])
    return path


def locate_dataset(name: str) -> Path | dict[str, list[Path]]:
    """Return the `data` argument for the set `name`."""
    if name == "leather-6class":  # every second image, which halves the longest benchmarks
        directories = sorted((DATA_DIRECTORY / name).glob("*/"))
        return {directory.name: sorted(directory.iterdir())[::2] for directory in directories}
    return list_steel_images() if name == "neu-det" else DATA_DIRECTORY / name


@cache
def load_resampler(name: str, preset: str) -> Resampler:
    """Extract the features of a whole set once, to teach default models on any of its splits."""
    return Resampler(
        prepare_inputs(
            locate_dataset(name), (), preset=preset, good=GOOD_CLASSES.get(name), method="features"
        )
    )


@cache
def load_simulated_pool(name: str, preset: str | None = None) -> SimulatedPool:
    return SimulatedPool.from_data(locate_dataset(name), preset)


def get_good_mask(resampler: Resampler) -> np.ndarray:
    return np.array([sample.label == resampler.inputs.good for sample in resampler.samples])


def sample_split(resampler: Resampler, seed: int, good_count: int, shots: int = 0) -> Split:
    """Return train and test indices that share no part.

    The train set has one image each of `good_count` good parts and of `shots` parts per defect class.
    """
    rng = np.random.default_rng(seed)
    groups = resampler.groups
    selections = []
    for label, name in enumerate(resampler.classes):
        indices = rng.permutation(np.flatnonzero(resampler.labels == label))
        one_per_part = indices[np.sort(np.unique(groups[indices], return_index=True)[1])]
        selections.append(one_per_part[: good_count if name == resampler.inputs.good else shots])
    train_indices = np.concatenate(selections)
    return train_indices, np.flatnonzero(~np.isin(groups, groups[train_indices]))


def get_sample_path(sample: Sample) -> Path:
    assert isinstance(sample.source, Path), f"{sample.name} was not read from a file"
    return sample.source
