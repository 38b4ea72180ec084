"""Converts annotated boxes to pixels of the image after EXIF orientation."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from blemish.data.annotations.record import AnnotationRecord
from blemish.errors import DataError, ImageError
from blemish.io.images import read_image_geometry
from blemish.structures.sample import BoxAnnotation

PIXEL_TOLERANCE = 2  # pixels by which tools overshoot an edge
MAX_OVERHANG = 0.25  # fraction of the image; a box further outside was drawn at another size
MIN_BOX_SIDE = 2  # a line or a point becomes a box this wide


def convert_to_pixels(pairs: Sequence[tuple[AnnotationRecord, Path]]) -> list[list[BoxAnnotation]]:
    """Return the boxes of each (record, image) pair, in pixels and clipped to the image."""
    geometries = [_read_size(image) for _, image in pairs]
    swapped = {
        index: record
        for index, ((record, _), (size, orientation)) in enumerate(zip(pairs, geometries, strict=True))
        if orientation >= 5 and record.boxes and record.size == size[::-1] != size
    }
    uses_stored_orientation = bool(swapped) and _uses_stored_orientation(list(swapped.values()))
    converted = []
    for index, ((record, image), (size, orientation)) in enumerate(zip(pairs, geometries, strict=True)):
        if record.boxes and record.size and record.size != size and index not in swapped:
            raise DataError(
                f"{record.file} was drawn on an image of {record.size[0]:g} x {record.size[1]:g} pixels, "
                f"but {image} has {size[0]} x {size[1]}: it was probably resized or rotated."
            )
        points = _get_corners(record)
        if (
            uses_stored_orientation
            and orientation > 1
            and (index in swapped or orientation < 5 or size[0] == size[1])
        ):
            stored_size = size[::-1] if orientation >= 5 else size
            points = (
                _apply_orientation(points / (1 if record.normalized else np.array(stored_size)), orientation)
                * size
            )
        elif record.normalized:
            points = points * size
        converted.append(
            [
                _clip_box(box.label, corners, size, record)
                for box, corners in zip(record.boxes, points, strict=True)
            ]
        )
    return converted


def _read_size(image: Path) -> tuple[tuple[int, int], int]:
    try:
        return read_image_geometry(image)
    except ImageError as error:
        raise DataError(f"{image}: {error}.") from error


def _get_corners(record: AnnotationRecord) -> np.ndarray:
    return np.reshape([annotation.box for annotation in record.boxes], (-1, 2, 2))


def _uses_stored_orientation(swapped: list[AnnotationRecord]) -> bool:
    """Return whether boxes refer to the image before EXIF rotation, whose size these records declare.

    Some tools display that image and others the upright one. Only a box that fits just one of them decides.
    """
    exceeds_size = [
        any(
            (_get_corners(record) > np.add(record.size or 0, PIXEL_TOLERANCE)[::step]).any()
            for record in swapped
        )
        for step in (1, -1)
    ]
    if all(record.normalized for record in swapped):  # the size is then the one that the browser showed
        return True
    if exceeds_size[0] == exceeds_size[1]:
        raise DataError(
            f"{swapped[0].file} gives the size of its image before the EXIF rotation, so its boxes could lie "
            "on the upright or the unrotated image. If they were drawn upright, swap its width and "
            "height; if not, remove the rotation tag from the image."
        )
    return exceeds_size[1]


def _apply_orientation(points: np.ndarray, orientation: int) -> np.ndarray:
    points = points[..., ::-1] if orientation >= 5 else points
    mirrored = [orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)]
    return np.sort(np.where(mirrored, 1 - points, points), 1)


def _clip_box(
    label: str, corners: np.ndarray, size: tuple[int, int], record: AnnotationRecord
) -> BoxAnnotation:
    clipped = corners.clip(0, size)
    low, high = clipped
    overhang = np.abs(corners - clipped)
    if (overhang.min(0) > 0)[low == high].any() or (
        overhang > PIXEL_TOLERANCE + MAX_OVERHANG * np.array(size)
    ).any():
        raise DataError(f"{record.file} has a box of {label!r} outside its {size[0]} x {size[1]} image.")
    if not record.normalized and (corners <= 1).all() and (corners % 1).any():
        raise DataError(
            f"{record.file} gives a box of {label!r} as fractions of the image size, not in pixels."
        )
    padding = np.maximum(MIN_BOX_SIDE - (high - low), 0) / 2
    return BoxAnnotation(label, tuple(np.clip([low - padding, high + padding], 0, size).ravel().tolist()))
