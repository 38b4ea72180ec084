"""Reads a directory of images with annotations, in any layout, into a data set."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from blemish.data.annotations.class_lists import YAML_SUFFIXES
from blemish.data.annotations.class_masks import is_class_mask
from blemish.data.annotations.coordinates import PIXEL_TOLERANCE, convert_to_pixels
from blemish.data.annotations.matching import ImageIndex
from blemish.data.annotations.parsing import DOCUMENT_LOADERS, parse_annotations
from blemish.data.annotations.record import AnnotationRecord, infer_split
from blemish.data.annotations.split_lists import SplitLists
from blemish.data.class_directories import IMAGE_DIRECTORY_NAMES
from blemish.data.class_names import DEFAULT_GOOD_LABEL, GENERIC_DEFECT_NAMES, get_name_key, is_good_name
from blemish.data.dataset import Dataset
from blemish.data.label_table import read_parts
from blemish.data.masks import find_mask_files, pair_masks
from blemish.errors import DataError
from blemish.io.listing import get_suffix, is_image, list_files
from blemish.structures.sample import BoxAnnotation, Sample, get_dominant_label

logger = logging.getLogger(__name__)

ANNOTATION_SUFFIXES = (*DOCUMENT_LOADERS, *YAML_SUFFIXES)
RENDERING_DIRECTORY_NAME = re.compile("segmentation(class|object).*|.*visualization|panoptic_.*")
IGNORE_LABEL = "__ignore__"
BACKGROUND_LABEL = "_background_"
# The images of an annotation file in one of these directories are searched from its parent.
ANNOTATION_DIRECTORY_NAMES = ("annotations", "annotation", "labels", "label")

Matches = dict[Path, tuple[AnnotationRecord, list[BoxAnnotation]]]


def read_annotated_dataset(path: Path, good: str | None = None, format: str | None = None) -> Dataset | None:
    """Return the annotated images of a directory or of one annotation file; None if there are no annotations.

    Parameters
    ----------
    path : Path
        A directory, or a JSON, XML or YAML file.
    good : str, optional
        The name of the good class.
    format : str, optional
        The only annotation format to read. By default, all are detected.
    """
    root = path if path.is_dir() else path.parent
    if path.is_file() and root.absolute().name.lower() in ANNOTATION_DIRECTORY_NAMES:
        path = path.absolute()
        root = path.parent.parent
    files = [Path(file) for file in list_files(str(root), lambda _: True)]
    images, skipped = _select_images(root, files)
    is_single_file = path.is_file() and get_suffix(path) in DOCUMENT_LOADERS
    records_by_format = parse_annotations([path] if is_single_file else files, images, format)
    records = [record for group in records_by_format.values() for record in group]
    classes = {get_name_key(box.label) for record in records for box in record.boxes}
    has_class_directories = any(
        image.parent != root and image.parent.name.lower() not in IMAGE_DIRECTORY_NAMES for image in images
    )
    if not records or (not classes and has_class_directories and format is None):
        return None
    for record in records_by_format.get("voc-masks", ()):
        skipped.pop(record.file.parent, None)

    images = list(pair_masks(images))
    matches = _match_records(records, ImageIndex(root, images, records))
    split_lists = SplitLists(files)
    parts = read_parts(root, skipped)
    samples = []
    for image in images:
        directories = image.parent.relative_to(root).parts[::-1]
        good_directory = next((name for name in directories if is_good_name(name, good)), None)
        match, boxes = matches.get(image, (None, []))
        defects = [
            box
            for box in boxes
            if not is_good_name(box.label, good) and box.label not in (IGNORE_LABEL, BACKGROUND_LABEL)
        ]
        if defects and good_directory and match:
            raise DataError(
                f"{image} is in the folder {good_directory}, but {match.file} marks a defect on it."
            )
        may_be_defective = any(box.label == IGNORE_LABEL for box in boxes) or any(
            get_name_key(name) in classes | GENERIC_DEFECT_NAMES for name in directories
        )
        if not (defects or good_directory) and (not match or may_be_defective):
            if not is_single_file:
                skipped[image] = "not annotated; move good parts into a folder called good"
            continue
        split = (match and match.split) or infer_split(*directories) or split_lists.get_split(image)
        if split is None and match and match.file.stem.casefold() != image.stem.casefold():
            split = infer_split(match.file.stem)
        label = get_dominant_label(defects) if defects else good or good_directory or DEFAULT_GOOD_LABEL
        name = image.relative_to(root).as_posix()
        samples.append(Sample(image, name, label, parts.get(image), split, marks=defects))
    backgrounds = [sample.name for sample in samples if not sample.marks and sample.source in matches]
    if backgrounds:
        logger.warning(
            "Taken as good: %d images annotated without a box, such as %s.", len(backgrounds), backgrounds[0]
        )
    return Dataset(_normalize_samples(samples), "+".join(records_by_format), skipped)


def _select_images(root: Path, files: list[Path]) -> tuple[list[Path], dict[Path, str]]:
    """Return the image files, and the directories of masks and renderings that they exclude."""
    candidates = [file for file in files if is_image(str(file))]
    excluded = find_mask_files(root, candidates)
    for file in candidates:
        directories = file.parent.relative_to(root).parts
        if is_class_mask(file) or any(
            RENDERING_DIRECTORY_NAME.fullmatch(name.lower()) for name in directories
        ):
            excluded[file] = file.parent
    images = [file for file in candidates if file not in excluded]
    return images, dict.fromkeys(excluded.values(), "masks or renderings next to box annotations")


def _match_records(records: list[AnnotationRecord], index: ImageIndex) -> Matches:
    candidates = [(record, index.find_image(record)) for record in records]
    unmatched = [record for record, image in candidates if image is None and record.boxes]
    if unmatched:
        raise DataError(
            f"{unmatched[0].file} marks the image {unmatched[0].image_names[0]!r}, "
            f"which is nowhere under {index.root}"
            + (f"; nor are {len(unmatched) - 1} more" if unmatched[1:] else "")
            + ". Give a folder that contains both, or remove the annotation."
        )
    pairs = [(record, image) for record, image in candidates if image]
    matches: Matches = {}
    for (record, image), boxes in zip(pairs, convert_to_pixels(pairs), strict=True):
        first_record, first_boxes = matches.setdefault(image, (record, boxes))
        if not _are_boxes_equal(boxes, first_boxes):
            raise DataError(
                f"{first_record.file} and {record.file} give {image} different boxes: remove one, pass the "
                "right file as `data`, or set `format`."
            )
    return matches


def _are_boxes_equal(first: Sequence[BoxAnnotation], second: Sequence[BoxAnnotation]) -> bool:
    return first is second or (
        len(first) == len(second)
        and all(
            any(
                label == other.label and np.allclose(box, other.box, atol=PIXEL_TOLERANCE) for other in second
            )
            for label, box in first
        )
    )


def _normalize_samples(samples: list[Sample]) -> list[Sample]:
    """Give all backgrounds one label. A missing split becomes train; a single split becomes None."""
    background_labels = Counter(sample.label for sample in samples if not sample.marks).most_common(1)
    has_splits = len({sample.split or "train" for sample in samples if sample.marks}) > 1
    return [
        replace(
            sample,
            label=sample.label if sample.marks else background_labels[0][0],
            split=(sample.split or "train") if has_splits else None,
        )
        for sample in samples
    ]
