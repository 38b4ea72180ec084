"""The checks that every method passes, and what is particular to dn4, transfer and tile-cnn."""

import json

import cv2
import numpy as np
import pytest
from support import (
    BLOCK_NETWORK_ACCESS,
    BLOCK_TORCH_IMPORTS,
    generate_surfaces,
    list_steel_images,
    run_cli,
    save_image,
    write_class_directories,
)

import blemish
from blemish.data.synthetic import add_defect
from blemish.features.registry import PRESETS
from blemish.teaching.registry import METHODS

SIDE, KINDS = 128, ("rust", "crack")
OPTIONS = {
    "features": {},
    "detector": {"epochs": 30},
    "dn4": {"expand": True},
    "transfer": {"mixup": True, "epochs": 6},
    "tile-cnn": {"epochs": 40},
}


def add_masked_defect(good, kind, rng, window=np.s_[:, :]):
    image = good.copy()
    image[window] = add_defect(good[window], kind, rng)
    return image, 255 * (np.abs(image.astype(int) - good).max(2) > 15).astype(np.uint8)


def write_masked(root, good_images, get_window=lambda _: np.s_[:, :]):
    rng = np.random.default_rng(0)
    for number, good in enumerate(good_images):
        kind = ("good", *KINDS, "good")[number % 4]
        image, mask = (good, None) if kind == "good" else add_masked_defect(good, kind, rng, get_window(rng))
        save_image(image, root / kind / f"{number}.png")
        if mask is not None:
            save_image(mask, root / kind / f"{number}_mask.png")
    return root


@pytest.fixture(scope="module", params=METHODS)
def taught(request, tmp_path_factory):
    root = tmp_path_factory.mktemp(request.param)
    write_masked(root / "parts", generate_surfaces("good", 48, 0, SIDE))
    options = OPTIONS[request.param]
    blemish.teach(root / "parts", method=request.param, preset="fast", **options).save(root / "m.blemish")
    return root / "m.blemish"


def test_method_passes_good_parts_and_classifies_defects(taught):
    inspector = blemish.load(taught)
    assert [r.verdict for r in inspector.inspect_many(generate_surfaces("good", 12, 1, SIDE))].count(
        "ok"
    ) >= 8
    for kind in KINDS:
        results = list(inspector.inspect_many(generate_surfaces(kind, 8, 1, SIDE)))
        assert "ok" not in {result.verdict for result in results}
        assert sum(result.best_class == kind for result in results) >= 7
        assert all(list(result.scores) == inspector.classes and result.findings for result in results)


def test_method_stops_untaught_defects_and_degraded_frames(taught):
    good = generate_surfaces("good", 1, 1, SIDE)[0]
    degraded = [
        0 * good,
        0 * good + 255,
        cv2.GaussianBlur(good, (0, 0), 2),
        np.vstack([good[:64], 0 * good[64:]]),
    ]
    results = blemish.inspect(taught, [*degraded, *generate_surfaces("paint", 4, 1, SIDE), good[:1, :1], b""])
    assert "ok" not in {result.verdict for result in results}


def test_method_runs_without_torch_and_reports_training(taught, tmp_path):
    data = write_class_directories(
        tmp_path / "new", {kind: generate_surfaces(kind, 2, 2, SIDE) for kind in ("good", *KINDS)}
    )
    outcome = run_cli(
        "evaluate",
        taught,
        data,
        "--json",
        "--report",
        tmp_path / "r.html",
        before=BLOCK_TORCH_IMPORTS + BLOCK_NETWORK_ACCESS,
    )
    assert json.loads(outcome.stdout)["detection"]["escapes"]["count"] == 0, outcome.stderr
    is_trained = blemish.info(taught).method not in ("features", "dn4")
    assert ("<h2>Training" in (tmp_path / "r.html").read_text(encoding="utf-8")) == is_trained


def test_method_adds_or_refuses(taught, tmp_path):
    inspector, paint = blemish.load(taught), generate_surfaces("paint", 5, 3, SIDE)
    if inspector.info().method not in ("features", "dn4"):
        with pytest.raises(blemish.DataError, match="without training again"):
            inspector.add("paint", paint)
        return
    inspector.add("paint", paint[:4])
    inspector.save(tmp_path / "more.blemish")
    assert blemish.load(tmp_path / "more.blemish").inspect(paint[4]).label == "paint"


def test_tile_cnn_locates_each_class(tmp_path):
    def get_window(rng):
        top, left = rng.integers(256 - 96, size=2)
        return np.s_[top : top + 96, left : left + 96]

    data = write_masked(tmp_path, generate_surfaces("good", 32, 0), get_window)
    inspector = blemish.teach(data, method="tile-cnn", preset="fast", epochs=12, smallest_defect=10)
    frame, rng = np.hstack(generate_surfaces("good", 1, 1) * 2), np.random.default_rng(1)
    frame = add_masked_defect(
        add_masked_defect(frame, "rust", rng, np.s_[:96, :96])[0], "crack", rng, np.s_[-96:, -96:]
    )[0]
    result = inspector.inspect(frame)
    boxes = {finding.label: finding.box for finding in reversed(result.findings)}
    assert result.verdict == "ng"
    assert boxes["rust"][2] <= 256 <= boxes["crack"][0]


def test_tile_cnn_learns_from_class_directories():
    classes = {kind: generate_surfaces(kind, 14, 0, 64) for kind in KINDS}
    inspector = blemish.teach(classes, method="tile-cnn", ending="dense", epochs=120)
    for kind in KINDS:
        results = inspector.inspect_many(generate_surfaces(kind, 10, 1, 64))
        assert [result.best_class for result in results].count(kind) >= 8, kind


def measure_accuracy(inspector):
    test_set = list_steel_images(range(15, 300, 30))
    return np.mean(
        [r.best_class == label for label, files in test_set.items() for r in inspector.inspect_many(files)]
    )


def test_dn4_needs_no_training_or_torch(steel_model, tmp_path):
    table = tmp_path / "steel.csv"
    table.write_text(
        "".join(
            f"{f},{label}\n" for label, files in list_steel_images(range(1, 300, 60)).items() for f in files
        )
    )
    arguments = "teach", table, "-o", tmp_path / "m.blemish", "--method", "dn4", "--backbone", steel_model
    assert "Method: dn4 on mobilenet-v3" in run_cli(*arguments, before=BLOCK_TORCH_IMPORTS).stdout
    assert measure_accuracy(blemish.load(tmp_path / "m.blemish")) > 0.88


def test_source_backbone_is_cached_and_adapted(tmp_path, monkeypatch):
    monkeypatch.setattr("blemish.training.episodes.ADAPTING_STEPS", 20)
    source = write_class_directories(
        tmp_path / "source", {kind: generate_surfaces(kind, 6, 0, 64) for kind in ("pits", *KINDS)}
    )
    assert run_cli("backbone", "train", source, "-o", tmp_path / "b.backbone", "--epochs", 20).returncode == 0
    images = list_steel_images(range(1, 300, 100))
    from_file = blemish.teach(images, method="dn4", backbone=tmp_path / "b.backbone")
    assert blemish.teach(
        images, source=source, epochs=20
    ).model.classifier.support_bank.descriptors.tolist() == (
        from_file.model.classifier.support_bank.descriptors.tolist()
    )
    adapted = blemish.teach(images, backbone=tmp_path / "b.backbone", adapt=1, expand=True)
    assert min(measure_accuracy(adapted), measure_accuracy(from_file)) > 0.6
    assert (
        adapted.model.extractor.local_extractor.network.weights.tobytes()
        != from_file.model.extractor.local_extractor.network.weights.tobytes()
    )
    with pytest.raises(blemish.DataError, match="last 1 adapted"):
        adapted.remove("patches")


def test_compare_ranks_candidates_within_budget(monkeypatch):
    monkeypatch.setitem(PRESETS, "accurate", "resnet-18")
    classes = {kind: generate_surfaces(kind, 4, 0, 96) for kind in KINDS}
    outcome = blemish.compare(classes, minutes=0.01, folds=2)
    assert {candidate.options for candidate in outcome.contenders} == {"--preset fast", "--preset accurate"}
    assert all(candidate.ms_a_frame > 0 for candidate in outcome.contenders)
    assert outcome.best.accuracy.count == 8
    assert "--method transfer" in json.loads(outcome.to_json())["left_out"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "svm"}, "no method"),
        ({"adapt": 5}, "1 to 4"),
        ({"method": "dn4", "backbone": "conv-64f"}, "`source`"),
        ({"method": "dn4", "epochs": 3}, "`source`"),
        ({"source": {"a": generate_surfaces("good", 2, 0, 32)}}, "two classes"),
        ({"method": "transfer", "ending": "max"}, "option of tile-cnn"),
        ({"method": "transfer", "backbone": "no-such-net"}, "no timm network"),
        ({"ending": "soft"}, "no ending"),
        ({"method": "tile-cnn", "backbone": "resnet-18"}, "its own network"),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(blemish.BlemishError, match=message):
        blemish.teach({kind: generate_surfaces(kind, 2, 0, 64) for kind in KINDS}, **options)


def test_classifier_needs_two_classes():
    with pytest.raises(blemish.DataError, match="at least two"):
        blemish.teach({"good": generate_surfaces("good", 3, 0, 64)}, method="dn4", preset="fast")
