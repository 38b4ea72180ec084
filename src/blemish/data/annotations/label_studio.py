"""Label Studio's JSON and JSON-MIN: a list of tasks, with shapes in percent of the image."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from blemish.data.annotations.record import (
    AnnotationRecord,
    compute_ellipse_bounds,
    create_bounding_box,
    is_box_annotation,
    parse_size,
    rotate_box,
)
from blemish.io.listing import is_image
from blemish.structures.sample import BoxAnnotation

TASK_FIELDS = ("id", "image", "annotator", "annotation_id", "created_at", "updated_at", "lead_time")


def read_label_studio(file: Path, content: Any) -> Iterator[AnnotationRecord]:
    for task in content if isinstance(content, list) else [content]:
        if not isinstance(task, dict):
            return
        if "data" in task and "annotations" in task:
            completed = [
                annotation for annotation in task["annotations"] if not annotation.get("was_cancelled")
            ]
            if not completed:
                continue
            selected = max(
                completed,
                key=lambda annotation: (
                    bool(annotation.get("ground_truth")),
                    annotation.get("updated_at") or "",
                ),
            )
            fields = task["data"]
            shapes = [result | result.get("value", {}) for result in selected["result"]]
            tags = [tag for shape in shapes for tag in shape.get("choices") or [""]]
        elif task.get("annotation_id") not in (None, "") and not task.get("was_cancelled"):
            lists = (value for value in task.values() if isinstance(value, list))
            fields = task
            shapes = [shape for value in lists for shape in value if isinstance(shape, dict)]
            tags = [
                str(value)
                for key, value in task.items()
                if value and key not in TASK_FIELDS and not is_image(str(value))
            ]
        else:
            continue
        regions = [shape for shape in shapes if {"x", "points", "rle"} & shape.keys()]
        # With separate tools for shapes and labels, a region occurs twice, once without its label.
        labelled_ids = {shape.get("id") for shape in regions if _get_label(shape)} - {None}
        boxes = [
            _parse_box(shape) for shape in regions if _get_label(shape) or shape.get("id") not in labelled_ids
        ]
        if is_box_annotation(boxes, tags):
            yield AnnotationRecord(
                file,
                [_get_image_path(fields)],
                boxes,
                _get_size(regions[0]) if regions else None,
                normalized=True,
            )


def _get_image_path(fields: dict[str, Any]) -> str:
    texts = [unquote(re.sub(r"^.*\?d=", "", text).split("?")[0]) for text in map(str, fields.values())]
    paths = [text for text in texts if is_image(text)] or [fields.get("image", "")]
    if len(paths) != 1 or not paths[0]:
        raise ValueError("a task does not name exactly one image")
    return str(paths[0])


def _get_label(shape: dict[str, Any]) -> str | None:
    return next((value[0] for key, value in shape.items() if key.endswith("labels") and value), None)


def _get_size(shape: dict[str, Any]) -> tuple[float, float] | None:
    return parse_size(shape.get("original_width"), shape.get("original_height"))


def _parse_box(shape: dict[str, Any]) -> BoxAnnotation:
    if "rle" in shape:
        raise ValueError("it contains brush strokes; export those as PNG masks")
    if "points" in shape:
        return create_bounding_box(_get_label(shape), np.array(shape["points"], float) / 100)
    size = np.array(_get_size(shape) or (1, 1))
    origin = np.array([shape["x"], shape["y"]], float) * size
    rotation = float(shape.get("rotation") or 0)
    if "radiusX" in shape:
        radii = np.array([shape["radiusX"], shape["radiusY"]], float) * size
        corners = compute_ellipse_bounds(origin, radii, rotation)
    else:
        extent = np.array([shape["width"], shape.get("height", 0)], float) * size
        corners = rotate_box([*origin, *(origin + extent)], rotation, origin)
    return create_bounding_box(_get_label(shape), corners / size / 100)
