import logging
import shutil
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import generate_surfaces, require_dataset, save_image, write_class_directories

from blemish.api.sources import TEST_SPLITS, TRAIN_SPLITS, read_dataset
from blemish.data.class_names import find_good_class
from blemish.data.image_lists import label_images
from blemish.data.masks import extract_mask_boxes, read_mask
from blemish.data.text import detect_encoding, read_text
from blemish.errors import DataError

IMAGES = generate_surfaces("good", 2, 0, size=32)


def list_labels(samples):
    return sorted((sample.name, sample.label) for sample in samples)


def test_ignored_files_and_unicode_names(tmp_path):
    save_image(IMAGES[0], tmp_path / "划痕" / "照片 1.JPG", format="JPEG")
    save_image(IMAGES[1], tmp_path / "вмятина" / "day 2" / "b.Tiff", format="TIFF")
    for ignored_file in (
        "划痕/Thumbs.db",
        "划痕/._照片 1.JPG",
        "划痕/.DS_Store",
        "__MACOSX/x.png",
        "notes.txt",
    ):
        (tmp_path / ignored_file).parent.mkdir(exist_ok=True)
        (tmp_path / ignored_file).write_text("ignored_file")
    (tmp_path / "划痕" / "loop").symlink_to(tmp_path / "划痕")
    assert list_labels(read_dataset(tmp_path)) == [
        ("вмятина/day 2/b.Tiff", "вмятина"),
        ("划痕/照片 1.JPG", "划痕"),
    ]


def test_split_selection(tmp_path):
    for split in ("Train", "valid", "test"):
        write_class_directories(tmp_path / split, {"dent": IMAGES[:1]})
    assert list_labels(read_dataset(tmp_path, TRAIN_SPLITS)) == [("Train/dent/0.png", "dent")]
    assert list_labels(read_dataset(tmp_path, TEST_SPLITS)) == [("test/dent/0.png", "dent")]
    assert len(read_dataset(tmp_path)) == 3
    shutil.rmtree(tmp_path / "Train")
    with pytest.raises(DataError, match="no train images"):
        read_dataset(tmp_path, TRAIN_SPLITS)


def test_empty_class_directory_is_skipped(tmp_path, caplog):
    write_class_directories(tmp_path, {"dent": IMAGES})
    (tmp_path / "scratch").mkdir()
    (tmp_path / "parts.csv").write_text("order,quantity\n7,100")
    (tmp_path / "labels.csv").write_text("printer,roll\n1,2")
    with caplog.at_level(logging.INFO, "blemish"):
        dataset = read_dataset(tmp_path)
    assert (len(dataset), dataset.format) == (2, "folders")
    assert {path.name for path in dataset.skipped} == {"scratch", "parts.csv", "labels.csv"}
    assert f"Layout of {tmp_path}: folders" in caplog.text
    assert all(f"Skipped {path}" in caplog.text for path in dataset.skipped)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return write_class_directories(tmp_path_factory.mktemp("table"), {"a b": IMAGES})


@given(
    separator=st.sampled_from(",;\t"),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    start=st.sampled_from(["", "\ufeff", "Line 3, week 12\n\n", "sep=;\n"]),
    header=st.sampled_from([("image", "label", "part"), (" File name", "CLASS ", "Part ID")]),
    slash=st.sampled_from("/\\"),
    order=st.permutations(range(3)),
)
def test_table_dialects(images, separator, ending, start, header, slash, order):
    rows = [
        header,
        (f"a b{slash}0.png", "Kratzer ä", "7"),
        ("", "", ""),
        (f"a b{slash}1.png", " kratzer Ä ", ""),
    ]
    text = start + ending.join(separator.join(row[i] for i in order) for row in rows) + ending * 2
    (images / "labels.CSV").write_bytes(text.encode())
    read = [(sample.name, sample.label, sample.part) for sample in read_dataset(images / "labels.CSV")]
    assert read == [("a b/0.png", "Kratzer ä", "7"), ("a b/1.png", "Kratzer ä", None)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"image,label\na b/0.png,\n", "line 2.*no label"),
        (b"image,label\n\nmissing.png,dent\n", "line 3.*no file"),
        (b"image,label\na b/0.png,dent,deep\n", "more cells"),
        (b'image,label\na b/0.png,"dent\na b/1.png,dent\n', "quote"),
        (b"image,label\na b/0.png,#N/A\n", "line 2.*error value"),
        (b"picture,what\nx,y\n", "header"),
    ],
)
def test_invalid_table_is_rejected(images, content, cause):
    (images / "faulty.csv").write_bytes(content)
    with pytest.raises(DataError, match=cause):
        read_dataset(images / "faulty.csv")


@pytest.mark.parametrize("name", ["good", "OK", "Normal", "non defective", "Non-Defective", "良品", "ＯＫ"])
def test_good_class_matches_whole_name(name):
    assert find_good_class([name, "NOK", "abnormal", "不良品", "not ok", "no good", "goodish"]) == name


def test_two_good_classes_need_a_choice():
    with pytest.raises(DataError, match="'good' and 'ok'"):
        find_good_class(["ok", "good", "dent"])
    assert find_good_class(["ok", "good", "dent"], "OK") == "ok"


def test_masks_are_paired_with_images(tmp_path):
    mask = np.zeros((32, 32), np.uint8)
    mask[4:9, 4:9] = 255
    for name, pixels in {"a.jpg": IMAGES[0], "a.png": mask, "b.png": IMAGES[1], "b_mask.png": mask}.items():
        save_image(pixels, tmp_path / "dent" / name)
    expected = {"dent/a.jpg": ["a.png"], "dent/b.png": ["b_mask.png"]}
    images = [tmp_path / "dent" / "a.jpg", tmp_path / "dent" / "b.png"]
    for samples in (
        read_dataset(tmp_path),
        label_images("dent", tmp_path / "dent"),
        label_images("dent", images),
    ):
        assert {sample.name: [mask.name for mask in sample.masks] for sample in samples} == expected


def test_public_layouts():
    leather = require_dataset("mvtec-leather-sample")
    assert [sample.label for sample in read_dataset(leather, TRAIN_SPLITS)] == ["good"] * 4
    for samples in (read_dataset(leather, TEST_SPLITS), read_dataset(leather / "test")):
        masks = {sample.label: sample.masks[0].parent.name for sample in samples if sample.masks}
        assert masks == {name: name for name in ("color", "cut", "fold", "glue", "poke")}
    fabric = read_dataset(require_dataset("aitex"))
    assert (len(fabric), sum(bool(sample.masks) for sample in fabric)) == (36, 16)
    tiles = read_dataset(require_dataset("magnetic-tile"))
    assert len(tiles) == 868
    assert all(sample.part and len(sample.masks) == 1 and sample.name.endswith(".jpg") for sample in tiles)


@pytest.mark.parametrize(
    ("classes", "expected"),
    [(["IO", "dent"], None), (["IO", "good"], "good"), (["IO", "NIO"], "IO"), (["i.O.", "dent"], "i.O.")],
)
def test_io_is_good_only_in_german_usage(classes, expected):
    assert find_good_class(classes) == expected


def create_mask(value=255):
    mask = np.zeros((32, 32), np.uint8)
    mask[4:9, 4:9] = value
    return mask


@pytest.mark.parametrize("name", ["mask", "Masks", "label"])
def test_class_named_like_mask_directory(tmp_path, name):
    write_class_directories(tmp_path, {"good": IMAGES[:1], name: IMAGES[1:]})
    save_image(create_mask(), tmp_path / name / "0_mask.png")
    samples = {sample.label: len(sample.masks) for sample in read_dataset(tmp_path)}
    assert samples == {"good": 0, name: 1}


def test_images_named_like_masks_are_kept(tmp_path):
    names = ["a.png", "a_label.png", "solder_mask1.png", "solder_mask2.png"]
    for name in names:
        save_image(IMAGES[0], tmp_path / "dent" / name)
    assert [sample.source.name for sample in read_dataset(tmp_path)] == names


@pytest.mark.parametrize(
    "name", ["dent/a_label.bmp", "dent/a_GT.png", "dent/a-seg.png", "dent/masks/a.png", "gt/a_label.png"]
)
def test_mask_names(tmp_path, name):
    save_image(IMAGES[0], tmp_path / "dent" / "a.jpg")
    mask = save_image(create_mask(), tmp_path / name)
    assert [(sample.name, sample.masks) for sample in read_dataset(tmp_path)] == [("dent/a.jpg", [mask])]


@pytest.mark.parametrize("colour", [(0, 0, 0), (255, 255, 255), (0,)])
def test_alpha_only_mask(tmp_path, colour):
    save_image(IMAGES[0], tmp_path / "images" / "a.png")
    pixels = np.dstack([np.full((32, 32, len(colour)), colour, np.uint8), create_mask()])
    save_image(pixels, tmp_path / "masks" / "a.png")
    [sample] = read_dataset(tmp_path)
    assert extract_mask_boxes(sample) == [("defect", (4, 4, 9, 9))]


@pytest.mark.parametrize("values", [(1, 5), (1, 255), (40, 200)])
def test_index_mask_keeps_low_values(tmp_path, values):
    mask = create_mask(values[0])
    mask[25:, 25:] = values[1]
    assert (read_mask(save_image(mask, tmp_path / "mask.png")) == (mask > 0)).all()


def test_label_table_overrides_class_directories(tmp_path):
    write_class_directories(tmp_path, {"ok": IMAGES, "ng": IMAGES[:1]})
    table = tmp_path / "labels.csv"
    table.write_text("image,label\nok/0.png,good\nok/1.png,scratch")
    dataset = read_dataset(tmp_path)
    assert list_labels(dataset) == [("ok/0.png", "good"), ("ok/1.png", "scratch")]
    assert list(dataset.skipped) == [tmp_path / "ng" / "0.png"]
    assert [sample.label for sample in read_dataset(tmp_path, format="folders")] == ["ng", "ok", "ok"]
    table.write_text("image,label\nok/0.png,ok")
    assert len(read_dataset(tmp_path)) == 3
    table.write_text("image,label\nng/0.png,good")
    with pytest.raises(DataError, match="in the defect folder 'ng'"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("gbk", ["良品", "划痕"]),
        ("gbk", ["OK", "偏位"]),
        ("cp950", ["良品", "刮傷"]),
        ("cp932", ["良品", "キズ"]),
        ("cp949", ["양품", "긁힘"]),
        ("cp1251", ["годные", "царапина"]),
        ("cp1252", ["gut", "Löcher"]),
        ("cp1252", ["bon", "pièce rayée"]),
        ("utf-16", ["良品", "Löcher"]),
    ],
)
def test_table_encodings(images, encoding, labels):
    text = "image,label\r\na b/0.png,{}\r\na b/1.png,{}\r\n".format(*labels)
    (images / "encoded.csv").write_bytes(text.encode(encoding))
    assert [sample.label for sample in read_dataset(images / "encoded.csv")] == labels


def test_ambiguous_text_uses_system_code_page(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("locale.getencoding", lambda: "cp936")
    (tmp_path / "classes.txt").write_bytes("崩边".encode("gbk"))
    assert read_text(tmp_path / "classes.txt") == "崩边"
    assert "as gb18030" in caplog.text


@given(st.text(st.characters(categories=["Lu", "Ll", "Lo"]), min_size=1, max_size=6))
def test_utf8_is_never_taken_for_a_code_page(label):
    assert detect_encoding(f"image,label\n0.png,{label}".encode()) == "utf_8"


def write_workbook(path, rows):
    def format_cell(value):
        return (
            f'<c t="inlineStr"><is><t>{value}</t></is></c>'
            if isinstance(value, str)
            else f"<c><v>{value}</v></c>"
        )

    relationships = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    cells = "".join(f"<row>{''.join(map(format_cell, row))}</row>" for row in rows)
    relationship = '<Relationships><Relationship Id="r1" Type="{}/{}" Target="{}"/></Relationships>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(
            "_rels/.rels", relationship.format(relationships, "officeDocument", "xl/workbook.xml")
        )
        archive.writestr(
            "xl/_rels/workbook.xml.rels", relationship.format(relationships, "worksheet", "worksheets/1.xml")
        )
        archive.writestr(
            "xl/workbook.xml",
            f'<workbook xmlns:r="{relationships}"><sheets><sheet name="A" r:id="r1"/></sheets></workbook>',
        )
        archive.writestr("xl/worksheets/1.xml", f"<worksheet><sheetData>{cells}</sheetData></worksheet>")


def test_workbook(tmp_path):
    write_class_directories(tmp_path, {"images": IMAGES})
    rows = [["Week 12"], ["Image", "Label", "Part"], ["images/0.png", "划痕", 7], ["images/1.png", 3, 8]]
    write_workbook(tmp_path / "labels.xlsx", rows)
    for path in (tmp_path, tmp_path / "labels.xlsx"):
        assert [(sample.label, sample.part) for sample in read_dataset(path)] == [("划痕", "7"), ("3", "8")]
    (tmp_path / "labels.xlsx").write_bytes(b"PK")
    with pytest.raises(DataError, match="not a readable workbook"):
        read_dataset(tmp_path)


def test_image_without_extension_is_reported(tmp_path):
    write_class_directories(tmp_path, {"scratch": IMAGES})
    unnamed = shutil.copy(tmp_path / "scratch" / "0.png", tmp_path / "scratch" / "photo")
    assert read_dataset(tmp_path).skipped == {unnamed: "no image extension"}
