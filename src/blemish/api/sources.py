"""Reads any supported `data` argument into a data set."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path

from blemish.data.annotations.parsing import ANNOTATION_FORMATS
from blemish.data.annotations.reader import ANNOTATION_SUFFIXES, read_annotated_dataset
from blemish.data.class_directories import list_unlabelled_samples, read_class_directories
from blemish.data.class_names import GENERIC_DEFECT_NAMES, get_name_key, is_good_name
from blemish.data.dataset import Dataset, normalize_labels
from blemish.data.image_lists import Annotations, Images, annotate_samples, label_images
from blemish.data.label_table import TABLE_SUFFIXES, find_label_tables, read_label_table
from blemish.errors import DataError
from blemish.io.images import PathLike
from blemish.io.listing import get_suffix
from blemish.project.database import is_project
from blemish.project.store import Store
from blemish.structures.sample import SPLIT_NAMES, Sample, Split

logger = logging.getLogger(__name__)

Data = PathLike | Mapping[str, Images] | list[Sample]
FORMATS = ("folders", "csv", *ANNOTATION_FORMATS)
TRAIN_SPLITS: tuple[Split, ...] = ("train",)
TEST_SPLITS: tuple[Split, ...] = ("test", "val")


def read_dataset(
    data: Data,
    splits: tuple[Split, ...] = (),
    good: str | None = None,
    format: str | None = None,
    logs_skipped: bool = True,
) -> Dataset:
    """Read labelled images, and log the detected format and the skipped paths.

    Parameters
    ----------
    data : path, mapping or list of Sample
        A directory, label table, annotation file or project, or a mapping from class name to images.
    splits : tuple of {"train", "val", "test"}
        If the data has splits, only the first of these that it has is returned. Empty selects all.
    good : str, optional
        The name of the good class.
    format : str, optional
        One of `FORMATS`, for a path. By default it is detected.
    logs_skipped : bool
        False if the caller uses some of the skipped paths, and logs the others.

    Returns
    -------
    Dataset
        The samples, with the attributes `format` and `skipped`.
    """
    if format is not None and format not in FORMATS:
        raise DataError(f"`format` must be one of {', '.join(FORMATS)}, not {format!r}.")
    if isinstance(data, str | os.PathLike):
        dataset = _read_path(Path(data), good, format)
        logger.info("Layout of %s: %s.", data, dataset.format)
        if logs_skipped:
            log_skipped(dataset.skipped)
    elif format is not None:
        raise DataError(f"`format` is {format!r}, but it applies only if `data` is a path.")
    elif isinstance(data, Mapping):
        samples = (sample for label, images in data.items() for sample in label_images(str(label), images))
        dataset = Dataset(samples, "mapping")
    elif isinstance(data, list) and all(isinstance(sample, Sample) for sample in data):
        dataset = data if isinstance(data, Dataset) else Dataset(data, "samples")
    else:
        raise DataError("`data` must be a folder, a table, or a mapping from class name to images.")
    if not dataset:
        raise DataError("There are no labelled images in the data.")
    return Dataset(normalize_labels(_select_split(dataset, splits)), dataset.format, dataset.skipped)


def read_annotated_mapping(
    data: Data, masks: Mapping[str, Annotations], boxes: Mapping[str, Annotations], good: str | None
) -> list[Sample]:
    """Return the samples of a mapping `data`, with the `masks` and `boxes` under the same class names."""
    if not (isinstance(data, Mapping) and isinstance(masks, Mapping) and isinstance(boxes, Mapping)):
        raise DataError("To pass `masks` or `boxes`, they and `data` must be mappings by class name.")
    if unknown := [label for label in (*masks, *boxes) if label not in data]:
        raise DataError(f"`masks` or `boxes` has the class {unknown[0]!r}, which `data` lacks.")
    return [
        sample
        for label, images in data.items()
        for sample in annotate_samples(
            label_images(str(label), images),
            masks.get(label),
            boxes.get(label),
            is_good_name(str(label), good),
        )
    ]


def open_project(data: Data) -> Store | None:
    """Return the project at `data`, or None if `data` is anything else."""
    return Store(data) if isinstance(data, str | os.PathLike) and is_project(Path(data)) else None


def parse_split(split: str | None, default: tuple[Split, ...]) -> tuple[Split, ...]:
    """Convert a user's `split` argument to the `splits` of `read_dataset`."""
    if split is None:
        return default
    if split == "all":
        return ()
    if split not in SPLIT_NAMES:
        raise DataError(f"`split` must be train, val, test or all, not {split!r}.")
    return (SPLIT_NAMES[split],)


def _select_split(samples: list[Sample], splits: tuple[Split, ...]) -> list[Sample]:
    available = {sample.split for sample in samples}
    if not splits or (available == {None} and splits in (TRAIN_SPLITS, TEST_SPLITS)):
        return samples
    split = next((split for split in splits if split in available), None)
    if split is None:
        raise DataError(f"The data has no {' or '.join(splits)} images: choose others with `split`.")
    selected = [sample for sample in samples if sample.split == split]
    logger.info("Using the %s images: %d of %d.", split, len(selected), len(samples))
    return selected


def log_skipped(skipped: dict[Path, str]) -> None:
    """Log each directory and table, and one line for the images of each directory and reason."""
    groups: dict[tuple[Path, str], list[Path]] = {}
    for path, reason in skipped.items():
        is_single = path.is_dir() or get_suffix(path) in TABLE_SUFFIXES
        groups.setdefault((path if is_single else path.parent, reason), []).append(path)
    for (_, reason), paths in groups.items():
        others = f" and {len(paths) - 1} more in its folder" if len(paths) > 1 else ""
        logger.warning("Skipped %s%s: %s.", paths[0], others, reason)


def _read_path(path: Path, good: str | None, format: str | None) -> Dataset:
    try:
        if is_project(path):
            if format is not None:
                raise DataError(f"`format` is {format!r}, but {path} is a project.")
            return Dataset(Store(path).list_samples(), "project")
        if path.is_dir():
            return _read_directory(path, good, format)
        if not path.exists():
            raise DataError(f"There is no folder or file {path}.")
        if format == "csv" or (format is None and get_suffix(path) in (*TABLE_SUFFIXES, ".txt")):
            return Dataset(read_label_table(path), "csv")
        if get_suffix(path) in ANNOTATION_SUFFIXES:
            return _require_annotations(path, good, format)
    except OSError as error:
        raise DataError(f"{error.filename or path} cannot be read: {error.strerror}.") from error
    raise DataError(f"{path} is neither a folder, an annotation file nor a table of images and labels.")


def _require_annotations(path: Path, good: str | None, format: str | None) -> Dataset:
    dataset = read_annotated_dataset(path, good, format)
    if dataset is None:
        raise DataError(
            f"{path} contains no boxes in {f'the format {format}' if format else 'a supported format'}."
        )
    return dataset


def _read_directory(root: Path, good: str | None, format: str | None) -> Dataset:
    if format in ANNOTATION_FORMATS:
        return _require_annotations(root, good, format)
    if format == "folders":
        return read_class_directories(root, good)
    skipped: dict[Path, str] = {}
    tables = find_label_tables(root, skipped)
    selected = [table for table in tables if table.stem.lower() == "labels"]
    dataset = None if format else read_annotated_dataset(root, good)
    if dataset:
        selected = []
    elif selected or format:
        selected = selected or tables
        if len(selected) != 1:
            raise DataError(f"{root} contains {len(selected)} label tables: pass one table as `data`.")
        dataset = _read_directory_table(selected[0], good)
    else:
        dataset = read_class_directories(root, good)
    unused = [table for table in tables if table not in selected]
    dataset.skipped |= skipped | dict.fromkeys(unused, "a label table; pass it as `data` to use it")
    return dataset


def _read_directory_table(table: Path, good: str | None) -> Dataset:
    """Read a directory by its label table, which overrides the names of its subdirectories."""
    root = table.parent
    samples = read_label_table(table, confined=True)
    labels = {get_name_key(sample.label) for sample in samples if not is_good_name(sample.label, good)}
    matches_directories = True
    for sample in samples:
        directories = set(map(get_name_key, Path(sample.name).parent.parts))
        matches_directories &= get_name_key(sample.label) in directories
        conflicts = directories & (labels | GENERIC_DEFECT_NAMES)
        if conflicts and is_good_name(sample.label, good):
            raise DataError(
                f"{table} labels {sample.name} as {sample.label!r}, but it is in the defect folder "
                f"{min(conflicts)!r}. Correct one, or pass the table as `data`."
            )
    listed = {file for sample in samples for file in (sample.source, *sample.masks)}
    unlisted = [root / sample.name for sample in list_unlabelled_samples(root) if sample.source not in listed]
    if unlisted and matches_directories:
        dataset = read_class_directories(root, good)
        dataset.skipped[table] = "it agrees with the class folders, which contain more images"
        return dataset
    return Dataset(samples, "csv", dict.fromkeys(unlisted, f"not listed in {table.name}"))
