"""COCO: one JSON file for many images. Each file has its own category list."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from blemish.data.annotations.record import AnnotationRecord, create_bounding_box, parse_size, rotate_box
from blemish.structures.sample import BoxAnnotation

OTHER_TASK_PREFIXES = ("captions", "labels", "panoptic", "person_keypoints", "stuff", "image_info")


def read_coco(file: Path, content: Any) -> Iterator[AnnotationRecord]:
    if not (isinstance(content, dict) and {"images", "annotations", "categories"} <= content.keys()):
        return
    if file.name.startswith(OTHER_TASK_PREFIXES) and any(file.parent.glob("instances*.json")):
        return
    shapes = [shape for shape in content["annotations"] if shape.get("bbox") or shape.get("segmentation")]
    if content["annotations"] and not shapes:
        return
    categories = _index_by_id(content, "categories")
    images = _index_by_id(content, "images")
    boxes: dict[str, list[BoxAnnotation]] = {image_id: [] for image_id in images}
    for shape in shapes:
        image = str(shape["image_id"])
        category = str(shape["category_id"])
        if image not in images or category not in categories:
            raise ValueError(f"annotation {shape.get('id')} has an image or a category that is not listed")
        if shape.get("bbox"):
            x, y, width, height = map(float, shape["bbox"])
            points = [x, y, x + width, y + height]
            # CVAT exports a rotated rectangle unrotated, with the angle as an attribute.
            attributes = shape.get("attributes")
            if isinstance(attributes, dict) and attributes.get("rotation") and not shape.get("segmentation"):
                points = rotate_box(points, float(attributes["rotation"])).ravel().tolist()
        else:
            points = [value for polygon in shape["segmentation"] for value in polygon]
        boxes[image].append(create_bounding_box(categories[category]["name"], points))
    annotated_ids = {str(shape["image_id"]) for shape in content["annotations"]}
    for image_id, entry in images.items():
        size = parse_size(entry.get("width"), entry.get("height"))
        if boxes[image_id] or image_id not in annotated_ids:
            yield AnnotationRecord(file, [entry["file_name"]], boxes[image_id], size)


def _index_by_id(content: dict[str, Any], key: str) -> dict[str, Any]:
    entries = {str(entry["id"]): entry for entry in content[key]}
    if len(entries) < len(content[key]):
        raise ValueError(f"two {key} have the same id")
    return entries
