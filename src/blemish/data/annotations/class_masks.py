"""VOC's `SegmentationClass`: one PNG per image, with an index or a colour for entry class."""

from pathlib import Path

import numpy as np
from PIL import PngImagePlugin

from blemish.data.annotations.class_lists import ClassLists
from blemish.data.annotations.record import AnnotationRecord
from blemish.data.masks import extract_boxes
from blemish.io.page import check_size
from blemish.structures.sample import BoxAnnotation

VOID_INDEX = 255


def is_class_mask(file: Path) -> bool:
    return file.parent.name.lower() == "segmentationclass" and file.suffix.lower() == ".png"


def read_class_mask(file: Path, class_lists: ClassLists) -> AnnotationRecord:
    with PngImagePlugin.PngImageFile(file) as image:
        check_size(*image.size)
        source, entries = class_lists.find_list(file.parent)
        boxes: list[BoxAnnotation] = []
        if image.mode in ("P", "L"):
            indices = np.asarray(image)
            for index in set(np.unique(indices).tolist()) - {0, VOID_INDEX}:
                boxes += extract_boxes(class_lists.get_name(file, index).split(":")[0], indices == index)
        else:  # labelmap.txt has a line `name:red,green,blue::` for entry class
            colours = np.asarray(image.convert("RGB"))
            names_by_colour = {
                entry.split(":")[1]: entry.split(":")[0] for entry in entries.values() if ":" in entry
            }
            for _, colour in image.convert("RGB").getcolors(2**16) or [(0, "many")]:
                if (name := names_by_colour.get(",".join(map(str, np.ravel(colour))))) is None:
                    raise ValueError(f"{source} gives no class the colour {colour}")
                boxes += extract_boxes(name, (colours == colour).all(2)) if name != "background" else []
        return AnnotationRecord(file, [file.stem], boxes, image.size)
