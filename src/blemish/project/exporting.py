"""Writes a project's images and annotations in any layout that Blemish reads."""

import csv
import io
import re
import shutil
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from blemish.data.class_names import find_good_class
from blemish.data.label_table import escape_formula
from blemish.data.masks import read_mask
from blemish.errors import BlemishError
from blemish.io.files import check_empty_directory
from blemish.io.listing import get_suffix
from blemish.outputs.annotation_formats import ANNOTATION_ENCODERS, AnnotatedImage
from blemish.project.records import ImageRecord
from blemish.project.store import Store

LAYOUTS = ("folders", "csv", *ANNOTATION_ENCODERS)
UNSAFE_CHARACTERS = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^[. ]|[. ]$')
RESERVED_NAMES = ("classes", "annotations")  # stems of the annotation files
MAX_STEM_LENGTH = 60


def export_project(store: Store, layout: str, output_directory: Path) -> tuple[int, int]:
    """Return the number of images written, and the number of labelled ones that `layout` cannot hold."""
    if layout not in LAYOUTS:
        raise BlemishError(f"There is no format {layout!r}: choose {', '.join(LAYOUTS)}.")
    check_empty_directory(output_directory)
    labelled_records = store.photos("label NOT NULL")
    records = labelled_records
    if layout in ANNOTATION_ENCODERS:  # a box format would represent a defect without boxes as a good part
        labels = {record.label or "" for record in records}
        good_class = find_good_class(labels, store.get_settings().get("good"))
        records = [record for record in records if record.boxes or record.label == good_class]
    image_paths = _assign_paths(records, layout)
    mask_paths: dict[int, list[Path]] = {}
    for record in records:
        target = output_directory / image_paths[record.id]
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(record.path, target)
        if layout not in ANNOTATION_ENCODERS:
            written = _write_masks(record, target, merge=layout == "csv")
            mask_paths[record.id] = [path.relative_to(output_directory) for path in written]
    if layout == "csv":
        files = [(Path("labels.csv"), _encode_label_table(records, image_paths, mask_paths))]
    else:
        files = list(_encode_annotations(layout, records, image_paths, list(store.classes())))
    for path, content in files:
        (output_directory / path).parent.mkdir(parents=True, exist_ok=True)
        (output_directory / path).write_bytes(content)
    return len(records), len(labelled_records) - len(records)


def _assign_paths(records: Sequence[ImageRecord], layout: str) -> dict[int, Path]:
    """Map image ids to relative output paths."""
    has_splits = any(record.split for record in records)
    class_directories = _make_unique_names({record.label: record.label or "" for record in records})
    stems = _make_unique_names({record.id: PurePosixPath(record.name).stem for record in records})
    paths = {}
    for record in records:
        directory = Path(record.split or "train") if has_splits else Path()
        if layout == "folders":
            directory /= class_directories[record.label]
        paths[record.id] = directory / (stems[record.id] + (get_suffix(record.path) or ".png"))
    return paths


def _write_masks(record: ImageRecord, image_path: Path, merge: bool) -> list[Path]:
    """Write the masks beside `image_path`. `merge` writes their union, since a table row names one mask."""
    if merge and len(record.masks) > 1:
        masks = [
            Image.fromarray(read_mask(mask)).resize(record.size, Image.Resampling.NEAREST)
            for mask in record.masks
        ]
        path = image_path.with_name(f"{image_path.stem}_mask.png")
        Image.fromarray(np.any([np.asarray(mask) for mask in masks], axis=0)).convert("L").save(path)
        return [path]
    paths = []
    for number, mask in enumerate(record.masks, 1):
        path = image_path.with_name(
            f"{image_path.stem}_mask{number if number > 1 else ''}{get_suffix(mask) or '.png'}"
        )
        shutil.copyfile(mask, path)
        paths.append(path)
    return paths


def _encode_label_table(
    records: Sequence[ImageRecord], image_paths: dict[int, Path], mask_paths: dict[int, list[Path]]
) -> bytes:
    columns: dict[str, list[str | None]] = {
        "image": [image_paths[record.id].as_posix() for record in records],
        "label": [record.label for record in records],
        "part": [record.part for record in records],
        "split": [record.split or "train" for record in records],
        "mask": [mask_paths[record.id][0].as_posix() if record.masks else None for record in records],
    }
    if not any(record.split for record in records):
        del columns["split"]
    return _encode_csv([list(columns), *zip(*columns.values(), strict=True)])


def _encode_annotations(
    layout: str, records: Sequence[ImageRecord], image_paths: dict[int, Path], classes: list[str]
) -> Iterator[tuple[Path, bytes]]:
    part_rows = [[image_paths[record.id].as_posix(), record.part] for record in records if record.part]
    if part_rows:
        yield Path("parts.csv"), _encode_csv([["image", "part"], *part_rows])
    if layout in ANNOTATION_ENCODERS:
        box_classes = {box.label for record in records for box in record.boxes}
        annotations = {
            image_paths[record.id]: AnnotatedImage(record.size, record.boxes) for record in records
        }
        yield from ANNOTATION_ENCODERS[layout](annotations, [name for name in classes if name in box_classes])


def _encode_csv(rows: Sequence[Sequence[str | None]]) -> bytes:
    buffer = io.StringIO()
    csv.writer(buffer).writerows([escape_formula(cell) for cell in row] for row in rows)
    return buffer.getvalue().encode("utf-8-sig")


def _make_unique_names[K](names: dict[K, str]) -> dict[K, str]:
    """Convert `names` to portable file names that are unique on a case-insensitive file system."""
    counters: dict[str, Iterator[int]] = {name: count(2) for name in RESERVED_NAMES}
    unique_names = {}
    for key, name in names.items():
        base_name = UNSAFE_CHARACTERS.sub("_", name[:MAX_STEM_LENGTH]) or "_"
        candidate = base_name
        while candidate.casefold() in counters:
            candidate = f"{base_name}-{next(counters[base_name.casefold()])}"
        counters[candidate.casefold()] = count(2)
        unique_names[key] = candidate
    return unique_names
