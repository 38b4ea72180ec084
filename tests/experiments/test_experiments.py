"""Each experiment, scaled down well below its default size."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from support import (
    format_voc_xml,
    generate_ambiguous_classes,
    generate_surfaces,
    list_steel_images,
    run_cli,
    save_image,
    write_class_directories,
)

import blemish
from blemish.curation.suggesting import STRATEGIES
from blemish.experiments import detection, few_shot, transfer, virtual_classes
from blemish.features.registry import PRESETS
from blemish.training import episodes

STEEL_LABELS = ("patches", "scratches")


def index_by_first_column(table):
    return {next(iter(row.values())): row for row in table.rows}


def write_box_dataset(directory, count, side=64):
    """Write images with one dark square each, and their Pascal VOC annotations."""
    rng = np.random.default_rng(0)
    for index, image in enumerate(generate_surfaces("good", count, 0, side)):
        x, y = rng.integers(4, side - 32, 2).tolist()
        image[y : y + 28, x : x + 28] //= 4
        path = save_image(image, directory / f"{index}.png")
        path.with_suffix(".xml").write_text(format_voc_xml([("stain", (x, y, x + 28, y + 28))], (side, side)))
    return directory


def test_detection_reports_every_method(tmp_path, monkeypatch):
    methods = {
        name: replace(method, backbone="mobilenet-v3")
        for name, method in detection.METHODS.items()
        if name.startswith(("from", "tune"))
    }
    monkeypatch.setattr(detection, "METHODS", methods)
    data = write_box_dataset(tmp_path / "data", 10)
    rows = index_by_first_column(blemish.reproduce("detection", data, epochs=1, plots=tmp_path).tables[0])
    assert list(rows) == [*methods, *detection.COMBINATIONS, "RetinaNet", "HOG + SVM"]
    assert all(0 <= row["mAP50-95"] <= row["mAP50"] <= 100 for row in rows.values())
    assert rows["HOG + SVM"]["mAP50"] > 50


def test_few_shot_compares_sources(tmp_path, monkeypatch):
    monkeypatch.setattr(
        few_shot, "DEFAULT_SIZE", few_shot.ExperimentSize(2, 1, {"conv-64f": 1}, {"resnet18": 1})
    )
    monkeypatch.setattr(episodes, "ADAPTING_STEPS", 2)
    sources = [{kind: generate_surfaces(kind, 4, seed, 64) for kind in ("rust", "pits")} for seed in (0, 1)]
    data = list_steel_images(range(1, 300, 24), STEEL_LABELS)
    reproduction = blemish.reproduce("few-shot", data, sources=sources, plots=tmp_path)
    plain, adapted, by_layer_count = map(index_by_first_column, reproduction.tables)
    assert {"SVM", "resnet18 pretrained", "DN4 on conv-64f, source 2"} <= plain.keys()
    assert plain["DN4 on conv-64f"]["10-shot"] > 75
    assert plain["DN4 on conv-64f"]["paper at 10"] == 95.09
    assert "±" in adapted["adapted and expanded"]["gain at 5"]
    assert list(by_layer_count) == [0, 1, 2, 3, 4]
    assert [Image.open(path).format for path in reproduction.plots] == ["PNG"] * 3


def test_transfer_reports_both_phases(tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "PAPER_NETWORKS", ["mobilenet-v2"])
    reproduction = blemish.reproduce(
        "transfer", list_steel_images(range(1, 300, 8), STEEL_LABELS), plots=tmp_path
    )
    (row,) = reproduction.tables[0].rows
    assert min(row["phase 1"], row["phase 2"]) > 80


def test_tile_cnn_compares_endings(tmp_path):
    images = {kind: generate_surfaces(kind, 10, 0, 64) for kind in ("good", "rust")}
    data = write_class_directories(tmp_path / "tiles", images)
    output = json.loads(run_cli("reproduce", "tile-cnn", data, "--epochs", 2, "--json", cwd=tmp_path).stdout)
    sizes = {row["ending"]: row["kB"] for row in output["tables"][0]["rows"]}
    assert sizes["dense"] > 10 * sizes["max"]
    assert (tmp_path / output["plots"][0]).exists()


def test_tile_cnn_samples_test_tiles_from_annotated_frames(tmp_path, monkeypatch):
    monkeypatch.setattr("blemish.experiments.tile_cnn.ENDINGS", ["max"])
    monkeypatch.setattr("blemish.experiments.tile_cnn.TEST_TILE_COUNT", 16)
    monkeypatch.setattr("blemish.training.tile_cnn.VALIDATION_TILE_COUNT", 8)
    data = write_box_dataset(tmp_path / "data", 10, side=256)
    (table,) = blemish.reproduce("tile-cnn", data, epochs=4, plots=tmp_path).tables
    assert table.title == "16 test tiles, after 1 steps"
    assert list(index_by_first_column(table)) == ["max"]


def test_virtual_classes_raise_precision(tmp_path, monkeypatch):
    monkeypatch.setitem(PRESETS, "accurate", PRESETS["fast"])
    monkeypatch.setattr(virtual_classes, "TRAIN_IMAGES_PER_CLASS", 18)
    reproduction = blemish.reproduce(
        "look-alikes", generate_ambiguous_classes(30, 0), episodes=1, plots=tmp_path
    )
    rows = index_by_first_column(reproduction.tables[0])
    assert rows["neighbours"]["mean precision"] > rows["start"]["mean precision"]
    assert rows["confidence cut"]["review share"] == pytest.approx(rows["neighbours"]["review share"])


@pytest.mark.parametrize("options", [{}, {"method": "tile-cnn", "epochs": 1}], ids=["features", "tile-cnn"])
def test_active_learning_reports_every_strategy(options, tmp_path, monkeypatch):
    monkeypatch.setitem(PRESETS, "accurate", PRESETS["fast"])
    data = generate_ambiguous_classes(30, 0)
    reproduction = blemish.reproduce("active-learning", data, episodes=1, plots=tmp_path, **options)
    assert index_by_first_column(reproduction.tables[0]).keys() == STRATEGIES.keys()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("yolo", {}, "no experiment"),
        ("few-shot", {}, "`sources`"),
        ("transfer", {"episodes": 3}, "takes no `episodes`"),
    ],
)
def test_invalid_arguments_are_rejected(name, options, message, tmp_path):
    with pytest.raises(blemish.BlemishError, match=message):
        blemish.reproduce(name, tmp_path, plots=tmp_path, **options)


def test_cli_error_names_the_flag(tmp_path):
    process = run_cli("reproduce", "look-alikes", tmp_path, "--source", tmp_path, cwd=tmp_path)
    assert "takes no --source." in process.stderr
