"""Create ML, as LabelImg and Roboflow write it: a JSON list of images, with boxes as centre and size."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from blemish.data.annotations.record import AnnotationRecord, create_bounding_box

COORDINATE_KEYS = ("x", "y", "width", "height")


def read_create_ml(file: Path, content: Any) -> Iterator[AnnotationRecord]:
    for image in content if isinstance(content, list) else []:
        if isinstance(image, dict) and "image" in image and "annotations" in image:
            boxes = []
            for shape in image["annotations"]:
                x, y, width, height = (float(shape["coordinates"][key]) for key in COORDINATE_KEYS)
                corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
                boxes.append(create_bounding_box(shape["label"], corners))
            yield AnnotationRecord(file, [image["image"]], boxes)
