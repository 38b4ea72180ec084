import numpy as np
import pytest
from support import generate_surfaces

import blemish
from blemish.api.sources import read_annotated_mapping
from blemish.data.masks import extract_mask_boxes

IMAGE = np.zeros((60, 100), np.uint8)
MASK = np.pad(np.ones((10, 30)), [(20, 30), (10, 60)])


def test_arrays_become_annotations():
    masks, boxes = {"pit": [MASK, None]}, {"pit": [None, [[1, 2, 5, 8]]], "good": [[]]}
    masked, boxed, good = read_annotated_mapping({"pit": [IMAGE] * 2, "good": IMAGE}, masks, boxes, None)
    assert extract_mask_boxes(masked) == [("pit", (10, 20, 40, 30))]
    assert (boxed.marks, good.marks) == ([("pit", (1, 2, 5, 8))], ())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"masks": {"pit": [MASK, MASK]}}, "2 items for 1 images"),
        ({"masks": {"pit": MASK.T}}, r"shape \(100, 60\)"),
        ({"masks": {"good": MASK}}, "is a good image"),
        ({"masks": {"rust": MASK}}, "`data` lacks"),
        ({"masks": MASK}, "must be mappings"),
        ({"boxes": {"pit": [[[1, 2, 3]]]}}, r"not \(N, 4\)"),
        ({"boxes": {"pit": np.array([50, 2, 10, 8])}}, "is not x0, y0, x1, y1"),
        ({"boxes": {"pit": np.array([[1, 2, 101, 8]])}}, "within 100 x 60"),
    ],
)
def test_invalid_annotations_are_refused(options, cause):
    with pytest.raises(blemish.DataError, match=cause):
        blemish.teach({"pit": IMAGE, "good": IMAGE}, **options)


def test_teach_and_add_learn_from_annotated_patches():
    good, rust, paint = (generate_surfaces(kind, 2, 0, 96) for kind in ("good", "rust", "paint"))
    mask = np.pad(np.ones((32, 32), bool), 32)
    inspector = blemish.teach({"good": good, "rust": rust}, masks={"rust": [mask, None]}, preset="fast")
    assert inspector.info().masked == 1
    inspector.add("paint", paint[0], masks=mask)
    inspector.add("paint", paint[1], boxes=np.array([[32, 32, 64, 64]]))
    assert inspector.info().masked == 3
