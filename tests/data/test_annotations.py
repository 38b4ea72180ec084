import json
import re
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from support import format_voc_xml, require_dataset, save_image

import blemish
from blemish import DataError, Finding, Result, Verdict
from blemish.api.sources import TRAIN_SPLITS, read_dataset
from blemish.data.masks import extract_mask_boxes

IMAGE = np.random.default_rng(0).integers(256, size=(60, 100), dtype=np.uint8)
BOXES = [("划痕", (10, 20, 40, 30)), ("no", (50, 6, 60, 54))]


def read_boxes(path):
    return {
        sample.name: sorted(
            (label, tuple(map(round, box))) for label, box in sample.marks or extract_mask_boxes(sample)
        )
        for sample in read_dataset(path)
    }


def create_label_studio_shape(label, x0, y0, x1, y1):
    box = {"x": x0, "y": y0 / 0.6, "width": x1 - x0, "height": (y1 - y0) / 0.6, "rectanglelabels": [label]}
    return {"original_width": 100, "original_height": 60, "value": box}


STALE_PATH = "C:\\Users\\Someone\\Desktop\\Part.1.PNG"
YOLO = "1 0.25 0.416667 0.3 0.166667\r\n\r\n0 0.5 0.1 0.6 0.1 0.55 0.9\r\n"
FORMATS = {
    "voc": {"Annotations/part.1.xml": format_voc_xml(BOXES, (100, 60), "renamed since")},
    "voc by its inner name": {"Annotations/7.xml": format_voc_xml(BOXES, (0, 0), "part.1")},
    "yolo with classes.txt": {"labels/part.1.txt": YOLO, "labels/classes.txt": "\ufeffno\r\n划痕\r\n\r\n"},
    "yolo with data.yaml": {
        "labels/part.1.txt": YOLO,
        "data.yaml": "path: /gone\nnames:\n  1: 划痕\n  0: no",
    },
    "coco": {
        "annotations/all.json": {
            "images": [{"id": 7, "file_name": STALE_PATH, "width": 100, "height": 60}],
            "categories": [{"id": 9, "name": "划痕"}, {"id": 0, "name": "unused"}, {"id": 2, "name": "no"}],
            "annotations": [
                {"image_id": 7, "category_id": 9, "bbox": [10, 20, 30, 10]},
                {"image_id": 7, "category_id": 2, "segmentation": [[50, 6, 60, 6, 55, 54]]},
            ],
        }
    },
    "labelme": {
        "json/x.json": {
            "imagePath": STALE_PATH,
            "shapes": [
                {"label": "划痕", "points": [[40, 30], [10, 20]], "shape_type": "rectangle"},
                {"label": "no", "points": [[55, 11], [55, 16]], "shape_type": "circle", "group_id": 1},
                {"label": "no", "points": [[55, 50], [56, 54]], "shape_type": "line", "group_id": 1},
            ],
        }
    },
    "cvat": {
        "annotations.xml": '<annotations><image name="old/part.1.png" width="100" height="60">'
        '<box label="划痕" xtl="20" ytl="10" xbr="30" ybr="40" rotation="90"/>'
        '<ellipse label="no" cx="55" cy="30" rx="5" ry="24"/></image></annotations>'
    },
    "label studio": {
        "project-1.json": [
            {
                "data": {"image": "/data/upload/3/e97d4735-part%2E1.png"},
                "annotations": [
                    {"result": [], "was_cancelled": True},
                    {"result": [create_label_studio_shape(label, *box) for label, box in BOXES]},
                ],
            }
        ]
    },
    "create ml": {
        "_annotations.createml.json": [
            {
                "image": "part.1.png",
                "annotations": [
                    {"label": "划痕", "coordinates": {"x": 25, "y": 25, "width": 30, "height": 10}},
                    {"label": "no", "coordinates": {"x": 55, "y": 30, "width": 10, "height": 48}},
                ],
            }
        ]
    },
}


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return root


@pytest.fixture
def root(tmp_path):
    save_image(IMAGE, tmp_path / "images" / "part.1.png")
    return tmp_path


@pytest.mark.parametrize("name", FORMATS)
def test_formats_give_same_boxes_with_stale_names(root, name):
    assert read_boxes(write_files(root, FORMATS[name])) == {"images/part.1.png": sorted(BOXES)}


@pytest.mark.parametrize("name", FORMATS)
def test_corrupt_annotation_is_parsed_or_rejected(root, name):
    file = write_files(root, FORMATS[name]) / next(iter(FORMATS[name]))
    original = file.read_text(encoding="utf-8")
    values = [match.span() for match in re.finditer(r'"[^"]*"|[\d.]+', original)]

    @given(st.sampled_from(values), st.sampled_from(["", "null", "[]", "{}", '"x"', "-1e999", "NaN", "7"]))
    def check_mutation(span, replacement):
        file.write_text(original[: span[0]] + replacement + original[span[1] :], encoding="utf-8")
        try:
            boxes = np.reshape(
                [box for image_boxes in read_boxes(root).values() for _, box in image_boxes], (-1, 4)
            )
        except DataError as error:
            assert str(root) in str(error)  # noqa: PT017
        else:
            assert ((boxes >= 0) & (boxes <= (100, 60, 100, 60))).all()

    check_mutation()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"part.1.xml": format_voc_xml(BOXES, (100, 60))[:-20]}, "part.1.xml cannot be read"),
        ({"part.1.xml": format_voc_xml(BOXES, (200, 120))}, "drawn on an image of 200 x 120"),
        ({"part.1.xml": format_voc_xml([("a", (110, 0, 120, 9))], (100, 60))}, "outside its 100 x 60"),
        ({"part.1.xml": format_voc_xml([("a", (50, 30, 900, 700))], (0, 0))}, "outside its 100 x 60"),
        (
            {"part.1.xml": format_voc_xml([("a", (0.1, 0.2, 0.3, 0.4))], (100, 60))},
            "as fractions of the image",
        ),
        ({"part.1.txt": YOLO, "data.yaml": "names: [a, b]\nkpt_shape: [1, 2]"}, "key points"),
        ({"other.xml": format_voc_xml(BOXES, (100, 60))}, "'other', which is nowhere"),
        ({"part.1.txt": YOLO}, "no data.yaml or classes.txt"),
        ({"part.1.txt": YOLO, "classes.txt": "one"}, "line 1: class 1 is not among"),
        ({"part.1.txt": "0 25 25 30 10", "classes.txt": "one"}, "fractions of the image"),
        ({"part.1.txt": YOLO, "classes.txt": "a\n\nb"}, "classes.txt is not"),
        (
            {**FORMATS["yolo with classes.txt"], "data.yaml": "names: [划痕, no]"},
            "number the classes differently",
        ),
        ({**FORMATS["coco"], "part.1.xml": format_voc_xml(BOXES[:1], (100, 60))}, "different boxes"),
        ({"deep.json": '{"annotations": ' + "[" * 100_000}, "deep.json cannot be read"),
    ],
)
def test_ambiguous_annotation_is_rejected(root, files, message):
    with pytest.raises(DataError, match=message):
        read_dataset(write_files(root, files))


def test_class_list_is_per_split(tmp_path):
    for split, names in (("train", "a\nb"), ("valid", "b\na")):
        save_image(IMAGE, tmp_path / "images" / split / "1.png")
        write_files(tmp_path / "labels" / split, {"1.txt": "0 .5 .5 .2 .2", "classes.txt": names})
    assert [(s.name, s.label, s.split) for s in read_dataset(tmp_path)] == [
        ("images/train/1.png", "a", "train"),
        ("images/valid/1.png", "b", "val"),
    ]


def test_only_empty_annotations_and_good_directory_are_background(root, caplog):
    for name in ("images/empty.png", "images/forgotten.png", "OK/fine.png"):
        save_image(IMAGE, root / name)
    write_files(root, {**FORMATS["voc"], "Annotations/empty.xml": format_voc_xml([], (100, 60))})
    assert {s.name: s.label for s in read_dataset(root) if not s.marks} == dict.fromkeys(
        ("OK/fine.png", "images/empty.png"), "OK"
    )
    assert "forgotten.png: not annotated" in caplog.text
    with pytest.raises(DataError, match="is in the folder OK"):
        read_dataset(write_files(root, {"OK/fine.xml": format_voc_xml(BOXES, (100, 60))}))


COCO_WITH_EMPTY_BOX = {"images": [{"id": 1, "file_name": "b.png"}, {"id": 2, "file_name": "part.1.png"}]} | {
    "categories": [{"id": 1, "name": "crack"}],
    "annotations": [
        {"image_id": n, "category_id": 1, "bbox": box} for n, box in ((1, []), (2, [1, 1, 9, 9]))
    ],
}


@pytest.mark.parametrize(
    ("image_name", "files"),
    [
        ("b.png", {"t.json": [{"image": "/b.png", "annotation_id": 1, "choice": "Defect"}]}),
        (
            "b.png",
            {
                "t.json": [
                    {"data": {"image": "b.png"}, "annotations": [{"result": [{"value": {"text": "x"}}]}]}
                ]
            },
        ),
        ("b.png", {"Annotations/part.1.xml": "<other/>", "t.json": COCO_WITH_EMPTY_BOX}),
        ("划痕/b.png", {"划痕/b.xml": format_voc_xml([], (100, 60))}),
        ("NG/b.png", {"NG/b.xml": format_voc_xml([], (100, 60))}),
        ("val/b.png", {"train/b.xml": format_voc_xml([], (100, 60))}),
    ],
)
def test_ambiguous_image_without_box_is_not_good(root, image_name, files):
    save_image(IMAGE, root / image_name)
    assert list(read_boxes(write_files(root, FORMATS["voc"] | files))) == ["images/part.1.png"]


def test_empty_annotations_are_good(root):
    assert [
        sample.label
        for sample in read_dataset(write_files(root, {"part.1.xml": format_voc_xml([], (100, 60))}))
    ] == ["good"]


@pytest.mark.parametrize(
    "files",
    [
        {"data.yaml": "names: [a]\ntrain: /gone/images/day1\nval: [../images/day2]"},
        {"data.yaml": "names: [a]\nval: later.txt", "later.txt": "./images/day2/1.png"},
        {"classes.txt": "a", "autosplit_train.txt": "./day1/1.png", "autosplit_val.txt": "./day2/1.png"},
    ],
)
def test_split_lists_are_applied(tmp_path, files):
    for day in ("day1", "day2"):
        save_image(IMAGE, tmp_path / "images" / day / "1.png")
        write_files(tmp_path, {f"labels/{day}/1.txt": "0 .5 .5 .2 .2"})
    assert [sample.split for sample in read_dataset(write_files(tmp_path, files))] == ["train", "val"]


def test_sidecar_notes_are_not_annotations(tmp_path):
    save_image(IMAGE, tmp_path / "rust" / "1.png")
    write_files(tmp_path / "rust", {"1.txt": "exposure 20 ms", "1.json": {"gain": 2}, "1.xml": "<camera"})
    assert [(s.label, s.marks) for s in read_dataset(tmp_path)] == [("rust", [])]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("drawn_upright", [True, False])
def test_boxes_follow_exif_orientation(tmp_path, orientation, drawn_upright):
    pixels, exif = np.zeros((60, 100), np.uint8), Image.Exif()
    pixels[10:20, 70:95], exif[0x0112] = 255, orientation
    upright = ImageOps.exif_transpose(Image.open(save_image(pixels, tmp_path / "a.jpg", exif=exif)))
    box = upright.point(lambda value: value > 128).getbbox()
    annotation = (box, upright.size) if drawn_upright or orientation < 5 else ((70, 10, 95, 20), (100, 60))
    assert read_boxes(
        write_files(tmp_path, {"a.xml": format_voc_xml([("pit", annotation[0])], annotation[1])})
    ) == {"a.jpg": [("pit", box)]}


def test_ambiguous_exif_orientation_is_rejected(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    save_image(IMAGE, tmp_path / "a.jpg", exif=exif)
    with pytest.raises(DataError, match="before the EXIF rotation"):
        read_dataset(write_files(tmp_path, {"a.xml": format_voc_xml(BOXES[:1], (100, 60))}))


def test_mask_directory_gives_boxes_and_backgrounds(root):
    mask = np.zeros_like(IMAGE)
    save_image(mask, root / "masks" / "clean.png")
    mask[20:30, 10:22] = mask[20:30, 26:40] = mask[6:54, 70:80] = 1
    save_image(mask, root / "masks" / "part.1.png")
    for name in ("clean", "forgotten"):
        save_image(IMAGE, root / "images" / f"{name}.png")
    boxes = [("defect", (10, 20, 40, 30)), ("defect", (70, 6, 80, 54))]
    assert read_boxes(root) == {"images/clean.png": [], "images/part.1.png": boxes}


@pytest.mark.parametrize("format", ["coco", "yolo", "voc", "labelme", "cvat", "label-studio", "create-ml"])
def test_export_round_trip(root, format):
    findings = [Finding(label, 0.9, box) for label, box in BOXES]
    cases = {"part.1": (Verdict.NG, findings), "fine": (Verdict.OK, []), "unsure": (Verdict.REVIEW, [])}
    results = [
        Result(
            image=str(save_image(IMAGE, root / "images" / f"{name}.png")),
            verdict=v,
            findings=f,
            model="",
            size=(100, 60),
        )
        for name, (v, f) in cases.items()
    ]
    blemish.export(results, format, root / "labels")
    assert read_boxes(root) == {"images/fine.png": [], "images/part.1.png": sorted(BOXES)}
    with pytest.raises(blemish.BlemishError, match="not an empty"):
        blemish.export(results, format, root / "labels")


@pytest.mark.parametrize(
    ("name", "images", "boxes"),
    [
        ("neu-det", 1800, 4189),
        ("annotation-exports/label-studio/test_import_yolo_data", 7, 25),
        ("annotation-exports/datumaro/cvat_dataset/for_images/export_project", 6, 12),
        ("annotation-exports/datumaro/coco_dataset/coco_instances", 2, 3),
        ("annotation-exports/datumaro/coco_dataset/coco", 2, 3),
        ("annotation-exports/datumaro/voc_dataset/voc_dataset1", 1, 2),
        ("annotation-exports/datumaro/yolo_dataset/strict", 1, 2),
        ("annotation-exports/datumaro/yolo_dataset/labels", 2, 4),
        ("annotation-exports/datumaro/yolo_dataset/annotations", 1, 2),
        ("annotation-exports/datumaro/roboflow_dataset/yolo_obb", 3, 4),
        ("annotation-exports/datumaro/roboflow_dataset/yolo", 3, 4),
        ("annotation-exports/datumaro/roboflow_dataset/voc", 3, 4),
        ("annotation-exports/datumaro/roboflow_dataset/coco", 3, 4),
    ],
)
def test_real_exports_are_read_completely(name, images, boxes):
    samples = read_dataset(require_dataset(name))
    assert (len(samples), sum(len(sample.marks) for sample in samples)) == (images, boxes)


def test_real_polygons_and_splits():
    files = (require_dataset("bsdata") / "label").iterdir()
    shapes = sum(len(json.loads(file.read_bytes())["shapes"]) for file in files)
    assert sum(map(len, read_boxes(require_dataset("bsdata")).values())) == shapes
    train_samples = read_dataset(
        require_dataset("annotation-exports/datumaro/roboflow_dataset/yolo"), TRAIN_SPLITS
    )
    assert [sample.source.stem for sample in train_samples] == ["train_001", "train_002"]


@pytest.mark.parametrize(
    ("task", "export"),
    [
        ("bbox_detection", "data_dataset_voc"),
        ("instance_segmentation", "data_dataset_coco"),
        ("instance_segmentation", "data_dataset_voc"),
    ],
)
def test_labelme_agrees_with_its_exports(task, export, tmp_path):
    def get_extents(name):
        copy = shutil.copytree(require_dataset(f"annotation-exports/labelme/{task}/{name}"), tmp_path / name)
        boxes = [m.box for s in read_dataset(copy) for m in s.marks if s.source.stem == "2011_000025"]
        return *np.min(boxes, 0)[:2], *np.max(boxes, 0)[2:]

    assert get_extents(export) == pytest.approx(get_extents("data_annotated"), abs=2)


def test_detected_format_and_override(root):
    write_files(root, FORMATS["coco"] | {"part.1.xml": format_voc_xml(BOXES[:1], (100, 60))})
    for format, box_count in (("coco", 2), ("voc", 1)):
        dataset = read_dataset(root, format=format)
        assert (dataset.format, len(dataset[0].marks)) == (format, box_count)
    with pytest.raises(DataError, match="no boxes in the format yolo"):
        read_dataset(root, format="yolo")
    with pytest.raises(DataError, match="`format` must be one of"):
        read_dataset(root, format="yaml")
    (root / "part.1.xml").unlink()
    assert read_dataset(root).format == "coco"


@pytest.mark.parametrize("annotation_id", [None, ""])
def test_unannotated_json_min_task_is_skipped(root, annotation_id):
    save_image(IMAGE, root / "images" / "b.png")
    box = {"x": 10, "y": 10, "width": 10, "height": 10, "rectanglelabels": ["pit"]}
    tasks = [
        {"image": "part.1.png", "annotation_id": 1, "label": [box]},
        {"image": "b.png", "annotation_id": annotation_id, "annotator": None},
    ]
    assert list(read_boxes(write_files(root, {"tasks.json": tasks}))) == ["images/part.1.png"]


def test_export_without_annotations_gives_no_class(root):
    with pytest.raises(DataError, match="no class folders"):
        read_dataset(write_files(root, {"tasks.json": [{"image": "part.1.png", "annotation_id": None}]}))


CUBOID = " ".join(
    f'x{corner}{face}="{x + offset}" y{corner}{face}="{y + offset}"'
    for face, offset in ((1, 0), (2, 5))
    for corner, x, y in (("tl", 10, 10), ("bl", 10, 30), ("tr", 40, 10), ("br", 40, 30))
)
SKELETON = '<points points="10,10"/><points points="45,35" outside="0"/><points points="0,0" outside="1"/>'


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (f'<cuboid label="a" {CUBOID}/>', (10, 10, 45, 35)),
        (f'<skeleton label="a">{SKELETON}</skeleton>', (10, 10, 45, 35)),
        ('<ellipse label="a" cx="50" cy="30" rx="20" ry="20" rotation="45"/>', (30, 10, 70, 50)),
        ('<ellipse label="a" cx="50" cy="30" rx="20" ry="10" rotation="30"/>', (32, 17, 68, 43)),
    ],
)
def test_cvat_shapes(root, shape, expected):
    write_files(root, {"a.xml": f'<annotations><image name="part.1.png">{shape}</image></annotations>'})
    assert read_boxes(root) == {"images/part.1.png": [("a", expected)]}


def test_label_studio_rotated_circle(root):
    circle = {"x": 50, "y": 50, "radiusX": 12, "radiusY": 20, "rotation": 45, "ellipselabels": ["a"]}
    shape = circle | {"original_width": 100, "original_height": 60}
    write_files(root, {"tasks.json": [{"image": "part.1.png", "annotation_id": 1, "label": [shape]}]})
    assert read_boxes(root) == {"images/part.1.png": [("a", (38, 18, 62, 42))]}


def create_coco(file_name, **annotation):
    return {
        "images": [{"id": 1, "file_name": file_name}],
        "categories": [{"id": 1, "name": "a"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [30, 25, 40, 10], **annotation}],
    }


def test_coco_rotation_attribute(root):
    write_files(root, {"coco.json": create_coco("part.1.png", attributes={"rotation": 90})})
    assert read_boxes(root) == {"images/part.1.png": [("a", (45, 10, 55, 50))]}


@pytest.mark.parametrize(
    "coordinates", ["0.5 0.5 0.2 0.5", "0.4 0.25 0.6 0.25 0.6 0.75", "0.4 0.25 0.6 0.25 0.6 0.75 0.4 0.75"]
)
@pytest.mark.parametrize("extra_fields", ["", " 0.93", " 0.93 1", " 0.93 17", " 1", " 17"])
def test_yolo_confidence_and_track_id_are_ignored(root, coordinates, extra_fields):
    write_files(root, {"labels/part.1.txt": f"0 {coordinates}{extra_fields}", "classes.txt": "a"})
    assert read_boxes(root) == {"images/part.1.png": [("a", (40, 15, 60, 45))]}


def test_yolo_vertex_on_bottom_edge_is_not_track_id(root):
    lines = "0 0.1 0.5 0.3 0.5 0.2 1\n0 0.5 0.5 0.2 0.5"
    write_files(root, {"labels/part.1.txt": lines, "classes.txt": "a"})
    assert read_boxes(root) == {"images/part.1.png": [("a", (10, 30, 30, 60)), ("a", (40, 15, 60, 45))]}


def test_yolo_scientific_notation_and_hash_in_class_name(root):
    np.savetxt(root / "images" / "part.1.txt", [[0, 0.5, 0.5, 0.2, 0.5]])
    write_files(root, {"classes.txt": "#1 crack\ndent"})
    assert read_boxes(root) == {"images/part.1.png": [("#1 crack", (40, 15, 60, 45))]}


def test_yolo_labels_without_any_image_are_rejected(root):
    write_files(root, {"labels/other.txt": "0 .5 .5 .2 .5", "classes.txt": "a"})
    with pytest.raises(DataError, match="'other', which is nowhere"):
        read_dataset(root)


@pytest.mark.parametrize("stem", ["pi%C3%A8ce", "e97d4735-pièce", "e97d4735__pi%C3%A8ce"])
@pytest.mark.parametrize("format", ["yolo", "coco"])
def test_label_studio_file_names(tmp_path, stem, format):
    save_image(IMAGE, tmp_path / "images" / "pièce.png")
    yolo = {f"labels/{stem}.txt": "0 .5 .5 .4 .1667", "classes.txt": "a"}
    write_files(tmp_path, yolo if format == "yolo" else {"result.json": create_coco(f"images/3/{stem}.png")})
    assert read_boxes(tmp_path) == {"images/pièce.png": [("a", (30, 25, 70, 35))]}


@pytest.mark.parametrize("encoding", ["gbk", "utf-16"])
@pytest.mark.parametrize("name", FORMATS)
def test_annotations_in_other_encodings(root, name, encoding):
    for file_name, content in FORMATS[name].items():
        text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
        (root / file_name).parent.mkdir(exist_ok=True)
        (root / file_name).write_bytes(text.removeprefix("\ufeff").encode(encoding))
    assert read_boxes(root) == {"images/part.1.png": sorted(BOXES)}
