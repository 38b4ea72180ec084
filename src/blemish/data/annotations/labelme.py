"""LabelMe: one JSON file per image. Shapes of one label and group are one defect."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from blemish.data.annotations.record import (
    AnnotationRecord,
    create_bounding_box,
    is_box_annotation,
    parse_size,
)


def read_labelme(file: Path, content: Any) -> Iterator[AnnotationRecord]:
    if not (isinstance(content, dict) and "shapes" in content and "imagePath" in content):
        return
    groups: dict[tuple[str, object], list[np.ndarray]] = {}
    for shape in content["shapes"]:
        points = np.array(shape["points"], float)
        if shape.get("shape_type") == "circle":
            points = points[0] + np.linalg.norm(points[1] - points[0]) * np.array([[-1], [1]])
        group = object() if shape.get("group_id") is None else shape["group_id"]
        groups.setdefault((shape["label"], group), []).append(points)
    boxes = [create_bounding_box(label, np.concatenate(shapes)) for (label, _), shapes in groups.items()]
    if is_box_annotation(boxes, (flag for flag, is_set in (content.get("flags") or {}).items() if is_set)):
        size = parse_size(content.get("imageWidth"), content.get("imageHeight"))
        yield AnnotationRecord(file, [file.stem, content["imagePath"] or ""], boxes, size)
