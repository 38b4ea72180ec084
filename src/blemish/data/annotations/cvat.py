"""CVAT for images 1.1: one XML file per task or project."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from blemish.data.annotations.record import (
    AnnotationRecord,
    compute_ellipse_bounds,
    create_bounding_box,
    infer_split,
    is_box_annotation,
    parse_size,
    rotate_box,
)

CUBOID_KEYS = [
    f"{axis}{corner}{face}" for face in "12" for corner in ("tl", "bl", "tr", "br") for axis in "xy"
]


def read_cvat(file: Path, root: Element) -> Iterator[AnnotationRecord]:
    if root.tag != "annotations":
        return
    if root.find("track") is not None:
        raise ValueError("it contains video tracks; export the task as 'CVAT for images'")
    for image in root.findall("image"):
        shapes = [shape for shape in image if shape.tag not in ("tag", "attribute")]
        boxes = [create_bounding_box(shape.get("label"), _get_points(shape)) for shape in shapes]
        if is_box_annotation(boxes, (tag.get("label", "") for tag in image.findall("tag"))):
            size = parse_size(image.get("width"), image.get("height"))
            split = infer_split(image.get("subset", ""))
            yield AnnotationRecord(file, [image.attrib["name"]], boxes, size, split=split)


def _get_points(shape: Element) -> np.ndarray:
    def get_numbers(*keys: str) -> np.ndarray:
        return np.array([float(shape.attrib[key]) for key in keys])

    rotation = float(shape.get("rotation", 0))
    match shape.tag:
        case "mask":
            return np.cumsum([get_numbers("left", "top"), get_numbers("width", "height")], 0)
        case "box":
            return rotate_box(get_numbers("xtl", "ytl", "xbr", "ybr").tolist(), rotation)
        case "ellipse":
            return compute_ellipse_bounds(get_numbers("cx", "cy"), get_numbers("rx", "ry"), rotation)
        case "cuboid":
            return get_numbers(*CUBOID_KEYS)
        case "skeleton":
            return np.array(
                [_get_points(node) for node in shape.findall("points") if node.get("outside") != "1"]
            )
    return np.array(re.split("[,;]", shape.attrib["points"]), float)
