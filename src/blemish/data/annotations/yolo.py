"""YOLO: one text file per image, with a line for each box, polygon or oriented box."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from blemish.data.annotations.class_lists import ClassLists
from blemish.data.annotations.record import AnnotationRecord, create_bounding_box
from blemish.structures.sample import BoxAnnotation

BOX_LINE = re.compile(
    r"^[^\w\n]*\d[\d.eE+-]*([^\S\n]*+[,;]?[^\S\n]*+(?<![\d.eE+-])[-+]?[\d.][\d.eE+-]*+){4}", re.MULTILINE
)
NUMBER = re.compile(r"[-+]?[\d.]+([eE][-+]?\d+)?")
POSITIVE_INTEGER = re.compile(r"[1-9]\d*")
MAX_OVERHANG = 0.5  # fraction of the image; coordinates further outside it must be pixels


def read_yolo(file: Path, text: str, class_lists: ClassLists, tracked: bool) -> Iterator[AnnotationRecord]:
    """Parse one label file. With `tracked`, an integer at the end of a line is a track id."""
    boxes = []
    is_normalized = set()
    for line_number, line in enumerate(text.splitlines(), 1):
        fields = line.split()
        if not fields:
            continue
        try:
            is_dota = _is_dota_line(fields)
            if is_dota:
                boxes.append(create_bounding_box(fields[8], [*map(float, fields[:8])]))
            else:
                if tracked and _get_track_id(fields):
                    fields.pop()
                boxes.append(_parse_box(file, [*map(float, fields)], class_lists))
        except ValueError as error:
            raise ValueError(f"line {line_number}: {error}") from error
        is_normalized.add(not is_dota)
    if len(is_normalized) > 1:
        raise ValueError("it mixes YOLO and DOTA lines")
    yield AnnotationRecord(file, [file.stem], boxes, normalized=all(is_normalized))


def has_track_ids(texts: Iterable[str]) -> bool:
    """Return whether these label files come from Ultralytics' tracker.

    A final "1" alone is no evidence: it can also be the y of a vertex on the bottom edge.
    """
    track_ids = {_get_track_id(line.split()) for text in texts for line in text.splitlines() if line.strip()}
    return bool(track_ids - {0, 1}) or track_ids == {1}


def _get_track_id(fields: list[str]) -> int:
    """Return the last field if it can be a track id, or else 0."""
    return int(fields[-1][:9]) if len(fields) > 5 and POSITIVE_INTEGER.fullmatch(fields[-1]) else 0


def _is_dota_line(fields: list[str]) -> bool:
    """Roboflow writes oriented boxes as DOTA does: four corners in pixels, a name and a difficulty."""
    if len(fields) != 10:
        return False
    return not NUMBER.fullmatch(fields[8]) or max(map(float, fields[1:8])) > 1 + MAX_OVERHANG


def _parse_box(file: Path, numbers: list[float], class_lists: ClassLists) -> BoxAnnotation:
    class_index, *coordinates = numbers
    if len(coordinates) < 4:
        raise ValueError(f"{len(numbers)} numbers are neither a box nor a polygon")
    if len(coordinates) % 2:
        coordinates.pop()  # the confidence
    points = np.array(coordinates)
    if len(points) == 4:
        points = np.array([points[:2] - points[2:] / 2, points[:2] + points[2:] / 2])
    if not class_index.is_integer():
        raise ValueError(f"the class is {class_index}, not an integer")
    if np.abs(points - 0.5).max() > 0.5 + MAX_OVERHANG:
        raise ValueError("coordinates must be fractions of the image size, from 0 to 1")
    return create_bounding_box(class_lists.get_name(file, int(class_index)), points)
