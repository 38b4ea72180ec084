"""Encoders of boxes and outlines in each annotation format. Each yields (relative path, content) pairs."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from pathlib import Path
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import cv2
import numpy as np

from blemish.data.annotations.voc import CORNER_TAGS
from blemish.structures.rasterization import fill_polygons, is_spanning_box
from blemish.structures.result import Polygon
from blemish.structures.sample import BoxAnnotation


@dataclass(frozen=True)
class AnnotatedImage:
    size: tuple[int, int]
    boxes: Sequence[BoxAnnotation]
    scores: Sequence[float] = ()  # confidence of each box, if a model predicted them
    polygons: Sequence[Polygon | None] = ()  # outline of each box, if a model predicted them

    def get_polygon(self, index: int) -> Polygon | None:
        """Return the outline of a box, unless it has none or is degenerate."""
        polygon = self.polygons[index] if self.polygons else None
        return polygon if polygon and len(polygon) >= 3 else None

    def get_spanning_polygon(self, index: int) -> Polygon | None:
        """Like `get_polygon`, for formats that store one shape: None if the box would be lost."""
        polygon = self.get_polygon(index)
        return polygon if polygon and is_spanning_box(polygon, self.boxes[index].box) else None

    def get_vertices(self, index: int) -> Sequence[Sequence[float]]:
        """Return the outline of a box, or else its corners."""
        x0, y0, x1, y1 = self.boxes[index].box
        return self.get_polygon(index) or [(x0, y0), (x1, y0), (x1, y1), (x0, y1)]


ImagesByPath = dict[Path, AnnotatedImage]  # keys are relative to the images' common directory
Files = Iterator[tuple[Path, bytes]]
Encoder = Callable[[ImagesByPath, list[str]], Files]  # takes the images and the class names


def _encode_coco(images_by_path: ImagesByPath, classes: list[str]) -> Files:
    images: list[dict[str, object]] = []
    annotations: list[dict[str, object]] = []
    for number, (path, image) in enumerate(images_by_path.items(), 1):
        images.append(
            {"id": number, "file_name": path.as_posix(), "width": image.size[0], "height": image.size[1]}
        )
        for index, (label, (x0, y0, x1, y1)) in enumerate(image.boxes):
            vertices = image.get_vertices(index)
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": classes.index(label) + 1,
                    "bbox": [x0, y0, x1 - x0, y1 - y0],
                    "area": cv2.contourArea(np.array(vertices, np.float32)),
                    "segmentation": [[coordinate for vertex in vertices for coordinate in vertex]],
                    "iscrowd": 0,
                    **({"score": image.scores[index]} if image.scores else {}),
                }
            )
    categories = [{"id": number, "name": name} for number, name in enumerate(classes, 1)]
    content = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    yield Path("annotations.json"), json.dumps(content).encode()


def _encode_yolo(images_by_path: ImagesByPath, classes: list[str], with_polygons: bool = False) -> Files:
    names = Path("classes.txt")
    yield names, "".join(f"{name}\n" for name in classes).encode()
    for file, _, image in _assign_file_names(images_by_path, ".txt", names):
        lines = []
        for index, (label, (x0, y0, x1, y1)) in enumerate(image.boxes):
            center_and_size = ((x0 + x1) / 2, (y0 + y1) / 2), (x1 - x0, y1 - y0)
            fractions = np.divide(image.get_vertices(index) if with_polygons else center_and_size, image.size)
            lines.append(f"{classes.index(label)} {' '.join(f'{value:.6f}' for value in fractions.flat)}\n")
        yield file, "".join(lines).encode()


def _encode_masks(images_by_path: ImagesByPath, classes: list[str]) -> Files:
    for file, _, image in _assign_file_names(images_by_path, ".mask.png"):
        mask = fill_polygons(filter(None, image.polygons), *image.size)
        for (_, box), polygon in zip_longest(image.boxes, image.polygons):
            if not polygon:
                x0, y0, x1, y1 = map(round, box)
                mask[y0:y1, x0:x1] = 1
        yield file, cv2.imencode(".png", mask * np.uint8(255))[1].tobytes()


def _encode_voc(images_by_path: ImagesByPath, classes: list[str]) -> Files:
    def add_children(parent: Element, **children: object) -> Element:
        for tag, value in children.items():
            SubElement(parent, tag).text = _sanitize_xml_text(value)
        return parent

    for file, path, image in _assign_file_names(images_by_path, ".xml"):
        root = add_children(Element("annotation"), filename=path.name)
        add_children(SubElement(root, "size"), width=image.size[0], height=image.size[1], depth=3)
        for label, box in image.boxes:
            shape = add_children(SubElement(root, "object"), name=label, difficult=0)
            add_children(SubElement(shape, "bndbox"), **dict(zip(CORNER_TAGS, map(round, box), strict=True)))
        indent(root)
        yield file, tostring(root, encoding="utf-8")


def _encode_labelme(images_by_path: ImagesByPath, classes: list[str]) -> Files:
    for file, path, image in _assign_file_names(images_by_path, ".json"):
        shapes: list[object] = [
            {
                "label": label,
                "points": image.get_spanning_polygon(index) or [box[:2], box[2:]],
                "shape_type": "polygon" if image.get_spanning_polygon(index) else "rectangle",
                "group_id": None,
                "flags": {},
            }
            for index, (label, box) in enumerate(image.boxes)
        ]
        size = {"imageWidth": image.size[0], "imageHeight": image.size[1]}
        content: dict[str, object] = {
            "version": "5.0.1",
            "flags": {},
            "shapes": shapes,
            "imagePath": path.name,
            "imageData": None,
        }
        yield file, json.dumps(content | size).encode()


def _encode_cvat(images_by_path: ImagesByPath, classes: list[str]) -> Files:
    def add_element(parent: Element, tag: str, **attributes: object) -> Element:
        return SubElement(parent, tag, {key: _sanitize_xml_text(value) for key, value in attributes.items()})

    root = Element("annotations")
    add_element(root, "version").text = "1.1"
    for number, (path, image) in enumerate(images_by_path.items()):
        element = add_element(
            root, "image", id=number, name=path.as_posix(), width=image.size[0], height=image.size[1]
        )
        for index, (label, (x0, y0, x1, y1)) in enumerate(image.boxes):
            if polygon := image.get_spanning_polygon(index):
                points = ";".join(f"{x},{y}" for x, y in polygon)
                add_element(element, "polygon", label=label, occluded=0, points=points)
            else:
                add_element(element, "box", label=label, occluded=0, xtl=x0, ytl=y0, xbr=x1, ybr=y1)
    indent(root)
    yield Path("annotations.xml"), tostring(root, encoding="utf-8")


def _encode_label_studio(images_by_path: ImagesByPath, classes: list[str]) -> Files:
    tasks = []
    for path, image in images_by_path.items():
        width, height = image.size
        shared = {"type": "rectanglelabels", "from_name": "label", "to_name": "image"}
        size = {"original_width": width, "original_height": height}
        values = (
            {"x": 100 * x0 / width, "y": 100 * y0 / height, "rectanglelabels": [label]}
            | {"width": 100 * (x1 - x0) / width, "height": 100 * (y1 - y0) / height}
            for label, (x0, y0, x1, y1) in image.boxes
        )
        url = "/data/local-files/?d=" + quote(path.as_posix(), errors="replace")
        tasks.append(
            {
                "data": {"image": url},
                "annotations": [{"result": [{**shared, **size, "value": value} for value in values]}],
            }
        )
    yield Path("annotations.json"), json.dumps(tasks).encode()


def _encode_create_ml(images_by_path: ImagesByPath, classes: list[str]) -> Files:
    images = [
        {
            "image": path.as_posix(),
            "annotations": [
                {
                    "label": label,
                    "coordinates": {
                        "x": (x0 + x1) / 2,
                        "y": (y0 + y1) / 2,
                        "width": x1 - x0,
                        "height": y1 - y0,
                    },
                }
                for label, (x0, y0, x1, y1) in image.boxes
            ],
        }
        for path, image in images_by_path.items()
    ]
    yield Path("annotations.json"), json.dumps(images).encode()


def _sanitize_xml_text(value: object) -> str:
    return "".join(filter(str.isprintable, str(value)))


def _assign_file_names(
    images_by_path: ImagesByPath, extension: str, *reserved: Path
) -> Iterator[tuple[Path, Path, AnnotatedImage]]:
    """Yield (annotation path, image path, image). On a collision, the name keeps the image's extension."""
    used = {str(path).casefold() for path in reserved}
    for path, image in images_by_path.items():
        file = path.with_suffix(extension)
        if str(file).casefold() in used or "#" in path.suffix:
            file = path.with_name(path.name + extension)
        used.add(str(file).casefold())
        yield file, path, image


ANNOTATION_ENCODERS: dict[str, Encoder] = {
    "coco": _encode_coco,
    "yolo": _encode_yolo,
    "voc": _encode_voc,
    "labelme": _encode_labelme,
    "cvat": _encode_cvat,
    "label-studio": _encode_label_studio,
    "create-ml": _encode_create_ml,
}
# Results have outlines, which a project's annotations lack.
RESULT_ENCODERS: dict[str, Encoder] = ANNOTATION_ENCODERS | {
    "yolo-seg": partial(_encode_yolo, with_polygons=True),
    "masks": _encode_masks,
}
