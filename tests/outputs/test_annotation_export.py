import json
from pathlib import PureWindowsPath

import numpy as np
import pytest

import blemish
from blemish import Finding, Result, Verdict
from blemish.io.images import read_image
from blemish.outputs.annotations import strip_common_directory


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ([r"C:\line\a\1.png", r"C:\line\ab\1.png"], ["a/1.png", "ab/1.png"]),
        ([r"C:\a\1.png", r"D:\a\1.png", r"\\nas\qa\1.png"], ["C/a/1.png", "D/a/1.png", "nas_qa/1.png"]),
        ([], []),
    ],
)
def test_export_paths_across_drives(paths, expected):
    relative_paths = strip_common_directory([PureWindowsPath(path) for path in paths])
    assert [path.as_posix() for path in relative_paths] == expected


def test_coco_export_has_segmentation(tmp_path):
    findings = [Finding("pit", 0.9, (1, 2, 5, 8))]
    result = Result(image="a.png", verdict=Verdict.NG, findings=findings, model="", size=(10, 10))
    blemish.export([result], "coco", tmp_path)
    [annotation] = json.loads((tmp_path / "annotations.json").read_bytes())["annotations"]
    assert annotation["segmentation"] == [[1, 2, 5, 2, 5, 8, 1, 8]]


def export_triangle(format, output_directory, box=(1, 2, 6, 7)):
    findings = [Finding("pit", 0.9, box, polygon=((1, 2), (5, 2), (1, 6)))]
    result = Result(image="a.png", verdict=Verdict.NG, findings=findings, model="", size=(10, 20))
    blemish.export([result], format, output_directory)


@pytest.mark.parametrize(
    ("format", "file_name", "expected"),
    [
        ("coco", "annotations.json", '"area": 8.0, "segmentation": [[1, 2, 5, 2, 1, 6]]'),
        ("labelme", "a.json", '"points": [[1, 2], [5, 2], [1, 6]], "shape_type": "polygon"'),
        ("cvat", "annotations.xml", '<polygon label="pit" occluded="0" points="1,2;5,2;1,6"'),
        ("yolo-seg", "a.txt", "0 0.100000 0.100000 0.500000 0.100000 0.100000 0.300000\n"),
        ("yolo", "a.txt", "0 0.350000 0.225000 0.500000 0.250000\n"),
    ],
)
def test_export_writes_polygon(format, file_name, expected, tmp_path):
    export_triangle(format, tmp_path)
    assert expected in (tmp_path / file_name).read_text()


def test_single_shape_format_keeps_larger_box(tmp_path):
    export_triangle("labelme", tmp_path, box=(0, 0, 10, 10))
    assert json.loads((tmp_path / "a.json").read_bytes())["shapes"][0]["points"] == [[0, 0], [10, 10]]


def test_export_writes_mask(tmp_path):
    export_triangle("masks", tmp_path)
    y, x = np.indices((20, 10))
    np.testing.assert_array_equal(
        read_image(tmp_path / "a.mask.png"), 255 * ((x >= 1) & (y >= 2) & (x + y <= 7))
    )
