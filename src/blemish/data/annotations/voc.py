"""Pascal VOC, as LabelImg and Roboflow write it: one XML file per image, with 0-based corners."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from blemish.data.annotations.record import AnnotationRecord, create_bounding_box, parse_size

CORNER_TAGS = ("xmin", "ymin", "xmax", "ymax")


def read_voc(file: Path, root: Element) -> Iterator[AnnotationRecord]:
    if root.tag != "annotation":
        return
    boxes = []
    for shape in root.iter("object"):
        corners = [shape.findtext(f"bndbox/{corner}") for corner in CORNER_TAGS]
        if not any(corners):  # the older, web-based LabelMe has polygons
            corners = [point.findtext(axis) for point in shape.findall("polygon/pt") for axis in "xy"]
        if (shape.findtext("deleted") or "").strip() != "1":
            boxes.append(
                create_bounding_box(shape.findtext("name"), [float(text or "nan") for text in corners])
            )
    size = parse_size(root.findtext("size/width"), root.findtext("size/height"))
    yield AnnotationRecord(file, [file.stem, root.findtext("filename") or ""], boxes, size)
