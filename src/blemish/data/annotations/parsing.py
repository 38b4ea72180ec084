"""Finds the annotation files among other files, and detects each one's format from its content."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from blemish.data.annotations.class_lists import ClassLists, is_class_list
from blemish.data.annotations.class_masks import is_class_mask, read_class_mask
from blemish.data.annotations.coco import read_coco
from blemish.data.annotations.create_ml import read_create_ml
from blemish.data.annotations.cvat import read_cvat
from blemish.data.annotations.label_studio import read_label_studio
from blemish.data.annotations.labelme import read_labelme
from blemish.data.annotations.matching import list_name_variants, normalize_name
from blemish.data.annotations.record import AnnotationRecord
from blemish.data.annotations.voc import read_voc
from blemish.data.annotations.yolo import BOX_LINE, has_track_ids, read_yolo
from blemish.data.text import read_text
from blemish.errors import DataError, ImageError
from blemish.io.listing import get_suffix

Parser = Callable[[Path, Any], Iterator[AnnotationRecord]]
DOCUMENT_LOADERS: dict[str, Callable[[str], Any]] = {".xml": ElementTree.fromstring, ".json": json.loads}
# By format: the file suffix, and a parser that yields nothing for a document of another format.
PARSERS: dict[str, tuple[str, Parser]] = {
    "coco": (".json", read_coco),
    "labelme": (".json", read_labelme),
    "label-studio": (".json", read_label_studio),
    "create-ml": (".json", read_create_ml),
    "voc": (".xml", read_voc),
    "cvat": (".xml", read_cvat),
}
ANNOTATION_FORMATS = (*PARSERS, "yolo", "voc-masks")
ANNOTATION_SIGNATURE = re.compile(r'<annotations?\b|"(shapes|annotations|annotation_id|categories)"')
PARSE_ERRORS = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    SyntaxError,
    RecursionError,
)


def parse_annotations(
    files: Iterable[Path], images: Iterable[Path], format: str | None = None
) -> dict[str, list[AnnotationRecord]]:
    """Return the records in `files` by format. If `format` is given, other formats are ignored."""
    files = [file for file in files if not is_class_list(file)]
    image_names = {normalize_name(name) for image in images for name in (image.stem, image.name)}

    def has_image(file: Path) -> bool:
        return not image_names.isdisjoint(list_name_variants(file.stem))

    class_lists = ClassLists()
    parsers = {name: entry for name, entry in PARSERS.items() if format in (None, name)}
    records = _parse_documents(files, parsers, has_image)
    if format in (None, "yolo"):
        records["yolo"] = _parse_yolo_files(files, class_lists, has_image)
    if format in (None, "voc-masks"):
        stems_with_boxes = {
            record.file.stem for group in records.values() for record in group if record.boxes
        }
        for file in filter(is_class_mask, files):
            if file.stem not in stems_with_boxes:
                with _convert_errors(file):
                    records.setdefault("voc-masks", []).append(read_class_mask(file, class_lists))
    return {name: group for name, group in records.items() if group}


def _parse_documents(
    files: list[Path], parsers: dict[str, tuple[str, Parser]], has_image: Callable[[Path], bool]
) -> dict[str, list[AnnotationRecord]]:
    records: dict[str, list[AnnotationRecord]] = {name: [] for name in parsers}
    errors: dict[Path, DataError] = {}  # of files that may not be annotations at all
    for file in files:
        applicable = {
            name: parse for name, (extension, parse) in parsers.items() if extension == get_suffix(file)
        }
        if not applicable:
            continue
        with _convert_errors(file):
            text = read_text(file)
        try:
            with _convert_errors(file):
                document = DOCUMENT_LOADERS[get_suffix(file)](text.strip())
                for name, parse in applicable.items():
                    records[name] += map(_validate_record, parse(file, document))
        except DataError as error:
            if ANNOTATION_SIGNATURE.search(text):
                raise
            errors[file] = error
    used_suffixes = {parsers[name][0] for name, group in records.items() if group}
    for file, parse_error in errors.items():
        if get_suffix(file) in used_suffixes and has_image(file):
            raise parse_error
    return records


def _parse_yolo_files(
    files: list[Path], class_lists: ClassLists, has_image: Callable[[Path], bool]
) -> list[AnnotationRecord]:
    texts: dict[Path, str] = {}
    for file in files:
        if get_suffix(file) == ".txt":
            with suppress(ValueError):  # a binary file is no label file
                texts[file] = read_text(file)
    box_files = {file for file, text in texts.items() if BOX_LINE.search(text)}
    if not any(has_image(file) or "labels" in file.parts[-3:-1] for file in box_files):
        return []
    directories = {file.parent for file in box_files}
    tracked = has_track_ids(texts[file] for file in box_files)
    records: list[AnnotationRecord] = []
    for file, text in texts.items():
        if file in box_files or (has_image(file) and (file.parent in directories or not text.strip())):
            with _convert_errors(file):
                records += read_yolo(file, text, class_lists, tracked)
    return records


def _validate_record(record: AnnotationRecord) -> AnnotationRecord:
    if not all(isinstance(name, str) for name in record.image_names):
        raise ValueError("an image name is not a string")
    return record


@contextmanager
def _convert_errors(file: Path) -> Iterator[None]:
    try:
        with np.errstate(invalid="ignore"):  # `create_bounding_box` rejects non-finite coordinates
            yield
    except (*PARSE_ERRORS, ImageError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
        raise DataError(f"The annotation {file} cannot be read ({cause}).") from error
