"""The layout with one directory per class, optionally inside train, val and test directories."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

from blemish.data.class_names import DEFAULT_DEFECT_LABEL, DEFAULT_GOOD_LABEL, is_good_name
from blemish.data.dataset import Dataset
from blemish.data.label_table import read_parts
from blemish.data.masks import (
    extract_mask_boxes,
    find_mask_files,
    get_pairing_key,
    is_mask_directory,
    pair_masks,
)
from blemish.errors import DataError, NoLabelsError
from blemish.io.listing import (
    is_ignored_file,
    is_image,
    list_files,
    should_inspect,
)
from blemish.structures.sample import SPLIT_NAMES, Sample, Split

IMAGE_DIRECTORY_NAMES = frozenset({"images", "image", "imgs", "img", "jpegimages"})


def read_class_directories(root: Path, good: str | None = None) -> Dataset:
    """Return the images below `root`, each labelled with the name of its class directory.

    `root` itself is the only class if it has no subdirectories and its name is `good` or a synonym.
    """
    skipped: dict[Path, str] = {}
    parts = read_parts(root, skipped)
    splits = _find_splits(root, skipped)
    samples = []
    for split, parent in splits:
        for directory in _find_class_directories(parent, good, skipped):
            images = _list_class_images(directory, skipped)
            if not images:
                skipped[directory] = "no images"
            label = _get_directory_name(directory)
            for image, masks in images.items():
                name = image.relative_to(root).as_posix()
                samples.append(Sample(image, name, label, parts.get(image), split, masks))
    if parts and not any(sample.part for sample in samples):
        raise DataError(f"The parts table in {root} names none of the images. Paths are relative to it.")
    for directory in _find_mask_directories(root, splits):
        samples = _attach_masks(directory, samples, root, skipped)
    samples = [_label_by_mask(sample, good) for sample in samples]
    unlabelled = [sample for sample in samples if sample.label.lower() in IMAGE_DIRECTORY_NAMES]
    if len(unlabelled) == len(samples):
        raise _create_no_labels_error(root)
    if any(sample.masks for sample in samples):
        skipped |= {root / sample.name: "no mask" for sample in unlabelled}
        samples = [sample for sample in samples if sample.label.lower() not in IMAGE_DIRECTORY_NAMES]
    return Dataset(samples, "folders", skipped)


def list_unlabelled_samples(root: Path) -> list[Sample]:
    """Return every image below `root`, except masks, with an empty label."""
    if not root.is_dir():
        raise DataError(f"There is no folder {root}.")
    files = [Path(file) for file in list_files(str(root))]
    mask_files = find_mask_files(root, files)
    images = pair_masks(file for file in files if file not in mask_files)
    return [Sample(image, image.relative_to(root).as_posix(), "") for image in images]


def _create_no_labels_error(directory: Path) -> NoLabelsError:
    return NoLabelsError(
        f"{directory} has no class folders with images. Put the images of each class in a folder named "
        "after it (good parts in one called good), or give a CSV with the columns 'image' and 'label'. "
        "For boxes, give a folder that contains both the images and their annotations."
    )


def _label_by_mask(sample: Sample, good: str | None) -> Sample:
    """`images/` next to `masks/` is not a class: there, the mask determines the label."""
    if sample.label.lower() not in IMAGE_DIRECTORY_NAMES or not sample.masks:
        return sample
    return replace(
        sample, label=DEFAULT_DEFECT_LABEL if extract_mask_boxes(sample) else good or DEFAULT_GOOD_LABEL
    )


def _get_directory_name(directory: Path) -> str:
    return os.path.basename(os.path.abspath(directory))


def _list_subdirectories(parent: Path, skipped: dict[Path, str]) -> list[Path]:
    """Return the subdirectories that can be classes or splits."""
    directories = sorted(path for path in parent.iterdir() if path.is_dir())
    skipped |= {path: "hidden or system directory" for path in directories if is_ignored_file(path.name)}
    return [path for path in directories if not is_ignored_file(path.name) and not is_mask_directory(path)]


def _find_splits(root: Path, skipped: dict[Path, str]) -> list[tuple[Split | None, Path]]:
    directories = _list_subdirectories(root, skipped)
    candidates = [directory for directory in directories if directory.name.lower() in SPLIT_NAMES]
    has_train = any(SPLIT_NAMES[directory.name.lower()] == "train" for directory in candidates)
    if not candidates or not (has_train or candidates == directories):
        return [(None, root)]
    splits = [directory for directory in candidates if _list_subdirectories(directory, skipped)]
    if not splits:
        raise _create_no_labels_error(candidates[0])
    for directory in directories:
        if directory not in splits:
            skipped[directory] = "not train, val or test with class folders"
    return [(SPLIT_NAMES[directory.name.lower()], directory) for directory in splits]


def _find_class_directories(parent: Path, good: str | None, skipped: dict[Path, str]) -> list[Path]:
    directories = _list_subdirectories(parent, skipped)
    name = _get_directory_name(parent)
    if not directories and (is_good_name(name) or is_good_name(name, good)):
        return [parent]
    for file in sorted(parent.iterdir()):
        if is_image(file.name) and not is_ignored_file(file.name):
            skipped[file] = "in no class folder"
    return directories


def _list_class_images(directory: Path, skipped: dict[Path, str]) -> dict[Path, list[Path]]:
    """Map each image of a class to its masks, which are next to it or in a mask directory of the class."""
    candidates = list(list_files(str(directory), lambda path: is_image(path) or should_inspect(path)))
    files = [Path(file) for file in candidates if is_image(file)]
    skipped |= {Path(file): "no image extension" for file in candidates if not is_image(file)}
    mask_files = find_mask_files(directory, files)
    images = pair_masks(file for file in files if file not in mask_files)
    images_by_key: dict[str, list[Path]] = {}
    for image in images:
        images_by_key.setdefault(get_pairing_key(image), []).append(image)
    for mask, mask_directory in mask_files.items():
        namesakes = images_by_key.get(get_pairing_key(mask), [])
        matches = [image for image in namesakes if image.is_relative_to(mask_directory.parent)]
        if len(matches) == 1:
            images[matches[0]] = [*images[matches[0]], mask]
        else:
            skipped[mask] = "mask without a unique image"
    return images


def _find_mask_directories(root: Path, splits: list[tuple[Split | None, Path]]) -> list[Path]:
    parents = [root]
    if _get_directory_name(root).lower() == "test":  # MVTec keeps `ground_truth` next to `test`
        parents.append(root.absolute().parent)
    parents += [directory for split, directory in splits if split]
    paths = (path for parent in parents for path in sorted(parent.iterdir()))
    return [path for path in paths if path.is_dir() and is_mask_directory(path)]


def _attach_masks(
    directory: Path, samples: list[Sample], root: Path, skipped: dict[Path, str]
) -> list[Sample]:
    """Return `samples` with their masks from `directory`."""
    masks: dict[tuple[str | None, str], list[Path]] = {}
    for file in map(Path, list_files(str(directory))):
        label = None if file.parent == directory else file.parent.name
        masks.setdefault((label, get_pairing_key(file)), []).append(file)
    prefix = f"{directory.parent.name}/" if directory.parent != root == directory.parent.parent else ""
    candidates = [sample for sample in samples if sample.name.startswith(prefix)]
    key_counts = Counter(get_pairing_key(Path(sample.name)) for sample in candidates)
    if directory.name.lower() == "ground_truth" and any(sample.split == "test" for sample in samples):
        candidates = [sample for sample in candidates if sample.split == "test"]  # as in MVTec
    updated = {}
    for sample in candidates:
        key = get_pairing_key(Path(sample.name))
        files = masks.get((sample.label, key)) or (masks.get((None, key)) if key_counts[key] == 1 else None)
        if files:
            updated[sample] = replace(sample, masks=files)
    if not updated:
        skipped[directory] = "masks that match no image"
    return [updated.get(sample, sample) for sample in samples]
