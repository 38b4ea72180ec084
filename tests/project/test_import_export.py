import numpy as np
import pytest
from PIL import Image
from project_fixtures import create_project, get_labels, make_noise
from support import generate_surfaces, require_dataset, run_cli, save_image, write_class_directories

import blemish
from blemish.api.sources import read_dataset
from blemish.outputs.annotation_formats import ANNOTATION_ENCODERS


def test_import_deduplicates_and_reports_skipped_files(tmp_path):
    project = create_project(tmp_path)
    source = write_class_directories(
        tmp_path / "more", {"a": [make_noise(2), make_noise(8)], "b": [make_noise(8)]}
    )
    save_image(make_noise(9), source / "loose.png")
    (source / "a" / "cut.jpg").write_bytes(b"\xff\xd8\xff")
    summary = project.add(source)
    assert (summary.new_count, summary.duplicate_count) == (2, 2)
    assert sorted(summary.skipped) == ["a/1.png", "a/cut.jpg"]
    assert get_labels(project) == ["=dent", "=dent", "a", "good", None, None]
    project.undo()
    assert get_labels(project) == ["=dent", "=dent", "good", "good"]


def test_import_logs_only_paths_that_it_omits(tmp_path, caplog):
    source = write_class_directories(tmp_path / "in", {"rust": [make_noise(0)]})
    (source / "empty").mkdir()
    save_image(make_noise(1), source / "loose.png")
    assert read_dataset(source, logs_skipped=False).skipped.keys() == {source / "empty", source / "loose.png"}
    assert blemish.Project(tmp_path / "p", create=True).add(source).new_count == 2
    assert [message.partition(": ")[0] for message in caplog.messages] == [f"Skipped {source / 'empty'}"]


def test_format_overrides_detected_layout(tmp_path):
    source = write_class_directories(tmp_path / "in", {"rust": [make_noise(0)]})
    (source / "labels.csv").write_text("image,label\nrust/0.png,dent\n")
    for options, expected in (([], ["dent"]), (["--format", "folders"], ["rust"])):
        assert run_cli("project", "add", tmp_path / "p", source, *options).returncode == 0
        assert get_labels(blemish.Project(tmp_path / "p")) == expected
    project = blemish.Project(tmp_path / "p")
    for path, options in ((source, {"labelled": False}), (source / "rust" / "0.png", {}), (project, {})):
        with pytest.raises(blemish.DataError, match="`format` is 'csv'"):
            project.add(path, format="csv", **options)


def test_unlabelled_import_ignores_directory_names(tmp_path):
    project = create_project(tmp_path)
    project.add(write_class_directories(tmp_path / "days", {"monday": [make_noise(5)]}), labelled=False)
    project.add(save_image(make_noise(6), tmp_path / "flat" / "x.png").parent)
    assert get_labels(project)[4:] == [None, None]


@pytest.mark.parametrize("layout", ANNOTATION_ENCODERS)
def test_boxes_round_trip(layout, tmp_path):
    project = create_project(tmp_path)
    project.set_boxes(1, [("划痕 <1>", (2, 3, 20, 11)), ("=dent", (0, 0, 4, 4))])
    assert project.export(layout, tmp_path / "out") == (3, 1)
    copy = blemish.Project(tmp_path / "copy", create=True)
    copy.add(tmp_path / "out")
    assert {record.hash: (record.label, record.boxes) for record in copy.photos()} == {
        record.hash: (record.label, record.boxes) for record in project.photos() if record.id != 2
    }


@pytest.mark.parametrize(("layout", "data"), [("folders", "."), ("csv", "labels.csv")])
def test_masks_parts_and_splits_round_trip(layout, data, tmp_path):
    for number in range(3):
        save_image(make_noise(number), tmp_path / "in" / f"{number}.png")
    save_image(255 * (make_noise(0) > 250).astype(np.uint8), tmp_path / "in" / "m.png")
    table = "image,label,part,split,mask\n0.png,-dent,p,train,m.png\n1.png,good,p,train,\n2.png,good,,test,"
    (tmp_path / "in" / "t.csv").write_text(table)
    original, copy = (blemish.Project(tmp_path / name, create=True) for name in "ab")
    original.add(tmp_path / "in" / "t.csv")
    original.export(layout, tmp_path / "out")
    copy.add(tmp_path / "out" / data)
    expected, actual = (
        {
            record.hash: (record.label, record.part, record.split, len(record.masks))
            for record in project.photos()
        }
        for project in (original, copy)
    )
    assert actual == expected
    assert ("-dent", "p", "train", 1) in expected.values()


@pytest.mark.parametrize(("layout", "data"), [("folders", "."), ("csv", "labels.csv")])
def test_export_keeps_every_mask(layout, data, tmp_path):
    masks = np.zeros((2, 24, 32), np.uint8)
    masks[0, 2:6, 2:6] = masks[1, 16:22, 24:30] = 255
    source = write_class_directories(tmp_path / "in", {"dent": [make_noise(0)], "good": [make_noise(1)]})
    save_image(masks[0], source / "dent" / "0_mask.png")
    save_image(masks[1], source / "dent" / "0_mask2.png")
    project = blemish.Project(tmp_path / "p", create=True)
    project.add(source)
    assert len(project.photos()[0].masks) == 2
    project.export(layout, tmp_path / "out")
    (sample,) = [sample for sample in read_dataset(tmp_path / "out" / data) if sample.label == "dent"]
    exported = np.max([np.asarray(Image.open(path)) for path in sample.masks], axis=0)
    np.testing.assert_array_equal(exported, masks.max(0))


def test_import_keeps_real_annotations(tmp_path):
    files = sorted((require_dataset("annotation-exports") / "labelme").rglob("*.xml"))
    source = next(path.parent for path in files if path.parent.name == "Annotations").parent
    project = blemish.Project(tmp_path / "p", create=True)
    project.add(source)
    expected = [len(sample.marks) for sample in read_dataset(source)]
    assert [len(sample.marks) for sample in read_dataset(project)] == expected


def test_reimport_counts_changed_labels(tmp_path):
    original, copy = (blemish.Project(tmp_path / name, create=True) for name in "ab")
    original.add(write_class_directories(tmp_path / "in", {"rust": generate_surfaces("rust", 2, 0, 64)}))
    original.export("csv", tmp_path / "table")
    assert (copy.add(tmp_path / "table").labelled_count, copy.classes()) == (2, {"rust": 2})
    (tmp_path / "in" / "rust").rename(tmp_path / "in" / "monday")
    assert copy.add(tmp_path / "in").relabelled_count == 2
    assert run_cli("project", "unlabel", copy.folder, tmp_path / "in" / "monday" / "0.png").returncode == 0
    assert copy.classes()["monday"] == 1


@pytest.mark.parametrize(
    "edit",
    [
        lambda project: project.label([1], "crack"),
        lambda project: project.label([1], None),
        lambda project: project.set_boxes(1, [("crack", (0, 0, 9, 9))]),
        lambda project: project.rename_class("=dent", "crack"),
    ],
)
def test_reimport_keeps_edits_unless_overwritten(tmp_path, edit):
    project = create_project(tmp_path)
    step = edit(project)
    expected = project.photos(), project.classes()
    assert project.add(tmp_path / "in").kept_count == step.image_count
    assert (project.photos(), project.classes()) == expected
    project.add(tmp_path / "in", overwrite=True)
    assert get_labels(project) == ["=dent", "=dent", "good", "good"]
